"""Defines the ways to a daemon: its socket on this node, or the API server for a named node."""

import os
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, asynccontextmanager, contextmanager
from typing import Protocol, runtime_checkable

import grpc
from grpc import StatusCode

from podresources_agent import errors
from podresources_agent.client import calls
from podresources_agent.sockets import channel_options, connect_error, explain, grpc_target, release_call

Path = str | os.PathLike[str]


@runtime_checkable
class AgentRoute(Protocol):
    """The context of a channel turns the failures of its calls into AgentErrors."""

    # This is the name of the node, or empty for a socket.
    node: str

    @property
    def timeout(self) -> float:
        """Returns how long a call that begins now may take."""

    def retry_delay(self) -> float:
        """Returns how long an informer waits after a failure."""

    def channel(self) -> AbstractContextManager[grpc.Channel]: ...

    def async_channel(self) -> AbstractAsyncContextManager[grpc.aio.Channel]: ...

    def close(self) -> None: ...

    async def aclose(self) -> None: ...


def choose_route(
    socket: Path | AgentRoute | None,
    timeout: float,
    node: str | None,
    kubeconfig: Path | None,
    context: str | None,
    agent_namespace: str | None,
) -> AgentRoute:
    if node is None:
        if kubeconfig or context or agent_namespace:
            raise ValueError("kubeconfig, context and agent_namespace need a node")
        return socket if isinstance(socket, AgentRoute) else SocketRoute(socket, timeout)
    if socket is not None:
        raise ValueError("give either a socket or a node, not both")
    # The imports are here so that a client of the socket does not pay for their libraries.
    from podresources_agent.client.node_route import NodeRoute
    from podresources_agent.cluster import Agent, Cluster

    return NodeRoute(Cluster(kubeconfig, context, agent_namespace, timeout), Agent(node), timeout, owns_cluster=True)


class SocketRoute:
    """Gives each call a channel of its own.

    On a Unix socket that is cheap, and a shared one would go on failing for the length of its back-off after the daemon
    is back.
    """

    node = ""

    def __init__(self, socket: Path | None, timeout: float) -> None:
        self._socket = calls.find_socket(socket)
        self.timeout = timeout

    def retry_delay(self) -> float:
        """Trying a socket on which nothing listens costs the daemon nothing, so there is no back-off."""
        return 0.2

    @contextmanager
    def channel(self) -> Iterator[grpc.Channel]:
        channel = grpc.insecure_channel(grpc_target(self._socket), channel_options(self.timeout))
        try:
            yield channel
        except grpc.RpcError as failure:
            raise self._translate(failure) from None
        finally:
            # An unfinished watch can get here as Python exits. Closing would wait for a thread that no longer runs.
            if not sys.is_finalizing():
                channel.close()

    @asynccontextmanager
    async def async_channel(self) -> AsyncIterator[grpc.aio.Channel]:
        try:
            async with grpc.aio.insecure_channel(grpc_target(self._socket), channel_options(self.timeout)) as channel:
                yield channel
        except grpc.RpcError as failure:
            release_call(failure)
            raise self._translate(failure) from None

    def close(self) -> None:
        """Nothing stays open between calls."""

    async def aclose(self) -> None:
        """Nothing stays open between calls."""

    def _translate(self, failure: grpc.RpcError) -> errors.AgentError:
        socket = self._socket
        match failure.code():
            # gRPC reports a path that is too long as UNKNOWN.
            case StatusCode.UNAVAILABLE | StatusCode.CANCELLED | StatusCode.UNKNOWN if error := connect_error(socket):
                return errors.UnavailableError(f"cannot connect to {socket}: {explain(error)}")
            case StatusCode.DEADLINE_EXCEEDED:
                return errors.UnavailableError(f"no answer from {socket} in time")
            case StatusCode.UNIMPLEMENTED:
                return errors.UnimplementedError(f"{socket} is another program's, or its podresources-agent is too old")
        return calls.translate_status(failure)
