"""Times on the command line. Text that could mean two different times is refused."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from typing import Any

import click

from podresources_agent.client.calls import RelativeTime
from podresources_agent.settings import values

_DAY = timedelta(days=1)
_DAYS_AGO = {"today": 0, "yesterday": 1}
_DATE = r"(?P<date>\d{4}-\d\d-\d\d|today|yesterday)"
_CLOCK = r"(?P<clock>\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?) ?(?P<zone>z|utc|[+-]\d\d(?::?\d\d)?)?"
_CALENDAR = re.compile(rf"{_DATE}?(?:(?:^|(?<=.)[t ]){_CLOCK})?", re.ASCII | re.IGNORECASE)
# These look like times with a zone, but 14:05-30 more likely has seconds, and 9:00-10:00 is more likely a period.
_UNLIKELY_ZONE = re.compile(r"(.*[t ])?\d\d?:\d\d ?-\d\d|\d\d?:\d\d ?-\d\d:\d\d", re.IGNORECASE)
# A shorter number could be a date or a duration, and a longer one milliseconds.
_EPOCH = re.compile(r"@?([1-9]\d{8,9}(?:\.\d+)?)", re.ASCII)
_DURATION = re.compile(r"(?:(\d{1,5}(?:\.\d+)?)w)?([\d.a-z]*[smhd])? ?(?:ago)?", re.ASCII)


class _UnclearError(Exception):
    pass


def present() -> datetime:
    """Return the time at which this command first asked for it, so that all its relative times count from there."""
    context, now = click.get_current_context(silent=True), datetime.now().astimezone()
    clock: Callable[[], datetime] = context.meta.setdefault(__name__, lambda: now) if context else lambda: now
    return clock()


def stop_the_clock(at: Callable[[], datetime]) -> None:
    """Make the time that `at` returns the present for the rest of the command."""
    click.get_current_context().meta[__name__] = at


def moment(text: str, now: datetime | None = None) -> datetime:
    """Parse a time, whose default zone is local. "now" and a duration ago give a RelativeTime."""
    now, text = now or present(), " ".join(text.split())
    try:
        with suppress(ValueError, OverflowError, OSError):
            if found := _relative(text, now) or _epoch(text, now) or _calendar(text, now):
                return found
    except _UnclearError as error:
        raise ValueError(str(error)) from None
    examples = "2026-03-01T14:05:00Z, '2026-03-01 14:05', 14:05, yesterday, now, 5m, 1w or seconds since the epoch"
    raise ValueError(f"expected a time such as {examples}, got {text!r}")


def check_period(since: datetime | None, until: datetime | None) -> None:
    """Refuse a period with no time in it, whose empty answer would look as if nothing had been held."""
    if not (since and until) or since < until:
        return
    if since > until:
        raise click.UsageError("--since is later than --until: swap them")
    fix = "give a later --until"
    if since.time() == time():
        day = since.date()
        fix = f"a date means the start of that day, so for all of {day} give --until {day + _DAY}"
    raise click.UsageError(f"--since and --until are the same time, so the period is empty: {fix}")


def _relative(text: str, now: datetime) -> datetime | None:
    if text.lower() == "now":
        return RelativeTime.of(now)
    if not ((match := _DURATION.fullmatch(text)) and any(match.groups())):
        return None
    return RelativeTime.of(now - timedelta(weeks=float(match[1] or 0), seconds=values.duration(match[2] or "0")))


def _epoch(text: str, now: datetime) -> datetime | None:
    """A number such as 2026030114 is a date with an hour. As seconds, it would lie years ahead."""
    if not (match := _EPOCH.fullmatch(text)) or float(match[1]) > (now + 366 * _DAY).timestamp():
        return None
    return datetime.fromtimestamp(float(match[1]), now.tzinfo).astimezone()


def _calendar(text: str, now: datetime) -> datetime | None:
    """Parse a date, a time of day, or both. A time of day alone is the latest such time."""
    if not text or not (match := _CALENDAR.fullmatch(text)) or _UNLIKELY_ZONE.fullmatch(text):
        return None
    digits, zone = match["clock"] or "0:00", (match["zone"] or "").upper().replace("UTC", "Z")
    clock = time.fromisoformat(("0" if digits[1] == ":" else "") + digits + zone)
    day = now.astimezone(clock.tzinfo).date()
    if name := (match["date"] or "").lower():
        day = day - _DAYS_AGO[name] * _DAY if name in _DAYS_AGO else date.fromisoformat(name)
    elif datetime.combine(day, clock).astimezone() > now:
        day -= _DAY
    named = datetime.combine(day, clock)
    readings = named.timestamp(), named.replace(fold=1).timestamp()
    if match["clock"] and readings[0] != readings[1]:
        raise _UnclearError(f"the local clocks skipped or repeated {named}: add a zone, such as Z or +01:00")
    return named.astimezone() if named.tzinfo else datetime.fromtimestamp(readings[0], now.tzinfo).astimezone()


at_option: Callable[[Any], Any] = click.option(
    "--at",
    type=moment,
    metavar="TIME",
    help="Ask about a past time: RFC 3339, a time of day, or a duration ago such as 5m. Default: now.",
)
