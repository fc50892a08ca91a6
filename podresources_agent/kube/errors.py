"""The ways in which a request to the API server fails."""

from dataclasses import dataclass

from podresources_agent.logs import log
from podresources_agent.model.causes import CauseType

_MAX_SUMMARY_CHARS = 400


@dataclass(eq=False)
class ApiError(Exception):
    """The message stays the same from one attempt to the next, and quotes neither credentials nor the server."""

    message: str
    cause_type: CauseType = CauseType.OTHER
    # These three are set if the server refused the request. `text` is the server's own explanation.
    status: int | None = None
    text: str = ""
    retry_after: float | None = None
    # This is advice for a person, where there is better advice than the usual for the cause.
    fix: str = ""

    def __str__(self) -> str:
        return self.message


class KubeconfigError(ApiError):
    def __init__(self, problem: str, source: str = "the kubeconfig") -> None:
        super().__init__(f"cannot use {source}: {problem}", CauseType.UNAUTHENTICATED)


class BadReplyError(ApiError):
    """The server accepted the request, but its reply is unusable."""


class WrongNameError(ApiError):
    """The server's certificate is not for the name or the address that we know it by."""


def as_api_error(error: Exception, last_problem: str | None = None) -> ApiError:
    """Turns a bug into a reported problem, so that an optional source does not end the daemon. It is logged once."""
    if isinstance(error, ApiError):
        return error
    problem = f"internal error: {type(error).__name__}"
    if problem != last_problem:
        log.error(problem, exc_info=error)
    return ApiError(problem)


def summary(text: str) -> str:
    """Shortens another program's error to one line that fits into ours."""
    return " ".join(text.split())[:_MAX_SUMMARY_CHARS]
