"""Models topology hints, and the Topology Manager's choice among them.

Kubelet lists every set of nodes that could serve each resource, and ranks every combination of those. Here a resource's
hints are a rule, and sets are tried in the order of their rank, so that the first to pass is kubelet's winner.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import product
from operator import and_
from types import MappingProxyType
from typing import NamedTuple

from podresources_agent.fit.masks import AmountsByMask, Mask, limited, singly, stocked, subsets, union, within
from podresources_agent.model.cpulist import ids_in_mask


class Affinity(NamedTuple):
    # An empty mask means no constraint.
    nodes: Mask = 0
    preferred: bool = False


class Demand(NamedTuple):
    resource: str
    wanted: int
    free: AmountsByMask
    # This many free devices are in no set, because their plugin gave them no node.
    unplaced: int = 0
    # Memory that an init container passes on counts only for the very set that it came from.
    passed_on: AmountsByMask = MappingProxyType({})

    def free_in(self, mask: Mask) -> int:
        return within(mask, self.free) + self.passed_on.get(mask, 0)


@dataclass(frozen=True)
class Hints:
    """Describes the sets of nodes that could serve a request now. Memory has a demand for each type."""

    demands: Sequence[Demand]
    # A hint is either a subset of `nodes`, and then any wider subset is one too, or exactly one of `groups`.
    nodes: Mask
    # This is the fewest nodes that could serve the request on an empty machine. A set of that size is preferred.
    width: int
    # This says why a set is ruled out whatever it has free. It is empty for the others.
    objection: Callable[[Mask], str]
    groups: Sequence[Mask] = ()
    also_prefers: Callable[[Mask], bool] | None = None
    # The results of `serves` are kept, and their number measures the work done.
    tried: dict[Mask, bool] = field(default_factory=dict)

    def serves(self, mask: Mask) -> bool:
        if mask not in self.tried:
            is_hint = bool(mask) and (not mask & ~self.nodes or mask in self.groups)
            has_enough = is_hint and all(each.free_in(mask) >= each.wanted for each in self.demands)
            self.tried[mask] = has_enough and not self.objection(mask)
        return self.tried[mask]

    def prefers(self, mask: Mask) -> bool:
        return self.serves(mask) and (
            mask.bit_count() == self.width or bool(self.also_prefers and self.also_prefers(mask))
        )

    @cached_property
    def useful(self) -> Mask:
        """A set is no better for having any other node."""
        return self.nodes & (union(stocked(each.free) for each in self.demands) or self.nodes & -self.nodes)

    def widest(self, including: Mask) -> list[Mask]:
        """Every hint that includes these nodes is within one of the results, apart from nodes that add nothing."""
        masks = dict.fromkeys([including | self.useful, *self.groups])
        return [mask for mask in masks if mask & including == including and self.serves(mask)]

    def narrowest(self, including: Mask = 0) -> Mask:
        """Returns 0 if no hint includes these nodes."""
        masks = self.widest(including)
        if including | self.useful in masks:
            others = (self.useful if any(each.wanted for each in self.demands) else self.nodes) & ~including
            widths = range(max(0, self.width - including.bit_count()), others.bit_count() + 1)
            tries = limited(including | more for width in widths for more in subsets(others, width))
            masks.append(next(filter(self.serves, tries), masks[0]))
        return min(masks, key=lambda mask: (mask.bit_count(), mask), default=0)


@dataclass(frozen=True, slots=True)
class TopologyManager:
    policy: str
    nodes: Mask
    # The distances are empty unless prefer-closest-numa-nodes is on.
    distances: Mapping[tuple[int, int], int] = field(default_factory=dict)

    def admits(self, affinity: Affinity) -> bool:
        return affinity.preferred or self.policy in ("none", "best-effort")

    def merge(self, hints: Sequence[Hints]) -> Affinity:
        if self.policy == "single-numa-node":
            node = next((mask for mask in singly(self.nodes) if all(each.prefers(mask) for each in hints)), 0)
            # To kubelet, every node is the same as no constraint, even if there is only the one.
            return Affinity(node if hints and node != self.nodes else 0, preferred=bool(node))
        if agreed := self._agreed(hints) if hints else self.nodes:
            return Affinity(agreed, preferred=True)
        return Affinity(self._compromise(hints) if self.policy == "best-effort" else 0)

    def _agreed(self, hints: Sequence[Hints]) -> Mask:
        """Returns the best set that every resource prefers, or 0."""
        fixed = [each for each in hints if not each.also_prefers]
        if len({each.width for each in fixed}) > 1 or not all(each.widest(0) for each in hints):
            return 0
        # Each of the fewest nodes contributes, or else fewer would do.
        nodes = _common(hints) & reduce(and_, (e.useful | union(e.groups) for e in fixed if e.width > 1), self.nodes)
        widths = [fixed[0].width] if fixed else range(hints[0].width, nodes.bit_count() + 1)
        return next((mask for mask in self._ranked(nodes, widths) if all(each.prefers(mask) for each in hints)), 0)

    def _compromise(self, hints: Sequence[Hints]) -> Mask:
        """Intersects one hint of each resource. Prefers the widest request's width, then narrower, then wider."""
        offers = [each for each in hints for _ in each.demands if each.widest(0)]
        if not offers:
            return self.nodes
        nodes, target = _common(offers), max(each.narrowest().bit_count() for each in offers)
        widths = [*range(target, 0, -1), *range(target + 1, nodes.bit_count() + 1)]
        return next((mask for mask in self._ranked(nodes, widths) if _is_overlap(mask, offers)), self.nodes)

    def _ranked(self, nodes: Mask, widths: Iterable[int]) -> Iterator[Mask]:
        by_width = (subsets(nodes, width) for width in widths)
        return limited(
            m for masks in by_width for m in (sorted(masks, key=self._distance) if self.distances else masks)
        )

    def _distance(self, mask: Mask) -> int:
        nodes = ids_in_mask(mask)
        return sum(self.distances[one, other] for one in nodes for other in nodes)


def _common(hints: Sequence[Hints]) -> Mask:
    return reduce(and_, (each.nodes | union(each.groups) for each in hints))


def _is_overlap(mask: Mask, offers: Sequence[Hints]) -> bool:
    """Whether each resource has a hint such that those hints have exactly these nodes in common."""
    if len(offers) == 1:
        return offers[0].serves(mask)

    def shrink(chosen: tuple[Mask, ...], rest: Sequence[Mask]) -> Iterator[bool]:
        """Some resource must do without each node in `rest`. Yields at the end of each way to share those out."""
        if rest:
            for index, offer in enumerate(offers):
                if offer.serves(less := chosen[index] & ~rest[0]):
                    yield from shrink((*chosen[:index], less, *chosen[index + 1 :]), rest[1:])
        yield not rest

    def tries() -> Iterator[bool]:
        for chosen in product(*(offer.widest(mask) for offer in offers)):
            extra = singly(reduce(and_, chosen) & ~mask)
            if all(any(shrink(chosen, [node])) for node in extra):
                yield from shrink(chosen, extra)
            yield False

    return any(limited(tries()))
