"""The memory manager's NUMA groups. A NUMA node with pinned memory serves only requests for exactly its group."""

from collections.abc import Collection, Iterable, Mapping

Group = tuple[int, ...]


def groups_in_force(pinned: Iterable[Group], cells: Mapping[int, Group]) -> tuple[Group, ...]:
    """Kubelet goes by the latest block on each node in use, even once that has been freed. `cells` has those."""
    latest = {node: cell for node, cell in cells.items() if node in cell and min(cell) >= 0}
    return tuple(sorted({latest.get(node, group) for group in pinned for node in group}))


def group_of(node: int, groups: Iterable[Group]) -> Group:
    """Groups overlap when the Topology Manager has put a container on one node of a wider group, which it so leaves."""
    return min((group for group in groups if node in group), key=len, default=())


def is_whole(group: Group, groups: Collection[Group]) -> bool:
    """The rest of a group that a node has left serves nobody."""
    return all(group_of(node, groups) == group for node in group)


def most_for_one_container(free: Mapping[int, int], groups: Collection[Group]) -> int:
    """`free` is by NUMA node. A container can have the nodes that are in no group, or else one whole group."""
    unbound = tuple(node for node in free if not group_of(node, groups))
    choices = [unbound, *(group for group in groups if is_whole(group, groups))]
    return max(sum(free.get(node, 0) for node in nodes) for nodes in choices)
