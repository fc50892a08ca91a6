"""Adds up requests against a node's allocatable resources, as the scheduler and then kubelet do.

CPU is in millicores, and every pod takes one of the resource "pods".
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from enum import Enum, auto
from fractions import Fraction
from typing import NamedTuple

from podresources_agent.fit.explain import amount_of
from podresources_agent.fit.plans import Host
from podresources_agent.fit.prediction import Decision, Prediction
from podresources_agent.fit.spec import PodSpec, Role, is_extended, peak
from podresources_agent.model.api_pod import Owner
from podresources_agent.model.capacity import Availability, Management
from podresources_agent.model.pods import Assignment, Pod, PodName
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


class NodeTotals(NamedTuple):
    # A resource that is missing here is not checked.
    allocatable: Requests
    pods: Mapping[PodName, BoundPod]
    # Both sides are known in full for these resources. For the others, less may be left than it seems.
    exact: Collection[str]

    def left(self, gone: Collection[PodName] = ()) -> dict[str, int]:
        used = Counter[str]()
        for name in self.pods.keys() - set(gone):
            used.update(self.pods[name].requests)
        return {name: total - used[name] for name, total in self.allocatable.items()}


def copies(requests: Requests, left: Requests, wanted: int) -> int:
    return max(0, min([wanted, *(left[name] // amount for name, amount in requests.items() if name in left)]))


def short(requests: Requests, left: Requests) -> list[str]:
    names = [name for name, amount in requests.items() if left.get(name, amount) < amount]
    return sorted(names, key=lambda name: ((*_FIRST, name).index(name), name))


def after(left: Requests, requests: Requests, count: int) -> dict[str, int]:
    return {name: amount - count * requests.get(name, 0) for name, amount in left.items()}


def with_totals(
    prediction: Prediction, requests: Requests, totals: NodeTotals, gone: Collection[PodName]
) -> Prediction:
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
            return f"the node allows {allocatable[name]} pods, and would already have that many"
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
) -> NodeTotals:
    """`allocatable` and `bound` are from the API server, if the caller could read them. The node supplies the rest."""
    if host.stale or not (available := host.node.availability):
        return NodeTotals(allocatable, bound or {}, () if bound is None else allocatable.keys())
    limits = dict(_own_allocatable(host, available)) | dict(allocatable)
    # The managers account for devices in full, and kubelet lists every pod. Only the API server has all their requests.
    exact = {each.resource_name for each in available.total.devices} | (limits.keys() & {PODS})
    own = {pod.key: BoundPod(_own_requests(pod, host), _controller(pod)) for pod in pods}
    return NodeTotals(limits, own | dict(bound or {}), exact if bound is None else {*exact, *allocatable})


def _own_allocatable(host: Host, available: Availability) -> Iterator[tuple[str, int]]:
    """Yields each resource with the most that can be allocatable."""
    policies, cpus = host.node.policies, available.total.cpus
    if policies.max_pods is not None:
        yield PODS, policies.max_pods
    if cpus.capacity and policies.reserved_cpu_millis is not None:
        yield "cpu", cpus.capacity * 1000 - policies.reserved_cpu_millis
    elif cpus.allocatable:
        # The CPU manager rounds the reservation up to whole CPUs.
        yield "cpu", cpus.allocatable * 1000 + 999
    for each in available.total.memory:
        # Kubelet starts only if the memory manager's reservation equals the node's.
        if available.memory_management is Management.MANAGED and each.allocatable is not None:
            yield each.resource_name, each.allocatable


def _own_requests(pod: Pod, host: Host) -> Counter[str]:
    """The least that the pod requests. Kubelet's files lack its overhead, and what init containers do not pin."""

    def requested(resources: Resources | None) -> Counter[str]:
        known = resources or Resources()
        return Counter(cpu=known.cpu_request_millis or 0, memory=known.memory_request_bytes or 0)

    def pinned(holder: Assignment) -> Counter[str]:
        sizes = Counter({block.type: block.size_bytes for block in holder.memory})
        return Counter(cpu=1000 * len(holder.cpu_ids)) + sizes + holder.devices.counts()

    requests = Counter([PODS])
    for each in pod.containers:
        # Under a pod-level budget, kubelet can list the pod's shared memory for each container.
        requests += requested(each.allocated or each.desired) | (Counter() if pod.memory else pinned(each))
    allocation = host.checkpoints.allocations.get(pod.uid)
    for init in allocation.containers if allocation else ():
        requests |= pinned(init)
    return requests | requested(pod.allocated or pod.desired)


def _controller(pod: Pod) -> Controller:
    # Kubelet derives a static pod's UID from its manifest, and writes it without dashes.
    is_static = len(pod.uid) == 32 and "-" not in pod.uid
    is_described = pod.resize is not None
    return (
        controller_kind(pod.owner, is_static=is_static) if is_static or is_described else Controller.CONTROLLER_UNKNOWN
    )
