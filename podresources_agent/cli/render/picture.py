"""The picture of the node, in ASCII. It has a block for each NUMA node, and a legend of the pods' marks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple, TypeVar

from rich.cells import set_cell_size

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.render import dra, hardware, words
from podresources_agent.cli.render.inventory import ShownDevice, device_count, take_inventory
from podresources_agent.cli.render.marks import Marks
from podresources_agent.cli.render.pcie_tree import draw_tree
from podresources_agent.cli.render.policies import headline_origins
from podresources_agent.cli.render.text import UNKNOWN, Line, Piece, Span, padded, paragraph, table, width_of
from podresources_agent.client.assignments import exclusive_cpus
from podresources_agent.hardware.vendors import base_id
from podresources_agent.model.cpulist import format_cpu_list
from podresources_agent.model.units import format_size_down

T = TypeVar("T")

_FREE, _RESERVED, _SHARED = Span(".", "green"), Span("#", "dim"), Span("-", "dim")
_PENDING, _UNSURE = Span("+", "yellow"), Span("?", "yellow")
_BARRED, _CONTESTED = Span("~", "yellow"), Span("*", "red")
_OCCUPIED = Span("@", "red")
_MEANINGS = {
    _FREE: "free",
    _RESERVED: "reserved",
    _SHARED: "shared",
    _PENDING: "being admitted",
    _BARRED: "tainted or blocked",
    _CONTESTED: "contested",
    _OCCUPIED: "in use (run 'who')",
    _UNSURE: "unknown",
}
_DRA_SYMBOLS: dict[int | None, Span] = {
    pb.ClaimDevice.TAINTED: _BARRED,
    pb.ClaimDevice.BLOCKED: _BARRED,
    pb.ClaimDevice.PARTLY_HELD: _OCCUPIED,
    pb.ClaimDevice.STATE_UNSPECIFIED: _UNSURE,
}

_MARGIN = 22
_BAR = 20
# Above these numbers, the picture leaves out detail so that it fits a screen.
_MOST_NUMBERED_CPUS = 32
_MOST_NAMED_DEVICES = 12
_MOST_DETAILED_HOLDERS = 16
_MOST_PCI_HOLDERS = 8


class NodeView(NamedTuple):
    name: str
    layout: pb.GetTopologyResponse
    # This is None if kubelet has not said what is allocatable.
    available: pb.GetAllocatableResourcesResponse | None
    listed: pb.ListResponse
    # This is the PCIe tree, or why there is none. Only a wide picture asks for it.
    pcie: pb.GetPcieResponse | str = ""


def draw(view: NodeView, marks: Marks, width: int, *, wide: bool) -> list[Line]:
    return list(_Picture(view, marks, min(width, 120), wide).lines())


class _Picture:
    def __init__(self, view: NodeView, marks: Marks, width: int, wide: bool) -> None:
        self._view, self._marks, self._width, self._wide = view, marks, width, wide
        self._layout = view.layout
        self._available = view.available or pb.GetAllocatableResourcesResponse()
        self._holders = [pod for pod in view.listed.pods if words.cpus(pod) or words.devices(pod) or words.memory(pod)]
        self._cpu_holders = {cpu: words.name(pod) for pod in self._holders for cpu in exclusive_cpus(pod)}
        self._devices, self._pools = take_inventory(self._available, self._holders)
        self._symbols: set[Span] = set()
        # This order makes the letters appear alphabetically in the picture.
        self._holders.sort(key=lambda pod: min(exclusive_cpus(pod), default=float("inf")))
        marks.assign([words.name(pod) for pod in self._holders])

    def lines(self) -> Iterator[Line]:
        yield from self._heading()
        nodes = {node.id: node for node in self._layout.numa_nodes}
        capacities = {capacity.id: capacity for capacity in self._available.numa_nodes}
        with_devices = {*(n for device in self._devices for n in device.numa_nodes), *(n for n, _ in self._pools)}
        for number in sorted(n for n in {*nodes, *capacities, *with_devices} if n is not None):
            yield from self._numa_node(nodes.get(number, pb.NumaNode(id=number)), capacities.get(number, pb.Capacity()))
        cpus = {*self._layout.online_cpu_ids, *self._available.cpu_ids, *self._cpu_holders}
        cpus.difference_update(self._layout.offline_cpu_ids, *(node.cpu_ids for node in nodes.values()))
        devices = [device for device in self._devices if not device.numa_nodes]
        if cpus or devices or None in with_devices:
            yield from self._rule("NUMA unknown", "", "")
            yield from self._cpus(cpus)
            yield from self._device_lines(devices, None)
        yield from self._pcie()
        yield []
        yield from self._legend()

    def _pcie(self) -> Iterator[Line]:
        pcie = self._view.pcie
        if isinstance(pcie, pb.GetPcieResponse) and pcie.tree:
            yield from self._rule("PCIe", "", "")
            yield from draw_tree(pcie, self._pci_marks, self._width)
        elif pcie and (self._devices or self._pools):
            cause = (
                pcie
                if isinstance(pcie, str)
                else "none of the node's allocatable or held devices is a known PCI device"
            )
            yield []
            yield from paragraph([Span("No PCIe tree:", "dim"), " "], f"{cause}.", self._width)

    def _pci_marks(self, use: pb.PciDeviceUse) -> Line:
        # A pod that came after the list was taken has no mark yet.
        marks = [self._marks[each] if each in self._marks else self._symbol(_PENDING) for each in use.holders]
        if len(marks) > _MOST_PCI_HOLDERS:
            marks[_MOST_PCI_HOLDERS:] = [Span(f" +{len(marks) - _MOST_PCI_HOLDERS} pods ")]
        if use.lingering:
            marks.append(self._symbol(_OCCUPIED))
        if use.free_parts or not use.HasField("free_parts"):
            marks.append(self._symbol(_FREE if use.free_parts else _UNSURE))
        return marks or [" " * self._marks.width]

    def _heading(self) -> Iterator[Line]:
        layout = self._layout
        if self._view.listed.stale or self._available.stale:
            yield from paragraph([Span("STALE", "red"), " "], words.STALE, self._width)
        counts = {"socket": layout.socket_count, "core": layout.core_count, "CPU": len(layout.online_cpu_ids)}
        facts = [words.count(number, noun) for noun, number in counts.items() if number] or ["layout unknown"]
        for label, cpus in (("offline", layout.offline_cpu_ids), ("isolated", layout.isolated_cpu_ids)):
            facts += [f"{label} {format_cpu_list(cpus)}"] if cpus else []
        yield from paragraph([Span(self._view.name or "The node", "bold"), ": "], ", ".join(facts), self._width)
        managers = (
            f"cpu {layout.cpu_manager_policy or UNKNOWN}, memory {layout.memory_manager_policy or UNKNOWN}, "
            f"topology {layout.topology_manager_policy or UNKNOWN} per {layout.topology_manager_scope or UNKNOWN}"
        )
        yield from paragraph(["Policies: "], managers, self._width)
        yield from paragraph([Span("Origins:", "dim"), "  "], headline_origins(layout), self._width)
        if self._available.free_is_upper_bound:
            yield from paragraph([Span("Note:", "yellow"), " "], words.UPPER_BOUND, self._width)
        doubts = *dra.doubts(self._available), *hardware.doubts(self._available)
        for doubt in (*doubts, *hardware.lingering(self._view.listed.lingering)):
            yield from paragraph([Span("Note:", "yellow"), " "], doubt, self._width)

    def _rule(self, title: str, subtitle: str, summary: str) -> Iterator[Line]:
        left: Line = [Span(title, "bold"), f", {subtitle} " if subtitle else " "]
        right = f" {summary}" if summary else ""
        yield []
        yield [*left, Span("-" * max(2, self._width - width_of([*left, right])), "dim"), right]

    def _numa_node(self, node: pb.NumaNode, capacity: pb.Capacity) -> Iterator[Line]:
        cpus = set(node.cpu_ids)
        sockets = [each.id for each in self._layout.sockets if each.HasField("id") and cpus.intersection(each.cpu_ids)]
        if node.other_local_cpu_ids and not cpus:
            summary = "its CPUs are shown on a later NUMA node"
        elif not cpus:
            is_certain = capacity.cpus.HasField("capacity")
            summary = "no CPUs" if is_certain else "CPUs unknown"
        elif capacity.cpus.HasField("free"):
            summary = f"{capacity.cpus.free} of {words.count(capacity.cpus.allocatable, 'CPU')} free"
        else:
            summary = words.count(len(cpus), "CPU")
        yield from self._rule(f"NUMA {node.id}", f"socket {format_cpu_list(sockets)}" if sockets else "", summary)
        yield from self._cpus(cpus)
        for amounts in sorted(capacity.memory, key=lambda each: each.resource_name != "memory"):
            if amounts.resource_name == "memory" or amounts.capacity or amounts.allocatable:
                yield from self._labelled(amounts.resource_name, [self._memory(amounts)])
        yield from self._device_lines([device for device in self._devices if node.id in device.numa_nodes], node.id)

    def _cpus(self, cpus: set[int]) -> Iterator[Line]:
        cores = [threads for core in self._layout.cores if (threads := [cpu for cpu in core.cpu_ids if cpu in cpus])]
        cores += ([cpu] for cpu in cpus.difference(*cores))
        cores.sort()
        if not cores:
            return
        everything = self._layout.online_cpu_ids or cpus
        if self._wide or len(everything) <= _MOST_NUMBERED_CPUS:
            digits = len(str(max(everything)))
            cells = [["[", *_joined([f"{cpu:{digits}} ", self._cpu(cpu)] for cpu in core), "]"] for core in cores]
            yield from self._labelled("cpu", _grid(cells, self._width - _MARGIN, gap=1))
            return
        # A word is a core, with a mark for each thread. Words come in fours, and rows in powers of two.
        word = max(map(len, cores)) * self._marks.width + 1
        fitting = (n for n in (32, 16, 8, 4, 2) if n * word + n // 4 - 2 <= self._width - _MARGIN)
        for row in _chunks(cores, next(fitting, 1)):
            fours = (_joined([self._cpu(cpu) for cpu in core] for core in four) for four in _chunks(row, 4))
            yield from self._labelled(_row_label(row), [_joined(fours, "  ")])

    def _cpu(self, cpu: int) -> Span:
        available = self._available
        if cpu in self._cpu_holders:
            return self._marks[self._cpu_holders[cpu]]
        if cpu in available.free_cpu_ids:
            return self._symbol(_FREE)
        if cpu in available.occupied_cpu_ids:
            return self._symbol(_OCCUPIED)
        if any(cpu in pod.conflict.cpu_ids for pod in self._holders):
            return self._symbol(_CONTESTED)
        if cpu in available.cpu_ids:
            return self._symbol(_PENDING)
        if cpu in self._layout.reserved_cpu_ids or available.cpu_management == pb.MANAGED:
            return self._symbol(_RESERVED)
        return self._symbol(_SHARED if available.cpu_management == pb.NOT_MANAGED else _UNSURE)

    def _symbol(self, symbol: Span) -> Span:
        self._symbols.add(symbol)
        return Span(symbol.text * self._marks.width, symbol.style)

    def _memory(self, amounts: pb.Amounts) -> Line:
        if not amounts.HasField("free"):
            state = "not managed" if self._available.memory_management == pb.NOT_MANAGED else "unknown how much is free"
            return [format_size_down(amounts.capacity) if amounts.HasField("capacity") else UNKNOWN, f", {state}"]
        return _bar(amounts.free, amounts.allocatable, format_size_down)

    def _device_lines(self, devices: list[ShownDevice], numa_node: int | None) -> Iterator[Line]:
        room = self._width - _MARGIN
        for resource, of_resource in groupby(devices, lambda device: device.resource_name):
            # The replicas of a shared device are drawn together.
            units = [(name, list(same)) for name, same in groupby(of_resource, lambda device: base_id(device.id))]
            if self._wide or len(units) <= _MOST_NAMED_DEVICES:
                rows = _grid([cell for unit in units for cell in self._named(*unit, room)], room, gap=2)
            else:
                marks = [self._device_marks(replicas) for _, replicas in units]
                between = " " if any(len(each) > 1 for each in marks) else ""
                rows = _grid([_joined(four, between) for four in _chunks(marks, 4)], room, gap=1 + len(between))
                rows.append([Span(f"{units[0][0]} to {units[-1][0]}", "dim")])
                if unhealthy := [name for name, replicas in units if any(each.is_unhealthy for each in replicas)]:
                    rows.append([Span(f"unhealthy: {words.abridged(unhealthy, room - 20)}", "red")])
            yield from self._labelled(resource, rows)
        for (node, resource), pool in self._pools.items():
            if node == numa_node:
                holders = [[self._marks[holder]] for holder in sorted(pool.holders, key=self._marks.number)]
                is_known = pool.total > 0 and pool.free_text != UNKNOWN
                bar = _bar(pool.free, pool.total, str, pool.free_text) if is_known else ["unknown how many are free"]
                yield from self._labelled(resource, [bar, *_grid(holders, room, gap=1)])

    def _named(self, name: str, replicas: list[ShownDevice], room: int) -> Iterator[Line]:
        remarks: list[Piece] = [Span(" unhealthy", "red")] if any(each.is_unhealthy for each in replicas) else []
        if len(nodes := replicas[0].numa_nodes) > 1:
            remarks.append(Span(f" ({words.on_numa(nodes)})", "dim"))
        if root := replicas[0].pcie_root:
            remarks.append(Span(f" ({root})", "dim"))
        fitting = max(8, (room - 3 - width_of([name, *remarks])) // self._marks.width)
        for marks in _chunks(self._device_marks(replicas), fitting):
            yield ["[", *marks, "] ", name, *remarks]

    def _device_marks(self, replicas: list[ShownDevice]) -> list[Span]:
        marks = []
        for device in replicas:
            holders = [self._marks[holder] for holder in device.holders]
            unheld = _OCCUPIED if device.is_occupied else _DRA_SYMBOLS.get(device.dra_state, _PENDING)
            marks += holders or [self._symbol(_FREE if device.is_free else unheld)]
        return marks

    def _labelled(self, label: str, rows: Iterable[Line]) -> Iterator[Line]:
        label = f"  {label} "
        if width_of([label]) > _MARGIN:
            yield [label]
            label = ""
        for row in rows:
            yield [*padded([label], _MARGIN), *row]
            label = ""

    def _legend(self) -> Iterator[Line]:
        pods = sorted(self._holders, key=lambda pod: self._marks.number(words.name(pod)))
        if self._wide or len(pods) <= _MOST_DETAILED_HOLDERS:
            room = self._width if self._wide else self._width // 2
            names = table([[self._marks[words.name(pod)], _shortened(words.name(pod), room)] for pod in pods], gap=2)
            for pod, name in zip(pods, names, strict=True):
                lines = paragraph([*name, "  "], _holding(pod), self._width)
                troubles = Span(", ".join(words.troubles(pod)), "red")
                if troubles.text and width_of([*lines[-1], "  ", troubles]) > self._width:
                    lines.append([" " * width_of(name)])
                yield from (*lines[:-1], [*lines[-1], "  ", troubles])
        else:
            yield from _grid([self._brief(pod) for pod in pods], self._width, gap=2)
        key: list[Line] = [[symbol, f" {meaning}"] for symbol, meaning in _MEANINGS.items() if symbol in self._symbols]
        if len(pods) > _MOST_DETAILED_HOLDERS and not self._wide and any(any(words.troubles(pod)) for pod in pods):
            key.append([Span("!", "red"), " has a problem (run 'get')"])
        yield _joined(key, "   ")

    def _brief(self, pod: pb.Pod) -> Line:
        name = words.name(pod)
        flag = Span("!", "red") if any(words.troubles(pod)) else " "
        return [self._marks[name], flag, _shortened(name, self._width // 2 - self._marks.width - 2)]


def _bar(free: int, total: int, spell: Callable[[int], str], free_text: str = "") -> Line:
    dots = _BAR * free // max(1, total)
    return ["[", "=" * (_BAR - dots), Span("." * dots, "green"), f"] {free_text or spell(free)} of {spell(total)} free"]


def _holding(pod: pb.Pod) -> str:
    cpus, devices = words.cpus(pod), device_count(pod)
    parts = [cpus and f"cpu {cpus}", words.memory(pod).replace(",", ", ")]
    return ", ".join(filter(None, [*parts, words.count(devices, "device") if devices else ""]))


def _row_label(cores: Sequence[Sequence[int]]) -> str:
    """List the row's CPUs. If that is too long, give the first thread of its first two cores and of its last core."""
    label = f"cpu {format_cpu_list(cpu for core in cores for cpu in core)}"
    return label if len(label) <= _MARGIN - 3 or len(cores) < 3 else f"cpu {cores[0][0]},{cores[1][0]}..{cores[-1][0]}"


def _shortened(name: str, width: int) -> str:
    """Pods of one workload differ at the end, so this cuts out the middle."""
    end = f"..{name[-10:]}"
    return name if width_of([name]) <= width else set_cell_size(name, max(0, width - width_of([end]))) + end


def _joined(parts: Iterable[Line], separator: str = " ") -> list[Piece]:
    return [text for part in parts for text in (separator, *part)][1:]


def _chunks(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _grid(cells: Sequence[Line], room: int, *, gap: int) -> list[Line]:
    """Pad the cells to one width, and put as many in each row as fit."""
    width = max(map(width_of, cells), default=0)
    rows = _chunks([padded(cell, width) for cell in cells], max(1, (room + gap) // (width + gap)))
    return [_joined(row, " " * gap) for row in rows]
