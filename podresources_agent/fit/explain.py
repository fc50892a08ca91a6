"""Explains in words why resources cannot be allocated together."""

import math
from collections.abc import Sequence
from itertools import islice

from podresources_agent.fit.hints import Demand, Hints, TopologyManager
from podresources_agent.fit.masks import Mask, stocked, subsets, union
from podresources_agent.fit.spec import is_extended
from podresources_agent.model.cpulist import format_cpu_list, ids_in_mask
from podresources_agent.model.units import format_size_down

_MAX_PLACES = 8
# This is the most sets of one width that eight nodes have.
_MAX_EXAMINED = 70


def misalignment(hints: Sequence[Hints], manager: TopologyManager) -> tuple[str, list[str]]:
    """Returns why no preferred set of nodes has all the resources, and the resources at fault."""
    demands = [(each, demand) for each in hints for demand in each.demands]
    most = [(demand, max(map(demand.free_in, [manager.nodes, *demand.passed_on]))) for _, demand in demands]
    if short := [(demand, free) for demand, free in most if free < demand.wanted]:
        text = "; ".join(shortage(demand.resource, demand.wanted, free, demand.unplaced) for demand, free in short)
        return text, [demand.resource for demand, _ in short]
    width = 1 if manager.policy == "single-numa-node" else max(each.width for each in hints)
    if any(each.width < width and not each.also_prefers for each in hints):
        spans = (f"{amount_of(d.resource, d.wanted)} on {_count_nodes(each.width)}" for each, d in demands)
        text = f"wants {listed(list(spans))}; each must use as few NUMA nodes as it can, and all the same ones"
        return text, [demand.resource for _, demand in demands]
    nodes = manager.nodes
    if nodes.bit_count() > _MAX_PLACES:
        # Most nodes of such a machine are a GPU's memory, and it would not help to read that they have no CPUs.
        nodes = union(stocked(demand.free) for _, demand in demands if _is_counted(demand.resource))
        nodes = nodes if nodes.bit_count() >= width else manager.nodes
    masks = list(islice(subsets(nodes, width), _MAX_EXAMINED))
    return conflict(hints, masks, f" on {_count_nodes(width)}", math.comb(nodes.bit_count(), width))


def conflict(hints: Sequence[Hints], masks: Sequence[Mask], where: str = "", total: int = 0) -> tuple[str, list[str]]:
    """Describes what each set of nodes has and lacks, leaving out resources that every set has."""
    everything = [(each, demand) for each in hints for demand in each.demands]
    culprits = [
        (each, d) for each, d in everything if any(_lack(d, m) or each.objection(m) for m in masks)
    ] or everything
    at_fault = [demand for _, demand in culprits]

    def describe(mask: Mask) -> str:
        has = [f"the {_noun(each.resource, each.wanted)}" for each in at_fault if not _lack(each, mask)]
        lacks = [lack for each in at_fault if (lack := _lack(each, mask))]
        if not lacks and (why := next(filter(None, (each.objection(mask) for each, _ in culprits)), None)):
            return f"{name_nodes(mask)} will not do, since {why}"
        verb = "has" if mask.bit_count() == 1 else "have"
        return f"{name_nodes(mask)} {verb} {' but '.join(listed(part) for part in (has, lacks) if part)}"

    places = [describe(mask) for mask in masks[:_MAX_PLACES]]
    if others := (total or len(masks)) - len(places):
        places.append(f"none of the {others} other sets of NUMA nodes fits either")
    wants = listed([amount_of(each.resource, each.wanted) for each in at_fault])
    return f"wants {wants}{where}: {'; '.join(places)}", [each.resource for each in at_fault]


def shortage(resource: str, wanted: int, free: int, unplaced: int = 0) -> str:
    left, whole = _apart(resource, free, wanted)
    text = f"wants {whole} {_noun(resource, wanted)}, but the whole machine has {left if free else 'none'} free"
    return f"{text}, besides {unplaced} on no known NUMA node" if unplaced else text


def amount_of(resource: str, amount: int) -> str:
    return f"{_number(resource, amount)} {_noun(resource, amount)}"


def name_nodes(mask: Mask) -> str:
    return f"NUMA {format_cpu_list(ids_in_mask(mask))}"


def _lack(demand: Demand, mask: Mask) -> str:
    free, resource = demand.free_in(mask), demand.resource
    if free >= demand.wanted:
        return ""
    if not free:
        return f"no {_noun(resource, 1)}" if _is_counted(resource) else f"no free {resource}"
    return f"{' of the '.join(_apart(resource, free, demand.wanted))} {_noun(resource, demand.wanted)}"


def _apart(resource: str, less: int, more: int) -> tuple[str, str]:
    """Sizes that are close would look alike in Gi, and are rounded away from each other."""
    if _is_counted(resource) or less < more * 9 // 10:
        return _number(resource, less), _number(resource, more)
    return f"{less >> 20}Mi", f"{-(-more >> 20)}Mi"


def _number(resource: str, amount: int) -> str:
    return str(amount) if _is_counted(resource) else format_size_down(amount)


def _is_counted(resource: str) -> bool:
    return resource == "cpu" or is_extended(resource)


def _noun(resource: str, amount: int) -> str:
    return resource if resource != "cpu" else "CPU" if amount == 1 else "CPUs"


def _count_nodes(count: int) -> str:
    return "one NUMA node" if count == 1 else f"{count} NUMA nodes"


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
