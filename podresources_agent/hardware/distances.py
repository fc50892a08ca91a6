"""How far apart two PCI devices are, in the terms of `nvidia-smi topo -m`."""

from podresources_agent.model.pcie import Distance, PciDevice

_FLAT = "the PCI tree is flat, as in many virtual machines"


def place_problem(device: PciDevice) -> str:
    """Why the tree says nothing of where the device really is. Empty if it does."""
    if not device.root:
        return f"sysfs does not show where {device.address} is"
    if not device.bridges:
        return f"{device.address} has no bridge above it: it is built in, or {_FLAT}"
    # A hypervisor puts each device there, wherever it is, unless it was told to add host bridges or switches.
    if device.has_emulated_root_port and len(device.bridges) < 3 and device.root == "pci0000:00":
        return f"{device.address} has only an emulated port above it: {_FLAT}"
    return ""


def distance(one: PciDevice, other: PciDevice, *, has_one_numa_node: bool) -> Distance | str:
    """Return the level, or why it is unknown."""
    if problem := place_problem(one) or place_problem(other):
        return problem
    if one.bridges[0] == other.bridges[0]:
        # Below one switch, only the last bridge differs: each device has a downstream port of its own.
        return Distance.PIX if one.bridges[:-1] == other.bridges[:-1] else Distance.PXB
    if None not in (one.numa_node, other.numa_node) and one.numa_node != other.numa_node:
        return Distance.SYS
    if one.root == other.root:
        return Distance.PHB
    if None in (one.numa_node, other.numa_node) and not has_one_numa_node:
        unplaced = one if one.numa_node is None else other
        return f"the devices have different host bridges, and the firmware gives no NUMA node for {unplaced.address}"
    return Distance.NODE
