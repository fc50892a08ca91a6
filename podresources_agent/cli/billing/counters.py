"""Turns scrapes of the agents' counters into the replies that the agents would have given.

PromQL's increase() is an estimate. It drops a series' first sample, extrapolates beyond its last, misses a restart
after which the counter is already higher, and counts a node once for each job that scrapes it. Here every scrape says
which run of the agent it belongs to, and a run's counters begin at 0. So the only estimate is how to split the one
scrape interval that holds each end of the period.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.billing.bill import Question
from podresources_agent.cli.billing.coverage import SHORT_OUTAGE, TOLERATED_SHARE, gap, timestamp
from podresources_agent.model.labels import UNKNOWN_LABELS, LabelFilter, metric_label, parse_selector

# These are the name of a counter and the labels that the agent gave it, as sorted pairs.
Series = tuple[tuple[str, str], ...]

HELD, PHYSICAL, UNSIZED = (f"podresources_{each}_seconds_total" for each in ("held", "physical", "unsized"))
TOO_OLD = (
    "an older release of the agent did not export when its counters began, so usage before the upgrade is left out"
)
_UNDESCRIBED = "the labels of some pods were unknown for a time, so that usage is counted as if the pods had no labels"
# The agent removes a series that has been idle for this long, so a longer pause in the scrapes can lose usage.
_IDLE_SECONDS = 24 * 3600
# A longer time without any scrape is a gap. Prometheus is rarely set to scrape less often than every two minutes.
_LONGEST_INTERVAL = 180


class Scrape(NamedTuple):
    time: float
    node: str
    # The counters of this run count from this time. An older agent does not export it.
    start: float | None
    counters: Mapping[Series, float]
    # These are the patterns of the pod labels that the agent collects.
    patterns: Collection[str] = ()


class Hole(NamedTuple):
    since: float
    until: float
    cause: pb.Gap.Cause.ValueType = pb.Gap.AGENT_DOWN


@dataclass(slots=True)
class _Counter:
    value: float = 0
    rose_at: float = -inf
    was_removed: bool = False

    def read(self, value: float | None, time: float) -> float:
        """Return by how much the counter has risen. `value` is None if the scrape lacks the series.

        Within a run, only a series that was idle starts again. When a busy one seems to fall or to vanish, two
        replicas of Prometheus have merely scraped it in another order than their timestamps say.
        """
        if (value is None or value < self.value) and time - self.rose_at > SHORT_OUTAGE:
            self.was_removed = True
        if value is None:
            return 0
        if self.was_removed and value != self.value:
            self.value = 0
        self.was_removed = False
        if (rise := value - self.value) <= 0:
            return 0
        self.value, self.rose_at = value, time
        return rise


@dataclass
class _Run:
    read_at: float
    counters: defaultdict[Series, _Counter] = field(default_factory=lambda: defaultdict(_Counter))
    patterns: set[str] = field(default_factory=set)
    is_in_period: bool = False


@dataclass
class _Node:
    runs: dict[float, _Run] = field(default_factory=dict)
    totals: defaultdict[Series, float] = field(default_factory=lambda: defaultdict(float))
    holes: list[Hole] = field(default_factory=list)
    # No time is counted twice, even if two agents ran on the node at once.
    counted_until: float = -inf
    scraped_until: float = -inf


class PeriodTotals:
    """Adds up one period. Give it the scrapes in the order of their times, from somewhat before to somewhat after."""

    def __init__(self, question: Question, since: float, until: float) -> None:
        self._question, self._since, self._until = question, since, until
        self._requirements = parse_selector(question.selector)
        self._labels = sorted({question.label, *(each.name for each in self._requirements)} - {""})
        self._nodes = defaultdict[str, _Node](_Node)
        # These two are about the scrapes of all nodes together.
        self._scraped_until = -inf
        self._holes: list[Hole] = []

    def add(self, scrape: Scrape) -> None:
        node, time = self._nodes[scrape.node], scrape.time
        if scrape.start is None:
            # The usage that this scrape shows is from the time before it.
            self.add_hole(scrape.node, Hole(time - _LONGEST_INTERVAL, time, pb.Gap.NO_HISTORY))
        elif (run := node.runs.get(scrape.start)) is None:
            # The node's clock may be ahead of that of Prometheus.
            run = _Run(min(scrape.start, time - 0.001))
            if node.runs or time - run.read_at > SHORT_OUTAGE:
                node.holes.append(Hole(node.scraped_until if node.runs else run.read_at, time))
            node.runs[scrape.start] = run
            self._count(node, run, scrape)
        elif time > run.read_at:
            if time - node.scraped_until > _IDLE_SECONDS:
                node.holes.append(Hole(node.scraped_until, time))
            self._count(node, run, scrape)
        if time - max(self._scraped_until, self._since) > _LONGEST_INTERVAL:
            self._holes.append(Hole(max(self._scraped_until, self._since), time))
        node.scraped_until, self._scraped_until = max(node.scraped_until, time), max(self._scraped_until, time)

    def skip(self, since: float, until: float, but: Collection[str]) -> None:
        """Note that all nodes `but` these were scraped in this window as they were in the one before it."""
        for name, node in self._nodes.items():
            if name not in but and node.scraped_until > since - (until - since):
                node.scraped_until = self._scraped_until = until

    def add_hole(self, node: str, hole: Hole) -> None:
        self._nodes[node].holes.append(hole)

    def add_return(self, name: str, start: float, time: float) -> None:
        """Note, after the last scrape has been added, that a run which counts from `start` was scraped after `time`."""
        node = self._nodes[name]
        node.holes.append(Hole(node.scraped_until if node.runs else start, time))

    def replies(self) -> dict[str, pb.GetUsageResponse]:
        """Return a reply for each node that is known from the period. A caveat means that usage is wrong or missing."""
        replies = {}
        for name, node in sorted(self._nodes.items()):
            runs, reply = [run for run in node.runs.values() if run.is_in_period], self._reply(node.holes)
            totals = {series: total for series, total in node.totals.items() if self._is_asked_for(dict(series))}
            reply.rows.extend(self._rows(totals))
            reply.labels_unknown = bool(self._labels) and _has_unknown_labels(totals)
            caveats = [TOO_OLD] if any(each.cause == each.NO_HISTORY for each in reply.gaps) else []
            caveats += [_UNDESCRIBED] if reply.labels_unknown else []
            for label in (label for label in self._labels if not all(_collects(run, label) for run in runs)):
                caveats.append(
                    f"the agent did not collect the label {label} for some or all of the period, so that usage "
                    "counts as if the pods lacked that label"
                )
            reply.caveat = "; ".join(caveats)
            if runs or reply.gaps:
                replies[name] = reply
        return replies

    def overall(self) -> pb.GetUsageResponse:
        """Return the gaps in which no agent at all was scraped. Nodes may have come and gone unseen in those."""
        last = Hole(max(self._scraped_until, self._since), self._until)
        if not self._runs_in_period():
            return self._reply([Hole(self._since, self._until, pb.Gap.NO_HISTORY)])
        return self._reply([*self._holes, last] if last.until - last.since > _LONGEST_INTERVAL else self._holes)

    def uncollected_labels(self) -> list[str]:
        """Return the labels in the question that no agent collected at any time in the period."""
        runs = self._runs_in_period()
        return [label for label in self._labels if runs and not any(_collects(run, label) for run in runs)]

    def _runs_in_period(self) -> list[_Run]:
        return [run for node in self._nodes.values() for run in node.runs.values() if run.is_in_period]

    def _count(self, node: _Node, run: _Run, scrape: Scrape) -> None:
        before, time = max(run.read_at, node.counted_until), scrape.time
        share = max(0, min(time, self._until) - max(before, self._since)) / (time - run.read_at)
        run.is_in_period |= time > self._since and before < self._until
        if time - before > SHORT_OUTAGE and (before < self._since < time or before < self._until < time):
            # Nothing says how much of the rise belongs to the period.
            node.holes.append(Hole(before, time))
            share = 0
        for series in run.counters.keys() | scrape.counters.keys():
            if (rise := run.counters[series].read(scrape.counters.get(series), time)) and share:
                node.totals[series] += rise * share
        run.patterns.update(scrape.patterns)
        run.read_at, node.counted_until = time, max(node.counted_until, time)

    def _rows(self, totals: Mapping[Series, float]) -> Iterator[pb.UsageRow]:
        question, sums = self._question, defaultdict[tuple[str, str | None, str, bool], dict[str, float]](dict)
        for series, total in sorted(totals.items()):
            labels = dict(series)
            namespace, resource = labels.get("namespace", ""), labels.get("resource", "")
            if self._selects(labels):
                group = ("", labels.get(metric_label(question.label))) if question.label else (namespace, None)
                row, name = sums[*group, resource, labels.get("shared") == "true"], labels.get("__name__", HELD)
                row[name] = row.get(name, 0) + total
        for (namespace, value, resource, shared), row in sums.items():
            is_sized = PHYSICAL in row and _is_tolerated(row.get(UNSIZED, 0), row.get(HELD, 0))
            yield pb.UsageRow(
                namespace=namespace,
                label_value=value,
                resource_name=resource,
                shared=shared,
                held_seconds=round(row.get(HELD, 0), 6),
                physical_seconds=round(row[PHYSICAL], 6) if is_sized else None,
            )

    def _is_asked_for(self, labels: Mapping[str, str]) -> bool:
        question = self._question
        return question.namespace in ("", labels.get("namespace")) and question.resource in ("", labels.get("resource"))

    def _selects(self, labels: Mapping[str, str]) -> bool:
        return all(each.accepts(labels.get(metric_label(each.name))) for each in self._requirements)

    def _reply(self, holes: Iterable[Hole]) -> pb.GetUsageResponse:
        since, until = self._since, self._until
        gaps = (
            gap(max(hole.since, since), min(hole.until, until), hole.cause, hole.until - hole.since)
            for hole in _merged(holes)
            if max(hole.since, since) < min(hole.until, until)
        )
        return pb.GetUsageResponse(since=timestamp(since), until=timestamp(until), gaps=gaps)


def _collects(run: _Run, label: str) -> bool:
    return LabelFilter(run.patterns).allows(label)


def _has_unknown_labels(totals: Mapping[Series, float]) -> bool:
    held = {series: total for series, total in totals.items() if dict(series).get("__name__", HELD) == HELD}
    return not _is_tolerated(
        sum(total for series, total in held.items() if UNKNOWN_LABELS in series), sum(held.values())
    )


def _is_tolerated(unknown: float, total: float) -> bool:
    """A scrape can fall into the moment before a new pod, or its claim, is described."""
    return unknown <= min(SHORT_OUTAGE, TOLERATED_SHARE * total)


def _merged(holes: Iterable[Hole]) -> list[Hole]:
    """Join the holes that overlap and have the same cause."""
    merged: list[Hole] = []
    for hole in sorted(holes, key=lambda hole: (hole.cause, hole.since)):
        if merged and merged[-1].cause == hole.cause and hole.since <= merged[-1].until:
            merged[-1] = merged[-1]._replace(until=max(merged[-1].until, hole.until))
        else:
            merged.append(hole)
    return sorted(merged)
