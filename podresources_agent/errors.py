"""The errors that a client's calls raise. `podresources_agent.client` exports them."""

from enum import StrEnum, auto

from podresources_agent.model.text import printable


class AgentError(Exception):
    """A call failed, and the message says why."""


class UnavailableError(AgentError):
    """The daemon is out of reach, did not answer in time, or has no answer yet. Try again later."""


class ClusterCause(StrEnum):
    """Why a node's agent cannot be asked through the API server."""

    KUBECONFIG = auto()
    UNAUTHENTICATED = auto()
    FORBIDDEN = auto()
    API_SERVER = auto()
    NO_SUCH_NODE = auto()
    NODE_DOWN = auto()
    NO_AGENT = auto()
    AGENT_NOT_RUNNING = auto()
    FORWARDING_OFF = auto()
    OLDER_RELEASE = auto()
    WRONG_NODE = auto()
    TIMEOUT = auto()
    TUNNEL_BROKEN = auto()


class ClusterError(UnavailableError):
    """The way to a node's agent is blocked. Programs should decide by `cause`; `message` and `fix` are for people."""

    def __init__(self, cause: ClusterCause, message: str, fix: str) -> None:
        super().__init__(cause, message, fix)
        self.cause = cause
        self.message = printable(message)
        self.fix = printable(fix)

    def __str__(self) -> str:
        return f"{self.message}. Fix: {self.fix}"


class NotFoundError(AgentError):
    """There is no such pod. If `stale`, it is only missing from the last known state, and may well exist."""

    def __init__(self, message: str, stale: bool = False) -> None:
        super().__init__(message)
        self.stale = stale


class OutOfRangeError(AgentError):
    """The watch would miss events. List again, and watch from the list's version."""


class InvalidArgumentError(AgentError):
    """The daemon refused the request as it stands."""


class UnimplementedError(AgentError):
    """The socket is another program's, such as kubelet's, or the daemon is too old for this call."""


class SavedStateError(AgentError):
    """What was given as an informer's saved state is something else, is damaged, or is from a later release."""
