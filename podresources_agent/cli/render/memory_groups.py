"""What the memory manager's NUMA groups let free memory be used for."""

from collections.abc import Iterator

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.model.cpulist import format_cpu_list
from podresources_agent.model.memory_groups import Group, group_of, is_whole, most_for_one_container
from podresources_agent.model.units import format_size_down

Reply = pb.GetAllocatableResourcesResponse


def _groups(reply: Reply) -> list[Group]:
    return [tuple(group.numa_nodes) for group in reply.memory_groups]


def is_spanned(capacity: pb.Capacity, reply: Reply) -> bool:
    """Such a NUMA node has no memory for a container that is to stay on it."""
    return capacity.HasField("id") and len(group_of(capacity.id, _groups(reply))) > 1


def limit(capacity: pb.Capacity, amounts: pb.Amounts, reply: Reply, *, may_span: bool) -> str:
    """This goes beside a free amount. Unless containers `may_span` NUMA nodes, groups of one node take nothing away."""
    groups = _groups(reply)
    if amounts.HasField("free") and not amounts.free:
        return ""
    if is_spanned(capacity, reply):
        group = group_of(capacity.id, groups)
        return f"(only across NUMA {format_cpu_list(group)})" if is_whole(group, groups) else "(stranded)"
    if capacity.HasField("id") or not (groups and may_span):
        return ""
    shares = {
        node.id: each
        for node in reply.numa_nodes
        for each in node.memory
        if each.resource_name == amounts.resource_name
    }
    if not all(each.HasField("free") for each in shares.values()):
        return ""
    most = most_for_one_container({node: each.free for node, each in shares.items()}, groups)
    return f"(at most {format_size_down(most)} per container)" if most < amounts.free else ""


def notes(reply: Reply, *, may_span: bool) -> Iterator[str]:
    """Explain the limits that the table shows."""

    def is_limited(capacity: pb.Capacity) -> bool:
        return any(limit(capacity, amounts, reply, may_span=may_span) for amounts in capacity.memory)

    groups = _groups(reply)
    for group in sorted({group_of(each.id, groups) for each in reply.numa_nodes if is_limited(each)}):
        start = f"Memory is pinned across NUMA {format_cpu_list(group)}"
        if is_whole(group, groups):
            yield f"{start}, so a container that must stay on one NUMA node cannot use the free memory there."
        else:
            rest = format_cpu_list([node for node in group if group_of(node, groups) == group])
            yield (
                f"{start} and also to some of those NUMA nodes alone, so no container can use the free memory on "
                f"NUMA {rest}."
            )
    if (single := [group[0] for group in groups if len(group) == 1]) and is_limited(reply.total):
        yield (
            f"Single-node memory is pinned on NUMA {format_cpu_list(single)}, "
            "so a container that spans NUMA nodes cannot use the free memory there."
        )
