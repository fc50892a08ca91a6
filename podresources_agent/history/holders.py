"""Answers who holds or held a thing."""

from collections.abc import Iterable
from enum import Enum, auto
from itertools import chain
from math import inf
from typing import NamedTuple

from podresources_agent.history.queries import Past
from podresources_agent.history.records import Cause, Holding
from podresources_agent.history.timeline import Time, WallGap
from podresources_agent.model.device_ids import NOMINAL, is_nominal
from podresources_agent.model.devices import Devices
from podresources_agent.model.dra import DeviceState
from podresources_agent.model.things import ThingName, Things, dra_things, pci_address
from podresources_agent.store.store import Snapshot

_MOST_MATCHES = 10_000
_TRUNCATED = f"only the latest {_MOST_MATCHES} holdings are given: ask about a shorter time"
_DROPPED_CAVEAT = "other holders of that time may have been dropped from the history"
_MIG_CAVEAT = "MIG devices were held, and their IDs do not say which GPU they are part of"
_UUID_CAVEAT = "DRA devices were held whose UUIDs or PCI addresses are unknown; those come from --dra-inventory"
_CLAIM_CAVEAT = "a pod that is still starting has claimed it"


class Occupancy(Enum):
    HELD = auto()
    NOBODY = auto()
    NOT_OBSERVING = auto()
    OLDER_THAN_HISTORY = auto()


class Match(NamedTuple):
    """A holding comes once for every ID in it that was asked for."""

    holding: Holding
    id: str
    # Kubelet listed it with another pod too.
    is_contested: bool


class Recollection(NamedTuple):
    # These are of the time in question. For one moment they are all, since some caveats rest on the others.
    holdings: list[Holding]
    gaps: list[WallGap]
    history_since: float
    # If none of `holdings` has the thing, these had it last.
    last: tuple[Holding, ...] = ()
    was_ever_held: bool = False
    # This says why there may be more than is here.
    caveat: str = ""


class HolderReport(NamedTuple):
    occupancy: Occupancy
    holdings: list[Match]
    last_holdings: list[Match]
    thing_is_known: bool
    caveat: str


def recollect(past: Past, name: ThingName, since: Time, until: Time) -> Recollection:
    history_since = past.whole_since("holdings")
    is_moment, then, count = since.uptime == until.uptime, list[Holding](), 0
    start = since if since.uptime > -inf else past.timeline.time(min(history_since, until.uptime))
    # No time passes in a step of the clock, so a step matters only to a question about the time that it skipped.
    gaps = [gap for gap in past.gaps(start, until) if is_moment or gap.cause is not Cause.CLOCK_STEP]
    if not any(gap.cause is Cause.CLOCK_STEP for gap in gaps):
        for holding in past.holdings(since.uptime, until.uptime, None if is_moment else name):
            if count >= _MOST_MATCHES and not is_moment:
                return Recollection(then, gaps, history_since, caveat=_TRUNCATED)
            matched = name.matches(holding.things)
            count += len(matched)
            # The IDs that were not asked for can be very many.
            things = (
                holding.things if is_moment or not holding.things.ids else holding.things._replace(ids=tuple(matched))
            )
            then.append(holding._replace(things=things))
    last: list[Holding] = []
    for holding in () if count or since.uptime == -inf else past.earlier_holdings(since.uptime, name):
        if last and holding.until != last[0].until:
            break
        last.append(holding)
    was_ever_held = bool(count or last or next(past.holdings(until.uptime, inf, name), None))
    return Recollection(then, gaps, history_since, tuple(last), was_ever_held, past.caveat)


def report_holders(name: ThingName, found: Recollection, snapshot: Snapshot, *, is_now: bool) -> HolderReport:
    then, gaps, holdings = found.holdings, found.gaps, _matches(name, found.holdings)
    is_forgotten = any(gap.cause in (Cause.NO_HISTORY, Cause.NOT_SAVED) and gap.since > -inf for gap in gaps)

    caveat = found.caveat
    if holdings:
        occupancy = Occupancy.HELD
        caveat = caveat or (_DROPPED_CAVEAT if is_forgotten else "")
    elif gaps:
        occupancy = Occupancy.OLDER_THAN_HISTORY if is_forgotten else Occupancy.NOT_OBSERVING
    else:
        occupancy = Occupancy.NOBODY
        if name.is_gpu_uuid and any(i.startswith("MIG-") for each in then for i in each.things.ids):
            caveat = _MIG_CAVEAT
        elif is_now and any(map(name.matches, _dra_things_on(snapshot, DeviceState.HELD, DeviceState.SHARED))):
            caveat = _CLAIM_CAVEAT
    if not caveat and _is_nominal(name, then):
        caveat = NOMINAL
    on_node = chain(_things_on(snapshot), _dra_things_on(snapshot))
    is_known = bool(holdings) or found.was_ever_held or any(map(name.matches, on_node))
    if not (caveat or is_known) and any(_may_be(name, each.things) for each in then):
        caveat = _UUID_CAVEAT
    return HolderReport(occupancy, holdings, [] if holdings else _matches(name, found.last), is_known, caveat)


def named_devices(name: ThingName, devices: Devices) -> Devices:
    groups = (g._replace(ids=tuple(name.matches(Things(g.resource_name, g.ids)))) for g in devices.groups)
    return Devices.of_groups(groups)


def _matches(name: ThingName, holdings: Iterable[Holding]) -> list[Match]:
    """Oldest first. Of the pods that kubelet lists with one thing, all but one at most have it withheld."""
    found = [(holding, each) for holding in holdings for each in name.matches(holding.things)]
    found.sort(key=lambda pair: (pair[0].since, pair[0].pod, pair[0].container, pair[1]))

    def items(holding: Holding, found_id: str) -> Iterable[object]:
        return name.cpu_ids.intersection(holding.things.cpu_ids) or [(holding.things.resource_name, found_id)]

    contested = {item for pair in found if pair[0].is_withheld for item in items(*pair)}
    return [Match(*pair, not contested.isdisjoint(items(*pair))) for pair in found]


def _is_nominal(name: ThingName, holdings: list[Holding]) -> bool:
    """Whether a GPU was asked for while pods held replicas that need not be on the GPU that they are named after."""
    return name.is_gpu_uuid and any(is_nominal(each.things.ids[0]) for each in holdings if each.things.ids)


def _may_be(name: ThingName, things: Things) -> bool:
    """Whether it is a DRA device that is not known by any name of the kind that was asked for."""
    if not things.claim:
        return False
    if name.address:
        return not any(map(pci_address, things.aliases))
    return name.text.startswith(("GPU-", "MIG-")) and all(map(pci_address, things.aliases))


def _dra_things_on(snapshot: Snapshot, *states: DeviceState) -> Iterable[Things]:
    """The devices of the node's ResourceSlices: all, or those in these states."""
    if not (dra := snapshot.node.dra):
        return ()
    return (dra_things(key, d.traits) for key, d in dra.devices.items() if not states or dra.states.get(key) in states)


def _things_on(snapshot: Snapshot) -> list[Things]:
    allocatable = snapshot.node.allocatable
    cpus = (*(snapshot.node.topology.online_cpu_ids or ()), *(allocatable.cpu_ids if allocatable else ()))
    groups = (*(allocatable.devices.groups if allocatable else ()), *snapshot.node.withdrawn_devices.groups)
    return [Things("cpu", cpu_ids=cpus), *(Things(group.resource_name, group.ids) for group in groups)]
