"""Which gaps make a bill partial."""

import pytest

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.billing.coverage import Age, coverage, gap, timestamp

DAY = 86400
LOST, DOWN = pb.Gap.NO_HISTORY, pb.Gap.AGENT_DOWN
RESTARTS = [gap(1000 * number, 1000 * number + 100, DOWN, 100) for number in range(7)]


def reply(gaps, since=0, until=DAY, **fields):
    return pb.GetUsageResponse(since=timestamp(since), until=timestamp(until), gaps=gaps, **fields)


CASES = {
    "no gap": (reply([]), Age(), False, 0),
    "lost history": (reply([gap(0, 1, LOST)]), Age(), True, 0),
    "not saved": (reply([gap(5, 6, pb.Gap.NOT_SAVED, 1)]), Age(), True, 0),
    "a clock step": (reply([gap(0, 7200, pb.Gap.CLOCK_STEP)]), Age(), False, 0),
    "a short outage": (reply([gap(0, 600, pb.Gap.KUBELET_DOWN, 600)], until=700), Age(), False, 600),
    "an outage that still lasts": (reply([gap(DAY - 3, DAY, pb.Gap.KUBELET_DOWN, 3)], stale=True), Age(), True, 3),
    "unknown labels": (reply([], labels_unknown=True), Age(), True, 0),
    "the end of a long outage": (reply([gap(0, 5, DOWN, 601)]), Age(), True, 5),
    "a long outage of an older agent": (reply([gap(0, 601, DOWN)]), Age(), True, 601),
    "a cause from a later release": (reply([gap(0, 601, 99)]), Age(), True, 601),
    "restarts below 1%": (reply(RESTARTS), Age(), False, 700),
    "restarts above 1%": (reply(RESTARTS, until=DAY / 2), Age(), True, 700),
    "a node that is younger than the period": (reply([gap(0, DAY, LOST)]), Age(2 * DAY), False, 0),
    "the first agent starts": (reply([gap(0, 5090, LOST)]), Age(5000, 5001), False, 90),
    "the period ends as it starts": (reply([gap(0, 5020, LOST)], until=5020), Age(5000, 5001), False, 20),
    "the first agent started late": (reply([gap(0, 5700, LOST)]), Age(5000, 5001), True, 0),
    "its container restarted": (reply([gap(0, 5090, LOST)], until=9000), Age(5000), True, 0),
    "it restarted, and the node is much older by now": (reply([gap(0, 5090, LOST)]), Age(5000), False, 90),
    "its pod was replaced": (reply([gap(0, 5300, LOST)], until=9000), Age(5000, 5290), True, 0),
    "its first minutes were dropped": (reply([gap(5060, 5090, LOST)], 5060, 5090), Age(5000, 5001), True, 0),
    "an outage before it registered again": (reply([gap(1000, 4000, DOWN, 3000)]), Age(5000), True, 3000),
    "the period is within that outage": (reply([gap(2500, 3500, DOWN, 3000)], 2500, 3500), Age(5000), True, 1000),
    "kubelet was down until it registered again": (reply([gap(9, 5005, pb.Gap.KUBELET_DOWN)]), Age(5000), True, 4996),
    "history was dropped before it registered again": (reply([gap(100, 4000, LOST)]), Age(5000), True, 0),
    "its clock was behind at its first boot": (reply([gap(0, 1000, LOST)]), Age(5000, 5001), False, 0),
    "a machine was off before it joined again": (reply([gap(0, 5030, DOWN, DAY)]), Age(5000), False, 30),
}


@pytest.mark.parametrize("name", CASES)
def test_gaps(name):
    answer, age, *expected = CASES[name]
    assert list(coverage(answer, age)[1:]) == expected


def test_without_a_start_a_history_that_begins_much_later_than_the_others_is_partial():
    assert coverage(reply([], since=30), Age(), timestamp(0))[1:] == (False, 30)
    assert coverage(reply([], since=5000), Age(), timestamp(0)).is_partial
    assert coverage(reply([], since=5000), Age(4990), timestamp(0))[1:] == (False, 10)
