"""Bounds a search, and lets it run on the daemon's event loop."""

from collections.abc import Generator
from typing import TypeAlias, TypeVar

from podresources_agent.fit.errors import SearchTooLargeError

T = TypeVar("T")

# A search yields after every small piece of work, so that events are not delayed, and returns its result.
Steps: TypeAlias = Generator[None, None, T]


class Allowance:
    """Work is counted rather than timed, so that an answer does not depend on the node's load.

    One unit is roughly one outcome of an allocation, or ten hints.
    """

    def __init__(self, units: int) -> None:
        self.left = units

    def spend(self, units: int) -> None:
        self.left -= units
        if self.left < 0:
            raise SearchTooLargeError
