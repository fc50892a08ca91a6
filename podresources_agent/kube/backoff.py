"""Spaces out the attempts at something that keeps failing."""

import random


class Backoff:
    """Delays double from `first` to `last` seconds. Each is cut by up to half, so that agents do not stay in step."""

    def __init__(self, first: float = 0.5, last: float = 15.0) -> None:
        self._first = self._next = first
        self._last = last

    def delay(self) -> float:
        delay, self._next = self._next, min(2 * self._next, self._last)
        return delay * random.uniform(0.5, 1)

    def reset(self) -> None:
        self._next = self._first
