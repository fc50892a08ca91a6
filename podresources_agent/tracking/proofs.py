"""Which UID a listed pod has. Kubelet's reply has only names, and most of the node's files have only UIDs.

A log directory, a checkpoint entry or the API server makes a UID a candidate. Files outlive their pods and the API
server can be ahead of kubelet, so a candidate counts only while it has a pod cgroup. Where the evidence fits two pods
or two UIDs, there is no answer.
"""

from collections.abc import Collection

from podresources_agent.model.pods import Allocation, ListedPod, PodName, TrackedPod
from podresources_agent.tracking.records import Records
from podresources_agent.tracking.sightings import Sighting
from podresources_agent.tracking.states import UidPhase


class Proofs:
    """The questions that can be asked of one read."""

    def __init__(self, records: Records, fresh_after: float) -> None:
        self._sightings = records.sightings
        self._records = records
        self._fresh_after = fresh_after
        self._evidence = records.sightings.evidence
        self._checkpoints = records.sightings.evidence.checkpoints
        # These UIDs have no log directory, but a checkpoint or the API server suggests a name for them.
        self.suggested: dict[PodName, list[Sighting]] = {}
        for sighting in self._sightings.leads.values():
            if name := self._only_claimant(sighting.uid) or self._sightings.unfinished_name(sighting.uid):
                self.suggested.setdefault(name, []).append(sighting)

    def candidates(self, pod: ListedPod, current: str) -> list[Sighting]:
        sightings = (*self._sightings.named(pod.key), *self.suggested.get(pod.key, ()))
        return [each for each in sightings if not each.ended and self._is_alive(each, current)]

    def proven(self, pod: ListedPod, current: str) -> str:
        """The UID that can be published at once, or "". `current` is the one published so far."""
        uid = self._newest(pod, self.candidates(pod, current), current)
        is_doubtful = uid and uid != current and (self._checkpoints.contradicts(uid, pod) or self.successor(pod, uid))
        return "" if is_doubtful else uid

    def after_waiting(self, pod: ListedPod) -> str:
        """The UID by evidence that holds only once a pod has been listed for long enough to be admitted, or ""."""
        lasting = (each for each in self._sightings.named(pod.key) if self._has_lasted(pod, each))
        return self._newest(pod, [each for each in lasting if not self.is_succeeded(pod, each.uid)], "")

    def by_elimination(self, pod: ListedPod) -> str:
        """The only nameless UID that resembles this pod, if no other pod could have it. This is the weakest proof."""
        alike = [each for each in self._sightings.nameless.values() if self._resembles(pod, each)]
        # Kubelet lists a pod before it writes anything about it.
        if len(alike) != 1 or alike[0].first_read < self._records[pod.key].listed_since_read:
            return ""
        match = alike[0]
        # When a static pod's manifest is edited, kubelet admits the new pod at once but makes its cgroup only
        # some ten seconds after the old one has ended.
        is_edit = match.is_static and any(namesake.is_static for namesake in self._sightings.named(pod.key))
        if self._evidence.cgroups is None or not (match.cgroup or is_edit):
            return ""
        others = ((r.listed, r.uid) for r in self._records if r.listed and r.name != pod.key)
        rivals = ((other, uid) for other, uid in others if self._resembles(other, match))
        return "" if any(not uid or self.successor(other, uid) for other, uid in rivals) else match.uid

    def successor(self, pod: ListedPod, uid: str) -> Sighting | None:
        """A pod without a log directory that is not older than `uid`, and that the checkpoints fit better."""
        checkpoints, since = self._checkpoints, self._sightings[uid].first_read
        unconfirmed = pod.items - checkpoints.items_of(uid)

        def fits_better(other: str) -> bool:
            allocation = checkpoints.allocations.get(other)
            if unconfirmed and allocation and not unconfirmed.isdisjoint(allocation.shared_with(pod)):
                return True
            return uid not in checkpoints.admitted and self._was_admitted_as(pod, other)

        if not unconfirmed and uid in checkpoints.admitted:
            return None
        rivals = (s for s in self._sightings.nameless.values() if s.first_read >= since and s.uid != uid)
        return max((s for s in rivals if fits_better(s.uid)), key=lambda s: s.first_read, default=None)

    def is_succeeded(self, pod: ListedPod, uid: str) -> bool:
        """Whether a successor appeared after `uid` did, which rules out that the successor is a leftover."""
        successor = self.successor(pod, uid)
        return successor is not None and successor.first_read > self._sightings[uid].first_read

    def choose_entry(self, entries: Collection[ListedPod], published: TrackedPod | None) -> ListedPod:
        """Of the entries with one name, the one that a living pod's checkpoints fit, or else the published one."""
        living = [a for uid, a in self._checkpoints.allocations.items() if not self._sightings.cgroup_is_gone(uid)]

        def rank(entry: ListedPod) -> tuple[int, bool, str]:
            confirmed = {item for allocation in living for item in allocation.shared_with(entry)}
            return len(confirmed), published is not None and entry.containers == published.containers, repr(entry)

        return max(entries, key=rank)

    def _only_claimant(self, uid: str) -> PodName | None:
        """The pod that is listed with this UID's CPUs or devices, if there is just one."""
        if (allocation := self._checkpoints.allocations.get(uid)) is None:
            return None
        holders = (self._records[name] for name in self._records.listed.holders(allocation.items))
        claimants = [record for record in holders if any(map(allocation.shared_with, record.entries))]
        # An older kubelet can still list a finished pod with what this one has now.
        claimants = [r for r in claimants if not r.ended_as and not self._sightings.all_gone(r.name)] or claimants
        if len(claimants) != 1:
            return None
        # If the pod's other items are in an unreadable checkpoint, they may belong to a successor of this UID.
        rest = (item for entry in claimants[0].entries for item in entry.items - allocation.items)
        return claimants[0].name if all(map(self._checkpoints.is_current_for, rest)) else None

    def _is_alive(self, sighting: Sighting, current: str) -> bool:
        if self._evidence.cgroups is not None:
            return not self._sightings.cgroup_is_gone(sighting.uid)
        # Kubelet reports on a pod and makes its log directory only after admission, so those can stand in for cgroups.
        api_pod = self._evidence.api_pods.get(sighting.uid)
        if api_pod and api_pod.acknowledged and not api_pod.finished:
            return True
        made_at = sighting.log_directory_made_at
        return sighting.uid == current or (made_at is not None and made_at >= self._fresh_after)

    def _has_lasted(self, pod: ListedPod, sighting: Sighting) -> bool:
        if sighting.phase is UidPhase.REPLACED:
            return False
        if self._evidence.cgroups is None:
            # By now a namesake's admission would have rewritten the checkpoints, and pods/<uid> would be gone.
            is_recorded = not pod.items.isdisjoint(self._checkpoints.items_of(sighting.uid))
            return is_recorded or sighting.uid in (self._evidence.pod_directories or ())
        if sighting.cgroup is None or sighting.phase is not UidPhase.LEFT:
            return sighting.cgroup is not None
        # The pod left kubelet's reply and its name is back. Any newer cgroup might be a namesake's.
        newer = any(s.cgroup and s.cgroup_read > sighting.cgroup_read for s in self._sightings.leads.values())
        return sighting.cgroup.has_processes and not newer

    def _newest(self, pod: ListedPod, candidates: list[Sighting], current: str) -> str:
        """Of pods with the same name, kubelet lists the one that came last."""
        if len(candidates) < 2:
            return candidates[0].uid if candidates else ""
        ranks = {
            s.uid: (
                s.cgroup_read if self._evidence.cgroups is not None else s.first_read,
                len(pod.items & self._checkpoints.items_of(s.uid)),
                s.uid in self._checkpoints.admitted,
                s.name_read,
            )
            for s in candidates
        }
        best = [uid for uid, rank in ranks.items() if rank == max(ranks.values())]
        return current if current in best else best[0] if len(best) == 1 else ""

    def _was_admitted_as(self, pod: ListedPod, uid: str) -> bool:
        names = self._checkpoints.admitted.get(uid)
        return names is not None and pod.container_names <= names

    def _resembles(self, pod: ListedPod, sighting: Sighting) -> bool:
        if sighting.api_name not in (None, pod.key):
            return False
        allocation = self._checkpoints.allocations.get(sighting.uid) or Allocation()
        listed = {container.name: container for container in pod.containers}
        pairs = [(recorded, listed[recorded.name]) for recorded in allocation.containers if recorded.name in listed]
        claims = {(claim.namespace, claim.name) for container in pod.containers for claim in container.claims}
        # A container in the pod's shared pool is recorded with that pool, which kubelet 1.37 lists only for the pod.
        if not (
            all(recorded.items <= shown.items.union(pod.cpu_ids) for recorded, shown in pairs)
            and (pod.memory or all({*recorded.memory} <= {*shown.memory} for recorded, shown in pairs))
            and pod.memory in ((), allocation.memory)
            and all((claim.namespace, claim.name) in claims for claim in allocation.claims)
        ):
            return False
        if sighting.uid in self._checkpoints.admitted:
            return self._was_admitted_as(pod, sighting.uid)
        return bool(allocation.claims) or any(recorded.items or recorded.memory for recorded, _ in pairs)
