"""The informers' state machine, fed by hand."""

import pytest

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.client.saved import decode, encode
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


def at(seconds):
    return {"seconds": seconds} if seconds else None


def restored(tracker, **wanted):
    other = Tracker(pb.WatchRequest(**wanted))
    other.restore(decode(encode(tracker.save())))
    return other


def times(tracker):
    return [(Event.Action.Name(e.action), e.earliest_time.seconds, e.time.seconds) for e in tracker.drain()]


def bookmark(tracker, time, **fields):
    tracker.receive(Event(action=Event.BOOKMARK, resource_version=101, time=at(time), **fields))


def relist(tracker, *pods, **options):
    send_snapshot(tracker, *pods, **options)
    return story(tracker)


def send_snapshot(tracker, *pods, stale=False, time=0):
    tracker.broken(expired=True)
    assert tracker.begin().send_initial_events
    for each in pods:
        tracker.receive(Event(action=Event.ADDED, pod=each, stale=stale))
    tracker.receive(
        Event(action=Event.BOOKMARK, resource_version=100, initial_events_end=True, stale=stale, time=at(time))
    )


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


def test_made_up_events_and_their_bookmark_enclose_the_gap():
    tracker = Tracker(pb.WatchRequest(allow_bookmarks=True))
    send_snapshot(tracker, pod("a", 1), time=10)
    bookmark(tracker, 20)
    assert times(tracker) == [("ADDED", 0, 10), ("BOOKMARK", 0, 10)]
    tracker = restored(tracker, allow_bookmarks=True)
    send_snapshot(tracker, pod("b", 2), time=30)
    assert times(tracker) == [("BOOKMARK", 0, 20), ("DELETED", 20, 30), ("ADDED", 20, 30), ("BOOKMARK", 20, 30)]


def test_a_gap_lasts_from_the_first_stale_bookmark_through_any_restarts(tracker):
    bookmark(tracker, 10)
    bookmark(tracker, 20, stale=True)
    bookmark(tracker, 30, stale=True)
    assert relist(tracker, pod("a", 1), stale=True, time=40) == []
    tracker = restored(tracker, allow_bookmarks=True)
    bookmark(tracker, 50)
    assert times(tracker) == [("DELETED", 20, 50), ("BOOKMARK", 20, 50)]


@pytest.mark.parametrize(("time", "expected"), [(5, (5, 5)), (0, (0, 0))], ids=["clock stepped back", "no times"])
def test_a_gap_is_never_negative(tracker, time, expected):
    bookmark(tracker, 10)
    send_snapshot(tracker, pod("a", 1), time=time)
    assert times(tracker) == [("DELETED", *expected)]


def test_which_bookmarks_are_yielded():
    for periodic, expected in ((False, [10, 30]), (True, [10, 20, 30])):
        tracker = Tracker(pb.WatchRequest(allow_bookmarks=not periodic), periodic_bookmarks=periodic)
        send_snapshot(tracker, time=10)
        bookmark(tracker, 20)
        bookmark(tracker, 30, skipped_seconds=5)
        assert [event.time.seconds for event in tracker.drain()] == expected


def test_held_since_outlives_a_daemon_that_forgot_it(tracker):
    relist(tracker, pod("c", 3, held_since=at(10)))
    forgotten = pod("c", 3, held_since=at(20), held_earlier=True)
    assert relist(tracker, pod("c", 3, held_since=at(20), held_earlier=True)) == []
    tracker.receive(Event(action=Event.DELETED, pod=forgotten, resource_version=101))
    assert [(e.pod.held_since.seconds, e.pod.held_earlier) for e in tracker.drain()] == [(10, False)]


def test_a_pod_that_was_seen_to_begin_again_did_not_hold_throughout(tracker):
    relist(tracker, pod("c", 3, held_since=at(10)))
    assert relist(tracker, pod("c", 3, held_since=at(20))) == ["DELETED c", "ADDED c"]


@pytest.mark.parametrize("handled", range(5))
def test_a_save_in_the_middle_of_a_batch_drops_and_repeats_nothing(tracker, handled):
    send_snapshot(tracker, pod("a", 2), pod("c", 1))
    first = [next(tracker.drain()) for _ in range(handled)]
    other = restored(tracker)
    assert (other.pods, other.begin().resource_version) == (tracker.pods, 100)
    rest = list(tracker.drain())
    assert (len(first + rest), list(other.drain()), other.pods, other.stale) == (4, rest, tracker.pods, True)


def test_a_save_in_the_middle_of_a_snapshot_starts_it_over(tracker):
    tracker.broken(expired=True)
    tracker.begin()
    tracker.receive(Event(action=Event.ADDED, pod=pod("c", 3)))
    other = restored(tracker)
    assert other.begin().send_initial_events
    assert relist(other, pod("a", 1)) == ["DELETED b POD_ENDED"]


@pytest.mark.parametrize("filters", [{"namespace": "other"}, {"resource_name": "gpu"}, {"exclusive_only": True}])
def test_other_filters_give_the_difference_and_claim_no_more(tracker, filters):
    bookmark(tracker, 10)
    other = restored(restored(tracker, **filters), **filters)
    assert other.begin().send_initial_events
    send_snapshot(other, pod("b", 2), pod("c", 3), time=20)
    deleted, added = other.drain()
    assert (deleted.pod.name, deleted.reason) == ("a", Event.REASON_UNSPECIFIED)
    assert (added.pod.name, added.HasField("earliest_time")) == ("c", False)
    send_snapshot(other, pod("b", 2), pod("c", 3), pod("d", 4), time=30)
    assert times(other) == [("ADDED", 20, 30)]


def test_a_restarted_daemon_that_has_not_described_a_pod_yet_does_not_take_its_labels_away(tracker):
    assert relist(tracker, pod("a", 1, labels={"team": "ml"}, owner={"kind": "Job"})) == [
        "DELETED b POD_ENDED",
        "MODIFIED a",
    ]
    assert relist(tracker, pod("a", 1)) == []
    assert relist(tracker, pod("a", 1, resize={})) == ["MODIFIED a"]
