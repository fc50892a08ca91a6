"""The ResourceClaims of this node's pods. An allocation never changes, so each claim is fetched once."""

import asyncio
import random
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from queue import SimpleQueue
from typing import TYPE_CHECKING

from podresources_agent.logs import Problems, Source, log
from podresources_agent.model.resource_claims import ResourceClaims
from podresources_agent.settings.schema import Settings
from podresources_agent.sources.faults import report_faults
from podresources_agent.sync.api_source import on_loop

if TYPE_CHECKING:
    from podresources_agent.sources.apiserver.claims import Batch
    from podresources_agent.sources.apiserver.errors import ApiError

# This maps a claim's namespace/name to the UIDs of the pods that have it.
Wanted = Mapping[str, frozenset[str]]

DRA_CLAIMS = Source("dra-claims", "some claims' admin access, consumed capacity and unnamed devices are unknown")

_MIN_BACKOFF, _MAX_BACKOFF = 0.5, 15.0
# A claim that is missing, malformed or reserved for others is likely to stay so.
_SLOW_RETRY_SECONDS = 300.0


class ClaimSource:
    def __init__(self, settings: Settings, problems: Problems, on_change: Callable[[], None]) -> None:
        self._settings = settings
        self._problems = problems
        self._on_change = on_change
        self._wanted: Wanted = {}
        # This says when to ask for each wanted claim that is not known.
        self._due_at: dict[str, float] = {}
        self._faults: dict[str, str] = {}
        self._outage: ApiError | None = None
        self._wake = asyncio.Event()
        self.claims: ResourceClaims = {}
        # This is set whenever every wanted claim has an outcome.
        self.has_tried = asyncio.Event()
        self.has_tried.set()

    def want(self, wanted: Wanted) -> None:
        """The caller must not change `wanted` afterwards. Dropping a claim takes effect at once, without on_change."""
        if wanted is self._wanted or not self._settings.dra_inventory:
            return
        before, self._wanted = self._wanted, wanted
        if wanted == before:
            return
        # With none of its earlier pods left, a claim may have been allocated again.
        kept = {name: found for name, found in self.claims.items() if before[name] & wanted.get(name, frozenset())}
        self._due_at = {
            name: self._due_at[name] if name in kept and uids == before[name] else 0.0
            for name, uids in wanted.items()
            if kept.get(name) is None
        }
        self._publish(kept)
        self._wake.set()

    async def run(self) -> None:
        if not self._settings.dra_inventory:
            return
        requests: SimpleQueue[Wanted | None] = SimpleQueue()
        replies: asyncio.Queue[Batch] = asyncio.Queue()
        # Unlike an executor's thread, a daemon thread cannot delay the exit while the server is silent.
        threading.Thread(
            target=self._fetch, args=(requests, on_loop(replies.put_nowait)), name="claims", daemon=True
        ).start()
        backoff = _MIN_BACKOFF
        try:
            while True:
                asked = await self._next_batch()
                requests.put(asked)
                self._accept(asked, batch := await replies.get())
                self._on_change()
                if batch.error:
                    await asyncio.sleep(batch.error.retry_after + backoff * random.uniform(0.5, 1))
                backoff = min(backoff * 2, _MAX_BACKOFF) if batch.error else _MIN_BACKOFF
        finally:
            requests.put(None)

    def _fetch(self, requests: SimpleQueue[Wanted | None], reply: Callable[["Batch"], object]) -> None:
        # The imports are here so that a daemon that never contacts the API server does not carry the code.
        from podresources_agent.sources.apiserver.claims import Batch, ClaimReader
        from podresources_agent.sources.apiserver.connection import Connection
        from podresources_agent.sources.apiserver.errors import ApiError

        with closing(Connection(self._settings.kubeconfig)) as connection:
            reader = ClaimReader(connection)
            while asked := requests.get():
                try:
                    batch = reader.read(asked)
                except Exception as error:  # Ending here would leave every later claim untried.
                    batch = Batch(error=ApiError(f"internal error: {type(error).__name__}"))
                    if str(batch.error) != str(self._outage):
                        log.exception("getting ResourceClaims failed")
                with suppress(RuntimeError):  # At shutdown, the loop may be closed first.
                    reply(batch)

    async def _next_batch(self) -> Wanted:
        while not (due := self._due()):
            self._outage = None
            self._wake.clear()
            delay = min(self._due_at.values()) - time.monotonic() if self._due_at else None
            with suppress(TimeoutError):
                async with asyncio.timeout(delay):
                    await self._wake.wait()
        return {name: self._wanted[name] for name in due}

    def _due(self) -> list[str]:
        """The claim that failed last comes last, so that one claim that always fails cannot hold up the others."""
        now = time.monotonic()
        return sorted((name for name, at in self._due_at.items() if at <= now), key=self._due_at.__getitem__)

    def _accept(self, asked: Wanted, batch: "Batch") -> None:
        claims, now = dict(self.claims), time.monotonic()
        failed = next(reversed(batch.claims), None) if batch.error else None
        for name, found in batch.claims.items():
            # The claim's pods may have changed while the request was under way.
            uids = self._wanted.get(name)
            if found is not None and uids and uids & asked[name]:
                claims[name] = found
                del self._due_at[name]
            elif uids == asked[name]:
                claims[name] = None
                self._due_at[name] = now if name == failed else now + _SLOW_RETRY_SECONDS
        self._faults = {name: fault for name, fault in self._faults.items() if name not in batch.claims} | batch.faults
        self._outage = batch.error
        self._publish(claims)

    def _publish(self, claims: ResourceClaims) -> None:
        if self._outage:  # Nobody should wait for a claim that will not be asked for until the back-off ends.
            claims = {**dict.fromkeys(self._wanted), **claims}
        if claims != self.claims:
            self.claims = claims
        if len(claims) == len(self._wanted):
            self.has_tried.set()
        else:
            self.has_tried.clear()
        self._faults = {name: fault for name, fault in self._faults.items() if name in claims}
        if self._outage and self._due():
            self._problems.report(DRA_CLAIMS, str(self._outage), self._outage.cause_type)
        else:
            report_faults(self._problems, DRA_CLAIMS, {f"ResourceClaim {n}": f for n, f in self._faults.items()})
