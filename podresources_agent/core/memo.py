"""Keeps the work of a read proportional to the pods that changed."""

from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

from podresources_agent.core.model import PodName

T = TypeVar("T")


class Memo(Generic[T]):
    """Calls a pure function for each pod, unless its arguments equal those of the last round."""

    def __init__(self, function: Callable[..., T]) -> None:
        self._function = function
        self._arguments: Mapping[PodName, tuple[Any, ...]] = {}
        self._results: dict[PodName, T] = {}

    def __call__(self, arguments: Mapping[PodName, tuple[Any, ...]]) -> dict[PodName, T]:
        self._results = {
            name: self._results[name] if self._arguments.get(name) == each else self._function(*each)
            for name, each in arguments.items()
        }
        self._arguments = arguments
        return self._results
