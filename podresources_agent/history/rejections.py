"""The ListRejections call: the latest rejections on record, and what the record may lack."""

from itertools import islice
from math import inf
from typing import NamedTuple

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.history.queries import Past
from podresources_agent.history.records import Cause
from podresources_agent.history.timeline import Instant, WallGap
from podresources_agent.messages.pods import timestamp

# The first limit keeps a reply below gRPC's default of 4 MiB. The second keeps other questions from waiting long.
_MOST_LISTED, _MOST_READ = 1000, 50_000
# Kubelet rejects nothing while it is down, and a step of the clock hides no pod.
_HARMLESS = (Cause.KUBELET_DOWN, Cause.CLOCK_STEP)


class Listed(NamedTuple):
    rejections: list[pb.Rejection]
    is_truncated: bool
    gaps: list[WallGap]


def list_rejections(past: Past, request: pb.ListRejectionsRequest, since: Instant, until: Instant) -> Listed:
    found: dict[tuple[str, int], pb.Rejection] = {}
    rows = past.rejections_since(since.uptime, request.namespace)
    is_truncated = past.whole_since("rejections") > max(since.uptime, past.began_at)
    for data, seen in islice(rows, _MOST_READ):
        each = pb.Rejection.FromString(data)
        is_older = each.HasField("time") and not each.was_admitted and each.time.seconds + 1 <= since.wall
        if is_older or request.workload.lower() not in ("", *map(str.lower, each.workloads)):
            continue
        # Each run of the agent notes a rejection anew, and the first note is the closest to it.
        key = each.uid, each.time.seconds
        if key not in found and len(found) == _MOST_LISTED:
            is_truncated = True
            break
        each = found.setdefault(key, each)
        each.ClearField("spec")
        each.ClearField("seen")
        each.MergeFrom(pb.Rejection(seen=timestamp(past.timeline.wall(seen))))
    start = past.timeline.time(min(past.began_at, until.uptime)) if since.uptime == -inf else since
    gaps = [gap for gap in past.gaps(start, until, "rejections") if gap.cause not in _HARMLESS]
    return Listed(list(found.values()), is_truncated or next(rows, None) is not None, gaps)
