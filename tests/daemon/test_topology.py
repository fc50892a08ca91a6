"""GetTopology, and the locality of what pods hold."""

from dataclasses import replace

import pytest

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.model.capacity import Allocatable
from podresources_agent.model.devices import Device
from podresources_agent.model.topology import Hugepages
from podresources_agent.simulator.files import put
from podresources_agent.simulator.sysfs import two_socket_machine
from tests.support.pods import pod
from tests.support.sysfs import write_sysfs
from tests.support.waiting import wait_for

MACHINE = two_socket_machine(hugepages=(Hugepages(2 << 20, 64),))
HEADER = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"


def policies(reply):
    names = ("topology_manager_policy", "topology_manager_scope", "cpu_manager_policy", "memory_manager_policy")
    return [*(getattr(reply, name) for name in names), list(reply.reserved_cpu_ids)]


def test_the_machine_and_its_policies(node, start):
    node.install(replace(MACHINE, isolated_cpu_ids=(6, 7)))
    reply = start().topology()
    assert reply.numa_nodes[0] == pb.NumaNode(
        id=0,
        cpu_ids=[0, 1, 2, 3],
        memory_bytes=8 << 30,
        hugepages=[pb.Hugepages(page_size_bytes=2 << 20, count=64)],
        distances={0: 10, 1: 21},
    )
    assert reply.numa_nodes[0].HasField("id")
    assert (reply.core_count, reply.socket_count, reply.isolated_cpu_ids) == (4, 2, [6, 7])
    assert [core.cpu_ids for core in reply.cores] == [[0, 1], [2, 3], [4, 5], [6, 7]]
    assert [cache.cpu_ids for cache in reply.last_level_caches] == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert policies(reply) == ["single-numa-node", "container", "static", "Static", [0, 1]]


def test_what_cannot_be_read_is_unknown_and_named(root, node, start):
    for name in ("cpu_manager_state", "memory_manager_state"):
        (node.kubelet_root / name).unlink()
    agent = start()
    reply = agent.topology()
    assert {origin.basis for origin in reply.policy_origins.values()} == {pb.PolicyOrigin.UNKNOWN}
    reply.ClearField("policy_origins")
    assert reply == pb.GetTopologyResponse(resource_version=agent.list().resource_version)
    assert f"{root}/sys/devices/system" in agent.problems()["topology"]
    assert f"{node.kubelet_root}/config.yaml" in agent.problems()["kubelet-config"]


def test_without_a_configuration_the_checkpoints_still_tell_some(node, start):
    node.install(MACHINE)
    (node.kubelet_root / "config.yaml").unlink()
    reply = start().topology()
    assert policies(reply) == ["", "", "static", "Static", [0, 1]]
    assert not reply.HasField("topology_manager_options")


def test_defaults_are_not_believed_of_a_kubelet_that_evidently_has_flags(node, start):
    node.install(MACHINE)
    put(node.kubelet_root / "config.yaml", HEADER)
    assert policies(start().topology()) == ["", "", "static", "Static", [0, 1]]


def test_drop_ins_beat_the_file_and_our_settings_beat_both(root, node, start):
    node.install(MACHINE)
    drop_in = f"{HEADER}topologyManagerScope: pod\ntopologyManagerPolicy: best-effort\n"
    put(root / "etc/kubernetes/kubelet.conf.d/10-scope.conf", drop_in)
    options = "prefer-closest-numa-nodes=true"
    reply = start(topology_manager_policy="restricted", topology_manager_policy_options=options).topology()
    assert policies(reply)[:2] == ["restricted", "pod"]
    assert dict(reply.topology_manager_options.values) == {"prefer-closest-numa-nodes": "true"}


def test_a_cpu_that_goes_offline_is_noticed_and_no_longer_free(root, node, start):
    node.install(MACHINE)
    agent = start()
    mirror = agent.watch()
    put(root / "sys/devices/system/cpu/online", "0-6\n")
    wait_for(lambda: agent.topology().offline_cpu_ids == [7])
    assert agent.topology().numa_nodes[1].cpu_ids == [4, 5, 6]
    assert agent.allocatable().free_cpu_ids == [2, 3, 4, 5, 6]
    mirror.wait(lambda: any(event.allocatable_changed for event in list(mirror.events)))


def test_cpus_carry_their_numa_nodes(node, start):
    node.install(MACHINE)
    node.run(pod("a", cpus=[3, 4]))
    node.run(replace(pod("b"), cpu_ids=(6, 7)))
    agent = start()
    assert (agent.get("a").containers[0].cpu_numa_nodes, agent.get("b").cpu_numa_nodes) == ([0, 1], [1])


@pytest.mark.parametrize("plugin_says", [(), (-1,)], ids=["no topology", "node -1"])
def test_a_device_without_locality_is_looked_up_or_unknown_but_never_on_node_0(root, node, start, plugin_says):
    ids = ("0000:81:00.0", "0000:82:00.0", "0000:83:00.0", "opaque")
    devices = (*(Device("example.com/nic", each, plugin_says) for each in ids), Device("z/told", "0000:84:00.0", (0,)))
    write_sysfs(root, MACHINE, {"0000:81:00.0": 1, "0000:82:00.0": -1, "0000:84:00.0": 1})
    node.kubelet.allocatable = Allocatable(devices=devices)
    node.run(pod("a", devices=devices))
    agent = start()
    expected = [([1], pb.SYSFS), *[([], pb.NUMA_SOURCE_UNKNOWN)] * 3, ([0], pb.DEVICE_PLUGIN)]
    for served in (agent.get("a").containers[0].devices, agent.allocatable().devices):
        assert [(device.numa_nodes, device.numa_source) for device in served] == expected
