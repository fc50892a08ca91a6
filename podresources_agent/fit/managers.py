"""Holds the state of the CPU, memory and device managers at one point in a pod's admission."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from podresources_agent.fit.cpus import CpuManager
from podresources_agent.fit.devices import DeviceManager
from podresources_agent.fit.hints import Affinity, Hints
from podresources_agent.fit.memory import MemoryManager
from podresources_agent.fit.needs import Need
from podresources_agent.fit.prediction import ResourceFit


@dataclass(frozen=True, slots=True)
class Managers:
    """A manager is present only if the pod needs it."""

    cpus: CpuManager | None
    memory: MemoryManager | None
    devices: tuple[DeviceManager, ...]

    def hints(self, need: Need) -> list[Hints]:
        return [each for manager in (self.cpus, self.memory, *self.devices) if manager for each in manager.hints(need)]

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
