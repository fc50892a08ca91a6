"""A pod's holdings, and how they carry over when the pod changes."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from math import isclose

from xxhash import xxh3_128_hexdigest

from podresources_agent.history.records import Holding, PodRecord
from podresources_agent.model.hardware import Backing
from podresources_agent.model.pods import Pod, PodName
from podresources_agent.model.things import NO_DRIVER, Things, things_of, withheld_things_of


def holdings_of(pod: Pod, since: float, since_earlier: bool) -> Iterator[Holding]:
    """A pod's own CPUs include its containers', and containers can share a claim. Only the first to have one counts."""
    earlier: list[Things] = []
    for container, things in things_of(pod):
        holding = Holding(pod.key, pod.uid, container, things, since, since_earlier)
        twins = [each for each in earlier if _resource(each) == _resource(things)]
        earlier.append(things)
        repeated, new = _split(things, *twins) if twins else (None, things)
        if not _is_empty(new):
            yield holding._replace(things=new)
        if repeated and not _is_empty(repeated):
            yield holding._replace(things=repeated, is_counted=False)
    for each in withheld_things_of(pod):
        yield Holding(pod.key, pod.uid, *each, since, since_earlier, is_withheld=True, is_counted=False)


def carry_over(found: Iterable[Holding], earlier: list[Holding]) -> list[Holding]:
    """What a living pod keeps through a change is one holding, not two. This leaves in `earlier` those that end.

    Seconds that have been counted stay as they are. So a holding ends, and another begins, when it is to be counted in
    another way. Only what was unknown, such as its hardware or its size, is filled in from the start.
    """
    found = [each for new in found for each in _with_earlier_names(new, earlier)]
    earlier[:] = [_with_later_names(old, found) if old.things.is_unnamed else old for old in earlier]
    return [part for new in found for part in _carry_over(new, earlier)]


def _with_earlier_names(new: Holding, earlier: list[Holding]) -> list[Holding]:
    """A claim keeps its devices when they are no longer named, as after a restart while the API server is away."""
    named = _named(earlier, new.things) if new.things.is_unnamed else []
    return [new._replace(things=each) for each in named if each.resource_name == new.things.resource_name] or [new]


def _with_later_names(old: Holding, found: list[Holding]) -> Holding:
    """What stood in for a claim's devices was those devices, so its size is no longer unknown."""
    # Until a claim is prepared, its driver is unknown too.
    named = _named(found, old.things)
    backings = [each.backing for each in named if old.things.resource_name in (each.resource_name, NO_DRIVER)]
    amounts = [each.amount for each in backings if each.amount is not None]
    amount = sum(amounts) if len(amounts) == len(backings) else None
    backing = Backing(tuple(part for each in backings for part in each.parts), amount)
    return old._replace(things=old.things._replace(backing=backing)) if backings else old


def _named(holdings: list[Holding], unnamed: Things) -> list[Things]:
    counted = (each.things for each in holdings if each.is_counted and not each.things.is_unnamed)
    return [each for each in counted if each.claim == unnamed.claim]


def _carry_over(new: Holding, earlier: list[Holding]) -> list[Holding]:
    parts = []
    for old in [each for each in earlier if _kind(each) == _kind(new)]:
        kept, lost = _split(old.things, new.things)
        if _is_empty(kept):
            continue
        before, after = _filled_in(kept.backing, new.things.backing), _filled_in(new.things.backing, kept.backing)
        # Without a size, it is not known to have stopped being a share.
        after = after._replace(is_share=after.is_share or (before.is_share and new.things.backing.amount is None))
        things = kept._replace(aliases=new.things.aliases or kept.aliases, backing=after)
        earlier.remove(old)
        earlier += [] if _is_empty(lost) else [old._replace(things=lost)]
        if before.is_share == after.is_share and isclose(before.amount or 0, after.amount or 0):
            # The container that has a claim was the same all along, though we may learn it late.
            parts.append(
                old._replace(uid=new.uid, container=new.container, things=things, until=None, until_later=False)
            )
        else:
            earlier.append(old._replace(things=things._replace(backing=before)))
            parts.append(new._replace(things=things, is_joint=old.is_joint))
        new = new._replace(things=_split(new.things, kept)[1])
    return [part for part in (*parts, new) if not _is_empty(part.things)]


class Claimants:
    """The pods of each claim, so that a change of one claim needs no look at the other pods."""

    def __init__(self) -> None:
        # A claim is known by its namespace and name.
        self._pods: dict[tuple[str, str], set[PodName]] = {}
        self._changed: set[tuple[str, str]] = set()

    def update(self, name: PodName, before: Iterable[Holding], after: Iterable[Holding]) -> None:
        old, new = ({(name.namespace, h.things.claim) for h in each if h.things.claim} for each in (before, after))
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
        self._changed.add((holding.pod.namespace, holding.things.claim))

    def wrongly_joint(self, records: Mapping[PodName, PodRecord]) -> list[Holding]:
        """The holdings whose `is_joint` is out of date, because pods have joined or left a claim since last time."""
        changed, self._changed = self._changed, set()
        claimed = [
            each
            for name in sorted({name for claim in changed for name in self._pods[claim]})
            for each in records[name].holdings
            if (name.namespace, each.things.claim) in changed and each.is_counted
        ]
        pods = Counter((each.pod.namespace, _resource(each.things)) for each in claimed)
        return [each for each in claimed if each.is_joint != (pods[each.pod.namespace, _resource(each.things)] > 1)]


def assignment_digest(pod: Pod) -> str:
    """It is stored. If a release computes another, `held_since` starts again once, and usage is not affected."""
    text = json.dumps(pod.assignment, default=lambda memory: (memory.type, memory.size_bytes, memory.numa_nodes))
    return xxh3_128_hexdigest(text.encode())


def _filled_in(backing: Backing, other: Backing) -> Backing:
    """Take from `other` what `backing` does not know."""
    if other.physical_ids and not backing.physical_ids:
        backing = backing._replace(parts=other.parts, is_nominal=other.is_nominal, is_vague=False)
    if backing.amount is None and other.amount is not None:
        backing = backing._replace(amount=other.amount, has_admin_access=other.has_admin_access)
    return backing


def _resource(things: Things) -> object:
    """Each device of a claim stands alone."""
    return things.resource_name, things.claim, things.claim and things.ids


def _kind(holding: Holding) -> object:
    container = "" if holding.things.claim else holding.container
    return container, _resource(holding.things), holding.things.shares, holding.is_withheld, holding.is_counted


def _is_empty(things: Things) -> bool:
    return not (things.ids or things.cpu_ids)


def _split(things: Things, *others: Things) -> list[Things]:
    """The things that one of the others has too, and the rest."""
    shared = set[int | str]().union(*(other.ids or other.cpu_ids for other in others))
    return [
        things._replace(
            ids=tuple(each for each in things.ids if (each in shared) is is_shared),
            cpu_ids=tuple(cpu for cpu in things.cpu_ids if (cpu in shared) is is_shared),
        )
        for is_shared in (True, False)
    ]
