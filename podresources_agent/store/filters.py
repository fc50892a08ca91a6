"""Which pods a client asked for. Filters look at a pod's namespace, its assignment and its unlisted claims."""

from collections.abc import Iterator
from typing import NamedTuple

from podresources_agent.model.pods import Container, Pod


class Filter(NamedTuple):
    namespace: str = ""
    resource_name: str = ""
    exclusive_only: bool = False

    def matches(self, pod: Pod) -> bool:
        has_claims = self.exclusive_only and pod.has_claims
        return self.accepts(pod.namespace, _resource_names(pod), has_claims)

    def accepts(self, namespace: str, resource_names: Iterator[str], has_claims: bool) -> bool:
        if self.namespace and namespace != self.namespace:
            return False
        if self.resource_name:
            return self.resource_name in resource_names
        return not self.exclusive_only or has_claims or any(resource_names)


def _resource_names(pod: Pod) -> Iterator[str]:
    holders: list[Pod | Container] = [pod, *pod.all_containers]
    for holder in holders:
        yield from ["cpu"] if holder.cpu_ids else []
        yield from (memory.type for memory in holder.memory)
    for container in pod.all_containers:
        yield from (group.resource_name for group in container.devices.groups)
    yield from drivers_of(pod)


def drivers_of(pod: Pod) -> set[str]:
    claims = pod.all_claims
    return {each for c in claims for each in (*c.unnamed_drivers, *(device.driver for device in c.all_devices))}
