"""How much there is, and how much of it is free, for each NUMA node and in total. None means unknown or not managed."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from itertools import filterfalse

from podresources_agent.model.booleans import parse_bool
from podresources_agent.model.capacity import Allocatable, Amounts, Availability, Capacity, Held, Management
from podresources_agent.model.devices import NO_DEVICES, Devices, joined
from podresources_agent.model.evidence import Checkpoints
from podresources_agent.model.memory_groups import groups_in_force
from podresources_agent.model.pods import Item, Memory
from podresources_agent.model.policies import Policies
from podresources_agent.model.topology import NumaNode, Topology
from podresources_agent.model.units import format_size


class Accounts:
    """The accounts of one set of allocatable resources. A change of what is held updates only what it touches."""

    def __init__(self, allocatable: Allocatable, topology: Topology, policies: Policies) -> None:
        self.basis = self._allocatable, self._topology, self._policies = allocatable, topology, policies
        self._nodes = {node.id: node for node in topology.numa_nodes}
        self._memory_by_node = {node.id: _memory_capacity(node) for node in topology.numa_nodes}
        # A CPU that went offline after kubelet started is still allocatable to kubelet, but of use to nobody.
        self._usable_cpus = set(allocatable.cpu_ids).difference(topology.offline_cpu_ids or ())
        self._held, self.held_cpus, self._free_cpus = Held(), set[int](), self._usable_cpus
        self._held_memory: dict[tuple[str, int], int | None] = {}
        self._free_groups, self._absent = list(allocatable.devices.groups), NO_DEVICES
        # A NUMA node is dropped from here when anything on it changes.
        self._capacities: dict[int, Capacity] = {}
        self.free_devices = allocatable.devices

    def follow(self, held: Held) -> None:
        released_cpus, released = _by_kind(self._held.items - held.items)
        taken_cpus, taken = _by_kind(held.items - self._held.items)
        self._held, touched = held, set[int]()
        if cpus := released_cpus | taken_cpus:
            self.held_cpus ^= cpus
            self._free_cpus = self._usable_cpus - self.held_cpus
            touched.update(node.id for node in self._nodes.values() if not cpus.isdisjoint(node.cpu_ids or ()))
        for index, group in enumerate(self._allocatable.devices.groups):
            free = before = self._free_groups[index].ids
            if ids := taken.get(group.resource_name):
                free = tuple(filterfalse(ids.__contains__, free))
            if (ids := released.get(group.resource_name)) and (back := tuple(filter(ids.__contains__, group.ids))):
                free = joined([free, back])
            if free != before:
                self._free_groups[index] = group._replace(ids=free)
                touched.update(group.numa_nodes)
        self.free_devices = Devices(tuple([group for group in self._free_groups if group.ids]))
        self._forget(touched)

    def availability(self, absent: Devices, checkpoints: Checkpoints) -> Availability:
        """`absent` are the held devices that are no longer allocatable."""
        allocatable, memory = self._allocatable, _held_memory_by_node(self._held.memory, checkpoints.reserved_memory)
        self._forget(node for (_, node), _ in memory.items() ^ self._held_memory.items())
        if absent != self._absent:
            self._capacities.clear()
        self._held_memory, self._absent = memory, absent
        mentioned = [group.numa_nodes for group in (*allocatable.devices.groups, *absent.groups)]
        nodes = sorted(set(self._nodes).union(*mentioned, *(block.numa_nodes for block in allocatable.memory)))
        for node in set(nodes).difference(self._capacities):
            self._capacities[node] = self._of_node(self._nodes.get(node) or NumaNode(node))
        pinned = frozenset(block.numa_nodes for block in self._held.memory)
        return Availability(
            total=self._total(),
            numa_nodes=tuple([self._capacities[node] for node in nodes]),
            free_devices=self.free_devices,
            shared_cpu_ids=self._shared_cpus(checkpoints.shared_cpu_ids),
            cpu_management=_management(bool(allocatable.cpu_ids), self._policies.cpu_manager_policy),
            memory_management=_management(bool(allocatable.memory), self._policies.memory_manager_policy),
            free_is_upper_bound=bool(allocatable.cpu_ids and not checkpoints.has_cpus)
            or bool(allocatable.devices and not checkpoints.has_devices),
            memory_groups=pinned,
            groups_in_force=groups_in_force(pinned, checkpoints.memory_cells),
        )

    def _forget(self, nodes: Iterable[int]) -> None:
        for node in nodes:
            self._capacities.pop(node, None)

    def _total(self) -> Capacity:
        online = self._topology.online_cpu_ids
        cpus = {*(online or ()), *self._allocatable.cpu_ids, *self.held_cpus}
        by_node = self._memory_by_node.values()
        memory = {
            name: sum(capacity.get(name, 0) for capacity in by_node) if all("memory" in c for c in by_node) else None
            for name in set().union(*by_node)
        }
        held = _sizes(self._held.memory)
        return Capacity(
            None,
            *self._cpus(cpus, None if online is None else len(online)),
            self._memory(memory, _sizes(self._allocatable.memory), held),
            self._count_devices(None),
        )

    def _of_node(self, node: NumaNode) -> Capacity:
        allocatable = _sizes(block for block in self._allocatable.memory if block.numa_nodes == (node.id,))
        held = {name: size for (name, node_id), size in self._held_memory.items() if node_id == node.id}
        return Capacity(
            node.id,
            *(self._cpus(set(node.cpu_ids), len(node.cpu_ids)) if node.cpu_ids is not None else _NO_CPUS),
            self._memory(self._memory_by_node.get(node.id, {}), allocatable, held),
            self._count_devices(node.id),
        )

    def _cpus(self, cpus: set[int], capacity: int | None) -> tuple[Amounts, tuple[int, ...], int | None]:
        if not self._allocatable.cpu_ids:
            return Amounts("cpu", capacity), (), None
        free, cores = cpus & self._free_cpus, self._topology.core_of_cpu
        allocatable = len(cpus.intersection(self._allocatable.cpu_ids))
        free_cores = None
        if cores and free <= cores.keys():
            free_cores = sum([free.issuperset(core.cpu_ids) for core in self._topology.cores])
        return (
            Amounts("cpu", capacity, allocatable, len(cpus & self.held_cpus), len(free)),
            tuple(sorted(free)),
            free_cores,
        )

    def _memory(
        self, capacity: Mapping[str, int | None], allocatable: Mapping[str, int], held: Mapping[str, int | None]
    ) -> tuple[Amounts, ...]:
        def amounts(name: str) -> Amounts:
            if not self._allocatable.memory:
                return Amounts(name, capacity.get(name))
            there, taken = allocatable.get(name, 0), held.get(name, 0)
            return Amounts(name, capacity.get(name), there, taken, None if taken is None else max(0, there - taken))

        return tuple(map(amounts, sorted({*capacity, *allocatable, *held})))

    def _count_devices(self, node: int | None) -> tuple[Amounts, ...]:
        usable, absent, free = (d.counts(node) for d in (self._allocatable.devices, self._absent, self.free_devices))
        return tuple(
            Amounts(name, total, usable[name], total - free[name], free[name])
            for name, total in sorted((usable + absent).items())
        )

    def _shared_cpus(self, pool: tuple[int, ...] | None) -> tuple[int, ...]:
        """The pool as it will be once kubelet has caught up with the pods that ended."""
        if self._policies.cpu_manager_policy == "none":
            return self._topology.online_cpu_ids or ()
        if pool is None and self._policies.cpu_manager_options is not None:
            is_strict = parse_bool(dict(self._policies.cpu_manager_options).get("strict-cpu-reservation", "false"))
            if is_strict is not None:
                pool = () if is_strict else self._policies.reserved_cpu_ids
        if pool is None or not self._allocatable.cpu_ids:
            return ()
        return tuple(
            sorted(self._free_cpus.union(pool).difference(self.held_cpus, self._topology.offline_cpu_ids or ()))
        )


_NO_CPUS = (Amounts("cpu"), (), None)


def _by_kind(items: Iterable[Item]) -> tuple[set[int], dict[str, set[str]]]:
    """The CPUs, and the device IDs of each resource."""
    cpus, ids = set[int](), defaultdict[str, set[str]](set)
    for item in items:
        if isinstance(item, int):
            cpus.add(item)
        else:
            ids[item[0]].add(item[1])
    return cpus, ids


def _management(has_allocatable: bool, policy: str | None) -> Management:
    if has_allocatable:
        return Management.MANAGED
    # Nothing is allocatable while kubelet starts either, so that alone does not tell.
    return Management.NOT_MANAGED if (policy or "").lower() == "none" else Management.MANAGEMENT_UNKNOWN


def _sizes(blocks: Iterable[Memory]) -> Counter[str]:
    sizes: Counter[str] = Counter()
    for block in blocks:
        sizes[block.type] += block.size_bytes
    return sizes


def _memory_capacity(node: NumaNode) -> dict[str, int]:
    """By kubelet's names. As in its accounts, and unlike the kernel's, "memory" leaves out the hugepages."""
    capacity = {
        f"hugepages-{format_size(pool.page_size_bytes)}": pool.page_size_bytes * pool.count
        for pool in node.hugepages or ()
        if pool.count
    }
    if node.memory_bytes is not None and node.hugepages is not None:
        capacity["memory"] = max(0, node.memory_bytes - sum(capacity.values()))
    return capacity


def _held_memory_by_node(
    blocks: Iterable[Memory], reserved: Mapping[tuple[str, int], int]
) -> dict[tuple[str, int], int | None]:
    """Kubelet never mixes blocks with different sets of nodes on one node, so each set can be taken alone."""
    totals: Counter[tuple[str, tuple[int, ...]]] = Counter()
    for block in blocks:
        totals[block.type, block.numa_nodes] += block.size_bytes
    held: dict[tuple[str, int], int | None] = {}
    for (name, nodes), total in totals.items():
        shares = [total] if len(nodes) == 1 else _split(total, [reserved.get((name, node), 0) for node in nodes])
        for index, node in enumerate(nodes):
            held[name, node] = None if shares is None or (name, node) in held else shares[index]
    return held


def _split(total: int, reserved: list[int]) -> list[int] | None:
    """The checkpoint's split, less what dead pods still have there. Kubelet frees that from the lowest node up."""
    excess = sum(reserved) - total
    if excess < 0:
        return None
    shares = []
    for size in reserved:
        shares.append(max(0, size - excess))
        excess = max(0, excess - size)
    return shares
