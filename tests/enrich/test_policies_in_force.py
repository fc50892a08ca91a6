import pytest

from podresources_agent.enrich.policies_in_force import policies_in_force
from podresources_agent.model.capacity import Allocatable
from podresources_agent.model.evidence import Checkpoints
from podresources_agent.model.policies import Policies
from podresources_agent.model.topology import Topology

EIGHT_CPUS = Topology(online_cpu_ids=tuple(range(8)))


def in_force(configured, *, told=None, allocatable=(), topology=EIGHT_CPUS):
    return policies_in_force(told or Policies(), configured, Checkpoints(), Allocatable(cpu_ids=allocatable), topology)


@pytest.mark.parametrize(
    ("per_core", "topology", "expected"),
    [(0, Topology(), 110), (10, EIGHT_CPUS, 80), (20, EIGHT_CPUS, 110), (10, Topology(), None)],
)
def test_pods_per_core_lowers_max_pods(per_core, topology, expected):
    assert in_force(Policies(max_pods=110, pods_per_core=per_core), topology=topology).max_pods == expected


@pytest.mark.parametrize(
    ("cpus", "millis", "expected"), [((0, 1), 2000, 2000), (None, 1250, 1250), (None, 500, None), ((6, 7), 2000, None)]
)
def test_the_reserved_amount_must_agree_with_the_allocatable_cpus(cpus, millis, expected):
    configured = Policies(reserved_cpu_ids=cpus, reserved_cpu_millis=millis)
    assert in_force(configured, allocatable=tuple(range(2, 8))).reserved_cpu_millis == expected


def test_the_reserved_cpus_that_we_were_told_give_the_amount():
    told = Policies(reserved_cpu_ids=(0, 4))
    assert in_force(Policies(reserved_cpu_millis=100), told=told).reserved_cpu_millis == 2000
