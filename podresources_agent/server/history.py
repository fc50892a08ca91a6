"""The calls about the past: from a request to a question, and from the answer to a reply."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from math import inf
from typing import TYPE_CHECKING, TypeVar

from google.protobuf.message import Message
from grpc import StatusCode

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.hardware.names import ThingName
from podresources_agent.hardware.survey import Hardware
from podresources_agent.history.errors import BadQuestionError, UnknownPastError
from podresources_agent.history.holders import Match, Recollection, named_devices, recollect, report_holders
from podresources_agent.history.queries import Asker, Past, UsageQuery
from podresources_agent.history.records import Cause
from podresources_agent.history.timeline import Instant, Timeline, WallGap
from podresources_agent.messages.pods import device_messages, holding_message, timestamp
from podresources_agent.model.details import PodEnforcement
from podresources_agent.model.labels import LabelFilter, label_name, parse_selector
from podresources_agent.model.processes import DeviceAccess
from podresources_agent.server.handlers import Context, RefusalError, stale_header
from podresources_agent.store.store import Snapshot
from podresources_agent.sync.offload import offload

if TYPE_CHECKING:
    from podresources_agent.hardware.reach import Reacher
    from podresources_agent.history.moments import Moment

T = TypeVar("T")

# A Timestamp can hold the years 1 to 9999.
_EARLIEST, _LATEST = -62135596800, 253402300799
_UNKNOWN_LABEL = "the label {} is not on record for some pods, so they count as lacking it"


def is_about_now(request: pb.GetHoldersRequest) -> bool:
    return not (request.HasField("at") or request.HasField("since") or request.HasField("until"))


class HistoryCalls(ABC):
    """A subclass supplies the node's present, from the running daemon or from a snapshot.

    Some calls import their own modules, so that a daemon that is never asked does not carry them.
    """

    def __init__(self, keeper: Asker, labels: Sequence[str], fitting: asyncio.Lock) -> None:
        self._keeper, self._labels, self._fitting = keeper, labels, fitting

    async def at(self, request: Message, answer: "Callable[[Moment], T]") -> T:
        from podresources_agent.history.moments import Moment

        at = self._moment(request)
        return await self._keeper.ask(lambda past: answer(Moment.at(past, at)))

    async def fit(self, request: pb.FitRequest) -> bytes:
        from podresources_agent.history.moments import Moment
        from podresources_agent.server import fit

        pod, at = fit.pod_of(request), self._moment(request)
        async with self._fitting:
            reply = await fit.answer(
                pod, request, *await self._keeper.ask(lambda past: Moment.at(past, at).for_model())
            )
        reply.MergeFrom(pb.FitResponse(at=timestamp(at.wall)))
        return reply.SerializeToString()

    async def explain_rejection(self, request: pb.ExplainRejectionRequest, call: Context, *, has_source: bool) -> bytes:
        from podresources_agent.history import plugin_errors, why
        from podresources_agent.server import fit

        if not request.name:
            raise BadQuestionError("give the pod's name or UID")
        if (time := _seconds(request.rejection, "time")) is not None and not self._timeline().readings(time):
            self._timeline().moment(time)  # This refuses a time in the future.
        found, has_lost = await self._keeper.ask(lambda p: (why.find_rejection(p, request), p.has_lost_rejections()))
        await call.send_initial_metadata([stale_header(not has_source or (has_lost and not found))])
        if not found:
            text = f"the agent has seen no rejection of {request.namespace}/{request.name}".replace(" /", " ", 1)
            text += " in the history that it still has, but has dropped older rejections" * has_lost
            lack = ", and has no current source of pods (the API server, or kubelet's Pods API)"
            raise RefusalError(StatusCode.NOT_FOUND, text if has_source else text + lack)
        rejection, seen = found
        if reply := plugin_errors.explain(rejection):
            return reply.SerializeToString()
        if not (obstacle := why.obstacle(rejection)):
            question = pb.FitRequest(spec=rejection.spec, policy=request.policy, scope=request.scope)
            pod = fit.pod_of(question)
            resources = {*pod.requests, *(name for container in pod.containers for name in container.requests)}
            try:
                async with self._fitting:
                    judge = partial(fit.judge, pod, question)
                    return (await why.explain(rejection, seen, resources, self._keeper, judge)).SerializeToString()
            except UnknownPastError as error:
                obstacle = str(error)
        return why.Reply(rejection=rejection, finding=why.Reply.CANNOT_TELL, explanation=obstacle).SerializeToString()

    async def list_rejections(self, request: pb.ListRejectionsRequest, *, has_source: bool) -> bytes:
        from podresources_agent.history.rejections import list_rejections

        since, until = self._timeline().period(_seconds(request, "since"), None, _seconds(request, "now"))
        found = await self._keeper.ask(lambda past: list_rejections(past, request, since, until))
        return pb.ListRejectionsResponse(
            rejections=found.rejections,
            has_source=has_source,
            truncated=found.is_truncated,
            gaps=_gaps(found.gaps, max(since.wall, _EARLIEST), until.wall),
        ).SerializeToString()

    async def holders(
        self, request: pb.GetHoldersRequest, hardware: Hardware, cgroups: Mapping[str, PodEnforcement]
    ) -> bytes:
        from podresources_agent.hardware.reach import find_reachers, gpus_named

        try:
            name = ThingName(request.thing)
        except ValueError as error:
            raise BadQuestionError(str(error)) from None
        is_now = is_about_now(request)
        if request.HasField("at") and (request.HasField("since") or request.HasField("until")):
            raise BadQuestionError("give either at, or since and until")
        since, until = (self._moment(request),) * 2 if request.HasField("at") else self._period(request)
        name.resolve(hardware, self._addresses_named(name))
        gpus = gpus_named(name, hardware) if is_now else set()
        # The search comes first, so that the holdings are at least as new as the containers that it finds.
        search, search_caveat = await self._search() if gpus else (None, "")
        snapshot, timeline = self._snapshot(), self._timeline()

        def encode(found: Recollection) -> bytes:
            report = report_holders(name, found, snapshot, hardware, is_now=is_now)
            unallocatable = named_devices(name, snapshot.node.unallocatable_devices)
            held = ((each.pod, each.container, each.allotment) for each in found.holdings)
            reachers = find_reachers(gpus, search, cgroups, snapshot.pods, held, hardware) if search else ()
            return pb.GetHoldersResponse(
                answer=pb.GetHoldersResponse.Answer.Value(report.verdict.name),
                holdings=_holdings(report.holdings, timeline),
                last_holdings=_holdings(report.last_holdings, timeline),
                gaps=_gaps(found.gaps, _EARLIEST, _LATEST),
                thing_is_known=report.thing_is_known,
                caveat="; ".join(filter(None, (report.caveat, search_caveat))),
                history_since=timestamp(timeline.span(found.history_since, timeline.now)[0]),
                stale=snapshot.stale,
                unallocatable_devices=device_messages(unallocatable) if is_now else (),
                reachers=_reachers(reachers),
                reachers_searched=search is not None,
            ).SerializeToString()

        if not is_now:
            return await self._keeper.ask(lambda past: encode(recollect(past, name, since, until)))
        size = len(snapshot.node.allocatable.devices) if snapshot.node.allocatable else 0
        return await offload(size, partial(encode, await self._present(name, timeline)))

    async def usage(self, request: pb.GetUsageRequest, *, has_metadata: bool) -> bytes:
        groupings = pb.GetUsageRequest.Grouping
        if request.by not in groupings.values():
            raise BadQuestionError(f"by: expected one of {', '.join(groupings.keys())}")
        try:
            label = label_name(request.label) if request.by == groupings.LABEL else ""
            selector = parse_selector(request.label_selector)
        except ValueError as error:
            raise BadQuestionError(str(error)) from None
        since, until = self._period(request)
        filters = request.namespace, request.resource_name
        query = UsageQuery(since.uptime, until.uptime, groupings.Name(request.by), label, selector, *filters)
        for name in query.label_names:
            self._require_label(name, has_metadata=has_metadata)
        return await self._keeper.ask(lambda past: _usage_reply(past, query, since, until, request.label_selector))

    @abstractmethod
    def _timeline(self) -> Timeline: ...

    @abstractmethod
    def _snapshot(self) -> Snapshot: ...

    @abstractmethod
    def _addresses_named(self, name: ThingName) -> Sequence[str]:
        """The devices that the node's sysfs has by this name."""

    @abstractmethod
    async def _search(self) -> tuple[list[DeviceAccess] | None, str]:
        """What the node's processes can reach, if that is known, and a caveat."""

    @abstractmethod
    async def _present(self, name: ThingName, timeline: Timeline) -> Recollection: ...

    def _require_label(self, name: str, *, has_metadata: bool) -> None:
        is_allowed = LabelFilter(self._labels).allows(name)
        fixes = [] if is_allowed else [f"add {name} to the setting labels (podMetadata.labels in the chart)"]
        fixes += [] if has_metadata else ["set pod-metadata to true (podMetadata.enabled in the chart)"]
        if fixes:
            raise BadQuestionError(f"the agent does not collect the label {name}: {', and '.join(fixes)}")

    def _moment(self, request: Message) -> Instant:
        return self._timeline().moment(_seconds(request, "at") or 0, _seconds(request, "now"))

    def _period(self, request: Message) -> tuple[Instant, Instant]:
        return self._timeline().period(*(_seconds(request, field) for field in ("since", "until", "now")))


def _seconds(message: Message, field: str) -> float | None:
    time = getattr(message, field)
    if not (_EARLIEST <= time.seconds <= _LATEST and 0 <= time.nanos < 10**9):
        raise BadQuestionError("a time is not a valid Timestamp")
    return round(time.seconds + time.nanos / 1e9, 6) if message.HasField(field) else None


def _usage_reply(past: Past, query: UsageQuery, since: Instant, until: Instant, selector: str) -> bytes:
    if since.uptime == -inf:
        # Even a time that has been dropped in part can have holdings that are counted, so its gap is in the period.
        since = past.timeline.time(min(past.began_at, until.uptime))
    gaps = past.gaps(since, until)
    start = min(since.wall, past.timeline.span(since.uptime, until.uptime)[0], until.wall)
    unknown = [_UNKNOWN_LABEL.format(name) for name in query.label_names if past.is_label_unknown(name, query)]
    reply = pb.GetUsageResponse(
        gaps=_gaps([gap for gap in gaps if gap.since != until.wall], start, until.wall),
        since=timestamp(start),
        until=timestamp(until.wall),
        stale=any(gap.is_open for gap in gaps),
        caveat="; ".join(filter(None, (past.caveat, *unknown))),
        labels_unknown=bool(unknown),
        label_selector=selector,
    )
    field = {"POD": "name", "OWNER": "owner", "WORKLOAD": "workload", "LABEL": "label_value"}.get(query.by)
    for namespace, name, detail, resource, shared, owner, seconds, physical in past.usage(query):
        amounts = {"held_seconds": round(seconds, 6), "physical_seconds": physical and round(physical, 6)}
        row = reply.rows.add(namespace=namespace, resource_name=resource, shared=shared, **amounts)
        if query.by == "POD":
            row.name, row.uid, row.owner = name, detail, owner
        elif field and not detail:
            setattr(row, field, name)
    return reply.SerializeToString()


def _reachers(reachers: "Iterable[Reacher]") -> list[pb.Reacher]:
    return [
        pb.Reacher(**pod._asdict(), uid=uid, container=container, device_nodes=nodes, privileged=is_privileged)
        for pod, uid, container, nodes, is_privileged in reachers
    ]


def _gaps(gaps: Iterable[WallGap], since: float, until: float) -> Iterator[pb.Gap]:
    for gap in gaps:
        start, end = (timestamp(min(max(time, since), until)) for time in gap[:2])
        whole = 0 if gap.cause in (Cause.NO_HISTORY, Cause.CLOCK_STEP) else round(gap.until - gap.since, 6)
        yield pb.Gap(since=start, until=end, cause=pb.Gap.Cause.Value(gap.cause.name), whole_seconds=whole)


def _holdings(matches: Iterable[Match], timeline: Timeline) -> Iterator[pb.Holding]:
    for holding, thing_id, is_contested in matches:
        since, until = timeline.span(holding.since, timeline.now if holding.until is None else holding.until)
        yield holding_message(
            *(holding.pod, holding.uid, holding.container, holding.allotment, thing_id),
            since=timestamp(since),
            since_earlier=holding.since_earlier,
            until=None if holding.until is None else timestamp(until),
            until_later=holding.until_later,
            contested=is_contested,
            unconfirmed=holding.is_withheld,
            lingering=holding.is_lingering,
        )
