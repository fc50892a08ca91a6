"""Which hardware each DRA device is, or is a partition of, by its ResourceSlice or else by its name."""

from collections import defaultdict
from collections.abc import Container, Mapping
from typing import NamedTuple

from podresources_agent.hardware.vendors import DRIVERS, OTHER_DRIVER, PARTITION_TYPES, read_name
from podresources_agent.model.dra import DraKey, SliceDevice
from podresources_agent.model.pci import address_in_name


class Identity(NamedTuple):
    # These are the hardware names of the device or, for a partition, of the device that it is part of.
    names: tuple[str, ...] = ()
    is_partition: bool = False


class SliceIdentities:
    def __init__(self, slices: Mapping[DraKey, SliceDevice], known_addresses: Container[str]) -> None:
        self._slices, self._known_addresses = slices, known_addresses
        # Devices of one driver and type that have the same address are partitions of it, whatever the vendor. One
        # whose name begins all the others' names is the whole.
        alike = defaultdict[object, list[DraKey]](list)
        for key, device in slices.items():
            if device.traits.pci_address and not device.traits.parent_uuid:
                alike[key.driver, device.kind, device.traits.pci_address].append(key)
        self._twins = set[DraKey]()
        for first, *others in map(sorted, alike.values()):
            is_whole = all(each.name.startswith(f"{first.name}-") for each in others)
            self._twins.update(others if is_whole else [first, *others])
        # A device that consumes all of one counter set is what the others that draw on that set are partitions of.
        self._wholes = {
            counter_set: key
            for key, device in slices.items()
            if (counter_set := _counter_set(device)) and {fraction for _, fraction in device.fractions} == {1}
        }

    def __getitem__(self, key: DraKey) -> Identity:
        row, device = DRIVERS.get(key.driver, OTHER_DRIVER), self._slices.get(key) or SliceDevice()
        if not row.is_device:
            return Identity()
        traits, whole = device.traits, self._wholes.get(_counter_set(device))
        is_partition = bool(traits.parent_uuid) or device.kind in PARTITION_TYPES or key in self._twins
        is_partition |= any(fraction < 1 for _, fraction in device.fractions)
        names = (
            traits.pci_address or self.address_in_name(key.name),
            traits.parent_uuid if is_partition else traits.uuid,
        )
        if any(names):
            return Identity(tuple(filter(None, names)), is_partition)
        if form := read_name(row.names, key.driver, key.name):
            return Identity((form.name,), form.is_partition)
        if whole and is_partition and whole != key:
            return Identity(self[whole].names, is_partition=True)
        # Nothing else names it, but its counters show that it is one device.
        return Identity((key.spellings[-1],) if whole == key else (), is_partition)

    def address_in_name(self, name: str) -> str:
        """Many a name merely looks like an address. So after a prefix of the driver's own, sysfs has to confirm it."""
        address = address_in_name(name) or ""
        is_plain = name.removeprefix("pci-").startswith(address.partition(":")[0])
        return address if is_plain or address in self._known_addresses else ""


def _counter_set(device: SliceDevice) -> object:
    """The counter set that the device draws on, if there is just one."""
    sets = {counter[:3] for counter, _ in device.consumes}
    return sets.pop() if len(sets) == 1 else None
