"""The node's devices with their holders, as the picture needs them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.render import dra, words
from podresources_agent.client.assignments import all_containers
from podresources_agent.hardware.vendors import base_id


@dataclass(eq=False)
class ShownDevice:
    resource_name: str
    id: str
    numa_nodes: Sequence[int]
    is_free: bool = False
    is_unhealthy: bool = False
    # Kubelet or the scheduler takes it to be free, but a pod has its hardware.
    is_occupied: bool = False
    # Only a DRA device has these two. Its state is None unless a ResourceSlice lists it.
    dra_state: int | None = None
    pcie_root: str = ""
    # A DRA device or a contested one can have several holders, so this is a set that keeps their order.
    holders: dict[str, None] = field(default_factory=dict)


@dataclass
class Pool:
    """The devices of one resource on one NUMA node, when they are too many to draw."""

    free: int = 0
    total: int = 0
    holders: set[str] = field(default_factory=set)
    # This is shown in place of `free`, which for DRA devices may not be exact.
    free_text: str = ""


Reply = pb.GetAllocatableResourcesResponse
# A key has the NUMA node, which is None if it is unknown, and the resource.
CountedDevices = dict[tuple[int | None, str], Pool]
_NOWHERE = (None,)


def take_inventory(available: Reply, pods: list[pb.Pod]) -> tuple[list[ShownDevice], CountedDevices]:
    containers = [(words.name(pod), container) for pod in pods for container in all_containers(pod)]
    pools = _pools(available, containers)
    held: list[tuple[str, Sequence[pb.Device]]] = [(holder, container.devices) for holder, container in containers]
    held += ((words.name(pod), pod.conflict.devices) for pod in pods)
    unnamed: dict[tuple[str, str], ShownDevice] = {}
    for holder, claim in ((words.name(pod), claim) for pod in pods for claim in words.claims(pod)):
        for driver in claim.unnamed_drivers or (() if claim.devices or claim.other_devices else ["claim"]):
            unnamed.setdefault((driver, claim.name), ShownDevice(driver, claim.name, ())).holders[holder] = None
    dra_states, dra_pools = _take_dra_inventory(available, pods)
    everything = [*_plugin_devices(available, held, {name for _, name in pools}), *unnamed.values(), *dra_states]
    everything.sort(key=lambda d: (d.resource_name, _natural(base_id(d.id)), _natural(d.id)))
    return everything, pools | dra_pools


def _plugin_devices(
    available: Reply, held: list[tuple[str, Sequence[pb.Device]]], counted: set[str]
) -> Iterable[ShownDevice]:
    """The resources that are `counted` have too many devices to draw."""
    states: dict[tuple[str, str], ShownDevice] = {}

    def drawn(devices: Sequence[pb.Device]) -> Iterator[tuple[pb.Device, ShownDevice]]:
        for resource, indexes in words.by_resource(devices):
            for each in () if resource in counted else devices[indexes.start : indexes.stop]:
                yield each, states.setdefault((resource, each.id), ShownDevice(resource, each.id, each.numa_nodes))

    for devices, is_free in ((available.devices, False), (available.free_devices, True)):
        for _, each in drawn(devices):
            each.is_free = is_free
    for _, each in drawn(available.occupied_devices):
        each.is_occupied = True
    # These are the IDs of each resource on each physical device.
    units = defaultdict[tuple[str, str], list[ShownDevice]](list)
    physical_ids = {name: each.id for each in available.physical_devices for name in each.names}
    for each in states.values():
        units[each.resource_name, physical_ids.get(base_id(each.id), "")].append(each)
    for holder, own in held:
        for device, each in drawn(own):
            each.is_unhealthy = device.unallocatable
            for real in _really_held(device, each, units):
                real.holders[holder], real.is_free = None, False
    return states.values()


def _really_held(
    device: pb.Device, listed: ShownDevice, units: Mapping[tuple[str, str], list[ShownDevice]]
) -> list[ShownDevice]:
    """If a plugin gave the pod another device than the ID names, the pod is drawn on that one."""
    real = [units.get((device.resource_name, each), []) for each in device.physical_ids]
    if not (real and all(real)) or any(listed in replicas for replicas in real):
        return [listed]
    listed.is_free = not listed.holders
    return [next((each for each in replicas if not each.holders), replicas[0]) for replicas in real]


def _take_dra_inventory(available: Reply, pods: list[pb.Pod]) -> tuple[list[ShownDevice], CountedDevices]:
    held = [(words.name(pod), device) for pod in pods for device in words.dra_devices(pod)]
    devices = {words.dra_key(d): d for d in (*(device for _, device in held), *available.dra_devices)}
    names, offered = dra.short_names(devices.values()), set(map(words.dra_key, available.dra_devices))
    states = {
        key: ShownDevice(
            device.driver,
            names[key],
            device.numa_nodes,
            is_free=device.state == pb.ClaimDevice.FREE,
            is_unhealthy=device.health == pb.ClaimDevice.UNHEALTHY,
            dra_state=device.state if key in offered else None,
            pcie_root=device.pcie_root,
        )
        for key, device in devices.items()
    }
    for holder, device in held:
        states[words.dra_key(device)].holders[holder] = None
    in_use = {each for pod in pods for c in all_containers(pod) for d in c.devices for each in d.physical_ids}
    in_use.update(name for each in available.lingering for name in (*each.physical_ids, each.id))
    for key, device in devices.items():
        names_of = {*device.physical_ids, f"{device.pool}/{device.name}"}
        states[key].is_occupied = device.state == pb.ClaimDevice.HELD and not in_use.isdisjoint(names_of)

    by_place = defaultdict(list)
    for each in states.values():
        for node in each.numa_nodes or _NOWHERE:
            by_place[node, each.resource_name].append(each)
    counted = {driver for (_, driver), group in by_place.items() if len(group) > words.MOST_IDS}
    totals = {amounts.driver: amounts for amounts in available.total.dra_devices}
    pools: CountedDevices = {}
    for (node, driver), group in (item for item in by_place.items() if item[0][1] in counted):
        free, total = sum(each.is_free for each in group), sum(each.dra_state is not None for each in group)
        text = dra.free_count(totals.get(driver, pb.DraAmounts()), free)
        pools[node, driver] = Pool(free, total, {holder for each in group for holder in each.holders}, text)
    return [each for each in states.values() if each.resource_name not in counted], pools


def device_count(pod: pb.Pod) -> int:
    lists = (pod.conflict.devices, *(container.devices for container in all_containers(pod)))
    ids = {(device.resource_name, device.id) for devices in lists for device in devices}
    return len(ids) + len(words.dra_devices(pod)) + len(words.bare_claims(pod))


def _pools(available: Reply, containers: list[tuple[str, pb.Container]]) -> CountedDevices:
    # The amounts come from the daemon's totals. Devices that no NUMA node accounts for are on an unknown one.
    pools: CountedDevices = {
        (None, each.resource_name): Pool(each.free, each.capacity) for each in available.total.devices
    }
    for node in available.numa_nodes:
        for each in node.devices:
            pools[node.id, each.resource_name] = Pool(each.free, each.capacity)
            rest = pools[None, each.resource_name]
            rest.free, rest.total = max(0, rest.free - each.free), rest.total - each.capacity
    counted = {resource for (_, resource), pool in pools.items() if pool.total > words.MOST_IDS}
    counted |= {
        name for _, c in containers for name, each in words.by_resource(c.devices) if len(each) > words.MOST_IDS
    }
    for holder, container in containers:
        for place in {(n, device.resource_name) for device in container.devices for n in device.numa_nodes or [None]}:
            pools.setdefault(place, Pool()).holders.add(holder)
    return {place: pool for place, pool in pools.items() if place[1] in counted and (pool.total > 0 or pool.holders)}


def _natural(text: str) -> tuple[str, str]:
    """This key sorts GPU-2 before GPU-10, and keeps the hexadecimal digits of PCI addresses in order."""
    return text if ":" in base_id(text) else re.sub("[0-9]+", lambda number: number[0].zfill(12), text), text
