"""Models the CPU manager's static policy."""

import math
from dataclasses import dataclass, replace
from functools import partial

from podresources_agent.fit.cpu_picking import BY_SOCKET, FULL_CORES, CpuPicker
from podresources_agent.fit.errors import RejectionError
from podresources_agent.fit.explain import amount_of, name_nodes, shortage
from podresources_agent.fit.hints import Affinity, Demand, Hints
from podresources_agent.fit.masks import Mask, fewest
from podresources_agent.fit.needs import Need
from podresources_agent.fit.prediction import NumaRange, ResourceFit
from podresources_agent.fit.spec import Role
from podresources_agent.model.rejections import ALLOCATION_ERROR, SMT_ERROR


@dataclass(frozen=True, slots=True)
class CpuManager:
    picker: CpuPicker
    free: frozenset[int]
    # These CPUs share a core with a reserved CPU.
    beside_reserved: frozenset[int]
    # The pod's init containers hold these, and no sidecar or app container has reused them yet.
    reusable: frozenset[int] = frozenset()
    # Kubelet gave the pod these although they were not free.
    stolen: frozenset[int] = frozenset()
    # Once the pod as a whole has CPUs, its containers take theirs from what is left of those.
    pod_pool: frozenset[int] | None = None

    def hints(self, need: Need) -> list[Hints]:
        if not need.cpus:
            return []
        layout = self.picker.layout
        reused = layout.nodes_of(self.reusable)
        why = f"it must take over an init container's CPUs on {name_nodes(reused)}"
        width = fewest(layout.nodes, [(need.cpus, layout.capacity)])
        return [
            Hints(
                [Demand("cpu", need.cpus, layout.count_by_node(self.free | self.reusable))],
                layout.nodes,
                width,
                lambda mask: why if reused & ~mask else "",
                also_prefers=partial(self._has_fewest_sockets, width) if BY_SOCKET in self.picker.options else None,
            )
        ]

    def allocate(self, need: Need, affinity: Affinity) -> tuple["CpuManager", list[ResourceFit]]:
        if not need.cpus:
            return self, []
        if self.pod_pool is not None:
            cpus = self.picker.pick(self.pod_pool, need.cpus)
            after = self if need.role is Role.INIT else replace(self, pod_pool=self.pod_pool - cpus)
        else:
            cpus = self._pick(need.cpus, affinity.nodes)
            after = replace(
                self,
                free=self.free - cpus,
                reusable=self.reusable | cpus if need.role is Role.INIT else self.reusable - cpus,
                stolen=self.stolen | (cpus - self.free - self.reusable),
                pod_pool=None if need.container else cpus,
            )
        nodes = self.picker.layout.nodes_of(cpus)
        return after, [ResourceFit("cpu", need.cpus, NumaRange(nodes, nodes))]

    def _pick(self, wanted: int, nodes: Mask) -> frozenset[int]:
        layout, usable = self.picker.layout, self.free | self.reusable
        if FULL_CORES in self.picker.options:
            self._require_whole_cores(wanted)
        near = layout.on_nodes(nodes)
        aligned = usable & (layout.sockets.around(near) if BY_SOCKET in self.picker.options else near)
        cpus = self.picker.pick(aligned, wanted, nodes.bit_count())
        if len(usable | cpus) < wanted:
            raise RejectionError(ALLOCATION_ERROR, shortage("cpu", wanted, len(usable)), "cpu")
        return cpus | self.picker.pick(usable - cpus, wanted - len(cpus))

    def _has_fewest_sockets(self, width: int, mask: Mask) -> bool:
        layout = self.picker.layout
        nodes_on_socket = len(layout.numa.cpus) // len(layout.sockets.cpus)
        return len(layout.sockets.count(layout.on_nodes(mask))) == math.ceil(width / nodes_on_socket)

    def _require_whole_cores(self, wanted: int) -> None:
        """Kubelet only counts free CPUs over the whole machine, and leaves out those that init containers pass on."""
        threads, free = self.picker.layout.cores.average, len(self.free - self.beside_reserved)
        lead = f"wants {amount_of('cpu', wanted)}, but {FULL_CORES}"
        if wanted % threads:
            raise RejectionError(
                SMT_ERROR, f"{lead} gives out only whole cores of {threads} CPUs", "cpu", is_inherent=True
            )
        if wanted > free:
            aside = "those of init containers and " if self.reusable else ""
            raise RejectionError(SMT_ERROR, f"{lead} finds {free} free, leaving out {aside}reserved cores", "cpu")
