"""Finished pods, which kubelets before 1.34 go on listing until they are deleted.

Like a pod that has not started yet, a finished one is listed and has no cgroup.
"""

from collections.abc import Collection

from podresources_agent.core.identity import Identity
from podresources_agent.core.model import Item, Pod, PodName
from podresources_agent.core.sightings import Sightings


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
        evidence = self._sightings.evidence
        namesakes = self._sightings.named(pod.key)
        if evidence.cgroups is None or not namesakes or any(sighting.cgroup for sighting in namesakes):
            return False
        if pod.items:
            # Kubelet takes a finished pod's CPUs and devices back, at the latest when another pod needs them.
            return any(item in held_by_living for item in pod.items)
        return pod.key in self._inherited and any(
            sighting.uid in evidence.ran_since_boot
            and (evidence.pod_folders is None or sighting.uid in evidence.pod_folders)
            and not identity.is_succeeded(pod, sighting.uid)
            for sighting in namesakes
        )
