"""Turns HTTP statuses and aiohttp's exceptions into ApiErrors."""

import json
import ssl
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from time import time

import aiohttp

from podresources_agent.kube.errors import ApiError, KubeconfigError, WrongNameError, summary
from podresources_agent.model.causes import CauseType

_VERBS = {"GET": "get", "POST": "create", "PUT": "update"}
# These are OpenSSL's codes for a wrong host name and for a wrong IP address.
_NAME_MISMATCHES = (62, 64)
# A longer Retry-After is cut to this, so that one bad reply cannot silence us for good.
MAX_RETRY_AFTER_SECONDS = 600


def refusal(response: aiohttp.ClientResponse, body: bytes) -> ApiError:
    status, text, action = response.status, body.decode(errors="replace"), _action(response)
    with suppress(ValueError, TypeError, LookupError, RecursionError):
        text = str(json.loads(text)["message"])
    code = next((f"{status} {known.phrase}" for known in HTTPStatus if known == status), status)
    match status:
        case HTTPStatus.UNAUTHORIZED:
            problem, cause_type = "the server does not accept the credentials", CauseType.UNAUTHENTICATED
        case HTTPStatus.FORBIDDEN if "cannot impersonate" in text:
            return KubeconfigError(f'its user lacks the permission to impersonate, which the field "as" needs ({code})')
        case HTTPStatus.FORBIDDEN:
            problem, cause_type = f"the permission to {action} is missing", CauseType.FORBIDDEN
        case _ if status // 100 == 3:
            problem, cause_type = "a redirect to another server is not supported", CauseType.OTHER
        case _:
            problem, cause_type = f"the request to {action} failed", CauseType.OTHER
    retry_after = _seconds(response.headers.get("Retry-After", ""))
    return ApiError(f"{problem} ({code})", cause_type, status, summary(text), retry_after)


def transport_error(error: aiohttp.ClientError | OSError, server: str) -> ApiError:
    if isinstance(error, TimeoutError):
        return ApiError(f"no answer from {server} in time", CauseType.TIMEOUT)
    cause = error.__cause__
    kind = WrongNameError if getattr(cause, "verify_code", None) in _NAME_MISMATCHES else ApiError
    cause_type = CauseType.TLS_FAILED if isinstance(cause, ssl.SSLError) else CauseType.UNREACHABLE
    return kind(f"cannot reach {server}: {explain(error)}", cause_type)


def explain(error: aiohttp.ClientError | OSError) -> str:
    """aiohttp's own messages are full of object addresses, and can show a proxy's password."""
    match error, error.__cause__:
        case _, ssl.SSLCertVerificationError() as cause:
            return f"its certificate is not trusted: {cause.verify_message}"
        case _, ssl.SSLError() as cause:
            return f"TLS failed: {(getattr(cause, 'reason', None) or 'unknown reason').lower().replace('_', ' ')}"
        case _, ConnectionRefusedError():
            return "connection refused"
        case aiohttp.TooManyRedirects(), _:
            return "too many redirects"
        case aiohttp.ClientResponseError(status=status), _:
            return f"unexpected answer with status {status}"
        case OSError(strerror=str(reason)), _:
            return reason
    return "the connection was lost"


def _seconds(retry_after: str) -> float | None:
    """The header is a number of seconds or, from some proxies, a date."""
    with suppress(ValueError, OverflowError):
        if retry_after.isdecimal():
            return min(int(retry_after), MAX_RETRY_AFTER_SECONDS)
        return max(0, min(parsedate_to_datetime(retry_after).timestamp() - time(), MAX_RETRY_AFTER_SECONDS))
    return None


def _action(response: aiohttp.ClientResponse) -> str:
    """Returns the verb and the resource as RBAC spells them. A proxy may put a path of its own before the API's."""
    parts = list(response.url.raw_parts)
    while parts and parts[0] not in ("api", "apis"):
        del parts[0]
    match parts:
        case ["api", _, "namespaces", _, resource, *name] | ["api", _, resource, *name]:
            pass
        case ["apis", group, _, "namespaces", _, resource, *name] | ["apis", group, _, resource, *name]:
            resource = f"{resource}.{group}"
        case _:
            return f"{response.method.lower()} {response.url.path}"
    if "watch" in response.url.query:
        return f"watch {resource}"
    return f"{'list' if response.method == 'GET' and not name else _VERBS[response.method]} {resource}"
