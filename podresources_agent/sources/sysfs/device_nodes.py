"""The PCI device behind a device node, which needs no knowledge of its vendor."""

import os
import re
from collections.abc import Iterator

from podresources_agent.logs import reason
from podresources_agent.model.pci import pci_address
from podresources_agent.sources.sysfs.files import SysfsFiles
from podresources_agent.sources.sysfs.pci import link_target

_IOMMU_GROUP = re.compile(r"/dev/vfio/(?:noiommu-)?([0-9]+)")
_NAME = re.compile(r"\w[\w.:+-]{0,63}", re.ASCII)
# A device on USB, SATA, SCSI or I2C is not the PCI controller that it shares with others.
_OTHER_BUS = re.compile(r"(?:usb|ata|host|i2c-)[0-9]+")
_BRIDGE_CLASS = "0x06"


def addresses_behind(sys_root: str, node: str, files: SysfsFiles) -> tuple[str, ...]:
    """`node` is a path below /dev, or the kernel's name for a device, such as mlx5_0 or renderD128."""
    directory = f"{sys_root}/bus/pci/devices" if (group := _IOMMU_GROUP.fullmatch(node)) else f"{sys_root}/class"
    try:
        found = set(_in_group(directory, group[1]) if group else _in_classes(directory, node))
    except OSError as error:
        # A path from a plugin's reply could be a secret, so the fault does not name it.
        files.faults[directory] = reason(error)
        return ()
    return tuple(sorted(found)) if group or len(found) == 1 else ()


def addresses_named(sys_root: str, text: str, address: str) -> list[str]:
    """The devices that a person may mean: those whose address begins with `address`, or else the one called `text`."""
    if not address:
        return list(addresses_behind(sys_root, text, SysfsFiles()))
    functions = [address] if pci_address(address) else [f"{address}.{number}" for number in range(8)]
    return [each for each in functions if os.path.isdir(f"{sys_root}/bus/pci/devices/{each}")]


def _in_classes(classes: str, node: str) -> Iterator[str]:
    name = os.path.basename(node)
    for each in os.listdir(classes) if _NAME.fullmatch(name) else ():
        if os.path.exists(entry := f"{classes}/{each}/{name}") and _is_node(entry, node):
            # The last address in the path is the device's own, and those before it are bridges.
            steps = os.path.realpath(f"{entry}/device" if os.path.exists(f"{entry}/device") else entry).split("/")
            if not any(map(_OTHER_BUS.fullmatch, steps[:-1])):
                yield from [step for step in steps if pci_address(step) == step][-1:]


def _is_node(entry: str, node: str) -> bool:
    """Classes reuse names. There is a card0 for graphics and another for sound."""
    lines = SysfsFiles().value(f"{entry}/uevent", str.splitlines)
    if node.startswith("/dev/") and os.path.exists(f"{entry}/uevent"):
        return f"DEVNAME={node.removeprefix('/dev/')}" in (lines or ())
    return True


def _in_group(bus: str, number: str) -> Iterator[str]:
    for address in filter(pci_address, os.listdir(bus)):
        is_member = os.path.basename(link_target(f"{bus}/{address}/iommu_group")) == number
        if is_member and not (SysfsFiles().value(f"{bus}/{address}/class", str) or "").startswith(_BRIDGE_CLASS):
            yield address
