import json
from fractions import Fraction

import pytest
import yaml

from podresources_agent.cli.manifests.reader import MAX_BYTES, find_workloads
from podresources_agent.fit.spec import Role, parse_spec
from tests.fit.objects import thing
from tests.fit.spellings import SPELLINGS, pod_text

SPEC = {"containers": [{"name": "main", "resources": {"limits": {"cpu": "2", "memory": "1Gi"}}}]}
TEMPLATE = {"metadata": {"labels": {"app": "x"}}, "spec": SPEC}


POD = thing("Pod", spec=SPEC)


def find_pods(data):
    return find_workloads(data).workloads


def titles(text):
    pods = find_pods(text if isinstance(text, bytes) else text.encode())
    assert all(pod.specs == (SPEC,) for pod in pods)
    return [pod.title for pod in pods]


def with_container(text):
    return f"kind: Pod\nmetadata: {{name: x}}\nspec:\n  containers:\n  - {{name: main, {text}}}\n".encode()


@pytest.mark.parametrize(
    "workload",
    [
        POD,
        thing("PodTemplate", template=TEMPLATE),
        thing("ReplicationController", spec={"template": TEMPLATE}),
        *(thing(kind, "apps/v1", spec={"template": TEMPLATE}) for kind in ("Deployment", "StatefulSet", "DaemonSet")),
        thing("CronJob", "batch/v1", spec={"jobTemplate": {"spec": {"template": TEMPLATE}}}),
        thing("Runner", "example.com/v1", spec={"podSpec": SPEC}),
        thing("Job", "batch.example.com/v1", spec={"tasks": [{"template": TEMPLATE}]}),
    ],
    ids=lambda workload: workload["kind"],
)
def test_each_kind_of_workload(workload):
    assert titles(yaml.safe_dump(workload)) == titles(json.dumps(workload)) == [f"{workload['kind']}/x"]


def test_containers_outside_a_template_are_not_passed_over_in_silence():
    others = [thing("Pods", spec=SPEC), thing("Pod", "core/v1", spec=SPEC), thing("Template", objects=[POD])]
    assert [pod.specs for pod in find_pods(json.dumps([*others, POD]).encode())] == [(), (), (), (SPEC,)]


def test_a_custom_resource_may_leave_its_container_unnamed():
    service = thing("Service", "serving.example.com/v1", spec={"template": {"spec": {"containers": [{}]}}})
    assert find_pods(json.dumps(service).encode())[0].specs == ({"containers": [{"name": "#1"}]},)


def test_several_templates_in_one_object_are_told_apart():
    group = thing("Group", "example.com/v1", spec={"leaderTemplate": TEMPLATE, "workerTemplate": TEMPLATE})
    assert titles(json.dumps(group)) == ["Group/x spec.leaderTemplate", "Group/x spec.workerTemplate"]


@pytest.mark.parametrize(
    "text",
    [
        yaml.safe_dump_all([POD, None, thing("Service", spec={"ports": []}), POD]),
        yaml.safe_dump(thing("List", items=[POD, thing("ConfigMap"), thing("List", items=[POD])])),
        json.dumps(thing("PodList", items=[{"metadata": {"name": "x"}, "spec": SPEC}] * 2)),
        json.dumps([POD, POD]),
        json.dumps(POD, indent="\t") + "\n" + json.dumps(POD),
        json.dumps(POD) + "\n---\n" + json.dumps(POD),
        "\ufeff# two\n" + yaml.safe_dump_all([POD, POD]).replace("\n", "\r\n"),
        yaml.safe_dump_all([POD, POD]).encode("utf-16"),
    ],
)
def test_each_way_to_put_two_pods_in_a_file(text):
    assert titles(text) == ["Pod/x", "Pod/x"]


@pytest.mark.parametrize(
    "cpu", ["2", "'2'", "2.0", "2.", "+2", "02", "2000m", "2e0", "0.002k", "20E-1", "' 2 '", "1.9999"]
)
def test_each_spelling_of_a_quantity(cpu):
    (pod,) = find_pods(with_container(f"resources: {{limits: {{cpu: {cpu}, memory: 1.5Gi}}}}"))
    parsed = parse_spec(pod.specs[0])
    assert parsed.containers[0].requests == {"cpu": 2, "memory": 3 << 29}
    assert parsed.is_guaranteed


@pytest.mark.parametrize("name", SPELLINGS)
def test_field_case_43_what_is_left_out_is_read_as_the_api_server_reads_it(name):
    (pod,) = find_pods(pod_text(name).encode())
    assert parse_spec(pod.specs[0]).is_guaranteed == SPELLINGS[name].is_guaranteed


def test_a_resource_without_a_value_is_zero_unless_kubectl_drops_it():
    (pod,) = find_pods(pod_text("empty-limit").encode())
    limits = [parse_spec(spec).containers[0].limits for spec in pod.specs]
    assert limits == [{"cpu": 0, "example.com/gpu": 1}, {"example.com/gpu": 1}]


def test_no_real_field_is_taken_for_a_misspelling():
    from kubernetes.client import V1Container, V1PodSpec

    def every_field(model):
        return dict.fromkeys(model.attribute_map.values())

    pod = {**every_field(V1PodSpec), "containers": [{**every_field(V1Container), "name": "main"}]}
    assert "resizePolicy" in pod["containers"][0]
    assert len(parse_spec(pod).containers) == 1


def test_a_request_is_not_overwritten_by_its_limit():
    resources = {"requests": {"cpu": 0.5}, "limits": {"cpu": 1, "memory": 1}}
    parsed = parse_spec({**SPEC, "initContainers": [{"name": "i", "resources": resources, "restartPolicy": "Always"}]})
    assert (parsed.containers[0].role, parsed.containers[0].requests["cpu"]) == (Role.SIDECAR, Fraction(1, 2))
    assert not parsed.is_guaranteed


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"just words", "document 1 is not a Kubernetes object"),
        (b"apiVersion: v1\nkind: POD.", "no such kind; did you mean Pod?"),
        (b"kind: Pod\n---\n", "Pod (document 1), in spec: expected a pod's spec"),
        (b"kind: Pod\nspec: {containers: []}", "at least one"),
        (b"kind: Pod\nspec: {containers: [{}]}", "containers[0]: expected a name"),
        (b"kind: Pod\nspec: {containers: {name: a}}", "containers: expected a list"),
        (b"kind: Pod\nspec: {containers: [{name: a}], initContainers: [{name: a}]}", "two containers are named 'a'"),
        (b"kind: Pod\nspec: {containers: [{name: a}], init_containers: []}", "should be spelled initContainers"),
        (b"kind: Deployment\nspec: {containers: [{name: a}]}", "containers belongs in spec.template.spec"),
        (with_container("") * 2, "kind is given twice at line 6"),
        (b'{"kind": "Pod", "spec": {}, "spec": {}}', "spec is given twice"),
        (b"kind: Pod\nmetadata:\n  name: {{ .Values.name }}", "at line 3"),
        (json.dumps(thing("Pod", spec={"containers": [{}] * 101})).encode(), "more than 100"),
        (with_container(f"resources: {{limits: { ({f'a.b/{n}': 1 for n in range(25)}) }}}"), "more than 24 resources"),
        (
            with_container(f"resources: {{limits: { ({f'hugepages-{n + 1}': 0 for n in range(7)}) }}}"),
            "more than 6 sizes",
        ),
        (with_container("resouces: {limits: {cpu: 1}}"), "should be spelled resources"),
        (b"kind: Pod\nspec:\n  a: b\n c: d", "at line 4"),
        (b" " * (MAX_BYTES + 1), "larger than 16 MiB"),
        (with_container("resources: {limits: {memory: 1GB}}"), "Pod/x, in spec: containers[0].resources.limits.memory"),
        (with_container("resources: {limits: {cpu: -1}}"), "negative"),
        (with_container("resources: {limits: {cpu: []}}"), "expected a quantity"),
        (with_container("resources: {limits: {cpu: ''}}"), "is not a quantity"),
        (with_container("") + b"  resources: {limits: {a.b/gpu: 1}}", "a.b/gpu belongs in a container"),
        (with_container("") + b"  resources: {limits: {cpu: 010}}", "octal"),
        (with_container("resources: {limits: {cpu: 2}}") + b"  resources: {requests: {cpu: 1}}", "below the sum"),
        (with_container("") + b"  resourceClaims: [{}]", "resourceClaims: expected a name"),
        (json.dumps([{"kind": "Secret"}] * 10_001).encode(), "more than 10000 objects"),
        (with_container("resources: {limits: {cpu: 010}}"), "octal"),
        (with_container("resources: {limits: {gpu: 1}}"), "'gpu' is not a resource"),
        (with_container("resources: {limits: {a.b/gpu: 0.5}}"), "whole number"),
        (with_container("resources: {requests: {a.b/gpu: 1}}"), "needs a limit"),
        (with_container("resources: {limits: {hugepages-2Mi: 3Mi}}"), "multiple of the page size"),
        (with_container("resources: {limits: {hugepages-0: 0}}"), "does not name a page size"),
        (with_container("resources: {limits: {cpu: 1}, requests: {cpu: 2}}"), "above its limit"),
        (with_container("resources: {limit: {cpu: 1}}"), "should be spelled limits"),
        (with_container("resources: {cpu: 1}"), "cpu is not one of requests, limits and claims"),
        (with_container("resource: {limits: {cpu: 1}}"), "should be spelled resources"),
        (with_container("resources: , limits: {cpu: 1}"), "belongs under resources"),
        (with_container("restartPolicy: always"), "expected Always"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_would_be_misread_is_refused(data, words):
    with pytest.raises(ValueError) as error:  # noqa: PT011
        find_pods(data)
    assert words in str(error.value)
