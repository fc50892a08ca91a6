"""The scheduler's rules, and how many replicas an object asks for."""

import json

import pytest

from podresources_agent.cli.manifests.reader import find_workloads
from podresources_agent.cli.room.scheduler import assumed_tolerations, bound_requests, exclusion, left_out
from tests.fit.machines import GI, GPU, spec, wants
from tests.fit.objects import thing

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
TEAM = {"key": "team", "value": "ml", "effect": "NoSchedule"}
POD = spec(wants(1, gpu=1))
TEMPLATE = {"template": {"spec": POD}}


def node(*taints, **fields):
    return {"metadata": {"name": "a", "labels": {"pool": "gpu", "rack": "7"}}, "spec": {"taints": [*taints], **fields}}


def affinity(*terms):
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": list(terms)}}}}


def term(key, operator, *values, kind="matchExpressions"):
    return {kind: [{"key": key, "operator": operator, "values": list(values)}]}


@pytest.mark.parametrize(
    ("fields", "target", "words"),
    [
        ({}, node(unschedulable=True), "cordoned"),
        ({"tolerations": [{"operator": "Exists"}]}, node(TEAM, unschedulable=True), ""),
        ({}, node(TEAM), "taint team=ml:NoSchedule"),
        ({}, node(TEAM | {"effect": "PreferNoSchedule"}), ""),
        ({"tolerations": [{"key": "team", "value": "ml"}]}, node(TEAM), ""),
        ({"tolerations": [{"key": "team", "value": "web"}]}, node(TEAM), "taint"),
        ({"tolerations": [{"key": "team", "operator": "Exists", "effect": "NoExecute"}]}, node(TEAM), "taint"),
        ({"nodeName": "a"}, node(TEAM, unschedulable=True), ""),
        ({"nodeName": "a"}, node(TEAM | {"effect": "NoExecute"}), "taint"),
        ({"nodeName": "b"}, node(), "names another node"),
        ({"nodeSelector": {"pool": "gpu"}}, node(), ""),
        ({"nodeSelector": {"pool": "gpu", "zone": "x"}}, node(), "lacks the label zone=x"),
        (affinity(term("pool", "In", "cpu"), term("rack", "Gt", "6")), node(), ""),
        (affinity(term("rack", "Lt", "7"), term("pool", "Gt", "1"), {}), node(), "node affinity"),
        (affinity(term("zone", "NotIn", "x") | term("metadata.name", "In", "a", kind="matchFields")), node(), ""),
        (affinity(term("pool", "DoesNotExist"), term("zone", "Exists")), node(), "node affinity"),
    ],
)
def test_which_nodes_a_pod_may_use(fields, target, words):
    why = exclusion(POD | fields, target)
    assert (words in why, bool(why)) == (True, bool(words))


def test_tolerations_that_others_add():
    assert exclusion(POD, node(unschedulable=True), is_daemon=True) == ""
    for_gpus = node({"key": GPU, "value": "present", "effect": "NoSchedule"})
    assert (exclusion(POD, for_gpus), assumed_tolerations(POD, for_gpus)) == ("", [GPU])
    assert "taint" in exclusion(spec(wants(1)), for_gpus)


def test_only_what_the_pod_has_is_said_to_be_left_out():
    harmless = {"topologySpreadConstraints": [{"whenUnsatisfiable": "ScheduleAnyway"}], "volumes": [{"emptyDir": {}}]}
    assert left_out(POD | harmless | affinity(term("pool", "Exists")), knows_nodes=True) == []
    pod = spec(wants(1, ports=[{"hostPort": "80"}])) | {
        "nodeSelector": {"pool": "gpu"},
        "affinity": {"podAntiAffinity": {REQUIRED: [{"topologyKey": "zone"}]}},
        "volumes": [{"persistentVolumeClaim": {"claimName": "data"}}],
    }
    assert left_out(pod, knows_nodes=False) == [
        "its node selector",
        "pod anti-affinity",
        "host ports",
        "persistent volumes",
    ]


def test_a_bound_pod_counts_with_its_sidecars_overhead_and_unfinished_resize():
    def asks(name, cpu, **fields):
        return {"name": name, "resources": {"requests": {"cpu": cpu}}, **fields}

    first = [asks("side", "1", restartPolicy="Always"), asks("init", "2500m")]
    pod = {"spec": {"initContainers": first, "containers": [asks("app", "2")], "overhead": {"memory": "1Gi"}}}
    assert bound_requests(pod) == {"pods": 1, "cpu": 3500, "memory": GI}
    assert bound_requests(pod | {"status": {"containerStatuses": [asks("app", "4")]}})["cpu"] == 5000
    pod["spec"]["containers"] = [asks("app", "64")]
    status = {"containerStatuses": [asks("app", "4")], "conditions": [{"reason": "Infeasible"}]}
    assert bound_requests(pod | {"status": status})["cpu"] == 5000


@pytest.mark.parametrize(
    ("kind", "api", "fields", "replicas"),
    [
        ("Deployment", "apps/v1", TEMPLATE, [1]),
        ("StatefulSet", "apps/v1", {"replicas": 0, **TEMPLATE}, [0]),
        ("Job", "batch/v1", {"parallelism": 8, "completions": 3, **TEMPLATE}, [3]),
        ("Job", "batch/v1", {"completions": 30, **TEMPLATE}, [1]),
        ("CronJob", "batch/v1", {"jobTemplate": {"spec": {"parallelism": 4, **TEMPLATE}}}, [4]),
        (
            "JobSet",
            "jobset.x-k8s.io/v1",
            {"jobs": [{"replicas": 2, "template": {"spec": {"parallelism": 3, **TEMPLATE}}}]},
            [6],
        ),
        (
            "LeaderWorkerSet",
            "leaderworkerset.x-k8s.io/v1",
            {"replicas": 2, "group": {"size": 4, "leaderTemplate": {"spec": POD}, "workerTemplate": {"spec": POD}}},
            [2, 6],
        ),
        (
            "PyTorchJob",
            "kubeflow.org/v1",
            {"specs": {"Master": TEMPLATE, "Worker": {"replicas": 7, **TEMPLATE}}},
            [1, 7],
        ),
    ],
)
def test_how_many_replicas_an_object_asks_for(kind, api, fields, replicas):
    found = find_workloads(json.dumps(thing(kind, api, spec=fields)).encode()).workloads
    assert [each.replicas for each in found] == replicas


@pytest.mark.parametrize("text", ["-1", "2.5", "010", "${REPLICAS}"])
def test_a_count_that_is_no_whole_number_is_refused(text):
    with pytest.raises(ValueError, match="Deployment/x, replicas: expected a whole number"):
        find_workloads(json.dumps(thing("Deployment", "apps/v1", spec={"replicas": text, **TEMPLATE})).encode())
