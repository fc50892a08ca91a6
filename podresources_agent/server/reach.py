"""Searches the node's processes for the containers that can reach a GPU, when `who` asks."""

import asyncio

from podresources_agent.model.processes import DeviceAccess
from podresources_agent.settings.schema import Settings
from podresources_agent.sources.processes.access import read_access
from podresources_agent.tuning import quick_turns

# The holders matter more, so they are not kept waiting for longer than this.
_SEARCH_SECONDS = 3.0


class Searcher:
    """Concurrent calls share one search, so they take one thread between them."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._running: asyncio.Task[list[DeviceAccess] | None] | None = None

    async def search(self) -> tuple[list[DeviceAccess] | None, str]:
        """Returns no search if the node's processes are out of sight, or with a caveat if it takes too long."""
        if not self._running or self._running.done():
            self._running = asyncio.create_task(asyncio.to_thread(quick_turns()(read_access), self._settings.procfs))
        done, _ = await asyncio.wait([running := self._running], timeout=_SEARCH_SECONDS)
        return (
            (running.result(), "")
            if done
            else (None, "the search for containers that can open the device took too long")
        )
