"""Times, usage and who, through the real daemon without a state directory."""

import re
import time

import pytest
from grpc import StatusCode

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.model.devices import Device
from tests.support.faults import paused
from tests.support.history import causes, epoch, held, usage, who
from tests.support.metrics import ANY_PORT, Scrape
from tests.support.pods import GPU, pod
from tests.support.waiting import code_of, wait_for


def test_events_usage_and_the_counter_rest_on_the_same_times(node, start):
    node.run(pod("early", namespace="old", devices=[Device(GPU, "GPU-9::0")]))
    agent = start(metrics_address=ANY_PORT, forked=False)
    mirror, version = agent.watch(), agent.list().resource_version
    node.run(a := pod("a", cpus=[2, 3], gpus=[0]))
    mirror.wait_for_changes(1)
    assert [each.held_earlier for each in agent.list().pods] == [False, True]
    node.delete(a)
    added, deleted = mirror.wait_for_changes(2)
    assert added.time == added.pod.held_since == deleted.pod.held_since
    assert not deleted.HasField("earliest_time")
    assert agent.watch(resource_version=version).wait_for_changes(2) == [added, deleted]

    seconds, middle = epoch(deleted.time) - epoch(added.time), (epoch(deleted.time) + epoch(added.time)) / 2
    expected = {("a", "cpu"): 2 * seconds, ("a", GPU): seconds}
    assert held(usage(agent, namespace="default")) == pytest.approx(expected, abs=1e-5)
    for half in (usage(agent, until=middle, resource_name="cpu"), usage(agent, middle, resource_name="cpu")):
        assert (held(half), causes(half)) == (pytest.approx({("a", "cpu"): seconds}, abs=1e-5), [])
    assert causes(usage(agent, since=1)) == ["NO_HISTORY"]

    before, scrape, after = usage(agent, namespace="old"), Scrape(agent), usage(agent, namespace="old")
    totals = scrape.by("held_seconds_total", "namespace", "resource")
    assert totals["default", "cpu"] == pytest.approx(2 * seconds, abs=1e-5)
    assert before.rows[0].held_seconds <= totals["old", GPU] <= after.rows[0].held_seconds
    assert {sample.labels["namespace"] for sample in scrape.samples if sample.labels.get("shared")} == {"old"}
    assert after.rows[0].shared

    lines = [line.split(f"(uid {a.uid}) ")[1] for line in agent.log().splitlines() if a.uid in line]
    assert lines == [f"holds cpu 2-3; {GPU} GPU-0", f"released cpu 2-3; {GPU} GPU-0"]


def test_what_memory_has_dropped_is_a_gap_and_not_nobody(node, start):
    agent = start(holder_history_size=1)
    mirror = agent.watch()
    for count in range(2):
        node.run(each := pod(f"p{count}", gpus=[count]))
        mirror.wait_for_changes(2 * count + 1)
        node.delete(each)
        changes = mirror.wait_for_changes(2 * count + 2)
    assert who(agent, "GPU-0", at=epoch(changes[0].time)).answer == pb.GetHoldersResponse.OLDER_THAN_HISTORY
    assert who(agent, "GPU-0", at=epoch(changes[2].time)).answer == pb.GetHoldersResponse.NOBODY
    assert (list(held(usage(agent))), causes(usage(agent))) == ([("p1", GPU)], ["NO_HISTORY"])


def test_a_frozen_daemon_bills_nobody_for_what_it_missed(node, start):
    """Kubelet still lists the pod `slow`, so its end is believed only at a second read, when the gap is over."""
    node.run(a := pod("a", gpus=[0]))
    node.run(slow := pod("slow", gpus=[2]))
    agent = start()
    mirror = agent.watch()
    with paused(agent.process):
        node.delete(a)
        node.clean_up(slow)
        node.run(pod("b", gpus=[1]))
        deleted_at = time.time()
        wait_for(lambda: time.time() > deleted_at + 2.6)
    deleted = [each for each in mirror.wait_for_changes(3) if each.action == each.DELETED]
    assert who(agent, "GPU-1", at=deleted_at + 1).answer == pb.GetHoldersResponse.NOT_OBSERVING
    assert who(agent, "GPU-0").answer == pb.GetHoldersResponse.NOBODY
    assert [each.pod.name for each in deleted] == ["a", "slow"]
    for each in deleted:
        assert held(usage(agent)).get((each.pod.name, GPU), 0) <= deleted_at - epoch(each.pod.held_since)
        assert 0 < epoch(each.earliest_time) <= deleted_at
    assert "AGENT_DOWN" in causes(usage(agent))


def test_a_changed_assignment_is_one_line_in_the_log(node, agent):
    mirror = agent.watch()
    node.run(a := pod("a", cpus=[2]))
    node.run(pod("shares-the-pool"))
    mirror.wait_for_changes(2)
    node.list(resized := pod("a", uid=a.uid, cpus=[2, 3]))
    node.checkpoint(resized)
    mirror.wait_for_changes(4)
    assert re.findall(r"\(uid \S+\) (.*)", agent.log()) == ["holds cpu 2", "now holds cpu 2-3 instead of cpu 2"]


def test_a_gap_is_open_while_kubelet_is_down_and_bad_requests_are_refused(node, agent):
    node.kubelet.stop()
    agent.wait_until_stale()
    reply = usage(agent)
    assert (reply.stale, causes(reply), reply.gaps[0].until) == (True, ["KUBELET_DOWN"], reply.until)
    for bad in ({"since": time.time() + 60}, {"since": 2, "until": 1}, {"by": 9}, {"until": 1e15}):
        assert code_of(usage, agent, **bad) is StatusCode.INVALID_ARGUMENT
