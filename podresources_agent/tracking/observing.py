"""What one read says about one pod: the Sign that picks its next state."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from podresources_agent.model.pods import Allocation, ListedPod, TrackedPod
from podresources_agent.tracking.finished import CPU_RELEASE_SECONDS, FinishedPods
from podresources_agent.tracking.pod_level import with_pod_level
from podresources_agent.tracking.proofs import Proofs
from podresources_agent.tracking.records import Record, Records
from podresources_agent.tracking.relisting import KubeletPhase, KubeletState
from podresources_agent.tracking.states import AWAITED, Observation, Sign, UidMove, UidPhase

_NO_UID = "no UID is proven"
CGROUP_GONE = Observation(Sign.CGROUP_GONE, subject="the cgroup is gone")


class Observer:
    def __init__(self, now: float, records: Records, kubelet: KubeletState, timeout: float) -> None:
        self._now = now
        self._sightings = records.sightings
        self._records = records
        self._kubelet = kubelet
        self._admission_timeout = timeout
        self.proofs = Proofs(records, now - timeout)
        self._finished = FinishedPods(records, self.proofs, kubelet)

    def listed(self, judged: Collection[Record]) -> dict[Record, Observation]:
        """Observe those of the pods that kubelet lists, and note their UIDs in their records."""
        for record in judged:
            self._finished.update_memory(record)
            record.listed = next(iter(record.entries), None)
            if len(record.entries) > 1:
                record.listed = self.proofs.choose_entry(record.entries, record.state.published)
            record.uid = self.proofs.proven(record.listed, record.published_uid) if record.listed else ""
        observations = {}
        for record, has_finished in self._finished.among(judged).items():
            if record.published_uid and (record.uid or has_finished):
                self._sightings[record.published_uid].move(UidMove.DECIDED)
            if record.listed and has_finished:
                sign = Sign.FINISHED_FOR_GOOD if self._finished.can_retire(record, record.listed) else Sign.FINISHED
                observations[record] = Observation(sign, subject=_NO_UID)
            elif record.listed:
                observations[record] = self._living(record, record.listed)
        # The weaker proofs compare a pod with the others, so their results are noted only when all have been tried.
        for record, observation in observations.items():
            if observation.proposed:
                record.uid = observation.proposed.uid
        return observations

    def unlisted(self, record: Record, listed: Mapping[Record, Observation]) -> Observation:
        """Observe a pod that kubelet does not list. Kubelet's phase must be up to date with this read."""
        pod, phase = record.state.published, self._kubelet.phase
        if pod is None:
            # A cgroup whose pod a complete kubelet goes on omitting must not lend its UID to a namesake.
            strays = {s.uid for s in self._sightings.named(record.name) if s.cgroup and not s.ended}
            if strays and phase is not KubeletPhase.RELISTING:
                return Observation(Sign.STRAY_CGROUP, subject=strays, seconds=self._admission_timeout)
            return Observation(Sign.UNLISTED)
        if phase is KubeletPhase.COMPLETE or self._is_displaced(pod, listed):
            return Observation(Sign.UNLISTED)
        if pod.uid and self._sightings.cgroup_is_gone(pod.uid):
            return CGROUP_GONE if record.state.phase in AWAITED else Observation(Sign.UNLISTED)
        # In GRACE, kubelet may still add a pod without processes, which waits for a volume or is between two runs.
        if phase is KubeletPhase.GRACE and not pod.uid and not any(s.cgroup for s in self._kubelet.unexplained):
            return Observation(Sign.UNLISTED)
        if phase is KubeletPhase.GRACE and pod.uid and self._sightings[pod.uid].had_processes:
            return Observation(Sign.NOT_RELISTED, subject="the processes have ended", seconds=self._admission_timeout)
        return Observation(Sign.NOT_RELISTED)

    def _living(self, record: Record, listed: ListedPod) -> Observation:
        old, uid = record.state.published, record.uid
        if not uid and (old is None or (old.uid and self._sightings[old.uid].phase is not UidPhase.PRESUMED)):
            return Observation(Sign.UNPROVEN, subject=_NO_UID) if old else self._admitting(record, listed)
        # A pod is matched by elimination only once, at its timeout. A UID that appears later belongs to another pod.
        new = self._track(listed, uid or self.proofs.after_waiting(listed))
        if old is None or new == old:
            return Observation(Sign.CONFIRMED, old or new)
        if new.uid != old.uid:
            if new.uid in (self._sightings.evidence.log_directories or ()):
                return Observation(Sign.CONFIRMED, new)
            return Observation(Sign.CHANGED, new, new.uid)
        if new.assignment == old.assignment:
            return Observation(Sign.CONFIRMED, new)
        is_relisting = self._kubelet.phase is KubeletPhase.RELISTING
        if not old.uid or not (is_relisting or self._looks_like_an_end(old, new) or self._may_be_a_namesake(old, new)):
            return Observation(Sign.CHANGED, new, new.assignment)
        sign = Sign.REPLACED if self.proofs.is_succeeded(listed, old.uid) else Sign.DOUBTFUL
        return Observation(sign, new, new.assignment, doubt_seconds=self._admission_timeout)

    def _admitting(self, record: Record, listed: ListedPod) -> Observation:
        sign, seconds, proposed = Sign.UNPROVEN, self._admission_timeout, None
        if self._finished.may_be_releasing_cpus(record, listed):
            sign, seconds = Sign.ONLY_CPUS_LEFT, seconds + CPU_RELEASE_SECONDS
        if record.state.subject == _NO_UID and self._now >= record.state.since + seconds:
            proposed = self._track(listed, self.proofs.after_waiting(listed) or self.proofs.by_elimination(listed))
        return Observation(sign, proposed, _NO_UID, seconds)

    def _track(self, pod: ListedPod, uid: str) -> TrackedPod:
        """Add the UID, and with it what only the checkpoints show."""
        checkpoints = self._sightings.evidence.checkpoints
        pod = with_pod_level(pod, uid, checkpoints, self._records[pod.key].state.published)
        allocation, names = checkpoints.allocations.get(uid), pod.container_names
        others = (c.without(pod.items) for c in (allocation or Allocation()).containers if c.name not in names)
        unlisted = tuple([replace(container, memory=()) for container in others if container.items])
        return TrackedPod(pod.namespace, pod.name, pod.containers, pod.cpu_ids, pod.memory, uid, unlisted)

    def _looks_like_an_end(self, old: TrackedPod, new: TrackedPod) -> bool:
        """Whether the pod's processes have exited, or it would lose a whole part of its assignment."""
        sighting = self._sightings[old.uid]
        if sighting.had_processes and sighting.cgroup and not sighting.cgroup.has_processes:
            return True
        parts = (old.items, new.items), (old.cpu_ids, new.cpu_ids), (old.memory, new.memory)
        return any(had and not has for had, has in parts) or len(new.unlisted_containers) < len(old.unlisted_containers)

    def _may_be_a_namesake(self, old: TrackedPod, new: TrackedPod) -> bool:
        """Whether the checkpoints fail to show that the new assignment is the old UID's."""
        checkpoints = self._sightings.evidence.checkpoints
        if new.container_names != old.container_names or checkpoints.contradicts(old.uid, new):
            return True
        # Without the checkpoint of what has changed, nothing shows a namesake until kubelet has admitted it.
        is_recorded = old.uid in checkpoints.allocations or old.uid in checkpoints.admitted
        unchecked_items = any(not (is_recorded and checkpoints.is_current_for(item)) for item in old.items ^ new.items)
        unchecked_memory = old.pinned_memory != new.pinned_memory and not (is_recorded and checkpoints.has_memory)
        return unchecked_items or unchecked_memory or self.proofs.successor(new, old.uid) is not None

    def _is_displaced(self, pod: TrackedPod, listed: Mapping[Record, Observation]) -> bool:
        """Whether kubelet lists a living pod with one of this pod's CPUs or devices."""
        holders = (self._records[name] for name in self._records.listed.holders(pod.items))
        living = (other.listed for other in holders if other not in listed or listed[other].sign is not Sign.FINISHED)
        return any(other and not other.items.isdisjoint(pod.items) for other in living)
