"""Promise 10: no empty lie."""

import shutil

import pytest
from grpc import StatusCode

from podresources_agent.api import agent_pb2 as pb
from tests.support.kubelet import restart
from tests.support.pods import pod, uids
from tests.support.waiting import code_of, error_of


def test_unavailable_until_kubelet_has_answered_and_then_whole_at_once(node, start):
    a = pod("a", gpus=[0])
    node.run(a)
    node.kubelet.stop()
    agent = start(ready=False)
    calls = (agent.list, agent.allocatable, lambda: agent.get("a"), lambda: next(agent.stub.Watch(pb.WatchRequest())))
    assert [code_of(call) for call in calls] == [StatusCode.UNAVAILABLE] * 4

    node.kubelet.start()
    first = None
    while first is None:
        try:
            first = agent.uids()
        except Exception as error:
            assert error.code() is StatusCode.UNAVAILABLE  # noqa: PT017
    assert first == uids(a)


@pytest.mark.parametrize("upset", [lambda kubelet: kubelet.stop(), restart], ids=["down", "incomplete"])
def test_afterwards_answers_are_stale_and_consistent_reads_unavailable(node, start, upset):
    a = pod("a")
    node.run(a)
    agent = start()
    upset(node.kubelet)
    agent.wait_until_stale()

    assert (agent.list().stale, agent.uids()) == (True, uids(a))
    assert agent.allocatable().stale
    assert agent.stub.Get(pb.GetRequest(uid=a.uid)).stale
    mirror = agent.watch()
    mirror.wait(lambda: len(mirror.events) >= 2)
    assert mirror.headers["stale"] == "true"
    assert all(event.stale for event in mirror.events)
    assert code_of(agent.list, consistent=True) is StatusCode.UNAVAILABLE
    assert code_of(agent.get, "a", consistent=True) is StatusCode.UNAVAILABLE


def test_absence_from_a_stale_snapshot_is_marked_as_no_deletion(node, start):
    node.run(pod("a"))
    node.kubelet.pods = ()
    error = error_of(start().get, "a")
    assert (error.code(), dict(error.initial_metadata())["stale"]) == (StatusCode.NOT_FOUND, "true")
    assert "stale" in error.details()


@pytest.mark.parametrize("kubepods", ["empty", "not made yet"])
def test_an_empty_reply_on_a_node_without_pod_cgroups_is_complete(node, start, kubepods):
    if kubepods == "not made yet":
        shutil.rmtree(node.root / "sys/fs/cgroup/kubepods.slice")
    reply = start().list(consistent=True)
    assert (list(reply.pods), reply.stale) == ([], False)


def test_a_containers_own_cgroup_is_not_taken_for_an_empty_node(node, start):
    shutil.rmtree(node.root / "sys/fs/cgroup/kubepods.slice")
    (node.root / "sys/fs/cgroup/cgroup.type").write_text("domain\n")
    assert start(admission_timeout="1h").list().stale
