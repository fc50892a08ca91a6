"""How many physical devices each resource has, how many of them nobody has, and where kubelet's accounts differ."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from podresources_agent.hardware.doubts import might_have
from podresources_agent.hardware.occupancy import Occupancy
from podresources_agent.hardware.survey import Catalog, Hardware, Offer
from podresources_agent.hardware.vendors import runs
from podresources_agent.model.allotments import Lingerer
from podresources_agent.model.capacity import Amounts, Availability, Capacity
from podresources_agent.model.devices import NO_DEVICES, DeviceGroup, Devices
from podresources_agent.model.node_state import HardwareUse


class PhysicalCounts:
    def __init__(self, hardware: Hardware, allocatable: Catalog) -> None:
        self._hardware, self._allocatable = hardware, allocatable
        # This has each resource's devices by NUMA node, and all under None, if the hardware behind every ID is known.
        self._devices: dict[str, dict[int | None, set[str]]] = {}
        self._offers: dict[str, dict[str, Offer]] = {}
        self._doubts: tuple[object, set[str]] = None, set()
        for (resource, base), stock in allocatable.items():
            if resource not in self._offers:
                self._offers[resource] = {str(each.name): each for each in hardware.offers_by_route.get(resource, ())}
                self._devices[resource] = {}
            if resource in self._devices:
                if base and hardware.is_proven(part := self._offers[resource][base].part):
                    for node in (None, *(stock.numa_nodes or hardware.place(part).numa_nodes)):
                        self._devices[resource].setdefault(node, set()).add(part.device)
                else:
                    del self._devices[resource]

    def add_to(self, available: Availability, occupancy: Occupancy) -> Availability:
        if not self._devices:
            return available
        taken, in_doubt = set(occupancy.devices), set(self._in_doubt(occupancy))
        for resource, base in self._unpublished(available, occupancy):
            if self._hardware.catalog[resource, base].form.is_nominal:
                in_doubt.add(resource)
            taken.add(self._offers[resource][base].part.device)

        def of(amounts: Amounts, node: int | None) -> Amounts:
            if (devices := self._devices.get(amounts.resource_name)) is None:
                return amounts
            here = devices.get(node, set())
            free = None if amounts.resource_name in in_doubt and here - taken else len(here - taken)
            return replace(amounts, physical=len(here), free_physical=free)

        def counted(capacity: Capacity) -> Capacity:
            return replace(capacity, devices=tuple([of(amounts, capacity.id) for amounts in capacity.devices]))

        return replace(available, total=counted(available.total), numa_nodes=tuple(map(counted, available.numa_nodes)))

    def _in_doubt(self, occupancy: Occupancy) -> set[str]:
        """The resources with a device that something unidentified might be part of."""
        if self._doubts[0] != (suspects := set(occupancy.suspects)):
            hardware = self._hardware
            self._doubts = (
                suspects,
                {
                    resource
                    for resource, devices in self._devices.items()
                    if any(
                        might_have(each, hardware.part(device), hardware)
                        for each in suspects
                        for device in devices[None]
                    )
                },
            )
        return self._doubts[1]

    def _unpublished(self, available: Availability, occupancy: Occupancy) -> Iterator[tuple[str, str]]:
        """The base IDs of which kubelet has given out more than the published pods hold, as during an admission."""
        listed = Counter[str]()
        for (resource, base), count in occupancy.listed.items():
            listed[resource] += count * (base in self._offers.get(resource, ()))
        for amounts in available.total.devices:
            if (resource := amounts.resource_name) in self._devices and amounts.held != listed[resource]:
                free = Counter[str]()
                for group in (each for each in available.free_devices.groups if each.resource_name == resource):
                    free.update({form.base: len(ids) for form, ids in runs(group)})
                for base in self._offers[resource]:
                    stock = self._allocatable.get((resource, base))
                    if stock and stock.size - free[base] > occupancy.listed[resource, base]:
                        yield resource, base


def hardware_use(
    lingering: tuple[Lingerer, ...],
    available: Availability | None,
    occupancy: Occupancy,
    hardware: Hardware,
    allocatable: Catalog,
) -> HardwareUse:
    more = occupancy.devices.keys() - hardware.listed
    use = HardwareUse(lingering, more_devices=tuple(map(hardware.device, sorted(more))))
    if available is None:
        return use
    left = [allotment for each in lingering for _, allotment in each.allotments]
    in_use = {(offer.route, offer.name) for offer in occupancy.offers_in_use()}
    # A lingering pod's own IDs are in use even if their hardware is unknown.
    keys = {(t.resource_name, each) for t in left if t.backing.is_device and not t.backing.is_nominal for each in t.ids}
    if in_use:
        groups = available.free_devices.groups
        keys.update(
            (group.resource_name, each)
            for group in groups
            for form, ids in runs(group)
            if (group.resource_name, form.base) in in_use
            for each in ids
        )
    cpus = {cpu for allotment in left for cpu in allotment.cpu_ids}.intersection(available.total.free_cpu_ids)
    return use._replace(
        occupied_cpu_ids=tuple(sorted(cpus)),
        occupied_devices=available.free_devices.among(keys) if keys else NO_DEVICES,
        vacant_devices=Devices.of_groups(_vacant(occupancy, hardware, allocatable)),
    )


def _vacant(occupancy: Occupancy, hardware: Hardware, allocatable: Catalog) -> Iterable[DeviceGroup]:
    """The held IDs that each name a whole device that nobody has."""
    whole = (allotment for allotment in occupancy.nominal_allotments() if not allotment.backing.is_share)
    held = {(allotment.resource_name, each) for allotment in whole for each in allotment.ids}
    for resource, device_id in held:
        if stock := allocatable.get((resource, device_id)):
            part = hardware.of_form(resource, stock.form)
            if not occupancy.has_any_of(part):
                yield DeviceGroup(resource, (device_id,), stock.numa_nodes or hardware.place(part).numa_nodes)
