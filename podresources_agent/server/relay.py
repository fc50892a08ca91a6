"""Kubelet's own services on our socket: its bytes, without its rate limit and its misleadingly empty lists."""

import asyncio
import time
from collections import Counter
from functools import partial

import grpc

from podresources_agent.logs import Problems
from podresources_agent.model.methods import GET, GET_ALLOCATABLE, LIST, LIST_V1ALPHA1
from podresources_agent.server.crowd import Crowd
from podresources_agent.server.handlers import Context, Handler, stale_header, unary
from podresources_agent.settings.schema import Settings
from podresources_agent.sources.kubelet.client import KubeletClient, KubeletError, KubeletUnavailableError, Reply
from podresources_agent.sync.loop import SyncLoop

# A method, and the request's bytes.
RelayedCall = tuple[str, bytes]

_REPLIES_KEPT = 1024


class Relay:
    def __init__(self, settings: Settings, kubelet: KubeletClient, loop: SyncLoop, problems: Problems) -> None:
        self._max_age = settings.relay_max_age
        self._stale_age = settings.relay_stale_age
        self._kubelet = kubelet
        self._loop = loop
        self._problems = problems
        self.crowd = Crowd(loop, kubelet.pacer)
        # Calls that have not begun, and that a new caller may therefore share.
        self._queued: dict[RelayedCall, asyncio.Task[Reply]] = {}
        self._callers: Counter[asyncio.Task[Reply]] = Counter()
        # However many questions wait here, the sync loop queues behind only a few of them.
        self._turns = asyncio.Semaphore(2)
        self._replies: dict[RelayedCall, Reply] = {}

    def handlers(self) -> list[grpc.GenericRpcHandler]:
        services: dict[str, dict[str, Handler]] = {}
        for method in (LIST, GET, GET_ALLOCATABLE, LIST_V1ALPHA1):
            _, service, name = method.split("/")
            services.setdefault(service, {})[name] = unary(method, partial(self._answer, method), self._problems)
        return [grpc.method_handlers_generic_handler(service, methods) for service, methods in services.items()]

    async def _answer(self, method: str, request: bytes, context: Context) -> bytes:
        question = (method, request)
        if isinstance(self._loop.last_read.outcome, Reply) and (reply := self._recall(question, self._max_age)):
            return reply.data
        try:
            return (await (self._list() if question == (LIST, b"") else self._share(question))).data
        except KubeletUnavailableError:
            if (reply := self._recall(question, self._stale_age)) is None:
                raise
        await context.send_initial_metadata([stale_header(True), ("age", f"{time.monotonic() - reply.asked_at:.3f}")])
        return reply.data

    def _recall(self, question: RelayedCall, max_age: float) -> Reply | None:
        polled = {
            (LIST, b""): self._loop.last_complete_reply,
            (GET_ALLOCATABLE, b""): self._loop.allocatable.last_complete_reply,
        }
        known = (self._replies.get(question), polled.get(question))
        reply = max(filter(None, known), key=lambda reply: reply.asked_at, default=None)
        return reply if reply and time.monotonic() - reply.asked_at < max_age else None

    async def _list(self) -> Reply:
        """Through the sync loop, so that our own service is never behind what kubelet's has told a client."""
        outcome = (await self.crowd.read()).outcome
        if isinstance(outcome, KubeletUnavailableError):
            raise KubeletUnavailableError(str(outcome))
        if isinstance(outcome, KubeletError):
            raise KubeletError(outcome.code, str(outcome))
        return outcome

    async def _share(self, question: RelayedCall) -> Reply:
        if question not in self._queued:
            self._queued[question] = asyncio.create_task(self._ask(question))
        call = self._queued[question]
        self._callers[call] += 1
        try:
            return await asyncio.shield(call)
        finally:
            self._callers[call] -= 1
            if not self._callers[call]:
                # Callers who have hung up must not keep the others waiting.
                del self._callers[call]
                call.cancel()
                if self._queued.get(question) is call:
                    del self._queued[question]

    async def _ask(self, question: RelayedCall) -> Reply:
        async with self._turns:
            await asyncio.sleep(self._kubelet.pacer.delay())
            del self._queued[question]
            reply = await self._kubelet.call(*question, over=await self._complete_connection())
        if self._max_age or self._stale_age:
            self._replies.pop(question, None)
            self._replies[question] = reply
            if len(self._replies) > _REPLIES_KEPT:
                del self._replies[next(iter(self._replies))]
        return reply

    async def _complete_connection(self) -> int:
        """The connection over which kubelet is known to list every pod."""
        self._kubelet.connect()
        outcome = self._loop.last_read.outcome
        if isinstance(outcome, KubeletError) or outcome.connection != self._kubelet.connection:
            outcome = (await self._loop.read_now()).outcome
        if isinstance(outcome, KubeletError):
            raise KubeletUnavailableError(outcome.describe())
        return outcome.connection
