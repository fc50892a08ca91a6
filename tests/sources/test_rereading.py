"""What makes no file event is still read again in time."""

import pytest

from podresources_agent.simulator.kubelet import list_reply
from podresources_agent.simulator.sysfs import two_socket_machine
from tests.support.node import ScriptedNode
from tests.support.pods import pod
from tests.support.stepper import Stepper

MACHINE = two_socket_machine(cores_per_socket=2, memory_bytes=8 << 30)


@pytest.fixture
def node(root):
    node = ScriptedNode(root)
    node.install(MACHINE)
    return node


def test_polls_come_round_to_every_pod(node):
    pods = [pod(name) for name in "abcde"]
    for each in pods:
        node.run(each)
        node.enforce(each)
    stepper = Stepper(node.root, poll_interval=0)
    stepper.step(0, list_reply(pods), 1)
    for each in pods:
        # Writing through a link from elsewhere makes no event in the cgroup.
        (link := node.root / each.name).hardlink_to(node.cgroups.container_path(each, "main") / "cpu.max")
        link.write_text("20000 100000\n")
    for now in range(1, 10):
        stepper.step(now, list_reply(pods), 1)
    assert [each.containers[0].enforced.cpu_limit_millis for each in stepper.pods.values()] == [200] * 5


def test_the_configuration_is_read_as_soon_as_kubelet_restarts(node):
    stepper = Stepper(node.root)
    stepper.step(0, b"", connection=1)
    assert stepper.store.snapshot.node.policies.topology_manager_scope == "container"
    node.install(MACHINE, scope="pod")
    stepper.step(0.1, b"", connection=2)
    assert stepper.store.snapshot.node.policies.topology_manager_scope == "pod"
