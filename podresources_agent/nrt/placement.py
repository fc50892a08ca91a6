"""Each container's zone, from which the scheduler's preemption works out what evicting a pod would free."""

from collections.abc import Collection, Mapping

from podresources_agent.model.pods import Pod, PodName
from podresources_agent.nrt.counted_pods import SeenPod, exclusive_containers
from podresources_agent.nrt.placement_format import ContainerName


def placement(seen: Mapping[PodName, SeenPod], zone_resources: Collection[str]) -> dict[ContainerName, int | None]:
    """The scheduler can decode the placement only if it has the very containers that the scheduler expects.

    So those of finished pods are in it, and those that kubelet has not pinned. Their zone is None.
    """
    return {
        ContainerName(*name, container): _zone_of(pod.held, container, exclusive, zone_resources)
        for name, pod in seen.items()
        for container, exclusive in exclusive_containers(pod, zone_resources).items()
    }


def _zone_of(pod: Pod | None, name: str, exclusive: Collection[str], zone_resources: Collection[str]) -> int | None:
    """The scheduler credits all of a victim container's exclusive requests to this zone, so all must be held there."""
    if pod is None:
        return None
    container = next((each for each in pod.all_containers if each.name == name), None)
    if container is None or any(each.name == name for each in pod.withheld):
        return None
    # A device that is local to several zones is available in each. CPUs and memory that span zones are split up.
    parts = [(group.resource_name, () if group.looked_up else group.numa_nodes) for group in container.devices.groups]
    pinned = [("cpu", container.cpu_numa_nodes), *((block.type, block.numa_nodes) for block in container.memory)]
    parts += [(resource, zones if len(zones) == 1 else ()) for resource, zones in pinned]
    if "memory" in exclusive and not container.memory:
        parts.append(("memory", ()))
    choices = [set(zones) for resource, zones in parts if resource in exclusive and resource in zone_resources]
    return min(set.intersection(*choices), default=None) if choices else None
