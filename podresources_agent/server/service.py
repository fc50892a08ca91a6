"""podresources.agent.v1.PodResources. The .proto file describes each call."""

import asyncio
import json
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING

import grpc
from grpc import StatusCode

from podresources_agent import __version__
from podresources_agent.api import agent_pb2 as pb
from podresources_agent.history.keeper import Keeper
from podresources_agent.logs import Problems
from podresources_agent.messages.node import (
    encode_allocatable,
    problem_message,
    topology_message,
)
from podresources_agent.messages.pods import pod_message
from podresources_agent.model.container_index import IdMatch, absence, check_keys
from podresources_agent.model.pods import PodName
from podresources_agent.nrt.export import TopologyExport
from podresources_agent.nrt.resource_topology import NoZonesError, StaleError
from podresources_agent.server.encoding import ListEncoder
from podresources_agent.server.handlers import Context, RefusalError, decode, stale_header, streaming, unary
from podresources_agent.server.history import HistoryCalls, is_about_now
from podresources_agent.server.live_history import LiveHistory
from podresources_agent.server.watch import Watches
from podresources_agent.settings.schema import Settings
from podresources_agent.sources.cgroups.pods import CGROUPS
from podresources_agent.sources.kubelet.client import KubeletError
from podresources_agent.store.events import Event, Subscription
from podresources_agent.store.filters import Filter
from podresources_agent.store.store import Snapshot
from podresources_agent.sync.allocatable import KUBELET_ALLOCATABLE
from podresources_agent.sync.feed import Feed
from podresources_agent.sync.loop import SyncLoop
from podresources_agent.sync.offload import offload
from podresources_agent.tuning import quick_turns

if TYPE_CHECKING:
    from podresources_agent.server.interference import Measurements
    from podresources_agent.server.snapshot import SnapshotCalls

SERVICE = "podresources.agent.v1.PodResources"


class AgentService:
    def __init__(
        self,
        settings: Settings,
        feed: Feed,
        loop: SyncLoop,
        watches: Watches,
        export: TopologyExport,
        problems: Problems,
        keeper: Keeper,
    ) -> None:
        self._settings = settings
        self._feed = feed
        self._loop = loop
        self._watches = watches
        self._export = export
        self._problems = problems
        self._lists = ListEncoder()
        self._fitting = asyncio.Lock()
        self._reading_pcie = asyncio.Lock()
        self._history_calls = LiveHistory(settings, feed, keeper, self._fitting)
        self._keeper = keeper

    def handler(self) -> grpc.GenericRpcHandler:
        methods = {
            "List": self._list,
            "Get": self._get,
            "GetAllocatableResources": self._get_allocatable,
            "GetTopology": self._get_topology,
            "GetHolders": self._get_holders,
            "GetPcie": self._get_pcie,
            "GetUsage": self._get_usage,
            "GetNodeResourceTopology": self._get_resource_topology,
            "Fit": self._fit,
            "ExplainRejection": self._explain_rejection,
            "ListRejections": self._list_rejections,
            "MeasureInterference": self._measure_interference,
            "GetStatus": self._get_status,
        }
        handlers = {name: unary(f"/{SERVICE}/{name}", method, self._problems) for name, method in methods.items()}
        handlers |= {"Watch": streaming(self._watch), "GetSnapshot": streaming(self._get_snapshot)}
        return grpc.method_handlers_generic_handler(SERVICE, handlers)

    async def _list(self, data: bytes, context: Context) -> bytes:
        pod_filter, consistent, request = _list_request(data)
        if request.HasField("at"):
            return await self._history.at(request, lambda moment: moment.list_reply(pod_filter))
        if consistent:
            await self._catch_up(lambda name: pod_filter.namespace in ("", name.namespace))
        return await self._lists.encode(self._snapshot(refuse_stale=consistent), pod_filter)

    async def _get(self, data: bytes, context: Context) -> bytes:
        request = decode(pb.GetRequest, data)
        name, has_id = PodName(request.namespace, request.name), bool(request.container_id or request.cgroup_id)
        try:
            check_keys(request.uid, *name, request.container_id, request.cgroup_id)
        except ValueError as error:
            raise RefusalError(StatusCode.INVALID_ARGUMENT, str(error)) from None

        def may_be(pending: PodName) -> bool:
            """An ID that is not published could turn out to be any pending pod's."""
            if request.name:
                return pending == name
            match = self._find(request)
            return not (match and (pod := match.value.pod)) or pod.key == pending

        is_current = True
        if request.consistent:
            await self._catch_up(may_be)
        elif has_id and not self._snapshot().stale and not self._find(request):
            is_current = await self._loop.read_if_behind()  # An eBPF program sees a new container before we do.
        snapshot = self._snapshot(refuse_stale=request.consistent)
        reply = pb.GetResponse(
            resource_version=snapshot.version, stale=snapshot.stale, metadata_problem=snapshot.metadata_problem
        )
        if request.name and name in snapshot.pods:
            reply.pod.CopyFrom(pod_message(snapshot.pods[name], snapshot.pod_versions[name], snapshot.tenures[name]))
        elif (match := self._find(request)) and (event := match.value).pod:
            reply.MergeFrom(pb.GetResponse(pod=pod_message(event.pod, event.version, event.tenure), **match.fields()))
        is_found = reply.HasField("pod")
        if has_id and not is_found and (cause := self._why_unknown(request)):
            raise RefusalError(StatusCode.UNAVAILABLE, f"the pod is unknown, because {cause}")
        stale = snapshot.stale or not (is_found or is_current)
        await context.send_initial_metadata([stale_header(stale)])
        if not is_found:
            wanted = str(name) if request.name else request.uid
            message = absence(wanted, request.container_id, request.cgroup_id, stale=stale)
            raise RefusalError(StatusCode.NOT_FOUND, message)
        return reply.SerializeToString()

    def _find(self, request: pb.GetRequest) -> IdMatch[Event] | None:
        index, now = self._feed.containers, time.monotonic()
        try:
            match = index.find(container_id=request.container_id, cgroup_id=request.cgroup_id, uid=request.uid, now=now)
        except ValueError as error:
            raise RefusalError(StatusCode.INVALID_ARGUMENT, str(error)) from None
        if not match and (parent := self._loop.cgroup_parents.get(request.cgroup_id)):
            return index.find(cgroup_id=parent, now=now)
        return match or (index.find_lingering(request.uid) if request.allow_lingering else None)

    def _why_unknown(self, request: pb.GetRequest) -> str:
        if cause := self._problems.current.get(CGROUPS):
            return f"the agent learns IDs from the node's cgroups, which it cannot read: {cause}"
        if request.cgroup_id and self._loop.has_cgroup_v1:
            return "this node has cgroup v1, where containers have no cgroup ID. Give a container ID or a PID"
        return ""

    async def _watch(self, data: bytes, context: Context) -> None:
        request = decode(pb.WatchRequest, data)
        if request.resource_version and request.send_initial_events:
            raise RefusalError(StatusCode.INVALID_ARGUMENT, "give resource_version or send_initial_events, not both")
        subscription = Subscription(_filter(request), request.allow_modified, request.allow_bookmarks)
        snapshot = self._snapshot()
        version = request.resource_version or snapshot.version
        await self._watches.stream(context, subscription, version, snapshot if request.send_initial_events else None)

    async def _get_allocatable(self, data: bytes, context: Context) -> bytes:
        if (request := decode(pb.GetAllocatableResourcesRequest, data)).HasField("at"):
            return await self._history.at(request, lambda moment: moment.allocatable_reply())
        self._loop.allocatable.expect_change()  # A client that keeps asking gets answers that are no older than a poll.
        snapshot = self._snapshot()
        allocatable, available = snapshot.node.allocatable, snapshot.node.availability
        if allocatable is None or available is None:
            cause = self._problems.current.get(KUBELET_ALLOCATABLE)
            raise RefusalError(StatusCode.UNAVAILABLE, f"kubelet has not said what is allocatable: {cause}")
        return await offload(len(allocatable.devices), partial(encode_allocatable, snapshot, allocatable, available))

    async def _get_topology(self, data: bytes, context: Context) -> bytes:
        if (request := decode(pb.GetTopologyRequest, data)).HasField("at"):
            return await self._history.at(request, lambda moment: moment.topology_reply())
        return topology_message(self._snapshot()).SerializeToString()

    async def _get_holders(self, data: bytes, context: Context) -> bytes:
        request = decode(pb.GetHoldersRequest, data)
        if is_about_now(request) and not self._snapshot().stale:
            await self._catch_up(lambda name: True)  # The holder may be a pod that is still being admitted.
        return await self._history.holders(request, self._loop.hardware, self._loop.cgroups)

    async def _get_pcie(self, data: bytes, context: Context) -> bytes:
        from podresources_agent.server.pcie import PcieSurvey  # A daemon that is never asked does not carry it.

        request = decode(pb.GetPcieRequest, data)
        async with self._reading_pcie:  # Many callers must not take all of the threads.
            survey = PcieSurvey(self._snapshot(), self._loop.hardware, self._settings.sysfs)
            return await asyncio.to_thread(quick_turns()(survey.answer), request)

    async def _get_usage(self, data: bytes, context: Context) -> bytes:
        request = decode(pb.GetUsageRequest, data)
        return await self._history.usage(request, has_metadata=self._loop.has_metadata)

    async def _get_resource_topology(self, data: bytes, context: Context) -> bytes:
        decode(pb.GetNodeResourceTopologyRequest, data)
        version = self._snapshot().version
        try:
            text = json.dumps(self._export.current())
        except StaleError as error:
            raise RefusalError(StatusCode.UNAVAILABLE, str(error)) from None
        except NoZonesError as error:
            raise RefusalError(StatusCode.FAILED_PRECONDITION, str(error)) from None
        return pb.GetNodeResourceTopologyResponse(json=text, resource_version=version).SerializeToString()

    async def _fit(self, data: bytes, context: Context) -> bytes:
        # The import is here, so that a daemon that is never asked does not carry the model.
        from podresources_agent.server import fit

        request = decode(pb.FitRequest, data)
        if request.HasField("at"):
            return await self._history.fit(request)
        pod = fit.pod_of(request)
        if not self._snapshot().stale:
            await self._catch_up(lambda name: True)
            await self._loop.allocatable.read_now()  # A device plugin can die without a file event.
        # One search at a time, or their steps would add up to a wait for everyone else.
        async with self._fitting:
            return (await fit.answer(pod, request, self._snapshot(), self._loop.checkpoints)).SerializeToString()

    async def _explain_rejection(self, data: bytes, context: Context) -> bytes:
        request = decode(pb.ExplainRejectionRequest, data)
        if not self._snapshot().stale:
            await self._catch_up(lambda name: True)  # The pod that was in the way may still be pending.
        return await self._history.explain_rejection(request, context, has_source=self._loop.knows_rejections)

    async def _list_rejections(self, data: bytes, context: Context) -> bytes:
        request = decode(pb.ListRejectionsRequest, data)
        return await self._history.list_rejections(request, has_source=self._loop.knows_rejections)

    async def _measure_interference(self, data: bytes, context: Context) -> bytes:
        self._snapshot()
        return await self._measurements.measure(decode(pb.MeasureInterferenceRequest, data))

    @cached_property
    def _measurements(self) -> "Measurements":
        from podresources_agent.server.interference import Measurements

        return Measurements(self._settings, self._feed, self._loop)

    async def _get_snapshot(self, data: bytes, context: Context) -> None:
        async def prepare() -> pb.GetStatusResponse:
            # A node that misbehaves is saved as it is, even if kubelet cannot be read first.
            with suppress(RefusalError, TimeoutError):
                if not self._snapshot().stale:
                    async with asyncio.timeout(self._settings.admission_timeout):
                        await self._catch_up(lambda name: True)
                        await self._loop.allocatable.read_now()
            return self._status()

        decode(pb.GetSnapshotRequest, data)
        await self._snapshot_calls.stream(context, prepare)

    @cached_property
    def _snapshot_calls(self) -> "SnapshotCalls":
        from podresources_agent.server.snapshot import SnapshotCalls

        return SnapshotCalls(self._settings, self._feed, self._loop, self._keeper, self._export, self._lists)

    @property
    def _history(self) -> HistoryCalls:
        self._snapshot()  # Like the others, these calls are refused until kubelet has answered once.
        return self._history_calls

    async def _get_status(self, data: bytes, context: Context) -> bytes:
        decode(pb.GetStatusRequest, data)
        return self._status().SerializeToString()

    def _status(self) -> pb.GetStatusResponse:
        problems = sorted(self._problems.current.items(), key=lambda item: item[0].name)
        return pb.GetStatusResponse(
            version=__version__,
            node_name=self._settings.node,
            ready=self._feed.ready,
            stale=self._feed.snapshot.stale,
            problems=[problem_message(source, cause, self._problems.cause_types[source]) for source, cause in problems],
        )

    def _snapshot(self, *, refuse_stale: bool = False) -> Snapshot:
        snapshot = self._feed.snapshot
        if not self._feed.ready or (refuse_stale and snapshot.stale):
            outcome = self._loop.last_read.outcome
            cause = f": {outcome.describe()}" if isinstance(outcome, KubeletError) else ""
            lack = "no consistent answer" if self._feed.ready else "kubelet has not answered yet"
            raise RefusalError(StatusCode.UNAVAILABLE, f"{lack}{cause}")
        return snapshot

    async def _catch_up(self, is_wanted: Callable[[PodName], bool]) -> None:
        """Read kubelet, and wait for the wanted pods that it lists but that are not believed yet.

        The wait also ends when the snapshot turns stale. The caller then refuses, or marks its answer as stale.
        """
        read = await self._loop.read_now()
        pending = set(filter(is_wanted, read.pending))
        # One wait can lead to another, as when a doubted change turns out to be a namesake that is being admitted.
        admission = self._settings.admission_timeout
        limit = max(self._loop.tracking.pending_until - time.monotonic(), admission) + admission + 1
        try:
            async with asyncio.timeout(limit):
                while (pending or isinstance(read.outcome, KubeletError)) and not self._feed.snapshot.stale:
                    has_failed, read = isinstance(read.outcome, KubeletError), await self._loop.read_after(read)
                    # A failed read says nothing about which pods are pending.
                    pending = set(filter(is_wanted, read.pending if has_failed else pending & read.pending))
        except TimeoutError:
            pods = f"pod {min(pending)}" if pending else "its pods"
            cause = f"what kubelet says about {pods} has not settled within {limit:.0f} s"
            raise RefusalError(StatusCode.UNAVAILABLE, f"no consistent answer: {cause}") from None


# Pollers send the same few requests for ever.
@lru_cache(maxsize=8)
def _list_request(data: bytes) -> tuple[Filter, bool, pb.ListRequest]:
    request = decode(pb.ListRequest, data)
    if request.consistent and request.HasField("at"):
        raise RefusalError(StatusCode.INVALID_ARGUMENT, "give consistent or at, not both")
    return _filter(request), request.consistent, request


def _filter(request: pb.ListRequest | pb.WatchRequest) -> Filter:
    return Filter(request.namespace, request.resource_name, request.exclusive_only)
