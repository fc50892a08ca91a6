"""The locality and health of each DRA device, and the pods that a change of a device or claim touches."""

from collections.abc import Collection, Iterable, Mapping

from podresources_agent.hardware.survey import Hardware
from podresources_agent.model.dra import NO_TRAITS, UNKNOWN_HEALTH, DraFacts, DraKey, Health, OfferedDevice, Traits
from podresources_agent.model.evidence import changed_keys
from podresources_agent.model.pods import Claim, PodName


class DraDevices:
    def __init__(self) -> None:
        self._facts = DraFacts()
        # Both have each claim, by its namespace/name, and each of its devices.
        self._keys: dict[PodName, tuple[str | DraKey, ...]] = {}
        self.holders: dict[str | DraKey, tuple[PodName, ...]] = {}
        # These are the devices of the ResourceSlices. A map that has been handed out never changes.
        self.offered: Mapping[DraKey, OfferedDevice] = {}

    def put(self, name: PodName, claims: Collection[Claim]) -> None:
        for key in self._keys.pop(name, ()):
            if others := tuple([each for each in self.holders.pop(key) if each != name]):
                self.holders[key] = others
        keys: set[str | DraKey] = {device.key for claim in claims for device in claim.all_devices}
        keys.update(claim.key for claim in claims)
        if keys:
            self._keys[name] = tuple(keys)
            self.holders.update({key: (*self.holders.get(key, ()), name) for key in keys})

    def pods_with(self, keys: Iterable[str | DraKey]) -> set[PodName]:
        return {name for key in keys for name in self.holders.get(key, ())}

    def update(self, facts: DraFacts, hardware: Hardware, *, has_moved: bool) -> set[PodName]:
        """Return the pods whose devices' health has changed. `has_moved` says that `hardware` has other answers."""
        old, self._facts = self._facts, facts
        keys, slices = changed_keys(old.health, facts.health), facts.inventory.pools.devices if facts.inventory else {}
        if has_moved or keys:
            offered = {} if has_moved else dict(self.offered)
            for key in slices if has_moved else keys & slices.keys():
                physical_ids = tuple(filter(None, [hardware.of_claim(key).device]))
                offered[key] = OfferedDevice(
                    traits_of(key, hardware), self.health(key), slices[key].taints, physical_ids
                )
            if offered != self.offered:
                self.offered = offered
        return self.pods_with(keys)

    def health(self, key: DraKey) -> Health:
        return self._facts.health.get(key, UNKNOWN_HEALTH)


def traits_of(key: DraKey, hardware: Hardware) -> Traits:
    """What the attributes leave out comes from the device's name, and then from the hardware behind it."""
    traits = hardware.slices[key].traits if key in hardware.slices else NO_TRAITS
    address, place = (
        traits.pci_address or hardware.identities.address_in_name(key.name),
        hardware.place(part := hardware.of_claim(key)),
    )
    nodes, root = traits.numa_nodes or place.numa_nodes, traits.pcie_root or place.pcie_root
    origin = "sysfs" if part.address in hardware.files.places else "physical device"
    found = {"pci_address": address and "name", "numa_nodes": nodes and origin, "pcie_root": root and origin}
    added = [(field, source) for field, source in found.items() if source and field not in dict(traits.sources)]
    if not added:
        return traits
    sources = tuple(sorted([*traits.sources, *added]))
    return traits._replace(numa_nodes=nodes, pci_address=address, pcie_root=root, sources=sources)
