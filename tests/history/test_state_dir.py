"""The state directory, through the real daemon: restarts, steps of the clock, and faults."""

import os
import sqlite3
import time
from contextlib import closing

import pytest

from podresources_agent.api import agent_pb2 as pb
from tests.support.disk import SmallDisk
from tests.support.history import causes, epoch, held, usage, wait_until_saved, who
from tests.support.pods import GPU, pod
from tests.support.waiting import wait_for

# Python imports this at its start. The file says how far the node's clock has been stepped. gRPC is spared, because
# it compares its deadlines with the real clock.
STEPPED_CLOCK = """
import pathlib, sys, time
def stepped(real=time.time):
    is_ours = sys._getframe(1).f_globals["__name__"].startswith("podresources_agent")
    return real() + is_ours * float(pathlib.Path({!r}).read_text())
time.time = stepped
"""


@pytest.fixture
def state(root):
    return root / "state"


def come_and_go(node, agent, name, gpu):
    """Returns the seconds that the pod's events add up to."""
    mirror = agent.watch()
    node.run(each := pod(name, gpus=[gpu]))
    mirror.wait_for_changes(1)
    node.delete(each)
    added, deleted = mirror.wait_for_changes(2)
    return pytest.approx(epoch(deleted.time) - epoch(added.time), abs=1e-5)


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


def test_steps_of_the_clock_neither_lose_nor_add_time(node, start, state, tmp_path):
    def step_to(seconds):
        (tmp_path / "new").write_text(str(seconds))
        (tmp_path / "new").rename(tmp_path / "offset")

    def assert_true_to_the_stopwatch(agent):
        low, reply, high = time.monotonic() - ready_at, usage(agent), time.monotonic() - began_at
        assert low <= held(reply)["a", GPU] <= high
        return reply

    (tmp_path / "sitecustomize.py").write_text(STEPPED_CLOCK.format(str(tmp_path / "offset")))
    settings = {"state_dir": state, "env": {"PYTHONPATH": f"{tmp_path}:{os.environ.get('PYTHONPATH', '')}"}}
    step_to(0)
    node.run(pod("a", gpus=[0]))
    began_at, agent, ready_at, downtime = time.monotonic(), start(**settings), time.monotonic(), 0
    mirror = agent.watch()
    step_to(-3600)
    assert come_and_go(node, agent, "b", 1) == held(usage(agent))["b", GPU]
    assert_true_to_the_stopwatch(agent)
    step_to(0)
    assert causes(assert_true_to_the_stopwatch(agent)) == []
    step_to(7200)
    assert causes(assert_true_to_the_stopwatch(agent)) == ["CLOCK_STEP"]
    [skip] = mirror.wait(lambda: [event for event in list(mirror.events) if event.skipped_seconds])
    assert skip.skipped_seconds == pytest.approx(7200, abs=1)
    times = [epoch(event.time) for event in list(mirror.events)]
    assert times == sorted(times)

    for offset in (0, 20000):
        stopped_at = time.monotonic()
        agent.stop()
        step_to(offset)
        agent = start(**settings)
        downtime += time.monotonic() - stopped_at
        assert_true_to_the_stopwatch(agent)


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
