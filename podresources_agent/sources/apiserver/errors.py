"""Describes why a request failed, in words that stay the same from one attempt to the next."""

import ssl
from collections.abc import Iterator
from http import HTTPStatus
from typing import Self

from podresources_agent.model.causes import CauseType

_VERBS = {"GET": "get", "POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}
# These are OpenSSL's codes for a host name and for an IP address.
_NAME_MISMATCHES = (62, 64)
# A server that asks for more than this is asked again all the same, so that one bad reply cannot silence us for good.
_MAX_RETRY_AFTER_SECONDS = 600.0


class ApiError(Exception):
    """The message quotes neither credentials nor what the server sent."""

    def __init__(self, message: str, status: int | None = None, cause_type: CauseType = CauseType.OTHER) -> None:
        super().__init__(message)
        self.cause_type = cause_type
        # The status is None unless the server answered with an HTTP error.
        self.status = status
        self.retry_after = 0.0

    def with_retry_after(self, seconds: float) -> Self:
        """Notes how long the server has asked us to stay away."""
        self.retry_after = min(seconds, _MAX_RETRY_AFTER_SECONDS)
        return self


class BadReplyError(ApiError):
    """The server accepted the request, but its reply is unusable."""


class WrongNameError(ApiError):
    """The server's certificate is not for the name or the address that we know it by."""


def status_error(status: int, method: str, path: str, *, watch: bool) -> ApiError:
    action = _action(method, path, watch)
    if status == HTTPStatus.UNAUTHORIZED:
        return ApiError(
            "the server does not accept our credentials (401 Unauthorized)", status, CauseType.UNAUTHENTICATED
        )
    if status == HTTPStatus.FORBIDDEN:
        return ApiError(f"the permission to {action} is missing (403 Forbidden)", status, CauseType.FORBIDDEN)
    phrase = next((f" {known.phrase}" for known in HTTPStatus if known == status), "")
    return ApiError(f"the request to {action} failed ({status}{phrase})", status)


def transport_error(error: BaseException, server: str) -> ApiError:
    """Describes the root cause, because urllib3's own messages contain object addresses and URLs."""
    for cause in _causes(error):
        if isinstance(cause, TimeoutError):
            return ApiError(f"no answer from {server} in time", cause_type=CauseType.TIMEOUT)
        if isinstance(cause, ssl.SSLCertVerificationError):
            return (WrongNameError if cause.verify_code in _NAME_MISMATCHES else ApiError)(
                f"the certificate of {server} is not trusted: {cause.verify_message}", cause_type=CauseType.TLS_FAILED
            )
        if isinstance(cause, ssl.SSLError):
            reason = getattr(cause, "reason", None) or "unusable certificate or key"
            return ApiError(
                f"TLS with {server} failed: {reason.lower().replace('_', ' ')}", cause_type=CauseType.TLS_FAILED
            )
        if isinstance(cause, OSError) and cause.strerror:
            return ApiError(f"cannot reach {server}: {cause.strerror.lower()}", cause_type=CauseType.UNREACHABLE)
    return ApiError(f"the connection to {server} was lost", cause_type=CauseType.UNREACHABLE)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _action(method: str, path: str, watch: bool) -> str:
    """Returns the verb and the resource as RBAC spells them."""
    match path.strip("/").split("/"):
        case ["api", _, resource, *name]:
            pass
        case ["apis", group, _, "namespaces", _, resource, *name] | ["apis", group, _, resource, *name]:
            resource = f"{resource}.{group}"
        case _:
            return f"{method.lower()} {path}"
    verb = "watch" if watch else "list" if method == "GET" and not name else _VERBS[method]
    return f"{verb} {resource}"
