"""The counters of held seconds, which are the cluster's record of usage."""

from collections.abc import Iterator, Mapping

from prometheus_client.core import Metric

from podresources_agent.history.meter import Account, Totals
from podresources_agent.server.metrics.families import Families


def usage_metrics(families: Families, totals: Mapping[Account, Totals], since: float | None) -> Iterator[Metric]:
    accounts = [(dict(_labels(account)), each) for account, each in sorted(totals.items())]
    yield families.sparse_counter(
        "held_seconds",
        "CPU-seconds and device-seconds that pods have held. A share of a device counts as one device.",
        ((labels, each.held) for labels, each in accounts),
    )
    yield families.sparse_counter(
        "physical_seconds",
        "Held seconds in whole physical devices or CPUs: a quarter of a GPU for 100 seconds is 25. Shares of unknown "
        "size are left out.",
        ((labels, each.physical) for labels, each in accounts if each.physical or not each.unsized),
    )
    yield families.sparse_counter(
        "unsized_seconds",
        "Held seconds of device shares whose size is unknown, which podresources_physical_seconds_total leaves out.",
        ((labels, each.unsized) for labels, each in accounts if each.unsized),
    )
    yield families.value(
        "held_seconds_start_timestamp_seconds", "When podresources_held_seconds_total began to count.", since
    )


def _labels(account: Account) -> Iterator[tuple[str, str]]:
    yield from (("namespace", account.namespace), ("resource", account.resource_name))
    yield from [("shared", "true")] if account.is_shared else []
    yield from account.labels
