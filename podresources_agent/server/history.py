"""The GetHolders and GetUsage calls: from a request to a query, and from the answer to a reply."""

from collections.abc import Iterable, Iterator
from functools import partial
from math import inf

from google.protobuf.timestamp_pb2 import Timestamp
from grpc import StatusCode

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.history.archive import Archive, Usage
from podresources_agent.messages.pods import device_messages, timestamp
from podresources_agent.model.things import ThingName
from podresources_agent.server.handlers import RefusalError
from podresources_agent.settings.schema import Settings
from podresources_agent.sources.nvidia import GpuLookupError, GpuReader
from podresources_agent.store.holders import HolderQuery, report_holders
from podresources_agent.store.records import Cause, Gap, Holding
from podresources_agent.store.usage import Grouping, TooManyRowsError, UsageQuery
from podresources_agent.sync.feed import Feed

# A Timestamp can hold the years 1 to 9999.
_EARLIEST, _LATEST = -62135596800, 253402300799


def is_about_now(request: pb.GetHoldersRequest) -> bool:
    return not (request.HasField("at") or request.HasField("since") or request.HasField("until"))


class HistoryCalls:
    def __init__(self, settings: Settings, feed: Feed, archive: Archive) -> None:
        self._feed = feed
        self._archive = archive
        self._gpus = GpuReader(settings.procfs)

    async def holders(self, request: pb.GetHoldersRequest) -> bytes:
        try:
            name = ThingName(request.thing)
        except ValueError as error:
            raise RefusalError(StatusCode.INVALID_ARGUMENT, str(error)) from None
        unresolved = ""
        try:
            name.aliases = await self._gpus.ids_at(name.address) if name.address else ()
        except GpuLookupError as error:
            unresolved = f"if this is an NVIDIA GPU, ask by its UUID, which could not be looked up ({error})"
        query = self._holder_query(name, request)
        found = await self._archive.holders(query)
        if query.since == -inf:
            found = found._replace(gaps=_after(found.gaps, found.history_since, query.until))
        snapshot = self._feed.snapshot
        report = report_holders(query, found, snapshot)
        return pb.GetHoldersResponse(
            answer=pb.GetHoldersResponse.Answer.Value(report.occupancy.name),
            holdings=_holdings(report.holdings),
            last_holdings=_holdings(report.last_holdings),
            gaps=_gaps(report.gaps, _EARLIEST, self._feed.now()),
            thing_is_known=report.thing_is_known,
            caveat="; ".join(filter(None, (report.caveat, "" if report.thing_is_known else unresolved))),
            history_since=timestamp(report.history_since),
            stale=snapshot.stale,
            unallocatable_devices=device_messages(report.unallocatable),
        ).SerializeToString()

    async def usage(self, request: pb.GetUsageRequest) -> bytes:
        if request.by not in pb.GetUsageRequest.Grouping.values():
            raise RefusalError(StatusCode.INVALID_ARGUMENT, "by: expected POD, NAMESPACE or OWNER")
        by = Grouping[pb.GetUsageRequest.Grouping.Name(request.by)]
        query = UsageQuery(*self._period(request), request.namespace, request.resource_name, by)
        try:
            return await self._archive.usage(query, partial(_encode_usage, query))
        except TooManyRowsError as error:
            raise RefusalError(StatusCode.RESOURCE_EXHAUSTED, str(error)) from None

    def _holder_query(self, name: ThingName, request: pb.GetHoldersRequest) -> HolderQuery:
        now = self._feed.now()
        if is_about_now(request):
            return HolderQuery(name, now, now, is_now=True)
        if not request.HasField("at"):
            return HolderQuery(name, *self._period(request))
        if request.HasField("since") or request.HasField("until"):
            raise RefusalError(StatusCode.INVALID_ARGUMENT, "give either at, or since and until")
        if (at := seconds_of(request.at)) > now + 1:
            raise RefusalError(StatusCode.INVALID_ARGUMENT, "that time is in the future")
        return HolderQuery(name, at, at)

    def _period(self, request: pb.GetHoldersRequest | pb.GetUsageRequest) -> tuple[float, float]:
        now = self._feed.now()
        since = seconds_of(request.since) if request.HasField("since") else -inf
        until = seconds_of(request.until) if request.HasField("until") else inf
        if since > until:
            raise RefusalError(StatusCode.INVALID_ARGUMENT, "since is later than until")
        if since > now + 1:
            raise RefusalError(StatusCode.INVALID_ARGUMENT, "since is in the future")
        return min(since, now), min(until, now)


def seconds_of(time: Timestamp) -> float:
    if not (_EARLIEST <= time.seconds <= _LATEST and 0 <= time.nanos < 10**9):
        raise RefusalError(StatusCode.INVALID_ARGUMENT, "a time is not a valid Timestamp")
    return round(time.seconds + time.nanos / 1e9, 6)


def _after(gaps: list[Gap], start: float, until: float) -> list[Gap]:
    """A request without `since` begins where the history does, unless it ends before that."""
    return [gap for gap in gaps if (gap.until or inf) > min(start, until)]


def _encode_usage(query: UsageQuery, usage: Usage) -> bytes:
    since, gaps = query.since, usage.gaps
    if since == -inf:
        # Even what has been dropped in part can have holdings that are counted, so its gap is part of the period.
        gaps = [gap for gap in gaps if gap.since > -inf] or _after(gaps, usage.history_since, query.until)
        since = min(usage.history_since, query.until, *(gap.since for gap in gaps if gap.since > -inf))
    reply = pb.GetUsageResponse(
        gaps=_gaps([g for g in gaps if g.since < query.until and (g.until or inf) > since], since, query.until),
        since=timestamp(since),
        until=timestamp(query.until),
        stale=any(gap.until is None for gap in gaps),
        caveat=usage.caveat,
    )
    for (namespace, resource, shared, owner, name, uid), seconds in usage.rows:
        reply.rows.add(
            namespace=namespace,
            name=name,
            uid=uid,
            resource_name=resource,
            held_seconds=round(seconds, 6),
            shared=bool(shared),
            owner=owner,
        )
    return reply.SerializeToString()


def _gaps(gaps: Iterable[Gap], since: float, until: float) -> Iterator[pb.Gap]:
    for gap in gaps:
        # Whether an agent was running before the history began is not known.
        cause = Cause.NO_HISTORY if gap.since == -inf else gap.cause
        start, end = max(gap.since, since), min(gap.until or until, until)
        yield pb.Gap(since=timestamp(start), until=timestamp(end), cause=pb.Gap.Cause.Value(cause.name))


def _holdings(holdings: Iterable[tuple[Holding, str]]) -> Iterator[pb.Holding]:
    for holding, thing_id in holdings:
        yield pb.Holding(
            namespace=holding.pod.namespace,
            name=holding.pod.name,
            uid=holding.uid,
            container=holding.container,
            resource_name=holding.things.resource_name,
            id=thing_id,
            claim=holding.things.claim,
            since=timestamp(holding.since),
            since_earlier=holding.since_earlier,
            until=timestamp(holding.until),
            until_later=holding.until_later,
            contested=holding.is_contested,
            unconfirmed=holding.is_withheld,
        )
