"""Joins all the names that the evidence has for each physical device, and lists the ways in which it is offered."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from podresources_agent.hardware.slices import SliceIdentities
from podresources_agent.hardware.vendors import Form, runs
from podresources_agent.model.devices import Devices
from podresources_agent.model.dra import DraKey, SliceDevice
from podresources_agent.model.hardware import NOWHERE, HardwareFiles, Part, PciPlace, PhysicalDevice
from podresources_agent.model.pci import pci_address


class Stock(NamedTuple):
    """The IDs of one resource that have the same base."""

    form: Form
    size: int
    numa_nodes: tuple[int, ...]


# A key is a resource and a base ID. The IDs of a resource that name no hardware are together under the empty base.
Catalog = Mapping[tuple[str, str], Stock]


class Offer(NamedTuple):
    """A plugin's base ID, or a driver's device."""

    # This is the resource or the driver.
    route: str
    name: str | DraKey
    part: Part

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.name,) if isinstance(self.name, str) else self.name.spellings


def catalog_of(devices: Devices) -> dict[tuple[str, str], Stock]:
    catalog: dict[tuple[str, str], Stock] = {}
    for group in devices.groups:
        for form, ids in runs(group):
            key = group.resource_name, form.base if form.is_known else ""
            known = catalog.get(key) or Stock(form, 0, ())
            size, nodes = known.size + len(ids), tuple(sorted({*known.numa_nodes, *group.numa_nodes}))
            catalog[key] = Stock(form, size, nodes)
    return catalog


def short_name(name: str) -> str:
    return name.rpartition("/")[2] if name.startswith("/dev/") else name


class Hardware:
    """It never changes once it is made, so any thread may ask it."""

    def __init__(self, files: HardwareFiles, catalog: Catalog, slices: Mapping[DraKey, SliceDevice]) -> None:
        self.files, self.catalog, self.slices = files, catalog, slices
        # Where some IDs of a resource are partitions of unknown devices, as on AMD, its addresses are partitions too.
        self._divided = {route for (route, _), each in catalog.items() if each.form.is_partition and not each.form.name}
        self.identities = SliceIdentities(slices, files.places)
        # This has the part that each hardware name stands for, and the hardware names of each physical device.
        self._parts: dict[str, Part] = {}
        self.hardware_names: dict[str, tuple[str, ...]] = {}
        self._identify(_joined(self._links()))
        for key, device in slices.items():
            if device.traits.uuid and (part := self.of_claim(key)).unit:
                self._parts.setdefault(device.traits.uuid, part._replace(is_exclusive=False))

        # The offers are by physical device or, where that is unknown, by partition.
        self.offers: dict[str, list[Offer]] = {}
        self.offers_by_route: dict[str, list[Offer]] = {}
        self._stated: dict[str, PciPlace] = {}
        for (route, base), stock in catalog.items():
            if base:
                self._offer(Offer(route, base, self.of_form(route, stock.form)), PciPlace(stock.numa_nodes))
        for key, device in slices.items():
            place = PciPlace(device.traits.numa_nodes, device.traits.pcie_root)
            self._offer(Offer(key.driver, key, self.of_claim(key)), place)
        gpus = (self.part(address).device for address in files.gpus)
        offered = (each.part.device for offers in self.offers.values() for each in offers)
        self.listed = frozenset(filter(None, (*gpus, *offered)))

    def part(self, name: str) -> Part:
        """What a hardware name stands for. A name that nothing else mentions is a device of its own."""
        return self._parts.get(name) or Part(short_name(name), pci_address(name) or "")

    def of_form(self, resource: str, form: Form) -> Part:
        """What a plugin's ID stands for, if the plugin hands out the device that the ID names."""
        part = self.part(form.name) if form.name else self._parts.get(form.base, Part())
        place = self.files.places.get(form.name, NOWHERE)
        if form.is_partition or place.is_partitioned or (resource in self._divided and pci_address(form.name)):
            part = part._replace(unit=part.unit or (form.base if form.is_partition else form.name))
        stock = self.catalog.get((resource, form.base))
        return part._replace(
            is_exclusive=not form.replicas or (form.replicas.one_is_whole and bool(stock and stock.size == 1))
        )

    def of_claim(self, key: DraKey) -> Part:
        names, is_partition = self.identities[key]
        device = self.slices.get(key)
        part = self.part(names[0]) if names else Part()
        if (is_partition or not names) and not part.unit:
            part = part._replace(unit=(device and device.traits.uuid) or key.spellings[-1])
        return part._replace(is_exclusive=bool(device and not device.allows_sharing))

    def find(self, text: str) -> set[Part]:
        """The parts that a person may mean by a name."""
        offers = (each for offers in self.offers.values() for each in offers if text in each.labels)
        return {*(each.part._replace(is_exclusive=False) for each in offers), *filter(None, [self._parts.get(text)])}

    def at_address(self, prefix: str) -> set[Part]:
        return {part for name, part in self._parts.items() if name.startswith(prefix)}

    def count_ids(self, resource: str, device_id: str) -> int:
        offers = (each for each in self.offers.get(device_id, ()) if each.route == resource)
        return sum(self.catalog[resource, str(each.name)].size for each in offers)

    def is_proven(self, part: Part) -> bool:
        """An address that sysfs does not confirm may be that of a virtual function."""
        is_seen = part.address in self.files.places or part.is_virtual_function
        return bool(part.device) and (is_seen or part.device != part.address)

    def seen_place(self, part: Part) -> PciPlace:
        return self.files.places.get(part.unit) or self.files.places.get(part.address, NOWHERE)

    def place(self, part: Part) -> PciPlace:
        """What sysfs does not show is taken from any plugin or driver that offers the device."""
        found, stated = self.seen_place(part), self._stated.get(part.device, NOWHERE)
        return PciPlace(found.numa_nodes or stated.numa_nodes, found.pcie_root or stated.pcie_root)

    def device(self, device_id: str) -> PhysicalDevice:
        whole, names = self.part(device_id), self.hardware_names.get(device_id, (device_id,))
        labels = (label for each in self.offers.get(device_id, ()) if not each.part.unit for label in each.labels)
        everything = {device_id, *names, *map(short_name, names), *labels}
        return PhysicalDevice(device_id, tuple(sorted(everything)), whole.address, *self.place(whole)[:2])

    def _links(self) -> Iterator[Iterable[str]]:
        """Yield sets of hardware names that belong to one device or virtual function."""
        files = self.files
        yield from ((address, *names) for address, names in files.gpus.items())
        yield from ((node, *addresses) for node, addresses in files.nodes.items() if len(addresses) == 1)
        yield from ([name] for address, place in files.places.items() for name in (address, place.parent) if name)
        yield from (self.identities[key].names for key in self.slices)
        yield from ([stock.form.name] for stock in self.catalog.values() if stock.form.name)

    def _identify(self, groups: list[set[str]]) -> None:
        functions = []
        for names in groups:
            address = min(filter(pci_address, names), default="")
            if parent := self.files.places.get(address, NOWHERE).parent:
                functions.append((names, address, parent))
                continue
            best = min(names, key=lambda name: (not name.startswith("GPU-"), name != address, name))
            self.hardware_names[short_name(best)] = tuple(names)
            self._parts.update(dict.fromkeys((*names, *map(short_name, names)), Part(short_name(best), address)))
        for names, address, parent in functions:
            self._parts.update(dict.fromkeys(names, self.part(parent)._replace(unit=address)))

    def _offer(self, offer: Offer, place: PciPlace) -> None:
        part = offer.part
        self.offers.setdefault(part.device or part.unit, []).append(offer)
        self.offers_by_route.setdefault(offer.route, []).append(offer)
        if part.device and place != NOWHERE:
            known = self._stated.get(part.device, NOWHERE)
            self._stated[part.device] = PciPlace(
                known.numa_nodes or place.numa_nodes, known.pcie_root or place.pcie_root
            )


def _joined(links: Iterable[Iterable[str]]) -> list[set[str]]:
    """Merge the sets that have a name in common."""
    group_of = defaultdict[str, set[str]](set)
    for names in map(tuple, links):
        merged = set(names).union(*(group_of[name] for name in names))
        group_of.update(dict.fromkeys(merged, merged))
    return list({id(group): group for group in group_of.values()}.values())


NO_HARDWARE = Hardware(HardwareFiles(), {}, {})
