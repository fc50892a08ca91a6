"""Pod cgroups: the one sign on the node that a pod is admitted and has not ended."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from podresources_agent.logs import Problems, Source
from podresources_agent.model.cgroups import POD_CGROUP
from podresources_agent.model.evidence import PodCgroup, apply_changes
from podresources_agent.sources.directory import Directory
from podresources_agent.sources.file_events import FileEvents
from podresources_agent.sources.files import read_text, subdirectories

CGROUPS = Source("cgroups", "new pods and kubelet restarts are judged by time limits, and UIDs may be unknown")

# Under cgroup v1 every hierarchy has the pods, so the first that is mounted will do.
_V1_HIERARCHIES = ("cpuset", "cpu,cpuacct", "cpu", "memory", "pids", "systemd", "unified")
# The systemd driver repeats the parents' names in each slice, so a custom root shows up as a prefix.
_KUBEPODS = re.compile(r"kubepods|(.+-)?kubepods\.slice")
_QOS_TIER = re.compile(r"burstable|besteffort|.*kubepods-(burstable|besteffort)\.slice")
# These are services and containers, which may hold another cluster's pods.
_FOREIGN = re.compile(r".*\.(scope|service|mount|socket)|user\.slice|docker|lxc.*|[0-9a-f]{64}")
_MAX_ROOT_DEPTH = 4
# Each v1 controller may be mounted in these directories.
_V1_CONTROLLERS = {"cpuset": ("cpuset",), "cpu": ("cpu,cpuacct", "cpu"), "memory": ("memory",), "blkio": ("blkio",)}


class PodPlace(NamedTuple):
    path: str
    inode: int
    # `path` is in this hierarchy. Under v1, each controller has one of its own.
    hierarchy: str
    v1_hierarchies: tuple[tuple[str, str], ...]

    @property
    def is_v2(self) -> bool:
        return not self.v1_hierarchies

    @property
    def qos_class(self) -> str:
        tier = _QOS_TIER.fullmatch(os.path.basename(os.path.dirname(self.path)))
        return "Guaranteed" if tier is None else "Burstable" if (tier[1] or tier[0]) == "burstable" else "BestEffort"

    def by_controller(self) -> list[tuple[str, str]]:
        hierarchies = self.v1_hierarchies or ((controller, self.hierarchy) for controller in _V1_CONTROLLERS)
        return [(controller, top + self.path.removeprefix(self.hierarchy)) for controller, top in hierarchies]


class CgroupReader:
    def __init__(self, root: Path, events: FileEvents, problems: Problems) -> None:
        self._root = root
        self._events = events
        self._problems = problems
        self._kubepods: list[str] = []
        self._hierarchy = ""
        self._v1_hierarchies: tuple[tuple[str, str], ...] = ()
        # Pod cgroups come and go in these: kubepods, and its QoS tiers.
        self._parents: dict[str, Directory] = {}
        # After a change of cgroup driver, a UID can have an empty leftover beside its cgroup.
        self._inodes: dict[str, dict[str, int]] = {}
        self._pods: dict[str, PodCgroup] = {}
        self._without_processes: set[str] = set()
        # These UIDs are due for a look, which a failed read puts off.
        self._due: set[str] = set()
        self.places: dict[str, PodPlace] = {}
        # This is None while cgroups are unreadable.
        self.pods: dict[str, PodCgroup] | None = None

    def read(self, in_question: Collection[str] | None, *, is_poll: bool) -> set[str]:
        """The UIDs that changed. A cgroup is taken to keep its processes unless it is `in_question`; None means all."""
        was_readable, self.pods = self.pods is not None, None
        try:
            is_lost = not was_readable or not self._pods or not all(map(os.path.isdir, self._kubepods))
            # After a change of cgroup driver or root, a pod that seems to have no cgroup may be in a new tree.
            if in_question is None or is_lost or (is_poll and any(uid not in self._pods for uid in in_question)):
                self._kubepods = self._find_kubepods()
            self._read_parents(is_poll)
        except (OSError, ValueError) as error:
            self._problems.report_error(CGROUPS, getattr(error, "filename", None) or self._root, error)
            return set(self._pods if was_readable else ())
        if not self._kubepods:
            self._problems.report(CGROUPS, f"no kubepods cgroup below {self._root}")
            return set(self._pods if was_readable else ())
        self._problems.clear(CGROUPS)
        changed = set(() if was_readable else self._pods)
        due = self._due.union(changed, self._without_processes, self._pods if in_question is None else in_question)
        self._due = set()
        news = {uid: cgroup for uid in due if (cgroup := self._look_at(uid)) != self._pods.get(uid)}
        self.pods = apply_changes(self._pods, news)
        return changed.union(news)

    def tree_is_bare(self) -> bool:
        """Whether the host's tree has no place for pods, as opposed to our seeing only a container's part of it."""
        if self._kubepods:
            return False
        if os.path.exists(self._root / "cgroup.controllers"):
            return not os.path.exists(self._root / "cgroup.type")  # Every v2 cgroup has this but the real root.
        return os.path.exists(self._root / "cpuset/release_agent")  # Only a real v1 root has this.

    def _find_kubepods(self) -> list[str]:
        self._kubepods = []
        present = {entry.name for entry in subdirectories(self._root)}
        for hierarchy in (*(name for name in _V1_HIERARCHIES if name in present), ""):
            if found := list(_search(str(self._root / hierarchy), _MAX_ROOT_DEPTH)):
                self._hierarchy = str(self._root / hierarchy)
                self._v1_hierarchies = tuple(
                    (controller, str(self._root / next((name for name in names if name in present), names[0])))
                    for controller, names in (_V1_CONTROLLERS.items() if hierarchy else ())
                )
                return sorted(found)
        return []

    def _read_parents(self, is_poll: bool) -> None:
        paths = list(self._kubepods)
        for path in paths:
            if path not in self._parents:
                self._parents[path] = Directory(path, self._events, has_times=False)
            parent = self._parents[path]
            for name in parent.read(is_poll=is_poll):
                self._note(path, name, parent.entries.get(name))
            if path in self._kubepods:
                tiers = (tier.rpartition("/") for tier in self._parents)
                paths += [f"{path}/{name}" for above, _, name in tiers if above == path and name in parent.entries]
        for path in self._parents.keys() - paths:
            self._events.forget(path)
            for name in self._parents.pop(path).entries:
                self._note(path, name, None)

    def _note(self, parent: str, name: str, inode: int | None) -> None:
        path = f"{parent}/{name}"
        if match := POD_CGROUP.fullmatch(name):
            # A dash separates levels in a slice's name, so the UID's own are written as underscores.
            self._due.add(uid := match["plain"] or match["slice"].replace("_", "-"))
            apply_changes(self._inodes.setdefault(uid, {}), {path: inode if os.path.isdir(path) else None})
        elif inode and parent in self._kubepods and _QOS_TIER.fullmatch(name) and os.path.isdir(path):
            self._parents.setdefault(path, Directory(path, self._events, has_times=False))

    def _look_at(self, uid: str) -> PodCgroup | None:
        self._without_processes.discard(uid)
        if not self._inodes.get(uid):
            self._inodes.pop(uid, None)
            self.places.pop(uid, None)
            return None
        has_processes, path, inode = max(
            (_has_processes(p, f"{self._root}/pids{p.removeprefix(self._hierarchy)}"), p, inode)
            for p, inode in self._inodes[uid].items()
        )
        self.places[uid] = PodPlace(path, inode, self._hierarchy, self._v1_hierarchies)
        if not has_processes:
            self._without_processes.add(uid)
        return PodCgroup(inode, has_processes)


def _search(directory: str, depth: int) -> Iterator[str]:
    for entry in subdirectories(directory):
        if _KUBEPODS.fullmatch(entry.name):
            yield entry.path
        elif depth > 1 and not _FOREIGN.fullmatch(entry.name):
            with suppress(FileNotFoundError, PermissionError):  # Other people's cgroups come and go.
                yield from _search(entry.path, depth - 1)


def _has_processes(directory: str, in_pids: str) -> bool:
    with suppress(OSError):
        return "populated 1" in read_text(f"{directory}/cgroup.events")
    with suppress(OSError):
        return read_text(f"{in_pids}/pids.current") != "0"
    # Cgroup v1 leaves out the processes of other PID namespaces, so without the pids controller a container's cgroup
    # has to stand for them.
    try:
        return bool(subdirectories(directory) or read_text(f"{directory}/cgroup.procs"))
    except OSError:
        return False
