"""What `check` says about a measurement: each finding with its figure and the usual fix."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from podresources_agent.api.agent_pb2 import Container, Interference, Pod
from podresources_agent.cli.render import words
from podresources_agent.cli.render.remarks import ByPod, Remarks, found_for
from podresources_agent.client.assignments import all_containers
from podresources_agent.hardware.vendors import DRIVERS, OTHER_DRIVER
from podresources_agent.interference import thresholds
from podresources_agent.model.cpulist import format_cpu_list
from podresources_agent.model.interference import Slowdown

_SUBJECTS = {
    Interference.OTHER_TASKS: "other tasks",
    Interference.STEAL: "steal time",
    Interference.INTERRUPTS: "interrupts",
    Interference.SMT_SIBLING: "SMT siblings",
    Interference.THROTTLING: "throttling",
    Interference.WAITING: "waiting for a CPU",
    Interference.FAR_MEMORY: "memory placement",
    Interference.FAR_HUGEPAGES: "hugepage placement",
}
_OWNERS = {
    Interference.Interrupt.OWN: "the pod's device",
    Interference.Interrupt.OTHER: "not the pod's device",
    Interference.Interrupt.OWNER_UNKNOWN: "perhaps the pod's device",
}
_FIXES = {
    Interference.OTHER_TASKS: "keep the node's processes on the reserved CPUs, with CPUAffinity in systemd's "
    "system.conf or AllowedCPUs on system.slice and user.slice. Kubelet keeps only other containers off exclusive CPUs",
    Interference.STEAL: "move the pod to a machine whose virtual CPUs are dedicated",
    Interference.INTERRUPTS: "write the reserved CPUs to /proc/irq/N/smp_affinity_list, and add the exclusive ones to "
    "IRQBALANCE_BANNED_CPULIST. A queue that cannot be moved needs isolcpus=managed_irq,CPUS at boot",
    Interference.SMT_SIBLING: "ask for whole cores. Where kubelet pins CPUs, its option full-pcpus-only enforces that",
    Interference.THROTTLING: "raise the CPU request and limit together, so that the pod stays Guaranteed. "
    "From 1.33 on, kubelet sets no quota where it pins CPUs",
    Interference.WAITING: "run no more busy threads than the container has CPUs, or ask for more CPUs",
    Interference.FAR_MEMORY: "have kubelet place the memory beside the CPUs, with the memory manager's policy Static "
    "and the Topology Manager's policy single-numa-node. If both are set already, check that the application "
    "sets no NUMA policy of its own, and restart the container",
    Interference.FAR_HUGEPAGES: "set aside enough hugepages on each NUMA node, and have kubelet place them, with the "
    "memory manager's policy Static and the Topology Manager's policy single-numa-node",
}

_SPREAD_THREADS = (
    "spread the container's threads over its CPUs. The kernel does not balance threads on isolcpus CPUs, so pin "
    "each thread"
)


def may_be_pinned(pod: Pod) -> bool:
    return bool(pod.cpu_ids) or any(each.cpu_ids or each.enforced.cpu_ids for each in all_containers(pod))


def driver_cpusets(pod: Pod) -> dict[tuple[str, str], list[int]]:
    """Return the cpusets that kubelet did not assign, by pod UID and container. Some may be a driver's shared pools."""
    confined = (each for each in pod.containers if each.enforced.cpu_ids and not (each.cpu_ids or pod.cpu_ids))
    return {(pod.uid, each.name): list(each.enforced.cpu_ids) for each in confined}


def of_pod(pod: Pod, measured: ByPod[Interference], *, with_figures: bool, has_changed: bool = False) -> Remarks:
    """`has_changed` means that the pod's `driver_cpusets` may not have lasted through the measurement."""
    containers = found_for(pod, measured)
    said = describe(containers, with_figures=with_figures)
    if any(each.HasField("used_cpus") for each in containers):
        said.checked.append("the exclusive CPUs")
    elif isinstance(measured, str) and may_be_pinned(pod):
        said.not_checked.append(f"exclusive CPUs: {measured}")
    elif not containers and (pod.cpu_ids or any(each.cpu_ids for each in pod.containers)):
        has_changed = True
    if has_changed:
        said.not_checked.append("exclusive CPUs: the pod may have ended or changed during the measurement")
    if any(map(_awaits_claimed_cpus, pod.containers)):
        said.not_checked.append(
            "exclusive CPUs: a container has claimed CPUs from a DRA driver, but still seems to be in the shared pool. "
            "Check again after the agent's --drift-grace, which is 30s by default"
        )
    return said


def _awaits_claimed_cpus(container: Container) -> bool:
    """During drift-grace, the agent takes a new cpuset for one that only lags behind the shared pool."""
    drivers = (name for each in container.claims for name in (*each.unnamed_drivers, *(d.driver for d in each.devices)))
    return container.enforced.shared_pool and any(DRIVERS.get(name, OTHER_DRIVER).cpu_capacity for name in drivers)


def describe(containers: Iterable[Interference], *, with_figures: bool) -> Remarks:
    said = Remarks()
    for found in containers:
        subject = f"container {found.container}" if found.container else "the pod"
        missed = defaultdict[str, list[str]](list)
        for check in found.checks:
            # A later agent may know more causes.
            if (finding := _FINDINGS.get(check.cause)) is None:
                continue
            if check.outcome == Interference.FAULT:
                said.faults.append(f"{finding(found, subject)}{_fix(found, check.cause)}")
                said.problems.append(Slowdown[Interference.Cause.Name(check.cause)].word)
            elif check.outcome == Interference.NOTE:
                said.notes.append(finding(found, subject))
            elif check.outcome != Interference.CLEAR:
                missed[check.problem].append(_SUBJECTS[check.cause])
                if _has_hint(found, check.cause):
                    said.notes.append(finding(found, subject))
        for problem, what in missed.items():
            said.not_checked.append(f"{'exclusive CPUs' if len(what) == len(_SUBJECTS) else _listed(what)}: {problem}")
        if not found.HasField("other_cpus") and (names := _processes(found, on_sibling=False)):
            said.notes.append(f"other processes ran on {_cpus(found.cpu_ids)} of {subject}{names}")
        if with_figures and (figures := list(_figures(found))):
            said.notes.append(f"{subject} on {_cpus(found.cpu_ids)}: {', '.join(figures)}")
        if found.unused_cpu_ids:
            said.notes.append(f"{subject} holds {_cpus(found.unused_cpu_ids)} and hardly used {_them(found)}")
    return said


def _has_hint(found: Interference, cause: Interference.Cause.ValueType) -> bool:
    """Interrupts whose owner is unknown still have their names and rates."""
    is_loaded = bool(found.interrupts) or found.interrupt_cpus >= thresholds.INTERRUPT_CPUS
    return cause == Interference.INTERRUPTS and is_loaded


def _fix(found: Interference, cause: Interference.Cause.ValueType) -> str:
    if cause != Interference.WAITING:
        return f". Fix: {_FIXES[cause]}"
    outcomes = {check.cause: check.outcome for check in found.checks}
    if Interference.FAULT in (outcomes[Interference.OTHER_TASKS], outcomes[Interference.THROTTLING]):
        return ", probably because of the fault above"
    fix = _SPREAD_THREADS if found.unused_cpu_ids else _FIXES[cause]
    return f". Fix: {fix}" if found.HasField("other_cpus") else f". Other tasks may be the cause. If not, {fix}"


def _other_tasks(found: Interference, subject: str) -> str:
    names = _processes(found, on_sibling=False)
    if not found.sees_processes:
        names = " (set hostPID in the chart to see which processes)"
    return f"other tasks took {_of_a_cpu(found.other_cpus)} on {_cpus(found.cpu_ids)} of {subject}{names}"


def _steal(found: Interference, subject: str) -> str:
    return f"the hypervisor took {_of_a_cpu(found.steal_cpus)} as steal time on {_cpus(found.cpu_ids)} of {subject}"


def _interrupts(found: Interference, subject: str) -> str:
    most = max((each.per_second for each in found.interrupts), default=0)
    shown = [each for each in found.interrupts if each.per_second >= min(most, thresholds.INTERRUPTS_PER_SECOND) / 20]
    listed = ": " + "; ".join(map(_interrupt, shown)) if shown else ""
    took = f"the kernel spent {_of_a_cpu(found.interrupt_cpus)} on interrupts"
    return (
        f"{took if found.interrupt_cpus >= 0.02 else 'interrupts fired'} on {_cpus(found.cpu_ids)} of {subject}{listed}"
    )


def _interrupt(each: Interference.Interrupt) -> str:
    device = f" of {each.pci_address}" if each.pci_address else ""
    return f"{each.name or 'unnamed'} (IRQ {each.number}{device}, {_OWNERS[each.owner]}) {each.per_second:,.0f}/s"


def _siblings(found: Interference, subject: str) -> str:
    def sibling(each: Interference.Sibling) -> str:
        whose = f"held by {each.holder}" if each.holder else "reserved" if each.reserved else "in the shared pool"
        return f"CPU {each.cpu_id}, which is {whose} and was {each.busy_share:.0%} busy"

    busy = [sibling(each) for each in found.siblings if each.busy_share >= thresholds.BUSY_SIBLING_SHARE]
    more = f"; and {len(busy) - 4} more" if busy[4:] else ""
    return f"{subject} shares a core with {'; with '.join(busy[:4])}{more}{_processes(found, on_sibling=True)}"


def _processes(found: Interference, *, on_sibling: bool) -> str:
    named = [
        f"{each.command} (PID {each.pid}{', ' if each.owner else ''}{each.owner}) {each.cpus:.0%}"
        for each in found.processes
        if each.on_sibling == on_sibling
    ]
    return ": " + "; ".join(named) if named else ""


def _throttling(found: Interference, subject: str) -> str:
    return f"a CPU limit throttled {subject}, which lost {_of_a_cpu(found.throttled_cpus)}"


def _waiting(found: Interference, subject: str) -> str:
    return f"{subject} waited for a CPU {found.waiting_share:.0%} of the time"


def _far(found: Interference, subject: str, *, is_huge: bool) -> str:
    totals = ((each, sum(each.bytes_by_numa_node.values())) for each in found.pages)
    return "; ".join(
        f"{each.far_bytes / total:.0%} of the {_pages_name(each)} of {subject} is away from its CPUs on "
        f"{words.on_numa(found.numa_nodes)}: it has {_places(each)}"
        for each, total in totals
        if (each.type != "memory") == is_huge and thresholds.is_far(each.far_bytes, total)
    )


_FINDINGS: dict[Interference.Cause.ValueType, Callable[[Interference, str], str]] = {
    Interference.OTHER_TASKS: _other_tasks,
    Interference.STEAL: _steal,
    Interference.INTERRUPTS: _interrupts,
    Interference.SMT_SIBLING: _siblings,
    Interference.THROTTLING: _throttling,
    Interference.WAITING: _waiting,
    Interference.FAR_MEMORY: lambda found, subject: _far(found, subject, is_huge=False),
    Interference.FAR_HUGEPAGES: lambda found, subject: _far(found, subject, is_huge=True),
}


def _figures(found: Interference) -> Iterator[str]:
    for field, text in {
        "used_cpus": "used {:.2f} CPUs",
        "other_cpus": "other tasks {:.2f}",
        "steal_cpus": "steal {:.2f}",
        "throttled_cpus": "throttled {:.2f}",
        "waiting_share": "waiting {:.0%}",
        "other_interrupts_per_second": "other devices' interrupts {:,.0f}/s",
    }.items():
        if found.HasField(field):  # type: ignore[arg-type]
            yield text.format(getattr(found, field))
    if found.siblings:
        yield f"busiest sibling {max(each.busy_share for each in found.siblings):.0%}"
    yield from (f"{_pages_name(each)} {places}" for each in found.pages if (places := _places(each)))


def _pages_name(pages: Interference.Pages) -> str:
    return "anonymous memory" if pages.type == "memory" else pages.type


def _places(pages: Interference.Pages) -> str:
    by_node = sorted(pages.bytes_by_numa_node.items())
    return _listed([f"{_size(size)} on {words.on_numa([node])}" for node, size in by_node if size])


def _size(size_bytes: int) -> str:
    unit, shift = ("Gi", 30) if size_bytes >> 34 else ("Mi", 20) if size_bytes >> 20 else ("Ki", 10)
    return f"{size_bytes >> shift}{unit}"


def _of_a_cpu(cpus: float) -> str:
    return f"{cpus:.0%} of a CPU" if cpus < 1.05 else f"{cpus:.1f} CPUs"


def _cpus(cpu_ids: Iterable[int]) -> str:
    text = format_cpu_list(cpu_ids)
    return f"CPU {text}" if text.isdecimal() else f"CPUs {text}"


def _them(found: Interference) -> str:
    return "them" if found.unused_cpu_ids[1:] else "it"


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))
