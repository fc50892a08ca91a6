"""Parses the values of settings. Each parser takes text, and raises a ValueError that says what it expected."""

import ipaddress
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from podresources_agent.model.booleans import parse_bool
from podresources_agent.model.quantity import parse_bytes

# This is not in the schema, so that clients need not import all of that.
DEFAULT_SOCKET = "/run/podresources-agent/kubelet.sock"

_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86400.0}
_NUMBER = r"[0-9]{1,9}(?:\.[0-9]+)?"
_DURATION_PART = re.compile(rf"({_NUMBER})(ms|s|m|h|d)")


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def duration(text: str) -> float:
    """Returns seconds, given Go's notation, with d for days, or a bare number."""
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if not text or _DURATION_PART.sub("", text):
        raise ValueError("expected a duration such as 500ms, 5s or 1m30s")
    return sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in _DURATION_PART.findall(text))


def positive_duration(text: str) -> float:
    if (seconds := duration(text)) < 0.001:
        raise ValueError("expected a duration of at least 1ms")
    return seconds


def positive_integer(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text) or int(text) < 1:
        raise ValueError("expected a whole number from 1 to 999999999")
    return int(text)


def state_size(text: str) -> int:
    if (limit := size(text)) < 256 << 10:
        raise ValueError("expected a size of at least 256Ki")
    return limit


def size(text: str) -> int:
    with suppress(ValueError):
        if (size_bytes := parse_bytes(text)) >= 1024:
            return size_bytes
    raise ValueError("expected a size of at least 1Ki, such as 16Mi")


def boolean(text: str) -> bool:
    """Accepts Go's spellings and YAML's, in any case."""
    word = text.lower()
    if (value := parse_bool({"yes": "1", "on": "1", "no": "0", "off": "0"}.get(word, word))) is None:
        raise ValueError("expected true or false")
    return value


def one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        for choice in choices:
            if text.lower() == choice.lower():
                return choice
        raise ValueError(f"expected {', '.join(choices[:-1])} or {choices[-1]}")

    return parse


def options(text: str) -> tuple[tuple[str, str], ...]:
    pairs = [re.fullmatch(r"\s*([\w.-]+)\s*=\s*([\w.-]+)\s*", pair, re.ASCII) for pair in text.split(",")]
    if not all(pairs):
        raise ValueError("expected NAME=VALUE pairs with commas between them")
    return tuple(sorted({pair[1]: pair[2] for pair in pairs if pair}.items()))


def name(text: str) -> str:
    if not re.fullmatch(r"[\w.-]+", text, re.ASCII):
        raise ValueError("expected a name of letters, digits, dots and dashes")
    return text


def patterns(text: str) -> tuple[str, ...]:
    names = tuple(part.strip() for part in text.split(","))
    if not all(re.fullmatch(r"[\w./*-]+", each, re.ASCII) for each in names):
        raise ValueError("expected label names with commas between them, such as app,example.com/*")
    return names


def source_patterns(text: str) -> tuple[str, ...]:
    names = tuple(part.strip() for part in text.split(","))
    if not all(re.fullmatch(r"[a-z_*-]+", each) for each in names):
        raise ValueError("expected source names with commas between them, such as pod-logs,*_state")
    return names


def claim_patterns(text: str) -> tuple[str, ...]:
    names = tuple(part.strip() for part in text.split(","))
    if not all(re.fullmatch(r"[a-z0-9*-]+/[a-z0-9.*-]+", each) for each in names):
        raise ValueError("expected NAMESPACE/NAME patterns with commas between them, such as monitoring/*")
    return names


def attributes(text: str) -> tuple[tuple[str, str], ...]:
    """Pairs a field of a DRA device with the qualified name of an attribute."""
    pairs = [re.fullmatch(r"\s*(\w+)\s*=\s*([a-z0-9.-]+/\w+)\s*", pair, re.ASCII) for pair in text.split(",")]
    if not all(pairs):
        raise ValueError("expected FIELD=DOMAIN/NAME pairs with commas between them, such as uuid=example.com/serial")
    field = one_of("numa_nodes", "pci_address", "pcie_root", "uuid", "parent_uuid")
    return tuple((field(pair[1]), pair[2]) for pair in pairs if pair)


def path(text: str) -> Path:
    if not text or not text.isprintable():
        raise ValueError("expected a path")
    return Path(text).absolute()


def socket_path(text: str) -> Path:
    """Accepts a path, or an address as gRPC clients spell it."""
    return path(re.sub(r"^unix:(//)?", "", text))


def file_mode(text: str) -> int:
    if not (match := re.fullmatch(r"(?:0o?)?([0-7]{3})", text)):
        raise ValueError("expected an octal mode such as 0660")
    return int(match[1], 8)


def group(text: str) -> int:
    if re.fullmatch(r"[0-9]{1,10}", text) and int(text) < 2**32 - 1:
        return int(text)
    import grp  # Clients import this module, and Windows has no grp.

    try:
        return grp.getgrnam(text).gr_gid
    except (KeyError, ValueError):
        raise ValueError("expected the name of an existing group, or a number") from None


def address(text: str) -> Address | None:
    if not text:
        return None
    match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]*)):([0-9]{1,5})", text, re.ASCII)
    if not match or int(match[3]) > 65535:
        raise ValueError("expected HOST:PORT, such as 127.0.0.1:9480 or :9480")
    return Address(match[1] or match[2], int(match[3]))


def loopback_address(text: str) -> Address:
    """A name is refused even if it is localhost, because it could resolve to anything."""
    with suppress(ValueError):
        if (found := address(text)) and ipaddress.ip_address(found.host).is_loopback:
            return found
    raise ValueError("expected a loopback address such as 127.0.0.1:9482, because this port has no authentication")


def remote_address(text: str) -> Address:
    with suppress(ValueError):
        if (found := address(text)) and found.host and found.port:
            return found
    raise ValueError("expected HOST:PORT, such as 10.0.0.7:10250")
