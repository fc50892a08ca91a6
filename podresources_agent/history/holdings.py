"""A pod's holdings, and how they carry over when the pod changes."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from math import isclose

from xxhash import xxh3_128_hexdigest

from podresources_agent.history.records import Holding, PodRecord
from podresources_agent.model.allotments import NO_DRIVER, Allotment, allotments_of, withheld_allotments_of
from podresources_agent.model.hardware import Backing
from podresources_agent.model.pods import Pod, PodName


def holdings_of(pod: Pod, since: float, since_earlier: bool) -> Iterator[Holding]:
    """A pod's own CPUs include its containers', and containers can share a claim. Only the first to have one counts."""
    earlier: list[Allotment] = []
    for container, allotment in allotments_of(pod):
        holding = Holding(pod.key, pod.uid, container, allotment, since, since_earlier)
        twins = [each for each in earlier if _resource(each) == _resource(allotment)]
        earlier.append(allotment)
        repeated, new = _split(allotment, *twins) if twins else (None, allotment)
        if not _is_empty(new):
            yield holding._replace(allotment=new)
        if repeated and not _is_empty(repeated):
            yield holding._replace(allotment=repeated, is_counted=False)
    for each in withheld_allotments_of(pod):
        yield Holding(pod.key, pod.uid, *each, since, since_earlier, is_withheld=True, is_counted=False)


def carry_over(found: Iterable[Holding], earlier: list[Holding]) -> list[Holding]:
    """What a living pod keeps through a change is one holding, not two. This leaves in `earlier` those that end.

    Seconds that have been counted stay as they are. So a holding ends, and another begins, when it is to be counted in
    another way. Only what was unknown, such as its hardware or its size, is filled in from the start.
    """
    found = [each for new in found for each in _with_earlier_names(new, earlier)]
    earlier[:] = [_with_later_names(old, found) if old.allotment.is_unnamed else old for old in earlier]
    return [part for new in found for part in _carry_over(new, earlier)]


def _with_earlier_names(new: Holding, earlier: list[Holding]) -> list[Holding]:
    """A claim keeps its devices when they are no longer named, as after a restart while the API server is away."""
    named = _named(earlier, new.allotment) if new.allotment.is_unnamed else []
    same_driver = (each for each in named if each.resource_name == new.allotment.resource_name)
    return [new._replace(allotment=each) for each in same_driver] or [new]


def _with_later_names(old: Holding, found: list[Holding]) -> Holding:
    """Once a claim's devices are named, the holding that stood in for them gets their hardware and their size."""
    # Until a claim is prepared, its driver is unknown too.
    named = _named(found, old.allotment)
    backings = [each.backing for each in named if old.allotment.resource_name in (each.resource_name, NO_DRIVER)]
    amounts = [each.amount for each in backings if each.amount is not None]
    amount = sum(amounts) if len(amounts) == len(backings) else None
    backing = Backing(tuple(part for each in backings for part in each.parts), amount)
    return old._replace(allotment=old.allotment._replace(backing=backing)) if backings else old


def _named(holdings: list[Holding], unnamed: Allotment) -> list[Allotment]:
    counted = (each.allotment for each in holdings if each.is_counted and not each.allotment.is_unnamed)
    return [each for each in counted if each.claim == unnamed.claim]


def _carry_over(new: Holding, earlier: list[Holding]) -> list[Holding]:
    parts = []
    for old in [each for each in earlier if _kind(each) == _kind(new)]:
        kept, lost = _split(old.allotment, new.allotment)
        if _is_empty(kept):
            continue
        before, after = _filled_in(kept.backing, new.allotment.backing), _filled_in(new.allotment.backing, kept.backing)
        # Without a size, it is not known to have stopped being a share.
        after = after._replace(is_share=after.is_share or (before.is_share and new.allotment.backing.amount is None))
        allotment = kept._replace(aliases=new.allotment.aliases or kept.aliases, backing=after)
        earlier.remove(old)
        earlier += [] if _is_empty(lost) else [old._replace(allotment=lost)]
        if before.is_share == after.is_share and isclose(before.amount or 0, after.amount or 0):
            # The container that has a claim was the same all along, though we may learn it late.
            parts.append(
                old._replace(uid=new.uid, container=new.container, allotment=allotment, until=None, until_later=False)
            )
        else:
            earlier.append(old._replace(allotment=allotment._replace(backing=before)))
            parts.append(new._replace(allotment=allotment, is_joint=old.is_joint))
        new = new._replace(allotment=_split(new.allotment, kept)[1])
    return [part for part in (*parts, new) if not _is_empty(part.allotment)]


class Claimants:
    """The pods of each claim, so that a change of one claim needs no look at the other pods."""

    def __init__(self) -> None:
        # A claim is known by its namespace and name.
        self._pods: dict[tuple[str, str], set[PodName]] = {}
        self._changed: set[tuple[str, str]] = set()

    def update(self, name: PodName, before: Iterable[Holding], after: Iterable[Holding]) -> None:
        old, new = (
            {(name.namespace, h.allotment.claim) for h in each if h.allotment.claim} for each in (before, after)
        )
        for claim in new:
            self._pods.setdefault(claim, set()).add(name)
        self._changed |= old | new
        for claim in old - new:
            self._pods[claim].remove(name)
            if not self._pods[claim]:
                del self._pods[claim]
                self._changed.remove(claim)

    def look_again(self, holding: Holding) -> None:
        """Its claim counts as changed, so that the next `wrongly_joint` judges it anew."""
        self._changed.add((holding.pod.namespace, holding.allotment.claim))

    def wrongly_joint(self, records: Mapping[PodName, PodRecord]) -> list[Holding]:
        """The holdings whose `is_joint` is out of date, because pods have joined or left a claim since last time."""
        changed, self._changed = self._changed, set()
        claimed = [
            each
            for name in sorted({name for claim in changed for name in self._pods[claim]})
            for each in records[name].holdings
            if (name.namespace, each.allotment.claim) in changed and each.is_counted
        ]
        pods = Counter((each.pod.namespace, _resource(each.allotment)) for each in claimed)
        return [each for each in claimed if each.is_joint != (pods[each.pod.namespace, _resource(each.allotment)] > 1)]


def assignment_digest(pod: Pod) -> str:
    """The digest is stored, so a release that changes it resets `held_since` once. Usage is not affected."""
    text = json.dumps(pod.assignment, default=lambda memory: (memory.type, memory.size_bytes, memory.numa_nodes))
    return xxh3_128_hexdigest(text.encode())


def _filled_in(backing: Backing, other: Backing) -> Backing:
    """Take from `other` what `backing` does not know."""
    if other.physical_ids and not backing.physical_ids:
        backing = backing._replace(parts=other.parts, is_nominal=other.is_nominal, is_vague=False)
    if backing.amount is None and other.amount is not None:
        backing = backing._replace(amount=other.amount, has_admin_access=other.has_admin_access)
    return backing


def _resource(allotment: Allotment) -> object:
    """Each device of a claim stands alone."""
    return allotment.resource_name, allotment.claim, allotment.claim and allotment.ids


def _kind(holding: Holding) -> object:
    container = "" if holding.allotment.claim else holding.container
    return container, _resource(holding.allotment), holding.allotment.shares, holding.is_withheld, holding.is_counted


def _is_empty(allotment: Allotment) -> bool:
    return not (allotment.ids or allotment.cpu_ids)


def _split(allotment: Allotment, *others: Allotment) -> list[Allotment]:
    """Split the allotment into the part that one of the others has too, and the rest."""
    shared = set[int | str]().union(*(other.ids or other.cpu_ids for other in others))
    return [
        allotment._replace(
            ids=tuple(each for each in allotment.ids if (each in shared) is is_shared),
            cpu_ids=tuple(cpu for cpu in allotment.cpu_ids if (cpu in shared) is is_shared),
        )
        for is_shared in (True, False)
    ]
