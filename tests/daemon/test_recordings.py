"""The daemon against recordings of a real kubelet."""

import pytest

from podresources_agent.kubelet.replies import parse_allocatable
from tests.support.kubelet import wait_for_reads
from tests.support.mirror import Event, name_of
from tests.support.recording import NAMES, frames
from tests.support.waiting import wait_for


@pytest.mark.parametrize("pace", ["every frame is read", "frames rush by"])
@pytest.mark.parametrize("name", NAMES)
def test_list_and_watch_follow_the_api_server(name, pace, recorded, start):
    first, *rest = frames(name)
    last_expect = max(index for index, frame in enumerate(rest) if "expect" in frame)
    recorded.play(first)
    agent = start(poll_interval="20ms", admission_timeout="3s")
    mirror = agent.watch()
    living, seen = None, 0

    for frame in rest[: last_expect + 1]:
        recorded.play(frame)
        if recorded.is_up and pace == "every frame is read":
            wait_for_reads(recorded.kubelet, 0)
        if "expect" not in frame:
            continue
        expected = frame["expect"]
        mirror.wait(lambda: mirror.uids() == expected)  # noqa: B023
        agent.wait_until_stale(False)
        agent.settled_story(mirror)
        assert agent.uids() == mirror.uids() == expected, f"at {frame['t']}s"

        allocatable = parse_allocatable(recorded.replies["allocatable"])
        wait_for(lambda: len(agent.allocatable().devices) == len(allocatable.devices))  # noqa: B023
        assert tuple(agent.allocatable().cpu_ids) == allocatable.cpu_ids

        changes = [event for event in mirror.changes() if event.action != Event.MODIFIED]
        unchanged = dict(expected.items() & (living or {}).items())
        assert not [event for event in changes[seen:] if unchanged.get(name_of(event.pod)) == event.uid]
        living, seen = expected, len(changes)

    # The mirror itself checks that nothing ever has two holders.
    assert not any(container.HasField("drift") for event in mirror.events for container in event.pod.containers)
    assert all(event.uid for event in mirror.events if event.HasField("pod"))
    assert {event.reason for event in mirror.changes() if event.action == Event.DELETED} == {Event.POD_ENDED}
