"""Finds the daemon, builds requests and translates failures, for both the blocking and the asyncio client."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Self, TypeVar

import grpc
from grpc import StatusCode

from podresources_agent import errors
from podresources_agent.api import agent_pb2 as pb
from podresources_agent.model.labels import label_name
from podresources_agent.settings import values

SOCKET_VARIABLE = "PODRESOURCES_AGENT_SOCKET"
TIMEOUT_SECONDS = 30.0
# Release 0.2.0 refuses a grouping that it does not know with these words.
_OLDER_GROUPINGS = "by: expected POD, NAMESPACE or OWNER"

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
)
Reply = TypeVar("Reply", pb.ListResponse, pb.GetAllocatableResourcesResponse, pb.GetTopologyResponse, pb.FitResponse)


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


@contextmanager
def known_grouping(request: pb.GetUsageRequest) -> Iterator[None]:
    """Tells an older daemon's refusal of a newer grouping from a mistake of the caller's."""
    try:
        yield
    except errors.InvalidArgumentError as error:
        if str(error) != _OLDER_GROUPINGS:
            raise
        by = pb.GetUsageRequest.Grouping.Name(request.by).lower()
        raise errors.UnimplementedError(f"the daemon is too old to add up usage by {by}") from None


def selected(reply: pb.GetUsageResponse, request: pb.GetUsageRequest) -> pb.GetUsageResponse:
    """An older daemon ignores the selector, and counts every pod."""
    if request.label_selector and not reply.label_selector:
        raise errors.UnimplementedError("the daemon is too old to select usage by labels")
    return reply


def fit_request(spec: Mapping[str, Any], policy: str, scope: str) -> pb.FitRequest:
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

    message = pb.PodSpec(
        containers=containers("containers"),
        init_containers=containers("initContainers"),
        resources=requirements(spec),
        resource_claims=claims(spec.get("resourceClaims")),
    )
    return pb.FitRequest(spec=message, policy=policy, scope=scope)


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


def answered_at(reply: Reply, at: Time | None) -> Reply:
    """An older daemon ignores the time, and answers for the present."""
    if at is not None and not reply.HasField("at"):
        raise errors.UnimplementedError("the daemon is too old to answer for a past time")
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
        case StatusCode.INVALID_ARGUMENT:
            return errors.InvalidArgumentError(details)
        case code:
            return errors.AgentError(f"{code.name}: {details}")


def _header(headers: Any, name: str) -> str | None:
    return next((value for key, value in headers or () if key == name), None)
