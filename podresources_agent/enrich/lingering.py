"""Pods that kubelet no longer lists, but whose processes still run.

After `kubectl delete --force`, kubelet gives a pod's CPUs and devices to the next pod at once. A process that hangs in
a driver cannot be killed, and keeps using them.
"""

from collections.abc import Callable, Collection, Container, Iterable
from dataclasses import dataclass

from podresources_agent.model.allotments import Lingerer
from podresources_agent.model.facts import Facts
from podresources_agent.model.pods import PodName


@dataclass(slots=True)
class _Leaver:
    """A pod cgroup that has processes, and that no published pod accounts for."""

    inode: int
    since: float
    lingerer: Lingerer | None
    # This run of the agent saw kubelet release the pod. Otherwise it could be one that is not identified yet.
    was_published: bool = False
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
        recall: Callable[[str], tuple[Lingerer | None, bool]],
        may_be_listed: Callable[[PodName], bool],
    ) -> None:
        """For a pod that this run never published, `recall` says what it had and whether it is known to linger.

        While cgroups are unreadable, no pod begins to linger, and one ends only by being published again.
        """
        cgroups, self.deadline = facts.pod_cgroups or {}, None
        for each in (each for each in ended if each.uid in cgroups):
            self._leavers[each.uid] = _Leaver(cgroups[each.uid].inode, now, each, was_published=True)
        for uid in facts.changed if self._has_begun else cgroups:
            if uid in cgroups and cgroups[uid].has_processes and uid not in published and uid not in self._leavers:
                lingerer, is_known = recall(uid)
                self._leavers[uid] = _Leaver(cgroups[uid].inode, now, lingerer, is_confirmed=is_known)
        self._has_begun = True
        for uid, leaver in list(self._leavers.items()):
            if uid in published or (facts.pod_cgroups is not None and cgroups.get(uid) != (leaver.inode, True)):
                del self._leavers[uid]
            elif cgroups and leaver.lingerer and leaver.lingerer.allotments and not leaver.is_confirmed:
                if now < (due := leaver.since + self._grace):
                    self.deadline = min(due, self.deadline or due)
                else:
                    leaver.is_confirmed = leaver.was_published or not may_be_listed(leaver.lingerer.pod)
        found = (each.lingerer for each in self._leavers.values() if each.is_confirmed and each.lingerer)
        self.lingerers = tuple(sorted(found, key=lambda each: each[:2]))
