"""Reads /proc/PID/cgroup, which tells whose a process is.

The kernel writes each path relative to the reader's cgroup namespace. From inside a pod, another pod is at a path such
as "/../../podUID/ID", without the ancestors that the two have in common.
"""

import re
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

from podresources_agent.model.cgroups import CONTAINER_CGROUP, POD_CGROUP
from podresources_agent.model.text import printable
from podresources_agent.procfs.stat import read_stat

_UNIT = re.compile(r".+\.(service|scope|mount|socket|swap)")


class Membership(NamedTuple):
    pod_uid: str = ""
    container_id: str = ""
    unit: str = ""

    def lookups(self) -> list[dict[str, Any]]:
        """Return the fields of each GetRequest to try, in turn.

        The UID finds what the container ID cannot, such as CRI-O's conmon or a container that the agent has not seen.
        """
        keys = {"container_id": self.container_id, "uid": self.pod_uid}
        return [{field: value} for field, value in keys.items() if value]


def sees_node(proc_root: Path) -> bool:
    """Whether this procfs shows all of the node's processes. One that hides others' processes hides PIDs 1 and 2."""
    # Kernel threads are only in the machine's own PID namespace.
    if (second := read_stat(f"{proc_root}/2")) and second.is_kernel:
        return True
    # A node that is a container, as in kind, has none. Its PID 1 is outside our pod, while that of a pod's own
    # namespace is in our container or in one beside it.
    ours = _paths(f"{proc_root}/self")
    for hierarchy, init in _paths(f"{proc_root}/1").items():
        own = ours.get(hierarchy, [])
        shared = _shared_levels(own, init)
        levels_up = len(own) - shared + init.count("..")
        if levels_up > 1 and not any(map(CONTAINER_CGROUP.fullmatch, init[shared:])):
            return True
    return False


class Memberships:
    def __init__(self, proc_root: Path) -> None:
        self._init = _paths(f"{proc_root}/1")

    def of(self, task: str) -> Membership:
        """`task` is the directory of a process or a thread."""
        found = Membership()
        for hierarchy, path in _paths(task).items():
            # A node that is a container may be inside another cluster's pod, which is above its PID 1 too.
            membership = _parse(path[_shared_levels(path[:-1], self._init.get(hierarchy, [])) :])
            if membership.pod_uid:
                return membership
            # Under v1, only systemd's own hierarchy is sure to have every unit.
            if any(membership) and (hierarchy == "name=systemd" or not any(found)):
                found = membership
        return found


def is_in_own_cgroup(task: str) -> bool:
    """Whether the task is at or below the root of the reader's cgroup namespace, in the v2 hierarchy."""
    return ".." not in _paths(task).get("", [".."])


def parse_path(path: str) -> Membership:
    """Return whose a cgroup is. Unlike a process's path, this one may end at the pod's cgroup."""
    return _parse(_levels(path), may_end_at_pod=True)


def _paths(task: str) -> dict[str, list[str]]:
    try:
        lines = Path(task, "cgroup").read_bytes().decode(errors="backslashreplace").split("\n")
    except OSError:
        return {}
    rows = (line.split(":", 2) for line in lines)
    return {row[1]: _levels(row[2]) for row in rows if len(row) == 3}


def _levels(path: str) -> list[str]:
    # A runtime that does not use kubelet's systemd driver makes one directory named "SLICE:cri-containerd:ID".
    # The kernel adds the suffix for a zombie whose cgroup has been removed.
    return re.findall("[^/:]+", path.removesuffix(" (deleted)"))


def _shared_levels(one: list[str], other: list[str]) -> int:
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))))


def _parse(path: list[str], *, may_end_at_pod: bool = False) -> Membership:
    """The outermost pod, container and unit count, since each may have cgroups of its own below it."""
    container = unit = ""
    for level, name in enumerate(path):
        if _UNIT.fullmatch(name):  # A unit such as podman.service has a name like a pod's.
            unit = unit or printable(name)
        elif not container and (pod := POD_CGROUP.fullmatch(name)):
            below = next(filter(None, map(CONTAINER_CGROUP.fullmatch, path[level + 1 :])), None)
            if below or pod["slice"] or (may_end_at_pod and name == path[-1]) or path[-1].startswith("crio-conmon-"):
                return Membership(pod["plain"] or pod["slice"].replace("_", "-"), below[1] if below else "")
        if not container and (match := CONTAINER_CGROUP.fullmatch(name)):
            container = match[1]
    return Membership("", container, unit)
