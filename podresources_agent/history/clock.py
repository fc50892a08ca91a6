"""Reads the uptime, and notices when the node's clock is stepped."""

import time

from podresources_agent.history.records import Segment
from podresources_agent.history.timeline import STEP_SECONDS, Timeline

_MOST_SEGMENTS = 10_000


def uptime() -> float:
    return round(time.clock_gettime(time.CLOCK_BOOTTIME), 6)


def _read() -> Segment:
    """A pause between reading the two clocks would look like a step, so the quickest of three readings counts."""
    readings = [(uptime(), time.time(), uptime()) for _ in range(3)]
    before, wall, after = min(readings, key=lambda reading: reading[2] - reading[0])
    return Segment(readings[-1][2], round(wall - (before + after) / 2, 6))


class Clock:
    def __init__(self) -> None:
        self.start = _read()
        # These include the segments of earlier runs, once the database is open.
        self.segments: tuple[Segment, ...] = (self.start,)
        self.ticked_at = self.start.since
        # The times of events never decrease, so they follow the segment in which the clock was furthest ahead.
        self._furthest = self.start

    def tick(self) -> tuple[float, float]:
        """Return how far the node's clock has been stepped since the last tick, and how far event times skip."""
        reading, step, skip = _read(), 0.0, 0.0
        if abs(reading.offset - self.segments[-1].offset) > STEP_SECONDS:
            step, segment = reading.offset - self.segments[-1].offset, reading._replace(since=self.ticked_at + 1e-6)
            self.segments = (*self.segments, segment)[-_MOST_SEGMENTS:]
            if segment.offset > self._furthest.offset + STEP_SECONDS:
                skip, self._furthest = segment.offset - self._furthest.offset, segment
        self.ticked_at = reading.since
        return step, skip

    def resume(self, earlier: list[Segment], *, has_rebooted: bool) -> None:
        first = self.start._replace(follows_boot=has_rebooted)
        own = [segment for segment in self.segments if segment.since > first.since]
        self.segments = tuple(sorted({*earlier, first, *own}))[-_MOST_SEGMENTS:]

    @property
    def timeline(self) -> Timeline:
        return Timeline(self.segments, self.ticked_at)

    def event_time(self, at: float | None = None) -> float:
        """The time that an event carries which happened at this uptime, or now. Any thread may ask."""
        at, furthest = uptime() if at is None else at, self._furthest
        ahead = round(at + furthest.offset, 6)
        return ahead if at >= furthest.since else min(ahead, self.timeline.wall(at))
