"""Whether something that a pod holds might be part of a device, although nothing says that it is."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from podresources_agent.hardware.survey import Hardware, short_name
from podresources_agent.hardware.vendors import DRIVERS, OTHER_DRIVER, form_of, vendor_of
from podresources_agent.model.allotments import UNRECORDED, Allotment
from podresources_agent.model.dra import DraKey
from podresources_agent.model.hardware import Part
from podresources_agent.model.pci import pci_address

_ADDRESS = "address"
_ACCELERATORS = {"GPU", "MIG", "nvidia", "card", "renderD", "davinci", "neuron"}


class Suspect(NamedTuple):
    """All that matters of an allotment here. A node has only a few different ones."""

    route: str
    is_claimed: bool
    is_unnamed: bool
    # Nothing ties it to the devices of its own resource.
    could_be_any: bool
    # Its hardware is known by names of these kinds.
    kinds: frozenset[str]


def suspect_of(allotment: Allotment, hardware: Hardware) -> Suspect | None:
    backing = allotment.backing
    if not allotment.ids or not backing.is_device or backing.has_admin_access:
        return None
    names = [*allotment.aliases, *(name for part in backing.parts for name in _names(part, hardware))]
    if not (backing.parts or backing.is_nominal or allotment.claim):
        names.append(form_of(allotment.resource_name, allotment.ids[0]).name)
    could_be_any = backing.is_vague or allotment == UNRECORDED
    return Suspect(allotment.resource_name, bool(allotment.claim), allotment.is_unnamed, could_be_any, _kinds(names))


def might_have(suspect: Suspect, part: Part, hardware: Hardware) -> bool:
    """It might, unless something shows that it cannot. Ask only about allotments that do not have the part by name."""
    kinds, offers = _kinds(_names(part, hardware)), hardware.offers.get(part.device or part.unit, ())
    if not kinds.isdisjoint(suspect.kinds):
        return False  # Each has a name of the same kind, such as an address, and those names differ.
    if suspect.is_unnamed:
        if suspect.route in hardware.offers_by_route:
            return any(offer.route == suspect.route for offer in offers)
        return not (DRIVERS.get(suspect.route, OTHER_DRIVER).is_for_nics and kinds & _ACCELERATORS)
    if not kinds:
        return False  # It is only a plugin's or a driver's name, and no pod was given that.
    if suspect.could_be_any or not offers:
        return True
    # A vendor's plugin does not offer one device under two resources. Its plugin and its DRA driver may both have it.
    return any(
        offer.route == suspect.route
        or (vendor_of(offer.route) == vendor_of(suspect.route) and isinstance(offer.name, DraKey) != suspect.is_claimed)
        for offer in offers
    )


def might_have_cpus(allotment: Allotment) -> bool:
    """A DRA driver for CPUs does not tell kubelet which ones a claim has."""
    driver = DRIVERS.get(allotment.resource_name, OTHER_DRIVER)
    return bool(allotment.claim and driver.cpu_capacity) or allotment == UNRECORDED


def _names(part: Part, hardware: Hardware) -> Iterable[str]:
    """A partition's own name counts only if it is a UUID, since other names of partitions are local to one plugin."""
    unit = part.unit if part.unit.startswith("MIG-") else ""
    return part.device, part.address, unit, *hardware.hardware_names.get(part.device, ())


def _kinds(names: Iterable[str]) -> frozenset[str]:
    return frozenset(map(_kind, filter(None, names)))


@lru_cache(512)
def _kind(name: str) -> str:
    """A kind is an address, or what comes before the first dash or digit: GPU, MIG, card, nvidia and so on."""
    return _ADDRESS if pci_address(name) else re.split("[-0-9]", short_name(name))[0]
