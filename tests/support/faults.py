"""Things that go wrong on a node."""

import signal
from contextlib import contextmanager
from pathlib import Path

# A command prefix. The limit belongs to a new user namespace, so no other process is affected.
WITHOUT_INOTIFY = ["unshare", "-Ur", "sh", "-c", 'echo 0 >/proc/sys/user/max_inotify_instances && exec "$@"', "-"]


@contextmanager
def paused(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def overflow_inotify(folder):
    """More events than a watcher of the folder can have queued, if it is not reading them."""
    names = [folder / ".one", folder / ".other"]
    names[0].touch()
    for _ in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) // 2 + 1):
        names[0].rename(names[1])
        names.reverse()
    names[0].unlink()
