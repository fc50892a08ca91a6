"""Reports about more nodes, and stranger ones, than the tests' cluster has."""

import sys

from podresources_agent import daemon  # noqa: F401
from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.commands.free_filter import Wanted, blind_spots, narrowed
from podresources_agent.cli.doctor.running import OPTIONAL_SOURCES
from podresources_agent.cli.render import nodes
from podresources_agent.cli.render.fit_nodes import fit_nodes_report
from podresources_agent.cli.render.free import free_rows
from podresources_agent.cli.render.text import UNLIMITED, plain
from podresources_agent.cli.room.outcome import Count, Outcome
from podresources_agent.logs import Source
from tests.support.dra import DRIVER
from tests.support.pods import GPU

Fit = pb.FitResponse


def test_fit_is_short_for_200_nodes_unless_it_is_wide():
    replies = {
        f"node-{n:03}": Fit(verdict=Fit.REJECTED, kubelet_reason="Reason", explanation=f"lacks {n}") for n in range(200)
    }
    replies |= {f"node-{n:03}": Fit(verdict=Fit.ADMITTED) for n in (17, 170)}
    replies["node-005"] = Fit(verdict=Fit.CANNOT_TELL, explanation="no policy")

    def report(wide):
        lines = fit_nodes_report([Outcome("Pod/a", replies, Count(1, 1, 1))], None, [], UNLIMITED, wide=wide)
        return [" ".join(plain(line).split()) for line in lines]

    assert report(wide=False)[:7] == [
        "Pod/a: admitted on 2 nodes, cannot tell on 1 node, rejected on 197 nodes",
        "NODE VERDICT REASON",
        "node-017 admitted -",
        "node-170 admitted -",
        "node-005 cannot tell no policy",
        "node-000,node-001,node-002 +194 more rejected Reason: for example on node-000: lacks 0",
        "",
    ]
    assert "node-199 rejected Reason: lacks 199" in report(wide=True)


def test_remarks_that_differ_on_each_node_are_cut_short():
    remarks = {f"node-{n:02}": [f"own {n}", "common"] for n in range(12)}
    lines = list(nodes.remarks(remarks, wide=False))
    assert (len(lines), lines[0].endswith("node-11): common")) == (11, True)
    assert lines[-1] == "3 nodes (node-09, node-10, node-11): use -o wide to see more warnings"
    assert len(list(nodes.remarks(remarks, wide=True))) == 13


def test_free_keeps_and_marks_what_may_be_enough():
    def dra(number, **fields):
        return pb.Capacity(id=number, dra_devices=[pb.DraAmounts(driver=DRIVER, capacity=4, **fields)])

    def shown(resource, **fields):
        reply = pb.GetAllocatableResourcesResponse(**fields)
        wanted = Wanted(None, [resource], {resource: 3}, resource)
        doubts, reply = list(blind_spots(reply, wanted)), narrowed(reply, wanted)
        cells = [
            row
            for each in reply.numa_nodes
            for row in free_rows(each, reply, wide=False, with_marks=True, may_span=False)
        ]
        return [(row[0], row[4]) for row in cells] + doubts

    exact, bound = pb.DraAmounts.EXACT, pb.DraAmounts.UPPER_BOUND
    places = [dra(0), dra(1, free=1), dra(2, free=2, accuracy=bound), dra(3, free=3, accuracy=bound)]
    places.append(dra(4, free=4, accuracy=exact))
    expected = [("4", "4"), ("3", "<=3"), ("1", "1?"), ("0", "<unknown>")]
    assert shown(DRIVER, numa_nodes=places, dra_inventory=True) == expected

    gpus = [pb.Capacity(id=0, devices=[pb.Amounts(resource_name=GPU, free=3)])]
    assert shown(GPU, numa_nodes=gpus, free_is_upper_bound=True, free_devices=[pb.Device(resource_name=GPU)]) == [
        ("0", "<=3"),
        f"free devices of {GPU} are not counted, because their NUMA node is unknown",
    ]
    cpus = [pb.Capacity(id=0, cpus=pb.Amounts(resource_name="cpu", capacity=8))]
    assert shown("cpu", numa_nodes=cpus) == [("0", "<unknown>")]
    assert shown("cpu", numa_nodes=cpus, cpu_management=pb.NOT_MANAGED) == []


def test_doctor_knows_which_sources_of_another_node_are_optional():
    modules = (module for name, module in sys.modules.copy().items() if name.startswith("podresources_agent."))
    sources = {each for module in modules for each in vars(module).values() if isinstance(each, Source)}
    assert {source.name for source in sources if source.optional} == OPTIONAL_SOURCES
