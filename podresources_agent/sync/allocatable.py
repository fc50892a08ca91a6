"""Kubelet's allocatable resources. They have a task of their own, so that a slow answer delays no pod."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from podresources_agent.logs import Problems, Source
from podresources_agent.model.facts import AllocatableReport, Tracking
from podresources_agent.model.methods import GET_ALLOCATABLE
from podresources_agent.sources.kubelet.client import KubeletClient, KubeletError, Reply
from podresources_agent.sources.kubelet.replies import AllocatableParser
from podresources_agent.sync.offload import BYTES_PER_DEVICE, offload
from podresources_agent.sync.schedule import FOLLOW_UPS, LastCall

KUBELET_ALLOCATABLE = Source("kubelet-allocatable", "the allocatable resources are stale or unknown")


class AllocatableReader:
    def __init__(
        self, kubelet: KubeletClient, problems: Problems, on_change: Callable[[], None], *, keeps_reply: bool
    ) -> None:
        self._kubelet = kubelet
        self._problems = problems
        self._on_change = on_change
        self._parser = AllocatableParser()
        self._wanted, self._answered = asyncio.Event(), asyncio.Event()
        self._last_call, self._change_expected_until = LastCall(), 0.0
        # These are the connection and the outcome of the latest List that kubelet answered.
        self._connection, self._tracking = 0, Tracking()
        self.report = AllocatableReport()
        # A reply can take many megabytes, so it is kept only if the relay may serve it.
        self._keeps_reply = keeps_reply
        self.last_complete_reply: Reply | None = None
        # This is clear from when kubelet starts, or becomes complete, until it has been asked again. What a starting
        # kubelet said must not go out as fresh.
        self.caught_up = asyncio.Event()
        self.caught_up.set()

    def follow(self, connection: int, tracking: Tracking) -> None:
        if (connection, tracking.complete) != (self._connection, self._tracking.complete):
            self.ask()
            if not self.report.is_stale:
                self.caught_up.clear()
        self._connection, self._tracking = connection, tracking

    def ask(self) -> None:
        """A call begins now, or as soon as the one under way has ended."""
        self._wanted.set()

    async def read_now(self) -> None:
        """Wait for a call that begins after this one, unless the calls are failing, which every poll retries."""
        if not self.report.is_stale:
            self.ask()
            await self._answered.wait()

    def expect_change(self) -> None:
        """Have a poll ask soon, because something has happened on the node.

        Kubelet withdraws the devices of a plugin that has died without writing its checkpoint. The only sign of that
        may be the end of the plugin's container.
        """
        self._change_expected_until = time.monotonic() + FOLLOW_UPS[-1]

    def ask_if_due_before(self, when: float) -> None:
        is_quiet = self._last_call.at > self._change_expected_until and self._tracking.complete
        if self.report.is_stale or self._last_call.expires_at(is_quiet=is_quiet) < when:
            self.ask()

    async def run(self) -> None:
        while True:
            await self._wanted.wait()
            self._wanted.clear()
            answered, self._answered = self._answered, asyncio.Event()
            await self._refresh()  # Its locals, which can be large, are gone while this waits.
            answered.set()

    async def _refresh(self) -> None:
        before, phase = (self.report, self.caught_up.is_set()), (self._connection, self._tracking.complete)
        await self._call(self._connection, self._tracking)
        if self.report.is_stale or phase == (self._connection, self._tracking.complete):
            self.caught_up.set()
        if (self.report, self.caught_up.is_set()) != before:
            self._on_change()

    async def _call(self, connection: int, tracking: Tracking) -> None:
        try:
            reply = await self._kubelet.call(GET_ALLOCATABLE, over=connection)
            value = await offload(len(reply.data) // BYTES_PER_DEVICE, partial(self._parser.parse, reply.data))
        except KubeletError as error:
            self._problems.report(KUBELET_ALLOCATABLE, error.describe(), error.cause_type)
            self.report = replace(self.report, is_stale=True)
            return
        self._problems.clear(KUBELET_ALLOCATABLE)
        self._last_call = LastCall(reply.asked_at, len(reply.data))
        if tracking.complete:
            self.last_complete_reply = reply if self._keeps_reply else None
            self.report = AllocatableReport(value, False, connection, tracking.held.items)
        elif not self._tracking.complete:  # Otherwise this answer is out of date, and another call follows.
            # A starting kubelet has nothing allocatable, so what we knew before is closer to the truth.
            self.report = replace(self.report, is_stale=False) if self.report.connection else AllocatableReport(value)
