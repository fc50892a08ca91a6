"""Which PCIe links lie between a device and its root port, and whether their widths can be believed."""

from collections.abc import Sequence

from podresources_agent.model.pcie import Link, LinkEnd

# No hardware has 32 lanes, although the standard allowed it. Hypervisors use that number to mean "any".
_REAL_WIDTHS = 1, 2, 4, 8, 12, 16


def links_of(ends: Sequence[LinkEnd]) -> list[Link]:
    """`ends` has the root port first and the device last.

    Only root may read which type of port a bridge is. But links alternate with the internal buses of switches, so the
    ends pair up from the top. A device that is left over is plain PCI behind a bridge, and has no link of its own.
    """
    pairs = list(zip(ends[::2], ends[1::2], strict=False))
    if len(ends) % 2 and ends[-1].max_width is not None:
        problem = "the bridges above the device do not form a root port and switches"
        return [Link(upper.address, lower.address, problem=problem) for upper, lower in pairs]
    return [_link(upper, lower, ends[-1]) for upper, lower in pairs]


def _link(upper: LinkEnd, lower: LinkEnd, device: LinkEnd) -> Link:
    widths = [each or 0 for each in (upper.width, lower.width, upper.max_width, lower.max_width)]
    possible = min(widths[2:])
    if lower.is_asleep:
        problem = "the device is suspended to save power"
    elif None in (upper.width, lower.width, upper.max_width, lower.max_width):
        problem = "sysfs does not give the link's width"
    elif upper.is_emulated and not (upper.is_qemus and lower.is_qemus):
        # The port's maximum is not that of the real slot. QEMU's own devices have no real slot, and so are believed.
        problem = "the port is emulated by a hypervisor, so the real slot is unknown"
    elif not set(widths).issubset(_REAL_WIDTHS) or upper.width != lower.width or widths[0] > possible:
        problem = "the two ends report widths that no real link has"
    elif widths[0] < possible and widths[0] in device.idle_widths:
        problem = "the device drops lanes while it is idle"
    else:
        return Link(upper.address, lower.address, widths[0], possible)
    return Link(upper.address, lower.address, problem=problem)
