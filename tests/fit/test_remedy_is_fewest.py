"""On small random nodes, the search's remedy is compared with every set of pods that could leave.

Each set is judged on a node that is built without those pods, so the comparison also covers how they are released.
"""

import os
from collections import Counter
from itertools import combinations
from random import Random

import pytest

from podresources_agent.model.policies import TOPOLOGY_POLICIES
from tests.fit.machines import Crowded, Resident, devices, sidecar, spec, topology, wants

SEEDS = int(os.environ.get("REMEDY_SEEDS", "100"))
WANTED = 6


def random_node(random):
    count, size = random.choice([(2, 4), (2, 6), (4, 2)])
    gpus = devices(*random.choices([*range(count), *range(count), (0, 1)], k=random.randint(2, 5)))
    groups = random.choice([[(n,) for n in range(count)]] * 3 + [[(0, 1), *((n,) for n in range(2, count))]])
    cpus, unused = list(range(1, count * size)), list(gpus)
    random.shuffle(cpus)
    memory, residents = dict.fromkeys(groups, 4), []
    for number in range(random.randint(3, 7)):
        group = random.choice(groups)
        # The simulated checkpoint does not say how a block is split, so the first NUMA node has all of it.
        gibibytes = min(memory[group], random.choice([0, 1, 1, 2]))
        memory[group] -= gibibytes
        residents.append(
            Resident(
                f"p{number}",
                tuple(sorted(cpus.pop() for _ in range(min(len(cpus), random.choice([0, 1, 1, 2]))))),
                tuple(
                    unused.pop(random.randrange(len(unused))) for _ in range(min(len(unused), random.choice([0, 1])))
                ),
                ((gibibytes, group),) if gibibytes else (),
                random.choice([0, 0, 0, 300, 700]),
                random.choice(["WORKLOAD"] * 6 + ["NO_CONTROLLER", "THIS_NODE"]),
            )
        )
    settings = {
        "layout": topology(count, size),
        "gpus": gpus,
        "allocatable": {"cpu": (count * size - 1) * 1000, "pods": random.choice([7, 8, 110])},
        "topology_manager_policy": random.choice([*TOPOLOGY_POLICIES, "restricted", "single-numa-node", None]),
        "topology_manager_scope": random.choice(["container", "pod"]),
        "cpu_manager_options": random.choice([(), (), (), (("full-pcpus-only", "true"),)]),
    }
    return residents, settings


def random_pod(random):
    def amounts():
        cpu, memory = random.choice(["500m", 1, 2, 2, 3, 4]), random.choice(["1Mi", "1Gi", "1Gi", "3Gi", "5Gi"])
        return {"cpu": cpu, "memory": memory, "gpu": random.choice([None, None, 1, 1, 2])}

    first = random.choice([[], [], [], [wants(**amounts())], [sidecar(**amounts())]])
    return spec(*(wants(**amounts()) for _ in range(random.choice([1, 1, 1, 2]))), init=first)


def compare(seed):
    random = Random(seed)
    (residents, settings), pod = random_node(random), random_pod(random)
    before = random.choice([[], [], [], [(spec(wants(1)), 1)]])

    def room_without(gone):
        staying = (each for each in residents if each.name not in gone)
        return Crowded(*staying, **settings).room(pod, WANTED, before=before).least

    if (room := room_without(())) == WANTED:
        return "has room"
    remedy = Crowded(*residents, **settings).remedy(pod, WANTED, before)
    movable = {each.name: each.controller for each in residents if each.controller != "THIS_NODE"}
    sizes = range(1, len(remedy.pods or movable) + 1)
    enough = [gone for size in sizes for gone in combinations(movable, size) if room_without(gone) > room]
    assert not (remedy.pods and remedy.gave_up), seed
    if not remedy.pods:
        assert not enough, seed
        return "none"
    assert tuple(remedy.pods) in enough, seed
    assert len(remedy.pods) == len(enough[0]), seed
    assert remedy.gain == room_without(remedy.pods) - room, seed
    controlled = [gone for gone in enough if all(movable[name] == "WORKLOAD" for name in gone)]
    assert not controlled or tuple(remedy.pods) in controlled, seed
    return "one pod" if len(remedy.pods) == 1 else "several pods"


@pytest.mark.parametrize("part", range(3))
def test_no_smaller_set_would_do(part):
    kinds = Counter(compare(seed) for seed in range(part * SEEDS, (part + 1) * SEEDS))
    print(kinds)
    assert min(kinds["one pod"], kinds["several pods"], kinds["none"]) >= SEEDS // 10
