"""Pods that kubelet no longer lists, but whose processes still run.

After `kubectl delete --force`, kubelet gives a pod's CPUs and devices to the next pod at once. A process that hangs in
a driver cannot be killed, and keeps using them.
"""

from collections.abc import Callable, Collection, Container, Iterable
from dataclasses import dataclass

from podresources_agent.model.facts import Facts
from podresources_agent.model.pods import PodName
from podresources_agent.model.things import Lingerer


@dataclass(slots=True)
class _Leaver:
    """A pod cgroup that has processes, and that no published pod accounts for."""

    inode: int
    since: float
    # It is None if the node has no record of what the pod had.
    lingerer: Lingerer | None
    # This run of the agent saw kubelet release the pod. Otherwise it could be one that is not identified yet.
    was_published: bool
    is_confirmed: bool = False


class Lingering:
    def __init__(self, grace: float) -> None:
        self._grace = grace
        self._leavers: dict[str, _Leaver] = {}
        self._has_begun = False
        self.lingerers: tuple[Lingerer, ...] = ()
        self.deadline: float | None = None

    @property
    def uids(self) -> Collection[str]:
        """Each read must look whether these pods still have processes."""
        return self._leavers.keys()

    def update(
        self,
        now: float,
        ended: Iterable[Lingerer],
        published: Container[str],
        facts: Facts,
        recall: Callable[[str], Lingerer | None],
        may_be_listed: Callable[[PodName], bool],
    ) -> None:
        """`recall` says what a pod had that this run never published. Without cgroups, nothing changes."""
        cgroups, self.deadline = facts.pod_cgroups, None
        if cgroups is None:
            return
        for each in ended:
            if each.uid in cgroups:
                self._leavers[each.uid] = _Leaver(cgroups[each.uid].inode, now, each, was_published=True)
        for uid in facts.changed if self._has_begun else cgroups:
            if uid in cgroups and cgroups[uid].has_processes and uid not in published and uid not in self._leavers:
                self._leavers[uid] = _Leaver(cgroups[uid].inode, now, recall(uid), was_published=False)
        self._has_begun = True
        for uid, leaver in list(self._leavers.items()):
            if uid in published or cgroups.get(uid) != (leaver.inode, True):
                del self._leavers[uid]
            elif leaver.lingerer and leaver.lingerer.things and not leaver.is_confirmed:
                if now < (due := leaver.since + self._grace):
                    self.deadline = min(due, self.deadline or due)
                else:
                    leaver.is_confirmed = leaver.was_published or not may_be_listed(leaver.lingerer.pod)
        found = (each.lingerer for each in self._leavers.values() if each.is_confirmed and each.lingerer)
        self.lingerers = tuple(sorted(found, key=lambda each: each[:2]))
