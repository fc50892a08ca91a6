"""Reduces a ResourceClaim's JSON to the devices that are allocated to it."""

import sys

from podresources_agent.model.dra import DraKey
from podresources_agent.model.json_fields import find, get
from podresources_agent.model.quantity import parse_field, parse_millis
from podresources_agent.model.resource_claims import Allocated
from podresources_agent.sources.apiserver.slices import name_field


def parse_claim(claim: object, uids: frozenset[str]) -> tuple[Allocated, ...] | None:
    """Keeps only the allocated devices, because a driver's configuration is opaque and may be secret.

    A claim that is not reserved for these pods may have been allocated again elsewhere, so it gives None.
    An empty UID stands for a pod whose UID is unknown. A malformed claim raises ValueError.
    """
    status = get(claim, "status", dict)
    is_ours = "" in uids or any(_may_be_one_of(uids, each) for each in get(status, "reservedFor", list))
    if not is_ours or status.get("allocation") is None:
        return None
    return tuple(map(_allocated, get(get(status["allocation"], "devices", dict), "results", list)))


def _may_be_one_of(uids: frozenset[str], consumer: object) -> bool:
    """A consumer that is not a pod, such as a PodGroup, stands for pods that the claim does not name."""
    is_pod = name_field(consumer, "resource") == "pods" and not find(consumer, str, "apiGroup")
    return not is_pod or get(consumer, "uid", str) in uids


def _allocated(result: object) -> Allocated:
    consumed = (
        (sys.intern(name.rpartition("/")[2]), parse_field(amount, parse_millis, "consumedCapacity"))
        for name, amount in get(result, "consumedCapacity", dict).items()
        if name.isprintable()
    )
    return Allocated(
        DraKey(*(name_field(result, key) for key in ("driver", "pool", "device"))),
        name_field(result, "request").partition("/")[0],
        get(result, "adminAccess", bool),
        tuple(sorted(consumed)),
    )
