"""The ResourceClaims of this node's pods. An allocation never changes, so each claim is fetched once."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from podresources_agent.kube.backoff import Backoff
from podresources_agent.kube.errors import ApiError, as_api_error
from podresources_agent.logs import Problems, Source
from podresources_agent.model.resource_claims import ResourceClaims
from podresources_agent.settings.schema import Settings
from podresources_agent.sources.faults import report_faults
from podresources_agent.sync.schedule import PODS_FIRST_SECONDS

if TYPE_CHECKING:
    from podresources_agent.sync.claim_reader import ClaimReader

# This maps a claim's namespace/name to the UIDs of the pods that have it.
Wanted = Mapping[str, frozenset[str]]

DRA_CLAIMS = Source(
    "dra-claims",
    "for some ResourceClaims, the agent does not know whether they have admin access, how much of a shared device "
    "they use, or which devices they have if the driver names none",
)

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
        self._backoff = Backoff()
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
        asyncio.get_running_loop().call_later(PODS_FIRST_SECONDS, self._wake.set)

    async def run(self) -> None:
        if not self._settings.dra_inventory:
            return
        # The imports are here so that a daemon that never contacts the API server does not carry the code.
        from podresources_agent.kube.client import ApiClient
        from podresources_agent.sync.claim_reader import ClaimReader

        async with ApiClient.for_daemon(self._settings.kubeconfig) as client:
            reader = ClaimReader(client)
            while True:
                for name in await self._wait_until_due():
                    # A failure that other claims would share ends the round.
                    if name in self._due_at and not await self._fetch(reader, name):
                        break
                self._on_change()
                if self._outage:
                    await asyncio.sleep((self._outage.retry_after or 0) + self._backoff.delay())
                else:
                    self._backoff.reset()

    async def _wait_until_due(self) -> list[str]:
        while not (due := self._due()):
            self._outage = None
            self._wake.clear()
            delay = min(self._due_at.values()) - time.monotonic() if self._due_at else None
            with suppress(TimeoutError):
                async with asyncio.timeout(delay):
                    await self._wake.wait()
        return due

    def _due(self) -> list[str]:
        """The claim that failed last comes last, so that one claim that always fails cannot hold up the others."""
        now = time.monotonic()
        return sorted((name for name, at in self._due_at.items() if at <= now), key=self._due_at.__getitem__)

    async def _fetch(self, reader: "ClaimReader", name: str) -> bool:
        """Returns whether the API server answered."""
        asked, found, fault, outage = self._wanted[name], None, {}, None
        try:
            found = await reader.read(name, asked)
        except ValueError as error:
            fault = {name: str(error)}
        except Exception as error:
            outage = as_api_error(error, str(self._outage))
        # The claim's pods may have changed while the request was under way.
        claims, uids = dict(self.claims), self._wanted.get(name)
        if found is not None and uids and uids & asked:
            claims[name] = found
            del self._due_at[name]
        elif uids == asked:
            claims[name] = None
            self._due_at[name] = time.monotonic() + (0 if outage else _SLOW_RETRY_SECONDS)
        self._faults.pop(name, None)
        self._faults |= fault
        self._outage = outage
        self._publish(claims)
        return not outage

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
