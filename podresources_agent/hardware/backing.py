"""The hardware behind each device-plugin device that a container holds, and how much of it the container has."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter

from podresources_agent.hardware.survey import Hardware
from podresources_agent.hardware.vendors import KNOWN_NODE, Form, form_of, runs, vendor_of
from podresources_agent.model.devices import DeviceGroup, Devices, joined
from podresources_agent.model.hardware import UNKNOWN_BACKING, Backing, Grant, Part


def back_devices(devices: Devices, grants: Sequence[Grant], hardware: Hardware) -> Devices:
    """Split a container's devices by their backing. `grants` are the replies that this container got."""
    ids = defaultdict[DeviceGroup, list[tuple[str, ...]]](list)
    for resource, groups in groupby(devices.groups, attrgetter("resource_name")):
        found = [(group._replace(ids=()), form, run) for group in groups for form, run in runs(group)]
        handout = _Handout(resource, [(form, len(run)) for _, form, run in found], grants, hardware)
        for (kind, _, run), backing in zip(found, handout.backings(), strict=True):
            ids[kind._replace(backing=backing)].append(run)
    if all(kind.backing == UNKNOWN_BACKING for kind in ids):
        return devices
    return Devices(tuple([kind._replace(ids=joined(each)) for kind, each in ids.items()]))


class _Handout:
    """One container's IDs of one resource, beside what the plugin's reply says."""

    def __init__(
        self, resource: str, forms: list[tuple[Form, int]], grants: Sequence[Grant], hardware: Hardware
    ) -> None:
        self._resource, self._forms, self._hardware = resource, forms, hardware
        self._is_nominal = any(form.is_nominal for form, _ in forms)
        self._own = self._grant = next((each for each in grants if each.resource_name == resource), None)
        if self._is_nominal and self._own and not _picks_devices(self._own):
            # Volcano's plugins for cores and for memory leave it to a third to name the GPUs.
            kin = (each for each in grants if vendor_of(each.resource_name) == vendor_of(resource))
            self._grant = next(filter(_picks_devices, kin), self._own)
        self._handed = _handed(self._grant, hardware) if self._grant else []

    def backings(self) -> Iterator[Backing]:
        """A reply does not say which ID went with which device. So an ID keeps the device that it names, if the reply
        has that, and the other IDs have the rest together.
        """
        named = [self._hardware.of_form(self._resource, form) if form.is_known else None for form, _ in self._forms]
        kept = [next((each for each in self._handed if part and _agrees(part, each)), None) for part in named]
        rest = [each for each in self._handed if each not in kept]
        if self._is_nominal and (rest or None in kept or self._grant is not self._own):
            kept, rest = [None] * len(kept), self._handed
        is_one_each = len(rest) == sum(count for (_, count), each in zip(self._forms, kept, strict=True) if not each)
        for (form, _), part, same in zip(self._forms, named, kept, strict=True):
            if not form.is_device:
                yield Backing(amount=0.0, is_device=False, has_admin_access=form.has_admin_access)
            elif part and not part.device:
                # The ID names a partition, and only the reply can say of which device.
                whole = same or (rest[0] if len(rest) == 1 else part)
                yield self._backing(form, [part._replace(device=whole.device, address=whole.address)])
            elif rest and not same:
                is_whole = not form.replicas if part else bool(self._own and self._own.is_passed_through)
                parts = [each._replace(is_exclusive=is_whole and is_one_each) for each in rest]
                yield self._backing(form, parts)._replace(is_nominal=part is not None and parts != [part])
            elif part and (same or not self._is_nominal or self._has_no_choice()):
                yield self._backing(form, [part])
            else:
                is_vague = bool(self._grant and self._grant.is_vague)
                yield Backing(is_share=bool(form.replicas), is_nominal=self._is_nominal, is_vague=is_vague)

    def _has_no_choice(self) -> bool:
        """Whether a nominal ID can be believed: the reply shows no scheduler at work, or there is only one device."""
        is_silent = self._grant is not None and not self._grant.is_vague
        return is_silent or len(self._hardware.offers_by_route.get(self._resource, ())) == 1

    def _backing(self, form: Form, parts: list[Part]) -> Backing:
        is_share = form.is_partition or bool(form.replicas and not parts[0].is_exclusive)
        return Backing(tuple(parts), self._amount(form, parts), is_share)

    def _amount(self, form: Form, parts: list[Part]) -> float | None:
        if any(part.unit or not self._hardware.is_proven(part) for part in parts):
            return None
        if self._own and self._own.limit is not None:
            return self._own.limit * max(1, len(self._handed)) / sum(count for _, count in self._forms) or None
        if parts[0].is_exclusive:
            return 1.0
        offered = [self._hardware.count_ids(self._resource, part.device) for part in parts]
        if not (form.replicas and form.replicas.is_sized and all(offered)):
            return None
        # Volcano gives the cores and the memory that were asked for on each of the GPUs.
        return sum(1 / count for count in offered) / (len(parts) if self._grant is self._own else 1)


def _picks_devices(grant: Grant) -> bool:
    return bool(grant.names or grant.is_vague or any(map(KNOWN_NODE.fullmatch, grant.nodes)))


def _handed(grant: Grant, hardware: Hardware) -> list[Part]:
    """A reply can name one device in several ways, so its device nodes count only if it has nothing better."""
    resolved = hardware.files.nodes
    nodes = (name for node in grant.nodes for name in resolved.get(node) or filter(KNOWN_NODE.fullmatch, [node]))
    of_nodes = sorted(set(map(hardware.part, nodes)))
    parts = {
        hardware.of_form("", form)._replace(is_exclusive=False)
        if (form := form_of("", name)).is_known
        else hardware.part(name)
        for name in grant.names
    }
    if len(of_nodes) == 1:  # The one node beside a MIG device is that of its GPU.
        parts = {each if each.device else of_nodes[0]._replace(unit=each.unit) for each in parts}
    return sorted(parts) or of_nodes


def _agrees(named: Part, handed: Part) -> bool:
    """A partition is handed out by its own name, or by the node of its device."""
    return named.unit == handed.unit if handed.unit else named.device == handed.device
