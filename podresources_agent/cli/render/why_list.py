"""The list of `why`: rejections, grouped by workload and reason."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.render import words
from podresources_agent.cli.render.gaps import clock, local
from podresources_agent.cli.render.text import UNKNOWN, Line, table

_NODES_WIDTH = 30


class Group(NamedTuple):
    namespace: str
    # Examples are "Deployment/web", and "Pod/train-1" for a pod without a controller.
    workload: str
    reason: str
    # These pair a node with a pod that it rejected. The latest comes last.
    rejections: list[tuple[str, pb.Rejection]]


def rejection_table(groups: Iterable[Group], *, wide: bool) -> Iterator[Line]:
    header = ["NAMESPACE", "WORKLOAD", "PODS", "REASON", "LATEST", "NODES", "LATEST POD", "MESSAGE"]
    rows = [header, *(_row(group, wide=wide) for group in groups)]
    return table((row if wide else row[:-2] for row in rows), optional=("NODES",))


def _row(group: Group, *, wide: bool) -> list[str]:
    latest = group.rejections[-1][1]
    nodes = list(dict.fromkeys(node for node, _ in reversed(group.rejections)))
    return [
        group.namespace,
        group.workload,
        str(len(group.rejections)),
        group.reason,
        _when(latest),
        ",".join(nodes) if wide else words.abridged(nodes, _NODES_WIDTH),
        latest.name,
        latest.message,
    ]


def _when(rejection: pb.Rejection) -> str:
    if rejection.was_admitted:
        return "on readmission"
    return clock(local(rejection.time), full=False) if rejection.HasField("time") else UNKNOWN
