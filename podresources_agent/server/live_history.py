"""What the calls about the past need of the running daemon."""

import asyncio
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from podresources_agent.hardware.names import ThingName
from podresources_agent.history.errors import HistoryUnavailableError
from podresources_agent.history.holders import Recollection, recollect
from podresources_agent.history.keeper import Keeper
from podresources_agent.history.timeline import Timeline
from podresources_agent.model.processes import DeviceAccess
from podresources_agent.server.history import HistoryCalls
from podresources_agent.settings.schema import Settings
from podresources_agent.sources.sysfs.device_nodes import addresses_named
from podresources_agent.store.store import Snapshot
from podresources_agent.sync.feed import Feed

if TYPE_CHECKING:
    from podresources_agent.server.reach import Searcher

# A question about the present waits no longer than this for what the database can add.
_PRESENT_SECONDS = 1.0


class LiveHistory(HistoryCalls):
    def __init__(self, settings: Settings, feed: Feed, keeper: Keeper, fitting: asyncio.Lock) -> None:
        super().__init__(keeper, settings.labels or (), fitting)
        self._settings, self._feed = settings, feed

    def _timeline(self) -> Timeline:
        self._feed.tick()
        return self._feed.clock.timeline

    def _snapshot(self) -> Snapshot:
        return self._feed.snapshot

    def _addresses_named(self, name: ThingName) -> Sequence[str]:
        return addresses_named(str(self._settings.sysfs), name.text, name.address)

    async def _search(self) -> tuple[list[DeviceAccess] | None, str]:
        return await self._searcher.search()

    @cached_property
    def _searcher(self) -> "Searcher":
        from podresources_agent.server.reach import Searcher

        return Searcher(self._settings)

    async def _present(self, name: ThingName, timeline: Timeline) -> Recollection:
        """The holders come from the recorder, so that no disk can hold them up. The database adds the last ones."""
        recorder, now = self._feed.recorder, timeline.time(timeline.now)
        with recorder.lock:
            holdings = recorder.lasting_holdings()
            gaps, started_at = timeline.gaps([recorder.gap] if recorder.gap else [], now, now), recorder.started_at
        try:
            async with asyncio.timeout(_PRESENT_SECONDS):
                found = await self._keeper.ask(lambda past: recollect(past, name, now, now))
        except (TimeoutError, HistoryUnavailableError):
            found = Recollection([], [], started_at or now.uptime)
        return found._replace(holdings=holdings, gaps=gaps)
