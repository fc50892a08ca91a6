"""What the kernel enforces, and drift."""

import shutil
from dataclasses import replace

import pytest

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.model.details import Enforced
from podresources_agent.model.pods import Memory
from podresources_agent.simulator.cgroups import container_id
from podresources_agent.simulator.files import put
from podresources_agent.simulator.sysfs import two_socket_machine
from tests.support.cgroups import CgroupLayout
from tests.support.pods import container, pod
from tests.support.waiting import wait_for

PINNED = pod("pinned", cpus=[2, 3], memory=[Memory("memory", 1 << 26, (0,))])


@pytest.fixture
def node(node):
    node.install(two_socket_machine())
    return node


def running(node, *pods, **changes):
    for each in pods:
        node.run(each)
    for each in pods:
        node.enforce(each, **changes)


def main(agent, name):
    return agent.get(name).containers[0]


def limits(enforced):
    return [getattr(enforced, n) if enforced.HasField(n) else None for n in ("cpu_limit_millis", "memory_limit_bytes")]


@pytest.mark.parametrize(
    "layout", [CgroupLayout(2, "systemd"), CgroupLayout(1, "cgroupfs"), CgroupLayout(1, "systemd", ("kubelet",))]
)
def test_cpusets_and_limits_under_either_version(make_node, start, layout):
    node = make_node(layout)
    node.install(two_socket_machine())
    running(node, PINNED)
    running(node, pod("shared"), cpu_limit_millis=500, memory_limit_bytes=1 << 26)
    agent = start()
    pinned, shared = main(agent, "pinned").enforced, main(agent, "shared").enforced
    assert (pinned.cpu_ids, pinned.shared_pool, pinned.memory_nodes, limits(pinned)) == (
        [2, 3],
        False,
        [0],
        [None, None],
    )
    assert (shared.cpu_ids, shared.shared_pool, shared.memory_nodes, limits(shared)) == (
        [],
        True,
        [0, 1],
        [500, 1 << 26],
    )


@pytest.mark.parametrize("name", ["{}", "crio-{}.scope", "crio-{}", "docker-{}.scope", "crio-{}.scope/container"])
def test_every_runtimes_cgroup_and_never_the_sandbox_or_conmon(node, start, name):
    running(node, PINNED)
    directory, identifier = node.cgroups.pod_path(PINNED), container_id(PINNED, "main")
    shutil.rmtree(node.cgroups.container_path(PINNED, "main"))
    for decoy in (node.cgroups.container_path(PINNED, "the sandbox"), directory / f"crio-conmon-{identifier}.scope"):
        node.cgroups.enforce(decoy, Enforced((7,), memory_nodes=(1,)))
    scope = directory / name.format(identifier).removesuffix("/container")
    node.cgroups.enforce(scope, Enforced(tuple(range(8)), memory_nodes=(0,), cpu_limit_millis=2000))
    node.cgroups.enforce(
        directory / name.format(identifier), Enforced((2, 3), memory_nodes=(0,), memory_limit_bytes=4096)
    )
    enforced = main(start(), "pinned").enforced
    assert (enforced.cpu_ids, limits(enforced)) == ([2, 3], [2000 if name.endswith("/container") else None, 4096])


def test_a_link_whose_name_was_cut_short_still_finds_the_cgroup(node, start):
    long = pod("p" * 200, cpus=[2])
    running(node, long)
    assert main(start(), long.name).enforced.cpu_ids == [2]


def test_a_restarted_container_is_followed_by_file_events_alone(node, start):
    running(node, PINNED, memory_limit_bytes=4096)
    agent = start(poll_interval="1h")
    mirror = agent.watch()
    node.enforce(PINNED, restart_count=1, memory_limit_bytes=8192)
    wait_for(lambda: main(agent, "pinned").enforced.memory_limit_bytes == 8192)
    (node.cgroups.container_path(PINNED, "main", 1) / "memory.max").write_text("16384\n")
    wait_for(lambda: main(agent, "pinned").enforced.memory_limit_bytes == 16384)
    node.cgroups.stop_containers(PINNED)
    wait_for(lambda: not main(agent, "pinned").HasField("enforced"))
    assert set(agent.settled_story(mirror)) == {"MODIFIED pinned"}


@pytest.mark.parametrize("content", [None, "", "fast\n", "1 0\n"])
def test_a_bad_file_costs_only_its_field_and_is_named(node, start, content):
    running(node, PINNED, memory_limit_bytes=4096)
    path = node.cgroups.container_path(PINNED, "main") / "cpu.max"
    path.unlink() if content is None else path.write_text(content)
    agent = start()
    enforced = main(agent, "pinned").enforced
    assert (enforced.cpu_ids, limits(enforced)) == ([2, 3], [None, 4096])
    assert "cpu_limit_millis" in enforced.unknown_fields
    assert str(path) in agent.problems()["container-cgroups"]


def test_both_are_shown_at_once_and_drift_only_after_the_grace(node, start):
    node.install(two_socket_machine(cores_per_socket=38))
    everything_shared = (*range(2, 76), *range(78, 152))
    running(node, pod("a", cpus=[10, 86]), cpu_ids=everything_shared)
    patient = start(drift_grace="1h")
    patient.read_kubelet(times=3)
    shown = main(patient, "a")
    assert (shown.cpu_ids, tuple(shown.enforced.cpu_ids), shown.HasField("drift")) == (
        [10, 86],
        everything_shared,
        False,
    )
    patient.stop()

    agent = start(drift_grace="100ms", poll_interval="1h")
    wait_for(lambda: main(agent, "a").HasField("drift"))
    assert set(main(agent, "a").drift.extra_cpu_ids) == set(everything_shared) - {10, 86}


@pytest.mark.parametrize(
    ("name", "change", "drift"),
    [
        ("pinned", {"cpu_ids": (3, 4)}, pb.Drift(extra_cpu_ids=[4], missing_cpu_ids=[2])),
        ("pinned", {"memory_nodes": (0, 1)}, pb.Drift(memory_nodes_differ=True)),
        ("shared", {"cpu_ids": (0, 2)}, pb.Drift(extra_cpu_ids=[2])),
        ("pod-level", {"cpu_ids": (5, 6, 7)}, pb.Drift(extra_cpu_ids=[5])),
    ],
)
@pytest.mark.parametrize("file_events", [True, False])
def test_drift_is_raised_and_clears(node, start, name, change, drift, file_events):
    pods = {each.name: each for each in (PINNED, pod("shared"), replace(pod("pod-level"), cpu_ids=(6, 7)))}
    running(node, *pods.values())
    agent = start(drift_grace="100ms", file_events=file_events)
    before, mirror = main(agent, name), agent.watch()
    node.enforce(pods[name], **change)
    wait_for(lambda: main(agent, name).drift == drift)
    node.enforce(pods[name])
    wait_for(lambda: main(agent, name) == before)
    assert set(agent.settled_story(mirror)) == {f"MODIFIED {name}"}


def test_a_shared_container_that_left_the_pool_shows_its_cpus_without_drift(node, start):
    running(node, pod("narrow"), cpu_ids=(0,))
    agent = start(drift_grace="100ms")
    wait_for(lambda: not main(agent, "narrow").enforced.shared_pool)
    assert (main(agent, "narrow").enforced.cpu_ids, main(agent, "narrow").HasField("drift")) == ([0], False)


def test_a_change_of_the_pool_is_no_event_for_those_in_it(node, start):
    shared = [pod(f"shared-{number}", container("a"), container("b")) for number in range(10)]
    running(node, *shared)
    agent = start()
    mirror = agent.watch()
    node.run(PINNED)
    agent.read_kubelet(times=3)
    for each in shared:
        node.enforce(each)
    assert agent.settled_story(mirror) == ["ADDED pinned"]
    assert agent.allocatable().shared_cpu_ids == [0, 1, 4, 5, 6, 7]


def test_a_running_init_container_may_use_the_cpus_that_later_ones_reuse(node, start):
    init = container("init", cpus=[2, 3, 4])
    a = pod("a", cpus=[2, 3], unlisted=[init])
    node.run(a)
    node.enforce(replace(a, containers=(init,)))
    agent = start(drift_grace="1ms")
    agent.read_kubelet(times=3)
    (served,) = agent.get("a").unlisted_containers
    assert (served.cpu_ids, served.enforced.cpu_ids, served.HasField("drift")) == ([4], [2, 3, 4], False)


def test_a_pool_that_the_pods_cgroup_cuts_down_is_still_the_pool(node, start):
    shared = pod("shared")
    running(node, shared, cpu_ids=(2, 3, 4, 5, 6, 7))
    node.cgroups.enforce(node.cgroups.pod_path(shared), Enforced((2, 3, 4, 5, 6, 7), memory_nodes=(0, 1)))
    agent = start(drift_grace="1ms")
    agent.read_kubelet(times=3)
    assert main(agent, "shared").enforced.shared_pool


def test_drift_lasts_while_the_rest_of_the_cpuset_changes(node, start):
    shared = pod("shared")
    running(node, PINNED, shared)
    node.enforce(shared, cpu_ids=(2, 4))
    agent = start(drift_grace="200ms")
    wait_for(lambda: main(agent, "shared").HasField("drift"))
    mirror = agent.watch()
    node.enforce(shared, cpu_ids=(2, 5))
    changed = mirror.wait_for_changes(1)[0].pod.containers[0]
    assert (changed.enforced.cpu_ids, changed.drift.extra_cpu_ids) == ([2, 5], [2])


def test_an_oom_group_that_systemd_clears_counts_only_if_that_lasts(node, start):
    running(node, PINNED)
    path = node.cgroups.container_path(PINNED, "main") / "memory.oom.group"
    path.write_text("1\n")
    patient, impatient = start(), start(drift_grace="50ms", socket=node.root / "other.sock")
    mirror = patient.watch()
    put(path, "0\n")
    wait_for(lambda: not main(impatient, "pinned").enforced.oom_group)
    assert patient.settled_story(mirror) == []
