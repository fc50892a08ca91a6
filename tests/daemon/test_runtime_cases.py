"""What gVisor, CRI-O's mixed CPUs and NRI plugins do to cgroups is no drift, and real drift beside it still is."""

import pytest

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.model.capacity import Allocatable
from podresources_agent.model.details import Enforced
from podresources_agent.model.pods import Memory
from podresources_agent.simulator.cgroups import container_id
from podresources_agent.simulator.files import put
from podresources_agent.simulator.sysfs import two_socket_machine
from tests.support.cgroups import CgroupLayout
from tests.support.metrics import ANY_PORT, Scrape
from tests.support.pods import pod
from tests.support.waiting import wait_for

ALL_CPUS = tuple(range(8))
V1, V2 = CgroupLayout(1, "cgroupfs"), CgroupLayout(2, "systemd")


def main(agent, name):
    return agent.get(name).containers[0]


def run_witness(node):
    """Once this pod has drifted, the grace period is over for those that ran before it."""
    node.run(witness := pod("witness", cpus=[6]))
    node.enforce(witness, cpu_ids=ALL_CPUS)


def wait_for_witness(agent):
    wait_for(lambda: main(agent, "witness").HasField("drift"))


@pytest.mark.parametrize("layout", [V1, V2])
def test_34_a_cgroup_without_processes_enforces_nothing(make_node, start, cli, layout):
    def set_running(each, is_running):
        directory = node.cgroups.container_path(each, "main")
        if layout is V2:
            put(directory / "cgroup.events", f"populated {int(is_running)}\nfrozen 0\n")
        else:
            put(
                node.root / str(directory.relative_to(node.root)).replace("cpuset", "cpu") / "cpuacct.usage",
                f"{int(is_running) << 40}\n",
            )

    node = make_node(layout)
    node.install(two_socket_machine())
    pods = pod("pinned", cpus=[2, 3], memory=[Memory("memory", 1 << 26, (0,))]), pod("shared")
    for each in pods:
        node.run(each)
        node.enforce(each, cpu_ids=ALL_CPUS, memory_nodes=(0, 1))
        set_running(each, False)
    run_witness(node)
    agent = start(drift_grace="1ms", metrics_address=ANY_PORT)
    wait_for_witness(agent)
    for each in pods:
        assert not main(agent, each.name).HasField("enforced")
        assert not main(agent, each.name).HasField("drift")
    assert Scrape(agent).by("container_drifted", "pod") == {"witness": 1}
    assert cli("check", "pinned").exit_code == 3
    assert "container-cgroups" not in agent.problems()

    set_running(pods[0], True)
    wait_for(lambda: main(agent, "pinned").drift.memory_nodes_differ)


def run_in_crio(node, each, cpus, child=(), nested=""):
    node.run(each)
    node.enforce(each, cpu_ids=ALL_CPUS if nested else cpus)
    if node.cgroups.container_path(each, "main").suffix:
        scope = node.cgroups.pod_path(each) / f"crio-{container_id(each, 'main')}.scope"
    else:
        scope = node.cgroups.pod_path(each) / f"crio-{container_id(each, 'main')}"
    node.cgroups.container_path(each, "main").rename(scope)
    node.cgroups.enforce(scope / nested, Enforced(cpus, memory_nodes=(0, 1)))
    if child:
        node.cgroups.enforce(scope / nested / "cgroup-child", Enforced(child, memory_nodes=(0, 1)))


@pytest.mark.parametrize(
    ("layout", "cpus", "child", "nested", "drift"),
    [
        pytest.param(V2, (1, 2, 3), (2, 3), "", pb.Drift(), id="runc"),
        pytest.param(V2, (1,), (2, 3), "container", pb.Drift(), id="crun-without-load-balancing"),
        pytest.param(V2, (2, 3, 7), (2, 3), "", pb.Drift(), id="shared-cpu-that-is-not-reserved"),
        pytest.param(V1, (1, 2, 3), (), "", pb.Drift(), id="v1"),
        pytest.param(V2, (1, 2, 3, 6), (2, 3), "", pb.Drift(extra_cpu_ids=[6]), id="another-pods-cpu"),
        pytest.param(V2, (1, 2), (2,), "", pb.Drift(extra_cpu_ids=[1], missing_cpu_ids=[3]), id="missing-cpu"),
        pytest.param(V1, (1, 2, 3, 7), (), "", pb.Drift(extra_cpu_ids=[1, 7]), id="v1-free-cpu"),
        pytest.param(V1, (0, 1, 2, 3), (), "", pb.Drift(extra_cpu_ids=[0, 1]), id="v1-all-reserved-cpus"),
    ],
)
def test_34_crios_mixed_cpus(make_node, start, layout, cpus, child, nested, drift):
    node = make_node(layout)
    node.install(two_socket_machine())
    run_in_crio(node, pod("mixed", cpus=[2, 3]), cpus, child, nested)
    run_witness(node)
    agent = start(drift_grace="1ms")
    wait_for_witness(agent)
    mixed = main(agent, "mixed")
    assert (mixed.enforced.cpu_ids, mixed.drift) == (sorted({*cpus, *child}), drift)


def test_34_a_reserved_cpu_is_drift_under_another_runtime(node, start):
    node.install(two_socket_machine())
    node.run(a := pod("a", cpus=[2, 3]))
    node.enforce(a, cpu_ids=(1, 2, 3))
    agent = start(drift_grace="1ms")
    wait_for(lambda: main(agent, "a").drift.extra_cpu_ids == [1])


@pytest.mark.parametrize("policy", ["none", "static"])
def test_34_each_move_by_an_nri_plugin_is_one_event(node, start, policy):
    node.install(two_socket_machine())
    if policy == "none":
        node.kubelet.allocatable = Allocatable()
    node.run(a := pod("a"))
    node.enforce(a, cpu_ids=(4, 5))
    agent = start(cpu_manager_policy=policy, drift_grace="1h" if policy == "none" else "200ms")
    wait_for(lambda: main(agent, "a").enforced.cpu_ids == [4, 5])
    mirror, moves = agent.watch(), [(4, 5, 6), (6, 7), ALL_CPUS]
    for number, cpus in enumerate(moves, 1):
        node.enforce(a, cpu_ids=cpus)
        mirror.wait_for_changes(number)
    agent.settled_story(mirror)
    seen = [event.pod.containers[0] for event in mirror.changes()]
    assert [(each.enforced.cpu_ids, each.enforced.shared_pool, each.HasField("drift")) for each in seen] == [
        ([4, 5, 6], False, False),
        ([6, 7], False, False),
        ([], True, False),
    ]


def test_34_a_container_that_the_pool_comes_back_to_follows_it_again(node, start):
    node.install(two_socket_machine())
    node.run(a := pod("a"))
    node.enforce(a, cpu_ids=(4, 5))
    agent = start(drift_grace="500ms")
    wait_for(lambda: not main(agent, "a").enforced.shared_pool)
    node.enforce(a, cpu_ids=ALL_CPUS[:-1])
    wait_for(lambda: len(main(agent, "a").enforced.cpu_ids) == 7)
    node.run(pod("pinned", cpus=[7]))
    wait_for(lambda: main(agent, "a").enforced.shared_pool)
