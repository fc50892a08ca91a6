"""The hardware behind each DRA device that a claim holds, and how much of it the claim has."""

from collections import Counter
from collections.abc import Sequence
from re import fullmatch

from podresources_agent.hardware.survey import Hardware
from podresources_agent.hardware.vendors import DRIVERS, OTHER_DRIVER
from podresources_agent.model.dra import DraKey, SliceDevice
from podresources_agent.model.hardware import Backing
from podresources_agent.model.resource_claims import Allocated


def back_claim_device(
    key: DraKey, results: Sequence[Allocated], hardware: Hardware, *, has_share_id: bool, has_admin_access: bool
) -> Backing:
    """`results` are what the ResourceClaim says of this device. There are none if it is unknown."""
    row, device, part = DRIVERS.get(key.driver, OTHER_DRIVER), hardware.slices.get(key), hardware.of_claim(key)
    if has_admin_access:
        return Backing((part._replace(is_exclusive=False),), 0.0, is_device=row.is_device, has_admin_access=True)
    is_share = has_share_id or bool(device and device.allows_sharing)
    consumed = sum((Counter(dict(each.consumed)) for each in results), Counter[str]())
    amount: float | None = None
    if row.cpu_capacity:
        amount = consumed[row.cpu_capacity] / 1000 or (1.0 if fullmatch(row.one_cpu, key.name) else None)
    elif not row.is_device:
        amount = 0.0
    elif device and part.device and (device.traits.uuid or hardware.is_proven(part)):
        size = _partition_size(device, row.size_counter) if part.unit else 1.0
        # Where a share consumes several capacities, the one that it has the most of is its size.
        share = max((consumed[name] / total for name, total in device.capacity if total), default=0)
        amount = size * (share if is_share else 1) or None
    return Backing((part._replace(is_exclusive=part.is_exclusive and not is_share),), amount, is_share, row.is_device)


def _partition_size(device: SliceDevice, size_counter: str) -> float:
    """Return 0 if it is unknown. Unless the vendor's row names one counter, all counters must agree."""
    sizes = {fraction for name, fraction in device.fractions if size_counter in ("", name)}
    return sizes.pop() if len(sizes) == 1 else 0
