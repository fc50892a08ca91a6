"""Each NUMA node has two GPUs, so a pod that wants four must span both."""

import pytest

from podresources_agent.api import agent_pb2 as pb
from tests.e2e.pods import container, pod
from tests.e2e.release import devices

WIDE = pod("wide", container("a", gpu=2), container("b", gpu=2))


def test_under_container_scope_a_pod_may_span_nodes(cluster, agent):
    cluster.start(WIDE)
    topology = agent.grpcurl("GetTopology")
    assert (topology["topology_manager_policy"], topology["topology_manager_scope"]) == (
        "single-numa-node",
        "container",
    )
    assert [(node["id"], node["cpu_ids"]) for node in topology["numa_nodes"]] == [(0, [0, 1, 2, 3]), (1, [4, 5, 6, 7])]
    wide = agent.get("wide")
    assert wide.alignment.verdict == pb.Alignment.ALIGNED
    assert sorted(list(each.alignment.numa_nodes) for each in wide.containers) == [[0], [1]]


@pytest.mark.on("cgroup-v1")
def test_under_pod_scope_it_may_not(cluster, agent, mirror):
    assert agent.grpcurl("GetTopology")["topology_manager_scope"] == "pod"
    cluster.create(WIDE)
    assert cluster.wait_for_phase("wide", "Failed")["status"]["reason"] == "TopologyAffinityError"
    cluster.start(pod("narrow", container("a", cpu="1", gpu=1), container("b", cpu="1", gpu=1)))
    agent.agree(mirror)

    narrow = agent.get("narrow")
    assert narrow.alignment.verdict == pb.Alignment.ALIGNED
    assert devices(narrow) == [["GPU-0", "GPU-1"], ["GPU-2", "GPU-3"]][narrow.alignment.numa_nodes[0]]
    assert "ADDED wide" not in mirror.story()
