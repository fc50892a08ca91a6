"""PCI addresses, as people and drivers spell them."""

import re

# A PCI domain has 32 bits. Intel VMD's begin at 10000, and nvidia-smi prints all eight digits.
_ADDRESS = re.compile(r"(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}:[01][0-9a-f]\.[0-7])", re.ASCII | re.IGNORECASE)
# A DRA device's name is a DNS label, so drivers spell an address with dashes. Intel's add the device's model.
_IN_NAME = re.compile(r"(?:[a-z0-9]+-)*?([0-9a-f]{4,8})-([0-9a-f]{2})-([01][0-9a-f])-([0-7])(?:-0x[0-9a-f]{4})?")


def pci_address(text: str) -> str | None:
    """The kernel's spelling of the text, if it is a PCI address."""
    match = _ADDRESS.fullmatch(text)
    return match and f"{int(match[1] or '0', 16):04x}:{match[2].lower()}"


def address_in_name(name: str) -> str | None:
    """The PCI address that a DRA device's name spells, if it does."""
    match = _IN_NAME.fullmatch(name)
    return match and pci_address("{}:{}:{}.{}".format(*match.groups()))
