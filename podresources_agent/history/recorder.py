"""Turns commits into holdings and gaps.

What happens in a gap is not known. So a holding that ends in one is counted up to the gap's start, one that begins in
one from when it is first seen, and only one that is there before and after is counted throughout.

The first read after a gap can leave it in doubt whether a pod is still there. Until that is decided, the pod is counted
and saved only up to the gap's start. No other pod waits for it, since a kubelet that flaps can prolong the doubt.
"""

import threading
from collections.abc import Callable, Collection, Container, Iterable
from dataclasses import replace
from math import inf

from podresources_agent.history.backlog import Backlog
from podresources_agent.history.holdings import Claimants, assignment_digest, carry_over, holdings_of
from podresources_agent.history.lingering import LingeringHoldings
from podresources_agent.history.meter import Meter
from podresources_agent.history.records import Cause, Change, Gap, Holding, Labels, PodRecord
from podresources_agent.history.rows import holding_row
from podresources_agent.model.allotments import Lingerer
from podresources_agent.model.labels import LabelFilter
from podresources_agent.model.pods import Pod, PodName
from podresources_agent.store.events import Action, Event, Reason, Tenure


class Recorder:
    def __init__(self, grace: float, label_filter: LabelFilter) -> None:
        """A pod of an earlier run may be published up to `grace` seconds after this run has begun to observe."""
        # The event loop, the keeper's thread and scrapes hold this lock while they use the recorder, and do no I/O.
        self.lock = threading.Lock()
        self.started_at: float | None = None
        self.pods: dict[PodName, PodRecord] = {}
        # These pods were there when an earlier run last observed. Their holdings end there, unless they turn up again.
        self.awaited: dict[PodName, PodRecord] = {}
        self.gap: Gap | None = None
        self.backlog, self.lingering = Backlog(), LingeringHoldings()
        # These pods have been in doubt ever since a gap that began at this time, so they may have ended in it.
        self._in_doubt: dict[PodName, float] = {}
        # This begins where the latest gap ended. It stands for the time in which those pods are undecided.
        self._after_gap: Gap | None = None
        self.meter = Meter(self.pods, self._in_doubt, collects_labels=bool(label_filter))
        self._grace, self._label_filter = grace, label_filter
        self._awaited_until, self._knows_before = inf, False
        self._claimants = Claimants()
        self._new_labels: dict[PodName, Labels] = {}
        self._changes: list[Change] = []

    def record(
        self, now: float, events: Iterable[Event], in_doubt: Collection[PodName], *, stale: bool, is_fresh: bool = True
    ) -> list[Change]:
        """Take in one commit. `is_fresh` is false if it rests on a read that began before the latest pause."""
        if self.started_at is None:
            self.started_at, self.meter.since = now, min(self.meter.since, now)
            self.gap = self.gap or Gap(now, None, Cause.AGENT_DOWN)
        elif stale and not self.gap:
            self.gap = Gap(now, None, Cause.KUBELET_DOWN)
        added = []
        for event in events:
            if (pod := event.pod) and event.reason is Reason.POD_ENDED:
                self._changes.append(Change(ended := self.pods[pod.key], None))
                self._replace(pod.key, None, ended.holdings, now)
                self.lingering.note_release(pod.uid, now)
            elif pod and event.tenure and (event.action is Action.ADDED or self._is_news(pod, event.action)):
                self._update(pod, event.tenure, now)
                added.append(pod)
        if self.awaited and (taken := frozenset[object]().union(*(pod.items for pod in added))):
            self._stop_awaiting(lambda earlier: not taken.isdisjoint(_items(earlier)))
        doubts = {name: since for name in in_doubt if (since := self.unobserved_since(name)) is not None}
        self._in_doubt.clear()
        self._in_doubt.update(doubts)
        if is_fresh and not stale:
            self._observe(now)
        changes, self._changes = self._changes, []
        return sorted(changes, key=lambda change: change.after is not None)

    def record_lingering(self, now: float, lingerers: Collection[Lingerer], undecided: Container[str]) -> None:
        self.backlog.holdings += [holding_row(None, each) for each in self.lingering.update(now, lingerers, undecided)]

    def pause(self, since: float) -> None:
        """The daemon has not run since then, because it was frozen or the node was suspended."""
        self.gap = self.gap or Gap(since, None, Cause.AGENT_DOWN)

    def resume(self, pods: dict[PodName, PodRecord], recent: Collection[Holding], observed_until: float) -> None:
        """Carry on from an earlier run. That is before the first commit, unless the database was not open by then.

        `recent` are the holdings that lingered at its end, or that had ended just before.
        """
        self.awaited = dict(pods)
        self.lingering.resume(pods.values(), recent)
        if self.started_at is None:
            self.gap, self.meter.since = Gap(observed_until, None, Cause.AGENT_DOWN), observed_until
            self._knows_before = True
            return
        # The other run may have overlapped this one, and no time may be recorded twice.
        self.backlog.begin_at(observed_until)
        self.gap = self.gap and self.gap._replace(since=max(self.gap.since, observed_until))
        if observed_until < self.started_at:
            self.backlog.gaps.append(Gap(observed_until, self.started_at, Cause.AGENT_DOWN))
        for name, pod in self.pods.items():
            holdings = [each._replace(since=max(each.since, observed_until)) for each in pod.holdings]
            earlier, owner, labels = self._earlier(name, pod.uid), pod.owner, pod.labels
            if earlier and labels is None:
                self.meter.relabel(pod)
                owner, labels = owner or earlier.owner, earlier.labels
            if all(each.since <= max(self._awaited_until, observed_until) for each in holdings):
                holdings = self._adopt(earlier, holdings)
            self.pods[name] = pod._replace(owner=owner, labels=labels, holdings=tuple(holdings))
        self._stop_awaiting(lambda earlier: True)

    def recall_tenure(self, pod: Pod) -> Tenure | None:
        earlier = self._earlier(pod.key, pod.uid)
        return earlier.tenure if earlier and earlier.assignment_digest == assignment_digest(pod) else None

    def recall_metadata(self, pod: Pod) -> Pod:
        """A pod keeps the labels and the owner that an earlier run knew, until a source of pods describes it."""
        known = None if pod.resize else self._earlier(pod.key, pod.uid) or self.pods.get(pod.key)
        if not (known and known.uid == pod.uid and (known.labels or known.owner)):
            return pod
        labels = tuple(label for label in known.labels or () if self._label_filter.allows(label[0]))
        return replace(pod, labels=labels, owner=known.owner)

    def lasting_holdings(self) -> list[Holding]:
        return [*(each for pod in self.pods.values() for each in pod.holdings), *self.lingering.lasting()]

    def observed_until(self, now: float) -> float:
        return self.gap.since if self.gap else now

    def unobserved_since(self, name: PodName) -> float | None:
        """A change of this pod that is found now may have happened at any time since then."""
        return self._in_doubt.get(name, self.gap and self.gap.since)

    def open_gap(self) -> Gap | None:
        """For a question about the past, a gap goes on while it is not known which pods lasted through it."""
        return self.gap or (self._after_gap if self._in_doubt else None)

    def pods_to_save(self) -> dict[PodName, PodRecord]:
        """A pod in doubt is saved like an awaited one, so that a restart does not count it through the gap."""
        pods = self.awaited | self.pods
        for name, since in self._in_doubt.items():
            if name in self.pods and since < self.observed_until(inf):
                pods[name] = pods[name]._replace(holdings=_ended(pods[name].holdings, since, is_cut_short=True))
        return pods

    def _earlier(self, name: PodName, uid: str) -> PodRecord | None:
        return earlier if uid and (earlier := self.awaited.get(name)) and earlier.uid == uid else None

    def _is_news(self, pod: Pod, action: Action) -> bool:
        """A MODIFIED can bring claims' details, the hardware behind IDs, metadata and what is withheld."""
        if action is not Action.MODIFIED:
            return False
        known = self.pods[pod.key]
        has_other_metadata = (pod.owner, _labels(pod)) != (known.owner, self._new_labels.get(pod.key, known.labels))
        has_details = any(each.is_withheld or each.allotment.claim for each in known.holdings)
        backings = {group.backing for each in pod.all_containers for group in each.devices.groups}
        has_other_hardware = not backings.issubset(each.allotment.backing for each in known.holdings)
        return has_other_metadata or has_details or has_other_hardware or pod.has_claims or pod.conflict is not None

    def _update(self, pod: Pod, tenure: Tenure, now: float) -> None:
        living = self.pods.get(pod.key)
        before, lost = living or self._earlier(pod.key, pod.uid), list(living.holdings if living else ())
        found = holdings_of(pod, now, self.unobserved_since(pod.key) is not None)
        holdings = carry_over(found, lost)
        if not living:
            holdings = self._adopt(before, holdings)
        owner, labels, known = pod.owner or (before and before.owner), _labels(pod), before and before.labels
        self._new_labels.pop(pod.key, None)
        if labels is None:
            labels = known
        elif known and not set(known).issubset(labels):
            # A label that is added counts from the start, but one that changes divides the pod's usage.
            self._new_labels[pod.key], labels = labels, tuple(sorted(dict(labels + known).items()))
        if living and (labels != known or _sizes(living.holdings) != _sizes((*holdings, *lost))):
            self.meter.relabel(living)
        digest = assignment_digest(pod)
        after = PodRecord(pod.key, pod.uid, digest, tenure, owner, labels, pod.pinned_memory, tuple(holdings))
        if pod.key in self.awaited:
            self._stop_awaiting(lambda earlier: earlier.name == pod.key)
        if not (before and before.assignment_digest == digest):
            self._changes.append(Change(before, after, not self._knows_before))
        self._replace(pod.key, after, lost, now)

    def _adopt(self, earlier: PodRecord | None, holdings: list[Holding]) -> list[Holding]:
        """Join a pod's holdings to those that it had in an earlier run."""
        if not earlier:
            return holdings
        lost = list(self.awaited.pop(earlier.name).holdings)
        holdings = carry_over(holdings, lost)
        self.backlog.holdings += [holding_row(earlier, each) for each in lost]
        return holdings

    def _stop_awaiting(self, has_ended: Callable[[PodRecord], bool]) -> None:
        for earlier in list(filter(has_ended, self.awaited.values())):
            self._adopt(earlier, [])
            self._changes.append(Change(earlier, None))

    def _observe(self, now: float) -> None:
        unobserved_since = self.observed_until(now)
        if self.gap and self.gap.since < now:
            self.backlog.gaps.append(self.gap._replace(until=now))
        self._after_gap = self.gap._replace(since=now) if self.gap else self._after_gap
        self.gap, self._knows_before = None, True
        self._awaited_until = min(self._awaited_until, now + self._grace)
        if now >= self._awaited_until:
            self._stop_awaiting(lambda earlier: True)

        def divide(pod: PodRecord, old: tuple[Holding, ...], **changes: bool) -> None:
            """End these holdings, and let them go on in another form. One that has only just been seen is replaced."""
            ended = [each for each in old if each.since < unobserved_since]
            forms = {id(each): each._replace(**changes) for each in old}  # type: ignore[arg-type]
            forms |= {id(each): forms[id(each)]._replace(since=now, since_earlier=True) for each in ended}
            holdings = tuple(forms.get(id(each), each) for each in pod.holdings)
            self._replace(pod.name, pod._replace(holdings=holdings), ended, now, goes_on=True)

        # The holdings of a pod in doubt are divided only once it is known to have lasted through the gap.
        for each in self._claimants.wrongly_joint(self.pods):
            if each.pod in self._in_doubt:
                self._claimants.look_again(each)
            else:
                divide(self.pods[each.pod], (each,), is_joint=not each.is_joint)
        for name in sorted(self._new_labels.keys() - self._in_doubt.keys()):
            divide(self.pods[name]._replace(labels=self._new_labels.pop(name)), self.pods[name].holdings)

    def _replace(
        self, name: PodName, after: PodRecord | None, ended: Iterable[Holding], now: float, *, goes_on: bool = False
    ) -> None:
        """`goes_on` says that the holdings which end are only being divided."""
        if before := self.pods.get(name):
            since = self.unobserved_since(name)
            until, is_cut_short = (now, goes_on) if since is None else (since, True)
            ended = _ended(ended, until, is_cut_short=is_cut_short)
            self.backlog.holdings += [holding_row(before, each) for each in ended]
            self.meter.add(before, ended, until)
        self._claimants.update(name, before.holdings if before else (), after.holdings if after else ())
        if after:
            self.pods[name] = after
        else:
            del self.pods[name]
            self._new_labels.pop(name, None)
            self.meter.forget(name)


def _ended(holdings: Iterable[Holding], until: float, *, is_cut_short: bool) -> tuple[Holding, ...]:
    return tuple(each._replace(until=max(each.since, until), until_later=is_cut_short) for each in holdings)


def _sizes(holdings: Iterable[Holding]) -> set[object]:
    return {(each.allotment.resource_name, each.allotment.backing.amount) for each in holdings}


def _labels(pod: Pod) -> Labels | None:
    """Only a pod that a source of pods has described has a resize state."""
    return pod.labels if pod.labels or pod.resize else None


def _items(pod: PodRecord) -> Iterable[object]:
    for allotment in (each.allotment for each in pod.holdings if each.is_counted):
        yield from allotment.cpu_ids or ((allotment.resource_name, each) for each in allotment.ids)
