"""Keeps this node's NodeResourceTopology current."""

import asyncio
import random
import time
from collections.abc import Callable
from contextlib import suppress

from podresources_agent.kube.backoff import Backoff
from podresources_agent.kube.client import ApiClient
from podresources_agent.kube.errors import ApiError, as_api_error
from podresources_agent.kube.threads import on_thread
from podresources_agent.logs import Problems, Source
from podresources_agent.nrt.resource_topology import Json, NoZonesError, StaleError
from podresources_agent.nrt.topology_object import OutdatedError, TopologyObject
from podresources_agent.settings.schema import Settings

PUBLISH_TOPOLOGY = Source("publish-topology", "this node's NodeResourceTopology is missing or out of date")

_MAX_BACKOFF_SECONDS = 30.0
# Staleness can end without a change that would wake us.
_STALE_RETRY_SECONDS = 0.5


class TopologyPublisher:
    """Calls `current` for the object, on a thread. Writes are at least `publish_interval` seconds apart."""

    def __init__(self, settings: Settings, current: Callable[[], Json], problems: Problems) -> None:
        self._settings = settings
        self._client = ApiClient.for_daemon(settings.kubeconfig)
        self._object = TopologyObject(settings.node, self._client)
        self._current = current
        self._problems = problems
        self._read_at = self._write_at = float("-inf")
        self._changed = asyncio.Event()
        self.writes = 0

    def wake(self) -> None:
        """The object may have changed."""
        self._changed.set()

    async def run(self) -> None:
        """Runs until it is cancelled. The object stays, so the scheduler does not notice a restart of the agent."""
        backoff = Backoff(self._settings.publish_interval, _MAX_BACKOFF_SECONDS)
        async with self._client:
            while True:
                self._changed.clear()
                try:
                    await self._publish()
                except StaleError:
                    await self._wait_for_change(_STALE_RETRY_SECONDS)
                except Exception as failure:
                    known = ApiError(str(failure)) if isinstance(failure, NoZonesError) else failure
                    error = as_api_error(known, self._problems.current.get(PUBLISH_TOPOLOGY))
                    self._problems.report(PUBLISH_TOPOLOGY, str(error), error.cause_type)
                    self._read_at = float("-inf")  # A write that failed may have been stored all the same.
                    await asyncio.sleep((error.retry_after or 0) + backoff.delay())
                else:
                    backoff.reset()
                    self._problems.clear(PUBLISH_TOPOLOGY)
                    await self._wait_for_change(self._read_at - time.monotonic())

    async def _wait_for_change(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._changed.wait()

    async def _publish(self) -> None:
        wanted = await on_thread(self._current)
        if time.monotonic() < self._read_at:
            with suppress(OutdatedError):  # One conflict is routine, because someone may have added a label.
                await self._write_if_different(wanted)
                return
        self._read_at = float("-inf")
        await self._object.read()
        await self._write_if_different(await on_thread(self._current))
        # Agents that started together must not stay in step.
        self._read_at = time.monotonic() + self._settings.repair_interval * random.uniform(0.8, 1)

    async def _write_if_different(self, wanted: Json) -> None:
        if self._object.matches(wanted):
            return
        await asyncio.sleep(max(0, self._write_at - time.monotonic()))
        wanted = await on_thread(self._current)  # The wait may have brought further changes, or staleness.
        if self._object.matches(wanted):
            return
        try:
            await self._object.write(wanted)
        finally:
            self._write_at = time.monotonic() + self._settings.publish_interval
        self.writes += 1
