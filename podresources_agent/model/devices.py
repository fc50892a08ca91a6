"""Device-plugin devices. Some plugins advertise memory as a million devices, so these are kept in groups."""

import heapq
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, compress, groupby, repeat
from operator import attrgetter, itemgetter, not_
from typing import NamedTuple
from weakref import WeakValueDictionary

from podresources_agent.model.hardware import UNKNOWN_BACKING, Backing

# A resource name and a device ID.
DeviceKey = tuple[str, str]
# Groups are in the order of all their fields but the backing.
_ORDER = itemgetter(slice(-1))


class Device(NamedTuple):
    resource_name: str
    id: str
    numa_nodes: tuple[int, ...] = ()
    # Kubelet does not know the device's NUMA node, so `numa_nodes` is that of the hardware behind it.
    looked_up: bool = False
    unallocatable: bool = False
    # It is known only for the devices of a published pod.
    backing: Backing = UNKNOWN_BACKING

    @property
    def key(self) -> DeviceKey:
        return self.resource_name, self.id


class DeviceGroup(NamedTuple):
    """Devices that differ only in their IDs, which are sorted."""

    resource_name: str
    ids: tuple[str, ...]
    numa_nodes: tuple[int, ...] = ()
    looked_up: bool = False
    unallocatable: bool = False
    backing: Backing = UNKNOWN_BACKING

    def devices(self) -> Iterator[Device]:
        resource_name, ids, *rest = self
        return map(Device, repeat(resource_name), ids, *map(repeat, rest))

    def keys(self) -> Iterator[DeviceKey]:
        return zip(repeat(self.resource_name), self.ids)


@dataclass(frozen=True)
class Devices:
    """A set of devices. Iterating makes an object for each one, in order, so count by `groups` instead."""

    groups: tuple[DeviceGroup, ...] = ()

    @classmethod
    def of(cls, devices: Iterable[Device]) -> "Devices":
        return cls.of_groups(DeviceGroup(name, (each,), *rest) for name, each, *rest in devices)  # type: ignore[arg-type]

    @classmethod
    def of_groups(cls, groups: Iterable[DeviceGroup]) -> "Devices":
        """The groups must have no device in common. Equal sets come out equal, however they were grouped."""
        ids: dict[DeviceGroup, list[str]] = {}
        for group in groups:
            if group.ids:
                ids.setdefault(group._replace(ids=()), []).extend(group.ids)
        return cls(tuple(kind._replace(ids=tuple(sorted(ids[kind]))) for kind in sorted(ids, key=_ORDER)))

    @classmethod
    def merged(cls, entries: Iterable[DeviceGroup]) -> "Devices":
        """Kubelet lists a device once for each of its NUMA nodes, and in any order."""
        groups = list(entries)
        ids_of: dict[str, set[str]] = {}
        for group in groups:
            ids_of.setdefault(group.resource_name, set()).update(group.ids)
        if sum(map(len, ids_of.values())) < sum([len(group.ids) for group in groups]):
            nodes: dict[DeviceKey, set[int]] = {}
            for group in groups:
                for key in group.keys():
                    nodes.setdefault(key, set()).update(group.numa_nodes)
            groups = [DeviceGroup(name, (each,), tuple(sorted(nodes[name, each]))) for name, each in nodes]
        devices = cls.of_groups(DeviceGroup(g.resource_name, g.ids, g.numa_nodes) for g in groups)
        # Kubelet's reply and its checkpoint name the same devices, and one copy of them is enough.
        return _IN_USE.setdefault(devices.groups, devices)

    @cached_property
    def key_set(self) -> frozenset[DeviceKey]:
        # A set that is built from a dict takes half the room of one that grows key by key.
        return frozenset(dict.fromkeys(self.keys()))

    def __iter__(self) -> Iterator[Device]:
        return iter(heapq.merge(*[group.devices() for group in self.groups]))

    def __len__(self) -> int:
        return sum([len(group.ids) for group in self.groups])

    def keys(self) -> Iterator[DeviceKey]:
        return chain.from_iterable(map(DeviceGroup.keys, self.groups))

    def counts(self, numa_node: int | None = None) -> Counter[str]:
        """The number of devices of each resource, on one NUMA node or in all."""
        counts = Counter[str]()
        for group in self.groups:
            if numa_node is None or numa_node in group.numa_nodes:
                counts[group.resource_name] += len(group.ids)
        return counts

    def ids_by_resource(self) -> list[tuple[str, tuple[str, ...]]]:
        return [
            (name, joined([group.ids for group in groups]))
            for name, groups in groupby(self.groups, attrgetter("resource_name"))
        ]

    def among(self, keys: Container[object]) -> "Devices":
        return self._select(lambda group: map(keys.__contains__, group.keys()))

    def without(self, keys: Container[object]) -> "Devices":
        return self._select(lambda group: map(not_, map(keys.__contains__, group.keys())))

    def _select(self, choices: Callable[[DeviceGroup], Iterable[bool]]) -> "Devices":
        groups = (group._replace(ids=tuple(compress(group.ids, choices(group)))) for group in self.groups)
        return Devices(tuple([group for group in groups if group.ids]))


def joined(runs: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
    """Merge runs of sorted IDs. A single run is shared rather than copied, since it can have thousands."""
    return runs[0] if len(runs) == 1 else tuple(sorted(chain.from_iterable(runs)))


NO_DEVICES = Devices()
_IN_USE = WeakValueDictionary[tuple[DeviceGroup, ...], Devices]()
