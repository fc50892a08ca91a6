"""What goes into enrichment: the outcome of tracking, and what is read once it is clear which pods there are."""

from collections.abc import Mapping
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field

from podresources_agent.model.api_pod import ApiPod
from podresources_agent.model.capacity import Allocatable, Held
from podresources_agent.model.classes import ClassResource
from podresources_agent.model.details import PodEnforcement
from podresources_agent.model.dra import DraFacts
from podresources_agent.model.evidence import Checkpoints, PodCgroup
from podresources_agent.model.hardware import HardwareFiles
from podresources_agent.model.pods import NO_ITEMS, Item, PodName, TrackedPod
from podresources_agent.model.policies import Policies
from podresources_agent.model.resource_claims import ResourceClaims
from podresources_agent.model.topology import Topology


@dataclass(frozen=True, slots=True)
class Tracking:
    # These pods differ from the last step's. None means that the pod is gone.
    changes: Mapping[PodName, TrackedPod | None] = field(default_factory=dict)
    # Kubelet answered, and has listed every running pod since it last started.
    complete: bool = False
    # Kubelet says something about these pods that is not believed yet.
    pending: frozenset[PodName] = frozenset()
    # The longest of their present waits ends at this time.
    pending_until: float = 0.0
    # These pods are still published as they were, but may turn out to have ended or changed.
    in_doubt: frozenset[PodName] = frozenset()
    held: Held = field(default_factory=Held)
    # Another read is due at this time, even if nothing else happens.
    deadline: float | None = None


@dataclass(frozen=True, slots=True)
class Machine:
    topology: Topology = field(default_factory=Topology)
    # Kubelet's configuration files set these policies.
    configured: Policies = field(default_factory=Policies)
    class_resources: tuple[ClassResource, ...] = ()


@dataclass(frozen=True, slots=True)
class AllocatableReport:
    """The outcome of kubelet's GetAllocatableResources."""

    value: Allocatable | None = None
    # The latest call failed.
    is_stale: bool = False
    # The connection over which a complete kubelet gave the value, if one did.
    connection: int | None = None
    # A device that was taken after the call began may be newer than the reply, so it cannot be called unhealthy.
    held_before: frozenset[Item] = NO_ITEMS


@dataclass(frozen=True, slots=True)
class Facts:
    # Some source says something new about each of these UIDs, and nothing new about any other.
    changed: AbstractSet[str] = frozenset()
    machine: Machine = field(default_factory=Machine)
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    allocatable: AllocatableReport = field(default_factory=AllocatableReport)
    hardware: HardwareFiles = field(default_factory=HardwareFiles)
    resource_claims: ResourceClaims = field(default_factory=dict)
    # Both are as in Evidence.
    pod_cgroups: Mapping[str, PodCgroup] | None = None
    log_directories: Mapping[str, PodName] | None = None
    cgroups: Mapping[str, PodEnforcement] = field(default_factory=dict)
    dra: DraFacts = field(default_factory=DraFacts)
    # Unlike in Evidence, the last known pods stay here while their source is stale.
    api_pods: Mapping[str, ApiPod] = field(default_factory=dict)
    # The API server or kubelet's Pods API is in use, even if it is stale.
    has_metadata: bool = False
