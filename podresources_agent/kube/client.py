"""Sends requests to the API server as plain JSON."""

import asyncio
import errno
import json
import socket
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any, Self, TypeVar

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from podresources_agent import __version__
from podresources_agent.kube.credentials import Access, Credentials
from podresources_agent.kube.errors import ApiError, BadReplyError
from podresources_agent.kube.failures import refusal, transport_error
from podresources_agent.kube.kubeconfig import Context, daemon_context
from podresources_agent.kube.threads import on_thread
from podresources_agent.model.causes import CauseType

T = TypeVar("T")
Query = Mapping[str, str | int]
Document = dict[str, Any]

TIMEOUT_SECONDS = 10.0
# The limit applies to a whole reply, or to one event of a watch.
MAX_DOCUMENT_BYTES = 64 << 20
# Decoding this much takes about a millisecond. More is decoded on a thread.
_SMALL_BYTES = 64 << 10
# These are as in kubectl: the retries of a request, the pause after a dropped connection, and the time to connect.
_RETRIES = 10
DROPPED_SECONDS = 1.0
_CONNECT_SECONDS = 30.0
# With these, the kernel finds a peer that has gone within 30 s, at no cost to the server's process.
_KEEPALIVE = {"TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}


class ApiClient:
    """Use it with `async with`. Paths must be quoted already.

    A `timeout` is how long the server may take to begin its reply, retries included, and then to stay silent.
    """

    def __init__(self, load_context: Callable[[], Context]) -> None:
        self._credentials = Credentials(load_context)
        # This names the server in errors.
        self.server = ""

    @classmethod
    def for_daemon(cls, kubeconfig: Path | None) -> Self:
        return cls(partial(daemon_context, kubeconfig))

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(
            # Each tunnel holds a connection, and callers bound their number.
            connector=aiohttp.TCPConnector(limit=0, resolver=_Resolver(), socket_factory=_probing_socket),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
            headers={"User-Agent": f"podresources-agent/{__version__}"},
            cookie_jar=aiohttp.DummyCookieJar(),
            middlewares=[_raise_refusals],
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def request(
        self,
        method: str,
        path: str,
        query: Query | None = None,
        body: object = None,
        *,
        accept: str = "application/json",
        timeout: float = TIMEOUT_SECONDS,
    ) -> Document:
        send = partial(self._session.request, method, params=query, json=body)
        data = bytearray()
        async with await self._open(send, path, accept, timeout, is_read=method == "GET") as response:
            async for chunk in self._chunks(response, timeout):
                _append(data, chunk)
        return await _decode(data)

    async def first_found(self, paths: Iterable[str], query: Query | None = None) -> tuple[str, Document] | None:
        """Gets each path in turn, and returns the first that exists, with its reply."""
        for path in paths:
            try:
                return path, await self.request("GET", path, query)
            except ApiError as error:
                if error.status != HTTPStatus.NOT_FOUND:
                    raise
        return None

    async def watch(self, path: str, query: Query, timeout: float) -> AsyncGenerator[Document, None]:
        """Yields events as they arrive, until the server ends the watch."""
        send = partial(self._session.get, params={**query, "watch": "true"})
        async with await self._open(send, path, "application/json", timeout) as response:
            async for event in split_events(self._chunks(response, timeout)):
                yield event

    async def upgrade(self, path: str, query: Query, protocol: str, timeout: float) -> aiohttp.ClientWebSocketResponse:
        send = partial(self._session.ws_connect, params=query, protocols=[protocol])
        return await self._open(send, path, "*/*", timeout)

    async def _open(
        self, send: Callable[..., Awaitable[T]], path: str, accept: str, timeout: float, *, is_read: bool = True
    ) -> T:
        """If the token or the CA is refused, it may have been replaced since we read it, so we try once more."""
        access = await self._credentials.current()
        try:
            return await self._send(send, access, path, accept, timeout, is_read)
        except ApiError as error:
            is_refused = error.status == HTTPStatus.UNAUTHORIZED or error.cause_type is CauseType.TLS_FAILED
            if not is_refused or (renewed := await self._credentials.renew(access)) == access:
                raise
        return await self._send(send, renewed, path, accept, timeout, is_read)

    async def _send(
        self, send: Callable[..., Awaitable[T]], access: Access, path: str, accept: str, timeout: float, is_read: bool
    ) -> T:
        self.server = f"{access.server}" + (
            f" through the proxy {access.proxy.with_user(None)}" if access.proxy else ""
        )
        url = access.server.joinpath(path.removeprefix("/"), encoded=True)
        headers = [*access.headers, ("Accept", accept)]
        route = {"ssl": access.tls, "server_hostname": access.server_name, "proxy": access.proxy}
        deadline, failures = time.monotonic() + timeout, list[Exception]()
        with self._translating():
            while True:
                try:
                    async with asyncio.timeout_at(deadline):
                        return await send(url, headers=headers, **route)
                except TimeoutError as error:
                    # If the time runs out during a retry, the server's last answer says more than the timeout does.
                    raise (failures[-1] if failures else error) from None
                except (ApiError, aiohttp.ClientError) as error:
                    failures.append(error)
                    delay = _retry_delay(error, is_read)
                    if delay is None or len(failures) > _RETRIES or time.monotonic() + delay >= deadline:
                        raise
                await asyncio.sleep(delay)

    async def _chunks(self, response: aiohttp.ClientResponse, timeout: float) -> AsyncIterator[bytes]:
        while True:
            with self._translating():
                async with asyncio.timeout(timeout):
                    chunk = await response.content.readany()
            if not chunk:
                return
            yield chunk

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except (aiohttp.ClientError, OSError) as error:
            raise transport_error(error, self.server) from None


class _Resolver(AbstractResolver):
    """With aiohttp's own, a lookup that hangs would delay the exit of the process."""

    async def resolve(self, host: str, port: int = 0, family: int = socket.AF_INET) -> list[ResolveResult]:
        found = await on_thread(socket.getaddrinfo, host, port, family, socket.SOCK_STREAM)
        return [
            ResolveResult(hostname=host, host=str(address[0]), port=port, family=kind, proto=proto, flags=0)
            for kind, _, proto, _, address in found
        ]

    async def close(self) -> None:
        """The resolver holds nothing."""


def _retry_delay(error: ApiError | aiohttp.ClientError, is_read: bool) -> float | None:
    """Kubectl tries again if a busy or failing server says when, and if a connection is dropped during a read."""
    if isinstance(error, ApiError):
        status = error.status or 0
        return error.retry_after if status == HTTPStatus.TOO_MANY_REQUESTS or status >= 500 else None
    is_dropped = isinstance(error, aiohttp.ServerDisconnectedError) or getattr(error, "errno", 0) == errno.ECONNRESET
    return DROPPED_SECONDS if is_dropped and is_read else None


async def _raise_refusals(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """Only a middleware can read why a WebSocket was refused. It also refuses redirects to another server."""
    response = await send(request)
    if response.status < 300:
        return response
    with suppress(KeyError, ValueError):
        if response.status in (301, 302, 303, 307, 308):
            target = request.url.join(URL(response.headers["Location"]))
            if target.origin() == request.url.origin():
                return response  # aiohttp follows it.
    async with response:
        body = bytearray()
        while chunk := await response.content.read(_SMALL_BYTES - len(body)):
            body += chunk
    raise refusal(response, bytes(body))


def _probing_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE.items():
        with suppress(AttributeError, OSError):  # macOS and Windows lack some of them.
            made.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return made


async def split_events(chunks: AsyncIterator[bytes]) -> AsyncIterator[Document]:
    data = bytearray()
    async for chunk in chunks:
        _append(data, chunk)
        if b"\n" in chunk:
            *lines, data = data.split(b"\n")
            for line in filter(None, lines):
                yield await _decode(line)
    if data:
        yield await _decode(data)


def _append(data: bytearray, chunk: bytes) -> None:
    data += chunk
    if len(data) > MAX_DOCUMENT_BYTES:
        raise BadReplyError(f"the server's reply is larger than {MAX_DOCUMENT_BYTES >> 20} MiB")


async def _decode(data: bytearray) -> Document:
    load = partial(json.loads, data, object_hook=_without_bulk)
    with suppress(ValueError, RecursionError):
        if isinstance(document := await on_thread(load) if len(data) > _SMALL_BYTES else load(), dict):
            return document
    raise BadReplyError("the server's reply is not a JSON object")


def _without_bulk(fields: Document) -> Document:
    """Drops the largest fields of an object, because the memory that a parsed list takes is seldom given back."""
    for key in ("env", "managedFields"):
        if isinstance(fields.get(key), list):  # A label of the same name is a string.
            del fields[key]
    return fields
