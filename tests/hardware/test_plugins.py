"""What device plugins really hand out, from the real daemon and through every command."""

import base64
import json
import sqlite3
import zlib
from contextlib import closing

import pytest

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.model.devices import Device
from tests.support.hardware import (
    A,
    B,
    add_device_node,
    add_nvidia_gpu,
    add_virtual_function,
    holders_of,
    physical,
    reply,
    sizes,
)
from tests.support.history import wait_until_saved, who
from tests.support.kubelet import restart
from tests.support.metrics import Scrape
from tests.support.pods import pod
from tests.support.waiting import wait_for

NVIDIA, NEAR, FAR = "nvidia.com/gpu", "0000:41:00.0", "0000:81:00.0"
HAMI = [Device(NVIDIA, f"{uuid}-{n}", (node,)) for node, uuid in enumerate((A, B)) for n in range(4)]


def hami_reply(gpus, percent):
    return reply({"NVIDIA_VISIBLE_DEVICES": gpus, "CUDA_DEVICE_SM_LIMIT": percent, "CUDA_DEVICE_MEMORY_LIMIT_0": "1m"})


def test_field_case_73_hami_gives_a_quarter_of_another_gpu(node, start, said):
    node.offer(*HAMI)
    node.start(pod("a", cpus=[2], devices=HAMI[:1]), {NVIDIA: hami_reply(B, "25")})
    add_nvidia_gpu(node.root, FAR, B, 5)
    agent = start()

    [device] = agent.get("a").containers[0].devices
    assert (device.id, device.physical_ids, device.physical_amount) == (f"{A}-0", [B], 0.25)
    for name in (B, FAR, "PCI:0000:81:00", "nvidia5", "/dev/nvidia5", f"{A}-0"):
        wait_for(lambda name=name: holders_of(agent, name) == ["a"])
    assert said("who", A) == f"No pod was given {A}."
    assert f"Kubelet lists default/a with {A}-0, but the device plugin gave it {B}." in said("who", B)
    assert sizes(agent) == {("a", "cpu"): 1, ("a", NVIDIA): 0.25}
    assert [each.devices[0].free_physical for each in agent.allocatable().numa_nodes] == [1, 0]
    assert f"which has {B}, is on NUMA 1, away from NUMA 0" in said("check", code=1)
    assert f"on NUMA 0 (says its plugin) - has 0.25 of {B}" in said("get", "a")
    assert f"[....] {A}" in said("topology")
    assert f"[A...] {B}" in said("topology")
    scrape = Scrape(agent)
    assert scrape.by("device_info", "base_device", "physical_device", "numa_nodes") == {(B, B, "1"): 1}
    held, whole = (scrape.by(f"{name}_seconds_total", "resource")[NVIDIA] for name in ("held", "physical"))
    assert whole == pytest.approx(held / 4)


def test_a_restart_of_kubelet_is_no_news_about_the_hardware(node, start):
    slices = [Device("nvidia.com/gpu.shared", f"GPU-x::{n}", (0,)) for n in range(4)]
    node.offer(*HAMI, *slices)
    pods = (
        node.start(pod("a", devices=HAMI[:1]), {NVIDIA: hami_reply(B, "25")}),
        node.start(pod("b", devices=slices[:1])),
    )
    agent = start()
    mirror, before = agent.watch(), agent.list().pods
    node.kubelet.stop()
    agent.wait_until_stale()
    node.offer()
    restart(node.kubelet, *pods)
    wait_for(lambda: not (found := agent.allocatable()).stale and not found.devices)
    assert (agent.settled_story(mirror), agent.list().pods) == ([], before)
    assert sizes(agent) == {("a", NVIDIA): 0.25, ("b", "nvidia.com/gpu.shared"): 0.25}


def test_field_case_74_a_hundred_cores_are_one_gpu(node, start):
    cores = [Device("volcano.sh/vgpu-cores", f"{A}-core-{n}") for n in range(100)]
    node.offer(*cores)
    node.start(pod("a", devices=cores[:25]), {"volcano.sh/vgpu-cores": b""})
    agent = start()
    assert physical(agent) == {"volcano.sh/vgpu-cores": (1, 0)}
    assert [each.id for each in agent.allocatable().physical_devices] == [A]
    assert sizes(agent) == {("a", "volcano.sh/vgpu-cores"): 0.25}


def test_field_case_75_intels_cards(node, start, said):
    cards = [Device("gpu.intel.com/i915", f"card{card}-{n}") for card in (0, 1) for n in range(4)]
    node.offer(*cards, monitor := Device("gpu.intel.com/i915_monitoring", "all"))
    for number, address in enumerate((NEAR, FAR)):
        add_device_node(node.root, address, "drm", f"dri/card{number}")
        add_device_node(node.root, address, "drm", f"dri/renderD{128 + number}")
    for name, card in zip("ab", cards, strict=False):
        node.start(
            pod(name, devices=[card]), {card.resource_name: reply(nodes=["/dev/dri/card0", "/dev/dri/renderD128"])}
        )
    node.start(
        pod("stats", devices=[monitor]), {monitor.resource_name: reply(nodes=["/dev/dri/card0", "/dev/dri/card1"])}
    )
    agent = start()
    for name in ("card0", "/dev/dri/card0", "renderD128", NEAR):
        assert holders_of(agent, name) == ["a", "b"], name
    assert said("who", "renderD129") == "No pod was given renderD129."
    assert physical(agent)["gpu.intel.com/i915"] == (2, 1)
    assert "(1 whole device)" in said("free")
    assert [(each.id, each.numa_nodes) for each in agent.allocatable().physical_devices] == [(NEAR, [0]), (FAR, [1])]
    assert sizes(agent) == {(name, "gpu.intel.com/i915"): 0.25 for name in "ab"} | {("stats", monitor.resource_name): 0}


def test_field_case_76_amds_partitions_do_not_name_their_gpu(node, start, said):
    parts = [Device("amd.com/gpu", each) for each in (NEAR, "amdgpu_xcp_0", FAR, "amdgpu_xcp_7")]
    node.offer(*parts)
    add_device_node(node.root, None, "drm", "dri/card2")
    node.start(pod("a", devices=parts[1:2]), {"amd.com/gpu": reply(nodes=["/dev/kfd", "/dev/dri/card2"])})
    agent = start()
    assert holders_of(agent, NEAR) == holders_of(agent, NEAR, since=agent_start(agent)) == "UNKNOWN_HARDWARE"
    assert "default/a may have a part of it" in said("who", NEAR, code=3)
    assert physical(agent) == {"amd.com/gpu": (None, None)}
    node.start(pod("b", devices=parts[:1]))
    assert holders_of(agent, NEAR) == ["b"]
    assert sizes(agent) == {("a", "amd.com/gpu"): None, ("b", "amd.com/gpu"): None}


def agent_start(agent):
    return who(agent, "cpu0").history_since.ToNanoseconds() / 1e9 + 0.001


@pytest.mark.parametrize(
    "given", [reply({"ASCEND_VISIBLE_DEVICES": "0"}), reply(nodes=["/dev/davinci0", "/dev/hisi_hdc"])]
)
def test_field_case_77_ascend_hands_out_another_device(node, start, said, given):
    npus = [Device("huawei.com/Ascend910", f"Ascend910-{n}") for n in range(4)]
    node.offer(*npus)
    node.start(pod("a", devices=npus[3:]), {"huawei.com/Ascend910": given})
    agent = start()
    assert holders_of(agent, "Ascend910-0") == holders_of(agent, "Ascend910-3") == ["a"]
    assert holders_of(agent, "/dev/davinci3") == "NOBODY"
    assert "the device plugin gave it davinci0" in said("who", "Ascend910-3")
    assert "4 1 3 Ascend910-1,Ascend910-2,Ascend910-3" in said("free", "-o", "wide")
    assert "[A] Ascend910-0 [.] Ascend910-1 [.] Ascend910-2 [.] Ascend910-3" in said("topology")
    assert (physical(agent), sizes(agent)) == ({"huawei.com/Ascend910": (4, 3)}, {("a", "huawei.com/Ascend910"): 1})

    # Kubelet's ID for the next pod is that of the first pod's device, which is no contest.
    node.start(pod("b", devices=npus[:1]), {"huawei.com/Ascend910": reply({"ASCEND_VISIBLE_DEVICES": "1"})})
    assert not any(each.rivals for each in agent.list(consistent=True).pods)


def test_a_vendor_that_has_no_row_is_known_by_its_device_nodes_and_keeps_its_secrets(node, start, said, root):
    secret = "hunter2-s3cr3t"
    widgets = [Device("acme.example/widget", name, (0,)) for name in ("w-a", "w-b")]
    node.offer(*widgets)
    add_device_node(node.root, FAR, "acme", "acme1")
    given = reply(
        envs={"TOKEN": secret, secret: "1", "PCIDEVICE_X_INFO": secret, "NVIDIA_VISIBLE_DEVICES": secret},
        nodes=["/dev/acmectl", f"/dev/{secret}", "/dev/acme1"],
        mounts=[f"/run/{secret}", f"/var/run/nvidia-container-devices/{secret}"],
        annotations={"token": secret, "cdi.k8s.io/acme": f"acme.example/widget={secret}"},
        cdi=[f"nvidia.com/gpu={secret}"],
    )
    node.start(pod("a", cpus=[2], devices=widgets[:1]), {"acme.example/widget": given})
    agent = start(state_dir=root / "state", log_level="debug")

    assert holders_of(agent, FAR) == holders_of(agent, "acme1") == holders_of(agent, "w-a") == ["a"]
    assert holders_of(agent, NEAR) == holders_of(agent, "w-b") == "NOBODY"
    assert f"w-a of container main, which has {FAR}, is on NUMA 1, away from NUMA 0" in said("check", code=1)
    assert (physical(agent), sizes(agent)["a", "acme.example/widget"]) == ({"acme.example/widget": (None, None)}, None)

    replies = agent.list(), agent.allocatable(), agent.status(), agent.topology(), who(agent, FAR)
    assert "/dev/acme1" in replies[1].physical_devices[0].names
    wait_until_saved(root / "state")
    outputs = [*map(str, replies), Scrape(agent).text, said("get", "a")]
    agent.stop()
    with closing(sqlite3.connect(root / "state/history.db")) as db:
        outputs += [repr(zlib.decompress(data)) for (data,) in db.execute("SELECT data FROM states")]
    outputs += [agent.log(), *(repr(path.read_bytes()) for path in (root / "state").iterdir())]
    assert sum(FAR in each for each in outputs) >= 6
    assert not [each for each in outputs if secret in each or base64.b64encode(given).decode() in each]


def test_virtual_functions_are_parts_of_their_port(node, start):
    functions = [Device("intel.com/sriov", f"0000:41:02.{n}") for n in range(3)]
    for each in functions:
        add_virtual_function(node.root, NEAR, each.id)
    node.offer(*functions)
    for name, each in zip("ab", functions, strict=False):
        node.start(pod(name, devices=[each]), {"intel.com/sriov": reply({"PCIDEVICE_INTEL_COM_SRIOV": each.id})})
    agent = start()
    assert [holders_of(agent, name) for name in (NEAR, "41:02.1", "41:02.2")] == [["a", "b"], ["b"], "NOBODY"]
    assert physical(agent) == {"intel.com/sriov": (1, 0)}
    assert agent.get("a").containers[0].devices[0].physical_ids == [NEAR]
    assert (agent.get("a").rivals, sizes(agent)["a", "intel.com/sriov"]) == ([], None)


def test_hardware_that_is_learnt_late_is_modified_and_counts_from_the_start(node, start, cli):
    node.offer(whole := Device(NVIDIA, "nvidia1"))
    node.start(pod("a", devices=[whole]))
    agent = start()
    mirror = agent.watch()
    add_nvidia_gpu(node.root, FAR, B, 1)
    agent.read_kubelet()
    [event] = mirror.wait_for_changes(1)
    [device] = event.pod.containers[0].devices
    assert (event.action, device.physical_ids, device.numa_nodes) == (pb.WatchEvent.MODIFIED, [B], [1])
    [holding] = who(agent, B, since=agent_start(agent)).holdings
    assert (holding.physical_ids, holding.since_earlier) == ([B], True)
    past = json.loads(cli("free", "--at", "0s", "-o", "json").stdout)
    assert [each["id"] for each in past["physical_devices"]] == [B]
