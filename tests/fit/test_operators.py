"""The pods that KubeVirt, Argo Workflows and other operators make of their objects."""

import json

import pytest

from podresources_agent.cli.manifests.reader import find_workloads
from podresources_agent.fit.spec import parse_spec
from tests.fit.machines import GI, GPU
from tests.fit.objects import machine, thing, workflow

MI = 1 << 20
DEDICATED = {"dedicatedCpuPlacement": True}
MAIN = {"resources": {"limits": {"cpu": 2, "memory": "1Gi"}}}


def found(value, **options):
    return find_workloads(json.dumps(value).encode(), **options).workloads


def computes(value):
    (workload,) = found(value)
    return [parse_spec(spec).containers[-1].requests for spec in workload.specs]


@pytest.mark.parametrize(
    ("domain", "cpus"),
    [
        ({"cpu": {**DEDICATED, "sockets": 2, "cores": 3, "threads": 2}}, [12, 12]),
        ({"cpu": DEDICATED}, [1, 1]),
        ({"cpu": DEDICATED, "resources": {"limits": {"cpu": 4}}}, [4, 4]),
        ({"cpu": {**DEDICATED, "cores": 4, "isolateEmulatorThread": True}}, [5, 6]),
        ({"cpu": {**DEDICATED, "cores": 3, "isolateEmulatorThread": "yes"}}, [4, 4]),
        ({"cpu": {**DEDICATED, "cores": 2}, "ioThreads": {"supplementalPoolThreadCount": 3}}, [5, 5]),
        ({"cpu": {"cores": 8}, "resources": {"limits": {"cpu": 2, "memory": "1Gi"}}}, [2, 2]),
        ({"cpu": {"cores": 8}}, [None]),
        ({"resources": {"requests": {"cpu": 1}, "limits": {"cpu": 2, "memory": "1Gi"}}}, [None]),
    ],
)
def test_the_cpus_that_are_pinned_for_a_machine(domain, cpus):
    assert [requests.get("cpu") for requests in computes(machine(**domain))] == cpus


def test_a_machines_memory_and_devices():
    gpus = [{"name": name, "deviceName": GPU} for name in "ab"]
    memory = {"guest": "4Gi", "hugepages": {"pageSize": "1Gi"}}
    least, most = computes(machine(cpu=DEDICATED, memory=memory, devices={"gpus": gpus}))
    assert least == {"cpu": 1, "memory": GI + 154 * MI, "hugepages-1Gi": 4 * GI, GPU: 2, "devices.kubevirt.io/kvm": 1}
    assert most == {**least, "memory": 2 * GI + 16 * MI}


def test_a_machine_is_found_in_each_of_its_owners():
    template = {"template": {"spec": machine(cpu={**DEDICATED, "cores": 2})["spec"]}}
    for owner in (
        thing("VirtualMachine", "kubevirt.io/v1", spec=template),
        thing("VirtualMachinePool", "pool.kubevirt.io/v1alpha1", spec={"virtualMachineTemplate": {"spec": template}}),
        thing("VirtualMachineList", "kubevirt.io/v1", items=[{"spec": template}]),
    ):
        assert computes(owner)[0]["cpu"] == 2


def test_a_workflow_has_a_pod_for_each_template_that_runs_one():
    steps = {"name": "all", "steps": [[{"name": "one", "template": "a"}, {"name": "two", "inline": {"script": MAIN}}]]}
    many = {"name": "b", "containerSet": {"containers": [{"name": "c"}]}, "sidecars": [{"name": "s", **MAIN}]}
    workloads = found(workflow(steps, {"name": "a", "container": MAIN}, many, {"name": "wait", "suspend": {}}))
    pods = {each.title: [parse_spec(spec) for spec in each.specs] for each in workloads}
    assert {title: [pod.is_guaranteed for pod in each] for title, each in pods.items()} == {
        "Workflow/x all two": [False, True],
        "Workflow/x a": [False, True],
        "Workflow/x b": [False],
    }
    assert [container.name for container in pods["Workflow/x b"][0].containers] == ["init", "wait", "c", "s"]


@pytest.mark.parametrize("empty", [{"steps": []}, {"dag": None}, {"suspend": None}])
def test_an_empty_field_of_another_type_does_not_hide_a_template(empty):
    templates = {"name": "a", "container": MAIN}, {"name": "b", "script": MAIN}, {"name": "c", "resource": {"a": "b"}}
    assert len(found(workflow(*(each | empty for each in templates)))) == 3


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (thing("VirtualMachine", "kubevirt.io/v1", spec={"instancetype": {"name": "u1.large"}}), "instance type"),
        (machine(memory={}), "sets no memory"),
        ({**machine(), "spec": {**machine()["spec"], "networks": [{"multus": {}}]}}, "NetworkAttachmentDefinition"),
        (workflow({"container": MAIN, "podSpecPatch": "{}"}), "podSpecPatch"),
        (workflow({"container": MAIN}, templateDefaults={"container": MAIN}), "templateDefaults"),
        (workflow({"container": {"resources": {"limits": {"cpu": "{{inputs.parameters.n}}"}}}}), "parameters"),
        (workflow({"dag": {"tasks": [{"templateRef": {"name": "y"}}]}}), "templateRef"),
        (workflow(workflowTemplateRef={"name": "y"}), "workflowTemplateRef"),
        (workflow({"resource": {"action": "create"}}), "may create pods"),
        (thing("Prometheus", "monitoring.coreos.com/v1", spec={"replicas": 2}), "may create pods"),
        (thing("Service", "serving.knative.dev/v1", spec={"template": {"spec": {"containers": [{}]}}}), "may add"),
        ({"kind": "Deploymnet"}, "may create pods"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_plain_is_never_admitted(value, words):
    (workload,) = found(value)
    assert words in workload.doubt


def test_a_template_is_trusted_if_its_operator_is_known_to_copy_it_or_the_user_says_so():
    spec = {"template": {"spec": {"containers": [MAIN]}}}
    assert not found(thing("Rollout", "argoproj.io/v1alpha1", spec=spec))[0].doubt
    assert not found(thing("Rollout", "example.com/v1", spec=spec), trust_templates=True)[0].doubt


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (machine(cpu={"cores": "many"}), "domain.cpu.cores: 'many'"),
        (machine(cpu={"dedicatedCpuPlacement": "ture"}), "expected true or false"),
        (machine(devices={"gpus": "a"}), "devices.gpus: expected a list"),
        (workflow({"container": {"resouces": {}}}), "should be spelled resources"),
        (workflow({"steps": "a"}), "steps: expected a list"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mistakes_are_named(value, words):
    with pytest.raises(ValueError, match=f"^{value['kind']}/x, .*{words}"):
        found(value)
