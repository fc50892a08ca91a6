"""Turns the kernel's counts into figures and an outcome for each cause.

Each check sets the figures that it finds. One that needs something unreadable ends there, and is not measured.
"""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from math import ceil
from typing import NamedTuple, TypeVar

from podresources_agent.interference import thresholds
from podresources_agent.model.activity import Activity, CpuTimes, Irq, Pinned, Unread
from podresources_agent.model.interference import (
    LONGEST_MEASUREMENT,
    Interference,
    Interrupt,
    IrqOwner,
    PlacedPages,
    Severity,
    Sibling,
    Slowdown,
)
from podresources_agent.model.node_state import NodeState

T = TypeVar("T")

# /proc/stat counts in ticks. On a busy tickless CPU, the kernel adds to a cgroup's time only about once a second.
_TICK_SECONDS, _TICKLESS_SECONDS = 0.01, 1.1


class _NotMeasuredError(Exception):
    pass


class _Neighbourhood(NamedTuple):
    holders: Mapping[int, Pinned]
    irqs_on: Mapping[int, list[Irq]]
    # A plugin or a driver offers the devices at these addresses, so a pod that had one would be known to.
    identified: Container[str]


def judge(activity: Activity, everyone: Iterable[Pinned], node: NodeState) -> Iterator[Interference]:
    """Yield a result for each container that was watched. Any of `everyone` may hold a sibling."""
    holders = {cpu: each for each in everyone for cpu in each.cpu_ids}
    irqs_on = defaultdict[int, list[Irq]](list)
    for irq in () if isinstance(activity.irqs, Unread) else activity.irqs:
        for cpu in irq.per_second:
            irqs_on[cpu].append(irq)
    identified = {each.pci_address for each in (*node.physical_devices, *node.use.more_devices)} - {""}
    around = _Neighbourhood(holders, irqs_on, identified)
    return (_Judge(pinned, activity, node, around).result() for pinned in activity.cgroups)


class _Judge:
    def __init__(self, pinned: Pinned, activity: Activity, node: NodeState, around: _Neighbourhood) -> None:
        self._pinned, self._activity, self._node, self._around = pinned, activity, node, around
        self._counts, self._seconds = activity.cgroups[pinned], activity.seconds
        local = [node.topology.local_nodes_of_cpu.get(cpu, ()) for cpu in pinned.cpu_ids]
        nodes = sorted({each for nodes in local for each in nodes}) if all(local) else ()
        self._found = Interference(pinned, activity.seconds, tuple(nodes))

    def result(self) -> Interference:
        found = self._found
        if self._pinned.may_be_shared:
            found.outcomes = dict.fromkeys(Slowdown, Severity.NOT_MEASURED)
            found.problems = dict.fromkeys(
                Slowdown, "the container's CPU request is unknown, so its CPUs may be a shared pool"
            )
            return found
        with suppress(_NotMeasuredError):
            self._use()
        # Other tasks are judged by the waiting, so that comes first.
        for cause, check in (
            (Slowdown.WAITING, self._waiting),
            (Slowdown.OTHER_TASKS, self._other_tasks),
            (Slowdown.STEAL, self._steal),
            (Slowdown.INTERRUPTS, self._interrupts),
            (Slowdown.SMT_SIBLING, self._siblings),
            (Slowdown.THROTTLING, self._throttling),
            (Slowdown.FAR_MEMORY, lambda: self._far(["memory"])),
            (Slowdown.FAR_HUGEPAGES, lambda: self._far(self._activity.pages[self._pinned].keys() - {"memory"})),
        ):
            try:
                found.outcomes[cause] = check()
            except _NotMeasuredError as error:
                found.outcomes[cause], found.problems[cause] = Severity.NOT_MEASURED, str(error)
        return found

    def _share(self, cpu: int) -> CpuTimes:
        """The times of one CPU as shares of the measurement."""
        if (times := _known(self._activity.cpus).get(cpu)) is None:
            raise _NotMeasuredError(f"the kernel counted no time for CPU {cpu}")
        tasks, interrupts, steal, idle = (each / self._seconds for each in times)
        # The kernel samples the time in tasks, which is noisy. It measures idle time, which leaves out the cost of
        # waking up. So either can make a CPU seem busier than it was.
        return CpuTimes(max(0.0, min(tasks, 1 - idle - steal - interrupts)), interrupts, steal, idle)

    @cached_property
    def _shares(self) -> dict[int, CpuTimes]:
        return {cpu: self._share(cpu) for cpu in self._pinned.cpu_ids}

    def _use(self) -> None:
        used = _known(self._counts.used) / self._seconds
        self._found.used_cpus = used if self._pinned.may_run_elsewhere else min(used, len(self._pinned.cpu_ids))
        unused = (cpu for cpu, share in self._shares.items() if min(used, share.tasks) < thresholds.USED_SHARE)
        self._found.unused_cpu_ids = tuple(unused)

    def _waiting(self) -> Severity:
        self._found.waiting_share = share = min(1.0, _known(self._counts.waited) / self._seconds)
        return _severity(share >= thresholds.WAITING_SHARE)

    def _other_tasks(self) -> Severity:
        used, shares = _known(self._counts.used) / self._seconds, self._shares
        if self._pinned.may_run_elsewhere:
            raise _NotMeasuredError(
                "the container may also run on other CPUs, so its own time on its exclusive CPUs is unknown"
            )
        busy = {cpu: share.tasks for cpu, share in shares.items() if share.tasks}
        tickless = sum(share for cpu, share in busy.items() if cpu in self._activity.tickless_cpu_ids)
        others, margin = sum(busy.values()) - used, _TICK_SECONDS * (len(busy) + 1) + _TICKLESS_SECONDS * tickless
        self._found.other_seconds = others * self._seconds, margin
        # The kernel's figure for waiting is an average over the CPUs that the container uses.
        has_waited = (self._found.waiting_share or 0) * max(1, used) >= thresholds.WAITED_CPUS
        on_full_cpus = sum(share for cpu, share in busy.items() if 1 - shares[cpu].idle > thresholds.FULL_SHARE) - used
        is_crowded = used >= thresholds.USED_SHARE and on_full_cpus >= thresholds.OTHER_CPUS
        limit = thresholds.OTHER_CPUS if has_waited or is_crowded else thresholds.OTHER_CPUS_WHEN_IDLE
        if limit < others < limit + margin / self._seconds:
            enough = ceil(margin / max(others - limit, thresholds.OTHER_CPUS) + self._seconds)
            raise _NotMeasuredError(
                f"other tasks seem to have taken {others:.1f} CPUs, but the kernel's counts are too coarse to be sure. "
                f"Try --measure {min(enough, LONGEST_MEASUREMENT)}s"
            )
        self._found.other_cpus = max(0.0, others)
        return _severity(others > limit, is_notable=others >= thresholds.OTHER_CPUS)

    def _steal(self) -> Severity:
        """An idle CPU has next to no steal time, so an average would hide that of a busy one."""
        steals = [share.steal for share in self._shares.values()]
        self._found.steal_cpus = sum(steals)
        return _severity(max(steals) - _TICK_SECONDS / self._seconds >= thresholds.STEAL_SHARE)

    def _interrupts(self) -> Severity:
        found, times = self._found, dict[int, float]()
        with suppress(_NotMeasuredError):
            times = {cpu: share.interrupts for cpu, share in self._shares.items()}
            found.interrupt_cpus = sum(times.values())
        _known(self._activity.irqs)
        fired = [(cpu, irq) for cpu in self._pinned.cpu_ids for irq in self._around.irqs_on.get(cpu, ())]
        from_disks = sum(irq.per_second[cpu] for cpu, irq in fired if irq.is_disk is not False)
        irqs: dict[int, Interrupt] = {}
        on_cpu = {cpu: dict.fromkeys(IrqOwner, 0.0) for cpu in self._pinned.cpu_ids}
        for cpu, irq in fired:
            _, owner, rate = irqs.get(irq.number) or (irq, self._owner(irq, from_disks), 0)
            irqs[irq.number] = Interrupt(irq, owner, rate + irq.per_second[cpu])
            on_cpu[cpu][owner] += irq.per_second[cpu]
        found.interrupts = sorted(irqs.values(), key=lambda each: (-round(each.per_second), each.irq.number))
        found.other_interrupts_per_second = max(rates[IrqOwner.OTHER] for rates in on_cpu.values())
        outcomes = {_judge_interrupts(rates, times.get(cpu, 0)) for cpu, rates in on_cpu.items()}
        if Severity.NOT_MEASURED in outcomes and Severity.FAULT not in outcomes:
            raise _NotMeasuredError(
                "the CPUs get many interrupts, but it is unknown whether the pod's own devices cause them"
            )
        return _severity(Severity.FAULT in outcomes, is_notable=Severity.NOTE in outcomes)

    def _owner(self, irq: Irq, from_disks: float) -> IrqOwner:
        if irq.pci_address in self._pinned.addresses:
            return IrqOwner.OWN
        # A disk interrupts the CPU that asked for the I/O, about once for each request.
        requests = self._counts.io_requests
        if irq.is_disk is not False and not isinstance(requests, Unread) and 2 * requests / self._seconds >= from_disks:
            return IrqOwner.OWN if irq.is_disk else IrqOwner.OWNER_UNKNOWN
        if irq.is_disk:
            return IrqOwner.OWNER_UNKNOWN if isinstance(requests, Unread) else IrqOwner.OTHER
        may_be_held = self._pinned.has_unknown_device and irq.pci_address not in self._around.identified
        may_be_held = may_be_held or (irq.is_disk is None and bool(self._pinned.addresses))
        return IrqOwner.OWNER_UNKNOWN if may_be_held else IrqOwner.OTHER

    def _siblings(self) -> Severity:
        cores, cpus = self._node.topology.core_of_cpu, self._pinned.cpu_ids
        if not cores.keys() >= set(cpus):
            raise _NotMeasuredError("sysfs does not say which CPUs share a core")
        reserved, is_fault = self._node.policies.reserved_cpu_ids or (), False
        for cpu in sorted({thread for own in cpus for thread in cores[own].cpu_ids}.difference(cpus)):
            share = self._share(cpu)
            busy = min(1.0, share.tasks + share.interrupts)
            self._found.siblings.append(Sibling(cpu, busy, self._around.holders.get(cpu), cpu in reserved))
            if busy >= thresholds.BUSY_SIBLING_SHARE:
                _known(self._counts.used)
                in_use = self._shares.keys() - self._found.unused_cpu_ids
                is_fault = is_fault or not in_use.isdisjoint(cores[cpu].cpu_ids)
        is_busy = any(each.busy_share >= thresholds.BUSY_SIBLING_SHARE for each in self._found.siblings)
        return _severity(is_fault, is_notable=is_busy)

    def _throttling(self) -> Severity:
        # The pod's limit can be reached by another container, which costs an idle one nothing.
        is_in_use, of_pod = (self._found.used_cpus or 0) >= thresholds.USED_SHARE, self._counts.pod_throttled
        seconds = max(_known(self._counts.throttled), of_pod if is_in_use and not isinstance(of_pod, Unread) else 0)
        self._found.throttled_cpus = throttled = seconds / self._seconds
        return _severity(throttled >= thresholds.THROTTLED_CPUS, is_notable=throttled >= _TICK_SECONDS)

    def _far(self, types: Collection[str]) -> Severity:
        """Memory on a NUMA node without CPUs, such as a GPU's or a slow tier's, is there on purpose."""
        nodes, local, is_fault = self._node.topology.numa_nodes, self._found.numa_nodes, False
        has_memory = any(node.memory_bytes != 0 for node in nodes if node.id in local)
        far = frozenset(node.id for node in nodes if node.cpu_ids and node.id not in local and has_memory)
        for name in sorted(types):
            pages = _known(self._activity.pages[self._pinned][name])
            if not local:
                raise _NotMeasuredError("sysfs does not say which NUMA node the container's CPUs are on")
            self._found.pages.append(placed := PlacedPages(name, pages, far))
            is_fault = is_fault or thresholds.is_far(placed.far_bytes, sum(pages.values()))
        return _severity(is_fault)


def _judge_interrupts(rates: Mapping[IrqOwner, float], time_share: float) -> Severity:
    """Judges one CPU. The kernel's time in interrupts includes that for the pod's own packets."""
    own, others, every = rates[IrqOwner.OWN], rates[IrqOwner.OTHER], sum(rates.values())
    is_polled = time_share >= thresholds.POLLED_SHARE and others >= max(thresholds.POLLED_PER_SECOND, every / 2)
    if others >= thresholds.INTERRUPTS_PER_SECOND or is_polled:
        return Severity.FAULT
    takes_time = time_share >= thresholds.INTERRUPT_CPUS
    if every - own >= thresholds.INTERRUPTS_PER_SECOND or (takes_time and not own):
        return Severity.NOT_MEASURED
    return _severity(False, is_notable=takes_time or every >= thresholds.INTERRUPTS_PER_SECOND)


def _severity(is_fault: bool, *, is_notable: bool = False) -> Severity:
    return Severity.FAULT if is_fault else Severity.NOTE if is_notable else Severity.CLEAR


def _known(value: T | Unread) -> T:
    if isinstance(value, Unread):
        raise _NotMeasuredError(value.problem)
    return value
