"""What a pod's status says when kubelet has refused to admit it."""

import re
from typing import NamedTuple

# Kubelet gives these reasons when it cannot allocate CPUs, memory or devices.
TOPOLOGY_ERROR = "TopologyAffinityError"
SMT_ERROR = "SMTAlignmentError"
EMPTY_POOL_ERROR = "EmptyPodSharedPoolError"
ALLOCATION_ERROR = "UnexpectedAdmissionError"
ALLOCATION_REASONS = (TOPOLOGY_ERROR, SMT_ERROR, EMPTY_POOL_ERROR, ALLOCATION_ERROR)

_DAY_SECONDS = 86_400


class Rejection(NamedTuple):
    reason: str
    message: str
    # This is the status's startTime in whole seconds since the epoch, or None if it has none.
    time: float | None
    # This is the JSON of a PodSpec that has only names and resources. It is empty if those are malformed.
    spec: str


def workloads_of(kind: str, name: str, deployment: str, time: float | None) -> list[str]:
    """Name a pod's controller, and then the Deployment or CronJob behind it. `time` is when the pod started."""
    if kind in ("", "Node"):  # A Node owns its mirror pods.
        return []
    parents = [f"Deployment/{deployment}"] if deployment else []
    # A CronJob names each Job after itself and the minute since the epoch for which the Job was scheduled.
    scheduled = re.fullmatch(r"(.+)-([0-9]{8})", name) if kind == "Job" else None
    if scheduled and time and -_DAY_SECONDS < time - int(scheduled[2]) * 60 < 366 * _DAY_SECONDS:
        parents = [f"CronJob/{scheduled[1]}"]
    return [f"{kind}/{name}", *parents]
