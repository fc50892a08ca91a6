"""The GetSnapshot call. The file is made piece by piece as the caller takes it, so it is never whole on the node."""

import asyncio
import json
import os
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection
from contextlib import aclosing, suppress
from functools import partial
from glob import glob
from pathlib import Path

from grpc import StatusCode

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.history.errors import HistoryUnavailableError
from podresources_agent.history.export import Page
from podresources_agent.history.keeper import Keeper
from podresources_agent.history.rows import holding_row
from podresources_agent.history.states import LAYOUT, OFFER, USE, Frame, Framer, changed_parts
from podresources_agent.messages.node import encode_allocatable, topology_message
from podresources_agent.model.labels import LabelFilter
from podresources_agent.model.policies import LIMIT_NAMES
from podresources_agent.nrt.export import TopologyExport
from podresources_agent.nrt.resource_topology import NoZonesError, StaleError
from podresources_agent.server.encoding import ListEncoder
from podresources_agent.server.handlers import Context, RefusalError
from podresources_agent.server.pcie import PcieSurvey
from podresources_agent.settings.schema import Settings
from podresources_agent.snapshots import saved
from podresources_agent.snapshots.archive import FACTS, Entry, Writer
from podresources_agent.snapshots.hardware import hardware_names
from podresources_agent.snapshots.present import encode_allocations
from podresources_agent.snapshots.tables import encode_page, page_name
from podresources_agent.sources.sysfs.device_nodes import addresses_named
from podresources_agent.store.events import Action, Event
from podresources_agent.store.filters import Filter
from podresources_agent.sync.feed import Feed
from podresources_agent.sync.loop import SyncLoop
from podresources_agent.tuning import quick_turns

_PIECE_BYTES = 64 << 10
# A caller that waits for its turn or for a long step gets an empty piece this often, and so knows that we are alive.
_SIGN_OF_LIFE_SECONDS = 1.0
# A caller that takes nothing for this long loses its turn.
STALL_SECONDS = 30.0

# A member's name, and what makes its bytes.
_Member = tuple[str, Callable[[], bytes]]


class SnapshotCalls:
    """Makes one snapshot at a time, so that memory does not grow with the number of callers."""

    def __init__(
        self, settings: Settings, feed: Feed, loop: SyncLoop, keeper: Keeper, export: TopologyExport, lists: ListEncoder
    ) -> None:
        self._capture = partial(_Capture, settings, feed, loop, keeper, export, lists)
        self._turn = asyncio.Lock()

    async def stream(self, context: Context, prepare: Callable[[], Awaitable[pb.GetStatusResponse]]) -> None:
        """`prepare` brings the daemon up to date, and returns its status."""
        pieces = asyncio.Queue[bytes](1)
        making = asyncio.create_task(self._make(pieces, prepare))
        try:
            while not (making.done() and pieces.empty()):
                taking = asyncio.create_task(pieces.get())
                try:
                    first = asyncio.FIRST_COMPLETED
                    await asyncio.wait([taking, making], timeout=_SIGN_OF_LIFE_SECONDS, return_when=first)
                    piece = taking.result() if taking.done() else b""
                finally:
                    taking.cancel()
                await context.write(pb.GetSnapshotResponse(data=piece).SerializeToString())
            await making
        finally:
            if not making.cancel() and not making.cancelled():
                making.exception()  # Asyncio would log a failure that the caller did not stay for.

    async def _make(self, pieces: asyncio.Queue[bytes], prepare: Callable[[], Awaitable[pb.GetStatusResponse]]) -> None:
        # The refusal is raised outside, because a stuck caller would keep the capture alive through its traceback.
        with suppress(TimeoutError):
            async with self._turn:
                return await _write(self._capture(await prepare()), pieces)
        text = f"the snapshot was given up, because its reader took nothing for {STALL_SECONDS:.0f} s"
        raise RefusalError(StatusCode.ABORTED, text)


async def _write(capture: "_Capture", pieces: asyncio.Queue[bytes]) -> None:
    async def send() -> None:
        while piece := sink.take():
            async with asyncio.timeout(STALL_SECONDS):
                await pieces.put(piece)

    writer = Writer(sink := _Sink(), [capture.entry])  # type: ignore[arg-type]
    async with aclosing(capture.members()) as members:
        async for name, make in members:
            adding = asyncio.create_task(asyncio.to_thread(_add, writer, name, make))
            try:
                await asyncio.shield(adding)
            finally:
                await adding  # If the caller has gone, the next one's turn must still wait for the thread.
            await send()
    writer.close()
    await send()


@quick_turns()
def _add(writer: Writer, name: str, make: Callable[[], bytes]) -> None:
    writer.add(0, name, make())


class _Sink:
    """A file that cannot seek, and whose bytes are taken away as they are written."""

    def __init__(self) -> None:
        self._data = bytearray()

    def write(self, data: bytes) -> int:
        self._data += data
        return len(data)

    def flush(self) -> None:
        """Nothing is buffered elsewhere."""

    def take(self) -> bytes:
        piece = bytes(self._data[:_PIECE_BYTES])
        del self._data[:_PIECE_BYTES]
        return piece


class _Capture:
    """The node at one moment. The constructor does not await, and keeps only values that never change."""

    def __init__(
        self,
        settings: Settings,
        feed: Feed,
        loop: SyncLoop,
        keeper: Keeper,
        export: TopologyExport,
        lists: ListEncoder,
        status: pb.GetStatusResponse,
    ) -> None:
        self._settings, self._clock, self._keeper, self._lists = settings, feed.clock, keeper, lists
        self._time, self._status, self._snapshot, self._hardware = feed.tick(), status, feed.snapshot, loop.hardware
        self.entry = Entry(settings.node, feed.clock.timeline.wall(self._time))
        with feed.recorder.lock:
            self._holdings, self._gap = feed.recorder.lasting_holdings(), feed.recorder.open_gap()
        pods, recorded = self._snapshot.pods.values(), loop.checkpoints.allocations
        self._allocations = {pod.uid: recorded[pod.uid] for pod in pods if pod.uid in recorded}
        self._facts = saved.NodeFacts(
            *(0, ()),
            labels=settings.labels or (),
            has_metadata=loop.has_metadata,
            knows_rejections=loop.knows_rejections,
            limits={name: getattr(self._snapshot.node.policies, name) for name in LIMIT_NAMES},
        )
        self._frame: Frame | None = None
        self._resource_topology: object = None
        if not status.ready:
            self._refuse(saved.CALLS[1:], "kubelet had not answered yet when the snapshot was taken")
            return
        events = [Event(Action.ADDED, pod) for pod in pods]
        self._frame = Framer().frame(self._time, self._snapshot, events, loop.tracking, loop.checkpoints)
        try:
            self._resource_topology = export.current()
        except (StaleError, NoZonesError) as error:
            code = StatusCode.UNAVAILABLE if isinstance(error, StaleError) else StatusCode.FAILED_PRECONDITION
            self._refuse(["GetNodeResourceTopology"], str(error), code)

    async def members(self) -> AsyncGenerator[_Member, None]:
        facts, export, shift = self._facts, None, self._clock.start.offset
        try:
            observed_until = self._gap.since if self._gap else self._time
            export, facts.history_caveat = await self._keeper.export(
                self._time, observed_until, LabelFilter(facts.labels)
            )
            shift = export.shift
        except HistoryUnavailableError as error:
            facts.history_problem = str(error)
        facts.time = round(self._time + shift, 6)
        segments = (each for each in self._clock.segments if each.since <= self._time)
        facts.clock = [(round(at + shift, 6), round(offset - shift, 6), boot) for at, offset, boot in segments]
        facts.gap = self._gap and (round(self._gap.since + shift, 6), self._gap.cause.value)

        yield saved.reply_name("GetStatus"), self._status.SerializeToString
        yield saved.HOLDINGS, partial(self._encode_holdings, shift)
        if self._frame:
            listed = await self._lists.encode(self._snapshot, Filter())
            yield saved.reply_name("List"), lambda: listed
            for member in self._present(self._frame):
                yield member
        try:
            while export and (page := await self._keeper.export_page(export)):
                yield page_name(facts.history_pages), partial(encode_page, page)
                facts.history_pages += 1
        except HistoryUnavailableError as error:
            facts.history_problem = str(error)
        yield FACTS, self._encode_facts

    def _present(self, frame: Frame) -> list[_Member]:
        snapshot, node = self._snapshot, self._snapshot.node

        def pcie() -> bytes:
            return PcieSurvey(snapshot, self._hardware, self._settings.sysfs).answer(pb.GetPcieRequest(tree=True))

        def resource_topology() -> bytes:
            text, version = json.dumps(self._resource_topology), snapshot.version
            return pb.GetNodeResourceTopologyResponse(json=text, resource_version=version).SerializeToString()

        replies = {"GetTopology": lambda: topology_message(snapshot).SerializeToString(), "GetPcie": pcie}
        if self._resource_topology:
            replies["GetNodeResourceTopology"] = resource_topology
        if node.allocatable and node.availability:
            replies["GetAllocatableResources"] = partial(
                encode_allocatable, snapshot, node.allocatable, node.availability
            )
        else:
            self._refuse(["GetAllocatableResources"], "kubelet had not said what is allocatable")
        return [
            *((saved.reply_name(call), make) for call, make in replies.items()),
            *((saved.state_name(kind), partial(_encode_state, frame, kind)) for kind in (LAYOUT, OFFER, USE)),
            (saved.ALLOCATIONS, partial(encode_allocations, self._allocations)),
        ]

    def _encode_holdings(self, shift: float) -> bytes:
        found = (holding_row(None, each) for each in self._holdings)
        return encode_page(Page("holdings", [row._replace(since=round(row.since + shift, 6)) for row in found]))

    def _encode_facts(self) -> bytes:
        addresses = {name for part in self._hardware.at_address("") for name in (part.address, part.unit) if name}
        kernel_names = _kernel_names(self._settings.sysfs, addresses)
        self._facts.hardware = hardware_names(self._hardware, kernel_names)
        return self._facts.encode()

    def _refuse(self, calls: Collection[str], text: str, code: StatusCode = StatusCode.UNAVAILABLE) -> None:
        self._facts.refusals |= dict.fromkeys(calls, (code.name, text))


def _encode_state(frame: Frame, kind: str) -> bytes:
    """The parts of the other kinds are the same in both frames, so only this kind's are encoded."""
    fields = {LAYOUT: {"layout": None}, OFFER: {"offer": None}, USE: {"use": None}}[kind]
    parts = sorted(changed_parts(frame._replace(**fields), frame))  # type: ignore[arg-type]
    return b"".join(data or b"" for _, _, data in parts)


def _kernel_names(sysfs: Path, addresses: Collection[str]) -> dict[str, list[str]]:
    """The names that the kernel has for the devices at these addresses, such as mlx5_0 and renderD128."""
    links = glob("*/*", root_dir=sysfs / "class") if addresses else ()
    is_near = set(addresses).intersection
    names = {each for each in links if is_near(os.path.realpath(sysfs / "class" / each / "device").split("/"))}
    found = {name: addresses_named(str(sysfs), name, "") for name in sorted(set(map(os.path.basename, names)))}
    return {name: each for name, each in found.items() if is_near(each)}
