"""What the renderers say about DRA devices: where they are, their health, and how sure a free count is."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.render import words
from podresources_agent.cli.render.text import UNKNOWN, Piece, Span

Reply = pb.GetAllocatableResourcesResponse

_HEALTH = {pb.ClaimDevice.HEALTHY: "healthy", pb.ClaimDevice.UNHEALTHY: "unhealthy"}
_ATTRIBUTES = {"pci_address": "PCI address", "pcie_root": "PCIe root", "uuid": "UUID", "parent_uuid": "part of"}
_CAVEATS = {
    pb.DraAmounts.UNPREPARED_CLAIMS: "the scheduler may have allocated devices to a pod that has not started yet",
    pb.DraAmounts.SHARED_COUNTERS: "some devices share counters, so allocating one can block others",
    pb.DraAmounts.INCOMPLETE_POOL: "a ResourceSlice is missing or malformed",
    pb.DraAmounts.ADMIN_ACCESS: "two claims have the same device, and it is unknown whether either has admin access",
    pb.DraAmounts.STALE_INVENTORY: "the agent's copy of the ResourceSlices may be out of date",
    pb.DraAmounts.UNNAMED_DEVICES: "the driver has not named a claim's devices, and the ResourceClaim is unavailable",
}
_STATES = {
    pb.ClaimDevice.SHARED: "Held, but open to more claims",
    pb.ClaimDevice.TAINTED: "Tainted",
    pb.ClaimDevice.BLOCKED: "Blocked by an overlapping or incompatible device that is in use",
    pb.ClaimDevice.PARTLY_HELD: "Held in part, although the scheduler may still allocate them",
    pb.ClaimDevice.STATE_UNSPECIFIED: "Not known to be free",
}
_NAMES_WIDTH = 120


def short_names(devices: Iterable[pb.ClaimDevice]) -> dict[tuple[str, str, str], str]:
    """Name each device, by its key. The pool is left out unless the driver has several."""
    keys = set(map(words.dra_key, devices))
    pools = Counter(driver for driver, _ in {key[:2] for key in keys})
    return {(driver, pool, name): f"{pool}/{name}" if pools[driver] > 1 else name for driver, pool, name in keys}


def unhealthy(devices: Iterable[pb.ClaimDevice], *, every_id: bool = False) -> Iterator[str]:
    """Devices with the same message from their driver share a sentence."""
    alike = defaultdict(list)
    for device in words.unhealthy_dra_devices(devices):
        alike[_health(device)].append(device)
    for health, group in alike.items():
        yield f"{_listed(group, every_id)} {'is' if len(group) == 1 else 'are'} {health}"


def _listed(devices: Sequence[pb.ClaimDevice], every_id: bool) -> str:
    return (
        ",".join(map(words.dra_name, devices)) if every_id else words.abridged(words.dra_names(devices), _NAMES_WIDTH)
    )


def unexplained_sharing(listed: pb.ListResponse) -> dict[str, list[str]]:
    """By pod: its devices that another claim has too, where it is unknown whether they allow that."""
    users = defaultdict[str, set[tuple[str, str]]](set)
    for pod, claim in ((each, claim) for each in listed.pods for claim in words.claims(each)):
        for device in (each for each in (*claim.devices, *claim.other_devices) if not each.HasField("exclusive")):
            users[words.dra_name(device)].add((words.name(pod), f"{claim.namespace}/{claim.name}"))
    for each in (each for each in listed.lingering if f"{each.resource_name}/{each.id}" in users):
        users[f"{each.resource_name}/{each.id}"].add((f"{words.name(each)} (lingering)", ""))
    doubts = defaultdict(list)
    for name, found in users.items():
        for holder, own in sorted(found):
            if others := sorted({other for other, theirs in found if theirs != own and other != holder}):
                what = f"{words.abridged(others, _NAMES_WIDTH)} has {name} too"
                doubts[holder].append(
                    f"{what}. Run the agent with --dra-inventory to learn whether the device may be shared"
                )
    return doubts


def pcie_root(alignment: pb.Alignment) -> str:
    if alignment.HasField("one_pcie_root"):
        return "shared" if alignment.one_pcie_root else "split"
    return UNKNOWN if alignment.pcie_roots else ""


def pcie_roots(alignment: pb.Alignment) -> Iterator[str]:
    """Say which devices are below which root, unless they all share one."""
    if alignment.one_pcie_root:
        yield from (f"its devices share PCIe root {root.name}" for root in alignment.pcie_roots)
        return
    for root in alignment.pcie_roots:
        ids = list(dict.fromkeys(each.id for each in root.devices))
        which = words.count(len(ids), "device") if len(ids) > words.MOST_IDS else words.abridged(ids, _NAMES_WIDTH)
        yield f"PCIe root {root.name} has {which}"
    if pcie_root(alignment) == UNKNOWN:
        yield "whether its devices share a PCIe root is unknown"


def describe_claim(claim: pb.Claim) -> Iterator[Piece]:
    name = f"{claim.namespace}/{claim.name}"
    if claim.scope == pb.Claim.CONTAINER:
        yield f"{name}, request {', '.join(claim.requests)}" if claim.requests else f"{name}, the whole claim"
    else:
        # A container that has a claim with one device can only have that device.
        yield f"{name}, the claim's devices: the container may use only some" if len(claim.devices) > 1 else name
    yield from _described(claim.devices)
    yield from (f"- devices that {driver} has not named" for driver in claim.unnamed_drivers)
    if claim.other_devices:
        yield f"- for other requests: {_listed(claim.other_devices, every_id=False)}"
    if len(claim.cdi_devices) > words.MOST_IDS:
        yield f"- {len(claim.cdi_devices)} CDI names"
    else:
        yield from (f"- CDI {each}" for each in claim.cdi_devices)


def _described(devices: Sequence[pb.ClaimDevice]) -> Iterator[Piece]:
    if len(devices) > words.MOST_IDS:
        alike = Counter((device.driver, _location(device), device.health) for device in devices)
        for (driver, location, state), number in alike.items():
            text = f"- {driver} ({words.count(number, 'device')}) on {location}, {_HEALTH.get(state, 'health unknown')}"
            yield Span(text, "red" if state == pb.ClaimDevice.UNHEALTHY else "")
        return
    for device in devices:
        share = (f", share {device.share_id}" if device.share_id else "") + ", admin access" * device.admin_access
        text = f"- device {words.dra_name(device)}{share}, {_health(device)}"
        yield Span(text, "red" if device.health == pb.ClaimDevice.UNHEALTHY else "")
        yield f"  on {_location(device)}"
        if text := words.hardware(device, known_as=(device.uuid, device.pci_address)):
            yield f"  {text}"
        for field, label in _ATTRIBUTES.items():
            if value := getattr(device, field):
                yield f"  {label} {value}{_source(device, field)}"


def _health(device: pb.ClaimDevice) -> str:
    state = _HEALTH.get(device.health, "health unknown")
    return f"{state}: {device.health_message}" if device.health_message else state


def _location(device: pb.ClaimDevice) -> str:
    return words.on_numa(device.numa_nodes) + _source(device, "numa_nodes")


def _source(device: pb.ClaimDevice, field: str) -> str:
    source = device.sources.get(field)
    return f" (from {'its name' if source == 'name' else source})" if source else ""


def free_count(amounts: pb.DraAmounts, free: int) -> str:
    """Mark a count of free devices as being no more certain than `amounts` is."""
    if not amounts.HasField("free"):
        return UNKNOWN
    if amounts.accuracy == pb.DraAmounts.UPPER_BOUND:
        return f"<={free}" if free else "0"
    return str(free) if amounts.accuracy == pb.DraAmounts.EXACT else f"{free}?"


def doubts(available: Reply) -> Iterator[str]:
    """Say why free counts are not exact. Drivers with the same reasons share a sentence."""
    if available.dra_inventory_problem:
        yield f"The list of DRA devices may be stale or incomplete: {available.dra_inventory_problem.rstrip('.')}."
    drivers: dict[tuple[int, tuple[pb.DraAmounts.Caveat.ValueType, ...]], dict[str, None]] = defaultdict(dict)
    for capacity in [available.total] if available.HasField("total") else available.numa_nodes:
        for amounts in capacity.dra_devices:
            if amounts.accuracy != pb.DraAmounts.EXACT:
                drivers[amounts.accuracy, tuple(amounts.caveats)][amounts.driver] = None
    for (accuracy, caveats), names in drivers.items():
        verdict = "an upper bound" if accuracy == pb.DraAmounts.UPPER_BOUND else "uncertain"
        reasons = "; ".join(_CAVEATS[each] for each in caveats if each in _CAVEATS)
        yield f"The free count of {', '.join(names)} is {verdict}{f': {reasons}' if reasons else ''}."


def special_states(devices: Sequence[pb.ClaimDevice]) -> Iterator[str]:
    """Name the devices that are neither plainly free nor plainly held."""
    groups = defaultdict(list)
    for device in devices:
        if label := _STATES.get(device.state):
            groups[f"{label} ({', '.join(device.taints)})" if device.taints else label].append(device)
    yield from (f"{label}: {_listed(group, every_id=False)}." for label, group in groups.items())
