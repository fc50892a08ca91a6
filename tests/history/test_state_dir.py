"""The state directory, through the real daemon: restarts and faults."""

import sqlite3
import time
from contextlib import closing

import pytest
from grpc import StatusCode

from podresources_agent.api import agent_pb2 as pb
from tests.support.disk import SmallDisk
from tests.support.history import causes, come_and_go, epoch, held, usage, wait_until_saved, who
from tests.support.pods import GPU, pod
from tests.support.tampering import Tampering
from tests.support.waiting import code_of, wait_for


@pytest.fixture
def state(root):
    return root / "state"


def wait_until_in_order(agent):
    wait_for(lambda: "state-dir" not in agent.problems(), agent.problems)


def test_a_kill_leaves_a_gap_and_loses_nothing_else(node, start, state):
    node.run(pod("staying", gpus=[0]))
    node.run(ending := pod("ending", gpus=[1]))
    first = start(state_dir=state)
    short, since = come_and_go(node, first, "short", 2), first.get("staying").held_since
    wait_until_saved(state)
    database = {path: path.stat().st_mtime_ns for path in state.glob("history.db*")}
    observed_until = wait_until_saved(state)
    assert {path: path.stat().st_mtime_ns for path in database} == database, "an idle node wrote to the database"
    first.close()
    killed_at = time.time()
    node.delete(ending)
    node.run(pod("new", gpus=[1]))

    second = start(state_dir=state)
    reply = usage(second)
    [gap], now = reply.gaps, epoch(reply.until)
    assert gap.cause == gap.AGENT_DOWN
    assert observed_until - 1e-5 <= epoch(gap.since) <= killed_at <= epoch(gap.until)
    assert held(reply) == {
        ("short", GPU): short,
        ("staying", GPU): pytest.approx(now - epoch(since), abs=1e-5),
        ("ending", GPU): pytest.approx(epoch(gap.since) - epoch(since), abs=1e-5),
        ("new", GPU): pytest.approx(now - epoch(gap.until), abs=1e-5),
    }
    assert (second.get("staying").held_since, second.get("new").held_earlier) == (since, True)
    assert [each.name for each in who(second, "GPU-0", at=killed_at).holdings] == ["staying"]
    unknown = who(second, "GPU-1", at=killed_at)
    assert (unknown.answer, unknown.last_holdings[0].until_later) == (unknown.NOT_OBSERVING, True)
    assert [each.name for each in who(second, "GPU-2").last_holdings] == ["short"]

    assert second.stop() == 0
    assert held(usage(start(state_dir=state), until=now)) == pytest.approx(held(reply), abs=1e-5)
    assert {path.stat().st_mode & 0o077 for path in (state, *state.iterdir())} == {0}


def test_a_disk_that_hangs_is_reported_and_holds_up_neither_the_present_nor_the_exit(node, start, state, tmp_path):
    disk = Tampering(tmp_path)
    agent = start(state_dir=state, env=disk.env)
    with disk.hung_disk():
        node.run(pod("a", gpus=[0]))
        assert [each.name for each in who(agent, "GPU-0").holdings] == ["a"]
        assert code_of(usage, agent) is StatusCode.UNAVAILABLE
        assert "does not answer" in agent.problems()["state-dir"]
        seconds = come_and_go(node, agent, "b", 1)
    wait_until_in_order(agent)
    assert held(usage(agent))["b", GPU] == seconds
    with disk.hung_disk():
        assert agent.stop() == 0


def test_what_a_read_only_or_full_disk_refused_is_saved_later(node, start, state):
    with SmallDisk(state, "4m") as disk:
        with disk.read_only():
            agent = start(state_dir=state, prefix=disk.prefix)
            agent.wait_for_problem("state-dir", "read-only file system")
            expected = {("a", GPU): come_and_go(node, agent, "a", 0)}
        wait_until_in_order(agent)
        with disk.full():
            expected["b", GPU] = come_and_go(node, agent, "b", 1)
            agent.wait_for_problem("state-dir", "disk is full")
            assert held(usage(agent)) == expected
        wait_until_in_order(agent)
        agent.close()
        assert held(usage(start(state_dir=state, prefix=disk.prefix))) == expected


def test_a_kill_and_a_start_on_a_full_disk_leave_a_gap_that_a_lasting_pod_spans(node, start, state):
    node.run(pod("staying", gpus=[0]))
    with SmallDisk(state, "4m") as disk:
        agent = start(state_dir=state, prefix=disk.prefix)
        since = epoch(agent.get("staying").held_since)
        wait_until_saved(disk.from_outside)
        with disk.full():
            come_and_go(node, agent, "lost", 1)
            unsaved_at = time.time()
            agent.wait_for_problem("state-dir", "disk is full")
            agent.close()
            agent = start(state_dir=state, prefix=disk.prefix)
            agent.wait_for_problem("state-dir")
        wait_until_in_order(agent)
        reply = usage(agent)
    assert held(reply) == {("staying", GPU): pytest.approx(epoch(reply.until) - since, abs=1e-5)}
    assert (causes(reply), since < epoch(reply.gaps[0].since) < unsaved_at) == (["AGENT_DOWN"], True)


def write_later_format(path):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(f"PRAGMA application_id = {int.from_bytes(b'PdRs')}; PRAGMA user_version = 99")


@pytest.mark.parametrize(
    ("write", "cause"),
    [(lambda path: path.write_bytes(b"not a database" * 99), "is corrupt"), (write_later_format, "later release")],
)
def test_a_file_that_cannot_be_used_is_kept(node, start, state, write, cause):
    state.mkdir()
    write(path := state / "history.db")
    content, agent = path.read_bytes(), start(state_dir=state)
    agent.wait_for_problem("state-dir", cause)
    expected, reply = {("a", GPU): come_and_go(node, agent, "a", 0)}, usage(agent)
    assert (held(reply), cause in reply.caveat) == (expected, True)
    assert (agent.stop(), path.read_bytes()) == (0, content)


def test_a_deleted_file_is_begun_again_and_its_loss_is_a_gap(node, start, state):
    agent = start(state_dir=state)
    come_and_go(node, agent, "a", 0)
    wait_until_saved(state)
    for path in state.glob("history.db*"):
        path.unlink()
    wait_for(lambda: "removed or replaced" in agent.log())
    wait_until_in_order(agent)
    assert (held(usage(agent)), causes(usage(agent))) == ({}, ["NOT_SAVED"])


def test_a_second_agent_takes_the_directory_over_without_counting_twice(node, start, state, root):
    node.run(pod("a", gpus=[0]))
    first = start(state_dir=state)
    since, second = epoch(first.get("a").held_since), start(state_dir=state, socket=root / "run/second.sock")
    second.wait_for_problem("state-dir", "another agent")
    short = come_and_go(node, first, "short", 1)
    second.list(consistent=True)
    first.stop()
    wait_until_in_order(second)
    reply = usage(second)
    assert held(reply) == {("a", GPU): pytest.approx(epoch(reply.until) - since, abs=1e-5), ("short", GPU): short}


def test_old_holdings_are_dropped(node, start, state):
    agent = start(state_dir=state, state_max_age="100ms")
    began_at = time.time()
    come_and_go(node, agent, "a", 0)
    wait_for(lambda: not usage(agent).rows)
    assert who(agent, "GPU-0", at=began_at).answer == pb.GetHoldersResponse.OLDER_THAN_HISTORY
