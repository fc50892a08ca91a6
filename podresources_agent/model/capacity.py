"""How much of each resource there is, and how much is free. None means unknown, or not managed by kubelet."""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from podresources_agent.model.devices import NO_DEVICES, Devices
from podresources_agent.model.dra import HeldByClaim
from podresources_agent.model.pods import NO_ITEMS, Item, Memory


@dataclass(frozen=True, slots=True)
class Allocatable:
    cpu_ids: tuple[int, ...] = ()
    devices: Devices = NO_DEVICES
    memory: tuple[Memory, ...] = ()
    # The plugins of these resources name a NUMA node such as -1. To us that means unknown, but kubelet aligns it.
    on_no_node: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Held:
    """What is not free. That is more than the published pods show, and less than the checkpoints do."""

    items: frozenset[Item] = NO_ITEMS
    memory: tuple[Memory, ...] = ()
    claims: frozenset[HeldByClaim] = frozenset()

    @cached_property
    def cpu_ids(self) -> set[int]:
        return {item for item in self.items if type(item) is int}


class Management(Enum):
    MANAGEMENT_UNKNOWN = auto()
    MANAGED = auto()
    NOT_MANAGED = auto()


@dataclass(frozen=True, slots=True)
class Amounts:
    resource_name: str
    capacity: int | None = None
    allocatable: int | None = None
    held: int | None = None
    free: int | None = None
    # Only devices have these. They count a device once, however many replicas or partitions it has.
    physical: int | None = None
    free_physical: int | None = None


@dataclass(frozen=True, slots=True)
class Capacity:
    # The NUMA node, or None for the whole machine.
    id: int | None
    cpus: Amounts
    free_cpu_ids: tuple[int, ...]
    free_cores: int | None
    memory: tuple[Amounts, ...]
    devices: tuple[Amounts, ...]


@dataclass(frozen=True, slots=True)
class Availability:
    total: Capacity
    numa_nodes: tuple[Capacity, ...]
    free_devices: Devices
    shared_cpu_ids: tuple[int, ...]
    cpu_management: Management
    memory_management: Management
    free_is_upper_bound: bool
    # The sets of nodes from which memory is pinned.
    memory_groups: frozenset[tuple[int, ...]]
    # The sets to which kubelet holds those nodes. They differ from the above only after it has mixed sets on a node.
    groups_in_force: tuple[tuple[int, ...], ...] = ()
