"""Serves Watch streams. Each is a cursor into the store's event log, and waits only for its own reader."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakValueDictionary

from grpc import StatusCode

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.messages.pods import pod_message, timestamp
from podresources_agent.server.encoding import encode_event, select
from podresources_agent.server.handlers import Context, RefusalError, stale_header
from podresources_agent.store.events import Subscription
from podresources_agent.store.store import Snapshot, VersionOutOfRangeError
from podresources_agent.sync.feed import Feed

# A stalled stream can keep this many events alive after the event log has dropped them.
_BATCH = 64


class _Batch:
    """Holds one subscription's encoded events after a version. Its watchers that keep up all share them."""

    def __init__(self, feed: Feed, subscription: Subscription) -> None:
        self._feed = feed
        self._subscription = subscription
        self.moving = asyncio.Lock()
        self.after = self.until = 0
        self.encoded: list[bytes] = []
        self.published_at = 0.0

    async def move_to(self, version: int) -> None:
        events = self._feed.store.events_after(version, _BATCH)
        wanted = list(filter(None, map(self._subscription.view, events)))
        published_at = self._feed.published_at(wanted[0].version) if wanted else 0.0
        encoded = [await encode_event(event) for event in wanted]
        self.after, self.until, self.encoded, self.published_at = version, events[-1].version, encoded, published_at


class Watches:
    def __init__(self, feed: Feed, bookmark_interval: float, limit: int) -> None:
        self._feed = feed
        self._bookmark_interval = bookmark_interval
        self._limit = limit
        self._closed = False
        self._batches: WeakValueDictionary[Subscription, _Batch] = WeakValueDictionary()
        self.count = 0
        # These count the streams that ended with OUT_OF_RANGE, at their start or later.
        self.refused = self.fell_behind = 0
        # The metrics collector replaces this, so that a daemon without metrics never imports their library.
        self.observe_delay: Callable[[float], None] = lambda seconds: None

    def close(self) -> None:
        """End every stream with UNAVAILABLE."""
        self._closed = True
        self._feed.wake_all()

    async def stream(
        self, context: Context, subscription: Subscription, version: int, initial: Snapshot | None
    ) -> None:
        if self.count >= self._limit:
            raise RefusalError(StatusCode.RESOURCE_EXHAUSTED, f"{self._limit} watches are open, which is max-watchers")
        try:
            self._feed.store.events_after(version, limit=0)  # Refuse a bad version before sending the headers.
        except VersionOutOfRangeError:
            self.refused += 1
            raise
        self.count += 1
        # No later event is older than this, and a step of the clock is left for its bookmark to announce.
        now = self._feed.clock.event_time()
        try:
            await context.send_initial_metadata(
                [("resource-version", str(version)), stale_header(self._feed.snapshot.stale)]
            )
            if initial:
                await _send_initial_events(context, subscription, initial, now)
            await self._follow(context, subscription, version)
        except VersionOutOfRangeError:
            self.fell_behind += 1
            raise
        finally:
            self.count -= 1

    async def _follow(self, context: Context, subscription: Subscription, version: int) -> None:
        store, began_at = self._feed.store, time.monotonic()
        bookmark_at = began_at + self._bookmark_interval
        batch = self._batches.setdefault(subscription, _Batch(self._feed, subscription))
        while not self._closed:
            if version != store.snapshot.version:
                if batch.after != version:
                    async with batch.moving:
                        if batch.after != version:
                            await batch.move_to(version)
                # Another watcher may move the batch on while this one writes.
                version, encoded, published_at = batch.until, batch.encoded, batch.published_at
                for event in encoded:
                    await context.write(event)
                if encoded:
                    # The time that a resuming watcher was disconnected does not count as delay.
                    self.observe_delay(time.monotonic() - max(began_at, published_at))
            elif not subscription.allow_bookmarks:
                await self._feed.changed()
            elif (remaining := bookmark_at - time.monotonic()) > 0:
                with suppress(TimeoutError):
                    async with asyncio.timeout(remaining):
                        await self._feed.changed()
            else:
                await context.write(_bookmark(self._feed.snapshot, self._feed.clock.event_time()))
                bookmark_at = time.monotonic() + self._bookmark_interval
        raise RefusalError(StatusCode.UNAVAILABLE, "the agent is shutting down")


async def _send_initial_events(context: Context, subscription: Subscription, snapshot: Snapshot, now: float) -> None:
    for name in select(snapshot, subscription.filter):
        pod = pod_message(snapshot.pods[name], snapshot.pod_versions[name], snapshot.tenures[name])
        event = pb.WatchEvent(
            action=pb.WatchEvent.ADDED,
            uid=pod.uid,
            pod=pod,
            time=timestamp(now),
            stale=snapshot.stale,
            metadata_problem=snapshot.metadata_problem,
        )
        await context.write(event.SerializeToString())
    await context.write(_bookmark(snapshot, now, initial_events_end=True))


def _bookmark(snapshot: Snapshot, now: float, *, initial_events_end: bool = False) -> bytes:
    return pb.WatchEvent(
        action=pb.WatchEvent.BOOKMARK,
        resource_version=snapshot.version,
        stale=snapshot.stale,
        metadata_problem=snapshot.metadata_problem,
        initial_events_end=initial_events_end,
        time=timestamp(now),
    ).SerializeToString()
