"""This node's ResourceSlices, as the API server reports them."""

import asyncio
from collections.abc import Callable

from podresources_agent.logs import Problems, Source
from podresources_agent.model.dra import Inventory, Pools
from podresources_agent.settings.schema import Settings
from podresources_agent.sources.faults import report_faults

DRA_INVENTORY = Source("dra-inventory", "the list of the node's DRA devices is stale or unknown")
DRA_SLICES = Source("dra-slices", "the DRA devices of these ResourceSlices are left out")


def report_malformed(problems: Problems, pools: Pools) -> None:
    report_faults(problems, DRA_SLICES, {f"ResourceSlice {name}": fault for name, _, fault in pools.malformed})


class SliceSource:
    def __init__(self, settings: Settings, problems: Problems, on_change: Callable[[], None]) -> None:
        self._settings = settings
        self._problems = problems
        self._on_change = on_change
        self.inventory = Inventory() if settings.dra_inventory else None
        # This is clear while the first attempt to list the slices has no outcome yet.
        self.has_tried = asyncio.Event()

    async def run(self) -> None:
        if not self._settings.dra_inventory:
            self.has_tried.set()
            return
        # The import is here so that a daemon that never contacts the API server does not carry the code.
        from podresources_agent.kube.watch import Watcher
        from podresources_agent.sources.apiserver.attributes import AttributeMap
        from podresources_agent.sources.apiserver.slices import SliceTable

        table = SliceTable(AttributeMap(self._settings.dra_attributes or ()))
        await Watcher(self._settings.kubeconfig, self._settings.node, table, self._update).run()

    def _update(self, inventory: Inventory) -> None:
        if inventory.problem:
            self._problems.report(DRA_INVENTORY, inventory.problem, inventory.cause_type)
        else:
            self._problems.clear(DRA_INVENTORY)
        report_malformed(self._problems, inventory.pools)
        self.inventory = inventory
        self.has_tried.set()
        self._on_change()
