"""When the next read is due."""

import asyncio
import time

# Kubelet changes its files and its reply at slightly different times, so one hint is worth several reads.
_FOLLOW_UPS = (0.03, 0.12, 0.4)


class Schedule:
    def __init__(self) -> None:
        self._due = asyncio.Event()
        self._hinted_at = float("-inf")

    def now(self) -> None:
        self._due.set()

    def hint(self) -> None:
        self._hinted_at = time.monotonic()
        self._due.set()

    def begin_read(self) -> None:
        """Whatever asked for a read until now is served by this one."""
        self._due.clear()

    async def wait(self, until: float) -> None:
        now = time.monotonic()
        follow_ups = (at for delay in _FOLLOW_UPS if (at := self._hinted_at + delay) > now)
        timer = asyncio.get_running_loop().call_later(min(until, next(follow_ups, until)) - now, self._due.set)
        try:
            await self._due.wait()
        finally:
            timer.cancel()
