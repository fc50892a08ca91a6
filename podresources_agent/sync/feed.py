"""The store as its readers see it: not there before the first read, and something to wait on."""

import asyncio
import secrets
import time
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import NamedTuple

from podresources_agent.history.backlog import SeenRejection
from podresources_agent.history.clock import Clock, uptime
from podresources_agent.history.meter import Account, Totals
from podresources_agent.history.recorder import Recorder
from podresources_agent.history.states import Framer
from podresources_agent.logs import log
from podresources_agent.model.api_pod import ApiPod
from podresources_agent.model.container_index import ContainerIndex
from podresources_agent.model.evidence import Checkpoints
from podresources_agent.model.facts import Tracking
from podresources_agent.model.labels import LabelFilter
from podresources_agent.model.node_state import NodeState
from podresources_agent.model.pods import Pod, PodName
from podresources_agent.settings.schema import Settings
from podresources_agent.store.events import Action, Event, Reason
from podresources_agent.store.store import Snapshot, Store
from podresources_agent.sync.assignment_log import log_change, log_event
from podresources_agent.sync.device_log import log_device_changes, log_lingering

# The keeper ticks at least every 0.9 s. A longer time than this without a tick means that the daemon did not run.
_FREEZE_SECONDS = 2.5


class Sources(NamedTuple):
    """What a commit rests on."""

    # This is when its read began, on the monotonic clock.
    read_at: float
    tracking: Tracking
    checkpoints: Checkpoints
    # There is a source of labels and owners, even if it is stale.
    has_metadata: bool
    # These pods have processes and are not published, so they may turn out to linger.
    leaving_uids: Collection[str] = ()


class Feed:
    def __init__(self, settings: Settings) -> None:
        # A random base makes another run's versions fall outside this run's, and JSON numbers hold them all.
        self.store = Store(2**40 + secrets.randbelow(2**50), settings.history_size, settings.history_bytes)
        self.clock = Clock()
        self.recorder = Recorder(settings.admission_timeout + 1, LabelFilter(settings.labels or ()))
        self.store.recall = self.recorder.recall_tenure
        # These are called after each commit, with the snapshot before it and its events, if any.
        self.on_commit: list[Callable[[Snapshot, list[Event]], None]] = []
        self.ready = False
        # This goes with the snapshot. Its value for a pod is the latest event that added or modified the pod.
        self.containers = ContainerIndex[Event]()
        self._node, self._framer = settings.node, Framer()
        self._counted_since: float | None = None
        self._freeze_seconds, self._thawed_at = min(_FREEZE_SECONDS, settings.longest_silence), 0.0
        # This has a time for each of the latest versions.
        self._published_at: deque[float] = deque(maxlen=settings.history_size)
        self._changed = asyncio.Event()

    @property
    def snapshot(self) -> Snapshot:
        return self.store.snapshot

    def publish(
        self,
        pods: Mapping[PodName, Pod | None],
        node: NodeState,
        sources: Sources,
        *,
        stale: bool,
        metadata_problem: str,
    ) -> None:
        log_device_changes(self.snapshot.node, node)
        log_lingering(self.snapshot.node.use.lingering, node.use.lingering, self._node)
        now, recorder, before = self.tick(), self.recorder, self.snapshot
        with recorder.lock:
            if sources.has_metadata:
                pods = {name: pod and recorder.recall_metadata(pod) for name, pod in pods.items()}
            events = self.store.commit(
                pods,
                node,
                stale=stale,
                metadata_problem=metadata_problem,
                now=self.clock.event_time(now),
                unobserved_since=self._unobserved_since,
            )
            is_fresh = sources.read_at >= self._thawed_at
            changes = recorder.record(now, events, sources.tracking.in_doubt, stale=stale, is_fresh=is_fresh)
            recorder.record_lingering(now, node.use.lingering, sources.leaving_uids)
            if frame := self._framer.frame(now, self.snapshot, events, sources.tracking, sources.checkpoints):
                recorder.backlog.frames.append(frame)
        self._published_at.extend([time.monotonic()] * len(events))
        for event in events:
            if event.pod and event.action is not Action.DELETED:
                self.containers.put(event.pod, event, time.monotonic())
            elif event.pod and event.reason is Reason.POD_ENDED:
                self.containers.end(event.pod, time.monotonic(), lingers=event.pod.uid in sources.leaving_uids)
        self.containers.keep_lingering(sources.leaving_uids, time.monotonic())
        for callback in self.on_commit:
            callback(before, events)
        for event in events:
            log_event(event, before)
        for change in changes:
            log_change(change, self._node)
        if events or not self.ready:
            self.ready = True
            self.wake_all()

    def _unobserved_since(self, name: PodName) -> float | None:
        return None if (since := self.recorder.unobserved_since(name)) is None else self.clock.event_time(since)

    def note_rejection(self, pod: ApiPod) -> None:
        seen = SeenRejection(self.tick(), pod)
        with self.recorder.lock:
            self.recorder.backlog.rejections.append(seen)

    def held_seconds(self) -> tuple[dict[Account, Totals], float | None]:
        """Return the totals, and the time from which they count. Any thread may ask."""
        recorder, clock = self.recorder, self.clock
        with recorder.lock:
            # This thread can run while the event loop is stuck, or before the loop notices that it was frozen.
            now = clock.ticked_at if (now := uptime()) - clock.ticked_at > self._freeze_seconds else now
            # Readers tell the runs of the agent apart by this time, so it stays the same when the clock is stepped.
            if self._counted_since is None:
                # They also take a run's first scrape for all the time since then, which is not counted yet in a gap.
                if recorder.started_at is None or recorder.gap:
                    return {}, None
                self._counted_since = clock.timeline.span(recorder.meter.since, now)[0]
            return recorder.meter.read(recorder.observed_until(now)), self._counted_since

    def tick(self) -> float:
        """Return the uptime. A freeze of the daemon, or a step of the node's clock, is recorded first."""
        with self.recorder.lock:
            previous, (step, skip), now = self.clock.ticked_at, self.clock.tick(), self.clock.ticked_at
            if self.ready and now - previous > self._freeze_seconds:
                self.recorder.pause(previous)
                self._thawed_at = time.monotonic()
        if step:
            way = "forward" if step > 0 else "back"
            log.warning("the node's clock was stepped %s by %.1fs, which does not change usage", way, abs(step))
        if skip:
            self.store.announce_skip(self.clock.event_time(now), skip)
            self._published_at.append(time.monotonic())
            self.wake_all()
        return now

    def published_at(self, version: int) -> float:
        """When a version in the event log was published, on the monotonic clock."""
        # The event log outgrows its size only to keep one commit whole, and all of that has one time.
        return self._published_at[max(version - self.snapshot.version - 1, -len(self._published_at))]

    def wake_all(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    def changed(self) -> Awaitable[object]:
        return self._changed.wait()
