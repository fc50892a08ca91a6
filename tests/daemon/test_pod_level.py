"""Pod-level CPUs and memory give the same answers, whether kubelet lists them (1.37) or only records them (1.36)."""

import json
from dataclasses import replace

import pytest

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.model.pods import Memory
from podresources_agent.model.resources import Resources
from podresources_agent.simulator.files import put
from podresources_agent.simulator.sysfs import two_socket_machine
from tests.support.agent import run_command
from tests.support.kubelet import restart
from tests.support.metrics import ANY_PORT, Scrape
from tests.support.pods import container, gpu, pod, uids
from tests.support.resource_topology import FINGERPRINT, ask, attributes, fingerprint_of, resources
from tests.support.waiting import TIMEOUT, wait_for

GIB = 1 << 30


def memory(gibs, node=0):
    return (Memory("memory", gibs * GIB, (node,)),)


PINNED = container("pinned", cpus=[2, 3], memory=memory(1))
# Its CPUs are no whole number, so it has memory of its own but shares the pod's CPUs.
HALF = replace(container("half", memory=memory(1)), allocated=Resources(500, 500, GIB, GIB))
POOL = replace(pod("pool", PINNED, HALF, container("a"), container("b")), cpu_ids=(2, 3, 4, 5), memory=memory(5))


@pytest.fixture(params=["1.36", "1.37"])
def node(request, node):
    """NUMA node 0 has CPUs 0 to 7, of which 0 and 1 are reserved, and 7 GiB of allocatable memory."""
    node.install(two_socket_machine(cores_per_socket=4), [gpu(0)], scope="pod")
    node.lists_pod_level = request.param == "1.37"
    return node


def free(agent):
    first = agent.allocatable().numa_nodes[0]
    return list(first.free_cpu_ids), first.memory[0].free // GIB


def fit(agent, cpus, gibs):
    """The pod asks for the GPU, which is on NUMA node 0."""
    limits = {"cpu": str(cpus), "memory": f"{gibs}Gi", "example.com/gpu": "1"}
    spec = {"containers": [{"name": "main", "resources": {"limits": limits}}]}
    return agent.stub.Fit(pb.FitRequest(spec=spec), timeout=TIMEOUT).verdict


def holders(agent, thing):
    reply = agent.stub.GetHolders(pb.GetHoldersRequest(thing=thing), timeout=TIMEOUT)
    return sorted((each.name, each.container) for each in reply.holdings)


def test_field_case_37_cpus_that_no_container_has_are_the_pods(node, start):
    agent = start(admission_timeout="1h")
    mirror = agent.watch()
    node.admit(spare := replace(pod("spare", PINNED), cpu_ids=(2, 3, 4, 5), memory=memory(5)))
    (added,) = mirror.wait_for_changes(1)
    assert (added.uid, added.pod.cpu_ids, added.pod.containers[0].cpu_ids) == (spare.uid, [2, 3, 4, 5], [2, 3])
    assert (free(agent), holders(agent, "cpu:4")) == (([6, 7], 2), [("spare", "")])
    verdicts = [fit(agent, *needs) for needs in ((2, 2), (3, 1), (1, 3))]
    assert verdicts == [pb.FitResponse.ADMITTED, pb.FitResponse.REJECTED, pb.FitResponse.REJECTED]


def test_a_pods_shared_pool_is_counted_once_and_is_no_containers_own(node, start):
    node.run(POOL)
    node.enforce(POOL)
    agent = start(metrics_address=ANY_PORT, drift_grace="1ms")
    served, scrape = agent.get("pool"), Scrape(agent)
    assert (served.cpu_ids, served.memory[0].size_bytes) == ([2, 3, 4, 5], 5 * GIB)
    assert [(c.cpu_ids, len(c.memory)) for c in served.containers] == [([2, 3], 1), ([], 1), ([], 0), ([], 0)]
    assert {each.alignment.verdict for each in (served, *served.containers)} == {pb.Alignment.ALIGNED}
    assert (free(agent), holders(agent, "cpu:2")) == (([6, 7], 2), [("pool", ""), ("pool", "pinned")])
    assert [resources(ask(agent), 0)[name][2] for name in ("cpu", "memory")] == [2, 2 * GIB]
    assert scrape.by("cpuset_info", "container", "cpus").keys() == {("", "2-5"), ("pinned", "2-3")}
    assert scrape.by("pinned_memory_bytes", "container") == {"": 5 * GIB}

    agent.read_kubelet(times=2)
    assert not any(each.HasField("drift") for each in agent.get("pool").containers)
    node.enforce(replace(POOL, containers=(container("a", cpus=[3, 4, 5], memory=memory(1, node=1)),)))
    drift = pb.Drift(extra_cpu_ids=[3], memory_nodes_differ=True)
    wait_for(lambda: agent.get("pool").containers[2].drift == drift, lambda: agent.get("pool"))
    assert "but is pinned to NUMA 0" in run_command("check", "--socket", agent.socket).stdout


def test_the_fingerprint_goes_by_the_containers_as_the_schedulers_does(node, start):
    node.run(replace(pod("lone"), cpu_ids=(6, 7), memory=memory(1)))
    node.run(POOL)
    assert attributes(ask(start(fingerprint_method="with-exclusive-resources")))[FINGERPRINT] == fingerprint_of(POOL)


def test_they_are_held_from_before_the_pod_has_a_cgroup(node, start):
    agent = start(admission_timeout="1h")
    node.list(spare := replace(pod("spare", PINNED), cpu_ids=(2, 3, 4, 5), memory=memory(5)))
    node.checkpoint(spare)
    wait_for(lambda: free(agent) == ([6, 7], 2), lambda: free(agent))
    assert not agent.uids()


def test_what_a_rejected_pod_leaves_in_pod_entries_is_free(node, start):
    state = json.loads((path := node.kubelet_root / "memory_manager_state").read_text())
    blocks = [{"numaAffinity": [0], "type": "memory", "size": GIB}]
    put(path, json.dumps(state | {"podEntries": {"rejected": {"memoryBlocks": blocks}}}))
    assert free(start()) == ([2, 3, 4, 5, 6, 7], 7)


def test_neither_a_restart_nor_bad_checkpoints_nor_the_pods_end_changes_the_assignment(node, start):
    node.run(POOL)
    agent = start()
    mirror = agent.watch()
    for name in ("allocated_pods_state", "cpu_manager_state", "memory_manager_state"):
        put(node.kubelet_root / name, "{")
        agent.wait_for_problem(name)
    restart(node.kubelet)
    agent.wait_until_stale()
    node.list(POOL)
    agent.wait_until_stale(False)
    assert agent.uids(consistent=True) == uids(POOL)

    # The checkpoints can be read after a pod's end, and kubelet's reply before it.
    node.empty_checkpoints()
    agent.read_kubelet(times=4)
    node.delete(POOL)
    mirror.wait(lambda: not mirror.uids())
    assert [line for line in mirror.story() if line != "MODIFIED pool"] == ["DELETED pool POD_ENDED"]
    assert free(agent) == ([2, 3, 4, 5, 6, 7], 7)
