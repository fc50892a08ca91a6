"""Promise 3: List and Watch are separate."""

import grpc

from tests.support.mirror import Event, Table
from tests.support.pods import pod, uids


def test_a_watch_without_a_version_starts_now(node, start):
    node.run(pod("old"))
    mirror = start().watch(allow_modified=True)
    node.run(pod("new"))
    mirror.wait_for_changes(1)
    assert [event.pod.name for event in mirror.events] == ["new"]


def test_headers_come_before_any_event_and_carry_the_starting_version(node, agent):
    version = agent.list().resource_version
    assert agent.watch(allow_modified=True).headers == {"resource-version": str(version), "stale": "false"}
    node.run(pod("a"))
    agent.list(consistent=True)
    assert agent.watch(resource_version=version).headers["resource-version"] == str(version)


def test_watch_then_list_then_drop_the_older_events(node, agent):
    first, second = pod("first"), pod("second")
    mirror = agent.watch(allow_bookmarks=True)
    node.run(first)
    listed = agent.list(consistent=True)
    node.run(second)
    agent.settled_story(mirror)

    table = Table(listed.pods, listed.resource_version)
    for event in mirror.changes():
        if event.resource_version > listed.resource_version:
            table.apply(event)
    assert {name: each.uid for name, each in table.pods.items()} == uids(first, second)


def test_initial_events_have_version_zero_and_end_with_a_bookmark_nobody_allowed(node, start):
    node.run(pod("b"))
    node.run(pod("a"))
    agent = start()
    listed = agent.list()
    mirror = agent.watch(send_initial_events=True)
    mirror.wait(lambda: len(mirror.events) == 3)

    *initial, end = mirror.events
    assert [(event.action, event.resource_version) for event in initial] == [(Event.ADDED, 0)] * 2
    assert [event.pod for event in initial] == list(listed.pods)
    assert (end.action, end.initial_events_end, end.resource_version) == (Event.BOOKMARK, True, listed.resource_version)


def test_a_stream_broken_among_its_initial_events_starts_over(node, start):
    node.run(pod("a"))
    node.run(pod("b"))
    agent = start()
    broken = agent.watch(send_initial_events=True)
    last_seen = broken.wait(lambda: broken.events)[0].resource_version
    broken.close()

    again = agent.watch(send_initial_events=True, resource_version=last_seen)
    again.wait(lambda: len(again.events) == 3)
    assert set(again.uids()) == {"default/a", "default/b"}


def test_a_version_and_initial_events_together_are_invalid(agent):
    mirror = agent.watch(send_initial_events=True, resource_version=agent.list().resource_version)
    assert mirror.wait(lambda: mirror.error).code() is grpc.StatusCode.INVALID_ARGUMENT
