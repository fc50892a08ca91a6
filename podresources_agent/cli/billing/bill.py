"""Adds up the replies of the nodes."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from google.protobuf.timestamp_pb2 import Timestamp

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.billing.coverage import Coverage

# These fields of a UsageRow tell the rows of each grouping apart, besides the resource.
FIELDS = {
    "namespace": ["namespace"],
    "owner": ["namespace", "owner"],
    "workload": ["namespace", "workload"],
    "pod": ["namespace", "name", "uid", "owner"],
    "label": ["label_value"],
    "node": [],
}


class Question(NamedTuple):
    # This is a key of FIELDS.
    by: str
    label: str = ""
    namespace: str = ""
    resource: str = ""
    selector: str = ""


@dataclass
class Bill:
    question: Question
    since: Timestamp
    until: Timestamp
    # Both have the same nodes as keys.
    replies: Mapping[str, pb.GetUsageResponse]
    coverages: Mapping[str, Coverage]
    is_many: bool
    # These nodes existed in the period, and did not answer or are stale.
    lacking: Collection[str] = ()
    # These two are for a bill from Prometheus: its URL, and the times in which it has samples of no node at all.
    prometheus: str = ""
    overall: Coverage = field(default_factory=lambda: Coverage([], False, 0))

    @property
    def partial_nodes(self) -> list[str]:
        return sorted({*self.lacking, *(node for node, each in self.coverages.items() if each.is_partial)})

    @property
    def is_partial(self) -> bool:
        return bool(self.partial_nodes) or self.overall.is_partial

    @property
    def has_node_column(self) -> bool:
        return self.is_many and self.question.by in ("pod", "node")

    @cached_property
    def rows(self) -> list[tuple[str, pb.UsageRow]]:
        """Each row follows its node, which is empty unless the bill has a column for it."""
        by, replies = self.question.by, sorted(self.replies.items())
        if by == "pod":
            return [(node if self.is_many else "", row) for node, reply in replies for row in reply.rows]
        if by == "node":
            return [(node, row) for node, reply in replies for row in _added_up(reply.rows, by)]
        return [("", row) for row in _added_up((row for _, reply in replies for row in reply.rows), by)]


def value_of(row: pb.UsageRow, name: str) -> str | None:
    """Return None for a label that the pods lack, which is not the same as an empty value."""
    return None if name == "label_value" and not row.HasField("label_value") else getattr(row, name)


def _added_up(rows: Iterable[pb.UsageRow], by: str) -> Iterator[pb.UsageRow]:
    names, alike = (
        [*FIELDS[by], "resource_name", "shared"],
        defaultdict[tuple[str | None, ...], list[pb.UsageRow]](list),
    )
    for row in rows:
        alike[tuple(value_of(row, name) for name in names)].append(row)
    for key in sorted(alike, key=lambda key: [(value is None, value) for value in key]):
        total = pb.UsageRow(**dict(zip(names, key, strict=True)))  # type: ignore[arg-type]
        total.held_seconds = round(sum(row.held_seconds for row in alike[key]), 6)
        if all(row.HasField("physical_seconds") for row in alike[key]):
            total.physical_seconds = round(sum(row.physical_seconds for row in alike[key]), 6)
        yield total
