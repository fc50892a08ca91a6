"""Promise 7: a pod is ADDED once, whole, with its UID."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from podresources_agent.model.capacity import Allocatable
from podresources_agent.model.methods import LIST
from podresources_agent.model.pods import Claim, ClaimDevice
from podresources_agent.simulator.kubelet import list_reply
from tests.support.mirror import held_by
from tests.support.pods import container, gpu, pod, static_pod, uids
from tests.support.waiting import TIMEOUT


@pytest.fixture
def agent(node, start):
    """No time limit can be what publishes a pod here."""
    return start(admission_timeout="1h")


def test_a_half_admitted_pod_is_added_once_and_whole(node, agent):
    mirror = agent.watch()
    whole = pod("a", cpus=[2, 3], gpus=[0])
    for part in (container(), container(gpus=[0])):
        node.list(replace(whole, containers=(part,)))
        node.checkpoint(replace(whole, containers=(part,)))
        agent.read_kubelet(times=3)
    assert mirror.story() == []
    node.admit(whole)
    assert agent.settled_story(mirror) == ["ADDED a"]
    assert (mirror.uids(), held_by(mirror.changes()[0].pod)) == (uids(whole), {2, 3, "GPU-0"})


def test_the_bookmark_for_a_pod_being_admitted_says_that_only_the_use_changed(node, agent):
    def bookmarks():
        return [event.only_use_changed for event in list(mirror.events) if event.allocatable_changed]

    mirror = agent.watch()
    node.kubelet.allocatable = Allocatable(devices=(gpu(0),))
    node.checkpoint()  # Kubelet records a new device, and that file event makes the agent ask.
    mirror.wait(bookmarks)
    node.list(pod("a", gpus=[0]))
    agent.read_kubelet()
    mirror.wait(lambda: bookmarks() == [False, True])
    assert (mirror.story(), agent.allocatable().free_devices) == ([], [])


def test_a_reply_begun_before_the_cgroup_appeared_does_not_count(node, agent):
    mirror = agent.watch()
    whole = pod("a", cpus=[2], gpus=[0])
    usual, answered = node.kubelet.answers[LIST], threading.Event()

    def admit_while_answering(request):
        node.kubelet.answers[LIST] = usual
        node.run(whole)
        answered.set()
        return list_reply([replace(whole, containers=(container(gpus=[0]),))])

    node.kubelet.answers[LIST] = admit_while_answering
    assert answered.wait(TIMEOUT)
    assert agent.settled_story(mirror) == ["ADDED a"]
    assert held_by(mirror.changes()[0].pod) == {2, "GPU-0"}


def test_after_the_time_limit_a_pod_goes_without_a_uid(node, start):
    agent = start(admission_timeout="200ms", poll_interval="1h")
    node.list(pod("a", gpus=[0]))
    assert agent.uids(consistent=True) == {"default/a": ""}
    assert held_by(agent.get("a")) == {"GPU-0"}


def test_a_consistent_read_waits_for_a_pod_under_admission(node, agent):
    slow = pod("slow", gpus=[0])
    node.list(slow)
    with ThreadPoolExecutor() as pool:
        reads = [pool.submit(agent.uids, consistent=True), pool.submit(agent.get, uid=slow.uid, consistent=True)]
        agent.read_kubelet(times=5)
        assert not any(read.done() for read in reads)
        assert agent.uids(consistent=True, namespace="other") == {}
        node.admit(slow)
        assert (reads[0].result(), reads[1].result().name) == (uids(slow), "slow")


def test_a_late_dra_claim_is_a_change_of_assignment(node, agent):
    mirror = agent.watch()
    waiting = pod("a")
    node.run(waiting)
    mirror.wait_for_changes(1)
    claim = Claim("default", "gpu", (ClaimDevice("gpu.example.com", "pool", "gpu-0"),))
    node.list(replace(waiting, containers=(container(claims=[claim]),)))
    assert agent.settled_story(mirror) == ["ADDED a", "DELETED a ASSIGNMENT_CHANGED", "ADDED a ASSIGNMENT_CHANGED"]


@pytest.mark.parametrize("started", ["before", "after"])
def test_leftover_log_directories_and_checkpoint_entries_prove_nothing(node, start, started):
    agent = start(admission_timeout="200ms") if started == "before" else None
    dead = pod("db", cpus=[2], gpus=[0])
    node.checkpoint(dead)
    node.make_log_directory(dead)
    node.list(pod("db", cpus=[2], gpus=[0]))
    assert (agent or start(admission_timeout="200ms")).uids(consistent=True) == {"default/db": ""}


@pytest.mark.parametrize("source", ["var/log/pods", "sys/fs/cgroup", "var/lib/kubelet/cpu_manager_state"])
def test_an_unreadable_source_erases_nothing(node, start, source):
    trainer = pod("trainer", cpus=[2], unlisted=[container("init", cpus=[1])])
    node.run(trainer)
    agent = start(admission_timeout="100ms")
    mirror = agent.watch(send_initial_events=True, allow_bookmarks=True)
    (node.root / source).rename(node.root / "elsewhere")
    agent.read_kubelet(times=9)
    assert any(source in cause for cause in agent.problems().values())
    assert agent.settled_story(mirror) == []
    assert (agent.uids(), held_by(agent.get("trainer"))) == (uids(trainer), {1, 2})


def test_checkpoints_that_turn_unreadable_modify_nothing(node, start):
    node.run(pod("trainer", cpus=[2]))
    agent = start()
    mirror = agent.watch()
    for path in list(node.kubelet_root.glob("*_state")):
        path.write_text("{")
    agent.read_kubelet(times=3)
    assert agent.settled_story(mirror) == []


def test_a_static_pod_can_come_back_under_its_old_uid(node, agent):
    mirror = agent.watch()
    static = static_pod("etcd", cpus=[1])
    for step in (node.run, node.delete, node.run):
        step(static)
        agent.list(consistent=True)
    assert [line.split()[0] for line in agent.settled_story(mirror)] == ["ADDED", "DELETED", "ADDED"]
    assert {event.uid for event in mirror.changes()} == {static.uid}


@pytest.mark.parametrize("holds", [{}, {"gpus": [0]}])
def test_a_replacement_shows_although_the_reply_never_changed(node, agent, holds):
    old, new = pod("db", **holds), pod("db", **holds)
    node.run(old)
    agent.list(consistent=True)
    mirror = agent.watch()
    node.run(new)
    mirror.wait_for_changes(2)
    node.clean_up(old)
    shutil.rmtree(node.log_directory(old))
    assert agent.settled_story(mirror) == ["DELETED db POD_ENDED", "ADDED db"]
    assert [event.uid for event in mirror.changes()] == [old.uid, new.uid]
