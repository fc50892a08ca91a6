"""Serves /metrics and the probes on their own threads, so that they answer even when the event loop is stuck."""

import io
import socket
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from socketserver import TCPServer, ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from podresources_agent.logs import log
from podresources_agent.model.text import printable
from podresources_agent.server.socket_file import ListenError
from podresources_agent.settings.values import Address

# This takes a new connection through the TLS handshake.
Secure = Callable[[socket.socket], socket.socket]
_TIMEOUT = 10


class _Handler(WSGIRequestHandler):
    timeout = _TIMEOUT

    def handle(self) -> None:
        # Wsgiref prints a traceback if a client leaves or stalls during a reply, so we send the reply ourselves.
        self.wfile = reply = io.BytesIO()
        super().handle()
        self.connection.sendall(reply.getvalue())

    def log_message(self, *args: Any) -> None:
        """Scrapes are not logged."""


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True

    def __init__(self, address: Address, secure: Secure | None) -> None:
        self._secure = secure
        self.address_family, *_, bind_to = socket.getaddrinfo(
            address.host or None, address.port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
        )[0]
        super().__init__((str(bind_to[0]), address.port), _Handler)

    def server_bind(self) -> None:
        # The inherited method looks up our name in DNS, which can take seconds on a node that is starting.
        TCPServer.server_bind(self)
        self.server_name, self.server_port = "localhost", self.socket.getsockname()[1]
        self.setup_environ()

    def finish_request(self, request: Any, client_address: Any) -> None:
        if not self._secure:
            super().finish_request(request, client_address)
            return
        # This is the connection's own thread, so a slow handshake holds up no other client.
        request.settimeout(_TIMEOUT)
        try:
            connection = self._secure(request)
        except OSError as error:
            log.debug("the TLS handshake with %s failed: %s", client_address[0], error)
            return
        with connection:
            super().finish_request(connection, client_address)

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.debug("an HTTP request from %s failed", client_address, exc_info=True)


@contextmanager
def serve_http(
    setting: str, address: Address, routes: Mapping[str, WSGIApplication], secure: Secure | None = None
) -> Iterator[Address]:
    """Yields the address with the port that was bound. Errors name the `setting` that the address came from."""

    def application(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if route := routes.get(environ["PATH_INFO"]):
            return list(route(environ, start_response))
        return _reply(start_response, "404 Not Found", f"no such path; try {', '.join(routes)}")

    try:
        server = _Server(address, secure)
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or "not a host name"
        raise ListenError(f"{setting}: cannot listen on {address}: {reason}") from None
    with server:
        server.set_app(application)
        # By default the server would wake twice a second to check whether to stop.
        threading.Thread(target=server.serve_forever, args=[3600], name="http", daemon=True).start()
        try:
            yield Address(address.host, server.server_port)
        finally:
            server.socket.shutdown(socket.SHUT_RDWR)  # This wakes the server's thread.
            server.shutdown()


def probe(check: Callable[[], str | None]) -> WSGIApplication:
    """The check returns what is wrong, or None."""

    def application(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if problem := check():
            return _reply(start_response, "503 Service Unavailable", problem)
        return _reply(start_response, "200 OK", "ok")

    return application


def _reply(start_response: StartResponse, status: str, text: str) -> list[bytes]:
    start_response(status, [("Content-Type", "text/plain; charset=utf-8")])
    return [f"{printable(text)}\n".encode()]
