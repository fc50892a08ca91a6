"""The ListRejections call: the latest rejections on record, and what the record may lack."""

from itertools import islice
from math import inf
from typing import NamedTuple

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.history.queries import Past
from podresources_agent.history.records import Cause
from podresources_agent.history.timeline import Instant, WallGap
from podresources_agent.messages.pods import timestamp
from podresources_agent.messages.rejections import is_older, may_belong

# The first limit keeps a reply below gRPC's default of 4 MiB. The second keeps other questions from waiting long.
_MOST_LISTED, _MOST_READ = 1000, 50_000
# Kubelet rejects nothing while it is down, and a step of the clock hides no pod.
_HARMLESS = (Cause.KUBELET_DOWN, Cause.CLOCK_STEP)


class Listed(NamedTuple):
    rejections: list[pb.Rejection]
    is_truncated: bool
    gaps: list[WallGap]


def list_rejections(past: Past, request: pb.ListRejectionsRequest, since: Instant, until: Instant) -> Listed:
    found: list[pb.Rejection] = []
    of_pods: dict[str, dict[int, pb.Rejection]] = {}
    rows = past.rejections_since(since.uptime, request.namespace)
    is_truncated = past.whole_since("rejections") > max(since.uptime, past.began_at)
    for data in islice(rows, _MOST_READ):
        note = pb.Rejection.FromString(data)
        if not may_belong(note, request.workload):
            continue
        if note.uid not in of_pods:
            of_pods[note.uid] = _rejections_of(past, note.uid)
        each = of_pods[note.uid].pop(note.time.seconds, None)
        if each is None or is_older(each, since.wall) or not may_belong(each, request.workload):
            continue
        if len(found) == _MOST_LISTED:
            is_truncated = True
            break
        found.append(each)
    start = past.timeline.time(min(past.began_at, until.uptime)) if since.uptime == -inf else since
    gaps = [gap for gap in past.gaps(start, until, "rejections") if gap.cause not in _HARMLESS]
    return Listed(found, is_truncated or next(rows, None) is not None, gaps)


def _rejections_of(past: Past, uid: str) -> dict[int, pb.Rejection]:
    """Return a pod's rejections by time. Each run of the agent notes them anew, and the first note is closest."""
    found: dict[int, pb.Rejection] = {}
    for data, seen in past.rejections_of(uid):
        note = pb.Rejection.FromString(data)
        note.ClearField("spec")
        note.MergeFrom(pb.Rejection(seen=timestamp(past.timeline.wall(seen))))
        first = found.setdefault(note.time.seconds, note)
        # An earlier release noted less.
        first.was_admitted |= note.was_admitted
        if not first.workloads:
            first.workloads.extend(list(note.workloads))
    return found
