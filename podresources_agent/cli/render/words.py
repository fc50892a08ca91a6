"""Short texts for what pods hold, which the renderers share."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.render.text import UNKNOWN, Span
from podresources_agent.client.assignments import all_containers, exclusive_cpus
from podresources_agent.model.cpulist import format_cpu_list
from podresources_agent.model.units import format_size_down

# Some plugins advertise GPU memory, or one device file, as thousands of devices. Above this many of one resource,
# text shows their count and not their IDs.
MOST_IDS = 256

STALE = "kubelet is down or restarting, so this answer is stale and may lack pods"
UPPER_BOUND = "a kubelet checkpoint is unreadable, so less may be free than is shown; run doctor for the cause"

_ALIGNMENTS = {
    pb.Alignment.ALIGNED: Span("aligned", "green"),
    pb.Alignment.MISALIGNED: Span("misaligned", "red"),
    pb.Alignment.NOTHING_PINNED: Span("nothing pinned"),
}


def stale_metadata(problem: str) -> list[str]:
    return [f"labels, owners, resizes and requested classes are stale: {problem}"] if problem else []


def name(pod: pb.Pod | pb.Holding | pb.UnlistedHolder | pb.Rival | pb.BoundPod | pb.Interference | pb.PodPcie) -> str:
    return f"{pod.namespace}/{pod.name}"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def spoken(constant: str) -> str:
    return constant.lower().replace("_", " ")


def abridged(items: Sequence[str], width: int) -> str:
    """Join as many items as fit, and at least one."""
    shown = 1
    while shown < len(items) and len(",".join(items[: shown + 1])) <= width:
        shown += 1
    return ",".join(items[:shown]) + (f" +{len(items) - shown} more" if len(items) > shown else "")


def on_numa(nodes: Iterable[int]) -> str:
    return f"NUMA {format_cpu_list(nodes) or UNKNOWN}"


def alignment(of: pb.Alignment) -> Span:
    return _ALIGNMENTS.get(of.verdict, Span("unknown", "yellow"))


def holds_nothing(pod: pb.Pod) -> bool:
    """Most of a cluster's pods hold nothing, and this test is much quicker than describing what a pod holds."""
    if pod.alignment.verdict != pb.Alignment.NOTHING_PINNED or pod.HasField("conflict") or pod.rivals:
        return False
    if pod.cpu_ids or pod.memory or pod.unlisted_containers or pod.unlisted_claims:
        return False
    return not any(each.cpu_ids or each.devices or each.memory or each.claims for each in pod.containers)


def cpus(pod: pb.Pod) -> str:
    """Like `devices`, this includes what the pod may be using although a conflict keeps it out of its assignment."""
    return format_cpu_list(exclusive_cpus(pod).union(pod.conflict.cpu_ids))


def memory(pod: pb.Pod, *, brief: bool = False) -> str:
    """If `brief` is set, hugepages of all sizes are added up."""
    totals: dict[str, int] = {}
    # Pod-level memory includes the containers' memory.
    for block in pod.memory or (block for container in pod.containers for block in container.memory):
        kind = "huge" if brief and block.type != "memory" else block.type
        totals[kind] = totals.get(kind, 0) + block.size_bytes
    ordinary = [format_size_down(totals.pop("memory"))] if "memory" in totals else []
    return ",".join([*ordinary, *(f"{kind}:{format_size_down(total)}" for kind, total in sorted(totals.items()))])


def by_resource(devices: Sequence[pb.Device]) -> Iterator[tuple[str, range]]:
    """Yield the indexes of each resource's devices. The API sorts its lists, so most devices need not be read."""
    end = 0
    while (start := end) < len(devices):
        resource = devices[start].resource_name
        end = bisect_right(devices, resource, start, key=lambda device: device.resource_name)
        yield resource, range(start, end)


def device_ids(*lists: Sequence[pb.Device]) -> list[str]:
    """Return the sorted IDs, with RESOURCE:COUNT in place of those that are too many."""
    ids, counts = set[tuple[str, str]](), Counter[str]()
    for devices in lists:
        for resource, indexes in by_resource(devices):
            if len(indexes) > MOST_IDS:
                counts[resource] += len(indexes)
            else:
                ids.update((devices[index].id, resource) for index in indexes)
    counts.update(resource for _, resource in ids)
    counted = [f"{resource}:{number}" for resource, number in sorted(counts.items()) if number > MOST_IDS]
    return [*counted, *(device_id for device_id, resource in sorted(ids) if counts[resource] <= MOST_IDS)]


def devices(pod: pb.Pod) -> list[str]:
    lists = [each for each in (pod.conflict.devices, *(c.devices for c in all_containers(pod))) if each]
    return sorted([*(device_ids(*lists) if lists else ()), *claimed_devices(pod)])


def claimed_devices(pod: pb.Pod) -> list[str]:
    return [*dra_names(dra_devices(pod)), *bare_claims(pod)]


def bare_claims(pod: pb.Pod) -> set[str]:
    """These stand for devices that are not named: a driver and a claim, or else the claim's CDI names or its name."""
    names = set[str]()
    for claim in claims(pod):
        names.update(f"{driver}:{claim.name}" for driver in claim.unnamed_drivers)
        if not (claim.devices or claim.other_devices or claim.unnamed_drivers):
            names.update(claim.cdi_devices or [claim.name])
    return names


def claims(pod: pb.Pod) -> list[pb.Claim]:
    return [*(claim for container in pod.containers for claim in container.claims), *pod.unlisted_claims]


def dra_devices(pod: pb.Pod) -> list[pb.ClaimDevice]:
    """Return each device once. A pod holds all of a claim, even the requests that none of its containers names."""
    found = {dra_key(device): device for claim in claims(pod) for device in (*claim.devices, *claim.other_devices)}
    return [found[key] for key in sorted(found)]


def dra_key(device: pb.ClaimDevice) -> tuple[str, str, str]:
    return device.driver, device.pool, device.name


def dra_name(device: pb.ClaimDevice) -> str:
    return "/".join(dra_key(device))


def dra_names(devices: Collection[pb.ClaimDevice], name: Callable[[pb.ClaimDevice], str] = dra_name) -> list[str]:
    """Return the names, with DRIVER:COUNT in place of those that are too many."""
    if not devices:
        return []
    counts = Counter(device.driver for device in devices)
    counted = [f"{driver}:{number}" for driver, number in counts.items() if number > MOST_IDS]
    return [*counted, *(name(device) for device in devices if counts[device.driver] <= MOST_IDS)]


def hardware(device: pb.Device | pb.ClaimDevice, known_as: Collection[str]) -> str:
    """Say what is behind a device, unless it is simply the one that is already `known_as`."""
    is_part = device.physical_amount not in (0, 1)
    if not device.physical_ids or (not is_part and set(device.physical_ids) <= set(known_as)):
        return ""
    return f"has {f'{device.physical_amount:.3g} of ' * is_part}{','.join(device.physical_ids)}"


def unhealthy_dra_devices(devices: Iterable[pb.ClaimDevice]) -> list[pb.ClaimDevice]:
    return [device for device in devices if device.health == pb.ClaimDevice.UNHEALTHY]


def numa_nodes(pod: pb.Pod) -> str:
    """List each NUMA node on which the pod holds something, and "?" if a locality is unknown."""
    nodes = {*pod.alignment.numa_nodes, *(node for each in pod.alignment.misaligned for node in each.numa_nodes)}
    return ",".join(filter(None, [format_cpu_list(nodes), "?" if pod.alignment.unknown else ""]))


def unhealthy_devices(pod: pb.Pod) -> list[pb.Device]:
    """Return them sorted, and each once although two containers may have it."""
    lists = (pod.conflict.devices, *(container.devices for container in all_containers(pod)))
    found = {(each.resource_name, each.id): each for devices in lists for each in devices if each.unallocatable}
    return [found[key] for key in sorted(found)]


def troubles(pod: pb.Pod) -> Iterator[str]:
    """Yield a word or two for each thing that is wrong with the pod."""
    if pod.alignment.verdict == pb.Alignment.MISALIGNED:
        yield "misaligned"
    if any(container.HasField("drift") for container in all_containers(pod)):
        yield "drifted"
    if pod.HasField("conflict") or pod.rivals:
        yield "conflict"
    if unhealthy_devices(pod) or unhealthy_dra_devices(dra_devices(pod)):
        yield "unhealthy device"
    if pod.resize.state not in (pb.Resize.STATE_UNSPECIFIED, pb.Resize.NONE):
        yield f"resize {spoken(pb.Resize.State.Name(pod.resize.state))}"


def short_id(container_id: str) -> str:
    """As many digits of a container ID as crictl prints."""
    return container_id[:13]
