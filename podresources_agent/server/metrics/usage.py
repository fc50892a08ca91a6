"""The counter of held seconds, which is the cluster's record of usage."""

from collections.abc import Iterator, Mapping

from prometheus_client.core import Metric

from podresources_agent.history.meter import Account
from podresources_agent.server.metrics.families import Families


def usage_metrics(families: Families, totals: Mapping[Account, float], since: float | None) -> Iterator[Metric]:
    yield families.sparse_counter(
        "held_seconds",
        "Seconds for which pods held exclusive CPUs, devices or shares of devices, times their number.",
        ((dict(_labels(account)), seconds) for account, seconds in sorted(totals.items())),
    )
    yield families.value("held_seconds_start_timestamp_seconds", "From when the held seconds are counted.", since)


def _labels(account: Account) -> Iterator[tuple[str, str]]:
    yield from (("namespace", account.namespace), ("resource", account.resource_name))
    yield from [("shared", "true")] if account.is_shared else []
    yield from account.labels
