"""The informers' state machine, fed by hand."""

import pytest

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.client.tracker import Tracker

Event = pb.WatchEvent


def pod(name, *cpus, uid=None, **fields):
    uid = f"uid-{name}" if uid is None else uid
    return pb.Pod(namespace="ns", name=name, uid=uid, containers=[pb.Container(name="main", cpu_ids=cpus)], **fields)


def story(tracker):
    words = (
        (Event.Action.Name(e.action), e.pod.name, e.reason and Event.Reason.Name(e.reason)) for e in tracker.drain()
    )
    return [" ".join(filter(None, each)) for each in words]


def relist(tracker, *pods, stale=False):
    tracker.broken(expired=True)
    assert tracker.begin().send_initial_events
    for each in pods:
        tracker.receive(Event(action=Event.ADDED, pod=each, stale=stale))
    tracker.receive(Event(action=Event.BOOKMARK, resource_version=100, initial_events_end=True, stale=stale))
    return story(tracker)


@pytest.fixture
def tracker():
    tracker = Tracker(pb.WatchRequest(allow_modified=True))
    assert relist(tracker, pod("a", 1), pod("b", 2)) == ["ADDED a", "ADDED b"]
    return tracker


def test_new_versions_alone_are_no_event(tracker):
    assert relist(tracker, pod("a", 1, resource_version=7), pod("b", 2, qos_class="Guaranteed")) == ["MODIFIED b"]
    assert tracker.pods["ns", "a"].resource_version == 7


def test_releases_come_before_acquisitions(tracker):
    assert relist(tracker, pod("a", 2), pod("b", 1, uid="other")) == [
        "DELETED a ASSIGNMENT_CHANGED",
        "DELETED b POD_ENDED",
        "ADDED a ASSIGNMENT_CHANGED",
        "ADDED b",
    ]


def test_a_uid_lost_and_learnt(tracker):
    assert relist(tracker, pod("a", 1, uid=""), pod("b", 2)) == ["DELETED a", "ADDED a"]
    assert relist(tracker, pod("a", 1), pod("b", 2)) == ["DELETED a UID_LEARNT", "ADDED a UID_LEARNT"]


def test_pods_that_a_stale_snapshot_lacks_stay_until_it_clears(tracker):
    assert relist(tracker, stale=True) == []
    tracker.receive(Event(action=Event.ADDED, pod=pod("a", 1), resource_version=101, stale=True))
    assert (story(tracker), len(tracker.pods), tracker.stale) == ([], 2, True)
    tracker.receive(Event(action=Event.BOOKMARK, resource_version=102))
    assert (story(tracker), tracker.stale) == (["DELETED b POD_ENDED"], False)


def test_a_kept_pod_gives_way_to_one_that_takes_its_cpu_or_name(tracker):
    assert relist(tracker, pod("c", 1), stale=True) == ["DELETED a POD_ENDED", "ADDED c"]
    tracker.receive(Event(action=Event.ADDED, pod=pod("b", 5, uid="other"), resource_version=101, stale=True))
    assert story(tracker) == ["DELETED b POD_ENDED", "ADDED b"]


def test_half_a_snapshot_is_dropped(tracker):
    tracker.broken(expired=True)
    tracker.begin()
    tracker.receive(Event(action=Event.ADDED, pod=pod("c", 3)))
    assert relist(tracker, pod("a", 1), pod("b", 2)) == []


def test_a_broken_stream_is_stale_until_it_resumes(tracker):
    tracker.broken(expired=False)
    assert (story(tracker), tracker.stale, tracker.begin().resource_version) == ([], True, 100)
    tracker.accepted()
    assert (story(tracker), tracker.stale) == ([], False)
