"""Promise 2: gapless."""

from tests.support.pods import pod, uids


def test_watch_from_a_lists_version_misses_and_repeats_nothing(node, agent):
    before, between, after = pod("before"), pod("between"), pod("after")
    node.run(before)
    listed = agent.list(consistent=True)
    node.run(between)
    agent.list(consistent=True)

    mirror = agent.watch(listed.pods, resource_version=listed.resource_version, allow_bookmarks=True)
    node.run(after)
    assert agent.settled_story(mirror) == ["ADDED between", "ADDED after"]
    assert mirror.uids() == uids(before, between, after)


def test_a_stream_resumes_from_any_version_under_the_same_filters(node, agent):
    request = {"namespace": "ml", "allow_bookmarks": True}
    whole = agent.watch(**request)
    for number in range(4):
        node.run(pod(f"p{number}", namespace="ml" if number % 2 else "web", cpus=[number]))
    agent.list(consistent=True)
    node.kubelet.pods = ()
    story = agent.settled_story(whole)
    assert len(story) == 4

    for seen, event in enumerate(whole.changes(), 1):
        known = [added.pod for added in whole.changes()[:2]][: 1 if seen == 1 else 2]
        resumed = agent.watch(known, resource_version=event.resource_version, **request)
        assert agent.settled_story(resumed) == story[seen:]
