"""What has been seen of each pod UID over time. One read cannot say which of two pods came first, but many can."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from podresources_agent.model.api_pod import ApiPod
from podresources_agent.model.evidence import Evidence, PodCgroup, apply_changes
from podresources_agent.model.pods import PodName
from podresources_agent.tracking.ledger import Ledger
from podresources_agent.tracking.states import UidMove, UidPhase

_STATIC_UID = re.compile(r"[0-9a-f]{32}")


@dataclass(slots=True, eq=False)
class Sighting:
    """The `..._read` fields are the serial numbers of reads, which put sightings in order."""

    uid: str
    first_read: int
    phase: UidPhase = UidPhase.CURRENT
    # The last known cgroup is kept while cgroups are unreadable.
    cgroup: PodCgroup | None = None
    cgroup_read: int = 0
    had_processes: bool = False
    name: PodName | None = None
    name_read: int = 0
    # The API server can be ahead of the node, so the name that it gives is kept apart.
    api_name: PodName | None = None
    # The time is known only if we saw the log directory appear, which rules out a leftover.
    log_directory_made_at: float | None = None

    def move(self, move: UidMove) -> None:
        sources, target = move.value
        self.phase = target if self.phase in sources else self.phase

    @property
    def ended(self) -> bool:
        return self.phase in (UidPhase.LEFT, UidPhase.REPLACED)

    @property
    def is_static(self) -> bool:
        """Kubelet gives a static pod a hash for a UID, unless the manifest has a UID."""
        return _STATIC_UID.fullmatch(self.uid) is not None


class Sightings:
    def __init__(self) -> None:
        self.evidence = Evidence()
        self.read = 0
        self.nameless: dict[str, Sighting] = {}
        # These nameless UIDs have a cgroup, an allocation or an unfinished pod in the API, so they may be running.
        self.leads: dict[str, Sighting] = {}
        self._by_uid: dict[str, Sighting] = {}
        self._names, self._api_names = Ledger[str, PodName](), Ledger[str, PodName]()
        # No source has these UIDs any more.
        self._unsourced: set[str] = set()

    def __getitem__(self, uid: str) -> Sighting:
        return self._by_uid[uid]

    def __iter__(self) -> Iterator[Sighting]:
        return iter(self._by_uid.values())

    def named(self, name: PodName) -> list[Sighting]:
        return [self._by_uid[uid] for uid in self._names.by_item.get(name, ())]

    def api_pods(self, name: PodName) -> list[ApiPod]:
        return [pod for uid in self._api_names.by_item.get(name, ()) if (pod := self.evidence.api_pods.get(uid))]

    def unfinished_name(self, uid: str) -> PodName | None:
        """A finished pod's cgroup can outlast its devices. A static pod can run again before its mirror says so."""
        api_pod = self.evidence.api_pods.get(uid)
        return None if api_pod and api_pod.finished and not api_pod.is_static else self[uid].api_name

    def cgroup_is_gone(self, uid: str) -> bool:
        return self.evidence.cgroups is not None and not (self[uid].cgroup or self[uid].phase is UidPhase.EARLY)

    def all_gone(self, name: PodName) -> bool:
        """Whether there are UIDs with this name, and none of them has a cgroup."""
        return name in self._names.by_item and all(map(self.cgroup_is_gone, self._names.by_item[name]))

    def update(self, now: float, evidence: Evidence, in_use: dict[str, tuple[PodName, ...]]) -> set[PodName]:
        """Take in one read, and return the names that it touches. A UID is not forgotten while a name uses it."""
        self.read += 1
        made_at = None if self.evidence.log_directories is None else now
        self.evidence = evidence
        touched: set[PodName | None] = set()
        for uid in evidence.changed:
            if (sighting := self._by_uid.get(uid)) is None:
                sighting = self._by_uid[uid] = self.nameless[uid] = Sighting(uid, self.read)
            touched.update((sighting.name, sighting.api_name), in_use.get(uid, ()))
            self._see(sighting, made_at)
            touched.update((sighting.name, sighting.api_name))
        for uid in self._unsourced.difference(in_use):
            self._unsourced.remove(uid)
            touched.add(self[uid].name)
            self._name(self._by_uid.pop(uid), None)
        return {name for name in touched if name}

    def bind(self, name: PodName, uid: str) -> None:
        """Note that the pod listed as `name` has this UID, and so is none of its namesakes."""
        for namesake in self.named(name):
            namesake.move(UidMove.SUCCEEDED)
        sighting = self[uid]
        is_early = self.evidence.cgroups is not None and sighting.cgroup is None
        sighting.move(UidMove.PUBLISHED_EARLY if is_early else UidMove.PUBLISHED)
        if sighting.name is None:
            self._name(sighting, name)

    def _see(self, sighting: Sighting, made_at: float | None) -> None:
        evidence, uid = self.evidence, sighting.uid
        if evidence.cgroups is not None:
            cgroup = evidence.cgroups.get(uid)
            if cgroup and (sighting.cgroup is None or sighting.cgroup.inode != cgroup.inode):
                # A new cgroup is a new life, because a static pod comes back under its old UID.
                sighting.cgroup_read, sighting.had_processes = self.read, False
                sighting.move(UidMove.NEW_CGROUP)
            sighting.cgroup = cgroup
            sighting.had_processes |= bool(cgroup and cgroup.has_processes)

        if (name := (evidence.log_directories or {}).get(uid)) and name != sighting.name:
            self._name(sighting, name)
            sighting.log_directory_made_at = made_at

        api_pod, checkpoints = evidence.api_pods.get(uid), evidence.checkpoints
        sighting.api_name = PodName(api_pod.namespace, api_pod.name) if api_pod else None
        self._api_names.put(uid, frozenset(filter(None, [sighting.api_name])))

        is_lead = sighting.cgroup or uid in checkpoints.allocations or self.unfinished_name(uid)
        apply_changes(self.leads, {uid: sighting if is_lead and not sighting.name else None})
        if sighting.cgroup or name or api_pod or uid in checkpoints.allocations or uid in checkpoints.admitted:
            self._unsourced.discard(uid)
        else:
            self._unsourced.add(uid)

    def _name(self, sighting: Sighting, name: PodName | None) -> None:
        """Index the UID under this name. With None, remove it from the indexes."""
        sighting.name, sighting.name_read = name, self.read
        self._names.put(sighting.uid, frozenset(filter(None, [name])))
        self.nameless.pop(sighting.uid, None)
        self.leads.pop(sighting.uid, None)
