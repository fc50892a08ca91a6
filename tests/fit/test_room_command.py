"""Counts, remedies and field cases 91 to 95 on one node, through the real command and the real daemon."""

import json
from dataclasses import replace

import pytest

from podresources_agent.client import Client, InvalidArgumentError
from podresources_agent.model.devices import Device
from podresources_agent.model.resources import Resources
from podresources_agent.simulator.files import put
from podresources_agent.simulator.sysfs import two_socket_machine
from tests.fit.machines import GPU, spec, wants
from tests.fit.objects import deployment, thing
from tests.support.apiserver import NODE, container_json, pod_json
from tests.support.pods import container, gpu, pod, static_pod
from tests.support.waiting import wait_for

TRAINER = spec(wants(2, gpu=1))


@pytest.fixture
def node(make_node):
    """NUMA node 0 has CPUs 2 and 3 to give, and NUMA node 1 has CPUs 4 to 7."""
    node = make_node()
    node.install(two_socket_machine(), [gpu(number) for number in range(4)])
    return node


@pytest.fixture
def fit(said, tmp_path):
    def run(*objects, options="", code=0):
        (tmp_path / "pods.json").write_text("\n".join(map(json.dumps, objects)))
        return said("fit", "-f", tmp_path / "pods.json", *options.split(), code=code)

    return run


def test_field_case_91_a_deployment_with_room_for_one_of_ten(node, start, fit):
    node.run(pod("encoder", cpus=[4, 5, 6], namespace="video"))
    start()
    report = fit(deployment("web", TRAINER, 10))
    assert report.startswith("Deployment/web: room for 1 of 10 replicas")
    assert "3 free GPUs on NUMA 0-1 are stranded for this pod: they have too few CPUs beside them." in report
    assert "room for 1 of 3 replicas" in fit(deployment("web", TRAINER, 10), options="--replicas 3")
    assert "room for 3 of 10" in fit(deployment("web", TRAINER, 10), options="--without encoder")
    report = fit(deployment("web", TRAINER, 10), options="--make-room")
    assert "Moving video/encoder makes room for 2 more. It is unknown whether video/encoder would fit" in report
    assert "controllers are unknown" in report

    [answer] = json.loads(fit(deployment("web", TRAINER, 10), options="--make-room -o json"))["pods"]
    assert answer["replicas"] == {"asked": 10, "running": 0, "least": 1, "most": 1, "needed": 10}
    assert [each["name"] for each in answer["remedy"]["pods"]] == ["encoder"]
    assert "does not have the pod video/other" in fit(
        thing("Pod", spec=TRAINER), options="--without video/other", code=2
    )
    assert "cannot be used with --at" in fit(thing("Pod", spec=TRAINER), options="--make-room --at 1s", code=2)


def test_field_case_92_two_pods_that_want_the_one_usable_gpu(node, start, fit):
    node.run(pod("encoder", cpus=[4, 5, 6]))
    start()
    first, second = (thing("Pod", spec=TRAINER) | {"metadata": {"name": name}} for name in "ab")
    report = fit(first, second, options="--make-room")
    assert ("Pod/a: admitted" in report, "Pod/b: admitted" in report) == (True, True)
    assert (
        "Together: each fits alone, but not all at once "
        "After the earlier workloads are placed, Pod/b has room for 0 of 1" in report
    )
    assert "Moving default/encoder makes room for 1 more." in report
    assert "Together: room for all" in fit(first, second, options="--without default/encoder")


def test_field_case_93_free_cpus_that_the_other_pods_requests_have_taken(node, start, fit):
    node.run(pod("shared", replace(container(), allocated=Resources(cpu_request_millis=4500))))
    start()
    report = fit(thing("Pod", spec=spec(wants(3))), options="--make-room", code=1)
    assert report.startswith("Pod/x: no room The pod requests 3 CPUs, and the other pods' requests leave")
    assert "Moving default/shared makes room for 1 more." in report


def test_field_case_94_the_verdict_under_each_policy(make_node, start, fit):
    (node := make_node()).install(two_socket_machine(), [gpu(0), gpu(2)])
    node.kubelet.allocatable = replace(node.kubelet.allocatable, cpu_ids=(), memory=())
    put(node.kubelet_root / "config.yaml", "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n")
    start(cpu_manager_policy="none", memory_manager_policy="None")
    assert (
        "POLICY VERDICT none admitted best-effort admitted restricted admitted "
        "single-numa-node rejected with TopologyAffinityError"
    ) in fit(thing("Pod", spec=spec(wants(1, gpu=2))), code=3)


def test_field_case_95_several_replicas_of_a_shared_gpu(make_node, start, fit):
    make_node().install(two_socket_machine(), [Device(GPU, f"GPU-a::{n}", (0,)) for n in range(10)])
    start()
    assert "Warning: the device plugin may refuse this pod" in fit(thing("Pod", spec=spec(wants(gpu=10))))
    assert "Warning" not in fit(thing("Pod", spec=spec(wants(gpu=1), wants(gpu=1))))


def test_replicas_that_run_are_not_needed_again_and_are_never_moved(node, start, api, fit):
    def run(made, kind, owner, cpus):
        node.run(made)
        owners = [{"kind": kind, "name": owner, "controller": True}]
        amounts = {"cpu": cpus, "memory": "1Mi"}
        containers = [container_json("a", amounts, amounts)]
        api.put(pod_json(made.name, made.uid, containers=containers, ownerReferences=owners))

    run(pod("web-5d8f7-a", container("a", cpus=[2, 3], gpus=[0])), "ReplicaSet", "web-5d8f7", "2")
    run(pod("daemon", container("a", cpus=[4])), "DaemonSet", "daemon", "1")
    node.run(static_pod("etcd", cpus=[5, 6]))
    agent = start(node_name=NODE, pod_metadata=True, kubeconfig=api.kubeconfig)
    wait_for(lambda: agent.get("daemon").owner.kind)
    assert "needs no more room" in fit(deployment("web", TRAINER, 1))
    report = fit(deployment("web", TRAINER, 3), options="--make-room", code=1)
    assert "room for 0 of 2 replicas The workload asks for 3 replicas, and has 1 already." in report
    assert "Found no pods to move: even without all the pods that can be moved" in report
    assert "The workload has 1 pod with other resources" in fit(deployment("web", spec(wants(1, gpu=1)), 2))


def test_the_rpc_refuses_what_it_cannot_answer(node, agent):
    with pytest.raises(InvalidArgumentError, match="expected namespace/name, got 'encoder'"):
        Client(agent.socket).fit(TRAINER, without=["encoder"])
