"""Kubelet's own state. After a restart it lists nothing, then static pods, then the rest, and never says so.

A failed read does not change the phase. It only makes the answers stale until the next reply.
"""

import math
from enum import Enum, auto

from podresources_agent.model.pods import PodName
from podresources_agent.tracking.records import Records
from podresources_agent.tracking.sightings import Sighting
from podresources_agent.tracking.states import AWAITED


class KubeletPhase(Enum):
    RELISTING = auto()  # Some pod cgroup that has processes belongs to no listed pod.
    GRACE = auto()  # Answers are no longer stale, but kubelet may still be adding pods that have no processes.
    COMPLETE = auto()


class KubeletState:
    def __init__(self, records: Records, grace: float, timeout: float, node_name: str) -> None:
        self._sightings = records.sightings
        self._records = records
        self._grace = grace
        self._admission_timeout = timeout
        self._static_suffix = f"-{node_name.lower()}"
        self.connection: int | None = None
        self.start_over(None)

    def start_over(self, connection: int | None) -> None:
        self.phase, self.completed_read = KubeletPhase.RELISTING, math.inf
        # These UIDs belong neither to a listed pod nor to one that we saw end.
        self.unexplained: list[Sighting] = []
        self._has_restarted = self.connection is not None
        self._knew_pods = any(record.state.published for record in self._records)
        self._has_api_pods = False
        self.grace_ends: float | None = None
        self.start_ends: float | None = None
        self.connection = connection

    def update(self, now: float) -> None:
        """Move on to the next phase if it is due. The records must have this read's UIDs already."""
        if self.phase is KubeletPhase.COMPLETE:
            return
        listed = {record.name: record.uid for record in self._records if record.listed}
        uids, has_cgroups = set(listed.values()), self._sightings.evidence.cgroups is not None
        self.unexplained = [s for s in self._sightings if not (s.ended or s.uid in uids or s.name in listed)]
        running = [s for s in self.unexplained if s.cgroup and s.cgroup.has_processes]
        self._has_api_pods = self._has_api_pods or not all(map(self._is_static, listed))
        # With the API server away, static pods are all that kubelet lists, for however long that takes.
        only_static = bool(listed and running) and all(sighting.is_static for sighting in running)
        is_timed = self._has_api_pods or only_static or not has_cgroups
        self.grace_ends = (self.grace_ends or now + self._grace) if is_timed else None

        if self.grace_ends is not None and now >= self.grace_ends:
            self.phase = KubeletPhase.COMPLETE
        elif self.phase is KubeletPhase.RELISTING:
            if not running if has_cgroups else self._seems_complete(now, bool(listed)):
                self.phase = KubeletPhase.GRACE if self._has_restarted else KubeletPhase.COMPLETE
            self._has_restarted = True
        if self.phase is KubeletPhase.COMPLETE:
            self.completed_read = self._sightings.read
            self.unexplained, self.grace_ends, self.start_ends = [], None, None

    def _seems_complete(self, now: float, lists_pods: bool) -> bool:
        """Judge by time limits and by the pods that we knew, because pod cgroups cannot be read."""
        start_ends, self.start_ends = self.start_ends, None
        if any(record.state.phase in AWAITED and not record.listed for record in self._records.unsettled.values()):
            return False
        if self._knew_pods or (not lists_pods and self._sightings.evidence.cgroup_tree_is_bare):
            return True
        if not self._has_api_pods and any(sighting.name for sighting in self.unexplained):
            return False
        self.start_ends = start_ends or now + self._admission_timeout
        return now >= self.start_ends

    def _is_static(self, name: PodName) -> bool:
        """Kubelet ends a static pod's name with the node's."""
        return name.name.endswith(self._static_suffix) or any(s.is_static for s in self._sightings.named(name))
