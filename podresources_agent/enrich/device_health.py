"""Which devices kubelet would not hand out again. It does not list them, so they have to be remembered."""

from collections import Counter
from collections.abc import Iterator
from itertools import filterfalse

from podresources_agent.enrich.waits import Waits
from podresources_agent.hardware.vendors import base_id
from podresources_agent.model.devices import NO_DEVICES, DeviceGroup, DeviceKey, Devices
from podresources_agent.model.facts import AllocatableReport

# After kubelet restarts, each plugin's devices are missing until the plugin has registered again.
_REGISTRATION_SECONDS = 60.0
# A plugin may make up new IDs and resource names for ever, so only the latest to leave are remembered. A resource
# that was allocatable in greater numbers than this has room for that many.
_MAX_DEVICES = 4096
_MAX_RESOURCES = 64
# The device plugin API allows 63 characters, but kubelet does not enforce that.
_MAX_ID_LENGTH = 1024


class DeviceHealth:
    def __init__(self) -> None:
        self._connection: int | None = None
        self._present = self._absent = NO_DEVICES
        # These devices have been allocatable or held, and are not allocatable now. The latest to leave come first.
        self._lost: list[DeviceGroup] = []
        self._lost_devices = NO_DEVICES
        self._room = Counter[str]()
        # The plugins of these resources have registered with this kubelet, or have had their time to.
        self._settled: set[str] = set()
        # These devices are held or have been allocatable, and are not allocatable now.
        self.withdrawn = NO_DEVICES
        # These are the withdrawn devices that are known to be unhealthy or to have lost their plugin.
        self.confirmed = NO_DEVICES
        # These are the confirmed devices that pods hold.
        self.unallocatable = frozenset[DeviceKey]()
        self.waits = Waits(0, None)

    def update(self, now: float, report: AllocatableReport, absent: Devices, is_complete: bool) -> None:
        """`absent` are the held devices that the report lacks."""
        present, self.waits = report.value.devices if report.value else NO_DEVICES, Waits(now, self.waits)
        # A device that was handed out after kubelet was asked may simply be newer than the answer.
        held = absent.among(report.held_before)
        if present != self._present or held != self._absent:
            self._remember(present, held)
        self.withdrawn = lost = self._lost_devices
        if held != absent:
            newer = absent.without(lost.among(absent.key_set).key_set)
            self.withdrawn = Devices.of_groups((*lost.groups, *newer.groups))
        if not is_complete or report.connection is None:
            return
        if report.connection != self._connection:
            self._connection, self._settled = report.connection, set()
        missing = lost.counts().keys()
        self._settled = (self._settled & missing) | present.counts().keys()
        for name in missing - self._settled:
            if self.waits.has_lasted((self._connection, name), _REGISTRATION_SECONDS):
                self._settled.add(name)
        if missing <= self._settled:
            self.confirmed = lost
        else:
            # A restart of kubelet neither adds a device nor heals one.
            settled = (group for group in lost.groups if group.resource_name in self._settled)
            earlier = (group for group in self.confirmed.groups if group.resource_name in missing - self._settled)
            self.confirmed = Devices.of_groups((*settled, *earlier))
        self.unallocatable = held.key_set.intersection(self.confirmed.keys()) if held else frozenset()

    def _remember(self, present: Devices, held: Devices) -> None:
        leaving = self._present.groups if present != self._present else ()
        self._room |= self._present.counts() | held.counts()
        idle = [group for group in (*leaving, *self._lost) if max(map(len, group.ids)) <= _MAX_ID_LENGTH]
        if idle and (new := _forms(present) - _forms(self._present)):
            idle = [_without_replaced(group, new) for group in idle]
        self._lost = list(self._newest([*held.groups, *idle], present))
        self._lost_devices = Devices.of_groups(self._lost)
        self._room = Counter({name: self._room[name] for name in self._lost_devices.counts()})
        self._present, self._absent = present, held

    def _newest(self, groups: list[DeviceGroup], present: Devices) -> Iterator[DeviceGroup]:
        """Yields each device that is not present once, for as long as there is room."""
        seen: dict[str, set[str]] = {}
        kept = Counter[str]()
        for group in filterfalse(present.groups.__contains__, groups):
            name = group.resource_name
            if name not in seen:
                seen[name] = set().union(*(each.ids for each in present.groups if each.resource_name == name))
            room = max(_MAX_DEVICES, self._room[name]) - kept[name]
            ids = tuple(filterfalse(seen[name].__contains__, group.ids))[:room]
            if ids and (name in kept or len(kept) < _MAX_RESOURCES):
                seen[name].update(ids)
                kept[name] += len(ids)
                yield group._replace(ids=ids, unallocatable=True)


def _forms(devices: Devices) -> set[tuple[str, bool]]:
    """Each base ID, and whether it is advertised as replicas. Units of memory are too many to look through."""
    ids = (each for group in devices.groups if len(group.ids) <= _MAX_DEVICES for each in group.ids)
    return {(base_id(each), base_id(each) != each) for each in ids}


def _without_replaced(group: DeviceGroup, new_forms: set[tuple[str, bool]]) -> DeviceGroup:
    """When sharing is turned on or off, a device comes back under other IDs, and its old ones are not missed."""
    if len(group.ids) > _MAX_DEVICES:
        return group
    return group._replace(ids=tuple(i for i in group.ids if (base_id(i), base_id(i) == i) not in new_forms))
