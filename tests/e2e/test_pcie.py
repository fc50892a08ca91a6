"""PCIe distances and a narrow link, on the switches and cards that the lab's machine has."""

import shutil
from itertools import combinations
from pathlib import Path

import pytest

from podresources_agent.hardware.distances import distance
from podresources_agent.model.pcie import PciDevice
from tests.e2e.cluster import SHARE, until
from tests.e2e.pods import container, pod
from tests.e2e.release import ask
from tests.e2e.vendor.control import running_plugins
from tests.support.hwloc import hwloc_distances
from tests.support.metrics import Scrape

# The agent remembers the devices of plugins that have gone, until it restarts.
pytestmark = pytest.mark.last

GPU, FAR_GPU, CARD = "0000:45:00.0", "0000:84:00.0", "0000:03:00.0"
# These are by their distance from GPU.
NICS = {
    "PIX": "0000:46:00.0",
    "PXB": "0000:49:00.0",
    "PHB": "0000:4a:00.0",
    "NODE": "0000:c1:00.0",
    "SYS": "0000:83:00.0",
}
# Each device has a resource of its own, so that a pod can ask for it.
DEVICES = {"gpu": GPU, "far-gpu": FAR_GPU, "card": CARD} | {level.lower(): each for level, each in NICS.items()}
# QEMU reports all 16 lanes above the first card, and one lane above the second.
WIDE, NARROW = ",x-disable-pcie=on,disable-legacy=on", ""


@pytest.fixture(scope="module")
def plugins(cluster):
    # They are all said to be on one NUMA node, or kubelet would not admit the far pairs.
    with running_plugins(cluster, {f"pcie.example/{name}": {at: (0, {})} for name, at in DEVICES.items()}):
        yield


def holder(name, *resources):
    return pod(name, container(resources={"limits": {f"pcie.example/{each}": 1 for each in resources}}))


def check(name):
    done = ask("check", f"default/{name}")
    return done.returncode, " ".join(done.stdout.split())


def test_check_names_each_distance_and_the_closer_nic(cluster, plugins, agent):
    for level in ("SYS", "NODE", "PHB", "PXB", "PIX"):
        cluster.start(holder(name := level.lower(), "gpu", name))
        code, said = check(name)
        # A distance is no fault, but a device on another NUMA node is misaligned.
        assert (code, "away from NUMA" in said) == ((1, True) if level == "SYS" else (0, False))
        assert f"GPU {GPU} is {level} (" in said
        assert f"from its nearest NIC, {NICS[level]}" in said
        assert (f"NIC {NICS['PIX']} of pcie.example/pix is free, and would be PIX" in said) == (level != "PIX")
        if level == "PXB":
            cluster.start(holder("rival", "pix"))
            assert "No closer device is free" in check(name)[1]
            scrape = Scrape(agent)
            assert scrape.by("pcie_distance_info", "pod", "distance") == {(name, level): 1}
            assert scrape.by("pcie_closer_free", "pod") == {name: 0}
            interface = cluster.ssh(f"ls /sys/bus/pci/devices/{NICS[level]}/virtio*/net").strip()
            assert scrape.by("device_interface_info", "pod", "interface")[name, interface] == 1
            assert f"[A] GPU {GPU}" in ask("topology", "-o", "wide").stdout
        cluster.kubectl("delete", "pods", "--all", "--grace-period=1")
        agent.agree()


def test_check_names_a_narrow_link_until_the_card_is_changed(cluster, plugins, agent):
    def change_card(kind):
        cluster.lab("monitor", "device_del card")
        until(lambda: CARD not in cluster.ssh("ls /sys/bus/pci/devices"))
        until(lambda: '"card"' not in cluster.lab("monitor", "info pci"))
        cluster.lab("monitor", f"device_add virtio-net-pci,romfile=,id=card,bus=w2{kind}")
        until(lambda: CARD in cluster.ssh("ls /sys/bus/pci/devices"))

    def lanes():
        return Scrape(agent).by("pcie_link_lanes", "pci_address", "link")

    cluster.start(holder("a", "card"))
    assert (check("a")[0], lanes()) == (0, {(CARD, "0000:01:00.0"): 16})
    change_card(NARROW)
    try:
        code, said = check("a")
        assert (code, lanes()) == (1, {(CARD, "0000:01:00.0"): 1})
        assert "narrow-link" in said
        assert f"above NIC {CARD}, runs at x1, although both its ends allow x16" in said
        assert "switch 0000:01:00.0 x1 of x16, narrow" in ask("topology", "-o", "wide").stdout
    finally:
        change_card(WIDE)
    code, said = check("a")
    assert (code, "narrow-link" in said) == (0, False)


def test_all_distances_agree_with_hwloc(cluster, plugins, agent):
    shutil.copy(Path(__file__).parent / "lab/copy_sysfs.py", SHARE)
    shutil.rmtree(SHARE / "sysfs", ignore_errors=True)
    cluster.ssh("python3 /share/copy_sysfs.py /share/sysfs.tar")
    shutil.unpack_archive(SHARE / "sysfs.tar", SHARE / "sysfs")
    expected = hwloc_distances(SHARE / "sysfs")

    def offered():
        devices = [each.device for each in agent.call("GetPcie", tree=True).tree]
        return {each.address for each in devices} >= set(DEVICES.values()) and devices

    # The card has no NUMA node, and the rest are as the agent's pod reads them.
    devices = [
        PciDevice(each.address, numa_node=each.numa_node, root=each.root, bridges=tuple(each.bridges))
        for each in until(offered)
        if each.address != CARD
    ]
    pairs = combinations(sorted(devices), 2)
    found = {(a.address, b.address): distance(a, b, has_one_numa_node=False).name for a, b in pairs}
    assert found == {pair: expected[pair] for pair in found}
    assert {level: found[GPU, nic] for level, nic in NICS.items()} == {level: level for level in NICS}
