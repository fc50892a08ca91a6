"""Finds a DRA device's locality and identity among its attributes."""

import re
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from podresources_agent.model.cpulist import MAX_ID
from podresources_agent.model.dra import Traits
from podresources_agent.model.json_fields import find
from podresources_agent.model.pci import pci_address

_STANDARD = {
    "numa_nodes": "resource.kubernetes.io/numaNode",
    "pci_address": "resource.kubernetes.io/pciBusID",
    "pcie_root": "resource.kubernetes.io/pcieRoot",
}
# Other drivers publish DraNet's attributes too, so that a claim can match their devices with its NICs.
_WELL_KNOWN = (
    ("numa_nodes", "dra.net/numaNode"),
    ("numa_nodes", "dra.cpu/numaNodeID"),
    ("numa_nodes", "gpu.amd.com/numaNode"),
    ("pci_address", "dra.net/pciAddress"),
    ("pci_address", "gpu.nvidia.com/pcieBusID"),
    ("pci_address", "sriovnetwork.k8snetworkplumbingwg.io/pciAddress"),
    ("pci_address", "gpu.amd.com/pciAddr"),
    ("pci_address", "gpu.amd.com/parentPciAddr"),
    ("pci_address", "gpu.intel.com/pciAddress"),
    ("parent_uuid", "gpu.nvidia.com/parentUUID"),
)
_PCIE_ROOT = re.compile(r"pci[0-9a-f]{4,8}:[0-9a-f]{2}")


class AttributeMap:
    """`configured` pairs a field of Traits with an attribute's qualified name."""

    def __init__(self, configured: Iterable[tuple[str, str]]) -> None:
        self._candidates = (*_STANDARD.items(), *configured, *_WELL_KNOWN)
        # Devices of one driver have the same sources, and share one copy of them.
        self._sources: dict[object, tuple[tuple[str, str], ...]] = {}

    def traits(self, driver: str, attributes: Mapping[str, object]) -> Traits:
        """An attribute of the wrong type or form counts as missing."""
        qualified = {name if "/" in name else f"{driver}/{name}": value for name, value in attributes.items()}
        values: dict[str, Any] = {}
        sources = []
        # NVIDIA's driver, like many others, calls a device's UUID just that.
        for field, name in (*self._candidates, ("uuid", f"{driver}/uuid")):
            if field not in values and name in qualified and (value := _PARSERS[field](qualified[name])):
                values[field] = value
                sources.append((field, name))
        found = tuple(sorted(sources))
        return Traits(**values, sources=self._sources.setdefault(found, found))


def _numa_nodes(attribute: object) -> tuple[int, ...]:
    """In a list, the device's own node comes first, and the others are merely near it. Negative means unknown."""
    if not isinstance(attribute, dict):
        return ()
    node = next(iter(find(attribute, list, "ints")), attribute.get("int", attribute.get("string")))
    text = str(node) if isinstance(node, int | str) else ""
    return (int(text),) if re.fullmatch(r"[0-9]{1,9}", text) and int(text) <= MAX_ID else ()


def _text(attribute: object) -> str:
    texts = find(attribute, list, "strings")
    text = texts[0] if len(texts) == 1 else find(attribute, str, "string")
    return text if isinstance(text, str) and text.isprintable() else ""


def _pcie_root(attribute: object) -> str:
    return sys.intern(root) if _PCIE_ROOT.fullmatch(root := _text(attribute).lower()) else ""


_PARSERS: dict[str, Callable[[object], object]] = {
    "numa_nodes": _numa_nodes,
    "pci_address": lambda attribute: pci_address(_text(attribute)),
    "pcie_root": _pcie_root,
    "uuid": _text,
    "parent_uuid": _text,
}
