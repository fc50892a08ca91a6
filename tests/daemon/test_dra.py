"""DRA devices as the node's files alone describe them."""

import pytest
from grpc import StatusCode

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.model.devices import Device
from podresources_agent.model.dra import Health
from podresources_agent.simulator.checkpoints import dra_checkpoint
from podresources_agent.simulator.sysfs import two_socket_machine
from tests.support.dra import DRIVER, claim, device, holders
from tests.support.kubelet import restart
from tests.support.metrics import ANY_PORT, Scrape
from tests.support.pods import container, pod
from tests.support.sysfs import write_sysfs
from tests.support.waiting import code_of, wait_for

MACHINE = two_socket_machine()
PCI = {"0000:01:00.0": 0, "0000:01:00.1": 0, "0000:81:00.0": 1, "0000:81:00.1": 1}
HEALTHY, SICK = Health(True), Health(False, "XID 79\x1b")


@pytest.fixture
def node(node):
    node.install(MACHINE)
    write_sysfs(node.root, MACHINE, PCI)
    return node


def only_device(subject):
    [found] = subject.containers[0].claims[0].devices
    return found


@pytest.mark.parametrize("name", ["0000-81-00-0", "pci-0000-81-00-0", "0000-81-00-0-0x56c0"])
def test_field_case_35_a_device_whose_name_spells_a_pci_address(node, start, name):
    node.run(pod("net", cpus=[2], claims=[claim("nic", name)]))
    agent = start()
    for spelling in ("81:00.0", "0000:81:00.0", name):
        assert holders(agent, spelling) == [("net", "main", "nic")]
    assert holders(agent, "81:00.1") == []
    found = only_device(net := agent.get("net"))
    assert (found.numa_nodes, found.pci_address, found.pcie_root) == ([1], "0000:81:00.0", "pci0000:81")
    assert found.sources == {"numa_nodes": "sysfs", "pci_address": "name", "pcie_root": "sysfs"}
    [far] = net.alignment.misaligned
    assert (far.resource_name, far.id, far.numa_nodes) == (DRIVER, f"node-a/{name}", [1])


def test_a_device_that_appears_in_sysfs_later_modifies_only_its_holder(node, start):
    node.run(pod("late", claims=[claim("a", "0000-41-00-0")]))
    node.run(pod("other", claims=[claim("b", "0000-81-00-0")]))
    agent = start(poll_interval="50ms")
    mirror = agent.watch()
    [unknown] = agent.get("late").alignment.unknown
    assert (unknown.resource_name, unknown.id) == ("claim", "a")
    write_sysfs(node.root, MACHINE, PCI | {"0000:41:00.0": 0})
    assert only_device(mirror.wait_for_changes(1)[0].pod).numa_nodes == [0]
    assert agent.settled_story(mirror) == ["MODIFIED late"]


def test_whether_a_gpu_and_a_nic_share_a_pcie_root(node, start):
    def with_nic(name, gpu, nic):
        return pod(name, claims=[claim(name, gpu)], devices=[Device("example.com/nic", nic)] if nic else [])

    node.run(with_nic("near", "0000-81-00-0", "0000:81:00.1"))
    node.run(with_nic("far", "0000-81-00-0", "0000:01:00.0"))
    node.run(with_nic("unknown", "gpu-0", "0000:01:00.1"))
    node.run(with_nic("alone", "0000-81-00-0", None))
    agent = start(metrics_address=ANY_PORT)
    judged = {each.name: each.alignment for each in agent.list().pods}
    assert {name: a.one_pcie_root for name, a in judged.items() if a.HasField("one_pcie_root")} == {
        "near": True,
        "far": False,
    }
    roots = {root.name: [each.id for each in root.devices] for root in judged["far"].pcie_roots}
    assert roots == {"pci0000:01": ["0000:01:00.0"], "pci0000:81": ["node-a/0000-81-00-0"]}
    assert Scrape(agent).by("container_pcie_split", "pod") == {"near": 0, "far": 1}


def test_a_claim_that_containers_may_have_split_is_not_called_misaligned(node, start):
    split = claim("split", device("0000-01-00-0", "left"), device("0000-81-00-0", "right"))
    whole = claim("whole", device("0000-01-00-1", "both"), device("0000-81-00-1", "both"))
    for each in (split, whole):
        node.run(pod(each.name, container("a", claims=[each]), container("b", claims=[each])))
    agent = start()
    verdicts = {each.name: each.containers[0].alignment.verdict for each in agent.list().pods}
    assert verdicts == {"split": pb.Alignment.UNKNOWN, "whole": pb.Alignment.MISALIGNED}
    assert agent.get("split").containers[0].claims[0].scope == pb.Claim.CLAIM


def test_a_change_of_health_modifies_the_holders_and_restarts_do_not(node, start):
    shared, zero, one = claim("shared", "gpu-0"), device("gpu-0").key, device("gpu-1").key
    for each in (pod("a", claims=[shared]), pod("b", claims=[shared]), pod("c", claims=[claim("own", "gpu-1")])):
        node.run(each)
    node.report_dra_health({zero: HEALTHY, one: HEALTHY})
    agent = start(metrics_address=ANY_PORT)
    mirror = agent.watch()
    assert only_device(agent.get("a")).health == pb.ClaimDevice.HEALTHY

    node.report_dra_health({zero: SICK, one: HEALTHY})
    found = only_device(mirror.wait_for_changes(2)[0].pod)
    assert (found.health, found.health_message) == (pb.ClaimDevice.UNHEALTHY, "XID 79\\x1b")
    assert Scrape(agent).by("dra_device_healthy", "device") == {"node-a/gpu-0": 0, "node-a/gpu-1": 1}

    node.dra_socket(DRIVER).unlink()
    node.report_dra_health({})
    agent.list(consistent=True)
    node.report_dra_health({zero: SICK, one: HEALTHY})
    restart(node.kubelet, *node.kubelet.pods)
    wait_for(lambda: code_of(agent.list, consistent=True) is StatusCode.OK)
    assert agent.settled_story(mirror) == ["MODIFIED a", "MODIFIED b"]


def test_health_expires_once_the_driver_is_gone(node, start):
    node.run(pod("a", claims=[claim("own", "gpu-0")]))
    node.report_dra_health({device("gpu-0").key: HEALTHY}, timeout_seconds=0.2)
    agent = start(poll_interval="50ms")
    mirror = agent.watch()
    assert only_device(agent.get("a")).health == pb.ClaimDevice.HEALTHY
    node.dra_socket(DRIVER).rename(node.dra_socket("csi.example.com"))
    assert only_device(mirror.wait_for_changes(1)[0].pod).health == pb.ClaimDevice.HEALTH_UNSPECIFIED
    assert mirror.story() == ["MODIFIED a"]


def test_who_and_the_metrics_name_every_holder_of_a_shared_device(node, start):
    first, second = (claim(name, device("nic", share_id=name)) for name in ("first", "second"))
    for each in (pod("a", claims=[first]), pod("b", claims=[first, second]), leaver := pod("c", claims=[second])):
        node.run(each)
    agent = start(metrics_address=ANY_PORT)
    expected = [("a", "main", "first"), ("b", "main", "first"), ("b", "main", "second"), ("c", "main", "second")]
    assert holders(agent, "nic") == expected
    scrape = Scrape(agent)
    assert list(scrape.by("device_info", "pod", "container", "claim")) == expected
    assert scrape.by("dra_device_pods", "device") == {"node-a/nic": 3}
    node.delete(leaver)
    agent.list(consistent=True)
    assert holders(agent, "nic") == expected[:3]


def test_without_the_inventory_nothing_is_said_of_free_devices_or_uuids(node, start):
    node.run(pod("a", claims=[claim("own", "gpu-0")]))
    agent = start()
    reply = agent.allocatable()
    assert (reply.dra_inventory, reply.dra_devices, reply.total.dra_devices) == (False, [], [])
    for thing in ("GPU-1234", "0000:41:00.0"):
        assert "--dra-inventory" in agent.stub.GetHolders(pb.GetHoldersRequest(thing=thing)).caveat


def test_a_claim_that_kubelet_lists_for_no_container_is_the_pods(node, start):
    agent = start(metrics_address=ANY_PORT)
    mirror, nic = agent.watch(), claim("nic", "pci-0000-81-00-0")
    node.report_dra_health({nic.devices[0].key: SICK})
    node.run(net := pod("net", cpus=[2], unlisted=[container("init", claims=[nic])]))
    [added] = mirror.wait_for_changes(1)
    [found] = added.pod.unlisted_claims[0].devices
    assert (found.numa_nodes, found.health) == ([1], pb.ClaimDevice.UNHEALTHY)
    # Without the spec, it may be an init container's, whose place would not matter.
    assert added.pod.alignment.verdict == pb.Alignment.UNKNOWN
    assert holders(agent, "81:00.0") == [("net", "", "nic")]
    scrape = Scrape(agent)
    assert list(scrape.by("device_info", "pod", "claim")) == [("net", "nic")]
    assert scrape.by("dra_device_pods", "device") == {"node-a/pci-0000-81-00-0": 1}

    node.report_dra_health({nic.devices[0].key: HEALTHY})
    mirror.wait_for_changes(2)
    node.delete(net)
    assert agent.settled_story(mirror) == ["ADDED net", "MODIFIED net", "DELETED net POD_ENDED"]
    assert holders(agent, "81:00.0") == []


def test_an_unlisted_claim_that_comes_and_goes_modifies_its_pod(node, start):
    node.run(net := pod("net"))
    agent = start(poll_interval="50ms")
    mirror, checkpoint = agent.watch(), node.kubelet_root / "dra_manager_state"
    checkpoint.write_text(dra_checkpoint([pod("net", uid=net.uid, claims=[claim("nic", "0000-81-00-0")])]))
    assert mirror.wait_for_changes(1)[0].pod.unlisted_claims[0].devices[0].numa_nodes == [1]
    assert holders(agent, "81:00.0") == [("net", "", "nic")]
    checkpoint.write_text(dra_checkpoint([]))
    mirror.wait_for_changes(2)
    assert holders(agent, "81:00.0") == []
    assert agent.settled_story(mirror) == ["MODIFIED net", "MODIFIED net"]
