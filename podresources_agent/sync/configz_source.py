"""Reads kubelet's /configz once for each connection to kubelet, beside the loop, so that no event waits for it."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from podresources_agent.kube.backoff import Backoff
from podresources_agent.kube.errors import as_api_error
from podresources_agent.logs import Problems, Source
from podresources_agent.model.policies import Policies
from podresources_agent.settings.schema import Settings

KUBELET_CONFIGZ = Source("kubelet-configz", "the policies come from kubelet's files, or are unknown")

_NOT_YET = Policies.unknown("kubelet's /configz has not answered yet", is_stale=True)


class ConfigzSource:
    def __init__(self, settings: Settings, problems: Problems, on_change: Callable[[], None]) -> None:
        self._settings = settings
        self._problems = problems
        self._on_change = on_change
        self._connection: int | None = None
        self._has_answered, self._keep_until = False, 0.0
        self._backoff = Backoff(0.25, 60.0)
        self._restarted = asyncio.Event()
        # This is set once the first attempt has ended.
        self.tried = asyncio.Event()
        # None leaves the policies to kubelet's files.
        self.policies = _NOT_YET if settings.kubelet_configz else None

    def follow(self, connection: int) -> None:
        """Notes the connection over which kubelet answered. A new one means that its configuration may have changed."""
        if connection == self._connection:
            return
        self._connection = connection
        self._backoff.reset()
        self._restarted.set()
        # Kubelet's port opens a moment after its socket. Dropping the policies meanwhile would change every pod twice.
        if self.policies and not self.policies.is_stale:
            self.policies = replace(self.policies, is_stale=True)
            self._keep_until = time.monotonic() + self._settings.restart_grace

    async def run(self) -> None:
        retry_in: float | None = None
        while self._settings.kubelet_configz:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._restarted.wait(), retry_in)
            self._restarted.clear()
            retry_in = await self._try()

    async def _try(self) -> float | None:
        """Returns the seconds until the next attempt, if one is needed."""
        # The import is here so that a daemon that never asks does not carry the code.
        from podresources_agent.sources.kubelet_config.configz import read_configz

        try:
            policies = await read_configz(self._settings)
        except Exception as failure:
            error = as_api_error(failure, self._problems.current.get(KUBELET_CONFIGZ))
            pause, delay = error.retry_after or 0, self._backoff.delay()
            if (grace := self._keep_until - time.monotonic()) > 0:
                return pause + min(delay, grace)
            self._problems.report(KUBELET_CONFIGZ, str(error), error.cause_type)
            # Once kubelet has answered, going back to files that may not be its own would swap truth for a guess.
            self._set(Policies.unknown(f"cannot read kubelet's /configz: {error}") if self._has_answered else None)
            return pause + delay
        if not self._restarted.is_set():  # After a restart, the answer may come from the previous kubelet.
            self._problems.clear(KUBELET_CONFIGZ)
            self._has_answered, self._keep_until = True, 0.0
            self._set(policies)
        return None

    def _set(self, policies: Policies | None) -> None:
        self.tried.set()
        if policies != self.policies:
            self.policies = policies
            self._on_change()
