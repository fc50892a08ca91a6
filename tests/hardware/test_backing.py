"""From a plugin's IDs and its reply to the hardware, for each row of the vendors' tables."""

import base64
import json

import pytest

from podresources_agent.hardware.backing import back_devices
from podresources_agent.hardware.survey import Hardware, catalog_of
from podresources_agent.hardware.vendors import runs
from podresources_agent.model.devices import Device, DeviceGroup, Devices
from podresources_agent.model.hardware import HardwareFiles, PciPlace
from podresources_agent.sources.checkpoints import formats, grants
from podresources_agent.sources.checkpoints.changes import ManagerCheckpoint
from tests.support.hardware import A, B, reply

MIG, PF, VF = "MIG-" + A[4:], "0000:41:00.0", "0000:41:02.1"
FILES = HardwareFiles(
    places={PF: PciPlace((0,)), VF: PciPlace((0,), parent=PF), "0000:81:00.0": PciPlace((1,), is_partitioned=True)},
    nodes={"/dev/vfio/7": (VF,), "/dev/vfio/8": (PF,), "/dev/acme0": (PF,)},
    gpus={"0000:c1:00.0": (B, "/dev/nvidia3")},
)
TICKETS = [f"{gpu}-{n}" for gpu in (A, B) for n in range(10)]
SLICES = [f"{gpu}::{n}" for gpu in (A, B) for n in range(4)]


def visible(gpus, **more):
    return reply({"NVIDIA_VISIBLE_DEVICES": gpus, **more})


def grant(data, resource):
    return grants.PluginReply(base64.b64encode(data).decode()).take_grant("main", resource)


def backed(ids, data, offered=(), resource="example.com/gpu", others=()):
    """The physical devices, how many whole ones they add up to, and whether the container has them to itself."""
    devices, everything = (Devices.of(Device(resource, each) for each in set(some)) for some in (ids, [*ids, *offered]))
    given = [*others, *([] if data is None else [grant(data, resource)])]
    groups = back_devices(devices, given, Hardware(FILES, catalog_of(everything), {})).groups
    amounts = [None if g.backing.amount is None else g.backing.amount * len(g.ids) for g in groups]
    return (
        sorted({each for group in groups for each in group.backing.physical_ids}),
        None if None in amounts else round(sum(amounts), 6),
        any(part.is_exclusive for group in groups for part in group.backing.parts),
    )


@pytest.mark.parametrize(
    "data",
    [
        visible(B),
        reply(
            {"NVIDIA_VISIBLE_DEVICES": "/var/run/nvidia-container-devices"},
            mounts=[f"/var/run/nvidia-container-devices/{B}"],
        ),
        reply({"NVIDIA_VISIBLE_DEVICES": "void"}, cdi=[f"k8s.device-plugin.nvidia.com/gpu={B}"]),
        reply(annotations={"nvidia.cdi.k8s.io/plugin_1": f"k8s.device-plugin.nvidia.com/gpu={B},nvidia.com/gds=all"}),
        reply({"NVIDIA_VISIBLE_DEVICES": "0"}, nodes=["/dev/nvidiactl", "/run/nvidia/driver/dev/nvidia3"]),
    ],
)
def test_each_way_in_which_nvidias_plugin_picks_a_gpu(data):
    assert backed([A], data, [B]) == ([B], 1, True)


@pytest.mark.parametrize(
    ("ids", "data", "offered", "expected"),
    [
        # An index need not be a device's minor, so it says nothing.
        ([A], visible("3"), [B], ([A], 1, True)),
        ([A], None, [B], ([A], 1, True)),
        (SLICES[:2], visible(A), SLICES, ([A], 0.5, False)),
        ([SLICES[0], SLICES[4]], visible(f"{A},{B}"), SLICES, ([B, A], 0.5, False)),
        ([MIG], visible(MIG), [], ([], None, True)),
        ([MIG], reply({"NVIDIA_VISIBLE_DEVICES": MIG}, nodes=["/dev/nvidia3"]), [], ([B], None, True)),
        (["nvidia3/gi1"], reply(nodes=["/dev/nvidia3"]), [], ([B], None, True)),
        (["nvidia3/vgpu0"], reply(nodes=["/dev/nvidia3"]), ["nvidia3/vgpu1"], ([B], 0.5, False)),
        # HAMi's limit is for each GPU, and 0 is none.
        (TICKETS[:2], visible(f"{A},{B}", CUDA_DEVICE_SM_LIMIT="30"), TICKETS, ([B, A], 0.6, False)),
        (TICKETS[:1], visible(A, CUDA_DEVICE_SM_LIMIT="30"), TICKETS, ([A], 0.3, False)),
        (TICKETS[:1], visible(B, CUDA_DEVICE_SM_LIMIT="0"), TICKETS, ([B], None, False)),
        (TICKETS[:1], visible(MIG), TICKETS, ([], None, False)),
        # Its IDs prove nothing where the reply is missing or has an index, unless there is only one GPU.
        (TICKETS[:1], None, TICKETS, ([], None, False)),
        (TICKETS[:1], visible("1"), TICKETS, ([], None, False)),
        (TICKETS[:1], b"\xff", TICKETS, ([], None, False)),
        ([f"{A}-_-0"], visible("0"), [f"{A}-_-1"], ([A], 0.5, False)),
        (["card0-0"], reply(nodes=["/dev/dri/card0"]), ["card1-0"], (["card0"], 1, True)),
        (["Ascend910-2c-100-3"], reply({"ASCEND_VISIBLE_DEVICES": "100"}), [], (["davinci3"], None, True)),
        ([PF], b"", [], ([PF], 1, True)),
        ([VF], reply(nodes=["/dev/vfio/vfio", "/dev/vfio/7"]), [], ([PF], None, True)),
        (["0000:81:00.0"], b"", [], (["0000:81:00.0"], None, True)),
        # Without sysfs, an address may be that of a virtual function.
        (["0000:99:00.0"], b"", [], (["0000:99:00.0"], None, True)),
        (["8"], reply({"PCI_RESOURCE_ACME_COM_GPU": PF}, nodes=["/dev/vfio/8"]), [], ([PF], 1, True)),
        (["widget-1"], reply(nodes=["/dev/acme0", "/dev/acmectl"]), [], ([PF], None, False)),
        (["GPU-0"], b"", [], ([], None, False)),
    ],
)
def test_the_hardware_and_its_size(ids, data, offered, expected):
    assert backed(ids, data, offered) == expected


def test_neurons_numbers_mean_devices_or_cores_by_their_resource():
    given = reply(nodes=["/dev/neuron1"])
    assert backed(["0"], given, ["1"], "aws.amazon.com/neuron") == (["neuron1"], 1, True)
    assert backed(["2", "3"], given, ["0", "1"], "aws.amazon.com/neuroncore") == (["neuron1"], None, False)


def test_volcanos_cores_are_on_the_gpu_that_another_reply_names():
    cores = [f"{gpu}-core-{n}" for gpu in (A, B) for n in range(100)]
    number = grant(visible(B, CUDA_DEVICE_SM_LIMIT="25"), "volcano.sh/vgpu-number")
    assert backed(cores[90:115], b"", cores, "volcano.sh/vgpu-cores", [number]) == ([B], 0.25, False)


def test_many_ids_are_few_steps():
    for ids, steps in (
        ([f"{gpu}-memory-{n}" for gpu in (A, B) for n in range(40_000)], 2),
        (map(str, range(80_000)), 1),
    ):
        found = list(runs(DeviceGroup("example.com/memory", tuple(sorted(ids)))))
        assert (len(found), sum(len(each) for _, each in found)) == (steps, 80_000)


def test_a_reply_is_decoded_once_however_kubelet_shuffles_it(monkeypatch):
    def checkpoint(gpu, order):
        envs = {"NVIDIA_VISIBLE_DEVICES": gpu, "OTHER": "1"}
        text = base64.b64encode(reply(list(envs.items())[::order])).decode()
        fields = {"PodUID": "u", "ResourceName": "x/gpu", "DeviceIDs": {"0": [TICKETS[0]]}, "AllocResp": text}
        entries = [fields | {"ContainerName": name} for name in "ab"[::order]]
        return json.dumps({"Data": {"PodDeviceEntries": entries}}).encode()

    decoded, decode = [], grants._grant
    monkeypatch.setattr(grants, "_grant", lambda *arguments: decoded.append(arguments) or decode(*arguments))
    file = ManagerCheckpoint(formats.DEVICE_MANAGER)
    assert checkpoint(A, 1) != checkpoint(A, -1)
    assert ([file.update(checkpoint(A, order)) for order in (1, -1)], len(decoded)) == ([{"u"}, set()], 2)
    assert (file.update(checkpoint(B, 1)), file.assignments["u"][0].grants[0].names) == ({"u"}, (B,))
