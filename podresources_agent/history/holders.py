"""Answers who holds or held a CPU or a device."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from enum import Enum, auto
from itertools import chain
from math import inf
from typing import NamedTuple

from podresources_agent.hardware.doubts import might_have, might_have_cpus, suspect_of
from podresources_agent.hardware.names import ThingName
from podresources_agent.hardware.occupancy import Occupant, contested
from podresources_agent.hardware.survey import Hardware
from podresources_agent.history.queries import Past
from podresources_agent.history.records import Cause, Holding
from podresources_agent.history.timeline import Instant, WallGap
from podresources_agent.model.allotments import UNRECORDED, Allotment, dra_allotment
from podresources_agent.model.devices import Devices
from podresources_agent.model.dra import DeviceState
from podresources_agent.model.hardware import Part
from podresources_agent.store.store import Snapshot

_MOST_MATCHES = 10_000
_TRUNCATED = f"only the latest {_MOST_MATCHES} holdings are given: ask about a shorter time"
_DROPPED_CAVEAT = "other holders of that time may have been dropped from the history"
_CLAIM_CAVEAT = "a pod that is still starting has claimed it"


class Verdict(Enum):
    HELD = auto()
    NOBODY = auto()
    NOT_OBSERVING = auto()
    OLDER_THAN_HISTORY = auto()
    UNKNOWN_HARDWARE = auto()


class Match(NamedTuple):
    """A holding comes once for every ID in it that was asked for."""

    holding: Holding
    id: str
    # Another pod had it at the same time, and it was not meant to be shared.
    is_contested: bool


class Recollection(NamedTuple):
    # These cover the time in question. They include holdings that may contest the device, or be part of it.
    holdings: list[Holding]
    gaps: list[WallGap]
    history_since: float
    # If none of `holdings` has the CPU or device, these had it last.
    last: tuple[Holding, ...] = ()
    was_ever_held: bool = False
    # This says why holdings may be missing.
    caveat: str = ""


class HolderReport(NamedTuple):
    verdict: Verdict
    holdings: list[Match]
    last_holdings: list[Match]
    thing_is_known: bool
    caveat: str


def recollect(past: Past, name: ThingName, since: Instant, until: Instant) -> Recollection:
    history_since = past.whole_since("holdings")
    is_moment, then, count = since.uptime == until.uptime, list[Holding](), 0
    start = since if since.uptime > -inf else past.timeline.time(min(history_since, until.uptime))
    # No time passes in a step of the clock, so a step matters only to a question about the time that it skipped.
    gaps = [gap for gap in past.gaps(start, until) if is_moment or gap.cause is not Cause.CLOCK_STEP]
    if not any(gap.cause is Cause.CLOCK_STEP for gap in gaps):
        for holding in past.holdings(since.uptime, until.uptime, None if is_moment else name):
            if count >= _MOST_MATCHES and not is_moment:
                return Recollection(then, gaps, history_since, caveat=_TRUNCATED)
            matched = name.matches(holding.allotment)
            count += len(matched)
            if holding.allotment.ids and not is_moment:
                # A holding can have very many IDs, so only those that were asked for are kept.
                holding = holding._replace(allotment=holding.allotment._replace(ids=tuple(matched)))
            then.append(holding)
        then += () if is_moment or count else past.sample_holdings(since.uptime, until.uptime)
    last: list[Holding] = []
    for holding in () if count or since.uptime == -inf else past.earlier_holdings(since.uptime, name):
        if last and holding.until != last[0].until:
            break
        last.append(holding)
    was_ever_held = bool(count or last or next(past.holdings(until.uptime, inf, name), None))
    return Recollection(then, gaps, history_since, tuple(last), was_ever_held, past.caveat)


def report_holders(
    name: ThingName, found: Recollection, snapshot: Snapshot, hardware: Hardware, *, is_now: bool
) -> HolderReport:
    then, gaps, holdings = found.holdings, found.gaps, _matches(name, found.holdings)
    is_forgotten = any(gap.cause in (Cause.NO_HISTORY, Cause.NOT_SAVED) and gap.since > -inf for gap in gaps)
    on_node = chain(_offered(snapshot), _offered_by_dra(snapshot))
    is_known = bool(holdings) or found.was_ever_held or name.is_on_node or any(map(name.matches, on_node))
    # A name that the node does not know may be that of a device which its driver has not named.
    doubt = _doubt(name, name.parts or ({Part()} if not (is_known or name.cpu_ids) else set()), then, hardware)

    caveat = found.caveat
    if holdings:
        verdict, caveat = Verdict.HELD, caveat or (_DROPPED_CAVEAT if is_forgotten else doubt)
    elif gaps:
        verdict = Verdict.OLDER_THAN_HISTORY if is_forgotten else Verdict.NOT_OBSERVING
    elif doubt:
        verdict, caveat = Verdict.UNKNOWN_HARDWARE, doubt
    else:
        verdict = Verdict.NOBODY
        if is_now and any(map(name.matches, _offered_by_dra(snapshot, DeviceState.HELD, DeviceState.SHARED))):
            caveat = _CLAIM_CAVEAT
        elif not is_known and not name.cpu_ids:
            # It is probably misspelt, but a driver's own UUIDs can have any form.
            caveat = _doubt(
                name, {Part(name.text)}, [h for h in then if h.allotment.claim and not h.allotment.aliases], hardware
            )
    return HolderReport(verdict, holdings, [] if holdings else _matches(name, found.last), is_known, caveat)


def named_devices(name: ThingName, devices: Devices) -> Devices:
    groups = (g._replace(ids=tuple(name.matches(Allotment(g.resource_name, g.ids)))) for g in devices.groups)
    return Devices.of_groups(groups)


def _matches(name: ThingName, holdings: Collection[Holding]) -> list[Match]:
    """Return the oldest first. If kubelet lists several pods with one device, at most one has it confirmed."""
    found = [(holding, each) for holding in holdings for each in name.matches(holding.allotment)]
    found.sort(key=lambda pair: (pair[0].since, pair[0].pod, pair[0].container, pair[1]))

    def items(holding: Holding, found_id: str) -> Iterable[object]:
        return name.cpu_ids.intersection(holding.allotment.cpu_ids) or [found_id]

    def is_contested(holding: Holding, found_id: str) -> bool:
        resource, clashing = holding.allotment.resource_name, clashes[id(holding)]
        return any((resource, item) in withheld or item in clashing for item in items(holding, found_id))

    withheld = {(h.allotment.resource_name, item) for h, each in found if h.is_withheld for item in items(h, each)}
    clashes = _clashes({id(holding) for holding, _ in found}, holdings)
    return [Match(*pair, is_contested(*pair)) for pair in found]


def _clashes(wanted: set[int], holdings: Collection[Holding]) -> defaultdict[int, set[object]]:
    """For each wanted holding, by its identity: the CPUs and IDs whose hardware another pod had at the same time."""
    clashes = defaultdict[int, set[object]](set)
    any_lingers = any(each.is_lingering for each in holdings)
    relevant = (each for each in holdings if not each.is_withheld and (any_lingers or each.allotment.backing.parts))
    lasting: list[Holding] = []
    for new in sorted(relevant, key=lambda each: each.since):
        lasting = [each for each in lasting if each.until is None or each.until > new.since]
        for ours, theirs in (pair for old in lasting for pair in ((old, new), (new, old)) if id(pair[0]) in wanted):
            us, them = (Occupant(each.pod, each.uid, each.is_lingering) for each in (ours, theirs))
            clashes[id(ours)].update(contested(ours.allotment, us, theirs.allotment, them))
        lasting.append(new)
    return clashes


def _doubt(name: ThingName, parts: set[Part], holdings: Iterable[Holding], hardware: Hardware) -> str:
    """Name a holding that might be part of what was asked for, and say how to learn more."""
    others = [each for each in holdings if not name.has_hardware(each.allotment)]
    suspects = {suspect_of(each.allotment, hardware): each for each in others}
    found = [h for each, h in suspects.items() if each and any(might_have(each, part, hardware) for part in parts)]
    found += (h for h in others if might_have_cpus(h.allotment) and (name.cpu_ids or h.allotment == UNRECORDED))
    if not found:
        return ""
    pod, allotment = found[0].pod, found[0].allotment
    if allotment == UNRECORDED:
        return f"{pod} lingers, and what it was given is not on record"
    if might_have_cpus(allotment):
        return f"{pod} has CPUs from {allotment.resource_name}, which does not say which: see its cpuset with get"
    if allotment.is_unnamed:
        what = f"the claim {allotment.claim}, whose devices {allotment.resource_name} has not named"
    else:
        what = f"{allotment.resource_name} {allotment.ids[0]}, and nothing on the node tells the two apart"
    if allotment.claim and not hardware.slices:
        what += "; run the agent with --dra-inventory"
    elif allotment.backing.physical_ids and name.address:
        what += "; if you know the device's UUID, ask by that"
    return f"{pod} may have a part of it: it was given {what}"


def _offered_by_dra(snapshot: Snapshot, *states: DeviceState) -> Iterable[Allotment]:
    """The devices of the node's ResourceSlices: all, or those in these states."""
    if not (dra := snapshot.node.dra):
        return ()
    keys = (key for key in dra.devices if not states or dra.states.get(key) in states)
    return (dra_allotment(key, dra.devices[key].traits) for key in keys)


def _offered(snapshot: Snapshot) -> list[Allotment]:
    allocatable = snapshot.node.allocatable
    cpus = (*(snapshot.node.topology.online_cpu_ids or ()), *(allocatable.cpu_ids if allocatable else ()))
    groups = (*(allocatable.devices.groups if allocatable else ()), *snapshot.node.withdrawn_devices.groups)
    return [Allotment("cpu", cpu_ids=cpus), *(Allotment(group.resource_name, group.ids) for group in groups)]
