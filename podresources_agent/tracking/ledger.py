"""An index from things to those who have them, such as from each CPU and device to its pods."""

from collections.abc import Iterable
from typing import Generic, TypeVar

H = TypeVar("H")
T = TypeVar("T")


class Ledger(Generic[H, T]):
    def __init__(self) -> None:
        self._items: dict[H, frozenset[T]] = {}
        self.by_item: dict[T, tuple[H, ...]] = {}
        # Each of these items has more than one holder.
        self.contested: set[T] = set()

    def put(self, holder: H, items: frozenset[T]) -> None:
        old, holders, alone = self._items.pop(holder, frozenset()), self.by_item, (holder,)
        if items:
            self._items[holder] = items
        if items is old:
            return
        for item in old - items:
            if item not in self.contested:
                del holders[item]
                continue
            holders[item] = tuple(other for other in holders[item] if other != holder)
            if len(holders[item]) == 1:
                self.contested.remove(item)
        gained = items - old if old else items
        shared = {item: holders[item] + alone for item in filter(holders.__contains__, gained)}
        holders.update(dict.fromkeys(gained, alone) | shared)
        self.contested.update(shared)

    def holders(self, items: Iterable[T]) -> set[H]:
        return set[H]().union(*set(filter(None, map(self.by_item.get, items))))
