"""What the NodeResourceTopology object says."""

import json
from dataclasses import replace

import grpc
import pytest

from podresources_agent.model.capacity import Allocatable
from podresources_agent.model.methods import GET_ALLOCATABLE
from podresources_agent.model.pods import Memory
from podresources_agent.simulator.files import put
from podresources_agent.simulator.sysfs import two_socket_machine
from tests.support.kubelet import failing
from tests.support.pods import GPU, gpu, pod
from tests.support.recording import frames
from tests.support.resource_topology import FINGERPRINT, ask, attributes, fingerprint_of, resources
from tests.support.waiting import code_of, wait_for

GIB = 1 << 30


@pytest.fixture
def machine(node):
    node.install(two_socket_machine(), [gpu(number) for number in range(4)])
    return node


def test_the_first_frame_of_a_real_node(recorded, start):
    recorded.play(frames("lifecycle")[0])
    document = ask(start(fingerprint_method="with-exclusive-resources"))
    assert (document["apiVersion"], document["metadata"]) == ("topology.node.k8s.io/v1alpha2", {"name": "node-a"})
    assert attributes(document)[FINGERPRINT] == "pfp0v00165005ad02df9c63b"
    assert attributes(document)[f"{FINGERPRINT}Method"] == "with-exclusive-resources"
    assert [(zone["name"], zone["type"]) for zone in document["zones"]] == [("node-0", "Node"), ("node-1", "Node")]
    first, second = resources(document, 0), resources(document, 1)
    # One of the three is a finished init container's.
    assert (first["cpu"], second["cpu"], second[GPU]) == ((4, 3, 0), (4, 4, 2), (2, 2, 2))
    # Only sysfs knows where these sit.
    assert "example.com/nic" not in first | second


def test_amounts_and_attributes(machine, start):
    config = machine.kubelet_root / "config.yaml"
    options = {"topologyManagerPolicyOptions": {"max-allowable-numa-nodes": "16"}}
    put(config, json.dumps(json.loads(config.read_text()) | options))
    pods = pod("a", cpus=[2], gpus=[0], memory=[Memory("memory", GIB, (0,))]), pod("shared")
    for each in pods:
        machine.run(each)
    machine.kubelet.allocatable = replace(machine.kubelet.allocatable, devices=(gpu(1),))
    document = ask(start())

    assert resources(document, 0) == {"cpu": (4, 2, 1), "memory": (8 * GIB, 7 * GIB, 6 * GIB), GPU: (2, 1, 1)}
    assert document["zones"][1]["costs"] == [{"name": "node-0", "value": 21}, {"name": "node-1", "value": 10}]
    assert attributes(document) == {
        "topologyManagerPolicy": "single-numa-node",
        "topologyManagerScope": "container",
        "topologyManagerMaxNUMANodes": "16",
        FINGERPRINT: fingerprint_of(*pods),
        f"{FINGERPRINT}Method": "all",
        "topology.node.k8s.io/numaplacement-metadata": "npv0v001::ve=leb89::cc=1::nn=2::bn=0",
    }


def test_what_is_unknown_or_not_managed_is_left_out(machine, start):
    (machine.kubelet_root / "config.yaml").unlink()
    machine.kubelet.allocatable = Allocatable(devices=(gpu(0),))
    document = ask(start())
    assert attributes(document).keys() == {FINGERPRINT, f"{FINGERPRINT}Method"}
    assert (resources(document, 0), resources(document, 1)) == ({GPU: (1, 1, 1)}, {})


def test_the_amounts_are_never_behind_the_fingerprint(machine, start):
    agent = start(admission_timeout="1h")
    slow = pod("slow", cpus=[4, 5], memory=[Memory("memory", 9 * GIB, (0, 1))])
    machine.list(slow)
    agent.read_kubelet(times=3)
    early = ask(agent)
    assert (resources(early, 1)["cpu"], attributes(early)[FINGERPRINT]) == ((4, 4, 2), fingerprint_of())
    # Nothing says how the memory is split.
    assert resources(early, 1)["memory"] == (8 * GIB, 7 * GIB, 0)

    machine.run(slow)
    wait_for(lambda: attributes(ask(agent))[FINGERPRINT] == fingerprint_of(slow))
    # Now the checkpoint does.
    assert resources(ask(agent), 1) == resources(early, 1) | {"memory": (8 * GIB, 7 * GIB, 5 * GIB)}


def test_refusals(node, start):
    agent = start()
    assert code_of(ask, agent) is grpc.StatusCode.FAILED_PRECONDITION
    usual = node.kubelet.answers[GET_ALLOCATABLE]
    node.kubelet.answers[GET_ALLOCATABLE] = failing(grpc.StatusCode.UNKNOWN, "broken")
    node.checkpoint()
    agent.wait_for_problem("kubelet-allocatable")
    assert code_of(ask, agent) is grpc.StatusCode.UNAVAILABLE

    node.kubelet.answers[GET_ALLOCATABLE] = usual
    wait_for(lambda: code_of(ask, agent) is grpc.StatusCode.FAILED_PRECONDITION)
    node.kubelet.stop()
    agent.wait_until_stale()
    assert code_of(ask, agent) is grpc.StatusCode.UNAVAILABLE
