"""Moves the pods that a read touches through their states (see states.py), and reports which of them changed.

A pod is dirty if kubelet's entry for it changed, if a source has news of a UID that has or might have its name, or if
it is unsettled and anything at all happened. Only dirty pods are judged, so a read costs what it changes.
"""

from dataclasses import replace

from podresources_agent.model.evidence import Evidence, Listing, apply_changes
from podresources_agent.model.facts import Tracking
from podresources_agent.model.pods import PodName, TrackedPod, union
from podresources_agent.tracking.conflicts import defer_acquisitions, settle
from podresources_agent.tracking.held import HeldTotal
from podresources_agent.tracking.observing import CGROUP_GONE, Observer
from podresources_agent.tracking.records import Record, Records
from podresources_agent.tracking.relisting import KubeletPhase, KubeletState
from podresources_agent.tracking.states import CONFIRM_SECONDS, PENDING, Observation, Phase, Sign

# One transition can enable another, so a read is judged again until nothing moves. Any rest waits for another read.
_MAX_PASSES = 8


class PodTracker:
    def __init__(self, *, admission_timeout: float, restart_grace: float, node_name: str) -> None:
        self._admission_timeout = admission_timeout
        self._records = Records()
        self._kubelet = KubeletState(self._records, restart_grace, admission_timeout, node_name)
        self._held = HeldTotal(self._records)
        self._dirty: set[PodName] = set()
        # A UID without a name of its own was suggested for these pods in the last pass.
        self._suggested: set[PodName] = set()
        # These are the published pods once conflicts are settled, and the names of those that lost one.
        self._served: dict[PodName, TrackedPod] = {}
        self._flagged: set[PodName] = set()
        self._last, self._was_answered, self._visibility = Tracking(), False, _visibility(Evidence())

    def step(self, now: float, evidence: Evidence, listing: Listing | None) -> Tracking:
        """Take in one read. The cgroups must have been read before `listing`, which is None if kubelet failed."""
        self._dirty |= self._records.sightings.update(now, evidence, self._records.uids.by_item)
        before, self._visibility = self._visibility, _visibility(evidence)
        if before != self._visibility:
            self.mark_all_dirty()
        if listing:
            self._take_in(now, listing)
        is_due = self._last.deadline is not None and now >= self._last.deadline
        if not (self._dirty or evidence.changed or is_due) and self._was_answered == bool(listing):
            return self._last

        judged = self._judge(now) if listing else self._judge_without_kubelet(now)
        kubelet, is_complete = self._kubelet, self._kubelet.phase is not KubeletPhase.RELISTING
        states = {name: record.state for name, record in self._records.unsettled.items()}
        pending = {name: state.deadline or 0.0 for name, state in states.items() if state.phase in PENDING}
        unjudged = self._dirty if listing else set()
        retry_at = now + CONFIRM_SECONDS if unjudged else None
        deadlines = (retry_at, kubelet.grace_ends, kubelet.start_ends, *(state.deadline for state in states.values()))
        self._was_answered = bool(listing)
        self._last = Tracking(
            complete=is_complete and bool(listing),
            pending=frozenset(pending).union(unjudged),
            pending_until=max(pending.values(), default=0.0),
            in_doubt=frozenset(name for name, s in states.items() if s.published and s.phase is not Phase.PUBLISHED),
            held=self._held.update(judged.values(), is_complete),
            deadline=min((each for each in deadlines if each is not None and each > now), default=None),
        )
        return replace(self._last, changes=self._serve(set(judged)))

    def mark_all_dirty(self) -> None:
        self._dirty.update(record.name for record in self._records)
        self._dirty.update(sighting.name for sighting in self._records.sightings if sighting.name)

    def uids_in_question(self) -> set[str]:
        """The next read must look whether these pods still have processes, because a decision rests on it."""
        ledger, unsettled = self._records.published, self._records.unsettled
        contested = ledger.contested.union(*(record.state.contested for record in unsettled.values()))
        names = ledger.holders(contested).union(unsettled)
        sightings = [sighting for name in names for sighting in self._records.sightings.named(name)]
        return {sighting.uid for sighting in (*sightings, *self._kubelet.unexplained)}

    def _take_in(self, now: float, listing: Listing) -> None:
        records = self._records
        if listing.connection != self._kubelet.connection:
            self._kubelet.start_over(listing.connection)
            for record in list(records):
                record.state = record.state.after(Observation(Sign.RESTARTED), now)
                records.save(record)
            self.mark_all_dirty()
            self._was_answered = False
        for name, entries in listing.changes.items():
            record = records[name]
            if entries and not record.entries:
                record.listed_since_read = self._records.sightings.read
            record.entries = entries
            records.listed.put(name, union([entry.items for entry in entries]))
            records.save(record)
        self._dirty.update(listing.changes)

    def _judge(self, now: float) -> dict[PodName, Record]:
        records, kubelet, judged = self._records, self._kubelet, dict[PodName, Record]()
        for _ in range(_MAX_PASSES):
            observer = Observer(now, records, kubelet, self._admission_timeout)
            names = self._dirty.union(records.unsettled, self._suggested, observer.proofs.suggested)
            self._dirty, self._suggested, phase = set(), set(observer.proofs.suggested), kubelet.phase
            batch = [records[name] for name in names]
            observations = observer.listed(batch)
            kubelet.update(now)
            observations |= {record: observer.unlisted(record, observations) for record in batch if not record.listed}
            moves = {record: record.state.after(observation, now) for record, observation in observations.items()}
            defer_acquisitions(now, records, moves)
            for record, state in moves.items():
                if state.phase is not record.state.phase or state.published is not record.state.published:
                    self._dirty.add(record.name)
                records.move(record, state, observations[record].sign)
                judged[record.name] = record
            if kubelet.phase is not phase:
                self.mark_all_dirty()
            if not self._dirty:
                break
        return judged

    def _judge_without_kubelet(self, now: float) -> dict[PodName, Record]:
        """Only the loss of a cgroup can end a pod now. The others stay dirty, and their deadlines run on."""
        judged = {name: self._records[name] for name in self._dirty.union(self._records.unsettled)}
        for record in judged.values():
            if record.published_uid and self._records.sightings.cgroup_is_gone(record.published_uid):
                record.state = record.state.after(CGROUP_GONE, now)
                # Kubelet's last reply is older than the pod's end, so it must not keep anything held.
                record.listed = record.listed if record.state.published else None
            elif record.state.phase is Phase.VANISHING:
                record.state = record.state.after(Observation(Sign.NOT_RELISTED), now)
            self._records.save(record)
        return judged

    def _serve(self, judged: set[PodName]) -> dict[PodName, TrackedPod | None]:
        flagged = settle(self._records, self._served)
        names, self._flagged = judged.union(self._flagged, flagged), set(flagged)
        pods = {name: flagged.get(name) or self._records[name].state.published for name in names}
        changes = {name: pod for name, pod in pods.items() if pod != self._served.get(name)}
        apply_changes(self._served, changes)
        return changes


def _visibility(evidence: Evidence) -> tuple[bool, ...]:
    """Which sources can be read, and whether they know of any pod. A change in either bears on every pod."""
    checkpoints = evidence.checkpoints
    sources = (evidence.cgroups, evidence.log_directories, evidence.pod_directories, checkpoints.allocated)
    contents = (evidence.cgroups, checkpoints.admitted, checkpoints.has_cpus, checkpoints.has_devices)
    return *(source is None for source in sources), *map(bool, contents), evidence.cgroup_tree_is_bare
