"""Calls to kubelet, as bytes: finding its socket, telling when it may have restarted, and absorbing its rate limit."""

import asyncio
import os
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import grpc
from grpc import StatusCode

from podresources_agent.kube.backoff import Backoff
from podresources_agent.logs import cause_type_of, log
from podresources_agent.model.causes import CauseType
from podresources_agent.model.methods import LIST
from podresources_agent.sockets import channel_options, connect_error, explain, grpc_target, release_call
from podresources_agent.sources.kubelet.pacer import Pacer

T = TypeVar("T")

# Kubelet allows all its clients together 100 calls a second, with a burst of 10. We stay below half of both.
_CALLS_PER_SECOND = 40
_BURST = 5
# By default gRPC follows a reply with pings, to size its window to the link. A fixed one suits a local socket.
_FIXED_WINDOW = (("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 4 << 20))


class KubeletError(Exception):
    """Kubelet answered with an error."""

    def __init__(self, code: StatusCode, details: str, cause_type: CauseType = CauseType.OTHER) -> None:
        super().__init__(details)
        self.cause_type = cause_type
        self.code = code

    def describe(self) -> str:
        return str(self) if self.code is StatusCode.UNAVAILABLE else f"{self.code.name}: {self}"


class KubeletUnavailableError(KubeletError):
    """Kubelet gave no answer that can be used."""

    def __init__(self, details: str, cause_type: CauseType = CauseType.UNREACHABLE) -> None:
        super().__init__(StatusCode.UNAVAILABLE, details, cause_type)


@dataclass(frozen=True, slots=True)
class Reply:
    data: bytes
    # Which connection it came over. Replies with the same number come from the same kubelet process.
    connection: int
    # On the monotonic clock.
    asked_at: float


class _Connection:
    def __init__(self, path: Path, number: int, timeout: float) -> None:
        self.path = path
        self.number = number
        self.has_answered = False
        self._stamp = _socket_stamp(path)
        self.channel = grpc.aio.insecure_channel(grpc_target(path), channel_options(timeout) + _FIXED_WINDOW)

    def is_intact(self) -> bool:
        """gRPC would reconnect silently, and so hide a quick restart."""
        dropped = self.has_answered and self.channel.get_state() is not grpc.ChannelConnectivity.READY
        return not dropped and not self.socket_changed()

    def socket_changed(self) -> bool:
        return _socket_stamp(self.path) != self._stamp


class KubeletClient:
    def __init__(self, sockets: Sequence[Path], timeout: float) -> None:
        self._sockets = sockets
        self._timeout = timeout
        self._connection: _Connection | None = None
        # The number of the latest connection.
        self.connection = 0
        self._announced: Path | None = None
        self._closing: set[asyncio.Task[None]] = set()
        self.pacer = Pacer(_CALLS_PER_SECOND, _BURST)
        # By method and status code.
        self.calls: Counter[tuple[str, str]] = Counter()

    @property
    def is_connected(self) -> bool:
        return self._connection is not None and self._connection.is_intact()

    def connect(self) -> Path:
        """The socket in use, which is looked for again if it has changed."""
        return self._current().path

    async def call(
        self,
        method: str,
        request: bytes = b"",
        *,
        over: int | None = None,
        meanwhile: Callable[[], object] | None = None,
    ) -> Reply:
        """With `over`, fail rather than use any other connection than the one of that number."""
        deadline = time.monotonic() + self._timeout
        backoff = Backoff(0.02, 0.2)
        while True:
            await self.pacer.take_turn()
            try:
                return await self._call_once(method, request, over, meanwhile)
            except KubeletError as error:
                # A reply that is too large has the same code, and asking again would not help.
                if error.code is not StatusCode.RESOURCE_EXHAUSTED or "rate limit" not in str(error):
                    raise
            if time.monotonic() >= deadline:
                raise KubeletUnavailableError(
                    f"other clients have used up kubelet's rate limit for {self._timeout:g}s", CauseType.RATE_LIMITED
                )
            await asyncio.sleep(backoff.delay())

    async def stream(self, method: str, decode: Callable[[bytes], T]) -> AsyncIterator[T]:
        """Streams have no rate limit and no timeout. `decode` must not raise."""
        connection = self._current()
        rpc: grpc.aio.UnaryStreamMultiCallable[bytes, T] = connection.channel.unary_stream(method, None, decode)
        try:
            async for message in rpc(b""):
                yield message
        except grpc.aio.AioRpcError as rpc_error:
            release_call(rpc_error)
            raise self._interpret(rpc_error, method, connection.path) from None

    async def close(self) -> None:
        if self._connection:
            await self._connection.channel.close()
        await asyncio.gather(*self._closing)

    async def _call_once(
        self, method: str, request: bytes, over: int | None, meanwhile: Callable[[], object] | None
    ) -> Reply:
        connection, asked_at = self._current(), time.monotonic()
        if over not in (None, connection.number):
            raise KubeletUnavailableError("the connection to kubelet has just changed")
        rpc: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = connection.channel.unary_unary(method)
        try:
            data = await _while_waiting(rpc(request, timeout=self._timeout), meanwhile)
        except grpc.aio.AioRpcError as rpc_error:
            release_call(rpc_error)
            self.calls[method, rpc_error.code().name] += 1
            error = self._interpret(rpc_error, method, connection.path)
            # List decides whether the connection is sound: another method can hang by itself.
            if isinstance(error, KubeletUnavailableError) and method == LIST:
                self._drop(connection)
            raise error from None
        self.calls[method, StatusCode.OK.name] += 1
        if connection.socket_changed():
            self._drop(connection)
            raise KubeletUnavailableError(
                f"{connection.path} was replaced during the call, as happens when kubelet restarts"
            )
        connection.has_answered = True
        if self._announced != connection.path:
            self._announced = connection.path
            log.info("reading kubelet at %s", connection.path)
        return Reply(data, connection.number, asked_at)

    def _interpret(self, error: grpc.aio.AioRpcError, method: str, path: Path) -> KubeletError:
        code = error.code()
        if code is StatusCode.UNIMPLEMENTED and method == LIST:
            right = path.parent.parent / "pod-resources/kubelet.sock"
            hint = right if right != path else "pod-resources/kubelet.sock in kubelet's root directory"
            return KubeletUnavailableError(
                f"{path} is the wrong socket: it has no pod-resources API; use {hint}", CauseType.WRONG_SOCKET
            )
        if code is StatusCode.DEADLINE_EXCEEDED:
            return KubeletUnavailableError(f"no answer from {path} within {self._timeout:g}s", CauseType.TIMEOUT)
        if code in (StatusCode.UNAVAILABLE, StatusCode.CANCELLED):
            return KubeletUnavailableError(f"the call to {path} failed: {error.details()}")
        return KubeletError(code, error.details() or "")

    def _current(self) -> _Connection:
        if self._connection and not self._connection.is_intact():
            self._drop(self._connection)
        if self._connection is None:
            path = self._find_socket()
            self.connection += 1
            self._connection = _Connection(path, self.connection, self._timeout)
        return self._connection

    def _find_socket(self) -> Path:
        paths_by_cause: dict[tuple[str, CauseType], list[str]] = {}
        for path in self._sockets:
            if (error := connect_error(path)) is None:
                return path
            paths_by_cause.setdefault((explain(error), cause_type_of(error)), []).append(str(path))
        # A socket that is there but fails is the likelier one, and it comes alone with its cause.
        tried = sorted(paths_by_cause.items(), key=lambda item: len(item[1]))
        causes = "; also tried ".join(f"{', '.join(paths)}: {cause}" for (cause, _), paths in tried)
        types = [cause_type for (_, cause_type), _ in tried if cause_type is not CauseType.NOT_FOUND]
        raise KubeletUnavailableError(f"cannot connect to {causes}", types[0] if types else CauseType.NOT_FOUND)

    def _drop(self, connection: _Connection) -> None:
        if connection is not self._connection:
            return
        self._connection = None
        # With grace, so that other calls on it end with an error of their own rather than a cancellation.
        task = asyncio.create_task(connection.channel.close(grace=self._timeout + 1))
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)


async def _while_waiting(call: Awaitable[bytes], work: Callable[[], object] | None) -> bytes:
    if work:
        await asyncio.sleep(0)  # This lets gRPC send the request.
        work()
    return await call


def _socket_stamp(path: Path) -> tuple[int, int, int] | None:
    """File systems reuse inode numbers, so the time of creation is part of it."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino, status.st_mtime_ns
