"""Reads what a device plugin handed to a container, from the plugin's reply in kubelet's device checkpoint.

A reply can hold secrets. So only the variables, mounts and CDI names on the vendors' allow-list are looked at, and a
value is kept only if it has the exact form of a hardware name.
"""

import binascii
import re
import zlib
from collections.abc import Iterator

from google.protobuf.message import DecodeError

from podresources_agent.api.kubelet_device_plugin_pb2 import ContainerAllocateResponse
from podresources_agent.hardware.vendors import CDI_ANNOTATION, LIMIT_VARIABLE, NO_DEVICE, PICKERS, Picker
from podresources_agent.model.hardware import Grant
from podresources_agent.model.pci import pci_address

# A path can have the root of a driver's container before it.
_NODE = re.compile(r".*(/dev(?:/\w[\w.:+-]{0,63}){1,3})", re.ASCII)
_PERCENT = re.compile(rb"[0-9]{1,3}")


class PluginReply:
    """Kubelet encodes each reply anew whenever it writes the checkpoint, with its maps in a new order.

    So two replies count as equal if their bytes have the same number and sum, and an equal one is not decoded again.
    That is enough, because kubelet asks a plugin only once for each container and set of IDs.
    """

    def __init__(self, text: str) -> None:
        try:
            self._data: bytes | None = binascii.a2b_base64(text, strict_mode=True)
        except ValueError:
            self._data = None
        self._digest = self._data and (len(self._data), zlib.adler32(self._data) & 0xFFFF)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PluginReply) and self._digest == other._digest

    __hash__ = None  # type: ignore[assignment]

    def take_grant(self, container: str, resource: str) -> Grant:
        """The reply itself is dropped, so that its secrets do not stay in memory."""
        data, self._data = self._data, None
        try:
            if data is not None:
                return _grant(container, resource, ContainerAllocateResponse.FromString(data))
        except DecodeError:
            pass
        return Grant(container, resource, is_vague=True)


def _grant(container: str, resource: str, reply: ContainerAllocateResponse) -> Grant:
    picks = {(row, value) for row, value in _picks(reply) if not NO_DEVICE.fullmatch(value)}
    named = [(row, name) for row, value in picks if (name := _name(row, value))]
    nodes = {match[1] for each in reply.devices if (match := _NODE.fullmatch(each.host_path))}
    limits = [int(each.value) for each in reply.envs if each.key == LIMIT_VARIABLE and _PERCENT.fullmatch(each.value)]
    return Grant(
        container,
        resource,
        names=tuple(sorted({name for _, name in named})),
        nodes=tuple(sorted(nodes)),
        is_vague=len(named) < len(picks),
        is_passed_through=any(row.is_passed_through for row, _ in named),
        limit=min(limits[0], 100) / 100 if limits else None,
    )


def _picks(reply: ContainerAllocateResponse) -> Iterator[tuple[Picker, str]]:
    """Yield each value by which the reply picks a device, with the row that allows it."""
    cdi_names = [each.name for each in reply.cdi_devices]
    cdi_names += [name for each in reply.annotations if CDI_ANNOTATION in each.key for name in _values(each.value)]
    paths = [each.container_path for each in reply.mounts]
    for row in PICKERS:
        for variable in reply.envs:
            if re.fullmatch(row.variable, variable.key):
                yield from ((row, value) for value in _values(variable.value))
        if row.prefix:
            yield from ((row, match[1]) for text in cdi_names + paths if (match := re.fullmatch(row.prefix, text)))


def _values(data: bytes) -> list[str]:
    return [each.strip() for each in data.decode(errors="replace").split(",")]


def _name(row: Picker, value: str) -> str | None:
    if row.is_passed_through:
        return pci_address(value)
    match = re.fullmatch(row.value, value)
    return match and match.expand(row.name)
