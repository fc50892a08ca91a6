"""Machines with many NUMA nodes or uneven cores, and the CPU manager's options."""

from dataclasses import replace

import pytest

from podresources_agent.fit.cpu_layout import CpuLayout
from podresources_agent.fit.cpu_picking import ACROSS_CORES, ACROSS_NODES, BY_CACHE, BY_SOCKET, FULL_CORES, CpuPicker
from podresources_agent.model.policies import TOPOLOGY_POLICIES
from podresources_agent.model.topology import CpuGroup
from tests.fit.machines import GPU, ask, devices, doubt, node, places, rejection, spec, superchip, topology, wants

MANY = (("max-allowable-numa-nodes", "64"),)


def options(*names):
    return {"cpu_manager_options": tuple((name, "true") for name in names)}


def gb200(gpus=(0, 0, 1, 1), **fields):
    return node(superchip(2), devices(*gpus), topology_manager_options=MANY, **fields)


@pytest.mark.parametrize("policy", TOPOLOGY_POLICIES[1:])
@pytest.mark.parametrize("scope", ["container", "pod"])
def test_nodes_without_cpus_or_devices_do_not_make_the_search_too_large(policy, scope):
    assert places(ask(gb200(), spec(wants(8, "1Gi", gpu=2)), policy, scope)) == "a:1"
    assert places(ask(gb200(memory_manager_policy="None"), spec(wants(gpu=1)), policy, scope)) == "a:0"
    assert places(ask(node(superchip(1), devices(0)), spec(wants(4, "1Gi", gpu=1)), policy, scope)) == "a:0"


def test_many_nodes_are_spanned_and_explained_like_few():
    assert places(ask(gb200(), spec(wants(12, "6Gi", gpu=3)), "restricted")) == "a:01"
    assert places(ask(gb200(), spec(wants(2, "15Gi", gpu=1)), "best-effort")) == "a:0123"
    assert places(ask(gb200(memory=[(3, (0,)), (3, (1,))]), spec(wants(memory="2Gi")))) == "a:2"
    assert rejection(ask(gb200(gpus=(0, 0)), spec(wants(8, gpu=1)))).endswith(
        f"NUMA 0 has the {GPU} but 7 of the 8 CPUs; NUMA 1 has the CPUs but no {GPU}"
    )
    assert "on one NUMA node" in rejection(ask(gb200(gpus=(2, 10, 18, 26)), spec(wants(2, gpu=1))))
    assert "no free memory" not in rejection(ask(gb200(), spec(wants(memory="1Ti"))), "UnexpectedAdmissionError")


def test_many_nodes_with_cpus():
    assert places(ask(node(topology(16)), spec(wants(19, "17Gi")), "restricted")) == "a:01234"


def test_what_kubelet_cannot_do_with_many_nodes_is_noted():
    def notes(machine, policy):
        return " ".join(ask(machine, spec(wants(2, gpu=1)), policy).notes)

    assert "To pin the pod's memory, kubelet 1.36 or older tries every combination" in notes(gb200(), "none")
    assert "To align a device, an older kubelet" in notes(gb200(), "restricted")
    assert "max-allowable-numa-nodes is 34 or more" in notes(gb200(topology_manager_policy="none"), "restricted")
    assert "every set" not in notes(gb200(memory_manager_policy="None"), "none")


def test_distribute_cpus_across_numa():
    def cpu_nodes(count, *names):
        return places(
            ask(node(topology(4), memory_manager_policy="None", **options(*names)), spec(wants(count)), "none")
        )

    assert (cpu_nodes(6), cpu_nodes(6, ACROSS_NODES)) == ("a:01", "a:12")
    picker = CpuPicker(CpuLayout(topology(2, 8)), frozenset([ACROSS_NODES]))
    assert sorted(picker.pick(frozenset(range(16)), 10)) == [0, 1, 2, 3, 4, 8, 9, 10, 11, 12]
    in_cores = replace(picker, options=picker.options | {FULL_CORES})
    assert sorted(in_cores.pick(frozenset(range(16)), 10)) == [0, 1, 2, 3, 4, 5, 8, 9, 10, 11]
    eight = node(topology(8), memory_manager_policy="None", **options(ACROSS_NODES))
    assert "erratically" in doubt(ask(eight, spec(wants(16)), "none"))


def test_align_by_socket_prefers_any_nodes_of_one_socket():
    pod = spec(wants(2, "5Gi"))
    assert "each must use as few NUMA nodes as it can" in rejection(ask(node(topology(4)), pod, "restricted"))
    assert places(ask(node(topology(4), **options(BY_SOCKET)), pod, "restricted")) == "a:01"


def test_distribute_cpus_across_cores_goes_by_the_numbers_of_the_threads():
    layout = replace(topology(), cores=tuple(CpuGroup(n, (cpu, cpu + 2)) for n, cpu in enumerate((0, 1, 4, 5))))
    free = frozenset(range(4, 8))
    assert CpuPicker(CpuLayout(layout)).pick(free, 2) == {4, 6}
    assert CpuPicker(CpuLayout(layout), frozenset([ACROSS_CORES])).pick(free, 2) == {4, 5}


def test_from_1_38_threads_are_spread_by_their_cores():
    old = CpuPicker(CpuLayout(topology(2, 8)), frozenset([ACROSS_CORES]))
    new, free = replace(old, spreads_by_core=True), frozenset(range(8, 16))
    assert (old.pick(free, 4), new.pick(free, 4)) == ({8, 9, 10, 11}, {8, 10, 12, 14})
    assert new.pick(free, 5) == {8, 9, 10, 12, 14}
    # A core that is half taken comes first.
    assert new.pick(free - {14}, 2) == {15, 8}
    # The cores of a socket may be on several nodes.
    machine = node(topology(4), memory_manager_policy="None", **options(ACROSS_CORES))
    assert places(ask(machine, spec(wants(3)), "none")) == "a:01?"


def test_from_1_38_cpus_are_spread_over_all_the_chosen_nodes():
    layout, free = CpuLayout(topology(4, 8)), frozenset(range(32))
    old = CpuPicker(layout, frozenset([ACROSS_NODES]))
    new = replace(old, spreads_over_affinity=True)

    def shares(picker, count, width):
        return sorted(layout.numa.count(picker.pick(free, count, width)).values())

    assert (shares(old, 12, 4), shares(new, 12, 4)) == ([6, 6], [3, 3, 3, 3])
    assert shares(new, 12, 1) == shares(new, 12, 0) == [6, 6]
    # With too few CPUs for every node to give one, the choice counts for nothing.
    assert shares(new, 3, 4) == [3]


def test_from_1_38_four_nodes_out_of_more_are_chosen_steadily():
    layout = CpuLayout(topology(8))
    picker = CpuPicker(layout, frozenset([ACROSS_NODES]), spreads_over_affinity=True)
    assert picker.pick(frozenset(range(32)), 16) == set(range(16))


def test_a_pod_that_only_some_versions_spread_is_admitted_with_nodes_left_open():
    machine = node(topology(2, 8), devices(0, 1), memory_manager_policy="None", **options(ACROSS_NODES))
    cpus = ask(machine, spec(wants(2, gpu=2)), "best-effort").containers[0].resources[0]
    assert (cpus.resource, cpus.nodes.certain.bit_count(), cpus.nodes.possible) == ("cpu", 1, 0b11)


def test_from_1_37_spread_cpus_keep_to_one_socket_even_if_unevenly():
    layout = CpuLayout(topology(4, 8))
    old = CpuPicker(layout, frozenset([ACROSS_NODES, BY_SOCKET]))
    free = frozenset([*range(8), *range(8, 12), *range(16, 24)])
    assert layout.numa.count(old.pick(free, 12)) == {0: 6, 2: 6}
    assert layout.numa.count(replace(old, spreads_within_socket=True).pick(free, 12)) == {0: 8, 1: 4}


def test_from_1_38_a_pod_asks_for_the_hugepages_that_only_an_init_container_wants():
    pod = spec(wants(1), init=[wants(1, huge="2Gi")])
    assert "kubelet's version" in doubt(ask(node(), pod, "single-numa-node", "pod"))


def test_prefer_align_cpus_by_uncorecache():
    caches = tuple(CpuGroup(n, tuple(range(4 * n, 4 * n + 4))) for n in range(4))
    layout, free = CpuLayout(replace(topology(2, 8), last_level_caches=caches)), frozenset(range(2, 8))
    picker = CpuPicker(layout, frozenset([BY_CACHE]))
    assert (CpuPicker(layout).pick(free, 4), picker.pick(free, 4)) == ({2, 3, 4, 5}, {4, 5, 6, 7})
    assert picker.pick(free, 3) == {4, 5, 6}
    assert replace(picker, splits_cores_in_caches=False).pick(free, 3) == {2, 3, 4}


def test_on_a_hybrid_cpu_kubelet_counts_one_thread_for_each_core():
    cores = tuple(CpuGroup(cpus[0], cpus) for cpus in [(0, 1), (2, 3), (4,), (5,), (6,), (7,)])
    hybrid = replace(topology(), cores=cores)
    assert places(ask(node(hybrid, **options(FULL_CORES)), spec(wants(1)))) == "a:0"
    # So it takes the first core for unused, though only one thread is free.
    assert "reserved or held (0)" in ask(node(hybrid), spec(wants(2))).notes[0]
