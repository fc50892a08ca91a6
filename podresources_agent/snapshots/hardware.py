"""The names by which `who` knows a node's devices, in the form in which a snapshot stores them."""

from collections.abc import Mapping, Sequence
from typing import Any

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.hardware.survey import Hardware, catalog_of
from podresources_agent.model.devices import Devices
from podresources_agent.model.dra import CounterKey, DraKey, SliceDevice, Traits
from podresources_agent.model.hardware import HardwareFiles, PciPlace
from podresources_agent.model.node_state import NodeState


def hardware_names(hardware: Hardware, kernel_names: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    files = hardware.files
    return {
        "pci": {address: [place.parent, place.is_partitioned] for address, place in files.places.items()},
        # A path that leads to no device comes from a plugin's reply, and could be a secret.
        "device_nodes": {path: addresses for path, addresses in files.nodes.items() if len(addresses) == 1},
        "gpus": dict(files.gpus),
        "kernel_names": dict(kernel_names),
        "dra": [_slice_names(key, device) for key, device in sorted(hardware.slices.items())],
    }


def _slice_names(key: DraKey, device: SliceDevice) -> dict[str, Any]:
    return {
        **key._asdict(),
        **{name: getattr(device.traits, name) for name in ("pci_address", "uuid", "parent_uuid")},
        "type": device.kind,
        "counter_sets": sorted({counter.counter_set for counter, _ in device.consumes}),
        "fractions": sorted({fraction for _, fraction in device.fractions}),
    }


def names_in(offered: pb.GetAllocatableResourcesResponse) -> dict[str, Any]:
    """A state directory has only what this reply tells, and so none of the kernel's names."""
    devices = [each for each in offered.physical_devices if each.pci_address]
    names = {each.pci_address: [n for n in each.names if n == each.id or n.startswith("/dev/")] for each in devices}
    files = HardwareFiles(dict.fromkeys(names, PciPlace()), gpus={key: tuple(each) for key, each in names.items()})
    slices = {DraKey(each.driver, each.pool, each.name): SliceDevice(traits_of(each)) for each in offered.dra_devices}
    return hardware_names(Hardware(files, {}, slices), {}) | {"kernel_names": None}


def traits_of(device: pb.ClaimDevice) -> Traits:
    return Traits(pci_address=device.pci_address, uuid=device.uuid, parent_uuid=device.parent_uuid)


def hardware_of(names: Mapping[str, Any], node: NodeState) -> Hardware:
    places = {key: PciPlace(parent=parent, is_partitioned=split) for key, (parent, split) in names["pci"].items()}
    nodes, gpus = ({key: tuple(each) for key, each in names[part].items()} for part in ("device_nodes", "gpus"))
    offered = node.allocatable.devices.groups if node.allocatable else ()
    catalog = catalog_of(Devices.of_groups((*offered, *node.withdrawn_devices.groups)))
    return Hardware(HardwareFiles(places, nodes, gpus), catalog, dict(map(_slice, names["dra"])))


def _slice(names: Mapping[str, Any]) -> tuple[DraKey, SliceDevice]:
    key = DraKey(names["driver"], names["pool"], names["name"])
    return key, SliceDevice(
        Traits(pci_address=names["pci_address"], uuid=names["uuid"], parent_uuid=names["parent_uuid"]),
        consumes=tuple((CounterKey(key.driver, key.pool, each, ""), 0) for each in names["counter_sets"]),
        fractions=tuple(("", each) for each in names["fractions"]),
        kind=names["type"],
    )
