"""Reads the agents' counters from Prometheus, and makes a bill of them.

A month of a large cluster has far too many samples to download. But while a counter only rises, the samples between
two others add nothing. So time is cut into windows, and Prometheus is asked in which windows anything else happened to
each node. Raw samples are read only for those, and around both ends of the period.
"""

import asyncio
import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import datetime
from math import ceil, isfinite

from yarl import URL

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.billing.bill import Bill, Question
from podresources_agent.cli.billing.counters import HELD, PHYSICAL, UNSIZED, Hole, PeriodTotals, Scrape, Series
from podresources_agent.cli.billing.coverage import SHORT_OUTAGE, Age, coverage
from podresources_agent.cli.billing.prometheus_api import PrometheusApi, Samples, connect
from podresources_agent.cli.progress import progress
from podresources_agent.client import InvalidArgumentError, UnavailableError
from podresources_agent.client.calls import RelativeTime
from podresources_agent.model.labels import UNKNOWN_LABELS

_START = "podresources_held_seconds_start_timestamp_seconds"
_COLLECTED = "podresources_agent_collected_label_info"
_NAMES = f'__name__=~"{HELD}|{PHYSICAL}|{UNSIZED}|{_START}|{_COLLECTED}"'
# The agent sets these labels and those that begin with label_. All others tell the targets of Prometheus apart.
_OWN_LABELS = ("namespace", "resource", "shared", "pattern", UNKNOWN_LABELS[0])

_WINDOW = 1800
# One query covers at most a day.
_DAY = 24 * 3600
_BATCH = _DAY // _WINDOW
_OUTAGE_STEP = SHORT_OUTAGE // 2
# An agent that is missing at the end of the period is looked for during this long after it.
_RETURN_SECONDS = 30 * _DAY

_SCRAPES = f"count_over_time({_START}[{_WINDOW}s])"
_EARLIER_SCRAPES = f"count_over_time({_START}[{_WINDOW}s] offset {_WINDOW}s)"
_TARGET_SCRAPES = f"on (node, job, instance) group_left () max by (node, job, instance) ({_SCRAPES})"
# This finds the nodes on which, in the last two windows, the agent restarted, scrapes began or ended or were missed,
# a counter fell, or a counter was missing from a scrape.
_EVENTFUL = f"""count by (node) (
    changes({_START}[{2 * _WINDOW}s]) > 0
    or ({_SCRAPES} unless {_EARLIER_SCRAPES} >= 0.9 * {_SCRAPES})
    or ({_EARLIER_SCRAPES} unless {_SCRAPES} >= 0.9 * {_EARLIER_SCRAPES})
    or ((
        resets({HELD}[{2 * _WINDOW}s]) > 0
        or (
            count_over_time({HELD}[{_WINDOW}s] offset {_WINDOW}s)
            unless count_over_time({HELD}[{_WINDOW}s]) >= {_TARGET_SCRAPES}
        )
    ) and on (node) {_SCRAPES})
)"""


def read_bill(
    url: URL, question: Question, since: datetime, until: datetime, nodes: Collection[str]
) -> tuple[Bill, list[str]]:
    """Return the bill of these nodes, or of all, and the warnings of Prometheus. Raises AgentError."""
    return asyncio.run(_read_bill(url, question, since, until, nodes))


async def _read_bill(
    url: URL, question: Question, since: datetime, until: datetime, nodes: Collection[str]
) -> tuple[Bill, list[str]]:
    async with connect(url) as api:
        now = await api.now()
        is_relative = isinstance(since, RelativeTime) and isinstance(until, RelativeTime)
        shift = now - datetime.now().timestamp() if is_relative else 0
        start, end = since.timestamp() + shift, min(until.timestamp() + shift, now)
        if start >= end:
            raise InvalidArgumentError("--since is in the future")
        meter = PeriodTotals(question, start, end)
        await _read_counters(api, meter, start, end, now)
    if labels := meter.uncollected_labels():
        raise InvalidArgumentError(
            f"no agent collected the label {labels[0]} in this period. Fix: add it to podMetadata.labels in the chart, "
            "or to the agent's --labels. Only later usage will have the label"
        )
    replies = {node: reply for node, reply in meter.replies().items() if not nodes or node in nodes}
    coverages = {node: coverage(reply, Age()) for node, reply in replies.items()}
    coverages |= {node: coverages[node]._replace(is_partial=True) for node, reply in replies.items() if reply.caveat}
    whole = meter.overall()
    overall = coverage(whole, Age())
    overall = overall._replace(is_partial=overall.is_partial or bool(api.warnings))
    unknown = set(nodes) - replies.keys()
    bill = Bill(question, whole.since, whole.until, replies, coverages, True, unknown, api.name, overall)
    return bill, sorted(api.warnings)


async def _read_counters(api: PrometheusApi, meter: PeriodTotals, since: float, until: float, now: float) -> None:
    """Each window is named by the whole second at which it ends."""
    if not await api.label_values("node", f"{{{_NAMES}}}"):
        raise UnavailableError(
            f"Prometheus at {api.name} has no metric {HELD}. "
            "Fix: have it scrape the agents, for example with podMonitor.enabled=true in the chart"
        )
    windows = await _from_first_sample(api, range(int(since), ceil(until) + 2 * _WINDOW, _WINDOW))
    jobs = await api.label_values("job", f"{{{_NAMES}}}")
    eventful = defaultdict[int, set[str]](set)
    batches = [windows[start : start + _BATCH] for start in range(0, len(windows), _BATCH)]
    with progress("Searching Prometheus", len(batches)) as advance:
        for batch in batches:
            for labels, points in await api.steps(_EVENTFUL, batch[0], batch[-1], _WINDOW):
                for time, _ in points:
                    # A cache in front of Prometheus may move the steps back to multiples of their length.
                    end = batch[0] + ceil((time - batch[0]) / _WINDOW) * _WINDOW
                    for each in range(end, int(time) - 2 * _WINDOW, -_WINDOW):
                        eventful[each].add(labels.get("node", ""))
            await _read_outages(api, meter, jobs, batch[0] - _WINDOW + _OUTAGE_STEP, batch[-1])
            advance()
    with progress("Reading samples", len(windows)) as advance:
        for end in windows:
            selector = f"{{{_NAMES}}}"
            if end not in (*windows[:3], *windows[-3:]):
                meter.skip(end - _WINDOW, end, but=eventful[end])
                selector = f"{{{_NAMES},node=~{_any_of(eventful[end])}}}" if eventful[end] else ""
            for scrape in _scrapes(await api.raw(selector, end - _WINDOW, end) if selector else ()):
                meter.add(scrape)
            advance()
    await _read_returns(api, meter, until, range(windows[-1], ceil(min(now, until + _RETURN_SECONDS)), _DAY))


async def _read_returns(api: PrometheusApi, meter: PeriodTotals, until: float, days: range) -> None:
    """Find the later runs that count from before the period's end. Their nodes were not removed, but had no agent."""
    query = f"min by (node) (min_over_time({_START}[{_DAY}s])) < {until}"
    with progress("Looking for agents that came back", len(days)) as advance:
        for day in days:
            for labels, points in await api.at(query, day + _DAY):
                meter.add_return(labels.get("node", ""), points[0][1], day)
            advance()


async def _from_first_sample(api: PrometheusApi, windows: range) -> range:
    """Leave out the days before the oldest sample by bisection, since a period can begin years before it."""
    low, high = 0, len(windows)
    while high - low > _BATCH:
        middle = (low + high) // 2
        has_samples = await api.label_values("node", f"{{{_NAMES}}}", start=windows[0] - _WINDOW, end=windows[middle])
        low, high = (low, middle) if has_samples else (middle, high)
    return windows[low:]


async def _read_outages(api: PrometheusApi, meter: PeriodTotals, jobs: Iterable[str], first: int, last: int) -> None:
    """Find the long outages that the counters do not show, and the agents that are too old."""

    def throughout(series: str, extreme: str, value: int) -> str:
        unchanged = f"{extreme} by (node) ({extreme}_over_time({series}[{SHORT_OUTAGE}s])) == {value}"
        return f"{unchanged} and on (node) {series} and on (node) {series} offset {SHORT_OUTAGE}s"

    queries = (
        (pb.Gap.AGENT_DOWN, SHORT_OUTAGE + 1, throughout(f'up{{job=~{_any_of(jobs)},node!=""}}', "max", 0)),
        (pb.Gap.KUBELET_DOWN, SHORT_OUTAGE + 1, throughout("podresources_agent_stale", "min", 1)),
        (pb.Gap.NO_HISTORY, _OUTAGE_STEP, f"count by (node) ({HELD} unless on (node) {_START})"),
    )
    for cause, length, query in queries:
        for labels, points in await api.steps(query, first, last, _OUTAGE_STEP):
            for time, _ in points:
                meter.add_hole(labels.get("node", ""), Hole(time - length, time, cause))


def _scrapes(found: Iterable[Samples]) -> list[Scrape]:
    """Put the samples of each scrape together again. They have the same target and the same timestamp."""
    Key = tuple[float, str, Series]  # noqa: N806
    starts: dict[Key, float] = {}
    counters, patterns = defaultdict[Key, dict[Series, float]](dict), defaultdict[Key, list[str]](list)
    for labels, points in found:
        name, node = labels.pop("__name__", ""), labels.get("node", "")
        # Without honor_labels, Prometheus renames the agent's labels where the target has the same ones.
        for renamed in [label for label in labels if label.startswith("exported_")]:
            labels[renamed.removeprefix("exported_")] = labels.pop(renamed)
        own = tuple(sorted(pair for pair in labels.items() if pair[0] in _OWN_LABELS or pair[0].startswith("label_")))
        target = tuple(sorted(labels.items() - own))
        for time, value in (point for point in points if isfinite(point[1])):
            if name in (HELD, PHYSICAL, UNSIZED):
                counters[time, node, target][(("__name__", name), *own)] = value
            elif name == _START:
                starts[time, node, target] = value
            else:
                patterns[time, node, target].append(labels.get("pattern", ""))
    return [Scrape(*key[:2], starts.get(key), counters[key], patterns[key]) for key in sorted({*starts, *counters})]


def _any_of(texts: Iterable[str]) -> str:
    """Return a PromQL string with a regular expression that matches exactly these texts."""
    return json.dumps("|".join(re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text) for text in sorted(texts)))
