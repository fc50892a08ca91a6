"""Looks up each PCI address and device node that the node's plugins, drivers and pods mention."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping

from podresources_agent.hardware.vendors import runs
from podresources_agent.logs import Problems, Source
from podresources_agent.model.devices import Devices
from podresources_agent.model.dra import Pools
from podresources_agent.model.evidence import changed_keys
from podresources_agent.model.facts import Facts
from podresources_agent.model.hardware import HardwareFiles
from podresources_agent.model.pci import address_in_name, pci_address
from podresources_agent.model.pods import Allocation, Assignment, Claim, PodName, TrackedPod
from podresources_agent.model.resource_claims import ResourceClaims
from podresources_agent.settings.schema import Settings
from podresources_agent.sources.faults import report_faults
from podresources_agent.sources.nvidia import GpuReader
from podresources_agent.sources.sysfs.device_nodes import addresses_behind
from podresources_agent.sources.sysfs.files import SysfsFiles
from podresources_agent.sources.sysfs.pci import read_place

PCI = Source(
    "pci",
    "the hardware behind some device IDs is unknown, and so are their NUMA nodes unless a plugin or driver reports "
    "them",
)


class HardwareReader:
    def __init__(self, settings: Settings, problems: Problems) -> None:
        self.names = NameReader(str(settings.sysfs), problems)
        self._gpus = GpuReader(settings.procfs, problems)
        self._allocatable: object = None
        self._pools = Pools()
        self._allocations: Mapping[str, Allocation] = {}
        self._claims: ResourceClaims = {}

    def read(self, changes: Mapping[PodName, TrackedPod | None], facts: Facts, *, is_poll: bool) -> HardwareFiles:
        follow, allocatable, inventory = self.names.follow, facts.allocatable.value, facts.dra.inventory
        self.names.set_gpus(self._gpus.read())
        if allocatable is not self._allocatable:
            self._allocatable = allocatable
            follow("allocatable", _of_devices(allocatable.devices) if allocatable else (), anew=True)
        if inventory and inventory.pools is not self._pools:
            devices, self._pools = inventory.pools.devices.items(), inventory.pools
            follow("inventory", (each.traits.pci_address or address_in_name(key.name) for key, each in devices))
        for name, pod in changes.items():
            follow(name, _of_containers(pod.all_containers) if pod else ())
        old_allocations, self._allocations = self._allocations, facts.checkpoints.allocations
        for uid in changed_keys(old_allocations, self._allocations):
            allocation = self._allocations.get(uid) or Allocation()
            follow(uid, [*_of_containers(allocation.containers), *_of_claims(allocation.claims)])
        old_claims, self._claims = self._claims, facts.resource_claims
        for claim in changed_keys(old_claims, self._claims):
            follow(claim, (address_in_name(each.key.name) for each in self._claims.get(claim) or ()))
        if is_poll:
            self.names.retry()
        return self.names.files


class NameReader:
    """A name is looked up whenever something begins to mention it. What is found is kept, since hardware is finite."""

    def __init__(self, sys_root: str, problems: Problems) -> None:
        self._sys_root, self._problems = sys_root, problems
        self._by_owner: dict[Hashable, set[str]] = {}
        self._wanted = Counter[str]()
        # These names are looked up again at each poll. Each has the faults of its last attempt.
        self._unknown: dict[str, dict[str, str]] = {}
        self.files = HardwareFiles()

    def follow(self, owner: Hashable, mentioned: Iterable[str | None], *, anew: bool = False) -> None:
        """Look up these hardware names, in place of those that the owner mentioned before.

        With `anew`, all are read again: a plugin whose devices change may have partitioned them anew.
        """
        old = self._by_owner.pop(owner, set())
        names = {name for name in mentioned if name and (name.startswith("/dev/") or pci_address(name) == name)}
        if names:
            self._by_owner[owner] = names
        if names != old or (anew and names):
            new = names - self._wanted.keys()
            self._wanted.update(names)
            self._wanted.subtract(old)
            for name in (name for name in old if not self._wanted[name]):
                del self._wanted[name]
                self._unknown.pop(name, None)
            self._look_up(names if anew else new, are_new=not anew)

    def set_gpus(self, gpus: Mapping[str, tuple[str, ...]]) -> None:
        if gpus is not self.files.gpus and gpus != self.files.gpus:
            self.files = HardwareFiles(self.files.places, self.files.nodes, gpus, self.files.revision + 1)
            self.follow("gpus", gpus)

    def retry(self) -> None:
        if self._unknown:
            self._look_up(set(self._unknown), are_new=False)

    def _look_up(self, names: set[str], *, are_new: bool) -> None:
        old = self.files
        places, nodes = (dict(old.places), dict(old.nodes)) if names else ({}, {})
        for name in names:
            files = SysfsFiles()
            is_node = name.startswith("/dev/")
            addresses = list(addresses_behind(self._sys_root, name, files) if is_node else [name])
            if is_node and addresses:
                nodes[name] = tuple(addresses)
            elif not files.faults:
                nodes.pop(name, None)
            for address in addresses:
                if place := read_place(self._sys_root, address, files):
                    places[address] = place
                    addresses += {place.parent} - {"", *addresses, *places}
            self._unknown.pop(name, None)
            # Most device nodes are no PCI device, and that does not change.
            if files.faults or not (is_node or name in places):
                self._unknown[name] = files.faults
        if names and (places, nodes) != (old.places, old.nodes):
            only_adds = are_new and old.places.items() <= places.items() and old.nodes.items() <= nodes.items()
            self.files = HardwareFiles(places, nodes, old.gpus, old.revision + (not only_adds))
        report_faults(self._problems, PCI, dict(sorted(f for each in self._unknown.values() for f in each.items())))


def _of_containers(containers: Iterable[Assignment]) -> Iterator[str | None]:
    for container in containers:
        yield from _of_devices(container.devices)
        yield from _of_claims(container.claims)
        yield from (name for grant in container.grants for name in grant.names or grant.nodes)


def _of_devices(devices: Devices) -> Iterator[str]:
    return (form.name for group in devices.groups for form, _ in runs(group))


def _of_claims(claims: Iterable[Claim]) -> Iterator[str | None]:
    return (address_in_name(device.name) for claim in claims for device in claim.devices)
