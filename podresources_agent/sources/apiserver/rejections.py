"""Tells from the JSON of a pod or an Event whether kubelet rejected the pod. Of a spec, only resources are kept."""

import json
from contextlib import suppress
from datetime import datetime

from podresources_agent.model.json_fields import encodable, find, get
from podresources_agent.model.rejections import ALLOCATION_REASONS, Rejection

_PREFIX = "Pod was rejected: "
# The API allows far longer texts than are useful.
_MAX_REASON_LENGTH, _MAX_MESSAGE_LENGTH = 64, 1024


def rejection_of(pod: object) -> Rejection | None:
    phase, reason, message, started = (
        find(pod, str, "status", key) for key in ("phase", "reason", "message", "startTime")
    )
    if phase != "Failed" or not (reason in ALLOCATION_REASONS or message.startswith(_PREFIX)):
        return None
    spec = ""
    with suppress(ValueError):
        spec = json.dumps(_resources_of(find(pod, dict, "spec")))
    return _rejection(reason, message, seconds_of(started), spec)._replace(has_run=_has_run(pod))


def rejection_in(event: object) -> Rejection | None:
    """Only its reason marks an Event of kubelet's as a rejection, so this knows just the reasons about resources."""
    reason, time = find(event, str, "reason"), seconds_of(find(event, str, "lastTimestamp"))
    if time is None or not (reason in ALLOCATION_REASONS or reason.startswith("OutOf")):
        return None
    return _rejection(reason, _PREFIX + find(event, str, "message"), time, "")


def _has_run(pod: object) -> bool:
    """Only a pod that kubelet once admitted can have a container's ID in its status."""
    statuses = find(pod, list, "status", "initContainerStatuses") + find(pod, list, "status", "containerStatuses")
    places = (), ("state", "terminated"), ("lastState", "terminated")
    return any(find(status, str, *place, "containerID") for status in statuses for place in places)


def seconds_of(text: str) -> float | None:
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(text)
        return moment.timestamp() if moment.tzinfo and 1970 <= moment.year < 9999 else None
    return None


def _rejection(reason: str, message: str, time: float | None, spec: str) -> Rejection:
    return Rejection(encodable(reason[:_MAX_REASON_LENGTH]), encodable(message[:_MAX_MESSAGE_LENGTH]), time, spec)


def _resources_of(spec: object) -> dict[str, object]:
    return {
        "containers": list(map(_container, get(spec, "containers", list))),
        "initContainers": list(map(_container, get(spec, "initContainers", list))),
        "resources": _requirements(spec),
        "resourceClaims": _names(spec, "resourceClaims"),
    }


def _container(container: object) -> dict[str, object]:
    texts = {key: get(container, key, str) for key in ("name", "restartPolicy")}
    return {**texts, "resources": _requirements(container)}


def _requirements(owner: object) -> dict[str, object]:
    resources = get(owner, "resources", dict)
    amounts = {key: get(resources, key, dict).items() for key in ("requests", "limits")}
    texts = {key: {name: str(quantity) for name, quantity in items} for key, items in amounts.items()}
    return {**texts, "claims": _names(resources, "claims")}


def _names(parent: object, key: str) -> list[dict[str, str]]:
    return [{"name": get(each, "name", str)} for each in get(parent, key, list)]
