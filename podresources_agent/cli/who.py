"""podresources-agent who"""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, time, timedelta
from pathlib import Path

import click
from google.protobuf.timestamp_pb2 import Timestamp

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli import words
from podresources_agent.cli.completion import device_ids
from podresources_agent.cli.connection import NO_ANSWER, connect, socket_option, utf8
from podresources_agent.cli.output import (
    DOCUMENT_FORMATS,
    UNKNOWN,
    Line,
    output_option,
    paragraph,
    show,
    show_document,
    table,
    warn,
    warn_if_stale,
)
from podresources_agent.settings import values

Reply = pb.GetHoldersResponse


def moment(text: str, now: datetime | None = None) -> datetime:
    """RFC 3339, the latest time that a clock showed this, or a duration ago. Without a zone, it is local time."""
    now, text = now or datetime.now().astimezone(), text.strip()
    with suppress(ValueError, OverflowError):
        if re.match(r"\d{4}-\d\d-\d\d[Tt ]", text):
            return datetime.fromisoformat(text.upper()).astimezone()
        if re.match(r"\d\d?:", text):
            clock = time.fromisoformat(text.upper() if text[2:3] == ":" else f"0{text.upper()}")
            today = now.astimezone(clock.tzinfo).date()
            times = (datetime.combine(day, clock).astimezone() for day in (today, today - timedelta(days=1)))
            return next(each for each in times if each <= now)
        if (duration := text.removesuffix("ago").rstrip())[-1:].isalpha():  # A bare number could mean anything.
            return now - timedelta(seconds=values.duration(duration))
    raise ValueError(f"expected a time such as 2026-03-01T14:05:00Z, 14:05, 5m or '5m ago', got {text!r}")


@click.command(short_help="Show who holds a device or a CPU, or who held it.")
@click.argument("thing", type=utf8, shell_complete=device_ids)
@click.option("--at", type=moment, metavar="TIME", help="RFC 3339, a time of day, or how long ago, such as 5m.")
@output_option("wide")
@socket_option
@click.pass_context
def who(context: click.Context, thing: str, at: datetime | None, output: str | None, socket: Path) -> None:
    """Show who holds a device or a CPU, or who held it, from when until when.

    THING is a device's ID, the base ID of a shared GPU, a PCI address, the name of a DRA device or claim, or CPUs.
    Exits with 3 if the agent was not observing then, or no longer remembers.

    \b
    Examples:
      podresources-agent who GPU-3
      podresources-agent who cpu:4-7 --at 14:05
      podresources-agent who 0000:41:00.0 --at '5m ago'
    """
    with connect(socket) as client:
        reply = client.holders(thing, at=at)
    warn_if_stale(reply.stale and at is None)
    if reply.caveat:
        warn(reply.caveat)
    if not reply.thing_is_known:
        warn(f"the agent knows of no device or CPU {thing!r} on this node: check the spelling")
    if output in DOCUMENT_FORMATS:
        show_document(reply, output)
    elif reply.answer == Reply.HELD:
        show(_holdings(reply, wide=output == "wide"))
    else:
        show(paragraph([], _negative(reply, thing, at)))
    context.exit(0 if reply.answer in (Reply.HELD, Reply.NOBODY) else NO_ANSWER)


def _holdings(reply: Reply, *, wide: bool) -> list[Line]:
    def cells(holding: pb.Holding) -> Iterator[str]:
        yield from (words.name(holding), holding.container)
        yield f"cpu {holding.id}" if holding.resource_name == "cpu" else holding.id
        since = _first_second(holding.since)
        if holding.HasField("until"):
            since = min(since, _local(holding.until))
        yield ("before " if holding.since_earlier else "") + _clock(since, full=wide)
        ongoing = UNKNOWN if reply.stale else "now"
        yield _clock(_local(holding.until), full=wide) if holding.HasField("until") else ongoing
        if wide:
            yield from (holding.resource_name, holding.uid or UNKNOWN)

    header = ["POD", "CONTAINER", "HOLDS", "SINCE", "UNTIL", *(["RESOURCE", "UID"] if wide else [])]
    return table([header, *(list(cells(holding)) for holding in reply.holdings)])


def _negative(reply: Reply, thing: str, at: datetime | None) -> str:
    if at is None:
        is_sure = reply.answer == Reply.NOBODY
        return f"Nobody holds {thing}." if is_sure else "Unknown: the agent is not observing while kubelet is away."
    then, start = _clock(at, full=True), _clock(_first_second(reply.history_since), full=True)
    if reply.answer == Reply.NOBODY:
        return f"Nobody held {thing} at {then}."
    if reply.answer == Reply.OLDER_THAN_HISTORY:
        return f"Unknown: {then} is older than the history, which begins at {start}. See --holder-history-size."
    is_too_early = at < _local(reply.history_since)
    why = f"Its history begins at {start}." if is_too_early else "Kubelet was down or restarting."
    return f"Unknown: the agent was not observing at {then}. {why}"


def _local(timestamp: Timestamp) -> datetime:
    return datetime.fromtimestamp(timestamp.ToMilliseconds() / 1000).astimezone()


def _first_second(start: Timestamp) -> datetime:
    """Rounded up, so that asking about the time that is shown does not give the holder before."""
    return _local(Timestamp(seconds=start.seconds + bool(start.nanos)))


def _clock(when: datetime, *, full: bool) -> str:
    """In a form that --at takes."""
    if full or when.date() != datetime.now().date():
        return when.isoformat(timespec="seconds").replace("+00:00", "Z")
    return f"{when:%H:%M:%S}"
