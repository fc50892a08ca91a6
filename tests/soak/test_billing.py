"""The soak's checks of usage must be able to fail."""

import pytest

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.messages.pods import timestamp
from tests.soak.billing import BILLING_CHECKERS
from tests.soak.history import History, Life
from tests.support.pods import GPU


def judge(seconds=20, uid="u", gap=(15, 20), kill=15.5):
    rows = [pb.UsageRow(uid=each, resource_name=r, held_seconds=seconds) for each in {"u", uid} for r in ("cpu", GPU)]
    gaps = [pb.Gap(since=timestamp(gap[0]), until=timestamp(gap[1]), cause=pb.Gap.AGENT_DOWN)]
    history = History(
        lives={"u": Life("a", {1, "GPU-1"}, settled_at=10, ended_at=30, started_at=9, gone_at=31)},
        usage=pb.GetUsageResponse(rows=rows, gaps=gaps, until=timestamp(40)),
        kills=[(kill, kill)],
    )
    for checker in BILLING_CHECKERS:
        checker(history)


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ({"seconds": 15}, "too little"),
        ({"seconds": 23}, "too much"),
        ({"uid": "other"}, "never held"),
        ({"kill": 25}, "left no gap"),
        ({"gap": (12, 20)}, "more than a second"),
    ],
)
def test_wrong_usage_fails(fault, complaint):
    judge()
    with pytest.raises(AssertionError, match=complaint):
        judge(**fault)
