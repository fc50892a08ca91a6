"""Pod cgroups: the one sign on the node that a pod is admitted and has not ended."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from podresources_agent.core.evidence import PodCgroup
from podresources_agent.logs import Problems, Source
from podresources_agent.node.files import read_text, subfolders

CGROUPS = Source("cgroups", "new pods and kubelet restarts are judged by time limits, and UIDs may be unknown")

# Under cgroup v1 every hierarchy has the pods, so the first that is mounted will do.
_V1_HIERARCHIES = ("cpuset", "cpu,cpuacct", "cpu", "memory", "pids", "systemd", "unified")
# The systemd driver repeats the parents' names in each slice, so a custom root shows up as a prefix.
_KUBEPODS = re.compile(r"kubepods|(.+-)?kubepods\.slice")
_QOS_TIER = re.compile(r"burstable|besteffort|.*kubepods-(burstable|besteffort)\.slice")
_POD = re.compile(r"pod(?P<plain>[\w.-]+)|.*kubepods(-burstable|-besteffort)?-pod(?P<slice>[\w.]+)\.slice", re.ASCII)
# Services and containers, which may hold another cluster's pods.
_FOREIGN = re.compile(r".*\.(scope|service|mount|socket)|user\.slice|docker|lxc.*|[0-9a-f]{64}")
_MAX_ROOT_DEPTH = 4
# The folders in which each v1 controller may be mounted.
_V1_CONTROLLERS = {"cpuset": ("cpuset",), "cpu": ("cpu,cpuacct", "cpu"), "memory": ("memory",), "blkio": ("blkio",)}


class PodFolders(NamedTuple):
    path: str
    inode: int
    # The hierarchy that `path` is in, and under v1 that of each controller.
    hierarchy: str
    v1_hierarchies: tuple[tuple[str, str], ...]

    @property
    def is_v2(self) -> bool:
        return not self.v1_hierarchies

    @property
    def qos_class(self) -> str:
        tier = _QOS_TIER.fullmatch(os.path.basename(os.path.dirname(self.path)))
        return "Guaranteed" if tier is None else "Burstable" if "burstable" in tier[0] else "BestEffort"

    def by_controller(self) -> list[tuple[str, str]]:
        hierarchies = self.v1_hierarchies or ((controller, self.hierarchy) for controller in _V1_CONTROLLERS)
        return [(controller, top + self.path.removeprefix(self.hierarchy)) for controller, top in hierarchies]


class CgroupReader:
    def __init__(self, root: Path, problems: Problems) -> None:
        self._root = root
        self._problems = problems
        self._kubepods: list[str] = []
        self._pods: dict[str, PodCgroup] = {}
        # As of the last read.
        self.pod_folders: dict[str, PodFolders] = {}
        self._hierarchy = ""
        self._v1_hierarchies: tuple[tuple[str, str], ...] = ()
        # Where pod cgroups come and go.
        self.folders: list[str] = []

    def read(self, *, thorough: bool, doubted: Collection[str] = ()) -> dict[str, PodCgroup] | None:
        """By UID. Unless `thorough` or `doubted`, a cgroup that had processes is taken to have them still."""
        try:
            if thorough or not self._pods or not all(map(os.path.isdir, self._kubepods)):
                self._kubepods = self._find_kubepods()
            pods: dict[str, PodCgroup] = {}
            previous, self.pod_folders = {} if thorough else self.pod_folders, {}
            for uid, entry in self._scan():
                known = self._pods.get(uid)
                is_current = known and known.has_processes and known.inode == entry.inode()
                if known is None or thorough or uid in doubted or not is_current:
                    known = PodCgroup(entry.inode(), _has_processes(entry.path))
                # After a change of cgroup driver, a pod can have an empty leftover too.
                if uid not in pods or known.has_processes:
                    pods[uid] = known
                    self.pod_folders[uid] = (is_current and previous.get(uid)) or self._folders_of(entry)
        except (OSError, ValueError) as error:
            self._pods, self.pod_folders = {}, {}
            self._problems.report_error(CGROUPS, getattr(error, "filename", None) or self._root, error)
            return None
        self._pods = pods
        if not self._kubepods:
            self._problems.report(CGROUPS, f"no kubepods cgroup below {self._root}")
            return None
        self._problems.clear(CGROUPS)
        return pods

    def tree_is_bare(self) -> bool:
        """Whether the host's tree has no place for pods, as opposed to our seeing only a container's part of it."""
        if self._kubepods:
            return False
        if os.path.exists(self._root / "cgroup.controllers"):
            return not os.path.exists(self._root / "cgroup.type")  # Every v2 cgroup has this but the real root.
        return os.path.exists(self._root / "cpuset/release_agent")  # Only a real v1 root has this.

    def _folders_of(self, entry: os.DirEntry[str]) -> PodFolders:
        return PodFolders(entry.path, entry.inode(), self._hierarchy, self._v1_hierarchies)

    def _find_kubepods(self) -> list[str]:
        self._kubepods = []
        present = {entry.name for entry in subfolders(self._root)}
        for hierarchy in (*(name for name in _V1_HIERARCHIES if name in present), ""):
            if found := list(_search(str(self._root / hierarchy), _MAX_ROOT_DEPTH)):
                self._hierarchy = str(self._root / hierarchy)
                self._v1_hierarchies = tuple(
                    (controller, str(self._root / next((name for name in names if name in present), names[0])))
                    for controller, names in (_V1_CONTROLLERS.items() if hierarchy else ())
                )
                return sorted(found)
        return []

    def _scan(self) -> Iterator[tuple[str, os.DirEntry[str]]]:
        self.folders = list(self._kubepods)
        for folder in self.folders:
            for entry in subfolders(folder):
                if uid := _pod_uid(entry.name):
                    yield uid, entry
                elif _QOS_TIER.fullmatch(entry.name):
                    self.folders.append(entry.path)


def _search(folder: str, depth: int) -> Iterator[str]:
    for entry in subfolders(folder):
        if _KUBEPODS.fullmatch(entry.name):
            yield entry.path
        elif depth > 1 and not _FOREIGN.fullmatch(entry.name):
            with suppress(FileNotFoundError, PermissionError):  # Other people's cgroups come and go.
                yield from _search(entry.path, depth - 1)


@lru_cache(maxsize=8192)
def _pod_uid(name: str) -> str | None:
    match = _POD.fullmatch(name)
    # A dash separates levels in a slice's name, so the UID's own are written as underscores.
    return match and (match["plain"] or match["slice"].replace("_", "-"))


def _has_processes(folder: str) -> bool:
    with suppress(OSError):
        return "populated 1" in read_text(f"{folder}/cgroup.events")
    # Cgroup v1 leaves out the processes of other PID namespaces, so a container's cgroup has to stand for them.
    try:
        return bool(subfolders(folder) or read_text(f"{folder}/cgroup.procs"))
    except OSError:
        return False
