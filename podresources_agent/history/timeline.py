"""Converts between uptimes and wall times, which are what the node's clock showed.

A step forward leaves wall times that the clock never showed, and a step back makes it show some twice.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from math import inf
from typing import NamedTuple

from podresources_agent.history.errors import BadQuestionError
from podresources_agent.history.records import Cause, Gap, Segment

# A smaller change of the node's clock is not followed until such changes add up to this.
STEP_SECONDS = 0.05
# A caller's clock may be this far ahead of the node's.
_SKEW_SECONDS = 1.0


class Instant(NamedTuple):
    uptime: float
    wall: float


class WallGap(NamedTuple):
    """A gap as a caller sees it: in wall times, and as long as it really was."""

    since: float
    until: float
    cause: Cause
    is_open: bool = False


class Timeline(NamedTuple):
    segments: Sequence[Segment]
    now: float

    def wall(self, uptime: float) -> float:
        return round(uptime + self.segments[max(0, bisect_right(self.segments, (uptime, inf)) - 1)].offset, 6)

    def time(self, uptime: float) -> Instant:
        return Instant(uptime, self.wall(uptime))

    def span(self, since: float, until: float) -> tuple[float, float]:
        """Wall times for a span. After a step back, the start is given by the corrected clock, to come first."""
        start, end = self.wall(since), self.wall(until)
        corrected = round(end - (until - since), 6)
        return corrected if corrected < start - STEP_SECONDS else start, end

    def readings(self, wall: float, slack: float = 0.0) -> list[float]:
        """The uptimes at which the clock showed this time, or would have if it had been set `slack` earlier."""
        ends = [*(segment.since for segment in self.segments[1:]), self.now + _SKEW_SECONDS]
        found = ((round(wall - s.offset, 6), s.since, end) for s, end in zip(self.segments, ends, strict=True))
        return [min(uptime, self.now) for uptime, since, end in found if since - slack <= uptime < end]

    def moment(self, wall: float, callers_now: float | None = None) -> Instant:
        """While the clock is repeating times, a caller means the later pass. Afterwards nobody can tell."""
        time = self._locate(wall, callers_now)
        if time.uptime > self.now:
            raise BadQuestionError("that time is in the future")
        readings = self.readings(time.wall) if callers_now is None else []
        is_repeating = time.uptime >= self.segments[-1].since and len(self.readings(self.wall(self.now))) > 1
        if readings and readings[-1] - readings[0] > STEP_SECONDS and not is_repeating:
            raise BadQuestionError(
                "the node's clock was stepped back, and showed that time twice: "
                f"ask for {self.now - readings[0]:.0f}s or {self.now - readings[-1]:.0f}s ago instead"
            )
        return time

    def period(
        self, since: float | None, until: float | None, callers_now: float | None = None
    ) -> tuple[Instant, Instant]:
        """Each wall time has one uptime as a boundary, so the usage of consecutive periods adds up."""
        if since is not None and until is not None and since > until:
            raise BadQuestionError("since is later than until")
        start = Instant(-inf, -inf) if since is None else self._locate(since, callers_now)
        if start.uptime > self.now:
            raise BadQuestionError("since is in the future")
        if self.wall(start.uptime) > start.wall + STEP_SECONDS:
            # The clock skipped `since`. If the corrected clock puts it before the history, the period begins there.
            corrected = start.uptime - (self.wall(start.uptime) - start.wall)
            start = start._replace(uptime=corrected) if corrected < self.segments[0].since else start
        end = self.time(self.now) if until is None else self._locate(until, callers_now)
        if end.uptime < start.uptime:
            raise BadQuestionError("the node's clock was stepped back, so it showed until before it showed since")
        return start, end if end.uptime <= self.now else self.time(self.now)

    def gaps(self, gaps: Sequence[Gap], since: Instant, until: Instant) -> list[WallGap]:
        """The gaps in wall times, with the steps forward in the period that lie in none of them."""
        found = [(gap.since, self._wall_gap(gap, since, until)) for gap in gaps]
        for step, skipped in self._skips():
            start, end = max(skipped.since, since.wall), min(skipped.until, until.wall)
            is_asked = since.uptime <= step <= until.uptime and start <= end
            is_covered = any(gap.since < step <= (gap.until or inf) for gap in gaps)
            # A step that only undoes a step back skips times that the clock has shown already.
            if is_asked and not is_covered and not self.readings(max(since.wall, skipped.since + 1e-3)):
                found.append((step, skipped))
        return [gap for _, gap in sorted(found, key=lambda pair: pair[0])]

    def _locate(self, wall: float, callers_now: float | None) -> Instant:
        if callers_now is not None:
            ago = callers_now - wall
            booted_at = max((segment.since for segment in self.segments if segment.follows_boot), default=-inf)
            if self.now - ago >= booted_at:
                return self.time(round(self.now - (ago if ago < -_SKEW_SECONDS else max(ago, 0)), 6))
            wall = self.wall(self.now) - ago  # Only the node's clock knows for how long the node was off.
        if readings := self.readings(wall):
            # A clock that was corrected afterwards must not move the boundaries of bills that are closed.
            errors = {each: round(abs(wall - each - self._settled_offset(each)), 1) for each in reversed(readings)}
            return Instant(min(errors, key=errors.__getitem__), wall)
        if wall > self.wall(self.now):
            return Instant(inf, wall)
        steps: Iterable[float] = (step for step, skipped in self._skips() if skipped.since <= wall < skipped.until)
        return Instant(max(steps, default=min(round(wall - self.segments[0].offset, 6), self.now)), wall)

    def _settled_offset(self, uptime: float) -> float:
        """The clock can be wrong for a while after a boot. Its last setting before the next boot tells best."""
        next_boot = min((s.since for s in self.segments if s.follows_boot and s.since > uptime), default=inf)
        return max(each for each in self.segments if each.since < next_boot).offset

    def _skips(self) -> Iterator[tuple[float, WallGap]]:
        for before, after in pairwise(self.segments):
            if after.offset > before.offset + STEP_SECONDS:
                yield after.since, WallGap(after.since + before.offset, self.wall(after.since), Cause.CLOCK_STEP)

    def _wall_gap(self, gap: Gap, first: Instant, last: Instant) -> WallGap:
        until = self.now if gap.until is None else gap.until
        start, end = self.span(gap.since, until)
        if any(each.follows_boot and gap.since < each.since <= until for each in self.segments):
            start = self.wall(gap.since)
            end = max(until + self._settled_offset(until), start + until - gap.since) if start > -inf else end
        if end < first.wall or start > last.wall:
            # The clock was wrong then. The gap must not seem to lie outside the period, so the later clock dates it.
            start, end = (round(last.wall - last.uptime + each, 6) for each in (gap.since, until))
        return WallGap(start, end, gap.cause, gap.until is None)
