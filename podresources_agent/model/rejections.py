"""What a pod's status says when kubelet has refused to admit it."""

from typing import NamedTuple

# Kubelet gives these reasons when it cannot allocate CPUs, memory or devices.
TOPOLOGY_ERROR = "TopologyAffinityError"
SMT_ERROR = "SMTAlignmentError"
EMPTY_POOL_ERROR = "EmptyPodSharedPoolError"
ALLOCATION_ERROR = "UnexpectedAdmissionError"
ALLOCATION_REASONS = (TOPOLOGY_ERROR, SMT_ERROR, EMPTY_POOL_ERROR, ALLOCATION_ERROR)


class Rejection(NamedTuple):
    reason: str
    message: str
    # This is the status's startTime in whole seconds since the epoch, or None if it has none.
    time: float | None
    # This is the JSON of a PodSpec that has only names and resources. It is empty if those are malformed.
    spec: str
    # Kubelet had admitted the pod before: its status has a container's ID, or the agent saw it admitted.
    has_run: bool = False
