"""Pairs each of a pod's GPUs with the pod's nearest NIC, and looks for a free device that would be closer."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from podresources_agent.hardware.distances import distance
from podresources_agent.hardware.vacancies import Vacancies, device_allotments
from podresources_agent.model.allotments import allotments_of
from podresources_agent.model.pcie import Distance, PciDevice, PciKind
from podresources_agent.model.pods import Pod


class HeldPci(NamedTuple):
    """The PCI devices of one pod."""

    # Each address has the resources and drivers under which the pod holds it, and whether each is a driver.
    routes: dict[str, dict[str, bool]]
    unknown_resources: set[str]


class Closer(NamedTuple):
    level: Distance
    address: str
    resource_name: str
    kind: PciKind


class Pair(NamedTuple):
    """agent.proto describes the fields, under PcieDistance."""

    gpu: str
    nic: str = ""
    level: Distance | None = None
    problem: str = ""
    closer: tuple[Closer, ...] = ()
    closer_problem: str = ""


def held_pci(pod: Pod) -> HeldPci:
    holding = HeldPci({}, set())
    for _, each in device_allotments(allotments_of(pod)):
        for address in [part.address for part in each.backing.parts] or [""]:
            if address:
                holding.routes.setdefault(address, {})[each.resource_name] = bool(each.claim)
            else:
                holding.unknown_resources.add(each.resource_name)
    return holding


class Pairing:
    """Serves one answer. It asks for a free device's place only if a pod could use a closer one."""

    def __init__(self, device_at: Callable[[str], PciDevice], vacancies: Vacancies, *, has_one_numa_node: bool) -> None:
        self._device_at, self._vacancies, self._has_one_numa_node = device_at, vacancies, has_one_numa_node
        self._free: dict[PciKind, list[tuple[PciDevice, str, str]]] = {}
        self._blind_spots: dict[tuple[str, bool], str] = {}

    def pairs(self, holding: HeldPci) -> Iterator[Pair]:
        devices = list(map(self._device_at, sorted(holding.routes)))
        nics, uses = [each for each in devices if each.kind is PciKind.NIC], Counter[str]()
        unidentified = "the pod has a device that the agent cannot identify" if holding.unknown_resources else ""
        for gpu in (each for each in devices if nics and each.kind in (PciKind.GPU, PciKind.ACCELERATOR)):
            found = [(self._distance(gpu, nic), nic) for nic in nics]
            problem = next((each for each, _ in found if isinstance(each, str)), unidentified)
            # Of NICs that are equally near, each GPU gets its own for as long as they last.
            known = [(level, uses[nic.address], nic.address) for level, nic in found if isinstance(level, Distance)]
            if not known:
                yield Pair(gpu.address, problem=problem)
                continue
            level, _, nic = min(known)
            uses[nic] += 1
            if level is Distance.PIX:
                yield Pair(gpu.address, nic, level)
            elif problem:
                yield Pair(gpu.address, nic, level, problem, closer_problem=problem)
            else:
                yield Pair(gpu.address, nic, level, "", *self._closer(holding, gpu, self._device_at(nic), level))

    def _closer(
        self, holding: HeldPci, gpu: PciDevice, nic: PciDevice, now: Distance
    ) -> tuple[tuple[Closer, ...], str]:
        closer, doubts = [], []
        for kept, replaced in (gpu, nic), (nic, gpu):
            routes, found = holding.routes[replaced.address], []
            for device, route, doubt in self._free_of(replaced.kind):
                if isinstance(level := self._distance(kept, device), str):
                    doubts += [level] if route in routes else []
                elif level < now and doubt:
                    doubts.append(f"{device.address} would be {level.name}, but {doubt}")
                elif level < now:
                    # Another resource may be of another network, so the pod's own comes first.
                    found.append((route not in routes, Closer(level, device.address, route, device.kind)))
            closer += [min(found)[-1]] if found else []
            doubts += self._blind(routes.items())
        return tuple(closer), "" if closer else next(filter(None, doubts), "")

    def _free_of(self, kind: PciKind) -> list[tuple[PciDevice, str, str]]:
        """Each device of this kind that may be free, with a resource or driver that offers it and any doubt."""
        if kind not in self._free:
            self._free[kind] = []
            for device in (each for each in map(self._device_at, self._vacancies.offers) if each.kind is kind):
                doubts: dict[str, str] = {}
                for offer, doubt in self._vacancies.candidates(device.address):
                    doubts[offer.route] = doubts.get(offer.route, doubt) and doubt
                self._free[kind] += ((device, *each) for each in doubts.items())
        return self._free[kind]

    def _blind(self, routes: Iterable[tuple[str, bool]]) -> Iterator[str]:
        for route, is_claimed in routes:
            if (route, is_claimed) not in self._blind_spots:
                self._blind_spots[route, is_claimed] = self._vacancies.blind_spot(route, is_claimed=is_claimed)
            yield self._blind_spots[route, is_claimed]

    def _distance(self, one: PciDevice, other: PciDevice) -> Distance | str:
        return distance(one, other, has_one_numa_node=self._has_one_numa_node)
