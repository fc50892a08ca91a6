"""Finds the replicas of a workload that already run, since those need no room."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.manifests.workload import Workload
from podresources_agent.cli.render import words
from podresources_agent.cli.room.scheduler import Json, node_terms
from podresources_agent.fit.spec import PodSpec, Role, is_extended, parse_spec
from podresources_agent.fit.totals import in_units
from podresources_agent.model.json_fields import find
from podresources_agent.sources.apiserver.pods import controller_of

# The key is a container, which is empty for the pod as a whole, then "requests" or "limits", and a resource.
_Amounts = dict[tuple[str, str, str], int]


class Replica(NamedTuple):
    # This is namespace/name.
    name: str
    # It is empty on a socket.
    node: str
    # It has the manifest's resources and choice of nodes. Otherwise it will be replaced, and its successor needs room.
    is_current: bool


def replicas_among(pods: Iterable[Json], workload: Workload) -> Iterator[Replica]:
    """The pods are the API server's, from the workload's namespace."""
    template = workload.spec()
    wanted = _amounts(parse_spec(template))
    for pod in pods:
        metadata, spec, owner = pod["metadata"], pod["spec"], controller_of(pod["metadata"])
        is_staying = spec.get("nodeName") and not metadata.get("deletionTimestamp")
        if owner and is_staying and _is_owner(workload, owner.kind, owner.name, owner.deployment):
            # The DaemonSet controller replaces a pod's node affinity with the name of its node.
            is_placed_alike = workload.is_per_node or node_terms(template) == node_terms(spec)
            is_placed_alike &= _includes(find(spec, dict, "nodeSelector"), find(template, dict, "nodeSelector"))
            is_current = is_placed_alike and _includes(_amounts_in(spec), wanted)
            yield Replica(f"{metadata['namespace']}/{metadata['name']}", spec["nodeName"], is_current)


def replicas_listed(pods: Iterable[pb.Pod], workload: Workload) -> Iterator[Replica]:
    """The pods are an agent's. It knows their owners only with a source of pods, and only some of their resources."""
    spec = parse_spec(workload.spec())
    unlisted = {each.name for each in spec.containers if each.role is Role.INIT}
    wanted = {
        (container, kind, name): amount
        for (container, kind, name), amount in _amounts(spec).items()
        if container not in unlisted and (name in ("cpu", "memory") or is_extended(name))
    }
    for pod in pods:
        # The agent's API lacks the label that proves a ReplicaSet to be a Deployment's.
        deployment = pod.owner.name.rpartition("-")[0] if pod.owner.kind == "ReplicaSet" else ""
        if pod.namespace == workload.namespace and _is_owner(workload, pod.owner.kind, pod.owner.name, deployment):
            yield Replica(words.name(pod), "", _includes(_listed_amounts(pod), wanted))


def _is_owner(workload: Workload, kind: str, name: str, deployment: str) -> bool:
    return (workload.kind, workload.name) in ((kind, name), ("Deployment", deployment))


def _includes(actual: Json | _Amounts, wanted: Json | _Amounts) -> bool:
    """What a LimitRange or a webhook has added to a pod is passed over."""
    return wanted.items() <= actual.items()


def _amounts(pod: PodSpec) -> _Amounts:
    owners = [("", pod.requests, pod.limits), *((each.name, each.requests, each.limits) for each in pod.containers)]
    return {
        (container, kind, name): in_units(name, amount)
        for container, requests, limits in owners
        for kind, amounts in (("requests", requests), ("limits", limits))
        for name, amount in amounts.items()
        if amount
    }


def _amounts_in(spec: Json) -> _Amounts:
    try:
        return _amounts(parse_spec(spec))
    except ValueError:  # The model refuses some specs, such as those with very many containers.
        return {}


def _listed_amounts(pod: pb.Pod) -> _Amounts:
    amounts: _Amounts = {}
    for container, desired in [("", pod.desired), *((each.name, each.desired) for each in pod.containers)]:
        amounts[container, "requests", "cpu"] = desired.cpu_request_millis
        amounts[container, "limits", "cpu"] = desired.cpu_limit_millis
        amounts[container, "requests", "memory"] = desired.memory_request_bytes
        amounts[container, "limits", "memory"] = desired.memory_limit_bytes
    for each in pod.containers:
        for name, count in Counter(device.resource_name for device in each.devices).items():
            amounts[each.name, "requests", name] = amounts[each.name, "limits", name] = count
    return amounts
