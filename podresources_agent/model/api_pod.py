"""What the API server adds to our knowledge of a pod. Tuples are sorted, and None means unknown."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from types import MappingProxyType

from podresources_agent.model.causes import CauseType
from podresources_agent.model.classes import ClassRequest
from podresources_agent.model.rejections import Rejection
from podresources_agent.model.resources import Resources


class ResizePolicy(Enum):
    NOT_REQUIRED = auto()
    RESTART_CONTAINER = auto()


class ResizeState(Enum):
    NONE = auto()
    DEFERRED = auto()
    INFEASIBLE = auto()
    IN_PROGRESS = auto()
    FAILED = auto()


@dataclass(frozen=True, slots=True)
class Resize:
    state: ResizeState = ResizeState.NONE
    message: str = ""


@dataclass(frozen=True, slots=True)
class Owner:
    api_version: str
    kind: str
    name: str
    uid: str
    # This names the Deployment, if the owner is a ReplicaSet of one.
    deployment: str = ""


@dataclass(frozen=True, slots=True)
class ApiContainer:
    name: str
    desired: Resources = field(default_factory=Resources)
    # The status has only the limits in effect, so during a resize these trail the ones in kubelet's checkpoint.
    allocated: Resources | None = None
    cpu_resize_policy: ResizePolicy | None = ResizePolicy.NOT_REQUIRED
    memory_resize_policy: ResizePolicy | None = ResizePolicy.NOT_REQUIRED
    # Only what is asked for this container by name. It overrides the pod's.
    classes: tuple[ClassRequest, ...] = ()
    # This pairs the name of a ResourceClaim with one of its requests. The empty request stands for all.
    claims: tuple[tuple[str, str], ...] = ()
    # This is the runtime's ID for its latest run, or empty before the first.
    id: str = ""
    # These name the resources that it requests besides CPU and memory.
    other_requests: tuple[str, ...] = ()
    # A sidecar is no init container in this sense, because it keeps running.
    is_init: bool = False


@dataclass(frozen=True, slots=True)
class ApiPod:
    namespace: str
    name: str
    # The UID that the node uses: for a mirror pod, the static pod's.
    uid: str
    is_static: bool = False
    labels: tuple[tuple[str, str], ...] = ()
    # None for a pod without a controller.
    owner: Owner | None = None
    # Guaranteed, Burstable or BestEffort.
    qos_class: str | None = None
    # Kubelet has reported on it, so the API server is not ahead of the node about this pod.
    acknowledged: bool = False
    pending: bool = False
    finished: bool = False
    # None for a pod without pod-level resources.
    desired: Resources | None = None
    # Init containers and sidecars too.
    containers: tuple[ApiContainer, ...] = ()
    resize: Resize = field(default_factory=Resize)
    classes: tuple[ClassRequest, ...] = ()
    # These are the names of its ResourceClaims. One that has not been made from its template yet has the empty name.
    claims: tuple[str, ...] = ()
    rejection: Rejection | None = None


@dataclass(frozen=True, slots=True)
class ApiView:
    """The node's pods by UID. While there is a problem, they are the last that were known."""

    pods: Mapping[str, ApiPod] = field(default_factory=dict, hash=False)
    problem: str | None = "the pods have not been listed yet"
    cause_type: CauseType = CauseType.OTHER
    # These could not be parsed, and have only their names, UID and phase. The scheduler counts them all the same.
    malformed: tuple[ApiPod, ...] = ()

    def __post_init__(self) -> None:
        # A view is handed from one thread to another.
        object.__setattr__(self, "pods", MappingProxyType(dict(self.pods)))
