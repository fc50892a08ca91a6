"""The client for asyncio."""

import asyncio
import os
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any, Self, Unpack, cast

import grpc

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.api.agent_pb2_grpc import PodResourcesStub
from podresources_agent.client import calls
from podresources_agent.client.calls import Time
from podresources_agent.client.informer import BaseInformer
from podresources_agent.client.lookups import failure, get_requests
from podresources_agent.client.routes import AgentRoute, SocketRoute, choose_route
from podresources_agent.client.tracker import Tracker
from podresources_agent.errors import AgentError, NotFoundError, UnavailableError

if TYPE_CHECKING:
    from podresources_agent.api.agent_pb2_grpc import PodResourcesAsyncStub


class AsyncClient:
    """Offers the methods of Client as coroutines. Use it from one event loop."""

    def __init__(
        self,
        socket: str | os.PathLike[str] | AgentRoute | None = None,
        *,
        timeout: float = calls.TIMEOUT_SECONDS,
        node: str | None = None,
        kubeconfig: str | os.PathLike[str] | None = None,
        context: str | None = None,
        agent_namespace: str | None = None,
    ) -> None:
        self._route = choose_route(socket, timeout, node, kubeconfig, context, agent_namespace)
        # This is empty for a client of a socket.
        self.node = self._route.node
        self._closed = asyncio.Event()
        self._streams: set[grpc.aio.UnaryStreamCall[pb.WatchRequest, pb.WatchEvent]] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """End the loops over this client's watches and informers, in whatever task they are."""
        self._closed.set()
        for stream in self._streams.copy():
            stream.cancel()
        await self._route.aclose()

    async def list(
        self,
        *,
        namespace: str = "",
        resource_name: str = "",
        exclusive_only: bool = False,
        consistent: bool = False,
        at: Time | None = None,
    ) -> pb.ListResponse:
        """Returns the pods at one resource version, or as they were `at` a past time."""
        request = pb.ListRequest(
            namespace=namespace, resource_name=resource_name, exclusive_only=exclusive_only, consistent=consistent
        )
        async with self._connect() as stub:
            return calls.understood(request, await stub.List(calls.timed(request, at=at), timeout=self._route.timeout))

    async def get(
        self,
        namespace: str = "",
        name: str = "",
        *,
        uid: str = "",
        container_id: str = "",
        cgroup_id: int = 0,
        pid: int | None = None,
        consistent: bool = False,
    ) -> pb.GetResponse:
        """Returns one pod: by namespace and name, UID, container ID, cgroup ID or PID. Raises NotFoundError.

        A PID is looked up in this process's /proc, or in $HOST_PROC if that is set.
        """
        request = pb.GetRequest(
            namespace=namespace,
            name=name,
            uid=uid,
            container_id=container_id,
            cgroup_id=cgroup_id,
            consistent=consistent,
        )
        errors: list[AgentError] = []
        for each in get_requests(request, pid, is_local=isinstance(self._route, SocketRoute)):
            try:
                return await self._get(each)
            except (NotFoundError, UnavailableError) as error:
                errors.append(error)
        raise failure(errors, each, pid)

    async def _get(self, request: pb.GetRequest) -> pb.GetResponse:
        async with self._connect() as stub:
            return await stub.Get(request, timeout=self._route.timeout)

    async def allocatable(self, *, at: Time | None = None) -> pb.GetAllocatableResourcesResponse:
        """Returns what kubelet can allocate, and how much of it is free."""
        async with self._connect() as stub:
            request = calls.timed(pb.GetAllocatableResourcesRequest(), at=at)
            return calls.understood(request, await stub.GetAllocatableResources(request, timeout=self._route.timeout))

    async def topology(self, *, at: Time | None = None) -> pb.GetTopologyResponse:
        """Returns the machine's topology and kubelet's policies."""
        async with self._connect() as stub:
            request = calls.timed(pb.GetTopologyRequest(), at=at)
            return calls.understood(request, await stub.GetTopology(request, timeout=self._route.timeout))

    async def holders(
        self, thing: str, *, at: Time | None = None, since: Time | None = None, until: Time | None = None
    ) -> pb.GetHoldersResponse:
        """Returns who holds a device or a CPU, or who held it at a time or in a period. Naive times are local."""
        async with self._connect() as stub:
            request = calls.timed(pb.GetHoldersRequest(thing=thing), at=at, since=since, until=until)
            return await stub.GetHolders(request, timeout=self._route.timeout)

    async def usage(
        self,
        *,
        since: Time | None = None,
        until: Time | None = None,
        by: str = "pod",
        namespace: str = "",
        resource_name: str = "",
        label_selector: str = "",
    ) -> pb.GetUsageResponse:
        """Returns for how long CPUs and devices were held. Naive times are local.

        `by` is "pod", "namespace", "owner", "workload" or "label:NAME". The reply's `gaps` say what is not on record.
        """
        request = calls.usage_request(by, namespace, resource_name, label_selector)
        async with self._connect() as stub:
            reply = await stub.GetUsage(calls.timed(request, since=since, until=until), timeout=self._route.timeout)
        return calls.understood(request, reply)

    async def node_resource_topology(self) -> pb.GetNodeResourceTopologyResponse:
        """Returns this node's NodeResourceTopology object."""
        async with self._connect() as stub:
            return await stub.GetNodeResourceTopology(pb.GetNodeResourceTopologyRequest(), timeout=self._route.timeout)

    async def fit(
        self, spec: Mapping[str, Any], *, at: Time | None = None, **options: Unpack[calls.FitOptions]
    ) -> pb.FitResponse:
        """Returns whether kubelet would admit a pod, now or `at` a time. `spec` is as it is in a manifest."""
        request = pb.FitRequest(spec=calls.spec_message(spec), **options)
        async with self._connect() as stub:
            return calls.understood(request, await stub.Fit(calls.timed(request, at=at), timeout=self._route.timeout))

    async def explain_rejection(
        self, namespace: str, name: str, *, rejection: pb.Rejection | None = None, policy: str = "", scope: str = ""
    ) -> pb.ExplainRejectionResponse:
        """Returns why kubelet rejected a pod. An empty namespace means any. Raises NotFoundError."""
        request = pb.ExplainRejectionRequest(
            namespace=namespace, name=name, rejection=rejection, policy=policy, scope=scope
        )
        async with self._connect() as stub:
            return await stub.ExplainRejection(request, timeout=self._route.timeout)

    async def list_rejections(
        self, *, namespace: str = "", workload: str = "", since: Time | None = None
    ) -> pb.ListRejectionsResponse:
        """Returns the latest rejections that the daemon has seen. A `workload` is such as "Deployment/web"."""
        request = pb.ListRejectionsRequest(namespace=namespace, workload=workload)
        async with self._connect() as stub:
            return await stub.ListRejections(calls.timed(request, since=since), timeout=self._route.timeout)

    async def measure_interference(
        self, *, namespace: str = "", name: str = "", seconds: float = 1.0
    ) -> pb.MeasureInterferenceResponse:
        """Watches the containers that have exclusive CPUs, and returns what slows them."""
        request = pb.MeasureInterferenceRequest(namespace=namespace, name=name, seconds=seconds)
        async with self._connect() as stub:
            return await stub.MeasureInterference(request, timeout=self._route.timeout + seconds)

    async def pcie(self, *, namespace: str = "", name: str = "", tree: bool = False) -> pb.GetPcieResponse:
        """Returns the PCIe distances and link widths of the pods' devices. `tree` adds all that are offered or held."""
        request = pb.GetPcieRequest(namespace=namespace, name=name, tree=tree)
        async with self._connect() as stub:
            return await stub.GetPcie(request, timeout=self._route.timeout)

    async def status(self) -> pb.GetStatusResponse:
        """Returns the daemon's own state, and what it cannot read."""
        async with self._connect() as stub:
            return await stub.GetStatus(pb.GetStatusRequest(), timeout=self._route.timeout)

    async def snapshot(self) -> AsyncGenerator[bytes, None]:
        """Yields the pieces of a snapshot's file. The timeout applies to each piece, and not to the whole."""
        async with self._connect() as stub:
            stream = stub.GetSnapshot(pb.GetSnapshotRequest())
            try:
                pieces = aiter(stream)
                while piece := await asyncio.wait_for(anext(pieces, None), self._route.timeout):
                    yield piece.data
            except TimeoutError:
                raise UnavailableError(calls.SNAPSHOT_STALLED) from None
            finally:
                stream.cancel()

    async def watch(
        self,
        *,
        namespace: str = "",
        resource_name: str = "",
        exclusive_only: bool = False,
        resource_version: int = 0,
        send_initial_events: bool = False,
        allow_modified: bool = False,
        allow_bookmarks: bool = False,
    ) -> AsyncGenerator[pb.WatchEvent, None]:
        """Yields one stream's events. It opens when iteration begins, and raises if it breaks. See also `informer`."""
        request = pb.WatchRequest(
            namespace=namespace,
            resource_name=resource_name,
            exclusive_only=exclusive_only,
            resource_version=resource_version,
            send_initial_events=send_initial_events,
            allow_modified=allow_modified,
            allow_bookmarks=allow_bookmarks,
        )
        async with aclosing(self._stream(request)) as events:
            async for event in events:
                if event is not None:
                    yield event

    def informer(
        self,
        *,
        namespace: str = "",
        resource_name: str = "",
        exclusive_only: bool = False,
        allow_modified: bool = False,
        allow_bookmarks: bool = False,
        periodic_bookmarks: bool = False,
        saved: str | bytes | None = None,
    ) -> "AsyncInformer":
        """Yields the current pods as ADDED, then every change, across broken streams and restarts of the daemon.

        With `saved`, it carries on from where another informer's `save` was called. Raises SavedStateError.
        """
        wanted = pb.WatchRequest(
            namespace=namespace,
            resource_name=resource_name,
            exclusive_only=exclusive_only,
            allow_modified=allow_modified,
            allow_bookmarks=allow_bookmarks,
        )
        return AsyncInformer(self, Tracker(wanted, periodic_bookmarks=periodic_bookmarks), saved)

    @asynccontextmanager
    async def _connect(self) -> AsyncIterator["PodResourcesAsyncStub"]:
        async with self._route.async_channel() as channel:
            yield cast("PodResourcesAsyncStub", PodResourcesStub(channel))

    async def _stream(self, request: pb.WatchRequest) -> AsyncGenerator[pb.WatchEvent | None, None]:
        """Yields None once the daemon accepts the watch, then its events. Only `close` ends it without an error."""
        try:
            async with self._connect() as stub:
                if self._closed.is_set():
                    return
                stream = stub.Watch(request)
                self._streams.add(stream)
                try:
                    if calls.is_accepted(await stream.initial_metadata()):
                        yield None
                    async for event in stream:
                        yield event
                    raise UnavailableError("the daemon ended the watch")
                finally:
                    self._streams.discard(stream)
                    stream.cancel()
        except AgentError:
            if not self._closed.is_set():
                raise
        except asyncio.CancelledError:
            # gRPC reports a cancelled stream as if the task were cancelled.
            task = asyncio.current_task()
            if not self._closed.is_set() or (task and task.cancelling()):
                raise


class AsyncInformer(BaseInformer):
    """Get one from `AsyncClient.informer`. It works like Informer, with `async for`."""

    def __init__(self, client: AsyncClient, tracker: Tracker, saved: str | bytes | None) -> None:
        super().__init__(tracker, saved, client._route)
        self._client = client

    async def __aiter__(self) -> AsyncIterator[pb.WatchEvent]:
        tracker, closed = self._tracker, self._client._closed
        for change in tracker.drain():
            yield change
        while not closed.is_set():
            try:
                async with aclosing(self._client._stream(tracker.begin())) as events:
                    async for event in events:
                        self._receive(event)
                        for change in tracker.drain():
                            yield change
            except AgentError as error:
                delay = self._recover(error)
                for change in tracker.drain():
                    yield change
                with suppress(TimeoutError):
                    await asyncio.wait_for(closed.wait(), delay)
