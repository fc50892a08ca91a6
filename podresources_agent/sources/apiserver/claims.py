"""Gets ResourceClaims by name. No field selects a node's claims, so a watch would bring those of the whole cluster."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from urllib.parse import quote

from podresources_agent.model.dra import DraKey
from podresources_agent.model.json_fields import find, get, require
from podresources_agent.model.quantity import parse_field, parse_millis
from podresources_agent.model.resource_claims import Allocated
from podresources_agent.sources.apiserver.connection import Connection
from podresources_agent.sources.apiserver.errors import ApiError, BadReplyError


@dataclass
class Batch:
    claims: dict[str, tuple[Allocated, ...] | None] = field(default_factory=dict)
    # This says what is wrong with each malformed claim.
    faults: dict[str, str] = field(default_factory=dict)
    # A failure that other claims would share ends the batch. The last of `claims` is the one that met it.
    error: ApiError | None = None


class ClaimReader:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._versions = ["v1", "v1beta2", "v1beta1"]

    def read(self, wanted: Mapping[str, frozenset[str]]) -> Batch:
        """`wanted` maps each claim's namespace/name to the UIDs of the pods that have it."""
        batch = Batch()
        for name, uids in wanted.items():
            batch.claims[name] = None
            try:
                batch.claims[name] = parse_claim(self._get(name), uids)
            except ValueError as error:
                batch.faults[name] = str(error)
            except ApiError as error:
                batch.error = error
                break
        return batch

    def _get(self, claim: str) -> object:
        """A 404 means no such claim or no such API version, so a claim is missing only if every version says so."""
        namespace, _, name = (quote(part, safe="", errors="replace") for part in claim.partition("/"))
        if {namespace, name} & {"", ".", ".."}:  # These would turn the path into that of a list.
            return None
        for version in self._versions:
            path = f"/apis/resource.k8s.io/{version}/namespaces/{namespace}/resourceclaims/{name}"
            try:
                reply = self._connection.request("GET", path)
            except ApiError as error:
                if error.status == HTTPStatus.NOT_FOUND:
                    continue
                raise
            if reply.get("kind") != "ResourceClaim":
                raise BadReplyError("the server's reply is not a ResourceClaim")
            self._versions.sort(key=version.__ne__)  # The next request begins with the version that is served.
            return reply
        return None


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
    is_pod = _name(consumer, "resource") == "pods" and not find(consumer, str, "apiGroup")
    return not is_pod or get(consumer, "uid", str) in uids


def _allocated(result: object) -> Allocated:
    consumed = (
        (sys.intern(name.rpartition("/")[2]), parse_field(amount, parse_millis, "consumedCapacity"))
        for name, amount in get(result, "consumedCapacity", dict).items()
        if name.isprintable()
    )
    return Allocated(
        DraKey(*(_name(result, key) for key in ("driver", "pool", "device"))),
        _name(result, "request").partition("/")[0],
        get(result, "adminAccess", bool),
        tuple(sorted(consumed)),
    )


def _name(parent: object, key: str) -> str:
    if not (name := require(parent, key)).isprintable():
        raise ValueError(f"{key} has an unexpected form")
    return sys.intern(name)
