"""Searches for the fewest pods whose leaving makes room for one more copy of a pod.

The search tries sets of one pod, then of two, and so on. It does not list them all: it asks what is still missing, and
adds only pods that have some of that. Of pods that hold alike, it tries one. The model of admission judges each set.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from contextlib import suppress
from itertools import accumulate
from math import inf
from typing import NamedTuple

from podresources_agent.fit.errors import CannotTellError, SearchTooLargeError
from podresources_agent.fit.room import MAX_WORK, Course, Filling, Room
from podresources_agent.fit.shares import NOTHING
from podresources_agent.fit.shortfalls import (
    ANYTHING,
    Residents,
    Shortfall,
    Supply,
    Tally,
    in_requests,
    on_machine,
    on_numa_nodes,
)
from podresources_agent.fit.totals import Controller
from podresources_agent.fit.work import Allowance, Steps
from podresources_agent.model.pods import PodName

# The exact search gets the first allowance. If that runs out, a quick one looks for any set with the second.
MAX_EXACT_WORK, MAX_QUICK_WORK = 6000, 1500

# The pods are numbered.
_Pods = frozenset[int]


class Remedy(NamedTuple):
    """Remedy in agent.proto describes the fields."""

    pods: Sequence[PodName] = ()
    gain: int = 0
    gave_up: bool = False
    explanation: str = ""


def find_remedy(
    filling: Filling, room: Room, wanted: int, gone: Collection[PodName], staying: Collection[PodName] = ()
) -> Steps[Remedy]:
    """`room` is what the node has for the `wanted` copies once the pods `gone` have left, and is too small."""
    if room.is_inherent:
        return Remedy(explanation=room.limit)
    try:
        search = _Search(filling, (yield from filling.find_courses()), room.least + 1, gone, staying)
    except CannotTellError as error:
        return Remedy(explanation=str(error))
    found, gave_up = yield from search.run()
    leaving = [search.names[pod] for pod in sorted(found or set(range(len(search.names))) - search.fixed)]
    allowance = Allowance(MAX_WORK // 5)
    best = yield from filling.count(wanted if found else room.least + 1, [*gone, *leaving], allowance)
    if found:
        return Remedy(sorted(leaving), max(1, best.least - room.least), gave_up)
    if best.least > room.least or allowance.left < 0:
        return Remedy(gave_up=True, explanation="the search gave up before it found which pods would have to leave")
    obstacle = best.doubt or best.limit
    return Remedy(gave_up=gave_up, explanation=f"even without all the pods that can be moved, {obstacle}")


class _Search:
    def __init__(
        self,
        filling: Filling,
        courses: Sequence[Course],
        copies: int,
        gone: Collection[PodName],
        staying: Collection[PodName],
    ) -> None:
        self._filling, self._copies, self._gone = filling, copies, gone
        self._courses = courses
        pods = filling.totals.pods
        self.names = sorted(pods.keys() - set(gone))
        controllers = [Controller.THIS_NODE if name in staying else pods[name].controller for name in self.names]
        self.fixed, self._bare = (
            frozenset(pod for pod, each in enumerate(controllers) if each is kind)
            for kind in (Controller.THIS_NODE, Controller.NO_CONTROLLER)
        )
        self._residents = Residents(
            [pods[name].requests for name in self.names],
            [filling.shares.get(name, NOTHING) for name in self.names],
            {name for course in self._courses for name in course.kubelet.managers.free()},
        )
        scarce = in_requests(filling.requests, filling.left(gone), copies)
        self._twins = self._residents.twins([supply.resource for supply in scarce])
        self._allowance = Allowance(MAX_EXACT_WORK)
        self._ways: dict[Hashable, list[Shortfall]] = {}
        # This is the size of the smallest set that was passed over for being too large.
        self._next_size: float = 0

    def run(self) -> Steps[tuple[_Pods | None, bool]]:
        """Returns the pods, and whether the search gave up on finding the fewest."""
        found = None
        with suppress(SearchTooLargeError):
            while not found and self._next_size < inf:
                found = yield from self._at_most(self._next_size)
            # Evicting a pod without a controller loses it, so as few other pods are the better remedy.
            if found and found & self._bare:
                found = (yield from self._at_most(len(found), self._bare)) or found
        if found or self._allowance.left >= 0:
            return found, False
        self._allowance = Allowance(MAX_QUICK_WORK)
        with suppress(SearchTooLargeError):
            found = yield from self._at_most(len(self.names))
            for pod in sorted(found or ()):
                if found and (yield from self._ways_on(found - {pod})) is None:
                    found -= {pod}
        return found, True

    def _at_most(self, size: float, barred: _Pods = frozenset()) -> Steps[_Pods | None]:
        seen, barred, self._next_size = set[Hashable](), barred | self.fixed, inf
        # Each entry has the pods chosen, what they still leave missing, and the pods that may not be added for that.
        stack: list[tuple[_Pods, Shortfall, _Pods]] = [(frozenset(), {}, barred)]
        while stack:
            chosen, missing, banned = stack.pop()
            yield
            self._allowance.spend(1)
            if missing:
                stack += reversed(self._additions(chosen, missing, banned | chosen, size))
            elif (key := self._key(chosen)) not in seen:
                seen.add(key)
                if (ways := (yield from self._ways_on(chosen))) is None:
                    return chosen
                stack += [(chosen, way, barred) for way in reversed(ways)]
        return None

    def _additions(
        self, chosen: _Pods, missing: Shortfall, banned: _Pods, size: float
    ) -> list[tuple[_Pods, Shortfall, _Pods]]:
        """Every set that makes up for what is missing has one of these additions, and none has two."""
        offers = {supply: [pod for pod in self._residents.gains(supply) if pod not in banned] for supply in missing}
        self._allowance.spend(sum(map(len, offers.values())) // 150)
        if not self._is_within(size, len(chosen) + max(self._fewest(s, missing[s], offers[s]) for s in missing)):
            return []
        supply = min(offers, key=lambda each: len(offers[each]))
        gains, additions = self._residents.gains(supply), []
        # Of the pods that would do alone, the smallest is the easiest to place elsewhere.
        pods = sorted(
            offers[supply], key=lambda pod: (-min(gains[pod], missing[supply]), pod in self._bare, gains[pod])
        )
        for index, pod in enumerate(pods):
            if pod in banned:
                continue
            if not self._is_within(size, len(chosen) + self._fewest(supply, missing[supply], pods[index:])):
                break
            rest = {each: amount - self._residents.gains(each).get(pod, 0) for each, amount in missing.items()}
            additions.append((chosen | {pod}, {each: amount for each, amount in rest.items() if amount > 0}, banned))
            banned |= self._twins[pod]
        return additions

    def _fewest(self, supply: Supply, amount: int, largest_first: Sequence[int]) -> float:
        sums = accumulate(map(self._residents.gains(supply).__getitem__, largest_first))
        return next((count for count, total in enumerate(sums, 1) if total >= amount), inf)

    def _is_within(self, size: float, needed: float) -> bool:
        if needed > size:
            self._next_size = min(self._next_size, needed)
        return needed <= size

    def _ways_on(self, chosen: _Pods) -> Steps[list[Shortfall] | None]:
        """Returns None if these pods are enough. Otherwise a larger set must make up for one of the shortfalls."""
        if (key := self._key(chosen)) not in self._ways:
            gone = [*self._gone, *(self.names[pod] for pod in chosen)]
            if (ways := (yield from self._shortfalls(chosen, gone))) is None:
                room = yield from self._filling.count(self._copies, gone, self._allowance)
                if room.least == self._copies:
                    return None
                self._allowance.spend(0)  # A count that ran out of work proves nothing.
            # If the model rejects the pod although nothing seems to be missing, any holder may be in the way.
            self._ways[key] = [{ANYTHING: 1}] if ways is None else ways
        return self._ways[key]

    def _shortfalls(self, chosen: _Pods, gone: Collection[PodName]) -> Steps[list[Shortfall] | None]:
        filling = self._filling
        everywhere = in_requests(filling.requests, filling.left(gone), self._copies)
        share, counts = filling.share(gone), [*(count for _, count in filling.before), self._copies]
        # The pod must be admitted under every policy that is possible, and the strictest are last.
        for regime, kubelet, plans in {each.regime: each for each in reversed(self._courses)}.values():
            yield
            self._allowance.spend(3)
            state, batch = kubelet.managers.released(share), list(zip(plans, counts, strict=True))
            everywhere |= on_machine(state, batch)
            if (ways := on_numa_nodes(state, batch, regime, kubelet.topology.nodes, self._allowance)) is not None:
                return [everywhere | self._in_full(way, chosen) for way in ways]
        return [everywhere] if everywhere else None

    def _in_full(self, way: Shortfall, chosen: _Pods) -> Shortfall:
        groups = [supply for supply in way if supply.tally is Tally.GROUP]
        members = {supply: max(1, len(self._residents.gains(supply).keys() - chosen)) for supply in groups}
        return {supply: amount for supply, amount in (way | members).items() if amount > 0}

    def _key(self, chosen: _Pods) -> Hashable:
        """Sets that differ only by twins have the same key."""
        return frozenset(Counter(map(self._twins.__getitem__, chosen)).items())
