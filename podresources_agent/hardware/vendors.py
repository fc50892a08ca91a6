"""Each vendor's own rules, as rows of tables. docs/hardware.md describes them.

A vendor that has no row still works through the device nodes in its plugin's replies.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import lru_cache
from string import digits
from typing import NamedTuple

from podresources_agent.model.devices import DeviceGroup
from podresources_agent.model.pci import pci_address

# A UUID's last group can be all digits, so only its shape tells where it ends.
_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
# A plugin keeps to one form of ID. So once a longer list has an ID that names nothing, the rest is not looked through.
_MOST_INSPECTED = 256
_LONGEST_ID = 256


class Replicas(NamedTuple):
    """A plugin offers one device under several IDs. The first group is the ID that they have in common."""

    pattern: str
    # The plugin's own scheduler picks the device, whichever ID kubelet picks.
    is_nominal: bool = False
    # Each ID is an equal share of the device. Otherwise it is only a ticket, and the reply has the size.
    is_sized: bool = True
    # The plugin numbers a device even when it does not share it.
    one_is_whole: bool = False
    # The plugin can be set to fail a container that asks for more than one replica.
    may_refuse_several: bool = False


class Base(NamedTuple):
    """An ID, or what is left of one without its replica number. `name` is a template for the hardware name."""

    pattern: str
    name: str
    is_partition: bool = False
    is_nominal: bool = False
    resource: str = ".*"


class Driver(NamedTuple):
    is_device: bool = True
    is_for_nics: bool = False
    # The size of a partition is its share of the counter with this name.
    size_counter: str = ""
    # The driver hands out CPUs. A claim consumes this capacity, or else has a device whose name matches `one_cpu`.
    cpu_capacity: str = ""
    one_cpu: str = "(?!)"
    # These read a device's name. They are for when its attributes are unknown.
    names: tuple[Base, ...] = ()


class Picker(NamedTuple):
    """A way in which a plugin's reply picks devices. Nothing else of a reply's variables and mounts is looked at."""

    variable: str
    # A value of this form gives the hardware name by the template. Any other, such as an index, names nothing to us.
    value: str = ""
    name: str = r"\g<0>"
    # A value can also be the group of this pattern, in a CDI name or in the path of a mount.
    prefix: str = ""
    # The values are the addresses of PCI functions that the container has to itself.
    is_passed_through: bool = False


# fmt: off
REPLICAS = (
    Replicas(r"(.+?)::.*", may_refuse_several=True),                       # NVIDIA
    Replicas(r"(.+)/vgpu[0-9]+", may_refuse_several=True),                 # GKE
    Replicas(rf"(GPU-{_UUID})-[0-9]+", is_nominal=True, is_sized=False),   # HAMi, and Volcano's vgpu-number
    Replicas(rf"(GPU-{_UUID})-(?:memory|core)-[0-9]+", is_nominal=True),   # Volcano
    Replicas(r"(.+)-_-[0-9]+", is_nominal=True),                           # Alibaba's gpushare
    Replicas(r"(card[0-9]+)-[0-9]+", one_is_whole=True),                   # Intel
    Replicas(r"(Ascend\w+-[0-9]+)-[0-9]+"),                                # Ascend
)
BASES = (
    Base(rf"GPU-{_UUID}", r"\g<0>"),                                                        # NVIDIA
    Base(rf"MIG-(GPU-{_UUID})/[0-9]+/[0-9]+", r"\1", is_partition=True),
    Base(r"MIG-.+", "", is_partition=True),
    Base(r"nvidia[0-9]+", r"/dev/\g<0>"),                                                   # GKE
    Base(r"(nvidia[0-9]+)/gi[0-9]+", r"/dev/\1", is_partition=True),
    Base(r"amdgpu_xcp_[0-9]+", "", is_partition=True),                                      # AMD
    Base(r"card[0-9]+", r"/dev/dri/\g<0>"),                                                 # Intel
    Base(r"Ascend\w+-([0-9]+)", r"/dev/davinci\1", is_nominal=True),                        # Ascend
    Base(r"Ascend\w+-[^-]+-[0-9]+-([0-9]+)(?:_.*)?", r"/dev/davinci\1", is_partition=True),
    Base(r"[0-9]+", r"/dev/neuron\g<0>", is_nominal=True, resource=r"aws\.amazon\.com/neuron(device)?"),  # Neuron
)
PICKERS = (
    Picker(                                                                    # NVIDIA, HAMi, Volcano, gpushare
        "NVIDIA_VISIBLE_DEVICES",
        rf"(?:GPU|MIG)-{_UUID}|MIG-GPU-{_UUID}/[0-9]+/[0-9]+",
        prefix=r"(?:[\w.-]*nvidia\.com/gpu=|/var/run/nvidia-container-devices/)([^/]+)",
    ),
    Picker("ASCEND_VISIBLE_DEVICES", r"[0-9]{1,2}", r"/dev/davinci\g<0>"),     # From 100 on, they are partitions.
    Picker("AWS_NEURON_VISIBLE_DEVICES", r"[0-9]{1,3}", r"/dev/neuron\g<0>"),
    Picker(r"PCIDEVICE_.*(?<!_INFO)", is_passed_through=True),                 # SR-IOV
    Picker(r"PCI_RESOURCE_.*", is_passed_through=True),                        # KubeVirt
)
DRIVERS = {
    "gpu.nvidia.com": Driver(size_counter="multiprocessors", names=(
        Base(r"gpu-([0-9]+)", r"/dev/nvidia\1"),
        Base(r"gpu-([0-9]+)-mig-.+", r"/dev/nvidia\1", is_partition=True),
    )),
    "compute-domain.nvidia.com": Driver(is_device=False),
    "dra.net": Driver(is_for_nics=True),
    "dra.cpu": Driver(is_device=False, cpu_capacity="cpu", one_cpu=r"cpudev[0-9]+"),
}
# fmt: on
OTHER_DRIVER = Driver()
# The `type` attribute of a DRA device that is a partition.
PARTITION_TYPES = ("mig", "amdgpu-partition")
# These resources are no hardware, and these let a monitoring pod see every device.
_NO_HARDWARE = re.compile(r"devices\.kubevirt\.io/(kvm|tun|vhost-net|vhost-vsock|sev)")
_MONITORING = re.compile(r"gpu\.intel\.com/(\w+_)?monitoring")
# Each of these device nodes is one physical device, even where sysfs does not say which.
KNOWN_NODE = re.compile(r"/dev/(?:nvidia|davinci|neuron)[0-9]+")
# These values pick no device. NVIDIA's plugin sets the last when it picks by mounts.
NO_DEVICE = re.compile(r"|void|none|/var/run/nvidia-container-devices")
CDI_ANNOTATION = "cdi.k8s.io/"
# HAMi and Volcano give the percentage of each GPU's cores here.
LIMIT_VARIABLE = "CUDA_DEVICE_SM_LIMIT"


class Form(NamedTuple):
    """What the form of a device plugin's ID says about the hardware behind it."""

    # This is the ID without its replica number.
    base: str
    # This is the hardware name of the physical device, or of the virtual function. It is empty when unknown.
    name: str = ""
    is_partition: bool = False
    replicas: Replicas | None = None
    is_nominal: bool = False
    is_device: bool = True
    has_admin_access: bool = False

    @property
    def is_known(self) -> bool:
        return bool(self.name) or self.is_partition


def form_of(resource: str, device_id: str) -> Form:
    # The device plugin API allows 63 characters, but kubelet does not enforce that, and the cache must stay small.
    return _form_of(resource, device_id) if len(device_id) <= _LONGEST_ID else Form(device_id)


@lru_cache(4096)
def _form_of(resource: str, device_id: str) -> Form:
    if _NO_HARDWARE.fullmatch(resource) or _MONITORING.fullmatch(resource):
        return Form(device_id, is_device=False, has_admin_access=bool(_MONITORING.fullmatch(resource)))
    matches = ((row, match[1]) for row in REPLICAS if (match := re.fullmatch(row.pattern, device_id, re.DOTALL)))
    replicas, base = next(matches, (None, device_id))
    # Replicas prove that their base is one device, whatever it is called.
    form = read_name(BASES, resource, base) or Form(base, pci_address(base) or (base if replicas else ""))
    return form._replace(replicas=replicas, is_nominal=form.is_nominal or bool(replicas and replicas.is_nominal))


def read_name(rows: tuple[Base, ...], resource: str, name: str) -> Form | None:
    for row in rows:
        if (match := re.fullmatch(row.pattern, name)) and re.fullmatch(row.resource, resource):
            return Form(name, match.expand(row.name), row.is_partition, is_nominal=row.is_nominal)
    return None


def base_id(device_id: str) -> str:
    return form_of("", device_id).base


def runs(group: DeviceGroup) -> Iterator[tuple[Form, tuple[str, ...]]]:
    """Yield each form with its IDs. Sorted replicas are adjacent, so thousands of them are one step."""
    ids, end = group.ids, 0
    while (start := end) < len(ids):
        form, end = form_of(group.resource_name, ids[start]), start + 1
        if form.replicas and (prefix := ids[start].rstrip(digits)) != ids[start]:
            end = bisect_left(ids, f"{prefix}:", start)  # The colon comes right after the digits.
        elif not form.is_known and len(ids) > _MOST_INSPECTED:
            end = len(ids)
        yield form, ids[start:end]


def vendor_of(route: str) -> str:
    """Both nvidia.com/gpu and gpu.nvidia.com are nvidia.com's."""
    return ".".join(route.partition("/")[0].split(".")[-2:])
