"""Cuts a node's allocatable resources down to what the options of `free` ask for."""

from collections.abc import Iterator, Mapping, Sequence
from math import inf
from typing import Any, NamedTuple

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.render import words
from podresources_agent.cli.render.free import amounts_of
from podresources_agent.cli.render.memory_groups import is_spanned
from podresources_agent.model.cpulist import format_cpu_list

Reply = pb.GetAllocatableResourcesResponse

_KEPT_FIELDS = {
    *("dra_inventory", "dra_inventory_problem", "cpu_management", "memory_management"),
    *("free_is_upper_bound", "resource_version", "stale", "at", "lingering", "occupied_cpu_ids", "memory_groups"),
}
_PLUGIN_FIELDS = ("free_devices", "unallocatable_devices", "occupied_devices", "vacant_devices")
_PLACED_FIELDS = (*_PLUGIN_FIELDS, "dra_devices", "free_dra_devices", "physical_devices")


class Wanted(NamedTuple):
    numa: int | None
    # With none, all resources are shown.
    resources: Sequence[str]
    # One NUMA node must have all of these free.
    minimums: Mapping[str, int]
    # This is the resource to sort by, or empty.
    order: str

    @property
    def is_by_numa_node(self) -> bool:
        return self.numa is not None or bool(self.minimums or self.order)


def narrowed(reply: Reply, wanted: Wanted) -> Reply:
    """This may change `reply`."""
    if wanted.is_by_numa_node:
        capacities = [
            each
            for each in reply.numa_nodes
            if wanted.numa in (None, each.id)
            and all(_most_free(reply, each, resource) >= least for resource, least in wanted.minimums.items())
        ]
        reply = _on(reply, sorted(capacities, key=lambda each: rank(reply, each, wanted.order)))
    if wanted.resources:
        _keep_resources(reply, wanted.resources)
    return reply


def rank(reply: Reply, capacity: pb.Capacity, resource: str) -> int:
    """This key puts the most that is free first, and unknown amounts last."""
    if _is_stranded(reply, capacity, resource):
        return 0
    amounts = amounts_of(capacity).get(resource)
    return -amounts.free if amounts and amounts.HasField("free") else 1


def _is_stranded(reply: Reply, capacity: pb.Capacity, resource: str) -> bool:
    return any(each.resource_name == resource for each in capacity.memory) and is_spanned(capacity, reply)


def _most_free(reply: Reply, capacity: pb.Capacity, resource: str) -> float:
    """A NUMA node is left out only if it surely has too little. Its row shows what is uncertain."""
    if (amounts := amounts_of(capacity).get(resource)) is None or _is_stranded(reply, capacity, resource):
        return 0
    if isinstance(amounts, pb.DraAmounts):
        return amounts.free if amounts.HasField("free") and amounts.accuracy else amounts.capacity
    if amounts.HasField("free"):
        return amounts.free
    if (reply.cpu_management if resource == "cpu" else reply.memory_management) == pb.NOT_MANAGED:
        return 0
    return amounts.capacity if amounts.HasField("capacity") else inf


def blind_spots(reply: Reply, wanted: Wanted) -> Iterator[str]:
    """Say why a node may have more than is shown."""
    offered = amounts_of(reply.total)
    # A DRA driver's name is a domain. Those of other resources have a slash, or no dot.
    drivers = [name for name in wanted.resources if "." in name and "/" not in name and name not in offered]
    if drivers and not reply.dra_inventory:
        yield f"the node may have devices of {', '.join(drivers)}, but the agent runs without --dra-inventory"
    if wanted.minimums or wanted.order:
        unplaced = {device.driver for device in reply.free_dra_devices if not device.numa_nodes}
        for name, indexes in words.by_resource(reply.free_devices):
            if name in wanted.resources and any(not reply.free_devices[index].numa_nodes for index in indexes):
                unplaced.add(name)
        for name in (name for name in wanted.resources if name in unplaced):
            yield f"free devices of {name} are not counted, because their NUMA node is unknown"
    asked = [each for each in reply.numa_nodes if wanted.numa in (None, each.id)]
    counted = (*wanted.minimums, wanted.order)
    if spanned := [each.id for each in asked if any(_is_stranded(reply, each, name) for name in counted)]:
        where = format_cpu_list(spanned)
        yield f"free memory on NUMA {where} is not counted, because memory there is pinned across NUMA nodes"


def _on(reply: Reply, capacities: Sequence[pb.Capacity]) -> Reply:
    numbers = {each.id for each in capacities}
    fields: dict[str, Any] = {field.name: value for field, value in reply.ListFields() if field.name in _KEPT_FIELDS}
    for name in _PLACED_FIELDS:
        fields[name] = [device for device in getattr(reply, name) if not numbers.isdisjoint(device.numa_nodes)]
    free_cpus = sorted(cpu for each in capacities for cpu in each.free_cpu_ids)
    return Reply(numa_nodes=capacities, free_cpu_ids=free_cpus, **fields)


def _keep_resources(reply: Reply, resources: Sequence[str]) -> None:
    def keep(owner: Reply | pb.Capacity | pb.Container, key: str, *fields: str) -> None:
        for items in (getattr(owner, field) for field in fields):
            kept = [item for item in items if getattr(item, key) in resources]
            if len(kept) < len(items):
                del items[:]
                items.extend(kept)

    def clear_cpus(owner: Any, *fields: str) -> None:
        for field in fields if "cpu" not in resources else ():
            owner.ClearField(field)

    keep(reply, "resource_name", "devices", *_PLUGIN_FIELDS, "class_resources", "lingering")
    keep(reply, "driver", "dra_devices", "free_dra_devices")
    keep(reply, "type", "memory")
    clear_cpus(reply, "cpu_ids", "free_cpu_ids", "shared_cpu_ids", "occupied_cpu_ids")
    for capacity in (*reply.numa_nodes, *([reply.total] if reply.HasField("total") else [])):
        keep(capacity, "resource_name", "memory", "devices")
        keep(capacity, "driver", "dra_devices")
        clear_cpus(capacity, "cpus", "free_cpu_ids", "free_cores")
    if not any(each.memory for each in reply.numa_nodes):
        reply.ClearField("memory_groups")
    for index, holder in reversed(list(enumerate(reply.unlisted_holders))):
        keep(holder.container, "resource_name", "devices")
        clear_cpus(holder.container, "cpu_ids")
        if not (holder.container.cpu_ids or holder.container.devices):
            del reply.unlisted_holders[index]
