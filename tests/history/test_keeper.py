"""What the history's thread does while the event loop is stuck, or a question fails."""

import asyncio
import json

import pytest

from podresources_agent.history.keeper import Keeper
from podresources_agent.logs import Problems
from podresources_agent.model.evidence import Checkpoints
from podresources_agent.model.facts import Tracking
from podresources_agent.model.node_state import NodeState
from podresources_agent.settings.schema import Settings
from podresources_agent.sync.feed import Feed, Sources
from tests.support.pods import pod
from tests.support.waiting import wait_for


def with_keeper(settings, test):
    async def run():
        feed, problems, a = Feed(settings), Problems(), pod("a", gpus=[0])
        async with (keeper := Keeper(settings, feed.recorder, feed.clock, problems)):
            sources = Sources(0, Tracking(), Checkpoints(), has_metadata=False)
            feed.publish({a.key: a}, NodeState(), sources, stale=False, metadata_problem="")
            await test(feed, keeper)
        assert not problems.current

    asyncio.run(run())


def test_neither_the_heartbeat_nor_the_counter_vouches_for_a_stuck_loop(tmp_path):
    async def test(feed, keeper):
        stuck_at = feed.clock.event_time(feed.clock.ticked_at)
        wait_for(lambda: feed.clock.event_time() > stuck_at + 0.1)
        for _ in range(2):
            await keeper.ask(lambda past: None)
        assert json.loads((tmp_path / "heartbeat").read_text())["observed_until"] == stuck_at
        assert sum(each.held for each in feed.held_seconds()[0].values()) == 0

    with_keeper(Settings(state_dir=tmp_path, poll_interval=0.01, kubelet_timeout=0.01, health_grace=0.01), test)


def test_the_counters_have_no_start_until_they_include_the_time_since_then():
    feed, sources = Feed(Settings()), Sources(0, Tracking(), Checkpoints(), has_metadata=False)
    feed.publish({}, NodeState(), sources, stale=True, metadata_problem="")
    assert feed.held_seconds() == ({}, None)
    for stale in (False, True):
        feed.publish({}, NodeState(), sources, stale=stale, metadata_problem="")
        assert feed.held_seconds()[1] == pytest.approx(feed.clock.event_time(feed.recorder.started_at))


@pytest.mark.parametrize("question", [lambda past: len(None), lambda past: list(past.states(0, 0, object()))])
def test_a_question_that_fails_says_nothing_about_the_file(tmp_path, question):
    async def test(feed, keeper):
        with pytest.raises(Exception, match=r"NoneType|not supported") as failure:
            await keeper.ask(question)
        assert "corrupt" not in str(failure.value)
        assert await keeper.ask(lambda past: (past.caveat, len(list(past.holdings(0, 1e12))))) == ("", 1)

    with_keeper(Settings(state_dir=tmp_path), test)
