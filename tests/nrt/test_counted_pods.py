"""Which pods the fingerprint covers. What is expected is what the topology-aware scheduler counts."""

from dataclasses import replace

import pytest

from podresources_agent.model.api_pod import ApiView
from podresources_agent.model.devices import NO_DEVICES, Device
from podresources_agent.model.labels import LabelFilter
from podresources_agent.model.pods import Claim, ClaimDevice, Conflict, Memory
from podresources_agent.model.resources import Resources
from podresources_agent.nrt.counted_pods import (
    ALL,
    WITH_EXCLUSIVE_RESOURCES,
    WITH_EXTENDED_RESOURCES,
    Rule,
    Specs,
    counted_pods,
    seen_pods,
)
from podresources_agent.nrt.fingerprint import fingerprint
from podresources_agent.sources.apiserver.pods import parse_pod
from tests.support.apiserver import container_json, mirror_pod_json, pod_json
from tests.support.pods import GPU, container, pod

NIC = "example.com/nic"
# Each case names the methods that count its pod.
EVERY = {ALL, WITH_EXTENDED_RESOURCES, WITH_EXCLUSIVE_RESOURCES}
WIDE = {ALL, WITH_EXTENDED_RESOURCES}
ONLY_ALL = {ALL}


def view(*documents, problem=None):
    pods = [parse_pod(document, LabelFilter(())) for document in documents]
    return ApiView({each.uid: each for each in pods}, problem)


def counted(pods, api_server=None, pods_api=None, method=ALL, finished=False):
    seen = seen_pods(pods, Specs.of(api_server, pods_api), Rule(method, finished))
    return {key.name for key in counted_pods(seen, method, {GPU})}


def in_phase(name, phase, **fields):
    return pod_json(name, status={"phase": phase}, **fields)


def running(*names):
    return [pod(name, uid=f"uid-{name}") for name in names]


def guaranteed(name, allocated=None, **fields):
    return replace(pod(name, replace(container(), allocated=allocated)), qos_class="Guaranteed", **fields)


@pytest.mark.parametrize(
    ("subject", "methods"),
    [
        (pod("cpus", cpus=[2]), EVERY),
        (pod("gpu", gpus=[0]), EVERY),
        (pod("memory", memory=[Memory("memory", 1, (0,))]), EVERY),
        (replace(pod("disputed"), conflict=Conflict((2,), NO_DEVICES, (container(cpus=[2]),))), EVERY),
        (guaranteed("guaranteed-and-not-pinned"), EVERY),
        (guaranteed("guaranteed-with-a-checkpoint", Resources(500, 500, 1024, 1024)), EVERY),
        (pod("device-without-a-node", devices=[Device(NIC, "a")]), WIDE),
        (pod("device-placed-by-sysfs", devices=[Device(NIC, "a", (0,), looked_up=True)]), WIDE),
        (pod("init-container", unlisted=[container("init", gpus=[0])]), WIDE),
        (pod("nothing"), ONLY_ALL),
        (pod("claim", claims=[Claim("default", "c", (ClaimDevice("driver", "pool", "d"),))]), ONLY_ALL),
        (guaranteed("pod-level-cpus", cpu_ids=(2,)), ONLY_ALL),
        (guaranteed("pod-level-requests", Resources()), ONLY_ALL),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_without_a_spec_the_assignment_decides(subject, methods):
    assert {method for method in EVERY if counted([subject], method=method)} == methods


@pytest.mark.parametrize(
    ("qos", "kind", "requests", "methods"),
    [
        ("Guaranteed", "main", {"cpu": "500m", "memory": "1Mi"}, EVERY),
        ("Burstable", "main", {"cpu": "1", "memory": "1Mi", "hugepages-2Mi": "2Mi"}, ONLY_ALL),
        ("BestEffort", "main", {GPU: "1"}, EVERY),
        ("BestEffort", "main", {GPU: "0"}, EVERY),
        ("BestEffort", "sidecar", {GPU: "1"}, EVERY),
        ("BestEffort", "init", {GPU: "1"}, WIDE),
        ("BestEffort", "main", {"example.com/licence": "1"}, WIDE),
        ("BestEffort", "main", {"ephemeral-storage": "1Mi"}, ONLY_ALL),
        ("BestEffort", "main", {"deviceclass.resource.kubernetes.io/gpu": "1"}, ONLY_ALL),
        # These pods are Guaranteed by their pod-level resources.
        ("Guaranteed", "main", {}, ONLY_ALL),
        ("Guaranteed", "main", {"cpu": "500m"}, ONLY_ALL),
        ("Guaranteed", "main", {"cpu": "2"}, EVERY),
        ("Guaranteed", "main", {"cpu": "500m", "hugepages-2Mi": "2Mi"}, EVERY),
        ("Guaranteed", "init", {"cpu": "2"}, WIDE),
    ],
    ids=lambda value: "" if isinstance(value, set) else str(value),
)
def test_a_spec_decides_for_running_and_finished_pods_alike(qos, kind, requests, methods):
    asking = container_json(kind, requests, restartPolicy="Always" if kind == "sidecar" else None)
    fields = {"containers": [asking]} if kind == "main" else {"spec": {"initContainers": [asking]}}
    pods = view(
        pod_json("a", status={"qosClass": qos}, **fields),
        pod_json("b", status={"qosClass": qos, "phase": "Succeeded"}, **fields),
    )
    for method in EVERY:
        assert counted(running("a"), pods, method=method, finished=True) == ({"a", "b"} if method in methods else set())


def test_the_class_of_a_rejected_pod_is_worked_out_where_kubelet_has_dropped_it():
    amounts = {"cpu": "1", "memory": "1Mi"}
    limits = {"guaranteed": amounts, "burstable": amounts | {"cpu": "2"}, "unlimited": None}
    status = {"phase": "Failed", "qosClass": None}
    pods = view(
        *(
            pod_json(name, containers=[container_json("main", amounts, each)], status=status)
            for name, each in limits.items()
        )
    )
    assert counted([], pods, method=WITH_EXCLUSIVE_RESOURCES, finished=True) == {"guaranteed"}


def test_pending_pods_never_count_and_finished_ones_on_request():
    pods = view(
        *(in_phase(phase.lower(), phase) for phase in ("Pending", "Running", "Succeeded", "Failed")),
        in_phase("not-admitted", "Pending"),
    )
    listed = running("pending", "running", "succeeded")
    assert counted(listed, pods) == counted(listed, pods_api=pods) == {"running"}
    assert counted(listed, pods, finished=True) == {"running", "succeeded", "failed"}


def test_a_running_pod_counts_only_once_its_resources_are_accounted_for():
    pods = view(pod_json("a"))
    assert counted([], pods, finished=True) == set()
    assert counted([pod("a", uid="an-earlier-namesake")], pods, finished=True) == set()
    assert counted([replace(pod("a"), uid="")], pods) == {"a"}


def test_a_static_pod_counts_only_if_it_has_a_mirror():
    mirrors = view(mirror_pod_json("mirrored", "the-mirror", "uid-mirrored"))
    on_the_node = view(pod_json("mirrored"), pod_json("refused"))
    assert counted(running("mirrored", "refused"), mirrors, on_the_node) == {"mirrored"}


def test_a_stale_view_keeps_what_it_knew_and_hides_no_new_pod():
    stale = view(in_phase("a", "Pending"), in_phase("done", "Succeeded"), problem="the API server is away")
    assert counted(running("a", "new"), stale, finished=True) == {"done", "new"}
    assert counted(running("a"), stale, view(pod_json("a"))) == {"a"}


@pytest.mark.parametrize(
    ("finished", "computed"),
    [(True, "pfp0v0012c11703c4d551621"), (False, "pfp0v001d824f814112136b8")],
    ids=["dedicated informer", "shared informer"],
)
def test_the_fingerprint_is_what_a_real_scheduler_logged_for_these_pods(finished, computed):
    def asking(name, requests, **status):
        return pod_json(name, containers=[container_json("main", requests)], status=status)

    pods = view(
        asking("job", {"cpu": "1", "memory": "64Mi"}, qosClass="Guaranteed", phase="Succeeded"),
        asking("fraction", {"cpu": "100m", "memory": "64Mi"}, qosClass="Guaranteed"),
        asking("licensed", {"example.com/licence": "1"}, qosClass="BestEffort"),
        asking("plain", {}, qosClass="BestEffort"),
    )
    listed, rule = running("fraction", "licensed", "plain"), Rule(WITH_EXCLUSIVE_RESOURCES, finished)
    assert fingerprint(counted_pods(seen_pods(listed, Specs.of(pods, None), rule), rule.method, {GPU})) == computed
