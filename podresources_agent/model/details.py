"""What is said of a pod or a container besides its assignment. agent.proto describes each field."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from podresources_agent.model.cgroups import Cgroup


class AlignmentVerdict(Enum):
    ALIGNED = auto()
    MISALIGNED = auto()
    NOTHING_PINNED = auto()
    UNKNOWN = auto()


@dataclass(frozen=True, slots=True, order=True)
class Placement:
    """This stands for one Placement message for each ID."""

    container: str
    resource_name: str
    ids: tuple[str, ...]
    numa_nodes: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class PcieRoot:
    name: str
    devices: tuple[Placement, ...]


@dataclass(frozen=True, slots=True)
class Alignment:
    verdict: AlignmentVerdict
    numa_nodes: tuple[int, ...] = ()
    misaligned: tuple[Placement, ...] = ()
    unknown: tuple[Placement, ...] = ()
    whole_cores: bool | None = None
    one_last_level_cache: bool | None = None
    one_pcie_root: bool | None = None
    pcie_roots: tuple[PcieRoot, ...] = ()


@dataclass(frozen=True, slots=True, order=True)
class IoLimit:
    device: str
    kind: str
    value: int


@dataclass(frozen=True, slots=True)
class Enforced:
    cpu_ids: tuple[int, ...] = ()
    shared_pool: bool = False
    memory_nodes: tuple[int, ...] = ()
    cpu_limit_millis: int | None = None
    memory_limit_bytes: int | None = None
    cpu_weight: int | None = None
    cpu_shares: int | None = None
    oom_group: bool | None = None
    swap_limit_bytes: int | None = None
    io_weight: int | None = None
    io_limits: tuple[IoLimit, ...] = ()
    unknown_fields: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class PodEnforcement:
    """What the kernel says of a pod. The maps are by container name."""

    qos_class: str = ""
    containers: Mapping[str, Enforced] = field(default_factory=dict)
    rdt_classes: Mapping[str, str] = field(default_factory=dict)
    # No container can go beyond the pod's own cpuset. It is empty when unknown.
    cpu_ids: tuple[int, ...] = ()
    # CRI-O can give a container shared CPUs on top of its exclusive ones. Under cgroup v2 it then keeps the exclusive
    # ones in a child cgroup.
    is_crio: bool = False
    child_cpu_ids: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    # These are the containers' directories in the pod's cgroup.
    cgroup_names: Mapping[str, str] = field(default_factory=dict)
    # Unlike the other maps, this one is by directory. It also has the directories that belong to no known container.
    cgroups: Mapping[str, Cgroup] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Drift:
    extra_cpu_ids: tuple[int, ...] = ()
    missing_cpu_ids: tuple[int, ...] = ()
    memory_nodes_differ: bool = False
