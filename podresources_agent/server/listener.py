"""The gRPC servers on our socket and on the forwarding address, with reflection and health."""

import asyncio
import errno
import os
import socket
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from podresources_agent.api import kubelet_v1_pb2, kubelet_v1alpha1_pb2
from podresources_agent.logs import log
from podresources_agent.server.service import SERVICE
from podresources_agent.server.socket_file import ListenError, SocketFile
from podresources_agent.server.watch import Watches
from podresources_agent.settings.schema import Settings
from podresources_agent.settings.values import Address
from podresources_agent.sockets import grpc_target
from podresources_agent.sync.feed import Feed

_RELAYED = [
    module.DESCRIPTOR.services_by_name["PodResourcesLister"].full_name
    for module in (kubelet_v1_pb2, kubelet_v1alpha1_pb2)
]
_OPTIONS = (
    # The largest request is a Fit that names every pod of the node.
    ("grpc.max_receive_message_length", 256 << 10),
    # Let clients keep an idle Watch alive with pings, instead of hanging up on them.
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_ping_strikes", 0),
    # Otherwise two daemons could share the forwarding port, and each would get some of its calls.
    ("grpc.so_reuseport", 0),
)
_CHECK_SECONDS = 2.0
_GRACE_SECONDS = 1.0


class Listener:
    def __init__(
        self,
        settings: Settings,
        ours: grpc.GenericRpcHandler,
        relayed: Sequence[grpc.GenericRpcHandler],
        feed: Feed,
        watches: Watches,
    ) -> None:
        self._path = settings.socket
        self._forward_address = settings.forward_address
        self._ours = ours
        self._relayed = relayed
        self._feed = feed
        self._watches = watches
        self._health = health.aio.HealthServicer()
        self._server: grpc.aio.Server | None = None
        self._forward_health = health.aio.HealthServicer()
        self._forward_server: grpc.aio.Server | None = None
        usual = Settings(host_root=settings.host_root).kubelet_roots | Settings().kubelet_roots
        reserved = [*settings.kubelet_roots, *usual, settings.device_plugins / "kubelet.sock"]
        self._socket = SocketFile(settings.socket, settings.socket_mode, settings.socket_group, reserved)

    async def start(self) -> None:
        await self._set_health()
        await self._serve_socket()
        if self._forward_address:
            await self._serve_forwarding(self._forward_address)

    async def _serve_socket(self) -> None:
        server = _make_server([self._ours, *self._relayed], [SERVICE, *_RELAYED], self._health)

        def bind(path: Path) -> None:
            try:
                server.add_insecure_port(grpc_target(path))
            except RuntimeError:
                raise ListenError(
                    f"cannot create a socket in {path.parent}: check that the agent may write there"
                ) from None

        self._socket.claim(bind)
        await server.start()
        self._server = server
        log.info("serving on %s", self._path)

    async def _serve_forwarding(self, address: Address) -> None:
        """Kubelet's own service is left out, because it is meant for exporters on the node."""
        server = _make_server([self._ours], [SERVICE], self._forward_health)
        try:
            # gRPC does not say why it cannot bind.
            socket.create_server(address, family=socket.AF_INET6 if ":" in address.host else socket.AF_INET).close()
            port = server.add_insecure_port(str(address))
        except (OSError, RuntimeError) as error:
            reason = os.strerror(getattr(error, "errno", None) or errno.EADDRINUSE)
            raise ListenError(f"forward-address: cannot listen on {address}: {reason}") from None
        await server.start()
        self._forward_server = server
        log.info("serving for port forwarding on %s", Address(address.host, port))

    async def report_health(self) -> None:
        while True:
            state = (self._feed.ready, self._feed.snapshot.stale)
            await self._set_health()
            while state == (self._feed.ready, self._feed.snapshot.stale):
                await self._feed.changed()

    async def guard_socket(self, next_wake_up: Callable[[float], Awaitable[object]]) -> None:
        """Serve anew if the socket is removed, which would otherwise leave us running but out of reach."""
        while True:
            await next_wake_up(_CHECK_SECONDS)
            if not self._socket.is_ours():
                log.warning("%s was removed or replaced, so the agent is creating its socket again", self._path)
                await self._stop_server()
                await self._serve_socket()

    async def stop(self) -> None:
        self._watches.close()
        if self._forward_server:
            await self._forward_server.stop(_GRACE_SECONDS)
        await self._stop_server()
        # gRPC's tasks for a call can outlive the server, and it logs a traceback if the end of the loop cancels them.
        if tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(tasks, timeout=_GRACE_SECONDS)

    async def _stop_server(self) -> None:
        if self._server:
            await self._server.stop(_GRACE_SECONDS)
            self._server = None
        self._socket.release()

    async def _set_health(self) -> None:
        ready = self._feed.ready
        serving = {"": ready, SERVICE: ready} | dict.fromkeys(_RELAYED, ready and not self._feed.snapshot.stale)
        statuses = health_pb2.HealthCheckResponse
        for service, is_serving in serving.items():
            status = statuses.SERVING if is_serving else statuses.NOT_SERVING
            await self._health.set(service, status)
            if service not in _RELAYED:
                await self._forward_health.set(service, status)


def _make_server(
    handlers: Sequence[grpc.GenericRpcHandler], services: Sequence[str], statuses: health.aio.HealthServicer
) -> grpc.aio.Server:
    server = grpc.aio.server(handlers=handlers, options=_OPTIONS)
    health_pb2_grpc.add_HealthServicer_to_server(statuses, server)
    reflection.enable_server_reflection([*services, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    return server
