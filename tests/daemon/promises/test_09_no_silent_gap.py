"""Promise 9: never a silent gap."""

import grpc
import pytest

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.api.agent_pb2_grpc import PodResourcesStub
from podresources_agent.model.devices import Device
from podresources_agent.sockets import grpc_target
from tests.support.metrics import ANY_PORT, Scrape
from tests.support.pods import pod
from tests.support.waiting import TIMEOUT, error_of


def assert_must_list_again(error):
    assert error.code() is grpc.StatusCode.OUT_OF_RANGE
    assert "list again" in error.details()


def refusal(agent, version):
    mirror = agent.watch(resource_version=version)
    return mirror.wait(lambda: mirror.error)


def test_a_version_just_inside_the_event_log_is_served_and_an_older_one_is_not(node, start):
    agent = start(history_size=3)
    for number in range(5):
        node.run(pod(f"p{number}"))
        version = agent.list(consistent=True).resource_version
    assert len(agent.watch(resource_version=version - 3).wait_for_changes(3)) == 3
    assert_must_list_again(refusal(agent, version - 4))


@pytest.mark.parametrize("version", [lambda now: now + 1, lambda now: 2**63 - 1, lambda now: 1, lambda now: -1])
def test_a_version_that_never_was(agent, version):
    assert_must_list_again(refusal(agent, version(agent.list().resource_version)))


def test_a_version_from_another_run(agent, start):
    version = agent.list().resource_version
    agent.stop()
    assert_must_list_again(refusal(start(), version))


def test_a_stuck_reader_is_told_that_it_fell_behind_and_slows_nobody(node, start):
    agent = start(history_size=10, metrics_address=ANY_PORT)
    # A fixed window, or the client's library would buffer megabytes on behalf of the stuck reader.
    with grpc.insecure_channel(grpc_target(agent.socket), [("grpc.http2.bdp_probe", 0)]) as channel:
        stuck = PodResourcesStub(channel).Watch(pb.WatchRequest(), timeout=3 * TIMEOUT)
        version = int(dict(stuck.initial_metadata())["resource-version"])
        healthy = agent.watch(allow_bookmarks=True)
        for number in range(15):
            large = pod(f"p{number}", devices=[Device("example.com/large", "x" * 300_000)])
            for count, step in enumerate((node.run, node.delete), 1):
                step(large)
                healthy.wait_for_changes(2 * number + count)

        versions = []
        assert_must_list_again(error_of(lambda: versions.extend(event.resource_version for event in stuck)))
    assert versions == [event.resource_version for event in healthy.changes()][: len(versions)]
    assert versions[0] > version
    assert Scrape(agent).by("agent_watches_expired_total", "reason") == {"refused": 0, "fell_behind": 1}


def test_one_commit_larger_than_the_event_log_does_not_cut_off_a_reader_that_keeps_up(node, start):
    for number in range(10):
        node.run(pod(f"p{number}"))
    mirror = start(history_size=2).watch()
    node.kubelet.pods = ()
    assert len(mirror.wait_for_changes(10)) == 10
