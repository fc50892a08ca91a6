"""One test for each of kubelet's rules, and for each thing that must not be guessed."""

from dataclasses import replace

import pytest

from podresources_agent.fit.cpu_layout import CpuLayout
from podresources_agent.fit.cpu_picking import CpuPicker
from podresources_agent.model.evidence import Checkpoints
from tests.fit.machines import (
    GI,
    GPU,
    READABLE,
    TWO_EACH,
    ask,
    devices,
    doubt,
    node,
    places,
    rejection,
    sidecar,
    spec,
    topology,
    wants,
)

CLOSEST = (("prefer-closest-numa-nodes", "true"),)
FULL_CORES = (("full-pcpus-only", "true"),)


def test_a_conflict_says_what_each_node_has_and_lacks():
    prediction = ask(node(held=[1, 2, *TWO_EACH[2:]]), spec(wants(4, gpu=2)))
    assert rejection(prediction) == (
        "container a wants 4 CPUs and 2 example.com/gpu on one NUMA node: "
        "NUMA 0 has the example.com/gpu but 1 of the 4 CPUs; NUMA 1 has the CPUs but no example.com/gpu"
    )
    assert prediction.conflicting_resources == ("cpu", GPU)
    assert prediction.notes == ()


def test_a_plain_shortage_is_called_so():
    assert rejection(ask(node(), spec(wants(gpu=5)))).endswith("but the whole machine has 4 free")
    for policy in ("none", "best-effort"):
        prediction = ask(node(), spec(wants(8)), policy)
        assert rejection(prediction, "UnexpectedAdmissionError").endswith("8 CPUs, but the whole machine has 7 free")


def test_containers_take_their_turns_under_container_scope_and_share_a_node_under_pod_scope():
    pod = spec(wants(gpu=2), wants(gpu=1))
    assert places(ask(node(), pod)) == "a:0 b:1"
    assert rejection(ask(node(), pod, scope="pod")).startswith(f"the pod wants 3 {GPU} on one NUMA node")
    assert places(ask(node(), spec(wants(2), wants(2)), scope="pod")) == "a:1 b:1"


def test_an_earlier_container_can_take_the_only_place_of_a_later_one():
    machine = node(held=TWO_EACH[2:])
    assert places(ask(machine, spec(wants(2, gpu=1), wants(2)))) == "a:0 b:1"
    assert rejection(ask(machine, spec(wants(2), wants(2, gpu=1)))).endswith("(after placing a)")


@pytest.mark.parametrize(
    ("init", "expected"),
    [
        ([wants(3)], "i:0 a:0"),
        ([wants(4)], "i:1 a:1"),
        ([sidecar(cpu=3)], "i:1 a:1"),
        ([wants(3), sidecar(cpu=1)], "i:0 j:0 a:0"),
        ([sidecar(cpu=1), wants(3)], "i:1 j:1 a:1"),
        ([sidecar(cpu="900m"), wants(3)], "i:0 j:0 a:0"),
    ],
)
def test_pod_scope_places_the_most_that_is_needed_at_any_time(init, expected):
    assert places(ask(node(), spec(wants(1), init=init), scope="pod")) == expected


def test_a_container_must_take_over_what_an_init_container_had():
    assert places(ask(node(), spec(wants(3, gpu=2), init=[wants(3, gpu=2)]))) == "i:0 a:0"
    assert "NUMA 1 will not do, since it must take over" in rejection(ask(node(), spec(wants(4), init=[wants(1)])))
    assert f"take over an init container's {GPU}" in rejection(ask(node(), spec(wants(4, gpu=1), init=[wants(gpu=1)])))
    assert places(ask(node(), spec(wants(4), init=[sidecar(cpu=1)]))) == "i:0 a:1"
    assert places(ask(node(), spec(wants(memory="3Gi"), init=[wants(memory="3Gi")]))) == "i:0 a:0"


def test_restricted_spans_nodes_only_if_every_resource_must():
    assert places(ask(node(), spec(wants(5, "5Gi", gpu=3)), "restricted")) == "a:01"
    assert "5 CPUs on 2 NUMA nodes and 1Mi memory on one" in rejection(ask(node(), spec(wants(5)), "restricted"))
    assert "NUMA 1 has 3 of the 4 CPUs" in rejection(ask(node(held=[4]), spec(wants(4)), "restricted"))


def test_a_limit_of_zero_devices_takes_part():
    pod = spec(wants(5, "5Gi", gpu=0))
    assert GPU in rejection(ask(node(), pod, "restricted"))
    assert places(ask(node(gpus=()), pod, "restricted")) == "a:01"


def test_best_effort_admits_what_is_not_aligned_and_says_so():
    prediction = ask(node(held=TWO_EACH[2:]), spec(wants(4, gpu=1)), "best-effort")
    assert places(prediction) == "a:01"
    assert prediction.notes[0].startswith("The pod is admitted without being aligned, since container a wants 4 CPUs")


def test_only_guaranteed_pods_with_whole_cpus_have_them_pinned():
    burstable = {"resources": {"requests": {"cpu": 4}, "limits": {"cpu": 5, "memory": "1Gi"}}}
    prediction = ask(node(), spec(burstable, wants(7, gpu=1)))
    assert [[fit.resource for fit in each.resources] for each in prediction.containers] == [[], [GPU]]
    assert "not Guaranteed" in prediction.notes[0]
    assert places(ask(node(), spec(wants("4500m")))) == "a:0"
    assert places(ask(node(cpu_manager_policy="none", memory_manager_policy="None"), spec(wants(7, "7Gi")))) == "a:"


def test_memory_and_hugepages_come_from_the_same_nodes():
    assert places(ask(node(memory=[(3, (0,))]), spec(wants(memory="2Gi", huge="1Gi")))) == "a:1"
    prediction = ask(node(memory=[(3, (0,))]), spec(wants(memory="2Gi", huge="1Gi"), wants(memory="2Gi", huge="1Gi")))
    assert "NUMA 1 has the memory but no free hugepages-1Gi" in rejection(prediction, "UnexpectedAdmissionError")


def test_memory_on_one_node_and_memory_across_nodes_do_not_mix():
    prediction = ask(node(memory=[(1, (0,))]), spec(wants(memory="5Gi")), "best-effort")
    assert "already pinned to NUMA 0 alone" in rejection(prediction, "UnexpectedAdmissionError")
    split = replace(READABLE, reserved_memory={("memory", 0): 4 * GI, ("memory", 1): GI})
    spanning = node(memory=[(5, (0, 1))], checkpoints=split)
    assert "pinned across NUMA 0-1" in rejection(ask(spanning, spec(wants())))
    assert places(ask(spanning, spec(wants()), "best-effort")) == "a:01"
    assert "memory spans NUMA nodes" in doubt(ask(node(memory=[(5, (0, 1))]), spec(wants())))


def test_a_node_stays_bound_to_the_set_of_its_latest_block():
    split = replace(READABLE, reserved_memory={("memory", 0): GI}, memory_cells={0: (0,), 1: (0, 1)})
    prediction = ask(node(memory=[(1, (0, 1))], checkpoints=split), spec(wants(memory="6Gi")), "best-effort")
    assert "pinned to NUMA 0 alone" in rejection(prediction, "UnexpectedAdmissionError")


def test_older_kubelets_mix_memory_when_no_hint_fits():
    held, pod = [(3, (0,)), (3, (1,))], spec(wants(memory="1.5Gi"))
    assert "already pinned" in rejection(ask(node(memory=held), pod, "restricted"), "UnexpectedAdmissionError")
    unknown_version = node(memory=held, checkpoints=replace(READABLE, admitted={}))
    assert "depends on kubelet's version" in doubt(ask(unknown_version, pod, "restricted"))


def test_later_kubelets_make_no_hints_for_nodes_without_the_device():
    assert "depends on kubelet's version" in doubt(ask(node(gpus=devices(0, 0)), spec(wants(4, gpu=0))))


def test_a_plugin_without_a_healthy_device_refuses_even_a_limit_of_zero():
    registered, pod = replace(READABLE, device_resources=frozenset([GPU])), spec(wants(gpu=0))
    assert "none is healthy" in rejection(ask(node(gpus=(), checkpoints=registered), pod), "")
    assert places(ask(node(gpus=(), withdrawn=devices(0)), pod)) == "a:0"


def test_amounts_in_an_explanation_add_up():
    assert "has 1 free, besides 2 on no known NUMA node" in rejection(
        ask(node(gpus=devices(0, (), ())), spec(wants(gpu=2)))
    )
    assert "NUMA 0 has 4096Mi of the 4101Mi memory" in rejection(ask(node(), spec(wants(memory="4.3G"))))
    prediction = ask(node(cpu_manager_options=FULL_CORES), spec(wants(2), wants(1)))
    assert rejection(prediction, "SMTAlignmentError").endswith("whole cores of 2 CPUs")


def test_kubelet_cannot_pin_a_fraction_of_a_byte():
    assert "whole number of bytes" in rejection(ask(node(), spec(wants(memory="1.1Gi"))), "UnexpectedAdmissionError")
    assert places(ask(node(), spec(wants(memory="1.5Gi")))) == "a:0"


def test_full_pcpus_only():
    machine = node(cpu_manager_options=FULL_CORES)
    assert "whole cores of 2 CPUs" in rejection(ask(machine, spec(wants(3))), "SMTAlignmentError")
    assert places(ask(machine, spec(wants(2), wants(4)))) == "a:0 b:1"
    nearly_full = node(held=range(2, 8), cpu_manager_options=FULL_CORES)
    assert "finds 0 free" in rejection(ask(nearly_full, spec(wants(2)), "none"), "SMTAlignmentError")


def test_prefer_closest_numa_nodes():
    layout = topology(4, distance=lambda *pair: 11 if pair == (1, 3) else 20)
    pod = spec(wants(6, "5Gi"))
    assert places(ask(node(layout), pod, "restricted")) == "a:01"
    assert places(ask(node(layout, topology_manager_options=CLOSEST), pod, "restricted")) == "a:13"
    assert places(ask(node(layout, topology_manager_options=None), pod, "restricted")) == "a:0?13?"


@pytest.mark.parametrize(
    ("free", "count", "expected"),
    [
        (range(1, 8), 1, [1]),
        (range(1, 8), 2, [2, 3]),
        (range(1, 8), 5, [1, 4, 5, 6, 7]),
        ([1, 2, 3, 6, 7], 2, [6, 7]),
        ([1, 2, 3, 5], 2, [2, 3]),
        ([1, 2, 3, 5], 1, [5]),
    ],
)
def test_cpus_are_taken_in_whole_units_from_the_fullest_place(free, count, expected):
    assert sorted(CpuPicker(CpuLayout(topology())).pick(frozenset(free), count)) == expected


def test_a_device_on_two_nodes_suits_either():
    assert places(ask(node(gpus=devices((0, 1))), spec(wants(4, gpu=1)))) == "a:1"


def test_locality_that_only_sysfs_knows_plays_no_part():
    gpus = [device._replace(looked_up=True) for device in devices(0)]
    (container,) = ask(node(gpus=gpus), spec(wants(4, gpu=1))).containers
    assert {fit.resource: fit.nodes.possible for fit in container.resources} == {"cpu": 2, "memory": 2, GPU: 0}


def test_nodes_that_are_left_to_chance_are_marked():
    assert places(ask(node(), spec(wants(memory=None, gpu=1)), "none")) == "a:0?1?"
    three_and_one = spec(wants(memory=None, gpu=3), wants(memory=None, gpu=1))
    for scope in ("container", "pod"):
        assert places(ask(node(), three_and_one, "restricted", scope)) == "a:01 b:0?1?"


def test_a_verdict_that_is_left_to_chance_is_not_given():
    pod = spec(wants(memory="1Mi", gpu=3), wants(4, gpu=1))
    assert "happens to pick" in doubt(ask(node(memory_manager_policy="None"), pod, "restricted"))


def test_a_withdrawn_device_may_still_count():
    """If it is only unhealthy, two would fit on one node, so kubelet will not take them from two."""
    pod = spec(wants(memory=None, gpu=2))
    prediction = ask(node(gpus=devices(0, 1)), pod, "restricted")
    assert places(prediction) == "a:01"
    assert any("unhealthy" in note for note in prediction.notes)
    assert "unhealthy" in doubt(ask(node(gpus=devices(0, 1), withdrawn=devices(0)), pod, "restricted"))


@pytest.mark.parametrize(
    ("machine", "words"),
    [
        (node(stale=True), "down or restarting"),
        (node(is_stale=True), "not yet read its policies from /configz"),
        (node(cpu_manager_options=None), "options are unknown"),
        (node(cpu_manager_policy=None), "no allocatable CPUs"),
        (node(memory_manager_policy=None), "no allocatable memory"),
        (node(cpu_manager_options=(("align-by-socket", "true"),)), "refuses align-by-socket under single-numa-node"),
        (node(topology_manager_options=(("from-the-future", "1"),)), "Manager's option from-the-future"),
        (node(cpu_manager_options=(("full-pcpus-only", "yes"),)), "'yes', which is neither true nor false"),
        (node(topology_manager_options=(("prefer-closest-numa-nodes", "tRUE"),)), "neither true nor false"),
        (node(checkpoints=Checkpoints()), "checkpoints cannot be read"),
        (node(checkpoints=replace(READABLE, has_memory=False)), "checkpoints cannot be read"),
        (node(replace(topology(), numa_nodes=())), "NUMA nodes are unknown"),
        (node(replace(topology(), cores=())), "core of every CPU"),
        (node(reserved_cpu_ids=(0, 8)), "not those that kubelet started with"),
        (node(gpus=devices(5)), "node that does not exist"),
        (node(gpus=()), f"no device of {GPU}"),
    ],
)
def test_what_is_unknown_is_not_guessed(machine, words):
    assert words in doubt(ask(machine, spec(wants(1, gpu=1))))


def test_an_unknown_does_not_matter_to_a_pod_that_it_cannot_affect():
    assert places(ask(node(topology_manager_policy=None, checkpoints=Checkpoints()), spec({}))) == "a:"
    assert places(ask(node(cpu_manager_options=(("align-by-socket", "true"),)), spec(wants(gpu=1)))) == "a:0"
    assert places(ask(node(cpu_manager_options=(("align-by-socket", "false"),)), spec(wants(1)))) == "a:0"
    assert places(ask(node(topology_manager_scope=None), spec(wants(1)), "none")) == "a:0"


def test_a_pod_with_claims_is_judged_on_everything_else():
    def with_claim(cpu):
        container = wants(cpu, limits={"deviceclass.resource.kubernetes.io/nic": 1})
        container["resources"]["claims"] = [{"name": "gpu"}]
        return {**spec(container), "resourceClaims": [{"name": "gpu"}, {"name": "network"}]}

    prediction = ask(node(), with_claim(4))
    assert places(prediction) == "a:1"
    assert prediction.notes[0].startswith(
        "The scheduler picks the DRA devices for claim gpu, claim network, deviceclass.resource.kubernetes.io/nic."
    )
    assert "5 CPUs" in rejection(ask(node(), with_claim(5)))


def test_a_resource_without_a_plugin_casts_doubt_on_admission_but_not_on_rejection():
    assert "or DRA serves it" in doubt(ask(node(), spec(wants(1, limits={"example.com/tpu": 1}))))
    assert "5 CPUs" in rejection(ask(node(), spec(wants(5, limits={"example.com/tpu": 1}))))


def test_dra_may_serve_a_resource_whose_plugin_has_gone():
    registered = replace(READABLE, device_resources=frozenset([GPU]))
    prediction = ask(node(gpus=(), checkpoints=registered), spec(wants(gpu=1)))
    assert "none is healthy" in rejection(prediction, "")
    assert "DRA has not just taken over" in prediction.notes[0]


def test_eight_nodes_are_searched_and_a_larger_search_is_refused():
    big = node(topology(8, 32), devices(*list(range(8)) * 8))
    assert places(ask(big, spec(wants(40, "5Gi", gpu=16), wants(2, gpu=1)), "restricted")) == "a:01 b:2"
    many = spec(*[wants(memory=None, gpu=25)] * 2)
    assert places(ask(big, many, "none")) == " ".join(f"{name}:0?1?2?3?4?5?6?7?" for name in "ab")
    crowd = spec(wants(200, gpu=20), wants(40, gpu=20))
    assert "too large" in doubt(ask(big, crowd, "best-effort"))
