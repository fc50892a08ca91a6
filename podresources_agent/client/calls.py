"""Finds the daemon, builds requests and translates failures, for both the blocking and the asyncio client."""

import os
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Self, TypedDict, TypeVar

import grpc
from google.protobuf.message import Message
from grpc import StatusCode

from podresources_agent import errors
from podresources_agent.api import agent_pb2 as pb
from podresources_agent.model.labels import label_name
from podresources_agent.settings import values

SOCKET_VARIABLE = "PODRESOURCES_AGENT_SOCKET"
TIMEOUT_SECONDS = 30.0
SNAPSHOT_STALLED = "the agent stopped sending the snapshot"
# Each of these fields of a request has a field in the reply, which proves that the daemon knows it.
_PROOFS = {
    "at": "at",
    "label_selector": "label_selector",
    **dict.fromkeys(("replicas", "without", "make_room", "before"), "room"),
}
_TOO_OLD = "the daemon is too old for this question: it does not know"

# A timedelta means so long ago.
Time = datetime | timedelta
Request = TypeVar(
    "Request",
    pb.ListRequest,
    pb.GetAllocatableResourcesRequest,
    pb.GetTopologyRequest,
    pb.FitRequest,
    pb.GetHoldersRequest,
    pb.GetUsageRequest,
    pb.ListRejectionsRequest,
)
Reply = TypeVar("Reply", bound=Message)


class RelativeTime(datetime):
    """A time that was given as "so long ago". Unlike a timedelta, it stays the same moment over several calls."""

    @classmethod
    def of(cls, time: datetime) -> Self:
        return cls.combine(time.date(), time.timetz())


def find_socket(socket: str | os.PathLike[str] | None) -> Path:
    if socket is None:
        socket = os.environ.get(SOCKET_VARIABLE) or values.DEFAULT_SOCKET
    return values.socket_path(os.fspath(socket))


def parse_grouping(by: str) -> tuple[pb.GetUsageRequest.Grouping.ValueType, str]:
    """Returns the grouping that text such as "pod" or "label:team" names, and its label."""
    kind, colon, label = by.partition(":")
    if kind.upper() not in pb.GetUsageRequest.Grouping.keys() or bool(colon) != (kind.upper() == "LABEL"):
        raise ValueError(f"by: expected pod, namespace, owner, workload or label:NAME, got {by!r}")
    return pb.GetUsageRequest.Grouping.Value(kind.upper()), label_name(label) if colon else ""


def usage_request(by: str, namespace: str, resource_name: str, label_selector: str) -> pb.GetUsageRequest:
    grouping, label = parse_grouping(by)
    return pb.GetUsageRequest(
        by=grouping,
        label=label,
        label_selector=label_selector.strip(),
        namespace=namespace,
        resource_name=resource_name,
    )


class FitOptions(TypedDict, total=False):
    """These are fields of FitRequest."""

    policy: str
    scope: str
    replicas: int
    without: Iterable[str]
    make_room: bool
    staying: Iterable[str]
    totals: pb.NodeTotals | None
    before: Iterable[pb.Replicas]


def spec_message(spec: Mapping[str, Any]) -> pb.PodSpec:
    """Only the resources leave this process, and none of the environment or the arguments."""
    from podresources_agent.fit.spec import parse_spec  # The other calls start sooner without it.

    try:
        parse_spec(spec)
    except ValueError as error:
        raise errors.InvalidArgumentError(str(error)) from None

    def texts(quantities: Mapping[str, Any] | None) -> dict[str, str]:
        return {name: "0" if quantity is None else str(quantity) for name, quantity in (quantities or {}).items()}

    def claims(items: Iterable[Mapping[str, Any]] | None) -> list[pb.ResourceRequirements.Claim]:
        return [pb.ResourceRequirements.Claim(name=claim["name"]) for claim in items or ()]

    def requirements(owner: Mapping[str, Any]) -> pb.ResourceRequirements:
        fields = owner.get("resources") or {}
        return pb.ResourceRequirements(
            requests=texts(fields.get("requests")),
            limits=texts(fields.get("limits")),
            claims=claims(fields.get("claims")),
        )

    def containers(key: str) -> list[pb.ContainerSpec]:
        return [
            pb.ContainerSpec(name=each["name"], resources=requirements(each), restart_policy=each.get("restartPolicy"))
            for each in spec.get(key) or ()
        ]

    return pb.PodSpec(
        containers=containers("containers"),
        init_containers=containers("initContainers"),
        resources=requirements(spec),
        resource_claims=claims(spec.get("resourceClaims")),
        overhead=texts(spec.get("overhead")),
    )


def timed(request: Request, **times: Time | None) -> Request:
    """Sets these fields, and `now` if all of them are relative.

    Call this just before sending. The daemon takes `now` for the moment at which the request arrives.
    """
    now = datetime.now(UTC)
    given = {field: time for field, time in times.items() if time is not None}
    for field, time in given.items():
        if isinstance(time, timedelta) and time < timedelta():
            raise ValueError(f"{field}: a timedelta says how long ago, so it cannot be negative")
        # Protobuf would take a naive time for UTC, and Python for local.
        getattr(request, field).FromDatetime(now - time if isinstance(time, timedelta) else time.astimezone())
    if given and all(isinstance(time, timedelta | RelativeTime) for time in given.values()):
        request.now.FromDatetime(now)
    return request


def understood(request: Message, reply: Reply) -> Reply:
    """Returns the reply, unless the daemon has ignored a field of the request and so answered another question."""
    asked, answered = ({field.name for field, _ in message.ListFields()} for message in (request, reply))
    if ignored := [field for field, proof in _PROOFS.items() if field in asked and proof not in answered]:
        raise errors.UnimplementedError(f"{_TOO_OLD} the field {ignored[0]}")
    return reply


def is_accepted(headers: object) -> bool:
    """A refused watch has no headers of ours."""
    return _header(headers, "resource-version") is not None


def translate_status(failure: grpc.RpcError) -> errors.AgentError:
    """Translates the statuses that mean the same on every route."""
    details = failure.details() or ""
    match failure.code():
        case StatusCode.UNAVAILABLE | StatusCode.CANCELLED:
            return errors.UnavailableError(details)
        case StatusCode.NOT_FOUND:
            headers = failure.initial_metadata() if isinstance(failure, grpc.Call | grpc.aio.AioRpcError) else None
            return errors.NotFoundError(details, stale=_header(headers, "stale") == "true")
        case StatusCode.OUT_OF_RANGE:
            return errors.OutOfRangeError(details)
        case StatusCode.INVALID_ARGUMENT if details.startswith("by:"):
            # The client has checked the grouping, so only a daemon from before that grouping refuses it.
            return errors.UnimplementedError(f"{_TOO_OLD} this grouping")
        case StatusCode.INVALID_ARGUMENT if details.startswith("give either a uid"):
            # The client has checked the request, so only a daemon that ignores these fields takes it for empty.
            return errors.UnimplementedError(f"{_TOO_OLD} container IDs and cgroup IDs")
        case StatusCode.INVALID_ARGUMENT:
            return errors.InvalidArgumentError(details)
        case code:
            return errors.AgentError(f"{code.name}: {details}")


def _header(headers: Any, name: str) -> str | None:
    return next((value for key, value in headers or () if key == name), None)
