"""Whether devices, such as a GPU and a NIC, are below one PCIe root."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from podresources_agent.hardware.survey import Hardware
from podresources_agent.model.details import Alignment, PcieRoot, Placement
from podresources_agent.model.pods import Assignment


def with_pcie_roots(alignment: Alignment, containers: Sequence[Assignment], hardware: Hardware) -> Alignment:
    claims = [claim for container in containers for claim in container.claims]
    devices = {device.key for claim in claims for device in claim.devices if device.backing.is_device}
    if not devices or len(devices) + sum(len(container.devices) for container in containers) < 2:
        return alignment
    by_root: dict[str, set[Placement]] = {}
    for container in containers:
        for root, placement in _roots(container, hardware):
            by_root.setdefault(root, set()).add(placement)
    has_unknown = by_root.pop("", None) is not None or any(c.unnamed_drivers or not c.devices for c in claims)
    is_one: bool | None = None if has_unknown else True
    if len(by_root) > 1:
        is_one = None if any(claim.may_be_split for claim in claims) else False
    roots = tuple(PcieRoot(root, tuple(sorted(by_root[root]))) for root in sorted(by_root))
    return replace(alignment, one_pcie_root=is_one, pcie_roots=roots)


def _roots(container: Assignment, hardware: Hardware) -> Iterator[tuple[str, Placement]]:
    for device in (device for claim in container.claims for device in claim.devices if device.backing.is_device):
        traits = device.traits
        yield traits.pcie_root, Placement(container.name, device.driver, (device.key.id,), traits.numa_nodes)
    for group in container.devices.groups:
        for root in {hardware.place(part).pcie_root for part in group.backing.parts} or {""}:
            yield root, Placement(container.name, group.resource_name, group.ids if root else (), group.numa_nodes)
