"""Models the device manager for one resource. Kubelet or the plugin picks freely among equally good devices."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

from podresources_agent.fit.errors import RejectionError
from podresources_agent.fit.explain import name_nodes, shortage
from podresources_agent.fit.hints import Affinity, Demand, Hints
from podresources_agent.fit.masks import AmountsByMask, Mask, fewest, mask_of, union
from podresources_agent.fit.needs import Need
from podresources_agent.fit.prediction import NumaRange, ResourceFit
from podresources_agent.fit.spec import Role
from podresources_agent.model.cpulist import ids_in_mask
from podresources_agent.model.devices import DeviceGroup
from podresources_agent.model.rejections import ALLOCATION_ERROR


class Lot(NamedTuple):
    """A lot is any `size` devices out of a stock, which counts the devices of each locality. Mask 0 is unknown."""

    stock: tuple[tuple[Mask, int], ...]
    size: int

    @property
    def where(self) -> Mask:
        return union(where for where, _ in self.stock)


Lots = tuple[Lot, ...]


def locality(group: DeviceGroup) -> Mask:
    """Kubelet knows only what the plugin reports, and not what the agent has looked up."""
    return 0 if group.looked_up else mask_of(group.numa_nodes)


def lots_of(counts: AmountsByMask) -> Lots:
    return tuple(Lot(((where, count),), count) for where, count in sorted(counts.items()))


@dataclass(frozen=True, slots=True)
class DeviceManager:
    resource: str
    # Hints cover these nodes. There are none if the plugin reports no topology.
    hinted: Mask
    # These are all the devices that kubelet knows, healthy or not.
    known: Lots
    free: Lots
    any_healthy: bool
    # The pod's init containers hold these, and no sidecar or app container has reused them yet.
    reusable: Lots = ()

    def hints(self, need: Need) -> list[Hints]:
        if self.resource not in need.devices or not self.hinted:
            return []
        wanted, free = need.devices[self.resource], _by_locality(self.free + self.reusable)
        demand = Demand(self.resource, wanted, free, unplaced=free.get(0, 0))
        return [Hints([demand], self.hinted, self.width(wanted), self._objection)]

    def _objection(self, mask: Mask) -> str:
        if others := mask & ~self.hinted:
            return f"no {self.resource} is on {name_nodes(others)}"
        if any(lot.where and not lot.where & mask for lot in self.reusable):
            return f"it must take over an init container's {self.resource}"
        return ""

    def width(self, wanted: int) -> int:
        return fewest(self.hinted, [(wanted, _by_locality(self.known))])

    def released(self, amounts: Mapping[tuple[str, Mask], int]) -> "DeviceManager":
        free = Counter({where: count for (name, where), count in amounts.items() if name == self.resource})
        return replace(self, free=lots_of(free + Counter(_by_locality(self.free))))

    def allocate(
        self, need: Need, affinity: Affinity, *, branch: bool
    ) -> Iterator[tuple["DeviceManager", list[ResourceFit]]]:
        """Yields every possible outcome if `branch` is set, and otherwise one summary, which cannot give hints."""
        wanted = need.devices.get(self.resource)
        if wanted is not None and not self.any_healthy:
            # Devices that we have never seen may have a topology, and then the Topology Manager refuses first.
            reason = ALLOCATION_ERROR if self.known else ""
            fault = f"has a limit on {self.resource}, of which none is healthy"
            raise RejectionError(reason, fault, self.resource, is_inherent=True)
        if not wanted:
            yield self, []
            return
        if wanted > (usable := _size(self.free + self.reusable)):
            raise RejectionError(ALLOCATION_ERROR, shortage(self.resource, wanted, usable), self.resource)

        near = tuple(lot for lot in self.free if lot.where & affinity.nodes)
        far = tuple(lot for lot in self.free if lot not in near)
        # Each tier is emptied before the next is touched, so there is a choice in just one of them.
        tiers = [self.reusable, near, far]
        last = next(index for index in range(len(tiers)) if _size(chain(*tiers[: index + 1])) >= wanted)
        emptied = tuple(chain(*tiers[:last]))
        missing = wanted - _size(emptied)
        # Summing up the choices forgets how few were left on each node, which may force some nodes on it.
        forced = _nodes(tiers[last], missing, affinity.nodes).certain
        for chosen, rest in (_choices if branch else _any_choice)(tiers[last], missing):
            taken = _tidy(emptied + chosen)
            reusable, *free = [
                rest if index == last else tier if index > last else () for index, tier in enumerate(tiers)
            ]
            reusable += taken if need.role is Role.INIT else ()
            nodes = _nodes(taken, wanted, affinity.nodes).both(NumaRange(forced, forced))
            yield (
                replace(self, free=_tidy(chain(*free)), reusable=_tidy(reusable)),
                [ResourceFit(self.resource, wanted, nodes)],
            )


def _nodes(lots: Lots, size: int, affinity: Mask) -> NumaRange:
    """Returns the nodes of any `size` of these devices. One on several nodes counts as on its container's nodes."""
    stocks = [(lot.size, [(where & affinity or where, count) for where, count in lot.stock]) for lot in lots]
    possible = union(where for _, stock in stocks for where, _ in stock)

    def most_elsewhere(node: int) -> int:
        return sum(min(limit, sum(n for where, n in stock if not where >> node & 1)) for limit, stock in stocks)

    return NumaRange(mask_of(node for node in ids_in_mask(possible) if size > most_elsewhere(node)), possible)


def _choices(lots: Sequence[Lot], size: int) -> Iterator[tuple[Lots, Lots]]:
    """Yields every way to take `size` devices, as what is taken and what is left."""
    if not lots:
        yield (), ()
        return
    first, *rest = lots
    for share in range(max(0, size - _size(rest)), min(size, first.size) + 1):
        for taken, left in _choices(rest, size - share):
            yield (Lot(first.stock, share), *taken), (Lot(first.stock, first.size - share), *left)


def _any_choice(lots: Sequence[Lot], size: int) -> Iterator[tuple[Lots, Lots]]:
    stock = tuple(sorted({entry for lot in lots for entry in lot.stock}))
    yield (Lot(stock, size),), (Lot(stock, _size(lots) - size),)


def _tidy(lots: Iterable[Lot]) -> Lots:
    """Gives equal contents one form, so that branches which end alike are followed only once."""
    sizes: Counter[tuple[tuple[Mask, int], ...]] = Counter()
    for lot in lots:
        sizes[lot.stock] += lot.size
    return tuple(Lot(stock, size) for stock, size in sorted(sizes.items()) if size)


def _size(lots: Iterable[Lot]) -> int:
    return sum(lot.size for lot in lots)


def _by_locality(lots: Lots) -> dict[Mask, int]:
    return {lot.where: lot.size for lot in _tidy(lots)}
