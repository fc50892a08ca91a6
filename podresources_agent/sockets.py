"""Unix sockets, as both the daemon and its clients meet them."""

import errno
import socket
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

_CAUSES = {
    errno.ENOENT: "no such file (is its folder mounted, and the server started?)",
    errno.EACCES: "permission denied (check this user against the modes of the socket and its folder)",
    errno.ECONNREFUSED: "connection refused (nothing listens there: the server has stopped)",
}


def grpc_target(path: Path) -> str:
    return f"unix:{quote(str(path))}"


def connect_error(path: Path) -> OSError | None:
    """Why the socket cannot be reached, which gRPC does not tell. None if something listens on it."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(str(path))
        except BlockingIOError:
            return None  # Its backlog is full.
        except OSError as error:
            return error
    return None


def explain(error: OSError) -> str:
    return _CAUSES.get(error.errno or 0) or error.strerror or str(error)
