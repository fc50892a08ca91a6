"""Wraps coroutines as gRPC handlers. This is the only place where exceptions become status codes."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message
from grpc import StatusCode

from podresources_agent.history import errors
from podresources_agent.logs import Problems, Source
from podresources_agent.sources.kubelet.client import KubeletError
from podresources_agent.store.store import VersionOutOfRangeError

Context: TypeAlias = "grpc.aio.ServicerContext[bytes, bytes]"
Handler: TypeAlias = "grpc.RpcMethodHandler[Any, Any]"
M = TypeVar("M", bound=Message)

_DEFAULT_CLIENT_LIMIT = 4 << 20
_CODES: dict[type[Exception], StatusCode] = {
    errors.BadQuestionError: StatusCode.INVALID_ARGUMENT,
    errors.HistoryUnavailableError: StatusCode.UNAVAILABLE,
    errors.StorageError: StatusCode.UNAVAILABLE,
    errors.TooManyRowsError: StatusCode.RESOURCE_EXHAUSTED,
    errors.UnknownPastError: StatusCode.OUT_OF_RANGE,
    VersionOutOfRangeError: StatusCode.OUT_OF_RANGE,
}


class RefusalError(Exception):
    def __init__(self, code: StatusCode, details: str) -> None:
        super().__init__(details)
        self.code = code


REFUSALS: tuple[type[Exception], ...] = (RefusalError, KubeletError, *_CODES)


def status_of(error: Exception) -> tuple[StatusCode, str]:
    return error.code if isinstance(error, RefusalError | KubeletError) else _CODES[type(error)], str(error)


def decode(kind: type[M], request: bytes) -> M:
    try:
        return kind.FromString(request)
    except DecodeError:
        raise RefusalError(StatusCode.INVALID_ARGUMENT, f"the request is not a valid {kind.DESCRIPTOR.name}") from None


def stale_header(stale: bool) -> tuple[str, str]:
    return "stale", "true" if stale else "false"


def unary(name: str, method: Callable[[bytes, Context], Awaitable[bytes]], problems: Problems) -> Handler:
    large = Source(f"reply-size {name}", "clients must raise their limit on received messages, or filter")

    was_large = False

    async def handle(request: bytes, context: Context) -> bytes:
        nonlocal was_large
        reply = await method(request, context)
        if (is_large := len(reply) > _DEFAULT_CLIENT_LIMIT) != was_large:
            was_large = is_large
            if is_large:
                problems.report(large, "a reply is larger than 4 MiB, the default limit of most gRPC clients")
            else:
                problems.clear(large)
        return reply

    return grpc.unary_unary_rpc_method_handler(_with_status(handle))


def streaming(method: Callable[[bytes, Context], Awaitable[None]]) -> Handler:
    return grpc.unary_stream_rpc_method_handler(_with_status(method))


def _with_status(method: Callable[[bytes, Context], Awaitable[Any]]) -> Callable[..., Any]:
    async def handle(request: bytes, context: Context) -> Any:
        try:
            return await method(request, context)
        except REFUSALS as error:
            code, details = status_of(error)
        except grpc.aio.InternalError:
            # A write failed because the client has gone. gRPC may not have heard yet, and would log a traceback.
            raise asyncio.CancelledError from None
        # Clients drop a status that is larger than 8 KiB once it is percent-encoded.
        return await context.abort(code, details.encode()[:2000].decode(errors="ignore"))

    return handle
