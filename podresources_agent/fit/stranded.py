"""Finds the devices that are free, and yet of no use to a pod."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from podresources_agent.fit.hints import Hints
from podresources_agent.fit.managers import Managers
from podresources_agent.fit.masks import Mask
from podresources_agent.fit.needs import pod_need
from podresources_agent.fit.plans import Plan, Regime


class Stranded(NamedTuple):
    resource: str
    size: int
    nodes: Mask
    short_resources: Sequence[str]


def stranded_devices(
    state: Managers, plan: Plan, regime: Regime, conflicting: Collection[str], short_in_total: Collection[str]
) -> list[Stranded]:
    """No more copies fit in this state, for want of the `conflicting` resources or those `short_in_total`."""
    found = []
    for manager in state.devices:
        if not (users := [need for need in plan.needs if need.devices.get(manager.resource)]):
            continue
        hints = state.hints(pod_need(plan.needs if regime.is_by_pod else users)) if regime.is_strict else []
        for lot in manager.free:
            # A rejection names what is lacking on any NUMA node, which is more than what these devices lack.
            lacking = [name for name in conflicting if not _has_enough(hints, name, lot.where)]
            names = lacking or short_in_total or conflicting
            found.append(Stranded(manager.resource, lot.size, lot.where, sorted(names)))
    return found


def _has_enough(hints: Sequence[Hints], resource: str, nodes: Mask) -> bool:
    demands = ((each, demand) for each in hints for demand in each.demands if demand.resource == resource)
    return any(demand.free_in(nodes) >= demand.wanted and not each.objection(nodes) for each, demand in demands)
