"""Keeps a client connected to one node's agent. Its calls share a tunnel, and a tunnel that has ended is replaced.

The first call in each tunnel asks the agent for its node's name, so that no answer is credited to the wrong node.
"""

import asyncio
import math
import re
import threading
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import TYPE_CHECKING, cast

import grpc
from grpc import StatusCode

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.api.agent_pb2_grpc import PodResourcesStub
from podresources_agent.client import calls
from podresources_agent.cluster import Agent, Cluster
from podresources_agent.cluster.apiserver import CLOSED
from podresources_agent.cluster.objects import checked_name
from podresources_agent.cluster.tunnel import Tunnel, broken, open_tunnel, too_slow
from podresources_agent.errors import (
    AgentError,
    ClusterCause,
    ClusterError,
    UnavailableError,
    UnimplementedError,
)
from podresources_agent.kube.backoff import Backoff
from podresources_agent.sockets import CHANNEL_OPTIONS, release_call

if TYPE_CHECKING:
    from podresources_agent.api.agent_pb2_grpc import PodResourcesAsyncStub

# Pings find a node or a network that has gone silent, and keep load balancers from closing a quiet watch.
PING_MILLIS = 15_000
_GRACE_SECONDS = 1.0


class NodeRoute:
    """An AgentRoute for either one Client or one AsyncClient. Nothing is opened until the first call."""

    def __init__(
        self, cluster: Cluster, agent: Agent, timeout: float, deadline: float = math.inf, *, owns_cluster: bool = False
    ) -> None:
        """`timeout` applies to each call, and no call outlasts `deadline`, a time of the monotonic clock."""
        self.node = checked_name(agent.node, "node")
        self._cluster, self._owns_cluster = cluster, owns_cluster
        # This is used once. Later tunnels look the agent up again, because its pod may have been replaced.
        self._agent = agent if agent.pod and not agent.problem else None
        self._timeout = timeout
        self._deadline = deadline
        # Each new tunnel costs the API server three requests, so an informer waits longer after each failure.
        self._backoff = Backoff()
        self._is_closed = False
        self._tunnel: Tunnel | None = None
        self._channel: grpc.Channel | None = None
        self._opening = threading.Lock()
        self._async_channel: grpc.aio.Channel | None = None
        self._async_opening = asyncio.Lock()

    @property
    def timeout(self) -> float:
        return max(0.0, min(self._timeout, self._deadline - time.monotonic()))

    def retry_delay(self) -> float:
        return self._backoff.delay()

    @contextmanager
    def channel(self) -> Iterator[grpc.Channel]:
        with self._opening:
            tunnel, channel = self._tunnel, self._channel
            if not (tunnel and channel) or tunnel.error:
                self._close_channel()
                tunnel, target = self._open()
                channel = self._channel = grpc.insecure_channel(target, _options())
                with self._greeting(tunnel):
                    self._verify(PodResourcesStub(channel).GetStatus(pb.GetStatusRequest(), timeout=self.timeout))
        with _translating(tunnel):
            yield channel

    @asynccontextmanager
    async def async_channel(self) -> AsyncIterator[grpc.aio.Channel]:
        async with self._async_opening:
            tunnel, channel = self._tunnel, self._async_channel
            if not (tunnel and channel) or tunnel.error:
                await self._close_async_channel()
                tunnel, target = await asyncio.to_thread(self._open)
                channel = self._async_channel = grpc.aio.insecure_channel(target, _options())
                with self._greeting(tunnel):
                    stub = cast("PodResourcesAsyncStub", PodResourcesStub(channel))
                    self._verify(await stub.GetStatus(pb.GetStatusRequest(), timeout=self.timeout))
        with _translating(tunnel):
            yield channel

    def close(self) -> None:
        self._is_closed = True
        if self._tunnel:
            self._tunnel.close()
        if self._channel:
            self._channel.close()
        if self._owns_cluster:
            self._cluster.close()

    async def aclose(self) -> None:
        await asyncio.to_thread(self.close)
        await self._close_async_channel()

    def _open(self) -> tuple[Tunnel, str]:
        if self._is_closed:
            raise UnavailableError(CLOSED)
        agent, self._agent = self._agent or self._cluster.agents(self.node)[0], None
        if agent.problem:
            raise agent.problem
        return open_tunnel(self._cluster.api, agent, self.timeout)

    @contextmanager
    def _greeting(self, tunnel: Tunnel) -> Iterator[None]:
        """Makes this the tunnel in use, and ends it unless the first call goes well."""
        self._tunnel = tunnel
        try:
            if self._is_closed:
                raise UnavailableError(CLOSED)
            with _translating(tunnel):
                yield
        except BaseException:
            tunnel.close()
            self._close_channel()
            raise
        self._backoff.reset()

    def _verify(self, status: pb.GetStatusResponse) -> None:
        if status.node_name != self.node:
            message = f"the agent says that it is on another node, {status.node_name}"
            raise ClusterError(ClusterCause.WRONG_NODE, message, "Set the agent's node-name to its pod's spec.nodeName")

    def _close_channel(self) -> None:
        """A channel whose tunnel has ended would go on dialling its socket."""
        channel, self._channel = self._channel, None
        if channel:
            channel.close()

    async def _close_async_channel(self) -> None:
        channel, self._async_channel = self._async_channel, None
        if channel:
            await channel.close(_GRACE_SECONDS)  # Calls that are about to fail would otherwise cancel their tasks.


def _options() -> list[tuple[str, int | str]]:
    return [
        *CHANNEL_OPTIONS,
        ("grpc.keepalive_time_ms", PING_MILLIS),
        ("grpc.keepalive_timeout_ms", PING_MILLIS),
        ("grpc.http2.ping_timeout_ms", PING_MILLIS),
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.http2.max_pings_without_data", 0),
    ]


@contextmanager
def _translating(tunnel: Tunnel) -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as failure:
        release_call(failure)
        raise _translate(failure, tunnel.error) from None
    except ValueError:
        if tunnel.error:  # Another thread has closed the channel.
            raise broken() from None
        raise


def _translate(failure: grpc.RpcError, ended: ClusterError | None) -> AgentError:
    match failure.code():
        case StatusCode.UNAVAILABLE | StatusCode.CANCELLED | StatusCode.UNKNOWN if ended:
            return ClusterError(ended.cause, ended.message, ended.fix)
        # Only the wording tells an unanswered ping from the daemon's own UNAVAILABLE.
        case StatusCode.UNAVAILABLE if re.search("ping timeout|keepalive watchdog", failure.details() or ""):
            return broken("the connection to the agent went silent")
        case StatusCode.DEADLINE_EXCEEDED:
            return too_slow()
        case StatusCode.UNIMPLEMENTED:
            return UnimplementedError("the agent is of an older release, which cannot answer this")
    return calls.translate_status(failure)
