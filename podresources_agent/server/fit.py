"""The Fit call: from its request to the model, and from the model's prediction to its reply."""

import asyncio
from typing import Any

from google.protobuf.json_format import MessageToDict
from grpc import StatusCode

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.fit.inquiry import Inquiry
from podresources_agent.fit.prediction import ContainerFit, NumaRange, ResourceFit
from podresources_agent.fit.spec import PodSpec, parse_spec
from podresources_agent.model.cpulist import ids_in_mask
from podresources_agent.model.evidence import Checkpoints
from podresources_agent.model.policies import TOPOLOGY_POLICIES, TOPOLOGY_SCOPES
from podresources_agent.server.handlers import RefusalError
from podresources_agent.store.store import Snapshot


def pod_of(request: pb.FitRequest) -> PodSpec:
    try:
        for name, choices in (("policy", TOPOLOGY_POLICIES), ("scope", TOPOLOGY_SCOPES)):
            if getattr(request, name) not in ("", *choices):
                raise ValueError(f"{name}: expected one of {', '.join(choices)}")
        return parse_spec(MessageToDict(request.spec))
    except ValueError as error:
        raise RefusalError(StatusCode.INVALID_ARGUMENT, str(error)) from None


async def judge(pod: PodSpec, request: pb.FitRequest, snapshot: Snapshot, checkpoints: Checkpoints) -> pb.FitResponse:
    # The search runs in steps on the event loop. A thread would compete with the loop for the interpreter's lock.
    inquiry = Inquiry(pod, snapshot.node, snapshot.stale, checkpoints, request.policy, request.scope)
    for _ in inquiry.steps():
        await asyncio.sleep(0)
    prediction = inquiry.prediction
    return pb.FitResponse(
        verdict=pb.FitResponse.Verdict.Value(prediction.decision.name),
        explanation=prediction.explanation,
        kubelet_reason=prediction.kubelet_reason,
        conflicting_resources=prediction.conflicting_resources,
        containers=map(_container, prediction.containers),
        pod_resources=map(_resource, prediction.pod_resources),
        notes=prediction.notes,
        policy=inquiry.policy,
        scope=inquiry.scope,
        resource_version=snapshot.version,
    )


def _container(fit: ContainerFit) -> pb.ContainerFit:
    return pb.ContainerFit(name=fit.name, resources=map(_resource, fit.resources), **_nodes(fit.nodes))


def _resource(fit: ResourceFit) -> pb.ResourceFit:
    return pb.ResourceFit(resource_name=fit.resource, amount=fit.amount, **_nodes(fit.nodes))


def _nodes(nodes: NumaRange) -> dict[str, Any]:
    return {"numa_nodes": ids_in_mask(nodes.certain), "chance_numa_nodes": ids_in_mask(nodes.possible & ~nodes.certain)}
