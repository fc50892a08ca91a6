"""Settings of the interpreter, the C library and gRPC that suit a small daemon. None of them changes an answer."""

import ctypes
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# These are parameters of glibc's mallopt. Other C libraries lack that function, or ignore them.
_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8
_USUAL_TURN_SECONDS = sys.getswitchinterval()
_long_work: set[object] = set()


def tune_process() -> None:
    """This must come before the first use of gRPC."""
    # A read, or an event sent to many watchers, has thousands of objects for a moment. By default the collector would
    # interrupt it to search them, and keep the survivors for its longer pauses.
    gc.set_threshold(10_000, 2, 2)
    # With the event engine, each call to kubelet wakes several threads, which doubles its cost on an idle node.
    os.environ.setdefault("GRPC_EXPERIMENTS", "-event_engine_client")
    # By default each thread has a heap of its own, and each heap keeps the room that a large reply once took.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)
        # A block this large goes back to the system when it is freed. In the heap it would leave a hole. The List of a
        # full node is smaller, because mapping its copy for each call would cost half as much CPU again.
        mallopt(_M_MMAP_THRESHOLD, 512 << 10)


@contextmanager
def quick_turns() -> Iterator[None]:
    """For long work in a thread, which would otherwise hold up the event loop for 5 ms after each system call."""
    _long_work.add(work := object())
    sys.setswitchinterval(0.0001)
    try:
        yield
    finally:
        _long_work.remove(work)
        if not _long_work:
            sys.setswitchinterval(_USUAL_TURN_SECONDS)
