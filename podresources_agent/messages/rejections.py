"""Builds the message for a rejection, and says whose it is and how old. The agent and its command must agree."""

import re

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.model.api_pod import Owner
from podresources_agent.model.json_fields import encodable
from podresources_agent.model.rejections import Rejection

_DAY_SECONDS = 86_400
# The API server keeps this much of a pod's generateName.
_LONGEST_PREFIX = 58


def rejection_message(namespace: str, name: str, uid: str, status: Rejection, owner: Owner | None) -> pb.Rejection:
    """The message has no spec."""
    rejection = pb.Rejection(
        namespace=encodable(namespace),
        name=encodable(name),
        uid=encodable(uid),
        reason=status.reason,
        message=status.message,
        was_admitted=status.has_run,
        workloads=workloads_of(owner, status.time) if owner else (),
    )
    if status.time is not None:
        rejection.time.seconds = int(status.time)
    return rejection


def workloads_of(owner: Owner, time: float | None) -> list[str]:
    """Name a pod's controller, and then the Deployment or CronJob behind it. `time` is when the pod started."""
    if owner.kind in ("", "Node"):  # A Node owns its mirror pods.
        return []
    parents = [f"Deployment/{owner.deployment}"] if owner.deployment else []
    # A CronJob names each Job after itself and the minute since the epoch for which the Job was scheduled.
    scheduled = re.fullmatch(r"(.+)-([0-9]{8})", owner.name) if owner.kind == "Job" else None
    if scheduled and time and -_DAY_SECONDS < time - int(scheduled[2]) * 60 < 366 * _DAY_SECONDS:
        parents = [f"CronJob/{scheduled[1]}"]
    return [encodable(each) for each in (f"{owner.kind}/{owner.name}", *parents)]


def name_prefix(controller: str) -> str:
    """Return how the names of a controller's pods begin."""
    return f"{controller}-"[:_LONGEST_PREFIX]


def matching_workloads(rejection: pb.Rejection, wanted: str) -> list[str]:
    """`wanted` is KIND/NAME in any case, and its kind may be plural. If it is empty, all of the pod's match."""

    def spellings(workload: str) -> list[str]:
        kind, _, name = workload.lower().partition("/")
        return [f"{each}/{name}" for each in (kind, f"{kind}s", f"{kind}es", re.sub("y$", "ies", kind))]

    return [each for each in rejection.workloads if not wanted or wanted.lower() in spellings(each)]


def may_belong(rejection: pb.Rejection, wanted: str) -> bool:
    """Events and the records of release 0.2.0 name no owner, so without one the pod's name has to do."""
    if rejection.workloads or not wanted:
        return not wanted or bool(matching_workloads(rejection, wanted))
    return rejection.name.startswith(name_prefix(wanted.lower().partition("/")[2]))


def latest_second(rejection: pb.Rejection) -> int:
    """Return the second by which it had happened, or 0 if that is unknown. A readmission has the pod's first start."""
    has_own_time = rejection.HasField("time") and not rejection.was_admitted
    return rejection.time.seconds if has_own_time else rejection.seen.seconds


def is_older(rejection: pb.Rejection, since: float) -> bool:
    """A rejection at an unknown time counts as recent."""
    return 0 < latest_second(rejection) <= since - 1
