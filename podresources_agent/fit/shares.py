"""What a pod would give back to kubelet's managers by leaving the node."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from podresources_agent.fit.devices import locality
from podresources_agent.fit.masks import Mask, mask_of
from podresources_agent.fit.plans import Host
from podresources_agent.model.pods import Item, Pod, PodName, RivalRoute


class Share(NamedTuple):
    cpus: frozenset[int]
    # This has CPUs, bytes and devices, by resource and locality. The locality is 0 if kubelet does not know it.
    amounts: Mapping[tuple[str, Mask], int]


NOTHING = Share(frozenset(), {})


def combined(shares: Iterable[Share]) -> Share:
    cpus, amounts = set[int](), Counter[tuple[str, Mask]]()
    for share in shares:
        cpus |= share.cpus
        amounts.update(share.amounts)
    return Share(frozenset(cpus), amounts)


def shares_of(pods: Collection[Pod], host: Host) -> dict[PodName, Share]:
    if not (allocatable := host.node.allocatable):
        return {}
    owners = {item: pod.key for pod in pods for item in pod.items - _contested(pod)}
    cpus, amounts = {pod.key: set[int]() for pod in pods}, {pod.key: _memory(pod, host) for pod in pods}
    # What is not allocatable, such as an unhealthy device, does not become free.
    for cpu in filter(owners.__contains__, allocatable.cpu_ids):
        cpus[owners[cpu]].add(cpu)
        amounts[owners[cpu]]["cpu", 1 << host.node.topology.node_of_cpu.get(cpu, 0)] += 1
    for group in allocatable.devices.among(owners).groups:
        for owner, count in Counter(map(owners.__getitem__, group.keys())).items():
            amounts[owner][group.resource_name, locality(group)] += count
    return {name: Share(frozenset(cpus[name]), amounts[name]) for name in cpus}


def _contested(pod: Pod) -> set[Item]:
    """Kubelet lists these for another pod too, so they stay taken."""
    rivals = [rival for rival in pod.rivals if rival.route is RivalRoute.KUBELET]
    return set[Item]().union(*(rival.cpu_ids for rival in rivals), *(rival.devices.key_set for rival in rivals))


def _memory(pod: Pod, host: Host) -> Counter[tuple[str, Mask]]:
    sizes, allocation = Counter[tuple[str, Mask]](), host.checkpoints.allocations.get(pod.uid)
    for block in (*pod.pinned_memory, *(allocation.init_memory(pod) if allocation else ())):
        sizes[block.type, mask_of(block.numa_nodes)] += block.size_bytes
    return sizes
