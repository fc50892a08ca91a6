"""How kubelet places containers. Values are in kubelet's spelling, and None means unknown."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple, Self

TOPOLOGY_POLICIES = ("none", "best-effort", "restricted", "single-numa-node")
TOPOLOGY_SCOPES = ("container", "pod")
# These are the fields of Policies that say how kubelet places containers.
POLICY_NAMES = (
    "topology_manager_policy",
    "topology_manager_scope",
    "topology_manager_options",
    "cpu_manager_policy",
    "cpu_manager_options",
    "memory_manager_policy",
    "reserved_cpu_ids",
    "feature_gates",
)
# These bound the Node's allocatable resources. They are neither published nor stored.
LIMIT_NAMES = ("max_pods", "pods_per_core", "reserved_cpu_millis")
SETTING_NAMES = POLICY_NAMES + LIMIT_NAMES
# These decide what is pinned for a pod with pod-level resources.
FEATURE_GATES = ("AllAlpha", "PodLevelResourceManagers", "PodLevelResources")

# Options are sorted (name, value) pairs.
Options = tuple[tuple[str, str], ...]


class Basis(Enum):
    """PolicyOrigin.Basis in agent.proto has the same names, and explains each."""

    UNKNOWN = auto()
    AGENT_SETTING = auto()
    CONFIGZ = auto()
    OBSERVED = auto()
    FLAG = auto()
    FILE = auto()
    DEFAULT = auto()


class Finding(NamedTuple):
    value: Any
    basis: Basis
    # This says where the value was found, or why it is unknown.
    detail: str = ""


def unknown(why: str) -> Finding:
    return Finding(None, Basis.UNKNOWN, why)


@dataclass(frozen=True)
class Policies:
    topology_manager_policy: str | None = None
    topology_manager_scope: str | None = None
    topology_manager_options: Options | None = None
    cpu_manager_policy: str | None = None
    cpu_manager_options: Options | None = None
    memory_manager_policy: str | None = None
    # This is also None when no list is configured, because kubelet may then pick CPUs by quantity.
    reserved_cpu_ids: tuple[int, ...] | None = None
    # Only those of FEATURE_GATES that are set are here.
    feature_gates: Options | None = None
    # In the policies in force, pods_per_core has already lowered this.
    max_pods: int | None = None
    # Zero sets no limit.
    pods_per_core: int | None = None
    # Kubelet subtracts this from the Node's CPU capacity to get its allocatable CPU.
    reserved_cpu_millis: int | None = None
    # Each of the values above has its basis and its detail here, in the order of SETTING_NAMES.
    origins: tuple[tuple[Basis, str], ...] = ((Basis.UNKNOWN, ""),) * len(SETTING_NAMES)
    # Kubelet may have restarted with other policies, and has not yet said which.
    is_stale: bool = False

    @classmethod
    def of(cls, findings: Mapping[str, Finding], *, is_stale: bool = False) -> Self:
        found = {name: findings.get(name, unknown("")) for name in SETTING_NAMES}
        origins = tuple((each.basis, each.detail) for each in found.values())
        values = {name: each.value for name, each in found.items()}
        return cls(**values, origins=origins, is_stale=is_stale)

    @classmethod
    def unknown(cls, why: str, *, is_stale: bool = False) -> Self:
        return cls.of(dict.fromkeys(POLICY_NAMES, unknown(why)), is_stale=is_stale)

    def findings(self) -> dict[str, Finding]:
        pairs = zip(SETTING_NAMES, self.origins, strict=True)
        return {name: Finding(getattr(self, name), *origin) for name, origin in pairs}
