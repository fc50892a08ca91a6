"""Each stated limit gives a clear refusal, and costs nothing else."""

import subprocess
from contextlib import contextmanager

import grpc
import pytest
from grpc import StatusCode

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.api.agent_pb2_grpc import PodResourcesStub
from podresources_agent.model.devices import Device
from podresources_agent.model.methods import LIST
from podresources_agent.sockets import MAX_MESSAGE_BYTES, grpc_target
from tests.support.faults import WITHOUT_INOTIFY, inotify_limit, overflow_inotify, paused
from tests.support.pods import pod, uids
from tests.support.waiting import error_of, wait_for


def padding(size):
    """Field 99, which no kubelet has, with a length of 2**size bytes."""
    return b"\x9a\x06" + bytes([0x80] * (size // 7) + [1 << size % 7]) + bytes(1 << size)


@contextmanager
def stalled_watcher(agent):
    # A fixed window, or the client's library would do the buffering.
    with grpc.insecure_channel(grpc_target(agent.socket), [("grpc.http2.bdp_probe", 0)]) as channel:
        call = PodResourcesStub(channel).Watch(pb.WatchRequest())
        call.initial_metadata()
        yield call


def test_kubelets_reply_may_have_64_mib_but_not_more_than_the_limit(node, start):
    a = pod("a")
    node.run(a)
    agent = start(poll_interval="1h", file_events=False, kubelet_timeout="1m")
    usual = node.kubelet.answers[LIST](b"")
    node.kubelet.answers[LIST] = lambda request: usual + padding(26)
    assert agent.uids(consistent=True) == uids(a)
    node.kubelet.answers[LIST] = lambda request: usual + padding(27)
    assert str(MAX_MESSAGE_BYTES) in error_of(agent.list, consistent=True).details()
    assert (agent.list().stale, agent.uids()) == (True, uids(a))


def test_a_request_that_is_too_large(agent):
    error = error_of(agent.list, namespace="x" * 300_000)
    assert (error.code(), "262144" in error.details()) == (StatusCode.RESOURCE_EXHAUSTED, True)


def test_one_watcher_too_many_is_refused_until_another_leaves(node, start):
    agent = start(max_watchers=2)
    first, _, third = (agent.watch() for _ in range(3))
    error = third.wait(lambda: third.error)
    assert (error.code(), "max-watchers" in error.details()) == (StatusCode.RESOURCE_EXHAUSTED, True)
    first.close()
    wait_for(lambda: agent.watch().headers)


def test_the_event_log_is_bounded_in_bytes(node, start):
    agent = start(history_bytes="100Ki")
    version = agent.list().resource_version
    for number in range(3):
        node.run(pod(f"p{number}", devices=[Device("example.com/large", f"{number}" * 60_000)]))
        agent.list(consistent=True)
    mirror = agent.watch(resource_version=version)
    assert mirror.wait(lambda: mirror.error).code() is StatusCode.OUT_OF_RANGE


def test_a_stalled_watcher_pins_little_memory(node, start):
    agent = start(history_bytes="1Mi", holder_history_size=1)

    def resident_mib_after(changes):
        """Each is a DELETED and an ADDED of 1 MiB."""
        for number in range(changes):
            node.run(pod("a", devices=[Device("example.com/large", f"{number:04}" * (1 << 18))]))
            agent.list(consistent=True, namespace="none")
        return agent.resident_mib()

    with stalled_watcher(agent) as stalled:
        warmed_up = resident_mib_after(8)
        assert resident_mib_after(24) < warmed_up + 24
        assert stalled.is_active()


def test_a_stalled_watcher_that_vanishes_frees_its_place_and_is_no_error(node, start):
    agent = start(max_watchers=1)
    with stalled_watcher(agent):
        node.run(pod("a", devices=[Device("example.com/large", "x" * (1 << 20))]))
        agent.list(consistent=True, namespace="none")
    wait_for(lambda: agent.watch().headers)
    assert "ERROR" not in agent.log()


def test_a_checkpoint_that_is_too_large(node, agent):
    with (node.kubelet_root / "cpu_manager_state").open("w") as file:
        file.truncate(33 << 20)
    assert "cpu_manager_state" in agent.wait_for_problem("cpu_manager_state", "larger than 32 MiB")


def test_a_change_among_more_file_events_than_the_kernel_queues_is_not_lost(node, start):
    agent = start(poll_interval="1h")
    mirror = agent.watch()
    with paused(agent.process):
        overflow_inotify(node.pod_logs)
        node.run(pod("a"))
    mirror.wait_for_changes(1)
    node.run(pod("b"))
    assert [event.pod.name for event in mirror.wait_for_changes(2)] == ["a", "b"]


def test_at_the_limit_of_watches_the_daemon_polls_until_there_is_room(node, start):
    if subprocess.run([*WITHOUT_INOTIFY, "true"], capture_output=True).returncode:
        pytest.skip("needs user namespaces")
    *others, last = pods = [pod(f"pod-{number}") for number in range(8)]
    agent = start(prefix=inotify_limit("watches", 14))
    for each in pods:
        node.run(each)
        node.enforce(each)
        wait_for(lambda each=each: str(each.key) in agent.uids())
    agent.wait_for_problem("file-events", "cannot watch files with inotify")
    node.enforce(last, cpu_limit_millis=500)
    wait_for(lambda: agent.get(last.name).containers[0].enforced.cpu_limit_millis == 500)
    for each in others:
        node.delete(each)
    wait_for(lambda: "file-events" not in agent.problems())


def test_without_inotify_the_daemon_says_so_and_polls(node, start):
    if subprocess.run([*WITHOUT_INOTIFY, "true"], capture_output=True).returncode:
        pytest.skip("needs user namespaces")
    agent = start(prefix=WITHOUT_INOTIFY)
    mirror = agent.watch()
    agent.wait_for_problem("file-events", "cannot watch files with inotify")
    node.run(pod("a"))
    assert mirror.wait_for_changes(1)[0].pod.name == "a"
