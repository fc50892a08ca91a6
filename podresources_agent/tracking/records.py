"""All that is remembered under each pod name."""

from collections.abc import Iterator
from dataclasses import dataclass

from podresources_agent.model.evidence import apply_changes
from podresources_agent.model.pods import Item, ListedPod, PodName, TrackedPod
from podresources_agent.tracking.ledger import Ledger
from podresources_agent.tracking.sightings import Sightings
from podresources_agent.tracking.states import AWAITED, Phase, PodState, Sign, UidMove, UidPhase


@dataclass(slots=True, eq=False)
class Record:
    name: PodName
    state: PodState = PodState()  # noqa: RUF009 (It is frozen.)
    # Kubelet's latest reply has these entries under the name, and `listed` is the one that counts.
    entries: tuple[ListedPod, ...] = ()
    listed: ListedPod | None = None
    listed_since_read: int = 0
    # The latest read gave the listed pod this UID.
    uid: str = ""
    # The pod was published like this when its cgroup went, although kubelet went on listing it.
    ended_as: TrackedPod | None = None
    ended_read: int = 0
    # The API server said that the pod with this UID had finished. An outage does not erase the report.
    reported_uid: str = ""

    @property
    def published_uid(self) -> str:
        return self.state.published.uid if self.state.published else ""

    @property
    def uids(self) -> frozenset[str]:
        return frozenset((self.published_uid, self.ended_as.uid if self.ended_as else "", self.reported_uid)) - {""}

    @property
    def unfinished(self) -> ListedPod | None:
        return None if self.state.phase in (Phase.FINISHING, Phase.FINISHED, Phase.RETIRED) else self.listed


class Records:
    def __init__(self) -> None:
        self.sightings = Sightings()
        self._by_name: dict[PodName, Record] = {}
        self.uids = Ledger[PodName, str]()
        self.listed = Ledger[PodName, Item]()
        self.published = Ledger[PodName, Item]()
        # The unsettled pods can be moved by what happens to others. The rest move only when there is news of them.
        self.unsettled: dict[PodName, Record] = {}
        self.retired: dict[PodName, Record] = {}

    def __iter__(self) -> Iterator[Record]:
        return iter(self._by_name.values())

    def __getitem__(self, name: PodName) -> Record:
        """A name without a record is ABSENT. Changes to its record count once it is saved."""
        return self._by_name.get(name) or Record(name)

    def move(self, record: Record, state: PodState, sign: Sign) -> None:
        """Enter the state, and note what the move says about the pod's UIDs."""
        sightings, old_state, uid = self.sightings, record.state, record.published_uid
        record.state = state
        if record.published_uid not in ("", uid):
            sightings.bind(record.name, record.published_uid)
            record.ended_as = None
        elif state.phase is Phase.ABSENT and sign is Sign.STRAY_CGROUP:
            for sighting in sightings.named(record.name):
                if sighting.cgroup:
                    sighting.move(UidMove.UNLISTED)
        elif state.phase is Phase.ABSENT and uid:
            if sign is Sign.REPLACED:
                sightings[uid].move(UidMove.SUCCEEDED)
            elif not record.listed and old_state.phase not in AWAITED:
                sightings[uid].move(UidMove.UNLISTED)
            elif record.listed and sightings.cgroup_is_gone(uid):
                record.ended_as, record.ended_read = old_state.published, sightings.read
        self.save(record)

    def save(self, record: Record) -> None:
        name, phase, uid = record.name, record.state.phase, record.published_uid
        self.uids.put(name, uids := record.uids)
        self.published.put(name, record.state.items)
        is_gone = phase is Phase.ABSENT and not record.entries
        apply_changes(self._by_name, {name: None if is_gone and not uids else record})
        is_proven = phase is Phase.PUBLISHED and uid and self.sightings[uid].phase is not UidPhase.PRESUMED
        is_settled = is_gone or (len(record.entries) == 1 and (is_proven or phase is Phase.RETIRED))
        apply_changes(self.unsettled, {name: None if is_settled else record})
        apply_changes(self.retired, {name: record if phase is Phase.RETIRED else None})
