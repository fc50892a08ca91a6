"""Works with sets of NUMA nodes. Nothing here lists every set, because 34 nodes have 17 billion."""

from collections.abc import Iterable, Iterator, Mapping
from functools import reduce
from itertools import accumulate
from operator import or_
from typing import TypeVar

from podresources_agent.fit.errors import SearchTooLargeError
from podresources_agent.model.cpulist import ids_in_mask

T = TypeVar("T")

# A mask is a set of NUMA nodes, with one bit for each. Kubelet breaks ties by this number.
Mask = int
# This says how much of a resource has each locality, which can be several nodes, or 0 if it is unknown.
AmountsByMask = Mapping[Mask, int]

# The daemon does nothing else during one search, so a search must end within a few milliseconds.
_MAX_TRIES = 2000


def mask_of(nodes: Iterable[int]) -> Mask:
    return sum(1 << node for node in set(nodes))


def union(masks: Iterable[Mask]) -> Mask:
    return reduce(or_, masks, 0)


def singly(mask: Mask) -> list[Mask]:
    return [1 << node for node in ids_in_mask(mask)]


def subsets(nodes: Mask, width: int) -> Iterator[Mask]:
    """Yields the subsets that have `width` nodes, the lowest mask first."""
    bits = singly(nodes)

    def among_first(count: int, width: int) -> Iterator[Mask]:
        if not width:
            yield 0
            return
        for highest in range(width - 1, count):
            for rest in among_first(highest, width - 1):
                yield bits[highest] | rest

    return limited(among_first(len(bits), width))


def limited(tries: Iterable[T]) -> Iterator[T]:
    for count, each in enumerate(tries):
        if count == _MAX_TRIES:
            raise SearchTooLargeError
        yield each


def within(mask: Mask, amounts: AmountsByMask) -> int:
    return sum([amount for where, amount in amounts.items() if where & mask])


def stocked(amounts: AmountsByMask) -> Mask:
    return union(where for where, amount in amounts.items() if amount)


def fewest(nodes: Mask, demands: Iterable[tuple[int, AmountsByMask]]) -> int:
    """Returns how few of the nodes can have each wanted amount. If no set can, kubelet counts all the nodes."""
    demands = list(demands)
    if any(within(nodes, amounts) < wanted for wanted, amounts in demands):
        return nodes.bit_count()
    useful = nodes & union(stocked(amounts) for _, amounts in demands)
    least = 1
    for wanted, amounts in demands:
        largest_first = sorted((within(node, amounts) for node in singly(useful)), reverse=True)
        least = max(least, 1 + sum(total < wanted for total in accumulate(largest_first)))
    # That many suffice, unless the resources are on different nodes or a device is on several.
    if len(demands) == 1 and all(where.bit_count() < 2 for where in demands[0][1]):
        return least
    for width in range(least, useful.bit_count()):
        if any(all(within(mask, each) >= wanted for wanted, each in demands) for mask in subsets(useful, width)):
            return width
    return max(least, useful.bit_count())
