"""Reads /proc/PID/stat, and the file of that name of each thread."""

import os
from typing import NamedTuple

_PF_FORKNOEXEC, _PF_KTHREAD = 0x40, 0x200000


class TaskStat(NamedTuple):
    is_kernel: bool
    # It was forked, and has run no program of its own since.
    is_fork: bool
    # Both times are in clock ticks. Two tasks that had the same ID differ in `started`.
    used: int
    started: int
    last_cpu: int


def read_stat(directory: str) -> TaskStat | None:
    """Returns None if the task has ended, or is hidden."""
    try:
        # A node has tens of thousands of these files, so each gets three system calls and no more.
        descriptor = os.open(f"{directory}/stat", os.O_RDONLY | os.O_NONBLOCK | os.O_CLOEXEC)
        try:
            line = os.read(descriptor, 4096)
        finally:
            os.close(descriptor)
        # The command may have any characters, so the fields count from its closing parenthesis.
        fields = line.rpartition(b")")[2].split(None, 37)
        flags, used = int(fields[6]), int(fields[11]) + int(fields[12])
        return TaskStat(bool(flags & _PF_KTHREAD), bool(flags & _PF_FORKNOEXEC), used, int(fields[19]), int(fields[36]))
    except (OSError, ValueError, IndexError):
        return None


def task_ids(directory: str) -> list[str]:
    """Lists the processes in procfs, or the threads in a process's `task` directory."""
    try:
        return [name for name in os.listdir(directory) if name.isascii() and name.isdigit()]
    except OSError:
        return []
