"""The cases that `make fit-lab` recorded on a real kubelet, through the daemon."""

from collections import Counter
from functools import partial

import pytest

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.api import kubelet_v1_pb2 as v1
from podresources_agent.cli.room.scheduler import allocatable_of, exclusion
from podresources_agent.cli.room.view import bound_pod
from podresources_agent.client import Client
from podresources_agent.fit.cpu_layout import CpuLayout
from podresources_agent.fit.cpu_picking import CpuPicker
from podresources_agent.logs import Problems
from podresources_agent.model.cpulist import parse_cpu_list
from podresources_agent.sources.kubelet.replies import AllocatableParser
from podresources_agent.sources.sysfs.topology import TopologyReader
from tests.fit.compare import compare, compare_room
from tests.fit.rounds import ALIGNING, REPLICAS, ROOM_ROUNDS, ROUNDS, load
from tests.support.waiting import wait_for


@pytest.mark.parametrize("name", ROUNDS)
def test_fit_agrees_with_kubelet(name, recorded, start):
    cases = load(name)
    recorded.play(cases[0])
    # A frame comes all at once, so there is nothing more to wait for.
    client, kinds = Client(start(admission_timeout="50ms").socket), []
    for number, case in enumerate(cases):
        recorded.play(case)
        devices = len(AllocatableParser().parse(recorded.replies["allocatable"]).devices)
        wait_for(lambda: len(client.allocatable().devices) == devices)  # noqa: B023
        reply = client.fit(case["spec"])
        print(number, case["spec"], case["outcome"], reply)
        kinds.append(compare(reply, case, "PodLevelResourceManagers" in ROUNDS[name].gates))
    print(name, Counter(kinds))
    # On four nodes, best-effort more often mixes memory, or depends on kubelet's version.
    assert kinds.count("cannot tell") <= (0.05 if ROUNDS[name].machine == "default" else 0.1) * len(kinds)


@pytest.mark.parametrize("name", ["across-numa", "across-cores", "uncore-cache"])
def test_the_very_cpus_are_those_that_kubelet_took(name, recorded):
    """Some options change which CPUs a container gets, and seldom their nodes. These rounds have no aligning policy."""
    ours, theirs = [], []
    for case in load(name):
        recorded.apply(case)
        layout = CpuLayout(TopologyReader(recorded.root / "sys", recorded.root / "proc", Problems()).read())
        picker = CpuPicker(layout, frozenset(ROUNDS[name].cpu_options))
        listed = v1.ListPodResourcesResponse.FromString(recorded.replies["list"]).pod_resources
        free = frozenset(range(1, 8)) - {cpu for pod in listed for each in pod.containers for cpu in each.cpu_ids}
        for _, cpus in sorted(case["outcome"].get("cpu_ids", {}).items()):
            theirs.append(frozenset(parse_cpu_list(cpus)))
            ours.append(picker.pick(free, len(theirs[-1])))
            free -= theirs[-1]
    assert ours
    assert ours == theirs


def test_the_cases_are_many_and_hard():
    reasons = [case["outcome"]["reason"] for name in ALIGNING for case in load(name)]
    judged = [reason for reason in reasons if not reason.startswith("OutOf")]
    assert len(judged) >= 200
    assert 0.25 <= 1 - judged.count("") / len(judged) <= 0.75


@pytest.mark.parametrize("name", ROOM_ROUNDS)
def test_counts_and_remedies_agree_with_filling_the_node(name, recorded, start):
    cases = load(name)
    recorded.play(cases[0])
    client = Client(start(admission_timeout="50ms").socket)
    for case in cases:
        recorded.play(case)
        if exclusion(case["spec"], case["node"]):
            assert (case["filled"], case["removed"]) == ([0], [])
            continue
        pods = map(bound_pod, case["bound"])
        totals = pb.NodeTotals(allocatable=allocatable_of(case["node"]), pods=pods, has_pods=True)
        ask = partial(client.fit, case["spec"], replicas=REPLICAS, totals=totals)
        replies = [ask(make_room=True), *([ask(without=case["removed"])] if case["removed"] else [])]
        # Another set of the same size would be right too, but only this one was tried.
        remedy = replies[0].remedy
        assert [f"{pod.namespace}/{pod.name}" for pod in remedy.pods] == case["removed"]
        compare_room(case, [(each.room.least, each.room.most) for each in replies], remedy.gain)


def test_the_node_was_filled_often_and_most_counts_were_exact():
    kinds = Counter(kind for name in ROOM_ROUNDS for case in load(name) for kind in case["kinds"])
    assert kinds["count"] >= 50
    assert kinds["remedy"] + kinds["remedy of several pods"] >= 50
    assert kinds["remedy of several pods"] >= 5
    assert kinds["range"] <= kinds["count"] // 5
