"""What inotify says has changed. That only makes the daemon faster: polling finds the same changes later."""

import asyncio
from collections.abc import Callable, Collection
from contextlib import suppress

from asyncinotify import Event, Inotify, Mask, Watch

from podresources_agent.logs import Problems, Source

FILE_EVENTS = Source("file-events", "changes are noticed only by polling")

_MASK = Mask.CREATE | Mask.DELETE | Mask.MOVE | Mask.CLOSE_WRITE | Mask.MOVE_SELF | Mask.ONLYDIR
# Every exec probe writes these. Names with a leading dot are noise too, since kubelet stages checkpoints under them.
_NOISE = ("cgroup.procs", "cgroup.threads", "tasks")


class FileEvents:
    """Until it is started, it watches nothing, and says of every directory that anything may have changed."""

    def __init__(self, problems: Problems) -> None:
        self._problems = problems
        self._on_change: Callable[[Collection[str]], None] | None = None
        self._loop: asyncio.AbstractEventLoop
        self._inotify: Inotify | None = None
        self._watches: dict[str, Watch] = {}
        # The kernel refused to watch these directories, for lack of room.
        self._refused: set[str] = set()
        # By directory, these names have had events since they were last taken.
        self.pending: dict[str, set[str]] = {}

    @property
    def is_working(self) -> bool:
        return self._inotify is not None and not self._refused

    def is_watching(self, directory: str) -> bool:
        return directory in self._watches

    def start(self, loop: asyncio.AbstractEventLoop, on_change: Callable[[Collection[str]], None]) -> None:
        """`on_change` is called with the directories that have just had events."""
        self._loop, self._on_change = loop, on_change

    def close(self) -> None:
        if self._inotify:
            self._loop.remove_reader(self._inotify.fd)
            self._inotify.close()
        self._inotify = self._on_change = None

    def take(self, directory: str) -> set[str] | None:
        """The names that had events since the last call. None if the directory was not watched, but now may be."""
        names = self.pending.pop(directory, set())
        if directory in self._watches:
            return names
        if self._on_change:
            try:
                # Its reader reports a directory that is missing or closed to us.
                with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                    self._watches[directory] = self._open().add_watch(directory, _MASK)
            except OSError as error:
                self._refused.add(directory)
                self._problems.report(
                    FILE_EVENTS, f"cannot watch files with inotify ({error.strerror}): raise the fs.inotify sysctls"
                )
            else:
                self._accept(directory)
        return None

    def forget(self, directory: str) -> None:
        self.pending.pop(directory, None)
        self._accept(directory)
        if self._inotify and (watch := self._watches.pop(directory, None)):
            with suppress(OSError):  # The kernel ends the watch of a removed directory by itself.
                self._inotify.rm_watch(watch)

    def drain(self) -> None:
        """The kernel queues an event before the call that caused it returns, so this catches up with all of them."""
        directories: set[str] = set()
        while self._inotify and (event := self._inotify.sync_get()):
            directories.update(self._handle(event))
        if directories and self._on_change:
            self._on_change(directories)

    def _open(self) -> Inotify:
        if self._inotify is None:
            self._inotify = Inotify(cache_size=256, sync_timeout=0)
            self._loop.add_reader(self._inotify.fd, self.drain)
        return self._inotify

    def _accept(self, directory: str) -> None:
        self._refused.discard(directory)
        if self.is_working:
            self._problems.clear(FILE_EVENTS)

    def _handle(self, event: Event) -> list[str]:
        watch, name, lost = event.watch, str(event.name or ""), []
        if Mask.Q_OVERFLOW in event.mask:
            lost = list(self._watches)
        elif watch is None or self._watches.get(directory := str(watch.path)) is not watch:
            return []
        elif not name:  # The directory itself was removed, moved or unmounted.
            lost = [directory]
        elif not name.startswith(".") and name not in _NOISE:
            self.pending.setdefault(directory, set()).add(name)
            return [directory]
        for directory in lost:
            self.forget(directory)
            self.pending[directory] = set()
        return lost
