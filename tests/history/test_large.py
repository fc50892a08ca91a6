"""Large pods, large nodes and long histories: what they cost, and that they never empty a bill."""

import sqlite3
import threading
import zlib
from contextlib import closing

import pytest

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.history.database import Database, Limits
from podresources_agent.history.errors import TooManyRowsError, UnknownPastError
from podresources_agent.history.moments import Moment
from podresources_agent.history.queries import UsageQuery
from podresources_agent.history.records import Cause
from podresources_agent.history.timeline import Instant
from podresources_agent.history.why import find_rejection
from podresources_agent.model.capacity import Allocatable, Amounts, Availability, Capacity, Management
from podresources_agent.model.devices import NO_DEVICES
from podresources_agent.model.dra import DeviceState, DraAvailability, Health, Inventory, OfferedDevice, Traits
from podresources_agent.model.node_state import NodeState
from tests.support.dra import claim, device
from tests.support.history import come_and_go, held, usage
from tests.support.pods import GPU, GPU_MEMORY, large_pod, many_ids, pod
from tests.support.virtual_history import VirtualHistory, described

UNKNOWN = Management.MANAGEMENT_UNKNOWN
AVAILABLE = Availability(
    Capacity(None, Amounts("cpu"), (), None, (), ()), (), NO_DEVICES, (), UNKNOWN, UNKNOWN, False, frozenset()
)
MANY_HOLDINGS = """
    WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < :count)
    INSERT INTO holdings SELECT 'ns', 'p' || i, 'u' || i, '', '', 'cpu', '{"cpus":["1"]}', 1, 0, 0,
        (SELECT history_since FROM progress), 0, (SELECT history_since + 0.01 FROM progress), 0, '', NULL, 0, 1, 0
    FROM n"""


def dra_node(devices, held_keys):
    states = dict.fromkeys(held_keys, DeviceState.HELD)
    return NodeState(
        allocatable=Allocatable(), availability=AVAILABLE, dra=DraAvailability(Inventory(), devices, states, {})
    )


def test_a_large_pod_that_is_replaced_while_the_agent_is_stopped_keeps_its_usage(node, start, root):
    node.run(old := large_pod("large"))
    agent = start(state_dir=root / "state")
    [before] = usage(agent).rows
    agent.stop()
    node.delete(old)
    node.run(large_pod("large"))
    rows = {row.uid: row.held_seconds for row in usage(start(state_dir=root / "state")).rows}
    assert (len(rows), rows[old.uid] >= before.held_seconds > 0) == (2, True)


def test_a_holding_is_one_row_however_many_ids_it_has():
    history = VirtualHistory(Database.in_memory(Limits(32 << 20, rows=6), 0))
    for number in range(1, 6):
        history.at(number, pod(f"job-{number}", gpus=[0]))
    history.at(6, described(large_pod("large")))
    history.at(7)
    assert history.usage(8) == {(f"job-{n}", GPU): 1 for n in range(1, 6)} | {("large", f"{GPU_MEMORY} share"): 16_000}


def test_a_state_costs_what_changed_and_not_the_size_of_the_node():
    offered = {device(f"gpu-{n}").key: OfferedDevice(Traits(uuid=f"GPU-{n:036}"), Health(), ()) for n in range(1024)}
    keys, history = list(offered), VirtualHistory(Database.in_memory(Limits(2 << 20), 0))
    history.at(0.5, node=dra_node(offered, keys[:512]))
    history.save()
    before = history.size()
    for number in range(1, 101):
        holder = pod(f"p{number}", claims=[claim(f"c{number}", "gpu-600")])
        history.at(number, holder, node=dra_node(offered, [*keys[:512], keys[600]]))
        history.at(number + 0.5, node=dra_node(offered, keys[:512]))
    assert len(history.rows(200)) == 100
    assert (history.size() - before) / 100 < 2048
    with history.past() as past:
        replies = [
            pb.GetAllocatableResourcesResponse.FromString(Moment.at(past, Instant(t, t)).allocatable_reply())
            for t in (7, 7.5)
        ]
    assert [(len(each.dra_devices), len(each.free_dra_devices)) for each in replies] == [(1024, 511), (1024, 512)]
    assert all(each.uuid for each in replies[0].dra_devices)


def test_one_device_of_many_that_fails_rewrites_a_small_part_of_the_offer():
    def offer(devices):
        return NodeState(allocatable=Allocatable(devices=devices), availability=AVAILABLE)

    history, devices = VirtualHistory(), many_ids(20_000)
    history.at(1, node=offer(devices))
    history.at(2, node=offer(fewer := devices.without({(GPU_MEMORY, "GPU-a::7")})))
    with history.past() as past:
        assert [Moment.at(past, Instant(t, t)).node.allocatable.devices for t in (1, 2)] == [devices, fewer]
        first, second = (
            history.database.execute("SELECT total(length(data)) FROM states WHERE since = ?", [t]).fetchone()[0]
            for t in (1, 2)
        )
    assert second < first / 100


def test_holdings_are_safe_before_any_state_is_encoded():
    """So a kill loses no usage, however long the states of a large node take."""
    history, seen = VirtualHistory(), []
    for number in range(1, 61):
        history.at(number, pod(f"p{number}", gpus=[0]))
    history.database.connection.set_trace_callback(seen.append)
    history.save()
    first = seen[: seen.index("COMMIT")]
    assert (sum("INTO holdings" in each for each in first), sum("INTO states" in each for each in first)) == (60, 0)


def test_thousands_of_pods_that_end_at_once_are_still_there_just_before():
    history = VirtualHistory()
    history.at(1, *(pod(f"p{number}") for number in range(2500)))
    history.at(2)
    history.recorder.backlog.trim_frames()
    with history.past() as past:
        assert len(Moment.at(past, Instant(1.5, 1.5)).pods) == 2500


def test_a_state_that_cannot_be_encoded_is_unknown_and_costs_nothing_else():
    history = VirtualHistory()
    for number in range(1, 4):
        history.at(number, pod(f"p{number}", gpus=[0]))
    frames = history.recorder.backlog.frames
    frames[1] = frames[1]._replace(tenures=None)
    assert len(history.rows(4)) == 3
    with history.past() as past:
        assert [each.name for each in Moment.at(past, Instant(3, 3)).pods] == ["p3"]
        with pytest.raises(UnknownPastError):
            Moment.at(past, Instant(2, 2))


def test_what_a_failed_disk_could_not_take_is_given_up_oldest_first_and_declared():
    history = VirtualHistory()
    for number in range(1, 21):
        history.at(number, pod(f"p{number}", gpus=[0]))
    backlog = history.recorder.backlog
    backlog.frames = [frame._replace(weight=3 << 20) for frame in backlog.frames]
    backlog.trim(most_holdings=4)
    assert [row.name for row in history.rows(21)] == [f"p{number}" for number in range(16, 21)]
    with history.past() as past:
        assert [gap[:3] for gap in past.gaps(Instant(1, 1), Instant(21, 21))] == [(1, 16, Cause.NOT_SAVED)]
        assert [each.name for each in Moment.at(past, Instant(18, 18)).pods] == ["p18"]
        with pytest.raises(UnknownPastError):
            Moment.at(past, Instant(10, 10))


@pytest.fixture
def long_history():
    history = VirtualHistory()
    history.at(1)
    history.save()
    history.database.execute(MANY_HOLDINGS, {"count": 101_000})
    return history


def test_long_answers_are_bounded_and_an_abandoned_question_stops(long_history):
    with pytest.raises(TooManyRowsError):
        long_history.rows(5)
    assert [row.seconds for row in long_history.rows(5, by="OWNER")] == [pytest.approx(1010)]
    report = long_history.report("cpu1", 1, 5)
    assert (len(report.holdings), "only the latest" in report.caveat) == (10_000, True)
    abandoned = threading.Event()
    with long_history.past(abandoned.is_set) as past:
        abandoned.set()
        with pytest.raises(sqlite3.OperationalError, match="interrupted"):
            past.usage(UsageQuery(0, 5, "NAMESPACE"))


def test_callers_who_give_up_leave_no_work_behind_and_hold_up_no_event(node, start, root):
    (agent := start(state_dir=root / "state")).stop()
    with closing(sqlite3.connect(root / "state/history.db")) as db, db:
        db.execute(MANY_HOLDINGS, {"count": 95_000})
    agent = start(state_dir=root / "state")
    calls = [agent.stub.GetUsage.future(pb.GetUsageRequest()) for _ in range(300)]
    seconds = come_and_go(node, agent, "meanwhile", 0)
    assert not all(call.done() for call in calls), "the events waited for the questions"
    for call in calls:
        call.cancel()
    # Those questions would take minutes.
    assert held(usage(agent, namespace="default")) == {("meanwhile", GPU): seconds}


def test_a_rejection_is_found_without_reading_the_others():
    history, steps = VirtualHistory(), []
    history.at(1)
    history.save()
    data = zlib.compress(pb.Rejection(namespace="ns", name="p7", uid="u7").SerializeToString())
    rows = (("ns", f"p{number}", f"u{number}", 2, data) for number in range(20_000))
    history.database.connection.executemany("INSERT INTO rejections VALUES (?, ?, ?, ?, ?)", rows)
    with history.past(lambda: steps.append(1)) as past:
        found = [find_rejection(past, pb.ExplainRejectionRequest(name=name)) for name in ("p7", "u7", "other")]
    assert [each and each[0].name for each in found] == ["p7", "p7", None]
    assert not steps, "SQLite took more than 20,000 steps"
