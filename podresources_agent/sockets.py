"""Unix sockets, as both the daemon and its clients meet them."""

import errno
import socket
import traceback
from pathlib import Path
from urllib.parse import quote

# Far above any real reply, but a bound. gRPC's own default of 4 MiB is too small for some DRA nodes.
MAX_MESSAGE_BYTES = 128 << 20
CHANNEL_OPTIONS = (
    # Go servers reject the percent-encoded path that gRPC would send otherwise.
    ("grpc.default_authority", "localhost"),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # Without this, a new channel inherits the back-off of the one that failed.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
)
_DEFAULT_HANDSHAKE_SECONDS = 20

_CAUSES = {
    errno.ENOENT: "no such file (is its directory mounted, and is the server running?)",
    errno.EACCES: "permission denied (this user needs write access to the socket, and access to its directory)",
    errno.ECONNREFUSED: "connection refused (nothing listens there: the server has stopped)",
    errno.EMFILE: "too many open files (this process has reached its limit on file descriptors)",
}


def channel_options(timeout: float) -> tuple[tuple[str, int | str], ...]:
    """The options for a channel that is closed when a call has had no answer for `timeout` seconds.

    Closing a channel does not end its handshake with a server that is hung: gRPC keeps that socket open until the
    handshake's own timeout, so a caller who retries quickly piles up sockets. That timeout is the larger of the two
    back-off options. It is longer than the call's, so that the call is the first to fail and says why.
    """
    millis = int(1000 * min(max(2 * timeout, 0.1), _DEFAULT_HANDSHAKE_SECONDS))
    return (*CHANNEL_OPTIONS, ("grpc.min_reconnect_backoff_ms", millis), ("grpc.initial_reconnect_backoff_ms", millis))


def release_call(error: BaseException) -> None:
    """Free the gRPC call that raised this error, which the frames of its traceback refer to.

    A closed channel keeps its socket, and even reconnects, for as long as one of its calls exists. An error can exist
    for long: its catcher may store it, or it may be in a reference cycle that waits for the garbage collector.
    """
    traceback.clear_frames(error.__traceback__)


def grpc_target(path: Path) -> str:
    return f"unix:{quote(str(path))}"


def connect_error(path: Path) -> OSError | None:
    """Why the socket cannot be reached, which gRPC does not tell. None if something listens on it."""
    try:
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            probe.connect(str(path))
    except BlockingIOError:
        return None  # Its backlog is full.
    except OSError as error:
        # A caller that kept the traceback would be in a cycle with it, and so would every reply on the stack.
        return error.with_traceback(None)
    return None


def explain(error: OSError) -> str:
    return _CAUSES.get(error.errno or 0) or error.strerror or str(error)
