"""A pod's holdings, and how they carry over when the pod changes."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from xxhash import xxh3_128_hexdigest

from podresources_agent.history.records import Holding, PodRecord
from podresources_agent.model.hardware import Backing
from podresources_agent.model.pods import Pod, PodName
from podresources_agent.model.things import Things, things_of, withheld_things_of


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


def carry_all_over(found: Iterable[Holding], earlier: list[Holding]) -> list[Holding]:
    """What a living pod keeps through a change is one holding, not two. This takes what is kept out of `earlier`."""
    holdings = []
    stand_ins = {(each.things.resource_name, each.things.claim): each for each in earlier if each.things.is_unnamed}
    for new in found:
        # Devices that are named late were held from when their claim was, in the place of what stood in for them.
        if not new.things.is_unnamed and (old := stand_ins.get((new.things.resource_name, new.things.claim))):
            new = new._replace(since=old.since, since_earlier=old.since_earlier)
            earlier[:] = [
                each
                for each in earlier
                if not (each.things.is_unnamed and _resource(each.things) == _resource(old.things))
            ]
        holdings += _carry_over(new, earlier)
    return holdings


def _carry_over(new: Holding, earlier: list[Holding]) -> list[Holding]:
    parts = []
    for old in list(earlier):
        if _kind(old) == _kind(new):
            kept, lost = _split(old.things, new.things)
            # The hardware, and the container that has a claim, were the same all along, though we may learn them late.
            backing = _best(kept.backing, new.things.backing)
            things = kept._replace(aliases=new.things.aliases or kept.aliases, backing=backing)
            parts.append(
                old._replace(uid=new.uid, container=new.container, things=things, until=None, until_later=False)
            )
            new = new._replace(things=_split(new.things, kept)[1])
            earlier.remove(old)
            earlier += [] if _is_empty(lost) else [old._replace(things=lost)]
            if _is_empty(new.things):
                break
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


def _best(old: Backing, new: Backing) -> Backing:
    """What is no longer known stays as it was. So does a size, if the plugin is set to offer more replicas."""
    if old.physical_ids and not new.physical_ids:
        new = new._replace(parts=old.parts, is_nominal=old.is_nominal)
    if new.has_admin_access or (old.amount is None and new.amount is not None):
        return new
    return new._replace(amount=old.amount, is_share=old.is_share or new.is_share, has_admin_access=old.has_admin_access)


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
