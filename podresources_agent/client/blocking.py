"""The client for programs with threads."""

import os
import threading
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any, Self, Unpack, cast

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


class Client:
    """Calls the daemon at `socket`. Default: $PODRESOURCES_AGENT_SOCKET, then the standard path. Threads may share it.

    With `node`, it calls that node's agent through the API server, which it finds by `kubeconfig` and `context` as
    kubectl does. Such a client keeps a connection open, so close it.

    The methods' keyword arguments are the fields of the requests in agent.proto. A call that fails, or takes longer
    than `timeout` seconds, raises an AgentError.

    A time is a datetime, or a timedelta for "so long ago". The daemon counts a timedelta back from its own present,
    so it is right even if the node's clock differs from the caller's or has been stepped.
    """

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
        self._closed = threading.Event()
        self._streams: set[grpc.RpcContext] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the loops over this client's watches and informers, on whatever thread they are."""
        self._closed.set()
        for stream in self._streams.copy():
            stream.cancel()
        self._route.close()

    def list(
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
        with self._connect() as stub:
            return calls.understood(request, stub.List(calls.timed(request, at=at), timeout=self._route.timeout))

    def get(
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
                return self._get(each)
            except (NotFoundError, UnavailableError) as error:
                errors.append(error)
        raise failure(errors, each, pid)

    def _get(self, request: pb.GetRequest) -> pb.GetResponse:
        with self._connect() as stub:
            return stub.Get(request, timeout=self._route.timeout)

    def allocatable(self, *, at: Time | None = None) -> pb.GetAllocatableResourcesResponse:
        """Returns what kubelet can allocate, and how much of it is free."""
        with self._connect() as stub:
            request = calls.timed(pb.GetAllocatableResourcesRequest(), at=at)
            return calls.understood(request, stub.GetAllocatableResources(request, timeout=self._route.timeout))

    def topology(self, *, at: Time | None = None) -> pb.GetTopologyResponse:
        """Returns the machine's topology and kubelet's policies."""
        with self._connect() as stub:
            request = calls.timed(pb.GetTopologyRequest(), at=at)
            return calls.understood(request, stub.GetTopology(request, timeout=self._route.timeout))

    def holders(
        self, thing: str, *, at: Time | None = None, since: Time | None = None, until: Time | None = None
    ) -> pb.GetHoldersResponse:
        """Returns who holds a device or a CPU, or who held it at a time or in a period. Naive times are local."""
        with self._connect() as stub:
            request = calls.timed(pb.GetHoldersRequest(thing=thing), at=at, since=since, until=until)
            return stub.GetHolders(request, timeout=self._route.timeout)

    def usage(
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
        with self._connect() as stub:
            reply = stub.GetUsage(calls.timed(request, since=since, until=until), timeout=self._route.timeout)
        return calls.understood(request, reply)

    def node_resource_topology(self) -> pb.GetNodeResourceTopologyResponse:
        """Returns this node's NodeResourceTopology object."""
        with self._connect() as stub:
            return stub.GetNodeResourceTopology(pb.GetNodeResourceTopologyRequest(), timeout=self._route.timeout)

    def fit(
        self, spec: Mapping[str, Any], *, at: Time | None = None, **options: Unpack[calls.FitOptions]
    ) -> pb.FitResponse:
        """Returns whether kubelet would admit a pod, now or `at` a time. `spec` is as it is in a manifest."""
        request = pb.FitRequest(spec=calls.spec_message(spec), **options)
        with self._connect() as stub:
            return calls.understood(request, stub.Fit(calls.timed(request, at=at), timeout=self._route.timeout))

    def explain_rejection(
        self, namespace: str, name: str, *, rejection: pb.Rejection | None = None, policy: str = "", scope: str = ""
    ) -> pb.ExplainRejectionResponse:
        """Returns why kubelet rejected a pod. An empty namespace means any. Raises NotFoundError."""
        request = pb.ExplainRejectionRequest(
            namespace=namespace, name=name, rejection=rejection, policy=policy, scope=scope
        )
        with self._connect() as stub:
            return stub.ExplainRejection(request, timeout=self._route.timeout)

    def list_rejections(
        self, *, namespace: str = "", workload: str = "", since: Time | None = None
    ) -> pb.ListRejectionsResponse:
        """Returns the latest rejections that the daemon has seen. A `workload` is such as "Deployment/web"."""
        request = pb.ListRejectionsRequest(namespace=namespace, workload=workload)
        with self._connect() as stub:
            return stub.ListRejections(calls.timed(request, since=since), timeout=self._route.timeout)

    def measure_interference(
        self, *, namespace: str = "", name: str = "", seconds: float = 1.0
    ) -> pb.MeasureInterferenceResponse:
        """Watches the containers that have exclusive CPUs, and returns what slows them."""
        request = pb.MeasureInterferenceRequest(namespace=namespace, name=name, seconds=seconds)
        with self._connect() as stub:
            return stub.MeasureInterference(request, timeout=self._route.timeout + seconds)

    def pcie(self, *, namespace: str = "", name: str = "", tree: bool = False) -> pb.GetPcieResponse:
        """Returns the PCIe distances and link widths of the pods' devices. `tree` adds all that are offered or held."""
        request = pb.GetPcieRequest(namespace=namespace, name=name, tree=tree)
        with self._connect() as stub:
            return stub.GetPcie(request, timeout=self._route.timeout)

    def status(self) -> pb.GetStatusResponse:
        """Returns the daemon's own state, and what it cannot read."""
        with self._connect() as stub:
            return stub.GetStatus(pb.GetStatusRequest(), timeout=self._route.timeout)

    def snapshot(self) -> Generator[bytes, None, None]:
        """Yields the pieces of a snapshot's file. The timeout applies to each piece, and not to the whole."""
        with self._connect() as stub:
            stream, timeout = stub.GetSnapshot(pb.GetSnapshotRequest()), self._route.timeout
            try:
                while True:
                    watchdog = threading.Timer(timeout, stream.cancel)
                    watchdog.start()
                    try:
                        if (piece := next(stream, None)) is None:
                            return
                    finally:
                        watchdog.cancel()
                    yield piece.data
            except grpc.RpcError:
                if cast("grpc.Future[Any]", stream).cancelled():
                    raise UnavailableError(calls.SNAPSHOT_STALLED) from None
                raise
            finally:
                stream.cancel()

    def watch(
        self,
        *,
        namespace: str = "",
        resource_name: str = "",
        exclusive_only: bool = False,
        resource_version: int = 0,
        send_initial_events: bool = False,
        allow_modified: bool = False,
        allow_bookmarks: bool = False,
    ) -> Generator[pb.WatchEvent, None, None]:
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
        with closing(self._stream(request)) as events:
            for event in events:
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
    ) -> "Informer":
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
        return Informer(self, Tracker(wanted, periodic_bookmarks=periodic_bookmarks), saved)

    @contextmanager
    def _connect(self) -> Iterator[PodResourcesStub]:
        with self._route.channel() as channel:
            yield PodResourcesStub(channel)

    def _stream(self, request: pb.WatchRequest) -> Generator[pb.WatchEvent | None, None, None]:
        """Yields None once the daemon accepts the watch, then its events. Only `close` ends it without an error."""
        try:
            with self._connect() as stub:
                stream = stub.Watch(request)
                self._streams.add(stream)
                try:
                    if self._closed.is_set():
                        return
                    if calls.is_accepted(stream.initial_metadata()):
                        yield None
                    yield from stream
                    raise UnavailableError("the daemon ended the watch")
                finally:
                    self._streams.discard(stream)
                    stream.cancel()
        except AgentError:
            if not self._closed.is_set():
                raise


class Informer(BaseInformer):
    """Get one from `Client.informer`. It advances only during iteration, and a later loop resumes from there."""

    def __init__(self, client: Client, tracker: Tracker, saved: str | bytes | None) -> None:
        super().__init__(tracker, saved, client._route)
        self._client = client

    def __iter__(self) -> Iterator[pb.WatchEvent]:
        tracker, closed = self._tracker, self._client._closed
        yield from tracker.drain()
        while not closed.is_set():
            try:
                with closing(self._client._stream(tracker.begin())) as events:
                    for event in events:
                        self._receive(event)
                        yield from tracker.drain()
            except AgentError as error:
                delay = self._recover(error)
                yield from tracker.drain()
                closed.wait(delay)
