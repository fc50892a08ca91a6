"""The soak's checks of usage must be able to fail."""

import pytest

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.messages.pods import timestamp
from tests.soak.billing import BILLING_CHECKERS
from tests.soak.history import CLOCK_STEP, History, Life
from tests.support.pods import GPU


def judge(seconds=20, uid="u", gap=(15, 20), kill=15.5, pause=(16, 19), cause="AGENT_DOWN"):
    rows = [pb.UsageRow(uid=each, resource_name=GPU, held_seconds=2 * seconds) for each in {"u", uid}]
    gaps = [pb.Gap(since=timestamp(gap[0]), until=timestamp(gap[1] + CLOCK_STEP), cause=cause)]
    history = History(
        lives={"u": Life("a", set(), settled_at=10, ended_at=30, started_at=9, gone_at=31, amounts={GPU: 2})},
        usage=pb.GetUsageResponse(rows=rows, gaps=gaps, until=timestamp(40 + 3 * CLOCK_STEP)),
        kills=[(kill, kill)],
        pauses=[pause],
    )
    for checker in BILLING_CHECKERS:
        checker(history)


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ({"seconds": 15}, "too little"),
        ({"seconds": 23}, "too much"),
        ({"uid": "other"}, "never held"),
        ({"seconds": 21, "gap": (28, 31), "kill": 28.5, "pause": (28, 31)}, "too much"),
        ({"kill": 25}, "kill left no gap"),
        ({"pause": (22, 25)}, "freeze left no gap"),
        ({"cause": "NOT_SAVED"}, "given up"),
        ({"gap": (12, 20)}, "more than a second"),
    ],
)
def test_wrong_usage_fails(fault, complaint):
    judge()
    with pytest.raises(AssertionError, match=complaint):
        judge(**fault)
