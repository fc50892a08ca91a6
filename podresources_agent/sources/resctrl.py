"""Reads RDT classes, which are the control groups of the resctrl file system."""

import errno
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from podresources_agent.logs import Problems, Source
from podresources_agent.model.classes import RDT, RDT_ROOT_CLASS, ClassResource, NodeClass
from podresources_agent.model.text import printable
from podresources_agent.sources.files import read_text, subdirectories

RESCTRL = Source("resctrl", "the node's RDT classes are unknown", optional=True)
RESCTRL_TASKS = Source("resctrl-tasks", "the agent cannot tell which RDT class a container is in", optional=True)

_NOT_CLASSES = ("info", "mon_groups", "mon_data")


class ResctrlReader:
    """`proc_root` must belong to our own PID namespace, since that is how cgroups number their tasks for us."""

    def __init__(self, root: Path, proc_root: Path, problems: Problems) -> None:
        self._root = root
        self._proc_root = proc_root
        self._problems = problems

    def read(self) -> ClassResource | None:
        """Returns None if resctrl cannot be read. A node without resctrl has no classes."""
        try:
            rdt = ClassResource(RDT)
            if self._is_mounted():
                limit = self._max_classes()
                rdt = ClassResource(RDT, tuple(sorted(self._classes(has_schemata=limit is not None))), limit)
        except (OSError, ValueError) as error:
            self._problems.report_error(RESCTRL, getattr(error, "filename", None) or self._root, error)
            return None
        self._problems.clear(RESCTRL)
        return rdt

    def group_of(self, pids: Sequence[int]) -> str | None:
        """Returns the class of those tasks that still exist, or None unless they all have the same one.

        This asks /proc rather than each group's `tasks`. Reading one of those walks every thread of the host, and
        older kernels fill it with the host's PIDs in any namespace, where they could match ours by accident.
        """
        if 0 in pids:  # A cgroup lists a task of another PID namespace as 0.
            return None
        groups = set()
        for pid in pids:
            path = self._proc_root / str(pid) / "cpu_resctrl_groups"
            try:
                groups.add(_control_group(read_text(path)))
            except (OSError, ValueError) as error:
                if not os.path.exists(path.parent):
                    continue  # The task has exited.
                if os.path.exists(self._root / "info"):
                    self._problems.report_error(RESCTRL_TASKS, self._proc_root / "PID" / path.name, error)
                return None
            self._problems.clear(RESCTRL_TASKS)
        return groups.pop() if len(groups) == 1 else None

    def _is_mounted(self) -> bool:
        """A kernel that supports resctrl has the mount point, empty, even if nothing is mounted on it."""
        try:
            return bool(os.listdir(self._root))
        except FileNotFoundError:
            # If this kernel supports it, the directory is hidden from us and may well have classes.
            with suppress(FileNotFoundError):
                if "resctrl" in read_text(self._proc_root / "filesystems").split():
                    raise ValueError("the kernel has resctrl, but it is not mounted in the agent's container") from None
            return False

    def _max_classes(self) -> int | None:
        """Returns None on hardware that can only monitor."""
        limits = []
        for resource in subdirectories(self._root / "info"):
            with suppress(FileNotFoundError):  # Monitoring resources, such as L3_MON, lack the file.
                text = read_text(f"{resource.path}/num_closids")
                if not (text.isascii() and text.isdigit() and len(text) < 10):
                    raise ValueError(f"info/{resource.name}/num_closids is not a number")
                limits.append(int(text))
        return min(limits, default=None)

    def _classes(self, *, has_schemata: bool) -> Iterator[NodeClass]:
        yield NodeClass(RDT_ROOT_CLASS, _schemata(self._root) if has_schemata else ())
        for group in subdirectories(self._root):
            if group.name not in _NOT_CLASSES:
                try:
                    yield NodeClass(printable(group.name), _schemata(group.path))
                except OSError as error:
                    # The group has just been removed, or is locked to a cache that is offline.
                    if error.errno not in (errno.ENOENT, errno.ENODEV):
                        raise


def _schemata(group: Path | str) -> tuple[str, ...]:
    """The kernel pads names and values to line them up."""
    return tuple(sorted(read_text(f"{group}/schemata").replace(" ", "").split()))


def _control_group(text: str) -> str | None:
    """The first line is "res:/" for the root group, "res:NAME" for another, and "res:" if resctrl is not mounted."""
    key, _, name = text.partition("\n")[0].partition(":")
    if key != "res":
        raise ValueError("it does not begin with res:")
    return RDT_ROOT_CLASS if name == "/" else printable(name) or None
