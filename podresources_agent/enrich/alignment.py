"""Whether what a container or a pod holds is local to one NUMA node."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from podresources_agent.model.cpulist import format_cpu_list
from podresources_agent.model.details import Alignment, AlignmentVerdict, Placement
from podresources_agent.model.pods import POD_LEVEL, Assignment, Claim, ClaimDevice, Container, TrackedPod
from podresources_agent.model.topology import Topology

_NOTHING_PINNED = Alignment(AlignmentVerdict.NOTHING_PINNED)
# Under container scope, a pod is as bad as its worst container.
_WORST_FIRST = (AlignmentVerdict.MISALIGNED, AlignmentVerdict.UNKNOWN, AlignmentVerdict.ALIGNED)


def container_alignment(container: Assignment, pod: TrackedPod, topology: Topology) -> Alignment:
    """A container that has no CPUs or memory of its own uses those of its pod."""
    if pod.cpu_ids or pod.memory:
        container = replace(container, cpu_ids=container.cpu_ids or pod.cpu_ids, memory=container.memory or pod.memory)
    return _unless_disputed(_together([container], topology), pod)


def pod_alignment(pod: TrackedPod, containers: Sequence[Container], scope: str | None, topology: Topology) -> Alignment:
    """`containers` are the pod's own, with their devices located and their alignment judged."""
    whole = Assignment(POD_LEVEL, pod.cpu_ids, memory=pod.memory)
    alignment = together = _together([whole, *containers], topology)
    if scope != "pod":
        apart = _apart([_together([whole], topology), *(c.alignment for c in containers if c.alignment)], together)
        is_clear = scope is not None or apart.verdict is together.verdict
        alignment = apart if is_clear else replace(apart, verdict=AlignmentVerdict.UNKNOWN)
    return _unless_disputed(alignment, pod)


def with_unlisted_claims(alignment: Alignment, claims: Sequence[Claim], *, is_sure: bool) -> Alignment:
    """Adds the claims that no container names. Unless `is_sure`, they may be those of an init container instead."""
    if alignment.verdict not in (AlignmentVerdict.ALIGNED, AlignmentVerdict.MISALIGNED):
        return alignment
    parts = (placement for placement, _ in _parts(Assignment(POD_LEVEL, claims=tuple(claims)), Topology()))
    away = [placement for placement in parts if set(placement.numa_nodes).isdisjoint(alignment.numa_nodes)]
    far = [placement for placement in away if placement.numa_nodes and is_sure]
    unknown = [replace(placement, numa_nodes=()) for placement in away if placement not in far]
    verdict = AlignmentVerdict.MISALIGNED if far else AlignmentVerdict.UNKNOWN if unknown else alignment.verdict
    return replace(
        alignment,
        verdict=min(verdict, alignment.verdict, key=_WORST_FIRST.index),
        misaligned=tuple(sorted([*alignment.misaligned, *far])),
        unknown=tuple(sorted([*alignment.unknown, *unknown])),
    )


def _unless_disputed(alignment: Alignment, pod: TrackedPod) -> Alignment:
    if pod.conflict and alignment.verdict is not AlignmentVerdict.MISALIGNED:
        return replace(alignment, verdict=AlignmentVerdict.UNKNOWN)  # It may be using what was withheld from it.
    return alignment


def _together(containers: Sequence[Assignment], topology: Topology) -> Alignment:
    parts = [part for container in containers for part in _parts(container, topology)]
    if not parts:
        return _NOTHING_PINNED
    unknown = tuple(sorted(placement for placement, _ in parts if not placement.numa_nodes))
    known = [(placement, local_to) for placement, local_to in parts if placement.numa_nodes]
    nodes = sorted({node for placement, _ in known for node in placement.numa_nodes})
    cpus = {cpu for container in containers for cpu in container.cpu_ids}

    def fit(node: int) -> tuple[int, int, int]:
        return (
            sum(node in topology.local_nodes_of_cpu.get(cpu, ()) for cpu in cpus),
            sum(block.numa_nodes == (node,) for container in containers for block in container.memory),
            sum(len(placement.ids) for placement, local_to in known if node in local_to),
        )

    homes = [node for node in nodes if all(node in local_to for _, local_to in known)]
    misaligned: tuple[Placement, ...] = ()
    if nodes and not homes:
        homes = [max(nodes, key=fit)]
        misaligned = tuple(sorted(placement for placement, local_to in known if homes[0] not in local_to))
    verdict = (
        AlignmentVerdict.MISALIGNED if misaligned else AlignmentVerdict.UNKNOWN if unknown else AlignmentVerdict.ALIGNED
    )
    return Alignment(
        verdict, tuple(homes), misaligned, unknown, _whole_cores(cpus, topology), _one_cache(cpus, topology)
    )


def _apart(alignments: Iterable[Alignment], together: Alignment) -> Alignment:
    """Each is judged alone. Cores and caches are still judged over all CPUs."""
    pinned = [alignment for alignment in alignments if alignment.verdict in _WORST_FIRST]
    if not pinned or together.verdict is AlignmentVerdict.ALIGNED:
        return together
    return replace(
        together,
        verdict=min((alignment.verdict for alignment in pinned), key=_WORST_FIRST.index),
        numa_nodes=tuple(sorted({node for alignment in pinned for node in alignment.numa_nodes})),
        misaligned=tuple(sorted(placement for alignment in pinned for placement in alignment.misaligned)),
    )


def _parts(container: Assignment, topology: Topology) -> Iterator[tuple[Placement, tuple[int, ...]]]:
    """Each thing that the container holds, and the nodes to which it is local."""
    cpus_by_nodes: dict[tuple[int, ...], list[int]] = {}
    for cpu in container.cpu_ids:
        cpus_by_nodes.setdefault(topology.local_nodes_of_cpu.get(cpu, ()), []).append(cpu)
    for nodes, cpus in cpus_by_nodes.items():
        yield Placement(container.name, "cpu", (format_cpu_list(cpus),), nodes), nodes
    for block in container.memory:
        # A device on two nodes is near both. Memory on two nodes is partly far from either.
        local_to = block.numa_nodes if len(block.numa_nodes) == 1 else ()
        yield Placement(container.name, block.type, ("",), block.numa_nodes), local_to
    for group in container.devices.groups:
        yield Placement(container.name, group.resource_name, group.ids, group.numa_nodes), group.numa_nodes
    for claim in container.claims:
        placed = (each for each in claim.devices if _has_a_place(each))
        located = {device.key: device.traits.numa_nodes for device in placed}
        places, is_unnamed = set(located.values()), claim.unnamed_drivers or not claim.all_devices
        if (claim.may_be_split and len(places) > 1) or (
            not any(places) and (is_unnamed or (places and not claim.other_devices))
        ):
            yield Placement(container.name, "claim", (claim.name,), ()), ()
        else:
            yield from ((Placement(container.name, key.driver, (key.id,), on), on) for key, on in located.items())
            yield from ((Placement(container.name, each, (claim.name,), ()), ()) for each in claim.unnamed_drivers)


def _has_a_place(device: ClaimDevice) -> bool:
    """What is only watched, or is no hardware, has no bearing on speed. CPUs do, wherever they are."""
    return device.backing.amount != 0


def _whole_cores(cpus: set[int], topology: Topology) -> bool | None:
    if not cpus or not cpus <= topology.core_of_cpu.keys():
        return None
    return all(cpus.issuperset(topology.core_of_cpu[cpu].cpu_ids) for cpu in cpus)


def _one_cache(cpus: set[int], topology: Topology) -> bool | None:
    if not cpus or not cpus <= topology.cache_of_cpu.keys():
        return None
    return cpus.issubset(topology.cache_of_cpu[min(cpus)].cpu_ids)
