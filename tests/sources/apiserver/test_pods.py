import copy

import pytest

from podresources_agent.model.api_pod import ApiContainer, ApiPod, Owner, Resize, ResizePolicy, ResizeState
from podresources_agent.model.causes import CauseType
from podresources_agent.model.labels import LabelFilter
from podresources_agent.model.resources import Resources
from podresources_agent.sources.apiserver.pods import parse_pod
from podresources_agent.sources.apiserver.table import PodTable
from tests.support.apiserver import container_json, mirror_pod_json, pod_json

FULL = pod_json(
    "web",
    labels={"team": "a", "app": "web", "private": "SECRET"},
    annotations={
        "kubectl.kubernetes.io/last-applied-configuration": "SECRET",
        "rdt.resources.beta.kubernetes.io/pod": "gold",
        "blockio.resources.beta.kubernetes.io/pod": "slow",
        "rdt.resources.beta.kubernetes.io/container.sidecar": "",
        "rdt.resources.beta.kubernetes.io/container.absent": "silver",
    },
    ownerReferences=[
        {"apiVersion": "v1", "kind": "ConfigMap", "name": "other", "uid": "o1"},
        {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-1", "uid": "o2", "controller": True},
    ],
    containers=[
        container_json(
            requests={"cpu": "500m"},
            limits={"memory": "1Ki"},
            env=[{"name": "KEY", "value": "SECRET"}],
            resizePolicy=[{"resourceName": "memory", "restartPolicy": "RestartContainer"}],
        )
    ],
    spec={
        "initContainers": [container_json("sidecar", restartPolicy="Always")],
        "resources": {"limits": {"cpu": "2"}},
    },
    status={
        "initContainerStatuses": [{"name": "sidecar", "resources": {}}],
        "conditions": [{"type": "PodResizePending", "status": "True", "reason": "Deferred", "message": "no room"}],
    },
)


def parse(pod, labels=()):
    return parse_pod(pod, LabelFilter(labels))


def test_keeps_what_is_served_and_nothing_else():
    resources = Resources(cpu_request_millis=500, memory_limit_bytes=1024)
    expected = ApiPod(
        "default",
        "web",
        "uid-web",
        labels=(("app", "web"), ("team", "a")),
        owner=Owner("apps/v1", "ReplicaSet", "web-1", "o2"),
        qos_class="Burstable",
        desired=Resources(cpu_limit_millis=2000),
        containers=(
            ApiContainer("app", resources, resources, memory_resize_policy=ResizePolicy.RESTART_CONTAINER),
            ApiContainer("sidecar", allocated=Resources(), classes=(("rdt", ""),)),
        ),
        resize=Resize(ResizeState.DEFERRED, "no room"),
        classes=(("blockio", "slow"), ("rdt", "gold")),
    )
    assert {parse(FULL, ["team", "app"])} == {expected}


@pytest.mark.parametrize(
    ("kind", "labels", "deployment"),
    [
        ("ReplicaSet", {"pod-template-hash": "5d8f"}, "my-web"),
        ("ReplicaSet", {"pod-template-hash": "other"}, ""),
        ("ReplicaSet", {}, ""),
        ("Job", {"pod-template-hash": "5d8f"}, ""),
    ],
)
def test_only_a_replica_set_with_its_hash_has_a_deployment(kind, labels, deployment):
    owners = [{"kind": kind, "name": "my-web-5d8f", "controller": True}]
    assert parse(pod_json("a", "u", labels=labels, ownerReferences=owners)).owner.deployment == deployment


def test_bare_pod():
    assert parse({"metadata": {"namespace": "a", "name": "b", "uid": "c"}}) == ApiPod("a", "b", "c")


@pytest.mark.parametrize(
    ("patterns", "kept"),
    [
        ([], []),
        (["app"], ["app"]),
        (["a.io/*"], ["a.io/name"]),
        (["*/name", "a?p"], ["a.io/name", "axio/name"]),
        (["*"], ["a.io/name", "app", "apple", "axio/name"]),
    ],
)
def test_label_allow_list(patterns, kept):
    pod = pod_json("web", labels=dict.fromkeys(["apple", "app", "axio/name", "a.io/name"], ""))
    assert [name for name, _ in parse(pod, patterns).labels] == kept


@pytest.mark.parametrize(("phase", "finished"), [("Pending", False), ("Succeeded", True), ("Failed", True)])
def test_finished(phase, finished):
    assert parse(pod_json("job", status={"phase": phase})).finished is finished


@pytest.mark.parametrize(
    ("limits", "status", "allocated"),
    [
        ({"cpu": "4"}, {}, None),
        (None, {}, None),
        (None, {"allocatedResources": {"cpu": "2"}}, Resources(2000)),
        ({"cpu": "4"}, {"allocatedResources": {"cpu": "2"}}, None),
        ({"cpu": "4"}, {"resources": {"requests": {"cpu": "1"}, "limits": {"cpu": "3"}}}, Resources(1000, 3000)),
        (
            {"cpu": "4"},
            {"allocatedResources": {"cpu": "2"}, "resources": {"requests": {"cpu": "1"}, "limits": {"cpu": "3"}}},
            Resources(2000, 3000),
        ),
    ],
)
def test_allocated(limits, status, allocated):
    containers = [container_json(requests={"cpu": "4"}, limits=limits)]
    pod = pod_json("web", containers=containers, status={"containerStatuses": [{"name": "app", **status}]})
    assert parse(pod).containers[0].allocated == allocated


def condition(kind, reason=None, status="True"):
    return {"type": f"PodResize{kind}", "status": status, "reason": reason, "message": reason and reason.lower()}


@pytest.mark.parametrize(
    ("conditions", "old_field", "state", "message"),
    [
        ([condition("Pending", "Infeasible")], None, "INFEASIBLE", "infeasible"),
        ([condition("Pending", "Infeasible", status="False")], None, "NONE", ""),
        ([condition("InProgress")], None, "IN_PROGRESS", ""),
        ([condition("InProgress", "Error")], "InProgress", "FAILED", "error"),
        ([condition("InProgress", "Error"), condition("Pending", "Deferred")], None, "DEFERRED", "deferred"),
        ([], "Proposed", "NONE", ""),
        ([], "InProgress", "IN_PROGRESS", ""),
        ([], "Deferred", "DEFERRED", ""),
        ([], "Infeasible", "INFEASIBLE", ""),
    ],
)
def test_resize(conditions, old_field, state, message):
    pod = pod_json("web", status={"conditions": conditions, "resize": old_field})
    assert parse(pod).resize == Resize(ResizeState[state], message)


def test_mirror_pod_stands_for_the_static_pod():
    pod = parse(mirror_pod_json("etcd", "mirror", "static"))
    assert (pod.uid, pod.is_static) == ("static", True)


def test_hash_alone_makes_no_mirror_pod():
    pod = parse(pod_json("copy", annotations={"kubernetes.io/config.hash": "static"}))
    assert (pod.uid, pod.is_static) == ("uid-copy", False)


def test_late_deletion_of_an_old_mirror_leaves_the_new_one():
    old, new = (mirror_pod_json("etcd", uid, "static", labels={"mirror": uid}) for uid in ("old", "new"))
    table = PodTable(LabelFilter(["*"]))
    table.replace([old, new])
    table.remove(old)
    assert table.view(None, CauseType.OTHER).pods["static"].labels == (("mirror", "new"),)


@pytest.mark.parametrize("order", [1, -1])
def test_mirror_pod_cannot_displace_an_ordinary_pod(order):
    table = PodTable(LabelFilter([]))
    table.replace([pod_json("web"), mirror_pod_json("other", "mirror", "uid-web")][::order])
    assert table.view(None, CauseType.OTHER).pods["uid-web"].name == "web"


def test_any_wrong_type_is_a_value_error_or_harmless():
    def places(parent):
        for key in list(parent) if isinstance(parent, dict) else range(len(parent)):
            yield parent, key
            if isinstance(parent[key], dict | list):
                yield from places(parent[key])

    pod, outcomes = copy.deepcopy(FULL), []
    for parent, key in places(pod):
        original = parent[key]
        for parent[key] in (None, 1, True, "x", [], [None], ["SECRET"], {"x": "SECRET"}):
            try:
                outcomes.append(parse(pod, ["app"]))
            except ValueError as error:
                outcomes.append(error)
        parent[key] = original
    assert {type(outcome) for outcome in set(outcomes)} == {ApiPod, ValueError}
    assert "SECRET" not in repr(outcomes)
