"""Checked access to JSON that a Go program wrote.

A ValueError names the field at fault but never quotes its value, because pod specs and checkpoints hold secrets.
"""

from typing import TypeVar

T = TypeVar("T")


def expect(value: object, kind: type[T], what: str) -> T:
    """Go writes an empty value as null or leaves it out, so None gives the empty value of `kind`."""
    if value is None:
        return kind()
    if not isinstance(value, kind):
        raise ValueError(f"{what} has an unexpected form")
    return value


def get(parent: object, key: str, kind: type[T]) -> T:
    if isinstance(parent, dict) and isinstance(value := parent.get(key), kind):
        return value
    return expect(expect(parent, dict, f"the parent of {key}").get(key), kind, key)


def require(parent: object, key: str) -> str:
    if not (text := get(parent, key, str)):
        raise ValueError(f"{key} is missing")
    return text


def encodable(text: str) -> str:
    """JSON can spell half of a surrogate pair, which protobuf refuses."""
    return text.encode(errors="replace").decode()


def find(value: object, kind: type[T], *keys: str) -> T:
    """Follows the keys, and never raises: whatever is missing or malformed gives the empty value of `kind`."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, kind) else kind()
