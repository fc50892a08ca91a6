"""The many names that people have for a device or a CPU, and which held CPUs and devices each of them means."""

import re
from collections.abc import Sequence

from podresources_agent.hardware.survey import Hardware, short_name
from podresources_agent.hardware.vendors import DRIVERS, base_id, form_of, read_name
from podresources_agent.model.allotments import Allotment
from podresources_agent.model.cpulist import parse_cpu_list
from podresources_agent.model.hardware import Part
from podresources_agent.model.pci import pci_address

# NVIDIA's driver logs an address without its function, as in "NVRM: Xid (PCI:0000:41:00): 79". People paste any
# part of that. Without the prefix or the domain it must be the whole text, because a time looks the same.
_SLOT = r"(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}:[01][0-9a-f])(\.[0-7])?"
_PASTED_ADDRESS = re.compile(rf"[\[(]?(?:PCI:)?{_SLOT}[\])]?[:,]?", re.ASCII | re.IGNORECASE)
_LOGGED_ADDRESS = re.compile(rf"(?:\bPCI:|\bXid \(|\bNVRM: GPU (?:at )?){_SLOT}\b", re.ASCII | re.IGNORECASE)
_CPUS = re.compile(r"(cpus?[:=/ ]?)?([0-9][0-9,-]*)", re.IGNORECASE)


class ThingName:
    """Text that may name a device or CPUs. A bare number can be both."""

    def __init__(self, text: str) -> None:
        self.text = text.strip()
        if not self.text:
            raise ValueError("name a device or a CPU")
        # This is the kernel's spelling of a PCI address. Without a function, it stands for all of the device's.
        self.address = ""
        if match := _PASTED_ADDRESS.fullmatch(self.text) or _LOGGED_ADDRESS.search(self.text):
            self.address = f"{int(match[1] or '0', 16):04x}:{match[2].lower()}{match[3] or ''}"
        self.cpu_ids: frozenset[int] = frozenset()
        if match := _CPUS.fullmatch(self.text):
            try:
                self.cpu_ids = frozenset(parse_cpu_list(match[2]))
            except ValueError:
                if match[1]:
                    raise
        # `resolve` finds the parts of the node's hardware that it names, and their other names.
        self.parts: set[Part] = set()
        self.is_on_node = False
        self.aliases: tuple[str, ...] = (short_name(self.text),)
        # It names partitions of the devices that have these names.
        self.parents: tuple[str, ...] = ()

    def resolve(self, hardware: Hardware, addresses: Sequence[str] = ()) -> None:
        """Sysfs has a device by this name at the `addresses`, although nothing else on the node may mention it."""
        self.parts = hardware.at_address(self.address) if self.address else hardware.find(self.text)
        # Without a ResourceSlice, only its spelling ties a DRA device to the others at its address.
        spelt = hardware.identities.address_in_name(self.text.rpartition("/")[2])
        self.parts = self.parts or set(map(hardware.part, [spelt] if spelt in hardware.files.places else addresses))
        self.is_on_node = bool(self.parts)
        form = form_of("", short_name(self.text))
        if not self.parts and self.address:
            self.parts = {hardware.part(pci_address(self.address) or f"{self.address}.0")}
        elif not self.parts and form.is_known and not form.replicas:
            self.parts = {hardware.of_form("", form)}
        elif not self.parts and self.text.startswith("/dev/"):
            self.parts = {hardware.part(self.text)}
        aliases, parents = set(self.aliases), set[str]()
        # Without a ResourceSlice, a driver's name for a whole device also means the partitions that are named after it.
        forms = (read_name(row.names, driver, self.text) for driver, row in DRIVERS.items() if not self.parts)
        aliases.update(hardware.part(each.name).device for each in forms if each and not each.is_partition)
        for part in self.parts:
            names = {part.device, part.address, *map(short_name, hardware.hardware_names.get(part.device, ()))} - {""}
            aliases.update([part.unit] if part.unit else names)
            parents.update(names if part.unit and not part.is_virtual_function else ())
        self.aliases, self.parents = tuple(sorted(aliases)), tuple(sorted(parents))

    def matches(self, allotment: Allotment) -> list[str]:
        """The IDs in the allotment that this name means. A set of CPUs has one ID."""
        if allotment.cpu_ids:
            return [] if self.cpu_ids.isdisjoint(allotment.cpu_ids) else list(allotment.shown_ids)
        if self.has_hardware(allotment):
            return list(allotment.ids)
        if allotment.names:
            is_named = self.text in allotment.names or any(map(self._is_called, allotment.aliases))
            return list(allotment.ids) if is_named else []
        if allotment.backing.parts or allotment.backing.is_nominal:
            return [each for each in allotment.ids if each == self.text or self._is_at_address(each)]
        # Nothing is on record of their hardware. A replica is named after its device, as in GPU-a::0, and a partition
        # after its parent, as in nvidia0/gi1.
        texts = (self.text, *filter(None, self.aliases))
        parents = tuple(f"{text}/" for text in texts)
        return [
            each
            for each in allotment.ids
            if (each.startswith(texts) and (each in texts or each.startswith(parents) or base_id(each) in texts))
            or (self.address and "." in each and self._is_at_address(base_id(each)))
        ]

    def has_hardware(self, allotment: Allotment) -> bool:
        """Whether the allotment is, is part of, or includes the hardware that this name means."""
        return any(
            self._is_called(part.device)
            or self._is_called(part.unit)
            or self._is_at_address(part.address)
            or (part.device in self.parents and not part.unit)
            for part in allotment.backing.parts
        )

    def _is_called(self, name: str) -> bool:
        return (bool(name) and name in self.aliases) or self._is_at_address(name)

    def _is_at_address(self, text: str) -> bool:
        return bool(self.address) and "." in text and (pci_address(text) or "").startswith(self.address)
