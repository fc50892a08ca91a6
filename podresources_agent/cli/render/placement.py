"""Sentences that say what is wrong or unknown about a pod's placement, and name the resource."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.render import troubles
from podresources_agent.cli.render.words import MOST_IDS, abridged, on_numa
from podresources_agent.model.cpulist import format_cpu_list


def misalignments(pod: pb.Pod, *, every_id: bool = False) -> Iterator[str]:
    """The pod's own verdict decides, because it follows the Topology Manager's scope."""
    if pod.alignment.verdict != pb.Alignment.MISALIGNED:
        return
    # Under container scope, the pod's NUMA nodes are those of all its containers together.
    homes = {_identity(odd): c.alignment for c in pod.containers for _, odd in _named(c.alignment.misaligned, every_id)}
    real = {(d.resource_name, d.id): d.physical_ids for c in pod.containers for d in c.devices if d.physical_ids}
    for what, odd in _named(pod.alignment.misaligned, every_id):
        if others := [each for each in real.get((odd.resource_name, odd.id), ()) if each not in odd.id]:
            what += f", which has {abridged(others, troubles.IDS_WIDTH)},"
        if not odd.id and len(odd.numa_nodes) > 1:
            yield f"{what} spans {on_numa(odd.numa_nodes)}"
        else:
            home = homes.get(_identity(odd), pod.alignment)
            yield f"{what} is on {on_numa(odd.numa_nodes)}, away from {on_numa(home.numa_nodes)}"


def alignment_doubts(pod: pb.Pod, *, every_id: bool = False) -> Iterator[str]:
    yield from (f"{what} is on an unknown NUMA node" for what, _ in _named(pod.alignment.unknown, every_id))
    if pod.HasField("conflict"):
        disputed = troubles.named(pod.conflict.cpu_ids, pod.conflict.devices, every_id=every_id)
        yield (
            f"the pod may be using {disputed}: kubelet lists that for it, but the node's checkpoints and cgroups do "
            "not confirm it"
        )
    elif pod.alignment.verdict == pb.Alignment.UNKNOWN and not pod.alignment.unknown:
        yield "its containers are on different NUMA nodes, and the Topology Manager's scope is unknown"


def drifts(container: pb.Container, pod: pb.Pod) -> Iterator[str]:
    drift = container.drift
    if drift.extra_cpu_ids:
        yield f"can run on cpu {format_cpu_list(drift.extra_cpu_ids)}, which it does not hold"
    if drift.missing_cpu_ids:
        yield f"cannot run on cpu {format_cpu_list(drift.missing_cpu_ids)}, which it holds"
    if drift.memory_nodes_differ:
        pinned = on_numa(node for block in container.memory or pod.memory for node in block.numa_nodes)
        yield f"takes memory from {on_numa(container.enforced.memory_nodes)}, but is pinned to {pinned}"


def drift_doubt(container: pb.Container, pod: pb.Pod) -> str | None:
    """Say why the container may have drifted although no drift is reported."""
    if not container.HasField("enforced"):
        return "it is not running, runs in a sandbox such as gVisor, or its cgroup cannot be read"
    needed = {"cpu_ids", "memory_nodes"} if container.memory or pod.memory else {"cpu_ids"}
    return "its cpuset cannot be read" if needed.intersection(container.enforced.unknown_fields) else None


def _identity(placement: pb.Placement) -> tuple[object, ...]:
    return placement.container, placement.resource_name, *placement.numa_nodes


def _named(placements: Sequence[pb.Placement], every_id: bool) -> Iterator[tuple[str, pb.Placement]]:
    """Name each placement. If there are too many, those that differ only in their IDs get one name together."""
    groups: Iterable[list[pb.Placement]] = ([each] for each in placements)
    if len(placements) > MOST_IDS and not every_id:
        alike = defaultdict(list)
        for each in placements:
            alike[_identity(each)].append(each)
        groups = alike.values()
    for first, *others in groups:
        what = f"{first.resource_name} ({len(others) + 1} devices)" if others else f"{first.resource_name} {first.id}"
        yield f"{what.rstrip()} of {f'container {first.container}' if first.container else 'the pod'}", first
