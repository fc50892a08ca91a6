"""The published state and its event log, ordered by resource version.

There is one writer. A watcher is no more than a version, so a slow one costs no memory, and being too slow is
the same as asking for a version that is too old.
"""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice

from podresources_agent.model.evidence import apply_changes
from podresources_agent.model.node_state import NodeState
from podresources_agent.model.pods import Pod, PodName
from podresources_agent.store.events import Action, Event, Reason, Tenure, diff


class VersionOutOfRangeError(Exception):
    """The events after a version cannot all be given."""


@dataclass(frozen=True, slots=True, eq=False)
class Snapshot:
    """Never changed once made, so it can be read from any thread."""

    version: int
    pods: dict[PodName, Pod] = field(default_factory=dict)
    # The version of each pod's latest change.
    pod_versions: dict[PodName, int] = field(default_factory=dict)
    stale: bool = True
    node: NodeState = field(default_factory=NodeState)
    metadata_problem: str = ""
    tenures: dict[PodName, Tenure] = field(default_factory=dict)


class Store:
    def __init__(self, base_version: int, most_events: int, most_bytes: int) -> None:
        self.snapshot = Snapshot(base_version)
        self._most_events = most_events
        self._most_bytes = most_bytes
        self._event_log: deque[Event] = deque()
        self._sizes: deque[int] = deque()
        self._total_size = 0
        # This gives the tenure of a pod that an earlier run saw with the same assignment.
        self.recall: Callable[[Pod], Tenure | None] = lambda pod: None

    def commit(
        self,
        pods: Mapping[PodName, Pod | None],
        node: NodeState,
        *,
        stale: bool,
        metadata_problem: str = "",
        now: float = 0.0,
        unobserved_since: Callable[[PodName], float | None] = lambda name: None,
    ) -> list[Event]:
        """Publishes the pods that changed, where None means gone, and returns the events."""
        before = self.snapshot
        # Staleness is announced before the changes that it covers, and lifted after them.
        changes = [Event(Action.BOOKMARK)] if stale and not before.stale else []
        changes += diff(before.pods, pods)
        explained = any(change.action in (Action.ADDED, Action.DELETED) for change in changes)
        if node is not before.node and node != before.node:
            only_use_changed = node.differs_only_in_use(before.node)
            if not (explained and only_use_changed):
                changes.append(Event(Action.BOOKMARK, allocatable_changed=True, only_use_changed=only_use_changed))
        changes = [
            replace(change, stale=stale or before.stale, metadata_problem=before.metadata_problem) for change in changes
        ]
        if (before.stale and not stale) or metadata_problem != before.metadata_problem:
            changes.append(Event(Action.BOOKMARK, stale=stale, metadata_problem=metadata_problem))
        if not changes:
            return []

        fresh = Tenure(now, is_bound=stale or before.stale)
        events = [
            self._stamp(change, version, fresh, unobserved_since(change.pod.key) if change.pod else None)
            for version, change in enumerate(changes, before.version + 1)
        ]
        # A snapshot never changes, so its maps are copies. That takes microseconds, even for thousands of pods.
        latest = {event.pod.key: event.version if pods[event.pod.key] else None for event in events if event.pod}
        published = apply_changes(before.pods.copy(), {name: pods[name] for name in latest})
        versions = apply_changes(before.pod_versions.copy(), latest)
        tenures = apply_changes(
            before.tenures.copy(), {e.pod.key: e.tenure if pods[e.pod.key] else None for e in events if e.pod}
        )
        self.snapshot = Snapshot(events[-1].version, published, versions, stale, node, metadata_problem, tenures)
        self._remember(events)
        return events

    def announce_skip(self, now: float, seconds: float) -> None:
        """Publishes that the clock has been stepped forward to `now`."""
        self.snapshot = last = replace(self.snapshot, version=self.snapshot.version + 1)
        event = Event(Action.BOOKMARK, version=last.version, stale=last.stale, metadata_problem=last.metadata_problem)
        self._remember([replace(event, time=now, skipped_seconds=seconds)])

    def _stamp(self, change: Event, version: int, fresh: Tenure, earliest: float | None) -> Event:
        pod, other = change.pod, change.counterpart
        if pod is None:
            return replace(change, version=version, time=fresh.since)
        if earliest is not None:
            fresh = fresh._replace(is_bound=True)
        is_only_uid = change.reason is Reason.UID_LEARNT and other and other.assignment == pod.assignment
        if change.action is Action.ADDED and not is_only_uid:
            # After a step back of the node's clock, an earlier run's times can be later than this one's.
            tenure = min(self.recall(pod) or fresh, fresh)
        else:
            tenure = self.snapshot.tenures[pod.key]
        return replace(change, version=version, time=fresh.since, earliest_time=earliest, tenure=tenure)

    def _remember(self, events: list[Event]) -> None:
        # An event's text grows with everything in it, and is of the same order as the memory that it keeps alive.
        sizes = [len(repr(event)) for event in events]
        self._event_log.extend(events)
        self._sizes.extend(sizes)
        self._total_size += sum(sizes)
        # The latest commit stays whole, or a large one would cut off even the watchers that keep up.
        while len(self._event_log) > len(events) and (
            len(self._event_log) > self._most_events or self._total_size > self._most_bytes
        ):
            self._event_log.popleft()
            self._total_size -= self._sizes.popleft()

    def events_after(self, version: int, limit: int) -> list[Event]:
        newest = self.snapshot.version
        oldest = newest - len(self._event_log)
        if not oldest <= version <= newest:
            problem = "too old" if version < oldest else "in the future"
            raise VersionOutOfRangeError(
                f"resource version {version} is {problem}, or from another run of the agent "
                f"(this one has {oldest} to {newest}): list again, and watch from the list's version"
            )
        # Most watchers are close to the end, so walk from there.
        behind = newest - version
        return list(islice(reversed(self._event_log), max(0, behind - limit), behind))[::-1]
