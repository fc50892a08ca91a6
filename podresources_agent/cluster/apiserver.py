"""Sends requests to the API server. Callers block, while one background thread does the I/O of them all."""

import asyncio
import json
import ssl
import threading
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from http import HTTPStatus
from typing import Any, TypeVar

import aiohttp

from podresources_agent import __version__
from podresources_agent.client.errors import ClusterCause, ClusterError, UnavailableError
from podresources_agent.cluster.address import proxy_url, server_url
from podresources_agent.cluster.credentials import Credentials
from podresources_agent.cluster.exec_plugin import LOG_IN
from podresources_agent.cluster.kubeconfig import Context

T = TypeVar("T")
Query = Mapping[str, str | int]
_Started = Future[tuple[asyncio.AbstractEventLoop, aiohttp.ClientSession]]

CLOSED = "the client is closed"
CHECK_KUBECTL = "Check that kubectl works with the same kubeconfig and context"
_MAX_MESSAGE_CHARS = 400
_CLOSE_SECONDS = 2.0


class RefusedError(ClusterError):
    """The server answered with an HTTP error. A caller that knows more about the request can tell more."""

    def __init__(self, status: int, text: str) -> None:
        super().__init__(ClusterCause.API_SERVER, f"the API server answered {status}: {text}", CHECK_KUBECTL)
        self.status = status
        self.text = text


class ApiServer:
    """Threads may share it. Requests raise ClusterError, or TimeoutError since only the caller knows who was slow."""

    def __init__(self, context: Context) -> None:
        self._server = server_url(context.cluster).with_user(None)
        self._proxy = proxy_url(context.cluster)
        self._server_name = context.cluster.text("tls-server-name") or None
        self._credentials = Credentials(context)
        self._lock = threading.RLock()
        self._is_closed = False
        self._closing = asyncio.Event()
        started: _Started = Future()
        self._thread = threading.Thread(target=self._run_loop, args=[started], name="podresources-cluster", daemon=True)
        self._thread.start()
        self._loop, self._session = started.result()

    def get(self, path: str, query: Query, accept: str, timeout: float) -> dict[str, Any]:
        async def send(headers: list[tuple[str, str]], **options: Any) -> bytes:
            headers = [*headers, ("Accept", accept)]
            async with self._session.get(self._server / path, params=query, headers=headers, **options) as response:
                return await response.read()

        with suppress(ValueError, RecursionError):
            if isinstance(document := json.loads(self._request(send, timeout)), dict):
                return document
        raise self.bad_reply()

    def upgrade(
        self,
        path: str,
        query: Query,
        protocol: str,
        adopt: Callable[[aiohttp.ClientWebSocketResponse], T],
        timeout: float,
    ) -> T:
        """Opens a WebSocket, and hands it to `adopt` on the background thread."""

        async def send(**options: Any) -> T:
            url = self._server / path
            return adopt(await self._session.ws_connect(url, params=query, protocols=[protocol], **options))

        return self._request(send, timeout)

    def bad_reply(self) -> ClusterError:
        return ClusterError(ClusterCause.API_SERVER, f"{self._server} does not answer as an API server", CHECK_KUBECTL)

    def silence(self) -> ClusterError:
        return ClusterError(ClusterCause.API_SERVER, f"no answer from {self._server} in time", CHECK_KUBECTL)

    def close(self) -> None:
        """Ends every request and tunnel."""
        with self._lock:
            if not self._is_closed:
                self._is_closed = True
                self._loop.call_soon_threadsafe(self._closing.set)
        if threading.current_thread() is not self._thread:  # The garbage collector can call this on any thread.
            self._thread.join(_CLOSE_SECONDS)

    def _request(self, send: Callable[..., Awaitable[T]], timeout: float) -> T:
        is_second_try = False
        while True:
            identity = self._credentials.current()
            options = {
                # Like kubectl, this sends no credentials without TLS.
                "headers": identity.headers if self._server.scheme == "https" else [],
                "ssl": identity.tls,
                "server_hostname": self._server_name,
                "proxy": self._proxy,
            }
            try:
                return self._run(self._send(send, options, timeout))
            except RefusedError as error:
                if error.status != HTTPStatus.UNAUTHORIZED:
                    raise
                if is_second_try or not self._credentials.renew(identity):
                    message = "the API server does not accept the credentials, which may have expired"
                    raise ClusterError(ClusterCause.UNAUTHENTICATED, message, LOG_IN) from None
                is_second_try = True

    async def _send(self, send: Callable[..., Awaitable[T]], options: dict[str, Any], timeout: float) -> T:
        try:
            async with asyncio.timeout(timeout):
                while True:
                    try:
                        return await send(**options)
                    except _ThrottledError as throttled:
                        await asyncio.sleep(throttled.seconds)
        except aiohttp.ClientError as error:
            through = f" through the proxy {self._proxy.with_user(None)}" if self._proxy else ""
            message = f"cannot reach {self._server}{through}: {explain(error)}"
            raise ClusterError(ClusterCause.API_SERVER, message, CHECK_KUBECTL) from None

    def _run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        with self._lock:
            if self._is_closed:
                coroutine.close()
                raise UnavailableError(CLOSED)
            future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        try:
            return future.result()
        except CancelledError:
            raise UnavailableError(CLOSED) from None

    def _run_loop(self, started: _Started) -> None:
        """The loop is made here. On Windows, one made on the main thread would take over the wake-up for signals."""
        try:
            asyncio.run(self._serve(started))
        except Exception as error:
            started.set_exception(error)

    async def _serve(self, started: _Started) -> None:
        async with _new_session() as session:
            started.set_result((asyncio.get_running_loop(), session))
            await self._closing.wait()
            # Requests are cancelled before their connections close, so that they do not blame the server.
            for task in asyncio.all_tasks() - {asyncio.current_task()}:
                task.cancel()


class _ThrottledError(Exception):
    def __init__(self, retry_after: str) -> None:
        self.seconds = max(float(retry_after), 0.1) if retry_after.isdecimal() else 1.0


def _new_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),  # Each tunnel holds a connection, and callers bound their number.
        timeout=aiohttp.ClientTimeout(),
        headers={"User-Agent": f"podresources-agent/{__version__}"},
        middlewares=[_raise_refusals],
    )


async def _raise_refusals(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """Only a middleware can read why a WebSocket was refused. This also keeps redirects from being followed."""
    response = await send(request)
    if response.status in (HTTPStatus.OK, HTTPStatus.SWITCHING_PROTOCOLS):
        return response
    async with response:
        text = (await response.read()).decode(errors="replace")
    if response.status == HTTPStatus.TOO_MANY_REQUESTS:
        raise _ThrottledError(response.headers.get("Retry-After", ""))
    with suppress(ValueError, TypeError, LookupError, RecursionError):
        text = str(json.loads(text)["message"])
    raise RefusedError(response.status, summary(text) or response.reason or "")


def summary(text: str) -> str:
    """Fits another program's error into one of ours."""
    return " ".join(text.split())[:_MAX_MESSAGE_CHARS]


def explain(error: aiohttp.ClientError) -> str:
    """aiohttp's own messages are full of object addresses, and can show a proxy's password."""
    match error, error.__cause__:
        case _, ssl.SSLCertVerificationError() as cause:
            return f"its certificate is not trusted: {cause.verify_message}"
        case _, ssl.SSLError() as cause:
            return f"TLS failed: {(getattr(cause, 'reason', None) or 'unknown reason').lower().replace('_', ' ')}"
        case _, ConnectionRefusedError():
            return "connection refused"
        case aiohttp.ClientResponseError(status=status), _:
            return f"unexpected answer with status {status}"
        case OSError(strerror=str(reason)), _:
            return reason
    return "the connection was lost"
