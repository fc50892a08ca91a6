"""Finished pods, which kubelets before 1.34 go on listing until they are deleted.

Like a pod that has not started yet, a finished one is listed and has no cgroup.
"""

from collections.abc import Collection

from podresources_agent.core.identity import Identity
from podresources_agent.core.model import Item, Pod, PodName
from podresources_agent.core.sightings import Sightings

# Kubelet's default cpuManagerReconcilePeriod, after which a finished pod has lost its CPUs.
CPU_RELEASE_SECONDS = 10.0


class FinishedPods:
    def __init__(self, sightings: Sightings) -> None:
        self._sightings = sightings
        # Pods whose cgroup went while they were listed, as they were last published.
        self.seen: dict[PodName, Pod] = {}
        # Names listed since before we could tell what kubelet had just added.
        self._inherited: set[PodName] = set()

    def update(self, listed: Collection[PodName], was_complete: bool) -> None:
        if was_complete:
            self.seen = {name: pod for name, pod in self.seen.items() if name in listed}
            self._inherited.intersection_update(listed)
        else:
            self._inherited.update(listed)

    def includes(self, pod: Pod, identity: Identity, held_by_living: Collection[Item]) -> bool:
        """Whether this pod, for which no cgroup was found, has finished."""
        if last := self.seen.get(pod.key):
            same = pod.container_names == last.container_names and pod.items <= last.items
            return same and not identity.successor(pod, last.uid)
        if not pod.items:
            return bool(self._past_lives(pod, identity))
        # Kubelet takes a finished pod's CPUs and devices back, at the latest when another pod needs them.
        return bool(self._namesakes_without_cgroup(pod)) and any(item in held_by_living for item in pod.items)

    def may_be_releasing_cpus(self, pod: Pod, identity: Identity) -> bool:
        """Whether only its CPUs speak against its having finished. Its devices would be gone already."""
        checkpoints = self._sightings.evidence.checkpoints
        return any(
            all(isinstance(item, int) and checkpoints.confirms(uid, item) for item in pod.items)
            for uid in self._past_lives(pod, identity)
        )

    def _past_lives(self, pod: Pod, identity: Identity) -> list[str]:
        """The UIDs that ran under this name since boot, that kubelet still knows, and that nothing has succeeded."""
        evidence = self._sightings.evidence
        return [
            uid
            for uid in (self._namesakes_without_cgroup(pod) if pod.key in self._inherited else ())
            if uid in evidence.ran_since_boot
            and (evidence.pod_folders is None or uid in evidence.pod_folders)
            and not identity.is_succeeded(pod, uid)
        ]

    def _namesakes_without_cgroup(self, pod: Pod) -> list[str]:
        """All the UIDs with this name, provided that none of them has a cgroup."""
        uids = [sighting.uid for sighting in self._sightings.named(pod.key)]
        return uids if all(map(self._sightings.cgroup_is_gone, uids)) else []
