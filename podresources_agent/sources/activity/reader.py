"""Takes samples of the counters, and works out what happened between two of them."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple, TypeVar

from podresources_agent.model.activity import Activity, CgroupCounts, CpuTimes, Irq, Pages, Pinned, Unread
from podresources_agent.model.cpulist import parse_cpu_list
from podresources_agent.model.units import format_size
from podresources_agent.settings.schema import Settings
from podresources_agent.sources.activity.cgroups import CgroupPlace, read_anonymous, read_counts, read_hugepages
from podresources_agent.sources.activity.files import read
from podresources_agent.sources.activity.interrupts import IrqCounts, IrqReader
from podresources_agent.sources.activity.proc_stat import parse_stat, times_between
from podresources_agent.sources.cgroups.pods import PodPlace

T = TypeVar("T")

_NOT_RUNNING = Unread(
    "the agent finds no cgroup with the container's processes: the container has not started, or runs in a sandbox"
)
_CHANGED = Unread("the container started, or its CPUs changed, during the measurement")

# Containers that share their CPUs add up their use and their I/O. For throttling and waiting, the worst of them counts.
_COMBINED: tuple[Callable[[list[float]], float], ...] = sum, max, max, max, sum


class CounterSample(NamedTuple):
    time: float
    cpus: Mapping[int, CpuTimes] | Unread
    irqs: IrqCounts | Unread
    cgroups: Mapping[Pinned, Mapping[CgroupPlace, CgroupCounts]]


class ActivityReader:
    """It keeps no state, so any thread may use it."""

    def __init__(self, settings: Settings, cgroup_of: Callable[[str, str], tuple[PodPlace, str] | None]) -> None:
        """`cgroup_of` takes a pod's UID and a container's name."""
        self._stat = f"{settings.procfs}/stat"
        self._tickless = f"{settings.sysfs}/devices/system/cpu/nohz_full"
        self._cgroup_of = cgroup_of
        self.irqs = IrqReader(settings.irqs, settings.sysfs)

    def first_sample(self, pinned: Collection[Pinned]) -> CounterSample:
        """The CPUs are read last here and first in `next_sample`.

        However slow the reads are, a container's own time then covers the whole period, and is never blamed on others.
        """
        irqs, cgroups, cpus = self.irqs.counts(), self._counts(pinned), read(self._stat, parse_stat)
        return CounterSample(time.monotonic(), cpus, irqs, cgroups)

    def next_sample(self, pinned: Collection[Pinned]) -> CounterSample:
        now, cpus, cgroups = time.monotonic(), read(self._stat, parse_stat), self._counts(pinned)
        return CounterSample(now, cpus, self.irqs.counts(), cgroups)

    def between(self, before: CounterSample, after: CounterSample) -> Activity:
        old, new = before.cpus, after.cpus
        tickless = read(self._tickless, parse_cpu_list)
        return Activity(
            seconds=after.time - before.time,
            cpus=old if isinstance(old, Unread) else new if isinstance(new, Unread) else times_between(old, new),
            irqs=self._fired(before.irqs, after.irqs, after.cgroups),
            cgroups={each: _gained(before.cgroups.get(each, {}), counts) for each, counts in after.cgroups.items()},
            pages={each: _pages(each, places) for each, places in after.cgroups.items()},
            tickless_cpu_ids=frozenset(() if isinstance(tickless, Unread) else tickless),
        )

    def _counts(self, pinned: Collection[Pinned]) -> dict[Pinned, dict[CgroupPlace, CgroupCounts]]:
        def places(each: Pinned) -> Iterable[CgroupPlace]:
            return (CgroupPlace(*found) for name in each.members if (found := self._cgroup_of(each.uid, name)))

        return {each: {place: read_counts(place) for place in places(each)} for each in pinned}

    def _fired(
        self, before: IrqCounts | Unread, after: IrqCounts | Unread, pinned: Collection[Pinned]
    ) -> list[Irq] | Unread:
        if isinstance(before, Unread):
            return before
        if isinstance(after, Unread):
            return after
        cpus = {cpu for each in pinned for cpu in each.cpu_ids}
        return self.irqs.fired(before, after, cpus, {address for each in pinned for address in each.addresses})


def _gained(before: Mapping[CgroupPlace, CgroupCounts], after: Mapping[CgroupPlace, CgroupCounts]) -> CgroupCounts:
    if not after or before.keys() != after.keys():
        return CgroupCounts(*[_CHANGED if after else _NOT_RUNNING] * len(_COMBINED))
    gains = zip(*(map(_gain, before[each], after[each]) for each in after), strict=True)
    return CgroupCounts(*map(_all, _COMBINED, gains))


def _gain(old: float | Unread, new: float | Unread) -> float | Unread:
    return new if isinstance(new, Unread) else old if isinstance(old, Unread) else max(0.0, new - old)


def _pages(pinned: Pinned, places: Collection[CgroupPlace]) -> dict[str, Pages | Unread]:
    found = {"memory": [read_anonymous(place) for place in places]}
    if pinned.hugepage_sizes is None:
        found["hugepages"] = [Unread("sysfs does not say which sizes of hugepages the node has")]
    for size in pinned.hugepage_sizes or ():
        found[f"hugepages-{format_size(size)}"] = [read_hugepages(place, size) for place in places]
    return {name: _all(_added, each) for name, each in found.items()}


def _added(pages: list[Pages]) -> Pages:
    return sum((Counter(each) for each in pages), Counter[int]())


def _all(combine: Callable[[list[T]], T], values: Collection[T | Unread]) -> T | Unread:
    """One value that is unknown makes the whole unknown."""
    known = [each for each in values if not isinstance(each, Unread)]
    return next((each for each in values if isinstance(each, Unread)), None) or (
        combine(known) if known else _NOT_RUNNING
    )
