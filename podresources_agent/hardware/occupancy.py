"""Who has which part of each physical device, under any resource or driver, and where two pods have the same."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

from podresources_agent.hardware.doubts import Suspect, suspect_of
from podresources_agent.hardware.survey import Hardware, Offer
from podresources_agent.hardware.vendors import runs
from podresources_agent.model.allotments import Allotment
from podresources_agent.model.devices import DeviceGroup
from podresources_agent.model.dra import DeviceState, DraKey
from podresources_agent.model.hardware import Part
from podresources_agent.model.pods import PodName

T = TypeVar("T")


class Occupant(NamedTuple):
    pod: PodName
    uid: str
    lingers: bool = False


def contested(ours: Allotment, us: Occupant, theirs: Allotment, them: Occupant) -> tuple[object, ...]:
    """Our CPUs or IDs that they have too, although the two were not meant to share."""
    is_one_claim = ours.claim and (ours.claim, us.pod.namespace) == (theirs.claim, them.pod.namespace)
    # Pods share a claim on purpose, but a pod that lingers was not meant to share it with its successor.
    if lingering := ours if us.lingers else theirs if them.lingers else None:
        is_one_claim = is_one_claim and lingering.backing.is_share
    if us[:2] == them[:2] or is_one_claim or ours.backing.has_admin_access or theirs.backing.has_admin_access:
        return ()
    pairs = [(one, other) for one in ours.backing.parts for other in theirs.backing.parts]
    if any(one.clashes(other) for one, other in pairs):
        return ours.ids
    # Kubelet has handed out again what a lingering pod still has. Between listed pods, tracking settles that.
    is_apart = pairs and not any(one.overlaps(other) for one, other in pairs)
    if not lingering or ours.resource_name != theirs.resource_name or ours.claim or is_apart:
        return ()
    if ours.ids and not (ours.backing.is_device and ours.resource_name):
        return ()
    return tuple(filter({*theirs.cpu_ids, *theirs.ids}.__contains__, ours.cpu_ids or ours.ids))


class _Share(NamedTuple):
    """What one occupant adds to the totals."""

    allotments: tuple[Allotment, ...]
    hardware: Hardware
    # These are physical devices or, where those are unknown, partitions.
    keys: set[str]
    devices: set[str]
    # This counts its IDs by resource and base ID.
    listed: Counter[tuple[str, str]]
    suspects: set[Suspect]


class Occupancy:
    def __init__(self) -> None:
        self._shares: dict[Occupant, _Share] = {}
        self._lingering: set[Occupant] = set()
        # This has the occupants of each physical device or, where that is unknown, of each partition.
        self._users: dict[str, set[Occupant]] = {}
        # These three add up the shares.
        self.devices = Counter[str]()
        self.listed = Counter[tuple[str, str]]()
        self.suspects = Counter[Suspect]()
        # These occupants have hardware that is also on offer under a name that they do not hold.
        self._in_the_way: dict[Occupant, dict[Offer, DeviceState]] = {}
        # These occupants hold IDs that name other hardware than they have.
        self._elsewhere: dict[Occupant, list[Allotment]] = {}
        self.revision = 0

    def put(self, who: Occupant, held: Iterable[Allotment], hardware: Hardware) -> set[Occupant]:
        """Return the others whose rivals may have changed."""
        allotments = tuple([_renamed(each, hardware) for each in held if not each.backing.has_admin_access])
        if (allotments, hardware) == self._shares.get(who, ((), hardware))[:2]:
            return set()
        affected = {them for them, _, _ in self.rivals(who)}
        if old := self._shares.pop(who, None):
            for key in old.keys:
                self._users[key].remove(who)
                if not self._users[key]:
                    del self._users[key]
            _take(self.devices, Counter(old.devices))
            _take(self.listed, old.listed)
            _take(self.suspects, Counter(old.suspects))
            self._in_the_way.pop(who, None)
            self._elsewhere.pop(who, None)
            self._lingering.discard(who)
        self.revision += 1
        if allotments:
            self._add(who, allotments, hardware)
        return affected.union(them for them, _, _ in self.rivals(who))

    def rivals(self, who: Occupant) -> Iterator[tuple[Occupant, Allotment, tuple[object, ...]]]:
        """Yield each rival with an allotment of this occupant, and which CPUs or IDs of it the rival has too."""
        if share := self._shares.get(who):
            others = (
                set(self._shares) if who.lingers else self._lingering.union(*map(self._users.__getitem__, share.keys))
            )
            for them in sorted(others - {who}):
                for ours in share.allotments:
                    for theirs in self._shares[them].allotments:
                        if items := contested(ours, who, theirs, them):
                            yield them, ours, items

    def offers_in_use(self) -> dict[Offer, DeviceState]:
        """What a pod has the hardware of, although it does not hold the offer. HELD wins over the other states."""
        found = sorted((pair for each in self._in_the_way.values() for pair in each.items()), key=lambda p: -p[1].value)
        return dict(found)

    def has_any_of(self, part: Part) -> bool:
        held = (allotment for who in self._users.get(part.device, ()) for allotment in self._shares[who].allotments)
        return any(part.overlaps(each) for allotment in held for each in allotment.backing.parts)

    def nominal_allotments(self) -> list[Allotment]:
        return [allotment for each in self._elsewhere.values() for allotment in each]

    def _add(self, who: Occupant, allotments: tuple[Allotment, ...], hardware: Hardware) -> None:
        share = self._shares[who] = _Share(allotments, hardware, set(), set(), Counter(), set())
        in_the_way: dict[Offer, DeviceState] = {}
        for each in allotments:
            bases = Counter[tuple[str, str]]()
            if each.ids and not each.claim and not who.lingers and (each.backing.parts or each.backing.is_nominal):
                for form, ids in runs(DeviceGroup(each.resource_name, each.ids)):
                    bases[each.resource_name, form.base] += len(ids)
                if each.backing.is_nominal and each.backing.parts:
                    self._elsewhere.setdefault(who, []).append(each)
            share.listed.update(bases)
            share.suspects.update(filter(None, [suspect_of(each, hardware)]))
            for part in each.backing.parts:
                share.keys.add(key := part.device or part.unit)
                share.devices.update(filter(None, [part.device]))
                for offer in hardware.offers.get(key, ()):
                    if offer.part.overlaps(part) and (who.lingers or not _is_own(offer, each, bases)):
                        in_the_way.update([(offer, state)] if (state := _state(offer, part)) else [])
        for key in share.keys:
            self._users.setdefault(key, set()).add(who)
        self.devices.update(share.devices)
        self.listed.update(share.listed)
        self.suspects.update(share.suspects)
        if in_the_way:
            self._in_the_way[who] = in_the_way
        if who.lingers:
            self._lingering.add(who)


def _is_own(offer: Offer, allotment: Allotment, bases: Counter[tuple[str, str]]) -> bool:
    if isinstance(offer.name, DraKey):
        return (offer.route, (offer.name.id,)) == (allotment.resource_name, allotment.ids)
    return (offer.route, offer.name) in bases


def _state(offer: Offer, held: Part) -> DeviceState | None:
    """What an offer comes to while a pod has a part that overlaps it. None means that it can be shared."""
    if not isinstance(offer.name, DraKey):
        return DeviceState.HELD if offer.part.clashes(held) else None
    if offer.part.unit != held.unit:
        return DeviceState.PARTLY_HELD if held.unit else DeviceState.BLOCKED
    return DeviceState.HELD if held.is_exclusive or not held.device else DeviceState.PARTLY_HELD


def _renamed(allotment: Allotment, hardware: Hardware) -> Allotment:
    """A lingering pod's devices were recorded under the best name that they had then."""
    parts = tuple(
        part._replace(device=hardware.part(part.address or part.device).device) if part.device else part
        for part in allotment.backing.parts
    )
    backing = allotment.backing
    return allotment if parts == backing.parts else allotment._replace(backing=backing._replace(parts=parts))


def _take(totals: Counter[T], share: Counter[T]) -> None:
    """Unlike `-=`, this does not look at the other keys."""
    for key, count in share.items():
        totals[key] -= count
        if not totals[key]:
            del totals[key]
