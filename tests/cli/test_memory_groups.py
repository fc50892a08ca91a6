"""The memory manager's NUMA groups, in the API, the history, the metrics and `free`."""

import json
from uuid import UUID

import pytest

from podresources_agent.client import Client
from podresources_agent.model.memory_groups import most_for_one_container
from podresources_agent.model.pods import Memory
from podresources_agent.simulator.sysfs import two_socket_machine
from tests.support.metrics import ANY_PORT, Scrape
from tests.support.past import settled
from tests.support.plugin import plugin
from tests.support.pods import pod
from tests.support.waiting import wait_for

GIB = 1 << 30
# The simulator's checkpoint has the blocks in the order of their pods' UIDs.
WIDE = pod("wide", uid=str(UUID(int=1)), memory=[Memory("memory", 2 * GIB, (0, 1))])
NARROW = pod("narrow", uid=str(UUID(int=2)), memory=[Memory("memory", GIB, (0,))])


@pytest.fixture
def node(make_node):
    """Each of its two NUMA nodes has 7Gi."""
    node = make_node()
    node.install(two_socket_machine())
    return node


def groups(reply):
    return [list(group.numa_nodes) for group in reply.memory_groups]


def test_the_groups_are_served_now_and_for_the_past(node, start, tmp_path):
    agent, said = start(state_dir=tmp_path / "state", metrics_address=ANY_PORT), {}
    for change, who, expected, sizes in (
        (node.run, WIDE, [[0, 1]], {("0", "0,1"): 2, ("1", "0,1"): 2}),
        (node.run, NARROW, [[0], [0, 1]], {("0", "0"): 1, ("1", "0,1"): 2}),
        # Only the checkpoint shows that NUMA 0 has left the group for good.
        (node.unlist, NARROW, [[0], [0, 1]], {("0", "0"): 1, ("1", "0,1"): 2}),
        (node.delete, WIDE, [], {}),
    ):
        change(who)
        said[settled(agent)] = expected
        assert groups(agent.allocatable()) == expected
        assert Scrape(agent).by("numa_memory_group_nodes", "numa_node", "numa_nodes") == sizes
    assert {at: groups(Client(agent.socket).allocatable(at=at)) for at in said} == said


def test_a_group_of_one_limits_a_container_that_may_span(node, start, said):
    node.run(NARROW)
    start(topology_manager_policy="restricted")
    text = said("free")
    assert "all memory 14Gi 1Gi 13Gi (at most 7Gi per container)" in text
    assert "pinned on NUMA 0, so a container that spans NUMA nodes cannot use the free memory there." in text
    assert said("free", "--min-free", "memory=6Gi").count(" memory ") == 2
    assert "pinned" not in said("free", "--resource", "cpu")


def test_it_goes_unmentioned_where_no_container_spans(node, start, said):
    node.run(NARROW)
    start()
    assert "container" not in said("free")


def test_a_spanning_group_is_no_room_on_one_numa_node(node, start, said, cli):
    node.run(WIDE)
    start(topology_manager_policy="best-effort")
    text = said("free", "--resource", "memory")
    assert "1 memory 7Gi 0 7Gi (only across NUMA 0-1)" in text
    assert "a container that must stay on one NUMA node cannot use" in text
    assert "at most" not in text
    text = said("free", "--min-free", "memory=1Gi")
    assert "No NUMA node has that much free." in text
    assert "free memory on NUMA 0-1 is not counted" in text
    assert "not counted" not in said("free", "--min-free", "cpu=1")
    assert "memory_groups" in json.loads(cli("free", "--numa", "1", "-o", "json").stdout)


def test_the_rest_of_a_broken_group_is_stranded(node, start, said):
    node.run(WIDE)
    node.run(NARROW)
    start(topology_manager_policy="best-effort")
    text = said("free", "--resource", "memory")
    assert "(stranded)" in text
    assert "no container can use the free memory on NUMA 1" in text


def test_many_nodes_are_marked_and_sorted_by_what_one_numa_node_can_give(fleet):
    def rows():
        return [line.split() for line in plugin("free --resource memory --sort-by free").stdout.splitlines()[1:]]

    fleet.run("node-a", WIDE)
    wait_for(lambda: [row[0] for row in rows() if "across" in row] == ["node-a"] * 2, rows)
    assert [row[0] for row in rows()] == ["node-b", "node-b", "node-c", "node-c", "node-a", "node-a"]


@pytest.mark.parametrize(
    ("pinned", "most"),
    [([], 15), ([(3,)], 8), ([(0,)], 14), ([(0, 3), (1, 2)], 9), ([(0, 3), (0,)], 6), ([(0,), (1,), (2,), (3,)], 8)],
)
def test_the_most_that_one_container_can_have(pinned, most):
    assert most_for_one_container({0: 1, 1: 2, 2: 4, 3: 8}, pinned) == most
