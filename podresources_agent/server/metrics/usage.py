"""The counter of held seconds, which is the cluster's record of usage."""

from collections import Counter
from collections.abc import Iterator, Mapping

from prometheus_client.core import Metric

from podresources_agent.history.meter import Account
from podresources_agent.model.labels import metric_label
from podresources_agent.server.metrics.families import Families


def usage_metrics(families: Families, totals: Mapping[Account, float], since: float | None) -> Iterator[Metric]:
    series = Counter[tuple[tuple[str, str], ...]]()
    for account, seconds in sorted(totals.items()):
        series[tuple(_labels(account))] += seconds  # type: ignore[assignment]
    yield families.sparse_counter(
        "held_seconds",
        "Seconds for which pods held exclusive CPUs, devices or shares of devices, times their number.",
        ((dict(labels), seconds) for labels, seconds in series.items()),
    )
    yield families.value("held_seconds_start_timestamp_seconds", "From when the held seconds are counted.", since)


def _labels(account: Account) -> Iterator[tuple[str, str]]:
    yield from (("namespace", account.namespace), ("resource", account.resource_name))
    yield from [("shared", "true")] if account.is_shared else []
    # Prometheus takes an empty value for none. Of two labels with one name in a metric, neither could be trusted.
    names = Counter(metric_label(name) for name, _ in account.labels)
    yield from ((label, value) for name, value in account.labels if value and names[label := metric_label(name)] == 1)
