"""Which parts of each PCI device are really free: they can be handed out, and no pod has them, lingering or not."""

from collections.abc import Iterable, Iterator
from functools import cached_property

from podresources_agent.hardware.doubts import Suspect, might_have, suspect_of
from podresources_agent.hardware.survey import Hardware, Offer
from podresources_agent.hardware.vendors import runs
from podresources_agent.model.allotments import Allotment, allotments_of
from podresources_agent.model.dra import Caveat, DeviceState, DraKey
from podresources_agent.model.hardware import Part
from podresources_agent.model.node_state import NodeState
from podresources_agent.model.pods import Pod


def device_allotments(held: Iterable[tuple[str, Allotment]]) -> Iterator[tuple[str, Allotment]]:
    """Leave out CPUs, what is no hardware, and admin access, which takes nothing from others."""
    return ((name, each) for name, each in held if each.backing.is_device and not each.backing.has_admin_access)


class Vacancies:
    """Serves one answer, and works out only what that answer needs."""

    def __init__(self, pods: Iterable[Pod], node: NodeState, hardware: Hardware, *, stale: bool) -> None:
        self._pods, self._node, self._hardware, self._stale = pods, node, hardware, stale
        self._free_bases: dict[str, set[str]] = {}

    @cached_property
    def offers(self) -> dict[str, list[Offer]]:
        """The offers of each device that sysfs has, by its address."""
        offers, places = self._hardware.offers.values(), self._hardware.files.places
        return {each[0].part.address: each for each in offers if each[0].part.address in places}

    def candidates(self, address: str) -> Iterator[tuple[Offer, str]]:
        """Yield the device's offers that may be free. Each comes with the reason to doubt that, if there is one."""
        held = self._held.get(address, {})
        for offer in self.offers.get(address, ()):
            part = offer.part
            rivals = filter(None, (held.get(part.unit), held.get(""))) if part.unit else held.values()
            # A lingering pod's device may have been recorded under another of its names.
            if not any(part.overlaps(each._replace(device=part.device)) for each in rivals):
                doubt = self._dra_doubt(offer.name) if isinstance(offer.name, DraKey) else self._plugin_doubt(offer)
                if doubt == "" and held and not part.unit:
                    doubt = "a pod has one of its virtual functions"
                if doubt is not None:
                    yield offer, doubt or self._hardware_doubt(part)

    def blind_spot(self, route: str, *, is_claimed: bool) -> str:
        """Why a resource or a driver may have free devices that are not in `offers`. Empty if it has none."""
        if is_claimed and self._node.dra is None:
            return f"the agent runs without dra-inventory, so the other devices of {route} are unknown"
        if problem := self._node.dra.inventory.problem if is_claimed and self._node.dra else self._kubelet_doubt:
            return problem
        offers = self._hardware.offers_by_route.get(route, ())
        unplaced = {each.name for each in offers if each.part.address not in self.offers}
        if is_claimed:
            keys = (each for each in unplaced if isinstance(each, DraKey))
            is_blind = not offers or any(self._dra_doubt(key) is not None for key in keys)
        else:
            is_blind = not self._bases(route).isdisjoint({"", *unplaced})
        return f"the PCI addresses of some free devices of {route} are unknown" if is_blind else ""

    def _plugin_doubt(self, offer: Offer) -> str | None:
        """None means that the offer is not free."""
        if self._node.availability and offer.name not in self._bases(offer.route):
            return None
        return self._kubelet_doubt

    @property
    def _kubelet_doubt(self) -> str:
        if self._node.availability is None or self._node.allocatable_is_stale:
            return "kubelet has not said what is allocatable"
        return "a kubelet checkpoint is unreadable" if self._node.availability.free_is_upper_bound else ""

    def _dra_doubt(self, key: DraKey) -> str | None:
        dra = self._node.dra
        if dra is None or key not in dra.devices or dra.devices[key].health.is_healthy is False:
            return None
        if key in dra.states:
            is_unknown = dra.states[key] is DeviceState.STATE_UNSPECIFIED
            return f"it is unknown which devices of {key.driver} are allocated" if is_unknown else None
        caveats = (each.caveats for each in dra.amounts.get(None, ()) if each.driver == key.driver)
        if Caveat.UNPREPARED_CLAIMS in next(caveats, ()):
            return "the scheduler may have allocated it to a pod that has not started"
        return dra.inventory.problem or ""

    def _hardware_doubt(self, part: Part) -> str:
        if self._stale:
            return "kubelet is down or restarting"
        is_in_doubt = any(might_have(each, part, self._hardware) for each in self._suspects)
        return "a pod has hardware that the agent cannot identify" if is_in_doubt else ""

    def _bases(self, resource: str) -> set[str]:
        """The base IDs that the plugin can hand out. The empty one stands for IDs that name no hardware."""
        if resource not in self._free_bases:
            available = self._node.availability
            groups = *(available.free_devices.groups if available else ()), *self._node.use.vacant_devices.groups
            forms = (form for group in groups if group.resource_name == resource for form, _ in runs(group))
            self._free_bases[resource] = {form.base if form.is_known else "" for form in forms}
        return self._free_bases[resource]

    @cached_property
    def _allotments(self) -> list[Allotment]:
        held = *map(allotments_of, self._pods), *(each.allotments for each in self._node.use.lingering)
        return [allotment for each in held for _, allotment in device_allotments(each)]

    @cached_property
    def _held(self) -> dict[str, dict[str, Part]]:
        """The parts that pods have, by address and unit."""
        held: dict[str, dict[str, Part]] = {}
        for part in (part for each in self._allotments for part in each.backing.parts):
            held.setdefault(address_of(part, self._hardware), {})[part.unit] = part
        return held

    @cached_property
    def _suspects(self) -> set[Suspect]:
        return set(filter(None, (suspect_of(each, self._hardware) for each in self._allotments)))


def address_of(part: Part, hardware: Hardware) -> str:
    """A device's address can be learnt after a lingering pod's holdings were recorded."""
    return part.address or hardware.part(part.device).address
