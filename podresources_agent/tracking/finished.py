"""Finished pods, which kubelets before 1.34 go on listing until they are deleted.

Like a pod that has not started yet, a finished one is listed and has no cgroup.
"""

from collections.abc import Collection

from podresources_agent.model.pods import ListedPod
from podresources_agent.tracking.proofs import Proofs
from podresources_agent.tracking.records import Record, Records
from podresources_agent.tracking.relisting import KubeletPhase, KubeletState

# This is kubelet's default cpuManagerReconcilePeriod, after which a finished pod has lost its CPUs.
CPU_RELEASE_SECONDS = 10.0


class FinishedPods:
    """The questions that can be asked of one read, once the UIDs that are proven at once are in the records."""

    def __init__(self, records: Records, proofs: Proofs, kubelet: KubeletState) -> None:
        self._sightings = records.sightings
        self._evidence = records.sightings.evidence
        self._records = records
        self._proofs = proofs
        self._kubelet = kubelet

    def among(self, judged: Collection[Record]) -> dict[Record, bool]:
        """Say whether each of the pods has finished. The result also has the retired pods that are in doubt again.

        `judged` must have every listed pod that lacks a UID or has just got one, except for the retired.
        """
        finished = {r: bool(r.listed and not r.uid and self._has_finished(r, r.listed)) for r in judged}
        unidentified = [record for record in judged if record.listed and not record.uid and not finished[record]]
        # A cgroup that no other pod can account for means that a namesake has taken the place of a finished pod.
        claimed = {record.uid for record in judged}
        spare = [s for s in self._sightings.leads.values() if s.cgroup and s.uid not in claimed]
        if len(spare) > len(unidentified):
            suspects = {*judged, *self._records.retired.values()}
            finished |= dict.fromkeys(self._possibly_replaced(suspects, max(s.cgroup_read for s in spare)), False)
        return finished

    def update_memory(self, record: Record) -> None:
        if pods := self._sightings.api_pods(record.name):
            record.reported_uid = min(pod.uid if pod.finished else "" for pod in pods)
        # While kubelet is still adding its pods, a pod's absence does not mean that it was deleted.
        if self._kubelet.phase is KubeletPhase.COMPLETE and not record.entries:
            record.ended_as, record.reported_uid = None, ""

    def can_retire(self, record: Record, pod: ListedPod) -> bool:
        """Whether the finding that this pod has finished rests on its own UIDs alone."""
        # A kubelet that is still starting may keep its cgroups in a tree that we have yet to find.
        if self._kubelet.phase is not KubeletPhase.COMPLETE or pod.items or self._proofs.candidates(pod, ""):
            return False
        # If kubelet records admissions but not this pod's, any newly admitted UID could be its successor. Such a pod,
        # for example one that kubelet 1.33 rejected, is judged again at every change on the node.
        uids = record.uids.union(sighting.uid for sighting in self._sightings.named(pod.key))
        return not self._evidence.checkpoints.admitted or uids <= self._evidence.checkpoints.admitted.keys()

    def may_be_releasing_cpus(self, record: Record, pod: ListedPod) -> bool:
        """Whether the pod would count as finished but for its CPUs. Kubelet takes devices back at once."""
        if not pod.items or any(container.devices for container in pod.containers):
            return False
        return any(pod.items <= self._evidence.checkpoints.items_of(uid) for uid in self._past_lives(record, pod))

    def _possibly_replaced(self, records: Collection[Record], before_read: int) -> list[Record]:
        uids = {record: record.ended_as.uid for record in records if record.ended_as and record.listed}
        older = [record for record, uid in uids.items() if self._sightings[uid].cgroup_read < before_read]
        if (known := self._evidence.pod_directories) is None:
            return sorted(older, key=lambda record: (record.ended_read, record.name))[-1:]
        return [record for record in older if uids[record] not in known]

    def _has_finished(self, record: Record, pod: ListedPod) -> bool:
        if last := record.ended_as:
            is_same = pod.container_names == last.container_names and pod.items <= last.items
            return is_same and not self._proofs.successor(pod, last.uid)
        # The API server can lag behind a namesake, whose CPUs and devices would then pass for free.
        uid = record.reported_uid
        if uid and pod.items <= self._evidence.checkpoints.items_of(uid) and not self._proofs.is_succeeded(pod, uid):
            return True
        if not pod.items:
            return bool(self._past_lives(record, pod))
        # Kubelet takes a finished pod's CPUs and devices back, at the latest when another pod needs them.
        others = (self._records[name] for name in self._records.listed.holders(pod.items))
        return self._sightings.all_gone(pod.key) and any(
            other.uid and other.listed and not other.listed.items.isdisjoint(pod.items) for other in others
        )

    def _past_lives(self, record: Record, pod: ListedPod) -> list[str]:
        """The UIDs that ran under this name since boot, that kubelet still knows, and that nothing has succeeded."""
        evidence = self._evidence
        # A pod that a complete kubelet has added is new, whatever ran under its name before.
        is_new = record.listed_since_read > self._kubelet.completed_read
        # Where no pod at all has a cgroup, kubelet may simply not be making any.
        if not evidence.cgroups or is_new or not self._sightings.all_gone(pod.key):
            return []
        uids = [sighting.uid for sighting in self._sightings.named(pod.key) if sighting.uid in evidence.ran_since_boot]
        known = uids if evidence.pod_directories is None else evidence.pod_directories
        return [uid for uid in uids if uid in known and not self._proofs.is_succeeded(pod, uid)]
