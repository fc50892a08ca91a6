"""Times, and the gaps in which an agent was not observing."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from google.protobuf.timestamp_pb2 import Timestamp

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.render.text import UNKNOWN

_MOST_GAPS = 5
CAUSES = {
    pb.Gap.NO_HISTORY: "the agent had not started recording yet, or has dropped older records",
    pb.Gap.AGENT_DOWN: "the agent was down or starting",
    pb.Gap.KUBELET_DOWN: "kubelet was down or restarting",
    pb.Gap.CLOCK_STEP: "the node's clock skipped this time",
    pb.Gap.NOT_SAVED: "part of the history could not be saved",
}


def gap_warnings(
    gaps: Sequence[pb.Gap], *, briefly: bool = False, causes: Mapping[pb.Gap.Cause.ValueType, str] = CAUSES
) -> Iterator[str]:
    """`briefly` leaves out the times, so that nodes whose gaps have the same cause can share a line."""
    if briefly:
        reasons = dict.fromkeys(causes.get(gap.cause, UNKNOWN) for gap in gaps)
        yield from (f"no data for part of the period: {why}. Use -o wide to see the times" for why in reasons)
        return
    for gap in gaps[:_MOST_GAPS]:
        seconds = (gap.until.ToMilliseconds() - gap.since.ToMilliseconds()) / 1000
        why = causes.get(gap.cause, UNKNOWN)
        if gap.cause == gap.NO_HISTORY:
            yield f"no data before {full_time(gap.until)}: {why}"
        else:
            yield f"no data for {seconds:.1f}s from {full_time(gap.since)} until {full_time(gap.until)}: {why}"
    if len(gaps) > _MOST_GAPS:
        yield f"{len(gaps) - _MOST_GAPS} more gaps in the data are shown with -o json"


def full_time(timestamp: Timestamp) -> str:
    return clock(local(timestamp), full=True)


def local(timestamp: Timestamp) -> datetime:
    return datetime.fromtimestamp(timestamp.ToMilliseconds() / 1000).astimezone()


def clock(when: datetime, *, full: bool) -> str:
    """Format the time in a way that --at accepts."""
    if full or when.date() != datetime.now().date():
        return when.isoformat(timespec="seconds").replace("+00:00", "Z")
    return f"{when:%H:%M:%S}"
