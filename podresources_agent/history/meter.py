"""The running totals behind the counter of held seconds. They never decrease, and count each second once."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache
from math import inf
from operator import add
from typing import NamedTuple

from podresources_agent.history.records import Holding, Labels, PodRecord
from podresources_agent.model.labels import UNKNOWN_LABELS, metric_label
from podresources_agent.model.pods import PodName

# Namespaces and labels come and go, so an account that holds nothing is forgotten after a day, or to make room.
_IDLE_SECONDS, _MOST_IDLE = 24 * 3600, 2000


class Account(NamedTuple):
    """Each is one series. A series that added up two accounts would fall when one of them is forgotten."""

    namespace: str
    resource_name: str
    is_shared: bool
    # These have the names that they have in the metric.
    labels: Labels


class Totals(NamedTuple):
    held: float = 0.0
    physical: float = 0.0
    # These are the held seconds whose size is unknown, and so is missing from `physical`.
    unsized: float = 0.0

    def plus(self, other: "Totals") -> "Totals":
        return Totals(*map(add, self, other))


class Meter:
    def __init__(
        self, pods: Mapping[PodName, PodRecord], in_doubt: Mapping[PodName, float], *, collects_labels: bool
    ) -> None:
        """`pods` are always the living ones. One that is `in_doubt` is counted only up to that time, for now."""
        self._pods, self._in_doubt = pods, in_doubt
        self._undescribed: Labels = (UNKNOWN_LABELS,) if collects_labels else ()
        # The totals count from this time. It is where an earlier run left off, so that the two runs add up.
        self.since = inf
        # For each account, this has the total of the holdings that have ended, and when the latest did.
        self._ended: dict[Account, tuple[Totals, float]] = {}
        self._most_accounts = 2 * _MOST_IDLE
        # Up to these times, these pods have been counted under the labels that they had before.
        self._relabelled_at: dict[PodName, float] = {}
        self._totals: dict[Account, Totals] = {}
        self._read_at = -inf

    def add(self, pod: PodRecord, holdings: Iterable[Holding], until: float) -> None:
        for account, seconds in self._seconds(pod, holdings, until):
            self._ended[account] = self._ended.pop(account, (Totals(), 0.0))[0].plus(seconds), until
        if len(self._ended) > self._most_accounts:
            self._forget_idle(until)

    def relabel(self, pod: PodRecord) -> None:
        """The pod is about to be counted in another way. What a scrape has seen of it has to stay as it was."""
        until = self._certain_until(pod, self._read_at)
        self.add(pod, [each for each in pod.holdings if max(each.since, self.since) < until], until)
        self._relabelled_at[pod.name] = until

    def forget(self, name: PodName) -> None:
        self._relabelled_at.pop(name, None)

    def read(self, until: float) -> dict[Account, Totals]:
        self._forget_idle(until)
        totals = {account: total for account, (total, _) in self._ended.items()}
        for pod in self._pods.values():
            for account, seconds in self._seconds(pod, pod.holdings, self._certain_until(pod, until)):
                totals[account] = totals.get(account, Totals()).plus(seconds)
        # Rounding alone could make a total fall, which Prometheus would take for a restart.
        self._totals = {key: Totals(*map(max, total, self._totals.get(key, total))) for key, total in totals.items()}
        self._read_at = until
        return self._totals

    def _certain_until(self, pod: PodRecord, until: float) -> float:
        return min(until, self._in_doubt.get(pod.name, inf))

    def _seconds(self, pod: PodRecord, holdings: Iterable[Holding], until: float) -> list[tuple[Account, Totals]]:
        since = max(self.since, self._relabelled_at.get(pod.name, -inf))
        labels = self._undescribed if pod.labels is None else _metric_labels(pod.labels)
        return [
            (
                Account(pod.name.namespace, each.allotment.resource_name, each.is_shared, labels),
                _totals(each, max(0.0, until - max(each.since, since))),
            )
            for each in holdings
            if each.amount
        ]

    def _forget_idle(self, now: float) -> None:
        in_use = {account for pod in self._pods.values() for account, _ in self._seconds(pod, pod.holdings, now)}
        idle = [account for account in reversed(self._ended) if account not in in_use]
        for rank, account in enumerate(idle):
            if rank >= _MOST_IDLE or self._ended[account][1] < now - _IDLE_SECONDS:
                del self._ended[account]
                self._totals.pop(account, None)
        self._most_accounts = len(self._ended) + _MOST_IDLE


def _totals(holding: Holding, seconds: float) -> Totals:
    held, size = holding.amount * seconds, holding.physical_amount
    return Totals(held, unsized=held) if size is None else Totals(held, size * seconds)


@lru_cache(256)
def _metric_labels(labels: Labels) -> Labels:
    """Prometheus takes an empty value for none. Of two labels with one name in a metric, neither could be trusted."""
    renamed = sorted((metric_label(name), value) for name, value in labels)
    names = Counter(name for name, _ in renamed)
    return tuple((name, value) for name, value in renamed if value and names[name] == 1)
