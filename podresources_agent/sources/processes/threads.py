"""Finds the threads that are using some CPUs, and whose they are."""

import os
import time
from collections.abc import Collection
from pathlib import Path

from podresources_agent.model.processes import BusyThread
from podresources_agent.model.text import printable
from podresources_agent.procfs.cgroup import Membership, Memberships, sees_node
from podresources_agent.procfs.stat import read_stat, task_ids
from podresources_agent.sources.files import read_bytes

__all__ = ["busy_threads", "sees_node"]


def busy_threads(proc_root: Path, cpus: Collection[int], seconds: float) -> list[BusyThread]:
    """Blocks for `seconds`. Returns the threads that ran meanwhile and were on these CPUs before and after.

    The busiest comes first. A thread that starts or ends meanwhile is not seen.
    """
    wanted = frozenset(cpus)
    candidates = []
    for pid in task_ids(str(proc_root)) if wanted else ():
        for tid in task_ids(f"{proc_root}/{pid}/task"):
            task = f"{proc_root}/{pid}/task/{tid}"
            if (before := read_stat(task)) and before.last_cpu in wanted:
                # The pass takes a while on a large node, so each thread has its own starting time.
                candidates.append((pid, task, before, time.monotonic()))
    if not candidates:
        return []
    time.sleep(seconds)
    memberships, ticks_per_second = Memberships(proc_root), os.sysconf("SC_CLK_TCK")
    busy = []
    for pid, task, before, since in candidates:
        after = read_stat(task)
        if not after or after.started != before.started or after.used <= before.used or after.last_cpu not in wanted:
            continue
        # Whole ticks can add up to more than the time that has passed.
        share = min(1.0, (after.used - before.used) / ticks_per_second / (time.monotonic() - since))
        membership = Membership(unit="kernel") if after.is_kernel else memberships.of(task)
        try:
            command = read_bytes(f"{proc_root}/{pid}/comm").removesuffix(b"\n").decode(errors="backslashreplace")
        except (OSError, ValueError):
            continue  # The process has just ended.
        busy.append(BusyThread(int(pid), printable(command), after.last_cpu, share, *membership))
    return sorted(busy, key=lambda thread: (-thread.cpus, thread.pid))
