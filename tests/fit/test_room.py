"""Counting copies, stranded devices and remedies, in the model alone."""

import pytest

from podresources_agent.fit import remedy as remedy_module
from podresources_agent.fit.room import Room
from podresources_agent.fit.work import Allowance
from tests.fit.machines import GPU, TWO_EACH, Crowded, Resident, devices, finish, spec, topology, wants

# NUMA node 0 has CPUs 1 to 3, and NUMA node 1 has CPUs 4 to 7. Each has two GPUs and 4Gi.
TRAINER = spec(wants(2, gpu=1))


def span(room):
    return room.least, room.most


def stranded(room):
    return [(each.size, each.nodes, *each.short_resources) for each in room.stranded]


def test_copies_are_placed_one_after_another_and_the_rest_is_stranded():
    room = Crowded().room(TRAINER)
    assert (span(room), stranded(room)) == ((3, 3), [(1, 0b01, "cpu")])
    assert room.limit == "container a wants 2 CPUs, but the whole machine has 1 free"
    assert Crowded().room(TRAINER, wanted=2) == Room(2, 2)


def test_each_stranded_device_names_only_what_is_short_beside_it():
    node = Crowded(Resident("cpus", (1, 2, 3)), Resident("memory", memory=((4, (1,)),)))
    assert stranded(node.room(TRAINER)) == [(2, 0b01, "cpu"), (2, 0b10, "memory")]
    apart = Crowded(Resident("a", gpus=(TWO_EACH[0], TWO_EACH[2])))
    assert stranded(apart.room(spec(wants(gpu=2)))) == [(1, 0b01, GPU), (1, 0b10, GPU)]


def test_an_open_choice_of_device_gives_a_range():
    """The first copy takes either the GPU that only NUMA node 1 can use, or the one that both can."""
    node = Crowded(Resident("a", (3, 6, 7)), gpus=devices((0, 1), 0))
    room = node.room(TRAINER)
    assert (span(room), room.doubt) == ((1, 2), "it depends on which devices kubelet happens to pick")


def test_an_init_container_keeps_its_cpus_but_frees_its_memory_at_some_time():
    assert span(Crowded().room(spec(wants(1), init=[wants(3)]))) == (2, 2)
    room = Crowded().room(spec(wants(memory="1Gi"), init=[wants(memory="2500Mi")]))
    assert (span(room), room.doubt) == ((2, 3), "it depends on how soon init containers end and free their memory")


def test_an_unknown_policy_gives_the_range_over_all_policies():
    room = Crowded(Resident("a", (4,)), topology_manager_policy=None).room(spec(wants(2)))
    assert (span(room), "policy, which is unknown" in room.doubt) == ((2, 3), True)


@pytest.mark.parametrize(
    ("allocatable", "copies", "limit"),
    [
        ({"cpu": 4500}, 1, "the pod requests 2 CPUs, and the other pods' requests leave 1500m CPU"),
        ({"pods": 3}, 2, "the node allows 3 pods, and would already have that many"),
        ({GPU: 0}, 0, f"the pod requests 1 {GPU}, and the node has none"),
    ],
)
def test_the_totals_bound_the_count(allocatable, copies, limit):
    room = Crowded(Resident("shared", millis=1000), allocatable=allocatable).room(TRAINER)
    assert (span(room), room.limit) == ((copies, copies), limit)


def test_a_pod_that_pins_nothing_is_counted_by_its_requests_with_its_overhead():
    pod = spec({"resources": {"requests": {"cpu": "100m"}}}) | {"overhead": {"cpu": "150m"}}
    assert span(Crowded(allocatable={"cpu": 1_000_000}).room(pod, wanted=10**9)) == (4000, 4000)


def test_what_cannot_be_told_is_never_certain():
    assert span(Crowded(stale=True, allocatable={"cpu": 4000}).room(TRAINER)) == (0, 2)
    room = Crowded().room(spec(wants(3, limits={"example.com/tpu": 1})))
    assert (span(room), "no device of example.com/tpu" in room.doubt) == ((0, 2), True)


def test_a_count_that_runs_out_of_work_keeps_what_it_has():
    room = finish(Crowded().filling(spec(wants())).count(70, (), Allowance(50)))
    assert (0 < room.least < room.most == 70, "too large" in room.doubt) == (True, True)


def test_earlier_pods_take_their_room_first():
    assert span(Crowded().room(TRAINER, before=[(spec(wants(4)), 1)])) == (1, 1)
    assert span(Crowded().room(spec(wants(2)), before=[(spec(wants(gpu=2)), 3)])) == (0, 0)
    disk = spec(wants(limits={"ephemeral-storage": "2"}))
    assert span(Crowded(allocatable={"ephemeral-storage": 3}).room(TRAINER, before=[(disk, 2)])) == (0, 0)


def test_an_unhealthy_device_does_not_come_back():
    node = Crowded(Resident("a", gpus=TWO_EACH[:2]), gpus=TWO_EACH[1:])
    assert span(node.room(spec(wants(gpu=1)), without=["a"])) == (3, 3)


def test_a_remedy_clears_a_memory_group():
    node = Crowded(Resident("wide", memory=((1, (0, 1)),)), Resident("too", memory=((1, (0, 1)),)), Resident("c", (1,)))
    assert node.remedy(TRAINER, wanted=1)[:3] == (["too", "wide"], 1, False)


def test_a_remedy_passes_over_pods_of_the_node_and_prefers_those_with_a_controller():
    def remedy(first, second):
        node = Crowded(Resident("a", (1, 2), controller=first), Resident("b", (4, 5, 6), controller=second))
        return node.remedy(TRAINER, wanted=1)

    assert remedy("NO_CONTROLLER", "WORKLOAD").pods == remedy("THIS_NODE", "NO_CONTROLLER").pods == ["b"]
    assert remedy("WORKLOAD", "NO_CONTROLLER").pods == ["a"]
    none = remedy("THIS_NODE", "THIS_NODE")
    assert (none.pods, none.gave_up) == ([], False)
    assert none.explanation.startswith("even without all the pods that can be moved, container a wants 2 CPUs")


def many_small_pods():
    residents = (Resident(f"p{cpu:03}", (cpu,), millis=cpu) for cpu in range(1, 250))
    return Crowded(*residents, layout=topology(8, 32), gpus=devices(*range(8)), allocatable={"cpu": 255_000 + 31_000})


def test_the_fewest_of_250_pods_are_found_within_the_bound():
    remedy = many_small_pods().remedy(spec(wants(20, gpu=1)), wanted=1)
    # The last NUMA node has 6 free CPUs.
    assert (len(remedy.pods), remedy.gave_up, min(remedy.pods) >= "p224") == (14, False, True)


def test_a_search_that_gives_up_says_so_and_still_names_pods_that_would_do(monkeypatch):
    monkeypatch.setattr(remedy_module, "MAX_EXACT_WORK", 10)
    node, pod = many_small_pods(), spec(wants(20, gpu=1))
    remedy = node.remedy(pod, wanted=1)
    assert (remedy.gave_up, span(node.room(pod, 1, without=remedy.pods))) == (True, (1, 1))
    monkeypatch.setattr(remedy_module, "MAX_QUICK_WORK", 10)
    assert node.remedy(pod, wanted=1) == (
        [],
        0,
        True,
        "the search gave up before it found which pods would have to leave",
    )


def test_a_count_that_gave_up_is_no_proof_that_nothing_can_be_moved():
    node, pod = Crowded(Resident("a", (1,)), layout=topology(2, 32)), spec(wants(1, "64Mi"), init=[wants(1, "128Mi")])
    remedy = node.remedy(pod, wanted=60)
    assert ("too large" in node.room(pod, 60).doubt, remedy.gave_up, "even without" in remedy.explanation) == (
        True,
        True,
        False,
    )
