"""Finds the replicas of a workload that already run, since those need no room."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from fractions import Fraction
from typing import NamedTuple

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.manifests.workload import Workload
from podresources_agent.cli.room.scheduler import Json
from podresources_agent.fit.spec import Role, is_extended, parse_spec
from podresources_agent.model.json_fields import find
from podresources_agent.model.quantity import parse_exact
from podresources_agent.sources.apiserver.pods import controller_of

# The pods of these kinds can be told by their ownerReferences.
OWNER_KINDS = ("DaemonSet", "Deployment", "Job", "ReplicaSet", "ReplicationController", "StatefulSet")


class Replica(NamedTuple):
    # This is namespace/name.
    name: str
    node: str
    # It has the resources that the manifest asks for now. Otherwise it will be replaced, and its successor needs room.
    is_current: bool


def replicas_among(pods: Iterable[Json], workload: Workload, gone: Collection[str]) -> Iterator[Replica]:
    """The pods are the API server's, from the workload's namespace."""
    for pod in pods:
        metadata, spec = pod["metadata"], pod["spec"]
        name, owner = f"{metadata['namespace']}/{metadata['name']}", controller_of(metadata)
        owners = ((owner.kind, owner.name), ("Deployment", owner.deployment)) if owner else ()
        is_staying = spec.get("nodeName") and name not in gone and not metadata.get("deletionTimestamp")
        if is_staying and (workload.kind, workload.name) in owners:
            containers = [*find(spec, list, "initContainers"), *find(spec, list, "containers")]
            texts = {each["name"]: find(each, dict, "resources", "requests") for each in containers}
            requests = {key: {r: parse_exact(str(text)) for r, text in each.items()} for key, each in texts.items()}
            yield Replica(name, spec["nodeName"], _is_current(workload, requests))


def replicas_listed(pods: Iterable[pb.Pod], workload: Workload, gone: Collection[str]) -> Iterator[Replica]:
    """The pods are an agent's, from the workload's namespace. It knows their owners only if it has a source of pods."""
    for pod in pods:
        name, owner = f"{pod.namespace}/{pod.name}", pod.owner
        deployment = owner.name.rpartition("-")[0] if owner.kind == "ReplicaSet" else None
        if name not in gone and (workload.kind, workload.name) in (
            (owner.kind, owner.name),
            ("Deployment", deployment),
        ):
            requests = {each.name: _listed_requests(each) for each in pod.containers}
            yield Replica(name, "", _is_current(workload, requests, is_listed=True))


def _listed_requests(container: pb.Container) -> dict[str, Fraction]:
    desired = container.desired
    requests = {"cpu": Fraction(desired.cpu_request_millis, 1000), "memory": Fraction(desired.memory_request_bytes)}
    for device in container.devices:
        requests[device.resource_name] = requests.get(device.resource_name, Fraction()) + 1
    return requests


def _is_current(workload: Workload, requests: Mapping[str, Mapping[str, Fraction]], *, is_listed: bool = False) -> bool:
    """What a LimitRange or a webhook has added is passed over. Kubelet lists no init containers, and few resources."""
    containers = [each for each in parse_spec(workload.spec()).containers if not (is_listed and each.role is Role.INIT)]
    return all(
        abs(requests.get(each.name, {}).get(name, 0) - amount) < (1 if name == "memory" else Fraction(1, 1000))
        for each in containers
        for name, amount in each.requests.items()
        if not is_listed or name in ("cpu", "memory") or is_extended(name)
    )
