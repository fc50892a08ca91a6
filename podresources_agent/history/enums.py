"""Reads the enums of stored messages, which a later release may have written."""

from enum import Enum
from typing import Any, TypeVar

E = TypeVar("E", bound=Enum)


def member(stored: Any, number: int, unknown: E) -> E:
    """Return the model's member that has the same name as `number` has in the protobuf enum `stored`."""
    return type(unknown)[stored.Name(number)] if number in stored.values() else unknown
