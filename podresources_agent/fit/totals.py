"""Adds up requests against a node's allocatable resources, as the scheduler and then kubelet do.

CPU is in millicores, and every pod takes one of the resource "pods".
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from fractions import Fraction
from typing import NamedTuple

from podresources_agent.fit.explain import amount_of
from podresources_agent.fit.plans import Host
from podresources_agent.fit.prediction import Decision, Prediction
from podresources_agent.fit.spec import PodSpec, Role, is_extended, peak
from podresources_agent.model.api_pod import Owner
from podresources_agent.model.capacity import Management
from podresources_agent.model.pods import POD_LEVEL, Pod, PodName
from podresources_agent.model.resources import Resources

Requests = Mapping[str, int]

PODS = "pods"
# Kubelet checks these first, in this order, and names the first that is short.
_FIRST = (PODS, "cpu", "memory", "ephemeral-storage")


class Controller(Enum):
    """BoundPod.Controller in agent.proto has the same names, and explains each."""

    CONTROLLER_UNKNOWN = auto()
    NO_CONTROLLER = auto()
    WORKLOAD = auto()
    THIS_NODE = auto()


class BoundPod(NamedTuple):
    requests: Requests
    controller: Controller


class Totals(NamedTuple):
    # A resource that is missing here is not checked.
    allocatable: Requests
    pods: Mapping[PodName, BoundPod]
    # Both sides are known in full for these resources. For the others, less may be left than it seems.
    exact: Collection[str]

    def left(self, gone: Collection[PodName] = ()) -> dict[str, int]:
        staying = [pod.requests for name, pod in self.pods.items() if name not in gone]
        return {name: total - sum([each.get(name, 0) for each in staying]) for name, total in self.allocatable.items()}


def copies(requests: Requests, left: Requests, wanted: int) -> int:
    return max(0, min([wanted, *(left[name] // amount for name, amount in requests.items() if name in left)]))


def short(requests: Requests, left: Requests) -> list[str]:
    names = [name for name, amount in requests.items() if left.get(name, amount) < amount]
    return sorted(names, key=lambda name: ((*_FIRST, name).index(name), name))


def after(left: Requests, requests: Requests, count: int) -> dict[str, int]:
    return {name: amount - count * requests.get(name, 0) for name, amount in left.items()}


def with_totals(prediction: Prediction, requests: Requests, totals: Totals, gone: Collection[PodName]) -> Prediction:
    """Kubelet adds up the requests after its managers have agreed."""
    left = totals.left(gone)
    if prediction.decision is Decision.REJECTED or not (names := short(requests, left)):
        return prediction
    # Kubelet overlooks an extended resource that the node does not have. Only the scheduler minds.
    is_kubelets = prediction.decision is Decision.ADMITTED and (
        totals.allocatable[names[0]] or not is_extended(names[0])
    )
    explanation = describe_shortage(requests, left, totals.allocatable)
    return Prediction(
        Decision.REJECTED, explanation, f"OutOf{names[0]}" if is_kubelets else "", tuple(names), lacks_room=True
    )


def describe_shortage(requests: Requests, left: Requests, allocatable: Requests) -> str:
    def describe(name: str) -> str:
        if name == PODS:
            return f"the node allows {allocatable[name]} pods, and would have no place for another"
        wants = f"the pod requests {_spell(name, requests[name])}"
        if not allocatable[name]:
            return f"{wants}, and the node has none"
        rest = _spell(name, left[name]) if left[name] > 0 else "none"
        return f"{wants}, and the other pods' requests leave {rest}"

    return "; ".join(map(describe, short(requests, left)))


def _spell(resource: str, amount: int) -> str:
    if resource != "cpu":
        return amount_of(resource, amount)
    return f"{amount}m CPU" if amount % 1000 else amount_of(resource, amount // 1000)


def total_requests(
    containers: Sequence[tuple[Role, Mapping[str, Fraction]]],
    pod_level: Mapping[str, Fraction],
    overhead: Mapping[str, Fraction],
) -> dict[str, int]:
    """Resources of which the pod requests nothing are left out, since the scheduler does not check those."""
    names = {name for _, requests in containers for name in requests}
    totals = {name: peak((role, requests.get(name, Fraction())) for role, requests in containers) for name in names}
    totals |= pod_level
    amounts = {name: totals.get(name, 0) + overhead.get(name, 0) for name in sorted({*totals, *overhead})}
    return {PODS: 1} | {name: in_units(name, amount) for name, amount in amounts.items() if amount}


def in_units(resource: str, amount: Fraction | int) -> int:
    return math.ceil(amount * 1000 if resource == "cpu" else amount)


def requests_of(pod: PodSpec) -> dict[str, int]:
    return total_requests([(each.role, each.requests) for each in pod.containers], pod.requests, pod.overhead)


def controller_kind(owner: Owner | None, *, is_static: bool) -> Controller:
    if is_static or (owner and owner.kind == "DaemonSet"):
        return Controller.THIS_NODE
    return Controller.WORKLOAD if owner else Controller.NO_CONTROLLER


def node_totals(
    host: Host, pods: Collection[Pod], allocatable: Requests, bound: Mapping[PodName, BoundPod] | None
) -> Totals:
    """`allocatable` and `bound` are from the API server, if the caller could read them. The node supplies the rest."""
    pods = () if host.stale else pods
    own = {pod.key: BoundPod(_own_requests(pod, host), _controller(pod)) for pod in pods}
    limits, exact = dict(allocatable), set(allocatable)
    for name, amount, is_exact in () if host.stale else _own_allocatable(host):
        limits.setdefault(name, amount)
        exact.update([name] if is_exact else ())
    if bound is None:
        are_known = all(each.allocated or each.desired for pod in pods for each in pod.containers)
        exact &= set() if host.stale else {PODS, *(("cpu", "memory") if are_known else ())}
    # The managers account for these in full.
    if (available := host.node.availability) and not host.stale:
        exact.update(each.resource_name for each in available.total.devices)
    return Totals(limits, own | dict(bound or {}), exact)


def _own_allocatable(host: Host) -> Iterator[tuple[str, int, bool]]:
    """Yields each resource with the most that can be allocatable, and whether that is exact."""
    policies, available = host.node.policies, host.node.availability
    if policies.max_pods is not None:
        yield PODS, policies.max_pods, True
    if not available:
        return
    cpus = available.total.cpus
    if cpus.capacity and policies.reserved_cpu_millis is not None:
        yield "cpu", cpus.capacity * 1000 - policies.reserved_cpu_millis, True
    elif cpus.allocatable:
        # The CPU manager rounds the reservation up to whole CPUs.
        yield "cpu", cpus.allocatable * 1000 + 999, False
    for each in available.total.memory:
        # Kubelet starts only if the memory manager's reservation equals the node's.
        if available.memory_management is Management.MANAGED and each.allocatable is not None:
            yield each.resource_name, each.allocatable, True


def _own_requests(pod: Pod, host: Host) -> Counter[str]:
    """This lacks the pod's overhead, and what only the API server knows, such as ephemeral storage."""

    def amounts(resources: Resources | None) -> Counter[str]:
        known = resources or Resources()
        return Counter(cpu=known.cpu_request_millis or 0, memory=known.memory_request_bytes or 0)

    def added(parts: Iterable[Counter[str]]) -> Counter[str]:
        return sum(parts, Counter())

    requests = added(amounts(each.allocated or each.desired) for each in pod.containers)
    for name, resources in (host.checkpoints.allocated or {}).get(pod.uid, {}).items():
        if name == POD_LEVEL or name not in pod.container_names:
            requests |= amounts(resources)
    pinned = added(Counter({block.type: block.size_bytes}) for block in pod.pinned_memory)
    pinned["cpu"] = 1000 * len({*pod.cpu_ids, *(cpu for each in pod.containers for cpu in each.cpu_ids)})
    return (requests | pinned) + added(each.devices.counts() for each in pod.containers) + Counter([PODS])


def _controller(pod: Pod) -> Controller:
    # Kubelet derives a static pod's UID from its manifest, and writes it without dashes.
    is_static = len(pod.uid) == 32 and "-" not in pod.uid
    is_described = pod.resize is not None
    return (
        controller_kind(pod.owner, is_static=is_static) if is_static or is_described else Controller.CONTROLLER_UNKNOWN
    )
