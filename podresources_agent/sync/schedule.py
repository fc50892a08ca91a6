"""When the next read is due, and how long an answer of kubelet stands while file events work."""

import asyncio
import time
from typing import NamedTuple

SLOW_POLL_SECONDS = 30.0
# Replies that arrive at this rate take about 0.15% of a core.
_BYTES_PER_SECOND = 256 << 10
# Kubelet changes its files and its reply at slightly different times, so one hint is worth several reads.
FOLLOW_UPS = (0.03, 0.12, 0.4)
# The calls that follow from an admission wait this long, so that the pod's event goes out first.
PODS_FIRST_SECONDS = 0.02


class LastCall(NamedTuple):
    """When a call to kubelet began, and how many bytes it returned."""

    at: float = 0.0
    size: int = 0

    def expires_at(self, *, is_quiet: bool = False) -> float:
        """`is_quiet` says that nothing has happened since the call that could have changed its answer."""
        return self.at + (SLOW_POLL_SECONDS if is_quiet else min(self.size / _BYTES_PER_SECOND, SLOW_POLL_SECONDS))


class Schedule:
    def __init__(self, poll_interval: float) -> None:
        self._poll_interval = poll_interval
        self._wake = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._follow_ups: list[float] = []
        self.next_poll_at = 0.0
        # Something other than the poll has asked for a read, which must then call kubelet.
        self.is_requested = False

    def now(self) -> None:
        self.is_requested = True
        self._wake.set()

    def hint(self) -> None:
        self._follow_ups = [time.monotonic() + delay for delay in FOLLOW_UPS]
        self.now()

    def due_at(self, when: float | None) -> None:
        """Ask for a read no later than this. The request lapses when a read begins."""
        if when is not None and (self._timer is None or when < self._timer.when()):
            self._cancel_timer()
            self._timer = asyncio.get_running_loop().call_at(when, self.now)

    def begin_read(self) -> bool:
        """Return whether this read is a poll. It serves whatever has asked for a read until now."""
        self.is_requested = False
        self._wake.clear()
        self._cancel_timer()
        now = time.monotonic()
        self._follow_ups = [at for at in self._follow_ups if at > now]
        # Other reads do not put the poll off, since some sources are read only that often.
        if is_poll := now >= self.next_poll_at:
            self.next_poll_at = now + self._poll_interval
        return is_poll

    async def wait(self) -> None:
        self.due_at(min(self._follow_ups, default=None))
        poll = asyncio.get_running_loop().call_at(self.next_poll_at, self._wake.set)
        await self._wake.wait()
        poll.cancel()

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None
