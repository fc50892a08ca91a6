"""Decides whether the gaps in a node's record make a bill partial."""

from collections.abc import Iterable, Iterator
from math import inf
from typing import NamedTuple

from google.protobuf.timestamp_pb2 import Timestamp

from podresources_agent.api import agent_pb2 as pb

# An outage of up to this many seconds is short, as those of an upgrade or a reboot are.
SHORT_OUTAGE = 600
# Short outages make a bill partial if together they exceed both SHORT_OUTAGE and this share of the period.
TOLERATED_SHARE = 0.01
# A DaemonSet creates its pod for a new node within this many seconds. A pod that is younger may have replaced another.
_FIRST_POD_DELAY = 120
_LOSSES = (pb.Gap.NO_HISTORY, pb.Gap.NOT_SAVED)


class Age(NamedTuple):
    """What the API server says of a node, in seconds since the epoch. The defaults stand for unknown."""

    node_created: float = -inf
    # This is when the agent's pod was created, unless its container has restarted since.
    agent_created: float = inf

    @property
    def has_first_agent(self) -> bool:
        return self.agent_created - self.node_created <= _FIRST_POD_DELAY


class Coverage(NamedTuple):
    # These leave out the time before the node existed.
    gaps: list[pb.Gap]
    is_partial: bool
    # This is the time within the period in which the agent or kubelet was down.
    outage_seconds: float


def coverage(reply: pb.GetUsageResponse, age: Age, earliest: Timestamp | None = None) -> Coverage:
    """Judge one node's reply. If no start was asked for, `earliest` is where the longest history of any node begins."""
    since, until = seconds(reply.since), seconds(reply.until)
    gaps = list(reply.gaps)
    if earliest is not None and seconds(earliest) < since:
        gaps.insert(0, gap(seconds(earliest), since, pb.Gap.AGENT_DOWN))
        since = seconds(earliest)
    gaps = list(_while_node_existed(gaps, age, since, until))
    outages = [each for each in gaps if each.cause not in (*_LOSSES, pb.Gap.CLOCK_STEP)]
    total = sum(map(_length, outages))
    is_partial = (
        # Not even the pods that last through an outage are counted for it until it has ended.
        reply.stale
        or reply.labels_unknown
        or any(each.cause in _LOSSES for each in gaps)
        or any(max(each.whole_seconds, _length(each)) > SHORT_OUTAGE for each in outages)
        or total > max(SHORT_OUTAGE, TOLERATED_SHARE * (until - since))
    )
    return Coverage(gaps, is_partial, round(total, 3))


def _while_node_existed(gaps: Iterable[pb.Gap], age: Age, since: float, until: float) -> Iterator[pb.Gap]:
    created = age.node_created
    for each in gaps:
        start, end = seconds(each.since), seconds(each.until)
        # A Node can be deleted and register again, so only the time before its history is known not to matter.
        if end <= created and start <= since and not each.whole_seconds:
            continue
        if end <= created or each.cause == each.KUBELET_DOWN:
            yield each
            continue
        # A gap that covers the whole period may go on for much longer, as it does when old history has been dropped.
        is_bounded = since <= created or end < until
        # Once the agent has been restarted, it may have lost that time, which is tolerated only if it is negligible.
        is_harmless = age.has_first_agent or end - created <= TOLERATED_SHARE * (until - max(since, created))
        if each.cause == each.NO_HISTORY and is_harmless and is_bounded and end - created <= SHORT_OUTAGE:
            yield gap(max(start, created), end, pb.Gap.AGENT_DOWN, end - created)
        else:
            yield gap(created, end, each.cause) if start < created else each


def gap(since: float, until: float, cause: pb.Gap.Cause.ValueType, whole_seconds: float = 0) -> pb.Gap:
    return pb.Gap(since=timestamp(since), until=timestamp(until), cause=cause, whole_seconds=round(whole_seconds, 3))


def seconds(time: Timestamp) -> float:
    return time.ToMicroseconds() / 1e6


def timestamp(time: float) -> Timestamp:
    result = Timestamp()
    result.FromMicroseconds(round(time * 1e6))
    return result


def _length(of: pb.Gap) -> float:
    return seconds(of.until) - seconds(of.since)
