"""Holds the state of the CPU, memory and device managers at one point in a pod's admission."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from podresources_agent.fit.cpus import CpuManager
from podresources_agent.fit.devices import DeviceManager
from podresources_agent.fit.hints import Affinity, Hints
from podresources_agent.fit.memory import MemoryManager
from podresources_agent.fit.needs import Need
from podresources_agent.fit.prediction import ResourceFit
from podresources_agent.fit.shares import Share


@dataclass(frozen=True, slots=True)
class Managers:
    """A manager is present only if the pod needs it."""

    cpus: CpuManager | None
    memory: MemoryManager | None
    devices: tuple[DeviceManager, ...]

    def hints(self, need: Need) -> list[Hints]:
        return [each for manager in (self.cpus, self.memory, *self.devices) if manager for each in manager.hints(need)]

    def free(self) -> Counter[str]:
        """How much of each resource the whole machine has free."""
        free = Counter({each.resource: sum(lot.size for lot in each.free) for each in self.devices})
        free.update({"cpu": len(self.cpus.free)} if self.cpus else {})
        for (name, _), size in self.memory.free.items() if self.memory else ():
            free[name] += size
        return free

    def released(self, share: Share) -> "Managers":
        """The state once the pods that have this share have left."""
        return Managers(
            self.cpus and replace(self.cpus, free=self.cpus.free | share.cpus),
            self.memory and self.memory.released(share.amounts),
            tuple(each.released(share.amounts) for each in self.devices),
        )

    def settled(self) -> list["Managers"]:
        """The states that the next pod may find after this one's admission.

        The pod keeps what an init container has not passed on, but for memory, which is freed when that has ended.
        """
        cpus = self.cpus and replace(self.cpus, reusable=frozenset(), stolen=frozenset(), pod_pool=None)
        devices = tuple(replace(each, reusable=()) for each in self.devices)
        if not self.memory:
            return [Managers(cpus, None, devices)]
        memory, spare = replace(self.memory, reusable={}, pod_nodes=0), self.memory.reusable
        return [Managers(cpus, each, devices) for each in (memory, *([memory.released(spare)] * any(spare.values())))]

    def allocate(
        self, need: Need, affinity: Affinity, aligned_later: Collection[str]
    ) -> Iterator[tuple["Managers", list[ResourceFit]]]:
        """Yields each possible outcome. The choice of devices matters only for resources that are `aligned_later`."""

        def share_out(
            managers: Sequence[DeviceManager],
        ) -> Iterator[tuple[tuple[DeviceManager, ...], list[ResourceFit]]]:
            if not managers:
                yield (), []
                return
            for first, resources in managers[0].allocate(need, affinity, branch=managers[0].resource in aligned_later):
                yield from (((first, *rest), resources + more) for rest, more in share_out(managers[1:]))

        # The managers run in kubelet's order, so that the same one is the first to fail.
        outcomes = share_out(self.devices)
        outcome = next(outcomes)
        cpus, cpu_fits = self.cpus.allocate(need, affinity) if self.cpus else (None, [])
        memory, memory_fits = self.memory.allocate(need, affinity) if self.memory else (None, [])
        for devices, device_fits in chain([outcome], outcomes):
            yield Managers(cpus, memory, devices), cpu_fits + memory_fits + device_fits
