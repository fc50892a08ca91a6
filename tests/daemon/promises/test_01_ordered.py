"""Promise 1: ordered and unique."""

from dataclasses import replace

from tests.support.pods import container, pod


def test_every_change_has_its_own_higher_version(node, agent):
    mirror = agent.watch()
    pods = [pod(f"p{number}", cpus=[number]) for number in range(5)]
    for each in pods:
        node.run(each)
    mirror.wait_for_changes(5)
    node.kubelet.pods = ()
    versions = [event.resource_version for event in mirror.wait_for_changes(10)]
    assert versions == sorted(set(versions))


def test_the_changes_of_one_read_are_committed_together(node, start):
    for number in range(40):
        node.run(pod(f"p{number}"))
    agent = start()
    node.kubelet.pods = ()
    sizes = {40}
    while 0 not in sizes:
        sizes.add(len(agent.list().pods))
    assert sizes == {40, 0}


def test_a_pods_version_is_that_of_its_latest_change(node, agent):
    mirror = agent.watch()
    first = pod("first", cpus=[1])
    node.run(first)
    mirror.wait_for_changes(1)
    node.run(pod("second"))
    added_first, added_second = mirror.wait_for_changes(2)
    assert agent.get("first").resource_version == added_first.resource_version

    node.run(replace(first, containers=(container(cpus=[2]),)))
    changed = mirror.wait_for_changes(4)[-1]
    versions = [each.resource_version for each in agent.list().pods]
    assert versions == [changed.resource_version, added_second.resource_version]


def test_each_run_starts_at_a_fresh_base_that_json_can_hold(node, start):
    bases = []
    for _ in range(2):
        agent = start()
        bases.append(agent.list().resource_version)
        agent.stop()
    assert abs(bases[0] - bases[1]) > 1000
    assert all(0 < base < 2**52 for base in bases)
