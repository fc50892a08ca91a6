"""The hardware behind DRA devices, also where a device plugin offers the same."""

import time
from dataclasses import replace

import pytest

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.messages.pods import timestamp
from podresources_agent.model.devices import Device
from podresources_agent.model.pods import Claim
from tests.support.apiserver import pod_json
from tests.support.dra import BUS_ID, DRIVER, claim, claim_json, device, device_json, result_json, slice_json
from tests.support.hardware import A, B, contested, holders_of, physical, sizes
from tests.support.history import usage, who
from tests.support.metrics import Scrape
from tests.support.pods import pod
from tests.support.waiting import wait_for

NVIDIA, NVIDIA_DRA, DRANET = "nvidia.com/gpu", "gpu.nvidia.com", "dra.net"
NEAR, FAR = "0000:41:00.0", "0000:81:00.0"
NICS = slice_json(
    "nics", *(device_json(name, {"pciAddress": at}) for name, at in (("eth0", NEAR), ("eth1", FAR))), driver=DRANET
)
UNNAMED = Claim("default", "net", unnamed_drivers=(DRANET,))


def states(agent):
    return {each.name: each.State.Name(each.state) for each in agent.allocatable().dra_devices}


def claimant(node, api, name, device_name, driver=DRIVER, **result):
    subject = pod(name, claims=[claim(name, device(device_name, driver=driver))])
    api.put(claim_json(name, result_json(device_name, driver=driver, **result), pods=[subject.uid]))
    return node.start(subject)


@pytest.mark.parametrize("knows_claims", [True, False])
def test_field_case_70_two_claims_on_a_device_that_allows_one(node, api, connect, said, knows_claims):
    api.put(slice_json("gpus", device_json("gpu-0", {"uuid": A})))
    claimant(node, api, "a", "gpu-0"), claimant(node, api, "b", "gpu-0")
    api.forbid(*[] if knows_claims else ["get"])
    agent = connect()
    wait_for(lambda: contested(agent, "gpu-0") == {"a": True, "b": True})
    assert f"default/b was also given the hardware behind {DRIVER}/node-a/gpu-0" in said("check", "a", code=1)
    assert set(Scrape(agent).by("device_contested", "pod")) == {"a", "b"}
    assert ("admin access" in said("free")) != knows_claims
    assert ("dra-claims" in agent.problems()) != knows_claims


def test_field_case_70_admin_access_takes_nothing_and_needs_no_setting(node, api, connect, said):
    api.put(slice_json("gpus", device_json("gpu-0", {BUS_ID: NEAR}), device_json("gpu-1", {BUS_ID: FAR})))
    claimant(node, api, "job", "gpu-0")
    agent = connect()
    wait_for(lambda: states(agent))
    mirror = agent.watch()
    for name, gpu in (("watcher", "gpu-0"), ("idle-watcher", "gpu-1")):
        claimant(node, api, name, gpu, adminAccess=True)
    wait_for(lambda: sum(each.admin_access for name in (NEAR, FAR) for each in who(agent, name).holdings) == 2)
    assert "MODIFIED job" not in agent.settled_story(mirror)
    assert states(agent) == {"gpu-0": "HELD", "gpu-1": "FREE"}
    assert said("check").endswith("3 pods: 1 partly checked, 2 fine")
    assert "watcher (admin access)" in said("who", "gpu-0")
    assert sizes(agent) == {("job", DRIVER): 1, ("watcher", DRIVER): 0, ("idle-watcher", DRIVER): 0}


def test_field_case_71_a_plugin_and_a_driver_offer_one_gpu(node, api, connect, said):
    node.offer(whole := Device(NVIDIA, A, (0,)), Device(NVIDIA, B, (0,)))
    api.put(slice_json("gpus", device_json("gpu-0", {"uuid": A}), device_json("gpu-1", {"uuid": B}), driver=NVIDIA_DRA))
    first = node.start(pod("a", devices=[whole]))
    agent = connect()
    wait_for(lambda: states(agent) == {"gpu-0": "HELD", "gpu-1": "FREE"})
    assert contested(agent, "gpu-0") == contested(agent, A) == {"a": False}
    [_, known] = agent.allocatable().physical_devices
    assert (known.id, {A, "gpu-0"} <= set(known.names), known.numa_nodes) == (A, True, [0])
    assert "[@] gpu-0" in said("topology")

    mirror = agent.watch()
    claimant(node, api, "b", "gpu-0", NVIDIA_DRA)
    wait_for(lambda: contested(agent, "gpu-0") == contested(agent, A) == {"a": True, "b": True})
    assert "It is contested: it was given to default/a and default/b" in said("who", A)
    wait_for(lambda: [(each.name, each.route) for each in agent.get("a").rivals] == [("b", pb.Rival.HARDWARE)])
    assert said("check", code=1).endswith("2 pods: 2 faulty")
    assert "default/b was given CPUs or devices that default/a also has: node-a/gpu-0" in agent.log()
    assert not [each for each in agent.settled_story(mirror) if each.startswith("DELETED")]

    node.delete(first)
    assert contested(agent, A) == {"b": False}
    assert [each.contested for each in who(agent, A, since=0).holdings] == [True, True]
    found = agent.allocatable()
    assert (len(found.free_devices), [each.id for each in found.occupied_devices]) == (2, [A])
    assert physical(agent) == {NVIDIA: (2, 1)}
    assert f"all {NVIDIA} 2 1 1 {B}" in said("free")
    assert not agent.get("b").rivals


def test_field_case_72_a_gpu_beside_its_own_mig_devices(node, api, connect, said):
    migs = [device_json(f"gpu-0-mig-{n}", {"uuid": f"MIG-{n}", "parentUUID": A}) for n in (0, 1)]
    api.put(slice_json("gpus", device_json("gpu-0", {"uuid": A, "pcieBusID": FAR}), *migs, driver=NVIDIA_DRA))
    claimant(node, api, "a", "gpu-0-mig-0", NVIDIA_DRA)
    agent = connect()
    wait_for(lambda: states(agent) == {"gpu-0": "PARTLY_HELD", "gpu-0-mig-0": "HELD", "gpu-0-mig-1": "FREE"})
    assert [holders_of(agent, name) for name in ("gpu-0", FAR, "MIG-0", "MIG-1")] == [["a"]] * 3 + ["NOBODY"]
    assert [each.numa_nodes for each in agent.allocatable().dra_devices] == [[1]] * 3
    assert "Held in part" in said("free")
    assert sizes(agent) == {("a", NVIDIA_DRA): None}
    claimant(node, api, "b", "gpu-0-mig-1", NVIDIA_DRA)
    assert contested(agent, A) == {"a": False, "b": False}


@pytest.mark.parametrize("is_listed", [True, False])
def test_field_case_78_only_the_resource_claim_names_dranets_nic(node, api, connect, said, is_listed):
    subject = pod("a", cpus=[2], claims=[UNNAMED] * is_listed)
    node.start(replace(subject, unlisted_claims=(UNNAMED,) * (not is_listed)))
    spec = {"resourceClaims": [{"name": "net", "resourceClaimName": "net"}]}
    api.put(pod_json("a", subject.uid, node="node-a", spec=spec))
    api.put(NICS)
    api.forbid("get")
    agent = connect(pod_metadata=True)
    wait_for(lambda: states(agent) == {"eth0": "STATE_UNSPECIFIED", "eth1": "STATE_UNSPECIFIED"})
    assert holders_of(agent, FAR) == holders_of(agent, "eth0") == "UNKNOWN_HARDWARE"
    assert agent.get("a").alignment.verdict == pb.Alignment.UNKNOWN

    api.put(claim_json("net", result_json("eth1", driver=DRANET), pods=[subject.uid]))
    api.forbid()
    wait_for(lambda: states(agent) == {"eth0": "FREE", "eth1": "HELD"})
    assert (holders_of(agent, FAR), holders_of(agent, NEAR)) == (["a"], "NOBODY")
    assert "eth1" in said("check", code=1)
    [row] = usage(agent, resource_name=DRANET).rows
    assert row.physical_seconds == row.held_seconds == pytest.approx(usage(agent).rows[0].held_seconds, abs=0.5)


def test_field_case_78_without_the_inventory_the_claim_has_its_driver_and_the_rest_is_unknown(node, start, said):
    node.offer(Device(NVIDIA, A), Device("example.com/nic", FAR))
    node.start(replace(pod("a", cpus=[2]), unlisted_claims=(UNNAMED,)))
    agent = start()
    assert agent.get("a").unlisted_claims[0].unnamed_drivers == [DRANET]
    assert "dra.net:net" in said("list", "--resource", DRANET)
    assert "run the agent with --dra-inventory" in said("who", FAR, code=3)
    assert holders_of(agent, A) == "NOBODY"
    assert physical(agent) == {NVIDIA: (1, 1), "example.com/nic": (1, None)}
    assert f"all example.com/nic 1 0 <=1 {FAR}" in said("free")
    assert all("example.com/nic is an upper bound" in said(command) for command in ("free", "topology"))
    assert "1 unknown" in said("check", code=3)


def test_field_case_79_shares_without_a_share_id(node, api, connect):
    def shareable(name, capacity, **attributes):
        sized = {name: {"value": value} for name, value in capacity.items()}
        return device_json(name, attributes, allowMultipleAllocations=True, capacity=sized)

    api.put(slice_json("gpus", shareable("gpu-0", {"memory": "80Gi"}, uuid=A)))
    api.put(slice_json("cpus", shareable("cpudevnuma000", {"dra.cpu/cpu": "32"}), driver="dra.cpu"))
    claimant(node, api, "quarter", "gpu-0", consumedCapacity={"memory": "20Gi"})
    claimant(node, api, "unsized", "gpu-0", consumedCapacity={"memory": "0"})
    claimant(node, api, "four", "cpudevnuma000", "dra.cpu", consumedCapacity={"dra.cpu/cpu": "4"})
    agent = connect()
    wait_for(lambda: set(states(agent).values()) == {"SHARED"})
    assert sizes(agent) == {("quarter", DRIVER): 0.25, ("unsized", DRIVER): None, ("four", "dra.cpu"): 4}
    assert [row.shared for row in usage(agent).rows] == [True] * 3
    assert contested(agent, A) == {"quarter": False, "unsized": False}


def test_field_case_80_what_is_no_hardware_has_no_place(node, start, said):
    channel = claim("imex", device("channel-0", driver="compute-domain.nvidia.com"))
    node.start(pod("a", cpus=[2], gpus=[0], devices=[Device("devices.kubevirt.io/kvm", "kvm7")], claims=[channel]))
    assert start().get("a").alignment.verdict == pb.Alignment.ALIGNED
    assert said("check").endswith("1 pod: 1 partly checked")


@pytest.mark.parametrize("wanted", [{"exclusive_only": True}, {"resource_name": DRIVER}])
def test_field_case_81_filters_see_unlisted_claims(node, start, wanted):
    agent = start()
    mirror = agent.watch(send_initial_events=True, **wanted)
    bare = node.start(pod("a"))
    assert agent.uids(consistent=True)
    node.checkpoint(replace(bare, unlisted_claims=(claim("net", "nic-0"),)))
    [added] = mirror.wait_for_changes(1)
    assert (added.action, added.reason, added.pod) == (added.ADDED, added.FILTER_CHANGED, agent.list(**wanted).pods[0])
    then = timestamp(time.time())
    node.checkpoint(bare)
    [_, deleted] = mirror.wait_for_changes(2)
    assert (deleted.action, deleted.reason, len(deleted.pod.unlisted_claims)) == (
        added.DELETED,
        added.FILTER_CHANGED,
        1,
    )
    assert (agent.uids(**wanted), agent.uids(at=then, **wanted)) == ({}, {"default/a": bare.uid})


def test_field_case_82_an_address_after_any_prefix_counts_if_sysfs_has_it(node, start):
    names = "qatvf-0000-aa-00-1", "slot-2024-12-01-3"
    node.start(pod("a", claims=[claim("qat", *(device(name, driver="qat.intel.com") for name in names))]))
    agent = start()
    found = [(each.pci_address, each.numa_nodes) for each in agent.get("a").containers[0].claims[0].devices]
    assert (found, holders_of(agent, "aa:00.1")) == ([("0000:aa:00.1", [1]), ("", [])], ["a"])
