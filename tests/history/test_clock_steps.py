"""Steps of the node's clock, and a wrong clock at boot, through the real daemon."""

import json
import time
from datetime import UTC, datetime

import pytest

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.messages.pods import timestamp
from podresources_agent.simulator.sysfs import two_socket_machine
from tests.daemon.test_why import rejected
from tests.support.history import causes, come_and_go, epoch, held, usage
from tests.support.pods import GPU, gpu, pod
from tests.support.pods_api import SimulatedPodsApi
from tests.support.tampering import Tampering, reboot
from tests.support.waiting import wait_for


@pytest.fixture
def clock(tmp_path):
    return Tampering(tmp_path)


def test_usage_is_the_time_that_passed(node, start, root, clock):
    def assert_true_to_the_stopwatch(agent):
        low, reply, high = time.monotonic() - ready_at, usage(agent), time.monotonic() - began_at
        assert low <= held(reply)["a", GPU] <= high
        assert epoch(reply.since) < epoch(reply.until)
        return reply

    settings = {"state_dir": root / "state", "env": clock.env}
    node.run(pod("a", gpus=[0]))
    began_at, agent, ready_at = time.monotonic(), start(**settings), time.monotonic()
    mirror = agent.watch()
    clock.step_to(-3600)
    assert come_and_go(node, agent, "b", 1) == held(assert_true_to_the_stopwatch(agent))["b", GPU]
    assert "stepped back by 3600" in agent.log()
    clock.step_to(0)
    assert causes(assert_true_to_the_stopwatch(agent)) == []
    clock.step_to(7200)
    assert causes(assert_true_to_the_stopwatch(agent)) == ["CLOCK_STEP"]
    [skip] = mirror.wait(lambda: [event for event in list(mirror.events) if event.skipped_seconds])
    assert skip.skipped_seconds == pytest.approx(7200, abs=0.01)
    times = [epoch(event.time) for event in list(mirror.events)]
    assert times == sorted(times)

    for offset in (-5000, 20000):
        agent.stop()
        clock.step_to(offset)
        assert_true_to_the_stopwatch(agent := start(**settings))
        assert epoch(agent.get("a").held_since) <= time.time() + offset


def test_a_clock_that_is_a_year_ahead_after_a_reboot_deletes_nothing(node, start, root, clock):
    settings = {"state_dir": root / "state", "env": clock.env}
    agent, began_at = start(**settings), time.time()
    expected = {("before", GPU): come_and_go(node, agent, "before", 0)}
    agent.stop()
    reboot(root / "state")
    clock.step_to(365 * 86400)
    agent = start(**settings, state_max_age="300d")
    expected["meanwhile", GPU] = come_and_go(node, agent, "meanwhile", 0)
    assert held(usage(agent)) == expected
    clock.step_to(0)
    assert held(reply := usage(agent, since=began_at)) == expected
    assert reply.gaps[0].whole_seconds < 86400
    agent.stop()
    agent = start(state_dir=root / "state")
    assert (held(usage(agent)), "state-dir" in agent.problems()) == (expected, False)


def test_after_a_step_back_a_recent_moment_is_the_one_after_the_step(make_node, start, cli, clock, request):
    node = make_node()
    node.install(two_socket_machine(), [gpu(number) for number in range(4)])
    (pods_api := SimulatedPodsApi(node.kubelet_root)).start()
    request.addfinalizer(pods_api.stop)
    node.run(old := pod("old", gpus=[0, 2]))
    agent, started_at = start(env=clock.env), time.time()
    wait_for(lambda: time.time() > started_at + 2.2)
    clock.step_to(-2)
    node.delete(old)
    node.run(pod("new", gpus=[0, 2]))
    wait_for(lambda: list(agent.uids(consistent=True)) == ["default/new"])
    second = int(time.time() - 2) + 1
    wait_for(lambda: time.time() - 2 >= second + 0.1)

    for times in ({"at": second}, {"at": 50, "now": 50.05}):
        reply = agent.list(**{name: timestamp(value) for name, value in times.items()})
        assert [each.name for each in reply.pods] == ["new"]
    pods_api.put(rejected(datetime.fromtimestamp(second, UTC)))
    wait_for(lambda: "rejected default/late" in agent.log())
    reply = json.loads(cli("why", "late", "-o", "json").stdout)
    assert {each["name"] for stock in reply["stocks"] for each in stock["holders"]} == {"new"}
    assert reply["finding"] == pb.ExplainRejectionResponse.Finding.Name(pb.ExplainRejectionResponse.EXPLAINED)
