from dataclasses import replace

import pytest

from podresources_agent.model.devices import Devices
from podresources_agent.simulator.sysfs import two_socket_machine
from tests.support.metrics import ANY_PORT
from tests.support.sysfs import write_sysfs
from tests.support.waiting import wait_for

MACHINE = two_socket_machine()


@pytest.fixture
def node(node):
    """It has a PCI device at 0000:41:00.0 on NUMA node 0, and one at 0000:81:00.0 on node 1."""

    def offer(*devices):
        node.kubelet.allocatable = replace(node.kubelet.allocatable, devices=Devices.of(devices))
        node.checkpoint()

    def start(pod, replies=()):
        """`replies` are the plugins', by resource."""
        node.replies |= {(pod.uid, resource): reply for resource, reply in dict(replies).items()}
        node.run(pod)
        node.enforce(pod)
        return pod

    node.install(MACHINE)
    write_sysfs(node.root, MACHINE, {"0000:41:00.0": 0, "0000:81:00.0": 1, "0000:aa:00.1": 1})
    node.offer, node.start = offer, start
    return node


@pytest.fixture
def start(start):
    return lambda **settings: start(**{"metrics_address": ANY_PORT, "linger_grace": "50ms"} | settings)


@pytest.fixture
def connect(api, start):
    def start_connected(**settings):
        agent = start(dra_inventory=True, kubeconfig=api.kubeconfig, **settings)
        wait_for(lambda: not agent.allocatable().dra_inventory_problem, agent.log)
        return agent

    return start_connected
