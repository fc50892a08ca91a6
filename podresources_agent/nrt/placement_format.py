"""The attributes in which the scheduler expects each container's zone: the format npv0v001 of numaplacement.

No names are written. Both sides sort the containers by a hash of their names, and each zone's vector has the positions
of its containers in that order. One zone has no vector, and gets all the containers that are left.
"""

from collections.abc import Collection, Mapping
from itertools import pairwise
from typing import NamedTuple

from xxhash import xxh64_intdigest

METADATA = "topology.node.k8s.io/numaplacement-metadata"
VECTOR = "topology.node.k8s.io/numaplacement-vector"

# The digits of LEB89 are the visible ASCII characters that Go does not escape in JSON. The first 64 end a number.
_DIGITS = [each for each in map(chr, range(ord("!"), ord("~") + 1)) if each not in '"&<>\\']
_LAST_DIGITS, _LEADING_DIGITS = _DIGITS[:64], _DIGITS[64:]


class ContainerName(NamedTuple):
    namespace: str
    pod: str
    container: str


class Encoded(NamedTuple):
    metadata: str
    vectors: Mapping[int, str]


def encode(zone_of: Mapping[ContainerName, int | None], zones: Collection[int]) -> Encoded:
    """The format cannot say "in no zone". Such containers get a number after the last zone's, which frees nothing."""
    nowhere = max(zones) + 1
    positions: dict[int, list[int]] = {}
    for position, name in enumerate(sorted(zone_of, key=_hash)):
        zone = zone_of[name]
        positions.setdefault(zone if zone is not None and zone in zones else nowhere, []).append(position)
    if nowhere in positions:
        count, implied = nowhere + 1, nowhere  # Only a real zone can carry a vector.
    else:
        count, implied = nowhere, max(sorted(positions), key=lambda zone: len(positions[zone]), default=0)
    return Encoded(
        f"npv0v001::ve=leb89::cc={len(zone_of)}::nn={count}::bn={implied}",
        {zone: _vector(each) for zone, each in positions.items() if zone != implied},
    )


def _hash(name: ContainerName) -> int:
    return xxh64_intdigest("\0".join(name).encode())


def _vector(positions: list[int]) -> str:
    return "".join(_leb89(position - previous) for previous, position in pairwise([0, *positions]))


def _leb89(number: int) -> str:
    rest, last = divmod(number, len(_LAST_DIGITS))
    return (_leading(rest - 1) if rest else "") + _LAST_DIGITS[last]


def _leading(number: int) -> str:
    rest, digit = divmod(number, len(_LEADING_DIGITS))
    return (_leading(rest) if rest else "") + _LEADING_DIGITS[digit]
