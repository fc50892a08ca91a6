"""What a node's sysfs, its drivers' files and its plugins' replies say of hardware."""

import os
import time

import pytest

from podresources_agent.api.kubelet_device_plugin_pb2 import ContainerAllocateResponse
from podresources_agent.simulator.files import put
from tests.support.history import epoch, usage, who
from tests.support.waiting import wait_for

A, B = "GPU-9a613ad4-057b-4fb1-8572-ae2d3c112a92", "GPU-2086cea6-1668-6969-eb8c-123456789012"


def reply(envs=(), nodes=(), mounts=(), annotations=(), cdi=()):
    def entries(values):
        return [{"key": key, "value": value.encode()} for key, value in dict(values).items()]

    return ContainerAllocateResponse(
        envs=entries(envs),
        annotations=entries(annotations),
        devices=[{"host_path": each} for each in nodes],
        mounts=[{"container_path": each} for each in mounts],
        cdi_devices=[{"name": each} for each in cdi],
    ).SerializeToString()


def add_device_node(root, address, kind, node, *, has_node=True):
    """`node` is its path below /dev. Without an address, it belongs to a platform device."""
    name = node.rpartition("/")[2]
    parent = pci_directory(root, address) if address else root / "sys/devices/platform" / name
    put(parent / kind / name / "uevent", f"MAJOR=240\nDEVNAME={node}\n" if has_node else "SUBSYSTEM=other\n")
    _link(parent / kind / name / "device", parent)
    _link(root / "sys/class" / kind / name, parent / kind / name)


def add_usb_camera(root, controller, number):
    usb = pci_directory(root, controller) / f"usb1/1-{number + 1}/1-{number + 1}:1.0"
    put(usb / f"video4linux/video{number}/uevent", f"DEVNAME=video{number}\n")
    _link(usb / f"video4linux/video{number}/device", usb)
    _link(root / f"sys/class/video4linux/video{number}", usb / f"video4linux/video{number}")


def add_virtual_function(root, parent, address):
    directory = pci_directory(root, parent).with_name(address)
    put(directory / "numa_node", (pci_directory(root, parent) / "numa_node").read_text())
    _link(directory / "physfn", pci_directory(root, parent))
    _link(root / "sys/bus/pci/devices" / address, directory)


def add_to_iommu_group(root, number, *addresses):
    for address in addresses:
        _link(pci_directory(root, address) / "iommu_group", root / f"sys/kernel/iommu_groups/{number}")


def add_nvidia_gpu(root, address, uuid, minor):
    """The file is there as soon as its directory is, as in /proc."""
    text = f"Model: \t\t NVIDIA H100\nGPU UUID: \t {uuid}\nBus Location: \t {address}\nDevice Minor: \t {minor}\n"
    put(root / "proc/driver/nvidia/gpus/new/information", text)
    (root / "proc/driver/nvidia/gpus/new").rename(root / "proc/driver/nvidia/gpus" / address)


def pci_directory(root, address):
    return (root / "sys/bus/pci/devices" / address).resolve()


def _link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))


def holders_of(agent, thing, **times):
    """The names of the pods that have it, or else the answer."""
    found = who(agent, thing, **times)
    return sorted({each.name for each in found.holdings}) or found.Answer.Name(found.answer)


def contested(agent, thing):
    return {each.name: each.contested for each in who(agent, thing).holdings}


def physical(agent):
    """For each resource, how many physical devices it has and how many are free. None is unknown."""
    fields = "physical", "free_physical"
    amounts = agent.allocatable().total.devices
    return {a.resource_name: tuple(getattr(a, name) if a.HasField(name) else None for name in fields) for a in amounts}


def sizes(agent):
    """For each pod and resource, the whole devices that it has been billed for in each second. None is unknown."""
    now = time.time()
    reply = wait_for(lambda: time.time() > now + 0.005 and usage(agent, since=now))
    seconds = epoch(reply.until) - epoch(reply.since)
    return {
        (row.name, row.resource_name): pytest.approx(row.physical_seconds / seconds, abs=0.02)
        if row.HasField("physical_seconds")
        else None
        for row in reply.rows
    }
