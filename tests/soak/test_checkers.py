"""Each checker passes a sound history, and fails one that breaks its promise."""

import pytest

from podresources_agent.api import agent_pb2 as pb
from tests.soak import checkers
from tests.soak.history import History, Life, Listed, Stream
from tests.soak.usage import LIMITS, growth
from tests.support.mirror import Event


def pod(name, version):
    return pb.Pod(namespace="x", name=name, uid=name, resource_version=version, containers=[pb.Container(cpu_ids=[1])])


@pytest.fixture
def history():
    """Pod a hands CPU 1 to pod b."""
    events = [
        Event(action=Event.ADDED, uid="a", pod=pod("a", 9)),
        Event(action=Event.BOOKMARK, resource_version=10, initial_events_end=True),
        Event(action=Event.DELETED, resource_version=11, uid="a", pod=pod("a", 11), reason=Event.POD_ENDED),
        Event(action=Event.ADDED, resource_version=12, uid="b", pod=pod("b", 12)),
        Event(action=Event.MODIFIED, resource_version=13, uid="b", pod=pod("b", 13)),
    ]
    request = pb.WatchRequest(send_initial_events=True, allow_modified=True, allow_bookmarks=True)
    return History(
        lives={"a": Life("x/a", {1}, settled_at=0, ended_at=2), "b": Life("x/b", {1}, settled_at=5)},
        streams=[Stream(request, 10, events, [1, 1, 3, 4, 5], [("UNAVAILABLE", "")], is_final=True)],
        lists=[Listed(6, 7, pb.ListResponse(pods=[pod("b", 13)], resource_version=13))],
    )


def swap(events, first, second):
    events[first], events[second] = events[second], events[first]


def cpus(event):
    return event.pod.containers[0].cpu_ids


def namesake(name):
    return pb.Pod(namespace="x", name=name, uid="another")


def send_an_unwanted_bookmark(stream):
    stream.request.allow_bookmarks = False
    stream.events.append(Event(action=Event.BOOKMARK, resource_version=13))


BREACHES = [
    (checkers.ordered_and_unique, lambda h, s: swap(s.events, 3, 4)),
    (checkers.ordered_and_unique, lambda h, s: setattr(s.events[4].pod, "resource_version", 12)),
    (checkers.gapless, lambda h, s: s.events.pop(3)),
    (checkers.list_and_watch_are_separate, lambda h, s: s.events.pop(1)),
    (checkers.list_and_watch_are_separate, lambda h, s: swap(s.events, 0, 1)),
    (checkers.list_and_watch_are_separate, lambda h, s: setattr(s.events[0], "action", Event.MODIFIED)),
    (checkers.release_before_acquire, lambda h, s: swap(s.events, 2, 3)),
    (checkers.release_before_acquire, lambda h, s: s.events.append(Event(action=Event.ADDED, pod=namesake("b")))),
    (checkers.added_and_deleted_tell_the_whole_story, lambda h, s: s.events.pop(0)),
    (checkers.added_and_deleted_tell_the_whole_story, lambda h, s: cpus(s.events[2]).pop()),
    (checkers.added_and_deleted_tell_the_whole_story, lambda h, s: s.events[2].ClearField("reason")),
    (checkers.modified_and_bookmarks_are_opt_in, lambda h, s: s.request.ClearField("allow_modified")),
    (checkers.modified_and_bookmarks_are_opt_in, lambda h, s: cpus(s.events[4]).append(2)),
    (checkers.modified_and_bookmarks_are_opt_in, lambda h, s: send_an_unwanted_bookmark(s)),
    (checkers.added_once_whole_with_its_uid, lambda h, s: s.events[3].ClearField("uid")),
    (checkers.added_once_whole_with_its_uid, lambda h, s: cpus(s.events[3]).pop()),
    (checkers.added_once_whole_with_its_uid, lambda h, s: s.events.append(s.events[3])),
    (checkers.no_false_events, lambda h, s: setattr(h.lives["a"], "ended_at", 9)),
    (checkers.never_a_silent_gap, lambda h, s: s.endings.append(("OUT_OF_RANGE", "no advice"))),
    (checkers.never_a_silent_gap, lambda h, s: s.endings.append(("OK", ""))),
    (checkers.no_empty_lie, lambda h, s: h.lists[0].reply.ClearField("pods")),
    (checkers.folding_the_events_gives_list, lambda h, s: setattr(s.events[4].pod, "qos_class", "Burstable")),
    (checkers.every_watcher_reaches_the_final_version, lambda h, s: s.events.pop()),
    (checkers.every_watcher_reaches_the_final_version, lambda h, s: h.lists[0].reply.pods.append(namesake("c"))),
]


@pytest.mark.parametrize(("checker", "breach"), BREACHES, ids=[checker.__name__ for checker, _ in BREACHES])
def test_a_breach_is_caught(history, checker, breach):
    checker(history)
    breach(history, history.streams[0])
    with pytest.raises(AssertionError):
        checker(history)


def test_every_checker_has_a_breach():
    assert {checker for checker, _ in BREACHES} == set(checkers.CHECKERS)


@pytest.mark.parametrize("leaking", LIMITS)
def test_a_leak_is_caught(leaking):
    samples = [dict.fromkeys(LIMITS, 50 + number % 2) for number in range(9)]
    growth(samples)
    step = {"thousand Python objects": 11, "MiB from malloc": 2, "MiB resident": 4}.get(leaking, 1)
    for number, sample in enumerate(samples):
        sample[leaking] += number * step
    with pytest.raises(AssertionError, match=leaking):
        growth(samples)
