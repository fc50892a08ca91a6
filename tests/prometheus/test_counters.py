"""From scrapes to a bill, for orders of samples that a real Prometheus cannot be made to produce."""

import pytest

from podresources_agent.cli.billing.bill import Question
from podresources_agent.cli.billing.counters import HELD, PHYSICAL, UNSIZED, PeriodTotals, Scrape

CPU = (("namespace", "ml"), ("resource", "cpu"))


def total(*scrapes):
    """Each scrape is a time, the start of its run, and the counter's value or None."""
    meter = PeriodTotals(Question("namespace"), 0, 10_000)
    for time, start, value in scrapes:
        meter.add(Scrape(time, "a", start, {} if value is None else {CPU: value}))
    [row] = meter.replies()["a"].rows
    return row.held_seconds


def test_replicas_whose_samples_cross_are_no_reset():
    assert total((30, 0, 30.2), (30.1, 0, 30.1), (60, 0, 60)) == 60
    assert total((30, 0, 0.2), (30.1, 0, None), (60, 0, 30)) == 30


def test_a_lost_sample_of_an_idle_counter_is_no_reset():
    assert total((30, 0, 30), (5000, 0, None), (5030, 0, 30), (5060, 0, 40)) == 40


def test_two_agents_on_one_node_count_once():
    scrapes = [(time, start, time - start) for time in range(30, 301, 30) for start in (0, 10)]
    assert total(*scrapes) == pytest.approx(300)


def test_a_start_that_moves_with_the_nodes_clock_counts_nothing_again():
    scrapes = (-30, -5000, 4970), (30, -5000, 5030), (60, -5020, 5060), (90, -5020, 5090)
    assert total(*scrapes) == pytest.approx(90, abs=1)


def test_a_clock_that_is_ahead_on_the_node_loses_nothing():
    assert total((30, 500, 20), (60, 500, 50)) == 50


@pytest.mark.parametrize(
    ("known", "unknown", "namespace", "is_partial"),
    [(9000, 5, "", False), (100, 5, "", True), (10**6, 601, "", True), (100, 601, "ml", False)],
)
def test_usage_with_unknown_labels_is_tolerated_only_if_it_is_negligible(known, unknown, namespace, is_partial):
    meter = PeriodTotals(Question("label", "team", namespace), 0, 100)
    undescribed = (("labels_unknown", "true"), ("namespace", "web"), ("resource", "cpu"))
    meter.add(Scrape(30, "a", 0, {CPU: known, undescribed: unknown}, ["team"]))
    assert meter.replies()["a"].labels_unknown is is_partial


@pytest.mark.parametrize(
    ("physical", "unsized", "expected"), [(250, None, 250), (250, 0.1, 250), (125, 500, None), (None, 1000, None)]
)
def test_physical_seconds_are_given_only_if_next_to_nothing_was_unsized(physical, unsized, expected):
    values = {HELD: 1000, PHYSICAL: physical, UNSIZED: unsized}
    meter = PeriodTotals(Question("namespace"), 0, 10_000)
    meter.add(Scrape(100, "a", 1, {(("__name__", name), *CPU): value for name, value in values.items() if value}))
    [row] = meter.replies()["a"].rows
    assert (row.held_seconds, row.physical_seconds if row.HasField("physical_seconds") else None) == (1000, expected)
