"""The one loop: read the files, then kubelet, and publish what changed."""

import asyncio
import os
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from podresources_agent.hardware.survey import Hardware
from podresources_agent.logs import Problems, Source
from podresources_agent.model.causes import CauseType
from podresources_agent.model.details import PodEnforcement
from podresources_agent.model.evidence import Checkpoints, Listing
from podresources_agent.model.facts import Tracking
from podresources_agent.model.methods import LIST
from podresources_agent.model.pods import PodName
from podresources_agent.settings.schema import Settings
from podresources_agent.sources.file_events import FileEvents
from podresources_agent.sources.kubelet.client import KubeletClient, KubeletError, KubeletUnavailableError, Reply
from podresources_agent.sources.kubelet.replies import ListParser
from podresources_agent.sync.allocatable import AllocatableReader
from podresources_agent.sync.api_source import ApiSource
from podresources_agent.sync.claim_source import ClaimSource
from podresources_agent.sync.configz_source import ConfigzSource
from podresources_agent.sync.feed import Feed, Sources
from podresources_agent.sync.offload import BYTES_PER_DEVICE, give_way, offload
from podresources_agent.sync.pipeline import Pipeline
from podresources_agent.sync.pods_api_source import PodsApiSource
from podresources_agent.sync.rejections import Rejections
from podresources_agent.sync.schedule import Schedule
from podresources_agent.sync.slice_source import SliceSource
from podresources_agent.sync.triggers import Triggers

KUBELET = Source("kubelet", "answers are stale, or unavailable if kubelet has never answered")
KUBELET_PODS = Source("kubelet-pods", "answers are stale", optional=True)

# Trying a socket on which nothing listens costs kubelet nothing.
_RECONNECT_SECONDS = 0.25
# An API server that is slow or away holds up the first snapshot for no longer than this.
_API_SERVER_SECONDS = 5.0
# Lookups of unknown IDs ask for a read at most this often, and wait for one at most this long.
_MISS_SECONDS = 1.0
_INCOMPLETE = "kubelet has not listed every running pod since we connected to it"


@dataclass(frozen=True, slots=True)
class Read:
    """How one read of kubelet's List ended: with a complete reply, or with the error that stands in for it."""

    outcome: Reply | KubeletError
    pending: frozenset[PodName] = frozenset()


class SyncLoop:
    def __init__(self, settings: Settings, kubelet: KubeletClient, feed: Feed, problems: Problems) -> None:
        self._settings = settings
        self._kubelet = kubelet
        self._feed = feed
        self._problems = problems
        self._schedule = Schedule(settings.poll_seconds)
        self._events = FileEvents(problems)
        self._pipeline = Pipeline(settings, self._events, problems)
        self._pipeline.enricher.recall = feed.recorder.lingering.recall
        self.cgroup_of = self._pipeline.cgroup_of
        self.cgroup_parents = self._pipeline.cgroup_parents
        self._parser = ListParser()
        self._roots = settings.kubelet_roots
        self._socket = next(iter(self._roots))
        self.rejections = Rejections(feed.note_rejection)
        self.api_server = ApiSource(settings, problems, self.rejections, self._schedule.now)
        self._slices = SliceSource(settings, problems, self._schedule.now)
        self._claims = ClaimSource(settings, problems, self._schedule.now)
        self.pods_api = PodsApiSource(settings, problems, self.rejections, self._schedule.now)
        self.configz = ConfigzSource(settings, problems, self._schedule.now)
        self._has_answered = False
        self._api_server_due_at = time.monotonic() + _API_SERVER_SECONDS
        # This is when the read began that the published pods rest on.
        self._read_at = 0.0
        self.allocatable = AllocatableReader(
            kubelet, problems, self._publish, keeps_reply=bool(settings.relay_max_age or settings.relay_stale_age)
        )
        self._triggers = Triggers(settings, self._events, self._schedule, self._pipeline, self.allocatable)
        self._next_read: asyncio.Future[Read] = asyncio.get_running_loop().create_future()
        self._running_read, self._read_for_miss_at = self._next_read, 0.0
        self._sleepers: set[asyncio.Event] = set()
        self.last_read = Read(KubeletUnavailableError("kubelet has not been read yet"))
        self.last_read_at = time.monotonic()
        self.last_complete_reply: Reply | None = None
        # The metrics collector replaces this, so that a daemon without metrics never imports their library.
        self.observe_duration: Callable[[float], None] = lambda seconds: None
        self.results = {"complete": 0, "incomplete": 0, "failed": 0}

    @property
    def checkpoints(self) -> Checkpoints:
        """These go with the feed's snapshot."""
        return self._pipeline.facts.checkpoints

    @property
    def tracking(self) -> Tracking:
        """This goes with the feed's snapshot too."""
        return self._pipeline.tracking

    @property
    def hardware(self) -> Hardware:
        """So does this."""
        return self._pipeline.enricher.hardware

    @property
    def cgroups(self) -> Mapping[str, PodEnforcement]:
        """These are by UID. They change in place, so another thread must not loop over them."""
        return self._pipeline.facts.cgroups

    @property
    def has_cgroup_v1(self) -> bool:
        place = next(iter(self._pipeline.files.cgroups.places.values()), None)
        return place is not None and not place.is_v2

    @property
    def has_metadata(self) -> bool:
        """Whether there is a source of labels and owners, even if it is stale."""
        return bool(self.api_server.view or self.pods_api.view)

    @property
    def knows_rejections(self) -> bool:
        return any(view and not view.problem for view in (self.api_server.view, self.pods_api.view))

    async def next_read(self) -> Read:
        """The next read to begin, whenever that is. It will call kubelet."""
        self._schedule.is_requested = True
        read = await asyncio.shield(self._next_read)
        await self.allocatable.caught_up.wait()
        return read

    async def read_after(self, read: Read) -> Read:
        """The latest read, once that is a later one than `read`. It may have begun before this call."""
        while self.last_read is read:
            await self.next_wake_up(self._settings.longest_silence)
        await self.allocatable.caught_up.wait()
        return self.last_read

    async def next_wake_up(self, timeout: float) -> None:
        """Sleep until a read ends, or for this long. Sharing the loop's wake-up costs less than having one's own."""
        self._sleepers.add(sleeper := asyncio.Event())
        timer = asyncio.get_running_loop().call_later(timeout, sleeper.set)
        await sleeper.wait()
        timer.cancel()
        self._sleepers.remove(sleeper)

    async def read_now(self) -> Read:
        """A read that begins after this call. Callers who wait at the same time share it."""
        self._schedule.now()
        return await self.next_read()

    async def read_if_behind(self) -> bool:
        """Wait briefly for the read that could find an unknown ID. Return whether the published pods are current."""
        self._events.drain()  # A file event requests a read.
        is_unsure = bool(self.tracking.pending) or not self._events.is_working
        if is_unsure and time.monotonic() >= self._read_for_miss_at + _MISS_SECONDS:
            self._read_for_miss_at = time.monotonic()
            self._schedule.now()
        try:
            async with asyncio.timeout(_MISS_SECONDS):
                if self._schedule.is_requested:
                    await self.read_now()
                    return True
                await asyncio.shield(self._running_read)  # Between reads, this is the last one, which is done.
        except TimeoutError:
            return False
        return not is_unsure

    async def run(self) -> None:
        if self._settings.file_events:
            self._events.start(asyncio.get_running_loop(), self._on_file_events)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.allocatable.run())
                tasks.create_task(self.api_server.run())
                tasks.create_task(self._slices.run())
                tasks.create_task(self._claims.run())
                tasks.create_task(self.pods_api.run())
                tasks.create_task(self.configz.run())
                while True:
                    # We wait for our turn first, so that the files are fresh and all callers until then are served.
                    if delay := self._kubelet.pacer.delay():
                        await asyncio.sleep(delay)
                    await self._read()
                    await asyncio.sleep(0)  # Watchers and callers come first.
                    await self._schedule.wait()
        finally:
            self._events.close()

    def _on_file_events(self, directories: Collection[str]) -> None:
        self._triggers.on_file_events(directories, is_complete=isinstance(self.last_read.outcome, Reply))

    async def _read(self) -> None:
        self._events.drain()
        began_at, is_requested, is_poll = time.monotonic(), self._schedule.is_requested, self._schedule.begin_read()
        self._running_read, self._next_read = self._next_read, asyncio.get_running_loop().create_future()
        outcome: Reply | KubeletError | None = None
        try:
            self._socket = self._kubelet.connect()
        except KubeletError as error:
            outcome = error
        last = self.last_read.outcome
        retry_soon = outcome is not None or isinstance(last, Reply)
        self._events.take(os.path.dirname(self._socket))  # A new socket is a hint too.
        root, connection = self._roots[self._socket], self._kubelet.connection
        self.pods_api.follow(root, None if outcome else connection, is_poll=is_poll)
        if not self._has_answered:
            await self.pods_api.has_tried.wait()  # The first snapshot must have every source in it.
            await self._wait_for_api_server(self.api_server.has_tried)
            await self._wait_for_api_server(self._slices.has_tried)
        self._pipeline.read_files(root, connection, self.api_server.view, self.pods_api.view, is_poll=is_poll)

        # Only a new List can end a gap in the history.
        listing, must_list = None, is_requested or self._feed.recorder.gap
        if outcome:
            self._pipeline.read_checkpoints()
        elif not must_list and isinstance(last, Reply) and self._triggers.can_skip_list(last, connection):
            outcome, listing = last, Listing({}, connection)
        else:
            outcome, listing = await self._list()
        await give_way(began_at)
        if listing:
            self.configz.follow(listing.connection)
        tracking = self._pipeline.track(
            tracked_at := time.monotonic(), listing, self._slices.inventory, self.configz.policies
        )
        self._claims.want(self._pipeline.claims_of_pods)
        if outcome is not last:
            self._read_at = began_at
        self._schedule.due_at(tracking.deadline)
        if listing:
            self.allocatable.follow(listing.connection, tracking)
            if self._has_answered:
                self._triggers.after_list(listing, is_poll=is_poll)
            else:
                await self.allocatable.caught_up.wait()  # The first snapshot must have every source in it.
                await self._wait_for_api_server(self._claims.has_tried)
                self._has_answered = True
        elif retry_soon:
            self._schedule.due_at(began_at + _RECONNECT_SECONDS)
        await give_way(tracked_at)
        self._publish()

        self.last_read_at = time.monotonic()
        if outcome is not last:
            self.last_read = self._conclude(outcome, tracking)
            self.observe_duration(self.last_read_at - began_at)
        self._running_read.set_result(self.last_read)
        for sleeper in self._sleepers:
            sleeper.set()

    async def _list(self) -> tuple[Reply | KubeletError, Listing | None]:
        try:
            reply = await self._kubelet.call(LIST, meanwhile=self._pipeline.read_checkpoints)
            changes = await offload(len(reply.data) // BYTES_PER_DEVICE, partial(self._parser.parse, reply.data))
        except KubeletError as error:
            return error, None
        return reply, Listing(changes, reply.connection)

    async def _wait_for_api_server(self, has_tried: asyncio.Event) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(has_tried.wait(), self._api_server_due_at - time.monotonic())

    def _publish(self) -> None:
        if not self._has_answered:
            return
        pipeline = self._pipeline
        changes, node, deadline = pipeline.describe(time.monotonic(), self.allocatable.report, self._claims.claims)
        stale = not (pipeline.tracking.complete and self.allocatable.caught_up.is_set())
        leaving, has_metadata = pipeline.enricher.leaving_uids, pipeline.facts.has_metadata
        sources = Sources(self._read_at, pipeline.tracking, self.checkpoints, has_metadata, leaving)
        self._feed.publish(changes, node, sources, stale=stale, metadata_problem=pipeline.metadata_problem)
        self._schedule.due_at(deadline)

    def _conclude(self, outcome: Reply | KubeletError, tracking: Tracking) -> Read:
        if isinstance(outcome, KubeletError):
            self._problems.report(KUBELET, outcome.describe(), outcome.cause_type)
            self.results["failed"] += 1
            return Read(outcome)
        self._problems.clear(KUBELET)
        if not tracking.complete:
            self._problems.report(KUBELET_PODS, _INCOMPLETE, CauseType.NOT_FOUND)
            self.results["incomplete"] += 1
            return Read(KubeletUnavailableError(_INCOMPLETE), tracking.pending)
        self._problems.clear(KUBELET_PODS)
        self.results["complete"] += 1
        self.last_complete_reply = outcome
        return Read(outcome, tracking.pending)
