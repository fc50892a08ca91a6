"""Defines the results of simulating a pod's admission."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from podresources_agent.fit.masks import Mask


class Decision(Enum):
    ADMITTED = auto()
    REJECTED = auto()
    CANNOT_TELL = auto()


class NumaRange(NamedTuple):
    """The certain and the possible NUMA nodes differ where kubelet's choice is arbitrary."""

    certain: Mask = 0
    possible: Mask = 0

    def both(self, other: "NumaRange") -> "NumaRange":
        return NumaRange(self.certain | other.certain, self.possible | other.possible)

    def either(self, other: "NumaRange") -> "NumaRange":
        return NumaRange(self.certain & other.certain, self.possible | other.possible)


class ResourceFit(NamedTuple):
    resource: str
    amount: int
    nodes: NumaRange


@dataclass(frozen=True, slots=True)
class ContainerFit:
    name: str
    nodes: NumaRange
    resources: tuple[ResourceFit, ...]

    def either(self, other: "ContainerFit") -> "ContainerFit":
        """Both are for the same container and the same resources."""
        pairs = zip(self.resources, other.resources, strict=True)
        resources = tuple(ours._replace(nodes=ours.nodes.either(theirs.nodes)) for ours, theirs in pairs)
        return ContainerFit(self.name, self.nodes.either(other.nodes), resources)


@dataclass(frozen=True, slots=True)
class Prediction:
    decision: Decision
    # This says why the pod is rejected, or why the model cannot tell.
    explanation: str = ""
    kubelet_reason: str = ""
    conflicting_resources: tuple[str, ...] = ()
    containers: tuple[ContainerFit, ...] = ()
    notes: tuple[str, ...] = ()
    # The pod as a whole gets these, and its containers' CPUs and memory are part of them.
    pod_resources: tuple[ResourceFit, ...] = ()
    # The pod is rejected whatever is free.
    is_inherent: bool = False
    # Only the total requests, or the limit on pods, are in the way.
    lacks_room: bool = False
    # If the verdict depends on the policy or the scope, this has each pair of those with its own prediction.
    by_regime: tuple[tuple[str, str, "Prediction"], ...] = ()

    def agreement(self, other: "Prediction") -> "Prediction | None":
        """What holds whichever of the two is right, or None if they differ in the verdict or in what is pinned."""
        if self._outcome() != other._outcome() or other.pod_resources:
            return None
        reason = self.kubelet_reason if self.kubelet_reason == other.kubelet_reason else ""
        containers = tuple(map(ContainerFit.either, self.containers, other.containers))
        # The other's notes on where the pod goes may not hold, but what it assumes is assumed.
        notes = [*(n for n in other.notes if n.startswith("This assumes") and n not in self.notes), *self.notes]
        return replace(self, kubelet_reason=reason, containers=containers, notes=tuple(notes))

    def _outcome(self) -> object:
        doubt = self.explanation if self.decision is Decision.CANNOT_TELL else ""
        return self.decision, doubt, [[fit.resource for fit in each.resources] for each in self.containers]
