"""Works out what must at least be freed before more copies of a pod can be admitted.

These conditions are necessary, and not sufficient. They only steer the search, and the model judges what it finds.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

from podresources_agent.fit.hints import Hints
from podresources_agent.fit.managers import Managers
from podresources_agent.fit.masks import Mask, singly, subsets, union
from podresources_agent.fit.needs import Need, pod_need
from podresources_agent.fit.plans import Plan, Regime
from podresources_agent.fit.shares import Share
from podresources_agent.fit.spec import Role, is_extended
from podresources_agent.fit.totals import Requests
from podresources_agent.fit.work import Allowance

# On more NUMA nodes than this, a request that spans them has too many places to list.
_MOST_NODES = 8


class Tally(Enum):
    # These are the total requests for a resource.
    REQUESTS = auto()
    # This is what a manager has free of a resource, on some NUMA nodes or, without any, on the whole machine.
    FREE = auto()
    # This counts the pods with memory on some NUMA nodes. Those nodes stay in their group until the last has left.
    GROUP = auto()


class Supply(NamedTuple):
    tally: Tally
    resource: str = ""
    nodes: Mask = 0


# This stands for whatever the managers hold.
ANYTHING = Supply(Tally.FREE)


class Residents:
    """The pods of a node, by their numbers in these lists. The managers are asked for the `managed` resources."""

    def __init__(self, requests: Sequence[Requests], shares: Sequence[Share], managed: Collection[str]) -> None:
        self._requests = requests
        self._held = [
            (pod, name, where, size)
            for pod, share in enumerate(shares)
            for (name, where), size in sorted(share.amounts.items())
            if name in managed
        ]
        self._gains: dict[Supply, dict[int, int]] = {}

    def gains(self, supply: Supply) -> dict[int, int]:
        """The most that each pod adds to a supply by leaving. The largest come first."""
        if supply not in self._gains:
            tally, resource, nodes = supply
            near = [each for each in self._held if each[2] & nodes] if nodes else self._held
            if tally is Tally.REQUESTS:
                gains = Counter({pod: each.get(resource, 0) for pod, each in enumerate(self._requests)})
            elif tally is Tally.GROUP:
                gains = Counter({pod for pod, name, _, _ in near if name != "cpu" and not is_extended(name)})
            else:
                gains = Counter()
                for pod, name, _, size in near:
                    gains[pod] += size if name == resource else not resource
            self._gains[supply] = dict((+gains).most_common())
        return self._gains[supply]

    def twins(self, scarce: Sequence[str]) -> dict[int, frozenset[int]]:
        """Maps each pod to those that hold alike, and request as much of the `scarce` resources."""
        kinds: list[tuple[object, ...]] = [tuple(each.get(name, 0) for name in scarce) for each in self._requests]
        for pod, *held in self._held:
            kinds[pod] += tuple(held)
        members: dict[object, frozenset[int]] = {}
        for pod, kind in enumerate(kinds):
            members[kind] = members.get(kind, frozenset()) | {pod}
        return {pod: members[kind] for pod, kind in enumerate(kinds)}


# This says how much is missing of each supply. For a GROUP, any amount stands for all of its pods.
Shortfall = dict[Supply, int]
# These are the pods to admit, each with its number of copies.
Batch = Sequence[tuple[Plan, int]]


def in_requests(requests: Requests, left: Requests, copies: int) -> Shortfall:
    missing = {name: copies * amount - left[name] for name, amount in requests.items() if name in left}
    return {Supply(Tally.REQUESTS, name): amount for name, amount in missing.items() if amount > 0}


def on_machine(state: Managers, batch: Batch) -> Shortfall:
    missing = Counter[str]()
    for plan, count in batch:
        missing.update({name: count * amount for name, amount in _amounts(_whole(plan)).items()})
    missing.subtract(state.free())
    return {Supply(Tally.FREE, name): amount for name, amount in missing.items() if amount > 0}


def on_numa_nodes(
    state: Managers, batch: Batch, regime: Regime, nodes: Mask, allowance: Allowance
) -> list[Shortfall] | None:
    """If what is aligned as one has too few places, returns each way to gain a place. Otherwise returns None."""
    units = [(unit, count) for plan, count in batch for unit in ([_whole(plan)] if regime.is_by_pod else plan.needs)]
    for unit, copies in units:
        # Under the other policies, only memory has to come from certain nodes.
        hints = state.hints(replace(unit, memory={})) if regime.is_strict else []
        memory = [state.memory.hints_for(unit.memory)] if state.memory and unit.memory else []
        if not (hints := hints + memory) or any(each.also_prefers for each in hints):
            continue
        widths = {each.width for each in hints} if regime.is_strict else set(range(1, nodes.bit_count() + 1))
        # Each resource must use as few NUMA nodes as it could on an empty machine, and all must use the same ones.
        if regime.is_strict and len(widths | ({1} if regime.policy == "single-numa-node" else set())) > 1:
            return []
        if max(widths) > 1 and nodes.bit_count() > _MOST_NODES:
            continue
        # Whatever is at least as large takes a place too, unless it is an init container's and can be reused.
        larger = sum(n for each, n in units if each.role is not Role.INIT and _covers(each, unit))
        groups = state.memory.groups if state.memory and memory else {}
        masks = [mask for width in sorted(widths) for mask in subsets(nodes, width)]
        allowance.spend(len(masks) // 4)
        places = [_places(hints, mask, groups if regime.is_strict or mask.bit_count() > 1 else {}) for mask in masks]
        if sum(count for count, _ in places) < max(copies, larger):
            return [shortfall for _, shortfall in places]
    return None


def _places(hints: Sequence[Hints], mask: Mask, groups: Mapping[Mask, Mask]) -> tuple[int, Shortfall]:
    """Returns how many times these nodes have what is wanted, and what they lack to have it once more."""
    demands = [demand for each in hints for demand in each.demands if demand.wanted]
    taken = union(node for node in singly(mask) if groups.get(node, mask) != mask)
    count = 0 if taken else min((each.free_in(mask) // each.wanted for each in demands), default=1 << 30)
    missing = {
        Supply(Tally.FREE, each.resource, mask): (count + 1) * each.wanted - each.free_in(mask) for each in demands
    }
    return count, missing | ({Supply(Tally.GROUP, nodes=taken): 1} if taken else {})


def _whole(plan: Plan) -> Need:
    whole = pod_need(plan.needs)
    return replace(plan.budget, devices=whole.devices) if plan.budget else whole


def _amounts(need: Need) -> dict[str, int]:
    return {"cpu": need.cpus, **need.memory, **need.devices}


def _covers(larger: Need, smaller: Need) -> bool:
    return all(_amounts(larger).get(name, 0) >= amount for name, amount in _amounts(smaller).items())
