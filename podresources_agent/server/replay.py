"""Answers the service's calls from a saved node, in the caller's own process.

Questions go to the code that answers them in the daemon. Only the sources differ: the clock has stopped, and neither
sysfs nor /proc is read.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeVar

from google.protobuf.message import Message
from grpc import StatusCode

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.fit.totals import PODS
from podresources_agent.hardware.names import ThingName
from podresources_agent.hardware.survey import Hardware, short_name
from podresources_agent.hardware.vendors import form_of
from podresources_agent.history.database import Database, Limits
from podresources_agent.history.errors import BadQuestionError, HistoryUnavailableError
from podresources_agent.history.holders import Recollection, recollect
from podresources_agent.history.moments import Moment, matches, spell
from podresources_agent.history.queries import Past
from podresources_agent.history.states import POD
from podresources_agent.history.timeline import Timeline
from podresources_agent.model.container_index import ContainerIndex
from podresources_agent.model.evidence import Checkpoints
from podresources_agent.model.processes import DeviceAccess
from podresources_agent.server import fit
from podresources_agent.server.handlers import Context, RefusalError, stale_header
from podresources_agent.server.history import HistoryCalls, is_about_now
from podresources_agent.snapshots.hardware import hardware_of, names_in
from podresources_agent.snapshots.present import model_of
from podresources_agent.snapshots.saved import ALLOCATIONS, SavedNode, reply_name
from podresources_agent.store.filters import Filter
from podresources_agent.store.store import Snapshot

T = TypeVar("T")

_NO_KERNEL_NAMES = "a state directory lacks the kernel's names for devices: ask by an ID, a UUID or a PCI address"
_ONLY_OFFERED = "the file knows only the devices that were offered to pods, so the node may have others"
_NO_TOTALS = (
    "kubelet's managers have room, but a state directory lacks kubelet's reservation and the other pods' requests"
)


class _SavedKeeper:
    def __init__(self, node: SavedNode) -> None:
        self._node = node

    async def ask(self, question: Callable[[Past], T]) -> T:
        facts = self._node.facts
        if facts.history_problem:
            raise HistoryUnavailableError(f"the snapshot has no history: {facts.history_problem}")
        database = Database(self._node.history(), Limits(0), shift=0)
        try:
            database.execute("BEGIN")
            return question(Past(database, facts.timeline, facts.open_gap, facts.history_caveat, lambda: False))
        finally:
            database.connection.rollback()


class Replay(HistoryCalls):
    """Use it from one thread at a time."""

    def __init__(self, node: SavedNode, present: float) -> None:
        """`present` is the node's time in the manifest, which the caller knows it by."""
        super().__init__(_SavedKeeper(node), node.facts.labels, asyncio.Lock())
        self._node, self._facts, self._now_micros = node, node.facts, round(present * 1e6)

    async def answer(self, call: str, request: Any, context: Context) -> bytes:
        facts, knows = self._facts, self._facts.knows_rejections
        self._stop_the_clock(request)
        calls: dict[str, Callable[[], Awaitable[bytes]]] = {
            "List": lambda: self._list(request),
            "Get": lambda: self._get(request, context),
            "GetAllocatableResources": lambda: self._then_or_now(call, request, Moment.allocatable_reply),
            "GetTopology": lambda: self._then_or_now(call, request, Moment.topology_reply),
            "GetHolders": lambda: self._holders(request),
            "GetPcie": lambda: self._pcie(request),
            "GetUsage": lambda: self.usage(request, has_metadata=facts.has_metadata),
            "Fit": lambda: self.fit(request) if request.HasField("at") else self._fit_now(request),
            "ExplainRejection": lambda: self.explain_rejection(request, context, has_source=knows),
            "ListRejections": lambda: self.list_rejections(request, has_source=knows),
        }
        if call in ("GetStatus", "GetNodeResourceTopology"):
            return self._reply(call)
        if call not in calls:
            raise RefusalError(StatusCode.UNAVAILABLE, "that needs a running agent, and this is a snapshot")
        return await calls[call]()

    def _stop_the_clock(self, request: Any) -> None:
        given = {field.name: value for field, value in request.ListFields()}
        if "now" in given:
            request.now.FromMicroseconds(self._now_micros)
        if any(self._is_later(given[name]) for name in ("at", "since") if name in given):
            raise BadQuestionError(f"that time is after the snapshot, which is of {self._end}")

    def _is_later(self, time: Any) -> bool:
        return bool(time.ToMicroseconds() > self._now_micros)

    @property
    def _end(self) -> str:
        return spell(self._facts.timeline.wall(self._facts.time))

    def _reply(self, call: str) -> bytes:
        if refusal := self._facts.refusals.get(call):
            raise RefusalError(StatusCode[refusal[0]], refusal[1])
        return self._node.read(reply_name(call))

    async def _then_or_now(self, call: str, request: Message, then: Callable[[Moment], bytes]) -> bytes:
        return await self.at(request, then) if request.HasField("at") else self._reply(call)

    async def _list(self, request: pb.ListRequest) -> bytes:
        wanted = Filter(request.namespace, request.resource_name, request.exclusive_only)
        if request.HasField("at"):
            if request.consistent:
                raise BadQuestionError("give consistent or at, not both")
            return await self.at(request, lambda moment: moment.list_reply(wanted))
        reply = self._listed(consistent=request.consistent)
        _keep(reply.pods, lambda pod: matches(pod, wanted))
        _keep(reply.lingering, lambda each: wanted.namespace in ("", each.namespace))
        return reply.SerializeToString()

    async def _get(self, request: pb.GetRequest, context: Context) -> bytes:
        """The commands find a name in the list, so only an ID comes here."""
        listed, index = self._listed(consistent=request.consistent), ContainerIndex[pb.Pod]()
        for pod in listed.pods:
            index.put(pod, pod)
        try:
            match = index.find(container_id=request.container_id, cgroup_id=request.cgroup_id, uid=request.uid)
        except ValueError as error:
            raise BadQuestionError(str(error)) from None
        if match:
            about = {name: getattr(listed, name) for name in ("resource_version", "stale", "metadata_problem")}
            return pb.GetResponse(pod=match.value, **about, **match.fields()).SerializeToString()
        kind, field = ("cgroup", "id") if request.cgroup_id else ("container", "container_id")
        if not request.uid and not any(getattr(each, field) for pod in listed.pods for each in pod.cgroups):
            cause = "It is a state directory, or the node had unreadable cgroups" + " or cgroup v1" * (kind == "cgroup")
            raise RefusalError(StatusCode.UNAVAILABLE, f"the file has no {kind} IDs. {cause}")
        await context.send_initial_metadata([stale_header(listed.stale)])
        wanted = request.container_id or request.cgroup_id or request.uid
        text = f"no pod had the ID {wanted} at the time of the snapshot, which lacks containers that had ended"
        raise RefusalError(StatusCode.NOT_FOUND, text + ", and is stale" * listed.stale)

    def _listed(self, *, consistent: bool = False) -> pb.ListResponse:
        reply = pb.ListResponse.FromString(self._reply("List"))
        if consistent and reply.stale:
            raise RefusalError(StatusCode.UNAVAILABLE, "no consistent answer: the agent was stale at the snapshot")
        return reply

    async def _pcie(self, request: pb.GetPcieRequest) -> bytes:
        reply = pb.GetPcieResponse.FromString(self._reply("GetPcie"))
        _keep(reply.pods, lambda p: request.namespace in ("", p.namespace) and request.name in ("", p.name, p.uid))
        if not request.tree:
            reply.ClearField("tree")
            reply.ClearField("omitted_devices")
        return reply.SerializeToString()

    async def _fit_now(self, request: pb.FitRequest) -> bytes:
        reply = await fit.answer(fit.pod_of(request), request, *self._model)
        # Only a state directory has no limits. The sum of requests for CPU or memory could then be too high unseen.
        if not self._facts.limits and set(reply.room.unchecked_totals) - {PODS}:
            verdicts: list[pb.FitResponse | pb.PolicyVerdict] = [reply, *reply.policy_verdicts]
            for each in verdicts:
                if each.verdict == reply.ADMITTED:
                    each.verdict, each.explanation = reply.CANNOT_TELL, _NO_TOTALS
            if reply.room.least:
                reply.room.least, reply.room.doubt = 0, _NO_TOTALS
            if reply.remedy.pods:
                reply.remedy.CopyFrom(pb.Remedy(explanation=f"without some of the pods, {_NO_TOTALS}"))
        return reply.SerializeToString()

    async def _holders(self, request: pb.GetHoldersRequest) -> bytes:
        if is_about_now(request):
            self._listed()  # This refuses if the node's present is unknown.
        reply = pb.GetHoldersResponse.FromString(await self.holders(request, self._hardware, {}))
        name = ThingName(request.thing)
        is_gpu = (form_of("", name.text).name or name.text).startswith(("GPU-", "MIG-"))
        # A snapshot has all CPUs, and all GPUs that the driver lists. A state directory has only the CPUs.
        would_be_known = name.cpu_ids or (is_gpu and self._kernel_names is not None)
        if reply.answer == reply.NOBODY and not (reply.thing_is_known or would_be_known):
            lacks_name = self._kernel_names is None and not (name.address or is_gpu)
            reply.answer, reply.caveat = reply.UNKNOWN_HARDWARE, _NO_KERNEL_NAMES if lacks_name else _ONLY_OFFERED
        return reply.SerializeToString()

    @cached_property
    def _offered(self) -> pb.GetAllocatableResourcesResponse:
        with suppress(RefusalError):
            return pb.GetAllocatableResourcesResponse.FromString(self._reply("GetAllocatableResources"))
        return pb.GetAllocatableResourcesResponse()

    @cached_property
    def _model(self) -> tuple[Snapshot, Checkpoints]:
        listed, allocations = self._listed(), pb.ListResponse.FromString(self._node.read(ALLOCATIONS))
        moment = Moment(0, self._node.states() | {POD: [pod.SerializeToString() for pod in listed.pods]})
        return model_of(moment, listed, self._offered, allocations, self._facts.limits)

    @cached_property
    def _hardware(self) -> Hardware:
        return hardware_of(self._facts.hardware or names_in(self._offered), self._snapshot().node)

    @property
    def _kernel_names(self) -> dict[str, list[str]] | None:
        """These are unknown for a state directory, and if the agent was not ready."""
        return self._facts.hardware["kernel_names"] if self._facts.hardware else None

    def _timeline(self) -> Timeline:
        return self._facts.timeline

    def _snapshot(self) -> Snapshot:
        return Snapshot(0) if "List" in self._facts.refusals else self._model[0]

    def _addresses_named(self, name: ThingName) -> Sequence[str]:
        return (self._kernel_names or {}).get(short_name(name.text), ())

    async def _search(self) -> tuple[list[DeviceAccess] | None, str]:
        return None, ""

    async def _present(self, name: ThingName, timeline: Timeline) -> Recollection:
        now, gap = timeline.time(timeline.now), self._facts.open_gap
        try:
            found = await self._keeper.ask(lambda past: recollect(past, name, now, now))
        except HistoryUnavailableError:
            found = Recollection([], [], now.uptime)
        return found._replace(holdings=self._node.holdings(), gaps=timeline.gaps([gap] if gap else [], now, now))


def _keep(messages: Any, is_wanted: Callable[[Any], bool]) -> None:
    for index in reversed(range(len(messages))):
        if not is_wanted(messages[index]):
            del messages[index]
