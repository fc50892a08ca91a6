"""What the history is made of. `until` is None while something lasts."""

from enum import Enum
from typing import NamedTuple

from podresources_agent.model.allotments import Allotment
from podresources_agent.model.api_pod import Owner
from podresources_agent.model.pods import Memory, PodName
from podresources_agent.store.events import Tenure

Labels = tuple[tuple[str, str], ...]


class Holding(NamedTuple):
    pod: PodName
    uid: str
    container: str
    allotment: Allotment
    since: float
    since_earlier: bool
    until: float | None = None
    until_later: bool = False
    # Kubelet lists it for this pod, but a conflict keeps it out of the pod's assignment.
    is_withheld: bool = False
    # It is false for what is withheld or lingers, and for what another holding of the same pod has too.
    is_counted: bool = True
    # Other pods have the same claim.
    is_joint: bool = False
    is_lingering: bool = False

    @property
    def is_shared(self) -> bool:
        return self.is_joint or self.allotment.backing.is_share

    @property
    def amount(self) -> int:
        """The number of CPUs, devices or shares that usage counts."""
        return self.allotment.shares or len(self.allotment.ids or self.allotment.cpu_ids) if self.is_counted else 0

    @property
    def physical_amount(self) -> float | None:
        """The number of whole devices or CPUs. Nothing says how the pods of one claim divide it."""
        size, count = self.allotment.backing.amount, len(self.allotment.ids or self.allotment.cpu_ids)
        return None if self.is_joint or size is None else size * count


class PodRecord(NamedTuple):
    """A pod that has not been seen to end."""

    name: PodName
    uid: str
    assignment_digest: str
    tenure: Tenure
    owner: Owner | None
    # None means that no source of pods has described the pod.
    labels: Labels | None
    memory: tuple[Memory, ...]
    holdings: tuple[Holding, ...]


class Change(NamedTuple):
    """A pod has begun, ended or got another assignment."""

    before: PodRecord | None
    after: PodRecord | None
    # The agent has no record of the time before, so the pod may be old.
    is_first_sight: bool = False


class Cause(Enum):
    """The values are stored."""

    NO_HISTORY = "no-history"
    AGENT_DOWN = "agent-down"
    KUBELET_DOWN = "kubelet-down"
    CLOCK_STEP = "clock-step"
    NOT_SAVED = "not-saved"
    # The holdings of that time are whole.
    STATES_NOT_SAVED = "states-not-saved"


class Gap(NamedTuple):
    since: float
    until: float | None
    cause: Cause


class Segment(NamedTuple):
    """From `since` until the next segment begins, the node's clock showed the uptime plus `offset`."""

    since: float
    offset: float
    # The node was rebooted just before, so some of the change in the offset is time for which it was off.
    follows_boot: bool = False


class Mark(NamedTuple):
    """How far a run has got."""

    observed_until: float
    time: float
