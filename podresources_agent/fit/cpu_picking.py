"""Models the order in which the CPU manager takes CPUs, under each of its policy options."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, cycle, zip_longest
from typing import NamedTuple

from podresources_agent.fit.cpu_layout import CpuGrouping, CpuLayout
from podresources_agent.fit.errors import CannotTellError
from podresources_agent.fit.masks import limited

FULL_CORES = "full-pcpus-only"
ACROSS_NODES = "distribute-cpus-across-numa"
ACROSS_CORES = "distribute-cpus-across-cores"
BY_SOCKET = "align-by-socket"
BY_CACHE = "prefer-align-cpus-by-uncorecache"


@dataclass(frozen=True, slots=True)
class CpuPicker:
    layout: CpuLayout
    options: frozenset[str] = frozenset()
    # Before 1.34, kubelet took only whole cores from a cache, and so never an odd number of threads.
    splits_cores_in_caches: bool = True
    # From 1.37, with both options, it spreads CPUs over the nodes of one socket if it can, even unevenly.
    spreads_within_socket: bool = False
    # From 1.38, it spreads them over as many nodes as the Topology Manager chose, and is steady with four or more.
    spreads_over_affinity: bool = False
    # From 1.38, it spreads threads by their cores, and no longer by their numbers.
    spreads_by_core: bool = False

    def pick(self, free: frozenset[int], count: int, affinity_width: int = 0) -> frozenset[int]:
        """Takes up to `count` CPUs. If cores or sockets differ in size, kubelet may take some that are not free."""
        count = min(count, len(free))
        step = self.layout.cores.average if FULL_CORES in self.options else 1
        if ACROSS_NODES not in self.options or not count or count % step:
            return self._packed(free, count)
        taking, numa = _Taking(self.layout, free, count), self.layout.numa
        available = numa.count(free)
        nodes = {node: available[node] for node in taking.order(numa)}
        steps_on_node = math.ceil(math.ceil(len(numa.id_of) / step) / len(numa.cpus))
        widths = range(math.ceil(count // step / steps_on_node), min(count // step, len(nodes)) + 1)
        if self.spreads_over_affinity and affinity_width in widths:
            widths = range(affinity_width, widths.stop)
        spans_sockets = self._spans_sockets if self.spreads_within_socket else None
        splits = (_evenest(nodes, count, step, width, spans_sockets) for width in widths)
        if not (split := next(filter(None, splits), None)):
            return self._packed(free, count)
        if not (split.is_firm or self.spreads_over_affinity):
            raise CannotTellError(
                f"{ACROSS_NODES} must choose four or more NUMA nodes, which kubelet before 1.38 does erratically"
            )
        for node in split.nodes:
            taking.take(self._packed(taking.free & numa.cpus[node], split.share))
        for node in limited(cycle(split.takers)):
            if len(left := taking.free & numa.cpus[node]) >= step:
                taking.take(self._packed(left, step))
            if not taking.missing:
                break
        return frozenset(taking.taken)

    def _spans_sockets(self, nodes: Sequence[int]) -> bool:
        return len(self.layout.sockets.count([cpu for node in nodes for cpu in self.layout.numa.cpus[node]])) > 1

    def _packed(self, free: Collection[int], count: int) -> frozenset[int]:
        """Takes whole nodes and sockets, then caches, whole cores and threads, each from the fullest place first."""
        layout = self.layout
        taking = _Taking(layout, free, count)
        for level in taking.levels[:2]:
            taking.take_whole(level)
        if BY_CACHE in self.options:
            self._take_from_caches(taking)
        if ACROSS_CORES not in self.options:
            taking.take_whole(layout.cores)
        level = layout.sockets if ACROSS_CORES in self.options else layout.cores
        threads = [cpu for group in taking.order(level) for cpu in self._in_order(level.cpus[group] & taking.free)]
        taking.take(threads[: taking.missing])
        return frozenset(taking.taken)

    def _in_order(self, free: set[int]) -> list[int]:
        """Going by number spreads a socket's threads on most machines, which number every core's first one first."""
        if not self.spreads_by_core:
            return sorted(free)
        cores, counts = self.layout.cores, self.layout.cores.count(free)
        threads = [sorted(cores.cpus[core] & free) for core in sorted(counts, key=lambda core: (counts[core], core))]
        return [cpu for turn in zip_longest(*threads) for cpu in turn if cpu is not None]

    def _take_from_caches(self, taking: "_Taking") -> None:
        """Takes whole caches, and the rest from the lowest cores of a cache, if those have just that many free."""
        caches, cores = self.layout.caches, self.layout.cores
        for cache in taking.order(caches):
            if taking.missing >= caches.average:
                taking.take_whole(caches)
            wanted = (math.ceil if self.splits_cores_in_caches else math.floor)(taking.missing / cores.average)
            lowest = sorted(cores.count(caches.cpus[cache] & taking.free))[:wanted]
            cpus = sorted(cpu for core in lowest for cpu in cores.cpus[core] & taking.free)
            if self.splits_cores_in_caches and taking.missing % 2 and cores.average > 1 and len(cpus) > taking.missing:
                cpus.pop()
            if len(cpus) == taking.missing:
                taking.take(cpus)


class _Taking:
    def __init__(self, layout: CpuLayout, free: Collection[int], count: int) -> None:
        self._layout = layout
        self.free = set(free)
        self.taken: set[int] = set()
        self.missing = count
        # The largest level comes first. A node may have several sockets, or a socket several nodes.
        outer, inner = layout.numa, layout.sockets
        self.levels = (
            (outer, inner, layout.cores) if len(inner.cpus) >= len(outer.cpus) else (inner, outer, layout.cores)
        )

    def take(self, cpus: Collection[int]) -> None:
        self.taken.update(cpus)
        self.free.difference_update(cpus)
        self.missing -= len(cpus)

    def take_whole(self, level: CpuGrouping) -> None:
        """A socket or a core counts as unused if as many of its CPUs are free as the average one has."""
        by_average, free = level in (self._layout.sockets, self._layout.cores), level.count(self.free)
        for group in self.order(level):
            size = len(level.cpus[group])
            if free[group] == (level.average if by_average else size) and size <= self.missing:
                self.take(level.cpus[group])

    def order(self, level: CpuGrouping) -> list[int]:
        """Returns the groups with free CPUs. At every level, the group with the fewest comes first."""
        if not self.missing:
            return []
        if level is self.levels[0]:
            parts = [self.free]
        else:
            outer = self._layout.numa if level is self._layout.caches else self.levels[self.levels.index(level) - 1]
            parts = [outer.cpus[group] & self.free for group in self.order(outer)]
        free = level.count(self.free)
        return [group for part in parts for group in sorted(level.count(part), key=lambda each: (free[each], each))]


class _Split(NamedTuple):
    nodes: Sequence[int]
    # Each node gives this many CPUs, and the takers then give the remainder in turns.
    share: int
    takers: Sequence[int]
    is_firm: bool


def _evenest(
    free: Mapping[int, int], count: int, step: int, width: int, spans_sockets: Callable[[Sequence[int]], bool] | None
) -> _Split | None:
    """Shares `count` out over `width` nodes, so that what stays free on all nodes deviates the least.

    With `spans_sockets`, the nodes of one socket come first, and the share shrinks to what the fullest node has left.
    """
    even_share = count // width // step * step

    def splits() -> Iterator[_Split]:
        for nodes in limited(combinations(free, width)):
            share = min(even_share, *(free[node] // step * step for node in nodes))
            if (share < even_share and not spans_sockets) or sum(free[node] // step for node in nodes) * step < count:
                continue
            turns = (count - share * width) // step
            spare = [node for node in nodes if free[node] - share >= step]
            for size in range(len(spare), 0, -1) if turns else [0]:
                for takers in combinations(spare, size):
                    if sum((free[node] - share) // step for node in takers) >= turns:
                        yield _Split(nodes, share, takers, _is_firm(nodes, list(free)) and _is_firm(takers, spare))

    def deviation(split: _Split) -> int:
        """The sum is the same for every split, so the squares rank them as the standard deviation does."""
        turns = (count - split.share * width) // step
        left = {node: amount - split.share * (node in split.nodes) for node, amount in free.items()}
        order = [node for turn in range(turns) for node in split.takers if left[node] // step > turn]
        for node in order[:turns]:
            left[node] -= step
        return sum(amount * amount for amount in left.values())

    def rank(split: _Split) -> tuple[bool, int]:
        return bool(spans_sockets and spans_sockets(split.nodes)), deviation(split)

    return min(limited(splits()), key=rank, default=None)


def _is_firm(chosen: Sequence[int], candidates: Sequence[int]) -> bool:
    """Before 1.38, later combinations can overwrite the best one from its fourth node on: they share an array."""
    return len(chosen) < 4 or list(chosen[3:]) == candidates[3 - len(chosen) :]
