"""Reads the paths and the IDs of the cgroups in a pod."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from podresources_agent.model.cgroups import Cgroup
from podresources_agent.sources.cgroups.pods import PodPlace
from podresources_agent.sources.files import subdirectories

# A container that runs systemd or Docker can make any number of cgroups.
_MOST_IDS = 64
_MOST_PARENTS = 2000
_SETTLE_SECONDS = 60


class ChildCgroups:
    """Keeps the cgroups that containers make and remove for themselves from causing an event each."""

    def __init__(self) -> None:
        # This maps the IDs of the children that were seen last, published or not, to the ID of the container's cgroup.
        self.parents: dict[int, int] = {}
        self._published: dict[str, tuple[dict[str, Cgroup], float]] = {}

    def settle(self, uid: str, cgroups: dict[str, Cgroup]) -> dict[str, Cgroup]:
        """Return the pod's cgroups to publish. A change of `other_ids` alone waits for a read a minute later."""
        for cgroup in cgroups.values():
            for child in cgroup.other_ids:
                self.parents.pop(child, None)
                self.parents[child] = cgroup.id
        while len(self.parents) > _MOST_PARENTS:
            del self.parents[next(iter(self.parents))]
        old, due_at = self._published.get(uid, ({}, 0.0))
        if cgroups == old or (time.monotonic() < due_at and _childless(cgroups) == _childless(old)):
            return old
        self._published[uid] = cgroups, time.monotonic() + _SETTLE_SECONDS
        return cgroups

    def forget(self, uid: str) -> None:
        self._published.pop(uid, None)


def _childless(cgroups: dict[str, Cgroup]) -> list[Cgroup]:
    return [replace(each, other_ids=()) for each in cgroups.values()]


def read_cgroup(place: PodPlace, name: str, container: str, container_id: str) -> Cgroup | None:
    """`name` is a directory in the pod's cgroup. Return None if it has gone, or has no ID of either kind."""
    top = f"{place.path}/{name}"
    if not top.isprintable():
        return None
    if not place.is_v2:  # eBPF programs get IDs from the v2 hierarchy, so an inode here would be a wrong answer.
        return Cgroup(container, container_id, top.removeprefix(place.hierarchy)) if container_id else None
    if not (ids := dict(islice(_walk(top), _MOST_IDS))):
        return None
    # With crun, the processes run in a child.
    home = child if (child := f"{top}/container") in ids else top
    return Cgroup(
        container, container_id, home.removeprefix(place.hierarchy), ids.pop(home), tuple(sorted(ids.values()))
    )


def _walk(top: str) -> Iterator[tuple[str, int]]:
    """Yield each directory with its inode, which is the cgroup's ID. The upper levels come first."""
    paths = [top]
    for path in paths:
        with suppress(OSError):
            status = os.stat(path)
            yield path, status.st_ino
            if status.st_nlink != 2:  # A directory with two links has no subdirectories.
                paths += sorted(entry.path for entry in subdirectories(path))
