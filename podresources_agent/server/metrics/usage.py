"""The counters of held seconds, which are the cluster's record of usage."""

from collections.abc import Iterator, Mapping

from prometheus_client.core import Metric

from podresources_agent.history.meter import Account, Totals
from podresources_agent.server.metrics.families import Families


def usage_metrics(families: Families, totals: Mapping[Account, Totals], since: float | None) -> Iterator[Metric]:
    accounts = [(dict(_labels(account)), each) for account, each in sorted(totals.items())]
    yield families.sparse_counter(
        "held_seconds",
        "Seconds for which pods held exclusive CPUs, devices or shares of devices, times their number.",
        ((labels, each.held) for labels, each in accounts),
    )
    yield families.sparse_counter(
        "physical_seconds",
        "The held seconds whose size is known, in whole physical devices or CPUs.",
        ((labels, each.physical) for labels, each in accounts if each.physical or not each.unsized),
    )
    yield families.sparse_counter(
        "unsized_seconds",
        "The held seconds whose size is unknown.",
        ((labels, each.unsized) for labels, each in accounts if each.unsized),
    )
    yield families.value("held_seconds_start_timestamp_seconds", "From when the held seconds are counted.", since)


def _labels(account: Account) -> Iterator[tuple[str, str]]:
    yield from (("namespace", account.namespace), ("resource", account.resource_name))
    yield from [("shared", "true")] if account.is_shared else []
    yield from account.labels
