"""The Fit call: from its request to the model, and from the model's answers to its reply."""

import asyncio
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from google.protobuf.json_format import MessageToDict
from grpc import StatusCode

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.fit.inquiry import predict
from podresources_agent.fit.plans import Host
from podresources_agent.fit.prediction import ContainerFit, Decision, NumaRange, Prediction, ResourceFit
from podresources_agent.fit.remedy import Remedy, find_remedy
from podresources_agent.fit.room import MAX_WORK, Filling, Room
from podresources_agent.fit.shares import shares_of
from podresources_agent.fit.spec import PodSpec, parse_spec
from podresources_agent.fit.totals import BoundPod, Controller, NodeTotals, node_totals, with_totals
from podresources_agent.fit.work import Allowance, Steps
from podresources_agent.model.cpulist import ids_in_mask
from podresources_agent.model.evidence import Checkpoints
from podresources_agent.model.pods import PodName
from podresources_agent.model.policies import TOPOLOGY_POLICIES, TOPOLOGY_SCOPES
from podresources_agent.server.handlers import RefusalError
from podresources_agent.store.store import Snapshot

T = TypeVar("T")

# These limits are far above real use, and bound the work of one request.
_MOST_BEFORE, _MOST_PODS, _MOST_RESOURCES = 200, 2000, 200


def pod_of(request: pb.FitRequest) -> PodSpec:
    """This also checks the rest of the request."""
    with _as_invalid_argument():
        for name, choices in (("policy", TOPOLOGY_POLICIES), ("scope", TOPOLOGY_SCOPES)):
            if getattr(request, name) not in ("", *choices):
                raise ValueError(f"{name}: expected one of {', '.join(choices)}")
        if request.HasField("at") and (request.without or request.make_room):
            raise ValueError("without and make_room are about the node as it is now, so they cannot be used with at")
        if bad := [name for name in (*request.without, *request.staying) if name.count("/") != 1]:
            raise ValueError(f"without and staying: expected namespace/name, got {bad[0][:253]!r}")
        if len(request.before) > _MOST_BEFORE or len(request.totals.pods) > _MOST_PODS:
            raise ValueError(f"more than {_MOST_BEFORE} entries in before, or {_MOST_PODS} in totals.pods")
        if len(request.totals.allocatable) > _MOST_RESOURCES:
            raise ValueError(f"totals.allocatable: more than {_MOST_RESOURCES} resources")
        if any(amount < 0 for pod in request.totals.pods for amount in pod.requests.values()):
            raise ValueError("totals.pods: a request is negative")
        return parse_spec(MessageToDict(request.spec))


@contextmanager
def _as_invalid_argument(field: str = "") -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise RefusalError(StatusCode.INVALID_ARGUMENT, f"{field}{error}") from None


async def judge(pod: PodSpec, request: pb.FitRequest, snapshot: Snapshot, checkpoints: Checkpoints) -> pb.FitResponse:
    """Gives only the verdict of kubelet's managers."""
    host = Host(snapshot.node, snapshot.stale, checkpoints, request.policy, request.scope)
    return _reply(await _run(predict(pod, host)), host, snapshot)


async def answer(pod: PodSpec, request: pb.FitRequest, snapshot: Snapshot, checkpoints: Checkpoints) -> pb.FitResponse:
    host, pods = Host(snapshot.node, snapshot.stale, checkpoints, request.policy, request.scope), snapshot.pods.values()
    before = []
    for each in request.before:
        with _as_invalid_argument("before: "):
            before.append((parse_spec(MessageToDict(each.spec)), each.count))
        await asyncio.sleep(0)
    # The history does not keep the pods' requests.
    totals = (
        NodeTotals({}, {}, ())
        if request.HasField("at")
        else node_totals(host, pods, request.totals.allocatable, _bound(request))
    )
    gone = sorted(totals.pods.keys() & _names(request.without))
    await asyncio.sleep(0)
    filling = Filling(pod, before, host, totals, shares_of(pods, host) if gone or request.make_room else {})
    wanted = request.replicas or 1

    prediction = await _run(predict(pod, host, filling.share(gone), totals.allocatable))
    prediction = with_totals(prediction, filling.requests, totals, gone)
    reply = _reply(prediction, host, snapshot)
    reply.without.extend(map(str, gone))
    if wanted == 1 and not before and prediction.decision is not Decision.REJECTED:
        # The verdict says it all, and a count would repeat its search.
        room = Room(int(prediction.decision is Decision.ADMITTED), 1, prediction.explanation)
    else:
        room = await _run(filling.count(wanted, gone, Allowance(MAX_WORK)))
    reply.room.CopyFrom(_room(room, filling.requests.keys() - totals.exact))
    if request.make_room and room.least < wanted:
        reply.remedy.CopyFrom(
            _remedy(await _run(find_remedy(filling, room, wanted, gone, _names(request.staying))), totals)
        )
    return reply


async def _run(steps: Steps[T]) -> T:
    """A search runs in steps on the event loop. A thread would compete with the loop for the interpreter's lock."""
    while True:
        try:
            next(steps)
        except StopIteration as end:
            result: T = end.value
            return result
        await asyncio.sleep(0)


def _names(texts: Collection[str]) -> set[PodName]:
    return {PodName(*text.split("/")) for text in texts}


def _bound(request: pb.FitRequest) -> dict[PodName, BoundPod] | None:
    controllers = {number: Controller[name] for name, number in pb.BoundPod.Controller.items()}
    bound = {
        PodName(each.namespace, each.name): BoundPod(
            dict(each.requests), controllers.get(each.controller, Controller.CONTROLLER_UNKNOWN)
        )
        for each in request.totals.pods
    }
    return bound if request.totals.has_pods else None


def _reply(prediction: Prediction, host: Host, snapshot: Snapshot) -> pb.FitResponse:
    return pb.FitResponse(
        **_verdict(prediction),
        conflicting_resources=prediction.conflicting_resources,
        containers=map(_container, prediction.containers),
        pod_resources=map(_resource, prediction.pod_resources),
        notes=prediction.notes,
        lacks_room=prediction.lacks_room,
        policy=host.known_regime.policy,
        scope=host.known_regime.scope,
        resource_version=snapshot.version,
        policy_verdicts=(pb.PolicyVerdict(policy=p, scope=s, **_verdict(each)) for p, s, each in prediction.by_regime),
    )


def _verdict(prediction: Prediction) -> dict[str, Any]:
    verdict = pb.FitResponse.Verdict.Value(prediction.decision.name)
    return {"verdict": verdict, "explanation": prediction.explanation, "kubelet_reason": prediction.kubelet_reason}


def _room(room: Room, unchecked: Collection[str]) -> pb.Room:
    stranded = (
        pb.StrandedDevices(resource_name=name, count=size, numa_nodes=ids_in_mask(nodes), short_resources=short)
        for name, size, nodes, short in room.stranded
    )
    return pb.Room(
        least=room.least,
        most=room.most,
        doubt=room.doubt,
        limit=room.limit,
        stranded=stranded,
        unchecked_totals=sorted(unchecked),
    )


def _remedy(remedy: Remedy, totals: NodeTotals) -> pb.Remedy:
    pods = (
        pb.BoundPod(
            namespace=name.namespace,
            name=name.name,
            controller=pb.BoundPod.Controller.Value(totals.pods[name].controller.name),
        )
        for name in remedy.pods
    )
    return pb.Remedy(pods=pods, gain=remedy.gain, gave_up=remedy.gave_up, explanation=remedy.explanation)


def _container(fit: ContainerFit) -> pb.ContainerFit:
    return pb.ContainerFit(name=fit.name, resources=map(_resource, fit.resources), **_nodes(fit.nodes))


def _resource(fit: ResourceFit) -> pb.ResourceFit:
    return pb.ResourceFit(resource_name=fit.resource, amount=fit.amount, **_nodes(fit.nodes))


def _nodes(nodes: NumaRange) -> dict[str, Any]:
    return {"numa_nodes": ids_in_mask(nodes.certain), "chance_numa_nodes": ids_in_mask(nodes.possible & ~nodes.certain)}
