"""Which claims the node's pods have, and the health of DRA devices. Nothing is read on a node that has none."""

from collections.abc import Mapping
from pathlib import Path

from podresources_agent.logs import Problems
from podresources_agent.model.dra import DraFacts, Inventory
from podresources_agent.model.facts import Facts
from podresources_agent.model.pods import PodName, TrackedPod
from podresources_agent.sources.dra_health import DRA_HEALTH, DraHealthReader


class DraReader:
    def __init__(self, problems: Problems) -> None:
        self._problems = problems
        self._health: DraHealthReader | None = None
        self._uids: dict[PodName, str] = {}
        # These have the claims, as namespace/name, that kubelet lists for each pod and records for each UID.
        self._listed: dict[PodName, set[str]] = {}
        self._recorded: dict[str, set[str]] = {}
        # The checkpoint has let go of these UIDs, whose pods may still be published with their claims.
        self._leaving: set[str] = set()
        # This has the UIDs of each claim's pods. A map that has been handed out never changes.
        self.claims: Mapping[str, frozenset[str]] = {}

    def read(
        self,
        kubelet_root: Path,
        changes: Mapping[PodName, TrackedPod | None],
        facts: Facts,
        inventory: Inventory | None,
        *,
        knows_pods: bool,
        is_poll: bool,
    ) -> DraFacts:
        if self._follow_pods(changes) | self._follow_checkpoint(facts):
            uids: dict[str, set[str]] = {}
            for uid, claims in (*self._recorded.items(), *((self._uids[name], c) for name, c in self._listed.items())):
                for claim in claims:
                    uids.setdefault(claim, set()).add(uid)
            self.claims = {claim: frozenset(each) for claim, each in uids.items()}
        if not self.claims and not (inventory and inventory.pools.devices):
            self._problems.clear(DRA_HEALTH)
            self._health = None
            return DraFacts(inventory, knows_pods=knows_pods)
        self._health = self._health or DraHealthReader(self._problems)
        return DraFacts(inventory, self._health.read(kubelet_root, is_poll=is_poll), knows_pods)

    def _follow_pods(self, changes: Mapping[PodName, TrackedPod | None]) -> bool:
        """Return whether any of the pods has or had claims."""
        has_claims = False
        for name, pod in changes.items():
            has_claims |= self._listed.pop(name, None) is not None
            self._uids.pop(name, None)
            if pod:
                self._uids[name] = pod.uid
            if pod and pod.has_claims:
                self._listed[name], has_claims = {each.key for c in pod.containers for each in c.claims}, True
        return has_claims

    def _follow_checkpoint(self, facts: Facts) -> bool:
        has_claims = False
        for uid in facts.changed:
            if (allocation := facts.checkpoints.allocations.get(uid)) and allocation.claims:
                claims = {claim.key for claim in allocation.claims}
                has_claims |= claims != self._recorded.get(uid)
                self._recorded[uid] = claims
                self._leaving.discard(uid)
            elif uid in self._recorded:
                self._leaving.add(uid)
        for uid in self._leaving.difference(self._uids.values()) if self._leaving else ():
            self._leaving.remove(uid)
            del self._recorded[uid]
            has_claims = True
        return has_claims
