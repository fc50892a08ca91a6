"""Describes a claim as one container has it. Kubelet lists each container with all of the claim's devices."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from types import MappingProxyType
from typing import NamedTuple

from podresources_agent.enrich.dra_devices import traits_of
from podresources_agent.enrich.waits import Waits
from podresources_agent.hardware.claims import back_claim_device
from podresources_agent.hardware.survey import Hardware
from podresources_agent.model.api_pod import ApiContainer
from podresources_agent.model.dra import UNKNOWN_HEALTH, DraKey, Health
from podresources_agent.model.pods import Claim, ClaimDevice, TrackedPod
from podresources_agent.model.resource_claims import Allocated, ResourceClaims

# Kubelet's checkpoint and its reply are not read at the same moment, so they can disagree for this long.
_SETTLING_SECONDS = 1.0


class ClaimSources(NamedTuple):
    """What is known of claims besides what kubelet says."""

    resource_claims: ResourceClaims = MappingProxyType({})
    # These are patterns for the namespace/name of claims that have admin access.
    admin_patterns: Sequence[str] = ()
    health: Callable[[DraKey], Health] = lambda key: UNKNOWN_HEALTH

    def results(self, claim: str, key: DraKey | None = None) -> list[Allocated]:
        return [each for each in self.resource_claims.get(claim) or () if key in (None, each.key)]

    def has_admin_access(self, claim: str, key: DraKey) -> bool:
        if results := self.results(claim, key):
            return all(each.has_admin_access for each in results)
        return any(fnmatchcase(claim, pattern) for pattern in self.admin_patterns)


def describe_claim(
    claim: Claim,
    pod: TrackedPod,
    spec: ApiContainer | None,
    recorded: Iterable[Claim],
    sources: ClaimSources,
    hardware: Hardware,
) -> Claim:
    """`recorded` are the pod's claims in kubelet's checkpoint."""
    record = next((each for each in recorded if each.name == claim.name), claim)
    requests_of = {device.identity: device.requests for device in record.devices} if record is not claim else {}
    # Some drivers, such as DraNet, tell kubelet of no device. Only the ResourceClaim names theirs.
    unnamed, added = set(record.unnamed_drivers) - {device.driver for device in claim.devices}, set()
    for result in (each for each in sources.results(claim.key) if each.key.driver in unnamed):
        added.add(device := ClaimDevice(*result.key))
        requests_of[device.identity] = (*requests_of.get(device.identity, ()), result.request)
    devices = tuple([_described(each, claim, sources, hardware) for each in sorted([*claim.devices, *added])])
    whole = replace(claim, devices=devices, unnamed_drivers=tuple(sorted(unnamed - {each.driver for each in added})))

    requests = [requests_of.get(device.identity) for device in devices]
    named = {request for name, request in spec.claims if name == claim.name} if spec else set()
    if "" in named:
        return replace(whole, is_the_containers=True)
    if named and None not in requests:
        # Kubelet gives a device that is for no request in particular to every container of the claim.
        own = tuple(d for d, each in zip(devices, requests, strict=True) if not each or not named.isdisjoint(each))
        others = tuple(device for device in devices if device not in own)
        return replace(whole, devices=own, other_devices=others, requests=tuple(sorted(named)), is_the_containers=True)
    users = sum(claim in container.claims for container in pod.containers)
    may_be_split = (users > 1 or bool(named)) and len(devices) > 1 and (None in requests or len(set(requests)) > 1)
    return replace(whole, requests=tuple(sorted(named)), may_be_split=may_be_split)


def _described(device: ClaimDevice, claim: Claim, sources: ClaimSources, hardware: Hardware) -> ClaimDevice:
    key, is_admin = device.key, sources.has_admin_access(claim.key, device.key)
    results, shares = sources.results(claim.key, key), sum(each.key == key for each in claim.devices)
    backing = back_claim_device(key, results, hardware, has_share_id=bool(device.share_id), has_admin_access=is_admin)
    if backing.amount and shares > 1:
        backing = backing._replace(amount=backing.amount / shares)
    return replace(device, traits=traits_of(key, hardware), health=sources.health(key), backing=backing)


def unlisted_claims(
    pod: TrackedPod, recorded: Iterable[Claim], shown: tuple[Claim, ...] | None, waits: Waits
) -> tuple[Claim, ...]:
    """The claims that only the checkpoint has. `shown` is the last result, or None for a new pod."""
    listed = {claim.name for container in pod.containers for claim in container.claims}
    found = tuple(claim for claim in recorded if (claim.devices or claim.unnamed_drivers) and claim.name not in listed)
    kept = found if shown is None else tuple(claim for claim in shown if claim.name not in listed)
    return found if found == kept or waits.has_lasted(found, _SETTLING_SECONDS) else kept


def remember_claims(earlier: tuple[Claim, ...], recorded: tuple[Claim, ...]) -> tuple[Claim, ...]:
    """The checkpoint lets go of a claim before kubelet's reply does, and that is no news about the pod."""
    return tuple({claim.name: claim for claim in (*earlier, *recorded)}.values())
