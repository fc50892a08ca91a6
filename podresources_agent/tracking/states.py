"""Every phase that a pod or a UID can be in, and every transition between them.

Kubelet's reply is not atomic, has pods that are half admitted or long finished, and is empty after a restart. So a
change is believed only when the node's files agree, or when it has lasted. A read gives a pod one Sign, and the table
picks its next Phase. A phase that waits has a deadline, which stands for as long as the reads keep saying the same.

docs/how-it-works.md explains each phase and sign, and a test compares its tables with these.
"""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from podresources_agent.model.pods import NO_ITEMS, Item, TrackedPod

# A surprising reply must last this long. Kubelet takes far less time to assemble one.
CONFIRM_SECONDS = 0.1


class Phase(Enum):
    ABSENT = auto()
    LEFTOVER = auto()  # Kubelet does not list the pod, but its cgroup is still there.
    ADMITTING = auto()  # Kubelet lists the pod, and nothing proves its UID yet.
    RELEASING = auto()  # The pod may have finished, in which case kubelet will soon take its CPUs.
    FINISHED = auto()  # The pod has ended, but a kubelet before 1.34 still lists it.
    RETIRED = auto()  # The pod has finished, and is judged again only when there is news of it.
    CONTENDING = auto()  # The pod is new, and would take a CPU or a device that another pod has.
    PUBLISHED = auto()
    CHANGING = auto()  # Another assignment or UID waits for a second read to agree.
    DOUBTED = auto()  # Another assignment looks like the pod's end, or like a namesake's admission.
    ENCROACHING = auto()  # Another assignment would take a CPU or a device that another pod has.
    ENDING = auto()  # Kubelet still lists the name, but no longer for this pod.
    FINISHING = auto()  # The pod seems to have finished, and a second read must agree.
    AWAITING_RELIST = auto()  # Kubelet has restarted, and has not listed the pod again yet.
    VANISHING = auto()  # The pod's cgroup went while kubelet was down or relisting.


class Sign(Enum):
    CONFIRMED = auto()  # The pod is listed with a proven UID, and is new or unchanged.
    UNPROVEN = auto()  # The pod is listed, and no UID is proven.
    ONLY_CPUS_LEFT = auto()  # The pod would count as finished if it were not listed with CPUs.
    FINISHED = auto()  # The pod is listed, but the node shows that it has ended.
    FINISHED_FOR_GOOD = auto()  # The pod has finished, and what other pods do cannot put that in doubt.
    CHANGED = auto()  # The pod is listed with another assignment, or has another UID.
    DOUBTFUL = auto()  # The pod is listed with another assignment, which the node's files do not support.
    REPLACED = auto()  # The listed assignment belongs to a newer pod with the same name.
    CONTESTED = auto()  # Publishing the pod would give a CPU or a device two holders.
    UNLISTED = auto()  # The pod is not listed, and is not expected back.
    STRAY_CGROUP = auto()  # The pod is not listed, but has a cgroup.
    RESTARTED = auto()  # The connection to kubelet is new.
    NOT_RELISTED = auto()  # The pod is not listed, but kubelet may still be adding pods.
    CGROUP_GONE = auto()  # Kubelet cannot say anything of the pod, and its cgroup is gone.
    DEADLINE = auto()


# In these phases a pod is published as it was last believed. Kubelet has not listed an AWAITED pod since it went away.
AWAITED = {Phase.AWAITING_RELIST, Phase.VANISHING}
LISTED = {Phase.PUBLISHED, Phase.CHANGING, Phase.DOUBTED, Phase.ENCROACHING, Phase.ENDING, Phase.FINISHING}
UNPUBLISHED = set(Phase) - LISTED - AWAITED
# A consistent read waits for the pods in these phases.
PENDING = {Phase.ADMITTING, Phase.RELEASING, Phase.CONTENDING, Phase.VANISHING} | (LISTED - {Phase.PUBLISHED})

# fmt: off
TRANSITIONS = {(phase, sign): after for phases, signs, after in (
    # From                                  On                                          To
    (UNPUBLISHED | LISTED | AWAITED,        {Sign.CONFIRMED},                           Phase.PUBLISHED),
    (UNPUBLISHED | LISTED | AWAITED,        {Sign.UNLISTED},                            Phase.ABSENT),
    (UNPUBLISHED,                           {Sign.RESTARTED},                           Phase.ABSENT),
    (UNPUBLISHED,                           {Sign.STRAY_CGROUP},                        Phase.LEFTOVER),
    (UNPUBLISHED,                           {Sign.UNPROVEN},                            Phase.ADMITTING),
    (UNPUBLISHED,                           {Sign.ONLY_CPUS_LEFT},                      Phase.RELEASING),
    (UNPUBLISHED,                           {Sign.FINISHED},                            Phase.FINISHED),
    (UNPUBLISHED,                           {Sign.FINISHED_FOR_GOOD},                   Phase.RETIRED),
    (UNPUBLISHED,                           {Sign.CONTESTED},                           Phase.CONTENDING),
    (LISTED | AWAITED,                      {Sign.CHANGED},                             Phase.CHANGING),
    (LISTED | AWAITED,                      {Sign.DOUBTFUL},                            Phase.DOUBTED),
    (LISTED | AWAITED,                      {Sign.CONTESTED},                           Phase.ENCROACHING),
    (LISTED | AWAITED,                      {Sign.UNPROVEN, Sign.REPLACED},             Phase.ENDING),
    (LISTED | AWAITED,                      {Sign.FINISHED, Sign.FINISHED_FOR_GOOD},    Phase.FINISHING),
    (LISTED | AWAITED,                      {Sign.RESTARTED},                           Phase.AWAITING_RELIST),
    (LISTED | AWAITED,                      {Sign.CGROUP_GONE},                         Phase.VANISHING),
    (LISTED,                                {Sign.NOT_RELISTED},                        Phase.ABSENT),
    (AWAITED,                               {Sign.NOT_RELISTED},                        Phase.AWAITING_RELIST),
    ({Phase.ADMITTING, Phase.RELEASING},    {Sign.DEADLINE},                            Phase.PUBLISHED),
    ({Phase.CHANGING, Phase.DOUBTED},       {Sign.DEADLINE},                            Phase.PUBLISHED),
    ({Phase.ENDING, Phase.FINISHING},       {Sign.DEADLINE},                            Phase.ABSENT),
    ({Phase.LEFTOVER} | AWAITED,            {Sign.DEADLINE},                            Phase.ABSENT),
) for phase in phases for sign in signs}
# fmt: on


class UidPhase(Enum):
    CURRENT = auto()  # Nothing speaks against the UID.
    PRESUMED = auto()  # The UID is published, and no read has proven it since.
    EARLY = auto()  # The UID was published before kubelet made its cgroup.
    LEFT = auto()  # Kubelet has stopped listing the pod, whose files can stay for minutes.
    REPLACED = auto()  # Another pod has taken the name.


class UidMove(Enum):
    """Each move leads from some phases to one. A UID in any other phase stays where it is."""

    PUBLISHED = set(UidPhase), UidPhase.PRESUMED
    PUBLISHED_EARLY = set(UidPhase), UidPhase.EARLY
    DECIDED = {UidPhase.PRESUMED}, UidPhase.CURRENT
    UNLISTED = {UidPhase.CURRENT, UidPhase.PRESUMED, UidPhase.EARLY}, UidPhase.LEFT
    SUCCEEDED = set(UidPhase), UidPhase.REPLACED
    NEW_CGROUP = {UidPhase.EARLY, UidPhase.LEFT, UidPhase.REPLACED}, UidPhase.CURRENT


class Observation(NamedTuple):
    """What one read says about one pod."""

    sign: Sign
    # This pod is published if the observation leads to PUBLISHED.
    proposed: TrackedPod | None = None
    # The wait lasts `seconds` from when a read first had this subject. Without a subject there is no deadline.
    subject: object = None
    seconds: float = CONFIRM_SECONDS
    # A doubt must also have lasted this long, whatever the reads proposed meanwhile.
    doubt_seconds: float = 0.0


@dataclass(frozen=True, slots=True)
class PodState:
    phase: Phase = Phase.ABSENT
    published: TrackedPod | None = None
    deadline: float | None = None
    subject: object = None
    since: float = 0.0
    doubted_since: float | None = None
    # In CONTENDING and ENCROACHING, these are the CPUs and devices at stake.
    contested: frozenset[Item] = NO_ITEMS

    @property
    def items(self) -> frozenset[Item]:
        return self.published.items if self.published else NO_ITEMS

    def after(self, observation: Observation, now: float) -> "PodState":
        sign, proposed, subject, seconds, doubt_seconds = observation
        phase = TRANSITIONS[self.phase, sign]
        state = PodState(phase, self.published)
        if subject is not None and (phase, Sign.DEADLINE) in TRANSITIONS:
            since = self.since if subject == self.subject else now
            doubted_since = None if not doubt_seconds else now if self.doubted_since is None else self.doubted_since
            deadline = max(since + seconds, (doubted_since or 0) + doubt_seconds)
            state = PodState(phase, self.published, deadline, subject, since, doubted_since)
            if now >= deadline:
                state = replace(state, phase=TRANSITIONS[phase, Sign.DEADLINE], deadline=None)
        if state.phase in (Phase.PUBLISHED, Phase.ABSENT):
            return replace(state, published=proposed if state.phase is Phase.PUBLISHED else None)
        return state

    def contending(self, wanted: "PodState", contested: frozenset[Item], now: float) -> "PodState":
        """Return the state that holds `wanted` back. It remembers how long `wanted` has already waited."""
        deadline = self.deadline if contested <= self.contested else now + CONFIRM_SECONDS
        phase = TRANSITIONS[self.phase, Sign.CONTESTED]
        return replace(wanted, phase=phase, published=self.published, deadline=deadline, contested=contested)
