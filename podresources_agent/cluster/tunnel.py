"""Joins one gRPC connection to a port on the loopback of an agent's pod.

The subprotocol is v4.channel.k8s.io, which the API server and kubelet pass on to the container runtime. The first
byte of a message is its channel: 0 for data and 1 for errors. The first message of each channel only repeats the port.

gRPC cannot be handed a connection, so it has to dial a local socket. That socket accepts one connection and is gone.
"""

import asyncio
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from http import HTTPStatus
from pathlib import Path

import aiohttp

from podresources_agent.cluster.apiserver import ApiServer, RequestError
from podresources_agent.cluster.discovery import TURN_ON, Agent, node_down, not_running, without_kubelet
from podresources_agent.cluster.objects import checked_name, forbidden, resource_path
from podresources_agent.errors import ClusterCause, ClusterError
from podresources_agent.kube.errors import summary
from podresources_agent.model.causes import CauseType
from podresources_agent.sockets import grpc_target

HAS_UNIX_SOCKETS = sys.platform != "win32"
_PROTOCOL = "v4.channel.k8s.io"
_DATA, _ERROR = b"\0", b"\1"
_DIAL_SECONDS = 20.0
_CLOSE_SECONDS = 1.0
_CHUNK_BYTES = 64 << 10


def broken(message: str = "the connection to the agent was lost") -> ClusterError:
    return ClusterError(ClusterCause.TUNNEL_BROKEN, message, "Try again, and check that kubectl port-forward works")


def too_slow() -> ClusterError:
    return ClusterError(ClusterCause.TIMEOUT, "no answer in time", "Check the node, or allow a longer timeout")


class Tunnel:
    """Get one from `open_tunnel`. It ends when either side hangs up."""

    def __init__(self, websocket: aiohttp.ClientWebSocketResponse, listener: socket.socket, listening: ExitStack):
        # This is set before gRPC can notice that the tunnel has ended.
        self.error: ClusterError | None = None
        self._websocket = websocket
        self._task = asyncio.create_task(self._run(listener, listening))
        self._task.add_done_callback(lambda _: listening.close())  # The task may be cancelled before it begins.

    def close(self) -> None:
        """Any thread may call this."""
        self.error = self.error or broken()
        with suppress(RuntimeError):  # The loop has ended, and the tunnel with it.
            self._task.get_loop().call_soon_threadsafe(self._task.cancel)

    async def _run(self, listener: socket.socket, listening: ExitStack) -> None:
        try:
            with listening:
                async with asyncio.timeout(_DIAL_SECONDS):
                    connection, _ = await asyncio.get_running_loop().sock_accept(listener)
            with connection:
                await self._carry(connection)
        except (OSError, aiohttp.ClientError):
            pass
        finally:
            self.error = self.error or broken()
            with suppress(TimeoutError):
                async with asyncio.timeout(_CLOSE_SECONDS):
                    await self._websocket.close()

    async def _carry(self, connection: socket.socket) -> None:
        directions = [asyncio.create_task(self._send(connection)), asyncio.create_task(self._receive(connection))]
        try:
            await asyncio.wait(directions, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self.error = self.error or broken()
            for task in directions:
                task.cancel()
            await asyncio.gather(*directions, return_exceptions=True)

    async def _send(self, connection: socket.socket) -> None:
        while data := await asyncio.get_running_loop().sock_recv(connection, _CHUNK_BYTES):
            await self._websocket.send_bytes(_DATA + data)

    async def _receive(self, connection: socket.socket) -> None:
        begun = set()
        async for message in self._websocket:
            if message.type is not aiohttp.WSMsgType.BINARY:
                return
            channel, data = message.data[:1], message.data[1:]
            if channel not in begun:
                begun.add(channel)
            elif channel == _DATA:
                await asyncio.get_running_loop().sock_sendall(connection, data)
            elif channel == _ERROR:
                self.error = _runtime_error(summary(data.decode(errors="replace")))
                return


def open_tunnel(api: ApiServer, agent: Agent, timeout: float) -> tuple[Tunnel, str]:
    """Returns the tunnel, and the target that gRPC must dial at once. Raises ClusterError."""

    async def connect() -> tuple[Tunnel, str]:
        websocket = await api.client.upgrade(path, {"ports": agent.port}, _PROTOCOL, timeout)
        listening = ExitStack()
        listener, target = listening.enter_context(_listen())
        return Tunnel(websocket, listener, listening), target

    path = f"{resource_path('pods', agent.namespace)}/{checked_name(agent.pod, 'pod')}/portforward"
    try:
        return api.run(connect())
    except RequestError as failure:
        raise _explain(failure, agent) from None


@contextmanager
def _listen() -> Iterator[tuple[socket.socket, str]]:
    """Only this user can reach a Unix socket in a temporary directory.

    Python has none on Windows. If another user gets to the port there first, our own call fails and ends the tunnel.
    """
    with ExitStack() as stack:
        try:
            if HAS_UNIX_SOCKETS:
                path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "s")
                listener = stack.enter_context(closing(socket.create_server(str(path), family=socket.AF_UNIX)))
                target = grpc_target(path)
            else:
                listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
                target = f"ipv4:127.0.0.1:{listener.getsockname()[1]}"
        except OSError as error:
            fix = "Set $TMPDIR to a writable directory with a short path, and check the limit on open files"
            raise ClusterError(ClusterCause.TUNNEL_BROKEN, f"cannot make a local socket: {error}", fix) from None
        listener.setblocking(False)
        yield listener, target


def _explain(failure: RequestError, agent: Agent) -> ClusterError:
    error = failure.error
    if error.cause_type is CauseType.TIMEOUT:  # A kubelet that hangs accepts the connection, and never answers.
        slow = too_slow()
        return ClusterError(slow.cause, slow.message, f"{slow.fix}. {without_kubelet(agent.namespace)}")
    if error.status is None or error.status == HTTPStatus.UNAUTHORIZED:
        return failure
    # Kubelet's own refusals pass through the API server. They are about the API server's rights to nodes/proxy.
    if error.status == HTTPStatus.FORBIDDEN and "pods/portforward" in error.text:
        return forbidden("get and create", "pods/portforward", agent.namespace)
    # A WebSocket is a GET. From Kubernetes 1.35 on, a second check demands create, and its refusal names only the pod.
    if error.status == HTTPStatus.FORBIDDEN and error.text.startswith(start := f'pods "{agent.pod}" is forbidden'):
        missing, reason = forbidden("create", "pods/portforward", agent.namespace), error.text.removeprefix(start)
        return ClusterError(missing.cause, missing.message + reason.rstrip(": "), missing.fix)
    if error.status == HTTPStatus.NOT_FOUND:
        return not_running(agent.namespace, "it has just been deleted")
    if error.status >= HTTPStatus.INTERNAL_SERVER_ERROR and "dial" in error.text:
        return node_down(agent.namespace, f"the API server cannot reach the node's kubelet: {error.text}")
    return broken(f"port forwarding was refused with status {error.status}: {error.text}")


def _runtime_error(text: str) -> ClusterError:
    if "connection refused" in text.lower():
        message = "nothing listens on the agent's forwarding port"
        return ClusterError(ClusterCause.FORWARDING_OFF, message, f"Try again if the agent is starting. {TURN_ON}")
    return broken(f"the container runtime ended the port forwarding: {text}")
