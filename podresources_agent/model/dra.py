"""What is known of DRA devices besides who holds them. agent.proto describes the fields that are published."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from podresources_agent.model.causes import CauseType


class DraKey(NamedTuple):
    driver: str
    pool: str
    name: str

    @property
    def id(self) -> str:
        return f"{self.pool}/{self.name}"

    @property
    def spellings(self) -> tuple[str, str, str]:
        """The ways in which people name it. Only the last is unique."""
        return self.name, self.id, f"{self.driver}/{self.id}"


# This pairs a claim's namespace/name with one of its devices. A key with only a driver stands for the
# devices that this driver has not named to kubelet.
HeldByClaim = tuple[str, DraKey]


class Traits(NamedTuple):
    """Where a device is, and what else it is called. What is unknown is empty."""

    numa_nodes: tuple[int, ...] = ()
    pci_address: str = ""
    pcie_root: str = ""
    uuid: str = ""
    parent_uuid: str = ""
    # This pairs each known field above with where it came from.
    sources: tuple[tuple[str, str], ...] = ()


class Health(NamedTuple):
    # None means unknown.
    is_healthy: bool | None = None
    message: str = ""


NO_TRAITS, UNKNOWN_HEALTH = Traits(), Health()


class CounterKey(NamedTuple):
    driver: str
    pool: str
    counter_set: str
    name: str


class SliceDevice(NamedTuple):
    """A device as its ResourceSlice describes it."""

    traits: Traits = NO_TRAITS
    # Only the taints that keep claims away are here.
    taints: tuple[str, ...] = ()
    allows_sharing: bool = False
    # A claim on it is allocated well before its pod is bound to the node.
    binds_late: bool = False
    consumes: tuple[tuple[CounterKey, int], ...] = ()
    # For each of those counters whose total is known, this has its name and the fraction that the device consumes.
    fractions: tuple[tuple[str, float], ...] = ()
    # Each counter set that it draws on has the device's compatibility groups there.
    compatibility: tuple[tuple[str, frozenset[str]], ...] = ()
    # Only a device that allows sharing has these. They are in thousandths, by their names without a domain.
    capacity: tuple[tuple[str, int], ...] = ()
    # This is its `type` attribute.
    kind: str = ""


@dataclass(frozen=True, slots=True)
class Pools:
    """The latest generation of each of the node's pools."""

    devices: Mapping[DraKey, SliceDevice] = field(default_factory=dict)
    counters: Mapping[CounterKey, int] = field(default_factory=dict)
    # The scheduler does not allocate from these, each a driver and a pool: a slice is missing, or a name is repeated.
    incomplete: frozenset[tuple[str, str]] = frozenset()
    # Each malformed slice has its name, its driver if that could be read, and what is wrong with it.
    malformed: tuple[tuple[str, str, str], ...] = ()


@dataclass(frozen=True, slots=True)
class Inventory:
    """While there is a problem, the pools are the last that were known."""

    pools: Pools = field(default_factory=Pools)
    problem: str | None = "the ResourceSlices have not been listed yet"
    cause_type: CauseType = CauseType.OTHER


@dataclass(frozen=True, slots=True)
class DraFacts:
    """None of these maps ever changes, so a map that is the same object has no news."""

    # It is None unless the inventory is turned on.
    inventory: Inventory | None = None
    health: Mapping[DraKey, Health] = field(default_factory=dict)
    # `Facts.api_pods` has all of the node's pods as they are now.
    knows_pods: bool = False


class DeviceState(Enum):
    STATE_UNSPECIFIED = auto()
    FREE = auto()
    HELD = auto()
    SHARED = auto()
    TAINTED = auto()
    BLOCKED = auto()
    PARTLY_HELD = auto()


class Accuracy(Enum):
    ACCURACY_UNSPECIFIED = auto()
    EXACT = auto()
    UPPER_BOUND = auto()


class Caveat(Enum):
    UNPREPARED_CLAIMS = auto()
    SHARED_COUNTERS = auto()
    INCOMPLETE_POOL = auto()
    ADMIN_ACCESS = auto()
    STALE_INVENTORY = auto()
    UNNAMED_DEVICES = auto()


@dataclass(frozen=True, slots=True)
class DraAmounts:
    driver: str
    capacity: int
    held: int
    free: int | None
    unhealthy: int
    accuracy: Accuracy
    caveats: tuple[Caveat, ...]


class OfferedDevice(NamedTuple):
    traits: Traits
    health: Health
    taints: tuple[str, ...]
    physical_ids: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class DraAvailability:
    inventory: Inventory
    devices: Mapping[DraKey, OfferedDevice]
    # A device that is not in here is free.
    states: Mapping[DraKey, DeviceState]
    # The keys are NUMA nodes, and None for the whole machine.
    amounts: Mapping[int | None, tuple[DraAmounts, ...]]

    @property
    def offer(self) -> object:
        """The part that claims have no effect on."""
        return self.inventory, self.devices
