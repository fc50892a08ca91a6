"""Kubelet's managers as they stand on this node. Whatever would have to be guessed raises CannotTellError."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum, auto
from itertools import product
from typing import NamedTuple

from podresources_agent.fit.cpu_layout import CpuLayout
from podresources_agent.fit.cpu_picking import ACROSS_CORES, ACROSS_NODES, BY_CACHE, BY_SOCKET, FULL_CORES, CpuPicker
from podresources_agent.fit.cpus import CpuManager
from podresources_agent.fit.devices import DeviceManager, locality, lots_of
from podresources_agent.fit.errors import CannotTellError
from podresources_agent.fit.hints import TopologyManager
from podresources_agent.fit.managers import Managers
from podresources_agent.fit.masks import Mask, mask_of
from podresources_agent.fit.memory import MemoryManager
from podresources_agent.fit.needs import pod_need
from podresources_agent.fit.plans import Host, Plan
from podresources_agent.model.booleans import parse_bool
from podresources_agent.model.capacity import Allocatable, Availability, Management
from podresources_agent.model.cpulist import ids_in_mask
from podresources_agent.model.devices import NO_DEVICES, Devices
from podresources_agent.model.evidence import Checkpoints
from podresources_agent.model.node_state import NodeState
from podresources_agent.model.policies import Options

# Kubelet goes through every set of nodes. With more nodes than this, that takes it minutes or days.
MOST_NODES_TO_ENUMERATE = 24
MAX_NODES_OPTION = "max-allowable-numa-nodes"

_CLOSEST = "prefer-closest-numa-nodes"
_CPU_OPTIONS = (FULL_CORES, ACROSS_NODES, ACROSS_CORES, BY_SOCKET, BY_CACHE, "strict-cpu-reservation")


class _Era(IntEnum):
    BEFORE_1_32 = auto()
    FROM_1_32 = auto()
    # An odd number of CPUs can be aligned to an uncore cache.
    FROM_1_34 = auto()
    # Hints for a device leave out the nodes that have none of its kind.
    FROM_LATE_1_35 = auto()
    # CPUs that are spread over nodes keep to one socket under align-by-socket.
    FROM_1_37 = auto()
    # CPUs are spread over all the chosen nodes, and threads by their cores. All of a pod's types of memory count.
    FROM_1_38 = auto()


class Kubelet(NamedTuple):
    topology: TopologyManager
    managers: Managers
    # What it takes to be otherwise than the likeliest kubelet does.
    unknowns: tuple[str, ...]


def possible_kubelets(host: Host, plans: Sequence[Plan], policy: str) -> list[Kubelet]:
    """The likeliest, and others where something cannot be seen from outside. A prediction must hold for them all."""
    node, checkpoints, needs = host.node, host.checkpoints, [need for plan in plans for need in plan.everything]
    allocatable, available = node.allocatable, node.availability
    assert allocatable
    assert available
    nodes = _numa_nodes(node)
    resources = sorted({resource for need in needs for resource in need.devices})
    cpus = _cpu_manager(node, allocatable, available, policy) if any(need.cpus for need in needs) else None
    memory = _memory_manager(nodes, available, checkpoints) if any(need.pins_memory for need in needs) else None
    pairs = ((cpus, checkpoints.has_cpus), (memory, checkpoints.has_memory), (resources, checkpoints.has_devices))
    if any(is_needed and not is_readable for is_needed, is_readable in pairs):
        raise CannotTellError(
            "kubelet's checkpoints cannot be read, so init containers may hold what seems free; run doctor for the "
            "cause"
        )

    topologies = _topology_managers(node, nodes, policy)
    # Kubelet does not tell its version, but records the pods that it has admitted only from 1.33 on.
    eras = [era for era in _Era if era >= _Era.FROM_1_34]
    eras += [_Era.FROM_1_32, *([] if checkpoints.admitted else [_Era.BEFORE_1_32])]
    if resources and policy != "none" and nodes.bit_count() > MOST_NODES_TO_ENUMERATE:
        eras = [era for era in eras if era >= _Era.FROM_LATE_1_35]
    has_overlooked_memory = any(
        pod_need(each.everything).memory != pod_need(each.everything, with_all_memory=True).memory for each in plans
    )
    kubelets: list[Kubelet] = []
    # A withdrawn device is either unhealthy, and then still counts towards the fewest nodes, or gone.
    for topology, era, withdrawn in product(topologies, eras, [node.withdrawn_devices, NO_DEVICES]):
        managers = Managers(
            cpus and _in_era(cpus, era),
            memory
            and replace(
                memory,
                enforces_groups=era is not _Era.BEFORE_1_32,
                counts_all_types=has_overlooked_memory and era >= _Era.FROM_1_38,
            ),
            tuple(_device_manager(name, nodes, allocatable, available, withdrawn, era) for name in resources),
        )
        differences = {
            f"whether {_CLOSEST} is on": topology is not topologies[0],
            "kubelet's version": era is not eras[0],
            "whether devices that are no longer allocatable are unhealthy or gone": withdrawn != node.withdrawn_devices,
        }
        if not any((topology, managers) == other[:2] for other in kubelets):
            kubelets.append(
                Kubelet(topology, managers, tuple(name for name, differs in differences.items() if differs))
            )
    return sorted(kubelets, key=lambda kubelet: len(kubelet.unknowns))


def _numa_nodes(node: NodeState) -> Mask:
    ids = [each.id for each in node.topology.numa_nodes]
    if not ids:
        raise CannotTellError("the NUMA nodes are unknown, since sysfs cannot be read")
    return mask_of(ids)


def _topology_managers(node: NodeState, nodes: Mask, policy: str) -> list[TopologyManager]:
    plain, options = TopologyManager(policy, nodes), node.policies.topology_manager_options
    if policy == "none":
        return [plain]
    in_force = None if options is None else _in_force(options, "Topology Manager", _CLOSEST, MAX_NODES_OPTION)
    if policy == "single-numa-node" or (in_force is not None and _CLOSEST not in in_force):
        return [plain]
    numa_nodes = node.topology.numa_nodes
    distances = {(each.id, other): distance for each in numa_nodes for other, distance in each.distances}
    # Kubelet looks a distance up by position, which goes wrong if the IDs have gaps.
    if distances.keys() != set(product(range(len(numa_nodes)), repeat=2)):
        raise CannotTellError(f"{_CLOSEST} {'is' if in_force else 'may be'} on, and the distances it uses are unknown")
    closest = TopologyManager(policy, nodes, distances)
    return [closest] if in_force else [plain, closest]


def _cpu_manager(node: NodeState, allocatable: Allocatable, available: Availability, policy: str) -> CpuManager:
    topology, policies = node.topology, node.policies
    if available.cpu_management is not Management.MANAGED:
        raise CannotTellError("kubelet has no allocatable CPUs, and its CPU manager's policy is not known to be none")
    if policies.cpu_manager_options is None:
        raise CannotTellError(
            "the CPU manager's options are unknown: run doctor, or set the agent's --cpu-manager-policy-options"
        )
    in_force = _in_force(policies.cpu_manager_options, "CPU manager", *_CPU_OPTIONS)
    online, reserved = set(topology.online_cpu_ids or ()), policies.reserved_cpu_ids or ()
    if not (topology.core_count and topology.socket_count and topology.node_of_cpu.keys() == online):
        raise CannotTellError("sysfs does not give the NUMA node, socket and core of every CPU")
    if any(each.other_local_cpu_ids for each in topology.numa_nodes):
        raise CannotTellError("sysfs puts CPUs on several NUMA nodes, which kubelet does not expect")
    if online != {*allocatable.cpu_ids, *reserved}:
        raise CannotTellError("the CPUs that are online are not those that kubelet started with")
    if BY_CACHE in in_force and topology.last_level_caches and topology.cache_of_cpu.keys() != online:
        raise CannotTellError(f"{BY_CACHE} is on, and sysfs does not give the cache of every CPU")
    layout = CpuLayout(topology)
    if BY_SOCKET in in_force and (policy == "single-numa-node" or len(layout.sockets.cpus) > len(layout.numa.cpus)):
        raise CannotTellError(f"kubelet refuses {BY_SOCKET} under single-numa-node, or if a NUMA node spans sockets")
    picker = CpuPicker(layout, frozenset(in_force))
    return CpuManager(picker, frozenset(available.total.free_cpu_ids), layout.cores.around(reserved))


def _in_era(cpus: CpuManager, era: _Era) -> CpuManager:
    """A rule differs only under its own options, so that the eras to which it makes no difference stay equal."""
    options = cpus.picker.options
    picker = replace(
        cpus.picker,
        splits_cores_in_caches=not (BY_CACHE in options and era is _Era.FROM_1_32),
        spreads_within_socket={ACROSS_NODES, BY_SOCKET} <= options and era >= _Era.FROM_1_37,
        spreads_over_affinity=ACROSS_NODES in options and era >= _Era.FROM_1_38,
        spreads_by_core=ACROSS_CORES in options and era >= _Era.FROM_1_38,
    )
    return replace(cpus, picker=picker)


def _memory_manager(nodes: Mask, available: Availability, checkpoints: Checkpoints) -> MemoryManager:
    if available.memory_management is not Management.MANAGED:
        raise CannotTellError(
            "kubelet has no allocatable memory, and its memory manager's policy is not known to be None"
        )
    allocatable, free, groups = {}, {}, {}
    for capacity in available.numa_nodes:
        assert capacity.id is not None
        node = 1 << capacity.id
        bound_to = [mask_of(group) for group in available.memory_groups if capacity.id in group]
        if len(bound_to) > 1 or any(amounts.free is None for amounts in capacity.memory):
            raise CannotTellError(
                f"a container's memory spans NUMA nodes, and it is unknown how much of it is on NUMA {capacity.id}"
            )
        if bound_to:
            # Kubelet goes by the latest block on the node, even once that has been freed.
            groups[node] = mask_of(n for n in checkpoints.memory_cells.get(capacity.id, ()) if n >= 0) or bound_to[0]
        for amounts in capacity.memory:
            allocatable[amounts.resource_name, node] = amounts.allocatable or 0
            free[amounts.resource_name, node] = amounts.free or 0
    return MemoryManager(nodes, allocatable, free, groups, enforces_groups=True)


def _device_manager(
    resource: str,
    nodes: Mask,
    allocatable: Allocatable,
    available: Availability,
    withdrawn: Devices,
    era: _Era,
) -> DeviceManager:
    def localities(devices: Devices) -> Counter[Mask]:
        groups = (group for group in devices.groups if group.resource_name == resource)
        return sum((Counter({locality(group): len(group.ids)}) for group in groups), Counter())

    healthy = localities(allocatable.devices)
    known = lots_of(healthy + localities(withdrawn))
    occupied = mask_of(node for lot in known for node in ids_in_mask(lot.where))
    if occupied & ~nodes or resource in allocatable.on_no_node:
        raise CannotTellError(
            f"the plugin of {resource} names a NUMA node that does not exist, so the agent cannot predict what "
            "kubelet does"
        )
    hinted = nodes if occupied and era < _Era.FROM_LATE_1_35 else occupied
    return DeviceManager(resource, hinted, known, lots_of(localities(available.free_devices)), bool(healthy))


def _in_force(options: Options, manager: str, *modelled: str) -> set[str]:
    names = {name for name, value in options if parse_bool(value) is not False}
    if others := sorted(names.difference(modelled)):
        raise CannotTellError(f"the agent cannot predict the effect of the {manager}'s option {others[0]}")
    for name, value in options:
        if name != MAX_NODES_OPTION and parse_bool(value) is None:
            raise CannotTellError(f"the {manager}'s option {name} is {value[:40]!r}, which is neither true nor false")
    return names
