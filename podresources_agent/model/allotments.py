"""One form for all that pods hold: CPUs, the devices of a plugin, and the devices of a claim."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from podresources_agent.model.cpulist import format_cpu_list
from podresources_agent.model.devices import joined
from podresources_agent.model.dra import DraKey, Traits
from podresources_agent.model.hardware import UNKNOWN_BACKING, Backing
from podresources_agent.model.pods import POD_LEVEL, Assignment, Claim, Pod, PodName

# The device plugin API allows 63 characters, but kubelet does not enforce that, and a pod can linger for ever.
_LONGEST_ID = 1024
# This is the resource of a claim whose driver is unknown.
NO_DRIVER = "claim"
_ONE_CPU = Backing(amount=1.0, is_device=False)


class Allotment(NamedTuple):
    """Some CPUs, some devices of one resource that have the same backing, or one device of a claim."""

    resource_name: str
    ids: tuple[str, ...] = ()
    cpu_ids: tuple[int, ...] = ()
    # A claim's device goes by these sorted names, and not by the forms of a device plugin's IDs.
    names: tuple[str, ...] = ()
    # Its UUIDs and its PCI address can be learnt while it is held.
    aliases: tuple[str, ...] = ()
    claim: str = ""
    # This counts the share IDs that the claim has for its device.
    shares: int = 0
    backing: Backing = UNKNOWN_BACKING

    @property
    def is_unnamed(self) -> bool:
        """Whether it stands for devices that a claim has, but that nothing names."""
        return bool(self.claim) and self.ids == (self.claim,)

    @property
    def shown_ids(self) -> tuple[str, ...]:
        return self.ids or (format_cpu_list(self.cpu_ids),)


# This stands for what a lingering pod has, if there is no record of that.
UNRECORDED = Allotment("", ("",))


class Lingerer(NamedTuple):
    """A pod that kubelet no longer lists, but whose processes still run."""

    pod: PodName
    uid: str
    # This is what it had, by container.
    allotments: tuple[tuple[str, Allotment], ...]

    @classmethod
    def of(
        cls, pod: PodName, uid: str, held: Iterable[tuple[str, Allotment]], joint: Container[str] = ()
    ) -> "Lingerer":
        """Other pods had its `joint` claims too. What takes nothing from others, such as admin access, is left out."""
        kept = [
            (name, each)
            for name, each in held
            if each.backing.amount != 0 and max(map(len, each.shown_ids)) <= _LONGEST_ID
        ]
        shared = [
            (name, t._replace(backing=t.backing._replace(is_share=True)) if t.claim in joint else t) for name, t in kept
        ]
        return cls(pod, uid, tuple(shared))


def allotments_of(pod: Pod) -> Iterator[tuple[str, Allotment]]:
    """All that the pod holds, by container."""
    return _allotments_of((Assignment(POD_LEVEL, pod.cpu_ids, claims=pod.spare_claims), *pod.all_containers))


def withheld_allotments_of(pod: Pod) -> Iterator[tuple[str, Allotment]]:
    """What kubelet lists for the pod but a conflict keeps out of its assignment, by container."""
    return _allotments_of(pod.withheld)


def _allotments_of(containers: Iterable[Assignment]) -> Iterator[tuple[str, Allotment]]:
    for container in containers:
        if container.cpu_ids:
            yield container.name, Allotment("cpu", cpu_ids=container.cpu_ids, backing=_ONE_CPU)
        alike = defaultdict[tuple[str, Backing], list[tuple[str, ...]]](list)
        for group in container.devices.groups:
            alike[group.resource_name, group.backing].append(group.ids)
        for (resource, backing), runs in alike.items():
            yield container.name, Allotment(resource, joined(runs), backing=backing)
        yield from ((container.name, allotment) for claim in container.claims for allotment in claim_allotments(claim))


def claim_allotments(claim: Claim) -> Iterator[Allotment]:
    names = {claim.name, claim.key, *claim.cdi_devices}
    shares = Counter(device.key for device in claim.devices if device.share_id)
    for key, device in {device.key: device for device in claim.devices}.items():
        allotment, backing = dra_allotment(key, device.traits), device.backing
        if backing.amount and shares[key] > 1:
            backing = backing._replace(amount=backing.amount * shares[key])
        own = tuple(sorted(names.union(allotment.names)))
        yield allotment._replace(names=own, claim=claim.name, shares=shares[key], backing=backing)
    # Before 1.31, kubelet names only the claim.
    for driver in claim.unnamed_drivers or (() if claim.all_devices else (NO_DRIVER,)):
        yield Allotment(driver, (claim.name,), names=tuple(sorted(names)), claim=claim.name)


def dra_allotment(key: DraKey, traits: Traits) -> Allotment:
    aliases = tuple(filter(None, (traits.uuid, traits.parent_uuid, traits.pci_address)))
    return Allotment(key.driver, (key.id,), names=tuple(sorted(key.spellings)), aliases=aliases)
