"""Read the files, then kubelet; reconcile; publish."""

import asyncio
import time
from dataclasses import dataclass

from podresources_agent.core.evidence import Checkpoints
from podresources_agent.core.methods import GET_ALLOCATABLE, LIST
from podresources_agent.core.model import Allocatable, PodName
from podresources_agent.core.reconcile import Listing, Reconciler, Verdict
from podresources_agent.kubelet.client import KubeletClient, KubeletError, KubeletUnavailableError, Reply
from podresources_agent.kubelet.replies import ListParser, parse_allocatable
from podresources_agent.logs import Problems, Source
from podresources_agent.node.evidence import EvidenceReader
from podresources_agent.node.file_events import FileEvents
from podresources_agent.settings.schema import Settings
from podresources_agent.sync.feed import Feed
from podresources_agent.sync.schedule import Schedule

KUBELET = Source("kubelet", "answers are stale, or unavailable if kubelet has never answered")
KUBELET_PODS = Source("kubelet-pods", "answers are stale", optional=True)
KUBELET_ALLOCATABLE = Source("kubelet-allocatable", "the allocatable resources are stale or unknown")

# Trying a socket on which nothing listens costs kubelet nothing.
_RECONNECT_SECONDS = 0.25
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
        self._schedule = Schedule()
        self._files = EvidenceReader(settings, problems)
        self._file_events = FileEvents(self._schedule.hint, problems)
        self._parser = ListParser()
        self._reconciler = Reconciler(
            admission_timeout=settings.admission_timeout, restart_grace=settings.restart_grace, node_name=settings.node
        )
        self._roots = settings.kubelet_roots
        self._socket = next(iter(self._roots))
        self._allocatable: Allocatable | None = None
        self._allocatable_read: tuple[float, int, Checkpoints] | None = None
        self._next_read: asyncio.Future[Read] = asyncio.get_running_loop().create_future()
        self.last_read = Read(KubeletUnavailableError("kubelet has not been read yet"))
        self.last_read_at = time.monotonic()
        # By method, for callers of kubelet's own service who allow an older reply.
        self.complete_replies: dict[str, Reply] = {}

    async def next_read(self) -> Read:
        """The next read to begin, whenever that is."""
        return await asyncio.shield(self._next_read)

    async def read_now(self) -> Read:
        """A read that begins after this call. Callers who wait at the same time share it."""
        self._schedule.now()
        return await self.next_read()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._file_events.run())
            while True:
                # Wait for our turn first, so that the files are fresh and every caller until then is served.
                await asyncio.sleep(self._kubelet.pacer.delay())
                self._schedule.begin_read()
                waiting, self._next_read = self._next_read, asyncio.get_running_loop().create_future()
                self.last_read, read_again_at = await self._read()
                self.last_read_at = time.monotonic()
                if self._settings.file_events:
                    self._file_events.watch({*self._files.folders(self._roots[self._socket]), str(self._socket.parent)})
                waiting.set_result(self.last_read)
                await self._schedule.wait(read_again_at)

    async def _read(self) -> tuple[Read, float]:
        """One read, and when the next is due."""
        began_at = time.monotonic()
        outcome: Reply | KubeletError | None = None
        interval = self._settings.poll_interval
        try:
            self._socket = self._kubelet.connect()
        except KubeletError as error:
            outcome, interval = error, min(interval, _RECONNECT_SECONDS)
        unsettled = bool(self.last_read.pending) or isinstance(self.last_read.outcome, KubeletError)
        evidence = self._files.read(self._roots[self._socket], thorough=unsettled and outcome is None)

        listing = allocatable = None
        if outcome is None:
            try:
                outcome = await self._kubelet.call(LIST)
                pods = self._parser.parse(outcome.data)
                allocatable = await self._read_allocatable(outcome.connection, evidence.checkpoints)
                listing = Listing(pods, outcome.connection)
            except KubeletError as error:
                outcome = error
                if isinstance(self.last_read.outcome, Reply):
                    interval = min(interval, _RECONNECT_SECONDS)

        verdict = self._reconciler.step(time.monotonic(), evidence, listing)
        read = self._publish(outcome, allocatable, verdict)
        return read, min(began_at + interval, verdict.read_again_at or float("inf"))

    async def _read_allocatable(self, connection: int, checkpoints: Checkpoints) -> Reply | None:
        """Ask on every other poll, and whenever there is reason to expect a change."""
        now = time.monotonic()
        if self._allocatable_read:
            read_at, last_connection, last_checkpoints = self._allocatable_read
            is_recent = now - read_at < 1.5 * self._settings.poll_interval
            if is_recent and connection == last_connection and checkpoints is last_checkpoints:
                return None
        self._allocatable_read = (now, connection, checkpoints)
        try:
            reply = await self._kubelet.call(GET_ALLOCATABLE, over=connection)
            self._allocatable = parse_allocatable(reply.data)
        except KubeletError as error:
            self._problems.report(KUBELET_ALLOCATABLE, describe(error))
            return None
        self._problems.clear(KUBELET_ALLOCATABLE)
        return reply

    def _publish(self, outcome: Reply | KubeletError, allocatable_reply: Reply | None, verdict: Verdict) -> Read:
        known = self._feed.snapshot.allocatable
        if isinstance(outcome, KubeletError):
            self._problems.report(KUBELET, describe(outcome))
            if self._feed.ready:
                self._feed.publish(verdict.pods, stale=True, allocatable=known)
            return Read(outcome)
        self._problems.clear(KUBELET)
        if not verdict.complete:
            self._problems.report(KUBELET_PODS, _INCOMPLETE, missing=True)
            # A starting kubelet has nothing allocatable either, so what we knew is closer to the truth.
            self._feed.publish(verdict.pods, stale=True, allocatable=known or self._allocatable)
            return Read(KubeletUnavailableError(_INCOMPLETE), verdict.pending)
        self._problems.clear(KUBELET_PODS)
        self._feed.publish(verdict.pods, stale=False, allocatable=self._allocatable)
        self.complete_replies[LIST] = outcome
        if allocatable_reply:
            self.complete_replies[GET_ALLOCATABLE] = allocatable_reply
        return Read(outcome, verdict.pending)


def describe(error: KubeletError) -> str:
    return str(error) if isinstance(error, KubeletUnavailableError) else f"{error.code.name}: {error}"
