"""Models the memory manager's Static policy, for memory and hugepages."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from podresources_agent.fit.errors import RejectionError
from podresources_agent.fit.explain import conflict, name_nodes
from podresources_agent.fit.hints import Affinity, Demand, Hints
from podresources_agent.fit.masks import AmountsByMask, Mask, fewest, singly, union, within
from podresources_agent.fit.needs import Need
from podresources_agent.fit.prediction import NumaRange, ResourceFit
from podresources_agent.fit.spec import Role
from podresources_agent.model.rejections import ALLOCATION_ERROR

# Sizes are in bytes, by type and set of nodes.
Sizes = Mapping[tuple[str, Mask], int]


@dataclass(frozen=True, slots=True)
class MemoryManager:
    nodes: Mask
    # These two have an entry for each single node.
    allocatable: Sizes = field(hash=False)
    free: Sizes = field(hash=False)
    # Each node in use is bound to the set over which its memory is allocated, and no other set can use it.
    groups: Mapping[Mask, Mask] = field(hash=False)
    # Before 1.32, kubelet kept to the groups in its hints, but not when the Topology Manager chose otherwise.
    enforces_groups: bool
    # From 1.38, a pod as a whole also asks for the types that only its init containers or sidecars want.
    counts_all_types: bool = False
    # The pod's init containers hold this, and no sidecar or app container has reused it yet.
    reusable: Sizes = field(default_factory=dict, hash=False)
    # Once the pod as a whole has memory on these nodes, its containers take theirs from that.
    pod_nodes: Mask = 0

    def hints(self, need: Need) -> list[Hints]:
        """Where nothing fits, kubelet takes that for no preference, and fails only when it comes to allocate."""
        if not need.memory or need.fractional_memory:
            return []
        hints = self.hints_for(need.memory)
        return [hints] if hints.widest(0) else []

    def allocate(self, need: Need, affinity: Affinity) -> tuple["MemoryManager", list[ResourceFit]]:
        if self.pod_nodes:
            return self, _fits(need, self.pod_nodes)
        if not need.memory:
            if need.is_unpinned_among_pinned:
                self._place_nothing(affinity.nodes)
            return self, []
        if need.fractional_memory:
            fault = f"wants {need.fractional_memory[0]} that is not a whole number of bytes, which kubelet cannot pin"
            raise RejectionError(ALLOCATION_ERROR, fault, *need.fractional_memory, is_inherent=True)
        mask = self._place(need.memory, affinity)
        nodes = singly(mask)
        free, reusable = dict(self.free), dict(self.reusable)
        for name, size in need.memory.items():
            reused = reusable.get((name, mask), 0)
            reusable[name, mask] = max(reused, size) if need.role is Role.INIT else max(0, reused - size)
            missing = max(0, size - reused)
            for node in nodes:
                share = min(missing, free.get((name, node), 0))
                free[name, node] = free.get((name, node), 0) - share
                missing -= share
        groups, pod_nodes = {**self.groups, **dict.fromkeys(nodes, mask)}, 0 if need.container else mask
        return replace(self, free=free, reusable=reusable, groups=groups, pod_nodes=pod_nodes), _fits(need, mask)

    def released(self, blocks: Sizes) -> "MemoryManager":
        """Kubelet frees a block from the lowest of its nodes up. A group ends when its last block is freed."""
        free, touched = dict(self.free), 0
        for (name, mask), size in blocks.items():
            for node in singly(mask):
                if (name, node) in self.allocatable:
                    back = min(size, self.allocatable[name, node] - free[name, node])
                    free[name, node], size, touched = free[name, node] + back, size - back, touched | node
        used = union(node for (name, node), size in self.allocatable.items() if free[name, node] < size)
        groups = {node: group for node, group in self.groups.items() if (group | node) & used or not node & touched}
        return replace(self, free=free, groups=groups)

    def _place(self, wanted: Mapping[str, int], affinity: Affinity) -> Mask:
        """Returns the Topology Manager's nodes if they have enough, or the narrowest hint that includes them."""
        mask = affinity.nodes
        if mask and all(within(mask, _of_type(self.free, name)) >= size for name, size in wanted.items()):
            if self._breaks_groups(mask):
                raise self._refusal(self.hints_for(wanted), mask)
            return mask
        hints = self.hints_for(wanted)
        wider = hints.narrowest(including=mask)
        if not wider or (affinity.preferred and wider.bit_count() > hints.width):
            raise self._refusal(hints, mask)
        return wider

    def _place_nothing(self, mask: Mask) -> None:
        """Kubelet 1.36 looks for nodes even for a container that gets no memory of its own, and seldom finds any."""
        if not mask or self._breaks_groups(mask):
            fault = (
                "is not Guaranteed although its pod is, through pod-level resources. Kubelet 1.36's memory manager "
                "rejects such a container unless the Topology Manager's scope is pod"
            )
            raise RejectionError(ALLOCATION_ERROR, fault, "memory", is_inherent=True)

    def _breaks_groups(self, mask: Mask) -> bool:
        """Kubelet lets a single node pass, whatever its group."""
        return self.enforces_groups and mask.bit_count() > 1 and bool(self._objection(mask))

    def _refusal(self, hints: Hints, chosen: Mask) -> RejectionError:
        if chosen and hints.widest(0):
            message, resources = conflict([hints], [chosen], " where the Topology Manager has put it")
        else:
            nodes = union(node for (_, node), size in self.allocatable.items() if size)
            message, resources = conflict([hints], list(dict.fromkeys([*singly(nodes), nodes])))
        return RejectionError(ALLOCATION_ERROR, message, *resources)

    def hints_for(self, wanted: Mapping[str, int]) -> Hints:
        """All types must come from the same nodes, so they have the same hints."""
        demands = [
            Demand(name, size, _of_type(self.free, name), passed_on=_of_type(self.reusable, name))
            for name, size in wanted.items()
        ]
        width = fewest(self.nodes, [(size, _of_type(self.allocatable, name)) for name, size in wanted.items()])
        return Hints(
            demands, self.nodes & ~union(self.groups), width, self._objection, sorted(set(self.groups.values()))
        )

    def _objection(self, mask: Mask) -> str:
        rival = next((group for node, group in self.groups.items() if node & mask and group != mask), 0)
        return f"memory is already pinned {_to(rival)}" if rival else ""


def _of_type(sizes: Sizes, name: str) -> AmountsByMask:
    return {nodes: size for (kind, nodes), size in sizes.items() if kind == name and size}


def _fits(need: Need, mask: Mask) -> list[ResourceFit]:
    return [ResourceFit(name, size, NumaRange(mask, mask)) for name, size in need.memory.items() if size]


def _to(group: Mask) -> str:
    return f"to {name_nodes(group)} alone" if group.bit_count() == 1 else f"across {name_nodes(group)}"
