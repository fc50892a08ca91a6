"""The table of `free`, and the notes below it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.render import dra, hardware, memory_groups, troubles, words
from podresources_agent.cli.render.text import UNKNOWN, Line, paragraph, table
from podresources_agent.model.cpulist import format_cpu_list
from podresources_agent.model.units import format_size_down

Reply = pb.GetAllocatableResourcesResponse

_WHICH_WIDTH = 16


def capacities_of(reply: Reply) -> list[pb.Capacity]:
    return [*reply.numa_nodes, *([reply.total] if reply.HasField("total") else [])]


def amounts_of(capacity: pb.Capacity) -> dict[str, pb.Amounts | pb.DraAmounts]:
    """Map each resource and DRA driver to its amounts."""
    plain = (*([capacity.cpus] if capacity.HasField("cpus") else []), *capacity.memory, *capacity.devices)
    return {**{each.resource_name: each for each in plain}, **{each.driver: each for each in capacity.dra_devices}}


def free_report(rows: Iterable[Line], remarks: Sequence[str], width: int, *, wide: bool) -> Iterator[Line]:
    """Each of the rows is its node, followed by what `free_rows` gave."""
    header = ["NODE", "NUMA", "RESOURCE", *(["CAPACITY"] if wide else []), "ALLOCATABLE", "HELD", "FREE", "WHICH"]
    yield from table([header, *rows], gap=2)
    if remarks:
        yield from ([], *(line for remark in remarks for line in paragraph([], remark, width)))


def free_rows(capacity: pb.Capacity, reply: Reply, *, wide: bool, with_marks: bool, may_span: bool) -> Iterator[Line]:
    """Among many nodes, a warning is far from its rows. So `with_marks`, a free amount shows its own doubts."""
    for *start, free, which in _rows(capacity, reply, wide, may_span):
        if with_marks and reply.free_is_upper_bound and free[:1] not in ("", "0", "<") and not free.endswith("?"):
            free = f"<={free}"
        yield *start, f"{free} (stale)" if with_marks and reply.stale and free else free, which


def _rows(capacity: pb.Capacity, reply: Reply, wide: bool, may_span: bool) -> Iterator[list[str]]:
    is_total = not capacity.HasField("id")

    def row(amounts: pb.Amounts, spell: Callable[[int], str], management: int, which: str = "") -> list[str]:
        known = {field.name: value for field, value in amounts.ListFields()}
        missing = "" if management == pb.NOT_MANAGED else UNKNOWN
        cells = [spell(known[name]) if name in known else missing for name in ("allocatable", "held", "free")]
        cells[-1] = "<=" * hardware.is_in_doubt(amounts) + cells[-1]
        if wide:
            cells.insert(0, spell(amounts.capacity) if "capacity" in known else UNKNOWN)
        return ["all" if is_total else str(capacity.id), amounts.resource_name, *cells, which]

    cpus = format_cpu_list(capacity.free_cpu_ids)
    which = cpus if wide else words.abridged(cpus.split(","), _WHICH_WIDTH)
    if cpus and capacity.HasField("free_cores"):
        which += f" ({words.count(capacity.free_cores, 'whole core')})"
    if capacity.HasField("cpus"):
        yield row(capacity.cpus, str, reply.cpu_management, which)
    for amounts in capacity.memory:
        is_empty_pool = amounts.HasField("capacity") and not amounts.capacity and amounts.resource_name != "memory"
        if wide or not is_empty_pool:
            limit = memory_groups.limit(capacity, amounts, reply, may_span=may_span)
            yield row(amounts, format_size_down, reply.memory_management, limit)
    of_resource = dict(words.by_resource(reply.free_devices))
    for amounts in capacity.devices:
        is_divided = amounts.free and amounts.HasField("free_physical") and amounts.physical != amounts.allocatable
        whole = f" ({words.count(amounts.free_physical, 'whole device')})" if is_divided else ""
        if amounts.free > words.MOST_IDS:
            yield row(amounts, str, pb.MANAGED, f"({amounts.free} devices){whole}")
            continue
        devices = (reply.free_devices[index] for index in of_resource.get(amounts.resource_name, ()))
        ids = list(islice((d.id for d in devices if is_total or capacity.id in d.numa_nodes), amounts.free))
        yield row(amounts, str, pb.MANAGED, (",".join(ids) if wide else words.abridged(ids, _WHICH_WIDTH)) + whole)
    yield from _dra_rows(capacity, reply, wide)


def _dra_rows(capacity: pb.Capacity, reply: Reply, wide: bool) -> Iterator[list[str]]:
    is_total, names = not capacity.HasField("id"), dra.short_names(reply.dra_devices)
    here = [device for device in reply.free_dra_devices if is_total or capacity.id in device.numa_nodes]
    for amounts in capacity.dra_devices:
        free = [names[words.dra_key(device)] for device in here if device.driver == amounts.driver]
        if len(free) > words.MOST_IDS:
            which = f"({len(free)} devices)"
        else:
            which = ",".join(free) if wide else words.abridged(free, _WHICH_WIDTH)
        counts = [amounts.capacity, amounts.capacity, amounts.held] if wide else [amounts.capacity, amounts.held]
        cells = [*map(str, counts), dra.free_count(amounts, amounts.free)]
        yield ["all" if is_total else str(capacity.id), amounts.driver, *cells, which]


def doubts(reply: Reply) -> Iterator[str]:
    """Yield those of the notes that say why a free device may be of no use."""
    yield from dra.doubts(reply)
    yield from (f"{sentence}." for sentence in dra.unhealthy(reply.free_dra_devices))
    yield from hardware.occupied(reply)


def notes(reply: Reply, *, may_span: bool) -> Iterator[str]:
    if reply.cpu_management == pb.NOT_MANAGED and any(each.HasField("cpus") for each in capacities_of(reply)):
        yield "CPUs are not managed: kubelet's CPU manager assigns no exclusive CPUs."
    if reply.memory_management == pb.NOT_MANAGED and any(each.memory for each in capacities_of(reply)):
        yield "Memory is not managed: kubelet's memory manager pins none."
    yield from memory_groups.notes(reply, may_span=may_span)
    if reply.shared_cpu_ids:
        yield f"The shared pool is cpu {format_cpu_list(reply.shared_cpu_ids)}."
    nowhere = {device.resource_name for device in reply.devices if not device.numa_nodes}
    if nowhere := nowhere | {device.driver for device in reply.dra_devices if not device.numa_nodes}:
        yield f"Devices whose NUMA node is unknown count only under 'all': {', '.join(sorted(nowhere))}."
    yield from dra.doubts(reply)
    yield from dra.special_states(reply.dra_devices)
    yield from (f"{sentence}." for sentence in dra.unhealthy(reply.dra_devices))
    yield from troubles.unallocatable(reply.unallocatable_devices)
    yield from hardware.occupied(reply)
    for holder in reply.unlisted_holders:
        cpus = [f"cpu {format_cpu_list(holder.container.cpu_ids)}"] if holder.container.cpu_ids else []
        held = ", ".join([*cpus, *words.device_ids(holder.container.devices)])
        yield f"{words.name(holder)} holds {held} through its unlisted container {holder.container.name}."
    for resource in (resource for resource in reply.class_resources if resource.classes):
        classes = (f"{each.name} ({words.count(each.container_count, 'container')})" for each in resource.classes)
        yield f"Classes of {resource.resource_name}: {', '.join(classes)}."
