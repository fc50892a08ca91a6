"""Adds to devices what kubelet does not say of them."""

from collections.abc import Iterator
from collections.abc import Set as AbstractSet

from podresources_agent.hardware.survey import Hardware
from podresources_agent.hardware.vendors import runs
from podresources_agent.model.devices import DeviceGroup, DeviceKey, Devices


def locate(devices: Devices, hardware: Hardware) -> Devices:
    """Where a plugin gives no NUMA node, take that of the hardware: what a pod has, or else what the ID names."""

    def split(group: DeviceGroup) -> Iterator[DeviceGroup]:
        if group.numa_nodes:
            yield group
        elif group.backing.parts or group.backing.is_nominal:
            places = _places(group, hardware)
            yield _located(group, places.pop() if len(places) == 1 else ())
        else:
            for form, ids in runs(group):
                part = hardware.of_form(group.resource_name, form) if form.is_known else None
                yield _located(group._replace(ids=ids), hardware.place(part).numa_nodes if part else ())

    groups = [part for group in devices.groups for part in split(group)]
    return Devices.of_groups(groups) if any(group.looked_up for group in groups) else devices


def where_really(devices: Devices, hardware: Hardware) -> Devices:
    """For alignment: each ID once for every place where its hardware is, and none that stands for no hardware."""

    def moved(group: DeviceGroup) -> Iterator[DeviceGroup]:
        places, stated = _places(group, hardware), group.numa_nodes
        if stated and not group.backing.is_nominal:
            # The plugin's word stands unless sysfs contradicts it.
            seen = {hardware.seen_place(part).numa_nodes for part in group.backing.parts}
            places = {stated if set(nodes) <= set(stated) else nodes for nodes in seen} or {stated}
        if len(group.backing.parts) > len(group.ids) and all(places) and not group.backing.is_nominal:
            # One ID gives a choice of devices, as from a shared RDMA plugin, so it is local wherever one of them is.
            places = {tuple(sorted({node for nodes in places for node in nodes}))}
        yield from (group._replace(numa_nodes=nodes) for nodes in sorted(places or {()}))

    groups = tuple([each for group in devices.groups if group.backing.is_device for each in moved(group)])
    return devices if groups == devices.groups else Devices(groups)


def flag_unallocatable(devices: Devices, unallocatable: AbstractSet[DeviceKey]) -> Devices:
    if not unallocatable or not (flagged := devices.among(unallocatable)):
        return devices
    groups = (group._replace(unallocatable=True) for group in flagged.groups)
    return Devices.of_groups((*devices.without(unallocatable).groups, *groups))


def _places(group: DeviceGroup, hardware: Hardware) -> set[tuple[int, ...]]:
    return {hardware.place(part).numa_nodes for part in group.backing.parts}


def _located(group: DeviceGroup, nodes: tuple[int, ...]) -> DeviceGroup:
    return group._replace(numa_nodes=nodes, looked_up=bool(nodes))
