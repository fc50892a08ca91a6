"""What is known of the node itself, as messages of our API."""

from collections.abc import Iterable, Iterator
from itertools import islice

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.logs import Source
from podresources_agent.messages.pods import (
    container_message,
    device_messages,
    dra_device_message,
    fields_of,
    lingering_messages,
    memory_message,
)
from podresources_agent.model.capacity import Allocatable, Availability
from podresources_agent.model.causes import CauseType
from podresources_agent.model.dra import DeviceState, DraAvailability, DraKey, OfferedDevice
from podresources_agent.model.hardware import PhysicalDevice
from podresources_agent.model.node_state import NodeState
from podresources_agent.model.policies import LIMIT_NAMES, Options
from podresources_agent.model.text import printable
from podresources_agent.model.topology import CpuGroup, NumaNode
from podresources_agent.store.store import Snapshot


def encode_allocatable(snapshot: Snapshot, allocatable: Allocatable, available: Availability) -> bytes:
    # Messages merge when their bytes are joined.
    amounts = amounts_message(snapshot, allocatable, available)
    return b"".join([amounts.SerializeToString(), *encode_devices(snapshot.node, allocatable, available)])


def amounts_message(
    snapshot: Snapshot, allocatable: Allocatable, available: Availability
) -> pb.GetAllocatableResourcesResponse:
    """It has all but the long lists of device-plugin devices."""
    use = snapshot.node.use
    message = pb.GetAllocatableResourcesResponse(
        cpu_ids=allocatable.cpu_ids,
        memory=map(memory_message, allocatable.memory),
        resource_version=snapshot.version,
        stale=snapshot.stale or snapshot.node.allocatable_is_stale,
        free_cpu_ids=available.total.free_cpu_ids,
        shared_cpu_ids=available.shared_cpu_ids,
        cpu_management=pb.Management.Value(available.cpu_management.name),
        memory_management=pb.Management.Value(available.memory_management.name),
        numa_nodes=(pb.Capacity(**fields_of(capacity)) for capacity in available.numa_nodes),
        total=pb.Capacity(**fields_of(available.total)),
        unlisted_holders=(
            pb.UnlistedHolder(namespace=pod.namespace, name=pod.name, uid=pod.uid, container=container_message(held))
            for _, pod in sorted(snapshot.pods.items())
            for held in pod.unlisted_containers
        ),
        free_is_upper_bound=available.free_is_upper_bound,
        class_resources=(pb.ClassResource(**fields_of(resource)) for resource in snapshot.node.class_resources),
        physical_devices=physical_device_messages(sorted(snapshot.node.physical_devices + use.more_devices)),
        lingering=lingering_messages(use.lingering),
        occupied_cpu_ids=use.occupied_cpu_ids,
        occupied_devices=device_messages(use.occupied_devices),
        vacant_devices=device_messages(use.vacant_devices),
        memory_groups=memory_group_messages(available),
    )
    if snapshot.node.dra:
        _add_dra(message, snapshot.node.dra)
    return message


def memory_group_messages(available: Availability) -> Iterator[pb.MemoryGroup]:
    return (pb.MemoryGroup(numa_nodes=group) for group in available.groups_in_force)


def physical_device_messages(devices: Iterable[PhysicalDevice]) -> Iterator[pb.PhysicalDevice]:
    return (pb.PhysicalDevice(**each._asdict()) for each in devices)


def encode_devices(node: NodeState, allocatable: Allocatable, available: Availability) -> Iterator[bytes]:
    """A device takes far less memory as bytes than as a message."""
    lists = {
        "devices": allocatable.devices,
        "free_devices": available.free_devices,
        "unallocatable_devices": node.unallocatable_devices,
    }
    for field, devices in lists.items():
        messages = device_messages(devices)
        while batch := list(islice(messages, 1024)):
            yield pb.GetAllocatableResourcesResponse(**{field: batch}).SerializeToString()  # type: ignore[arg-type]


def offer_message(key: DraKey, device: OfferedDevice, state: DeviceState) -> pb.ClaimDevice:
    more = {"state": state.name, "taints": device.taints, "physical_ids": device.physical_ids}
    return dra_device_message(key, device.traits, device.health, **more)


def _add_dra(message: pb.GetAllocatableResourcesResponse, dra: DraAvailability) -> None:
    message.dra_inventory, message.dra_inventory_problem = True, dra.inventory.problem or ""
    for key, offered in sorted(dra.devices.items()):
        state = dra.states.get(key, DeviceState.FREE)
        message.dra_devices.append(device := offer_message(key, offered, state))
        if state is DeviceState.FREE:
            message.free_dra_devices.append(device)
    capacities: dict[int | None, pb.Capacity] = {None: message.total}
    capacities.update((capacity.id, capacity) for capacity in message.numa_nodes)
    for node, amounts in dra.amounts.items():
        capacity = capacities[node] if node in capacities else message.numa_nodes.add(id=node)
        capacity.dra_devices.extend(pb.DraAmounts(**fields_of(each)) for each in amounts)
    message.numa_nodes.sort(key=lambda capacity: capacity.id)


def topology_message(snapshot: Snapshot) -> pb.GetTopologyResponse:
    topology, policies = snapshot.node.topology, snapshot.node.policies
    return pb.GetTopologyResponse(
        numa_nodes=map(_numa_node, topology.numa_nodes),
        core_count=topology.core_count,
        socket_count=topology.socket_count,
        sockets=map(_group, topology.sockets),
        cores=map(_group, topology.cores),
        last_level_caches=map(_group, topology.last_level_caches),
        online_cpu_ids=topology.online_cpu_ids,
        offline_cpu_ids=topology.offline_cpu_ids,
        isolated_cpu_ids=topology.isolated_cpu_ids,
        reserved_cpu_ids=policies.reserved_cpu_ids,
        topology_manager_policy=policies.topology_manager_policy or "",
        topology_manager_scope=policies.topology_manager_scope or "",
        topology_manager_options=_options(policies.topology_manager_options),
        cpu_manager_policy=policies.cpu_manager_policy or "",
        cpu_manager_options=_options(policies.cpu_manager_options),
        memory_manager_policy=policies.memory_manager_policy or "",
        policy_origins={
            name: pb.PolicyOrigin(basis=pb.PolicyOrigin.Basis.Value(each.basis.name), detail=printable(each.detail))
            for name, each in policies.findings().items()
            if name not in ("feature_gates", *LIMIT_NAMES)  # Only Fit uses them.
        },
        resource_version=snapshot.version,
        stale=snapshot.stale or policies.is_stale,
    )


def problem_message(source: Source, cause: str, cause_type: CauseType) -> pb.Problem:
    number = pb.Problem.CauseType.Value(cause_type.name)
    return pb.Problem(source=source.name, cause=cause, consequence=source.consequence, cause_type=number)


def _numa_node(node: NumaNode) -> pb.NumaNode:
    fields = fields_of(node)
    fields["distances"] = dict(node.distances)
    return pb.NumaNode(**fields)


def _group(group: CpuGroup) -> pb.CpuGroup:
    return pb.CpuGroup(id=group.id, cpu_ids=group.cpu_ids)


def _options(options: Options | None) -> pb.PolicyOptions | None:
    return None if options is None else pb.PolicyOptions(values=dict(options))
