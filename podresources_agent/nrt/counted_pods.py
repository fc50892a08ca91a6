"""Picks the pods for the fingerprint, and the containers for the placement, as the topology-aware scheduler does.

The scheduler accepts a new object only if its fingerprint covers the very pods that the scheduler counts, so one pod
that the two judge differently freezes its view of the node. It goes by the API server's pods: it skips Pending ones,
counts finished ones by default, and tells from a pod's spec whether it has exclusive resources. Where no source gives
that spec, what kubelet has assigned stands in for it.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from podresources_agent.model.api_pod import ApiContainer, ApiPod, ApiView
from podresources_agent.model.pods import Container, Pod, PodName
from podresources_agent.model.resources import Resources

ALL = "all"
WITH_EXCLUSIVE_RESOURCES = "with-exclusive-resources"
# Up to v0.34 the scheduler also counts init containers, and extended resources that no zone lists.
WITH_EXTENDED_RESOURCES = "with-extended-resources"

_GUARANTEED = "Guaranteed"


class Rule(NamedTuple):
    method: str
    counts_finished: bool

    @property
    def method_attribute(self) -> str:
        """The scheduler knows only two methods. Which pods it takes to be exclusive depends on its version."""
        return ALL if self.method == ALL else WITH_EXCLUSIVE_RESOURCES


class Specs(NamedTuple):
    """The pods that the API server or kubelet's Pods API has given, by UID."""

    pods: Mapping[str, ApiPod] = {}
    # These are all the pods that the scheduler can see on this node.
    is_complete: bool = False

    @classmethod
    def of(cls, api_server: ApiView | None, pods_api: ApiView | None) -> "Specs":
        """A stale view is still used, so that a short outage does not make every node rewrite its object."""
        is_complete = api_server is not None and not api_server.problem
        views = filter(None, (api_server, None if is_complete else pods_api))
        return cls({pod.uid: pod for view in views for pod in (*view.malformed, *view.pods.values())}, is_complete)


class SeenPod(NamedTuple):
    """A pod that the scheduler sees on this node. At least one of the two fields is set."""

    # This is None for a finished pod.
    held: Pod | None
    spec: ApiPod | None


def seen_pods(pods: Iterable[Pod], specs: Specs, rule: Rule) -> dict[PodName, SeenPod]:
    """A pod that has not finished counts only if it is among `pods`, whose resources the zones account for."""
    by_name = {PodName(spec.namespace, spec.name): spec for spec in specs.pods.values()}
    seen = {name: SeenPod(None, spec) for name, spec in by_name.items() if spec.finished and rule.counts_finished}
    for pod in pods:
        spec = specs.pods.get(pod.uid) if pod.uid else by_name.get(pod.key)
        # The scheduler cannot see a static pod that has no mirror, or a pod that was deleted by force.
        if not (spec.pending or spec.finished if spec else specs.is_complete):
            seen[pod.key] = SeenPod(pod, spec)
    return seen


def counted_pods(seen: Mapping[PodName, SeenPod], method: str, zone_resources: Collection[str]) -> set[PodName]:
    return {
        name
        for name, pod in seen.items()
        if method == ALL
        or exclusive_containers(pod, zone_resources)
        or (method == WITH_EXTENDED_RESOURCES and _counts_up_to_v0_34(pod))
    }


def exclusive_containers(pod: SeenPod, zone_resources: Collection[str]) -> dict[str, set[str]]:
    """Returns the containers that the scheduler takes to have exclusive resources, with the names of those.

    It does not know whether kubelet pins anything. Of the init containers, it counts only sidecars.
    """
    held, spec = pod
    found = {}
    if spec:
        found = {each.name: _by_spec(spec, each, zone_resources) for each in spec.containers if not each.is_init}
    elif held:
        found = {each.name: _by_assignment(held, each) for each in held.containers}
    return {name: resources for name, resources in found.items() if resources}


def _counts_up_to_v0_34(pod: SeenPod) -> bool:
    held, spec = pod
    if spec:
        return any(_by_spec(spec, each, each.other_requests) for each in spec.containers)
    assert held
    has_devices = any(each.devices.groups for each in (*held.containers, *held.withheld))
    return has_devices or any(each.items for each in held.unlisted_containers)


def _by_spec(pod: ApiPod, container: ApiContainer, devices: Collection[str]) -> set[str]:
    names = {name for name in container.other_requests if _is_extended(name) and name in devices}
    if _is_guaranteed(pod):
        names |= _pinnable(container.desired)
        names.update(name for name in container.other_requests if name.startswith("hugepages-"))
    return names


def _by_assignment(pod: Pod, container: Container) -> set[str]:
    """What kubelet lists for a container counts even if another pod disputes it."""
    names = {block.type for block in container.memory if block.numa_nodes}
    for listed in (container, *(each for each in pod.withheld if each.name == container.name)):
        names.update(group.resource_name for group in listed.devices.groups if group.numa_nodes and not group.looked_up)
        if listed.cpu_ids:
            names.add("cpu")
    if pod.qos_class == _GUARANTEED:
        if container.allocated:
            names |= _pinnable(container.allocated)
        elif not (pod.cpu_ids or pod.memory):
            names.add("memory")  # Without pod-level resources, every container of a Guaranteed pod requests it.
    return names


def _is_guaranteed(pod: ApiPod) -> bool:
    """Before 1.32, kubelet drops the class from the status of a pod that it rejects, and the scheduler works it out."""
    if pod.qos_class:
        return pod.qos_class == _GUARANTEED
    return all(
        request and request == limit
        for each in (container.desired for container in pod.containers)
        for request, limit in (
            (each.cpu_request_millis, each.cpu_limit_millis),
            (each.memory_request_bytes, each.memory_limit_bytes),
        )
    )


def _pinnable(requests: Resources) -> set[str]:
    millis = requests.cpu_request_millis
    amounts = {"cpu": millis and millis % 1000 == 0, "memory": requests.memory_request_bytes}
    return {name for name, amount in amounts.items() if amount}


def _is_extended(name: str) -> bool:
    return "/" in name and "kubernetes.io/" not in name
