"""What `check` says about a pod's PCIe distances and links."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.render import words
from podresources_agent.cli.render.remarks import ByPod, Remarks, found_for
from podresources_agent.client.assignments import all_containers
from podresources_agent.model.allotments import NO_DRIVER

K = TypeVar("K")
V = TypeVar("V")
Distance = pb.PcieDistance
Device = pb.PciDevice
_term = Distance.Level.Name

NOUNS = {Device.GPU: "GPU", Device.ACCELERATOR: "accelerator", Device.NIC: "NIC"}
_MEANINGS = {
    Distance.PIX: "at most one PCIe switch",
    Distance.PXB: "several PCIe switches",
    Distance.PHB: "through a host bridge",
    Distance.NODE: "between host bridges of one NUMA node",
    Distance.SYS: "between NUMA nodes",
}
_NARROW_FIX = (
    "Drain the node, then reseat the card and its riser or cable, and check the slot's bifurcation in the firmware"
)
_CONSTRAINT = "ask for the GPU and the NIC in one DRA claim, with a matchAttribute constraint on {}"
_SAME_NUMA_NODE = "use the Topology Manager's policy single-numa-node with the scope pod"
_OWN_RESOURCE = "offer each switch's devices under a resource name or a DRA attribute of their own, and ask for that"
_NAMES_WIDTH = 60


def has_devices(pod: pb.Pod) -> bool:
    return bool(pod.unlisted_claims) or any(each.devices or each.claims for each in all_containers(pod))


def of_pod(pod: pb.Pod, placed: ByPod[pb.PodPcie]) -> Remarks:
    if isinstance(placed, str) and has_devices(pod):
        return Remarks(not_checked=[f"PCIe distances and links: {placed}"])
    return next(map(describe, found_for(pod, placed)), Remarks())


def describe(pod: pb.PodPcie) -> Remarks:
    devices = {each.address: each for each in pod.devices}
    no_distance, no_link = list(_unknown_distances(pod)), list(_unknown_links(pod))
    not_checked = [*no_distance, *no_link]
    if pod.unknown_resources:
        what = "PCIe distances and links" if _may_hide_a_pair(pod) else "PCIe links"
        names = ("a claim" if each == NO_DRIVER else each for each in pod.unknown_resources)
        cause = f"the PCI devices behind {', '.join(names)} are unknown"
        not_checked.append(f"{what}: {cause}")
    is_checked = {
        "PCIe distances": pod.distances and not no_distance,
        "PCIe links": any(each.links for each in pod.devices) and not no_link,
    }
    checked = [what for what in is_checked if is_checked[what] and not pod.unknown_resources]
    faults = list(_narrow_links(pod))
    return Remarks(faults, list(_distances(pod, devices)), ["narrow-link"] if faults else [], checked, not_checked)


def _narrow_links(pod: pb.PodPcie) -> Iterator[str]:
    narrow = ((link, each) for each in pod.devices for link in each.links if link.width < link.possible_width)
    for (lower, width, possible), below in _grouped(
        ((n.lower, n.width, n.possible_width), d) for n, d in narrow
    ).items():
        names = _named(below)
        which = f"of {names}" if below[0].address == lower else f"of the switch {lower}, above {names},"
        yield f"the PCIe link {which} runs at x{width}, although both its ends allow x{possible}. {_NARROW_FIX}"


def _distances(pod: pb.PodPcie, devices: Mapping[str, Device]) -> Iterator[str]:
    """GPUs of which there is the same to say share a sentence."""
    known = sorted((each for each in pod.distances if each.level), key=lambda each: -each.level)
    alike = _grouped(((each.level, bool(each.problem), _outlook(each)), each) for each in known)
    for (level, is_bound, outlook), pairs in alike.items():
        gpus = [devices[each.gpu] for each in pairs]
        how_far = f"{'at most ' * is_bound}{_term(level)} ({_MEANINGS[level]})"
        if len(pairs) == 1:
            yield f"{_named(gpus)} is {how_far} from its nearest NIC{f', {pairs[0].nic}' * (not is_bound)}{outlook}"
        else:
            yield f"{_named(gpus)} are each {how_far} from their nearest NIC{outlook}"
    spans_nodes = len({devices[each.gpu].numa_node for each in pod.distances}) > 1
    if fixes := dict.fromkeys(filter(None, (_fix(each, devices, spans_nodes=spans_nodes) for each in known))):
        yield f"to get closer devices, {'; or '.join(fixes)}"


def _outlook(pair: Distance) -> str:
    if pair.problem:
        return ""
    if pair.closer_problem:
        return f". It is unknown whether a closer device is free: {pair.closer_problem}"
    free = [
        f"{NOUNS[each.kind]} {each.address} of {each.resource_name} is free, and would be {_term(each.level)}"
        for each in pair.closer
    ]
    return "" if pair.level == Distance.PIX else f". {'. '.join(free) or 'No closer device is free'}"


def _fix(pair: Distance, devices: Mapping[str, Device], *, spans_nodes: bool) -> str:
    """Many machines have nothing closer than NODE, so that distance gets a fix only if a closer device may be free."""
    may_improve = pair.closer or pair.level == Distance.SYS or (pair.level == Distance.NODE and pair.closer_problem)
    if pair.problem or not may_improve:
        return ""
    if pair.level == Distance.SYS and spans_nodes:
        return "ask for a NIC on each NUMA node where the pod has a GPU"
    # A resource's name has a slash, and a DRA driver's has none. The Topology Manager does not align claims.
    are_plugins = all("/" in name for end in (pair.gpu, pair.nic) for name in devices[end].resource_names)
    if pair.level == Distance.SYS and are_plugins:
        return _SAME_NUMA_NODE
    if pair.level <= Distance.PHB or are_plugins:
        return _OWN_RESOURCE
    is_root_shared = not pair.closer or any(each.level <= Distance.PHB for each in pair.closer)
    return _CONSTRAINT.format("resource.kubernetes.io/pcieRoot" if is_root_shared else "their NUMA node")


def _unknown_distances(pod: pb.PodPcie) -> Iterator[str]:
    # An unknown resource has a sentence of its own.
    problems = [each.problem for each in pod.distances if each.problem and not pod.unknown_resources]
    if len(pod.devices) > 1:
        problems += (each.place_problem for each in pod.devices if not each.kind)
    # On a flat tree every GPU has the same cause, but for its address.
    if problems:
        which = "some PCIe distances" if any(each.level for each in pod.distances) else "PCIe distances"
        yield f"{which}: {problems[0]}"


def _unknown_links(pod: pb.PodPcie) -> Iterator[str]:
    def problem(device: Device) -> str:
        if not device.links:
            return "sysfs shows no port above the device" if device.root else "sysfs does not show the device"
        return next((each.problem for each in reversed(device.links) if each.problem), "")

    for cause, devices in _grouped((problem(each), each) for each in pod.devices).items():
        if cause:
            yield f"a PCIe link of {_named(devices)}: {cause}"


def _may_hide_a_pair(pod: pb.PodPcie) -> bool:
    """One resource has only one kind of device."""
    known = (name for each in pod.devices if each.kind != Device.OTHER for name in each.resource_names)
    return len({*pod.unknown_resources, *known}) > 1


def _named(devices: list[Device]) -> str:
    nouns = {NOUNS.get(each.kind, "device") for each in devices}
    noun = nouns.pop() if len(nouns) == 1 else "device"
    addresses = words.abridged([each.address for each in devices], _NAMES_WIDTH).replace(",", ", ")
    return f"{noun}{'s' * (len(devices) > 1)} {addresses}"


def _grouped(items: Iterable[tuple[K, V]]) -> dict[K, list[V]]:
    groups: dict[K, list[V]] = {}
    for key, value in items:
        groups.setdefault(key, []).append(value)
    return groups
