"""A machine's sysfs, laid out as the kernel does."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from podresources_agent.model.cpulist import format_cpu_list
from podresources_agent.model.topology import CpuGroup, Hugepages, NumaNode, Topology
from podresources_agent.simulator.files import put

_NO_HUGEPAGES = (Hugepages(2 << 20, 0), Hugepages(1 << 30, 0))


def two_socket_machine(
    cores_per_socket: int = 2,
    threads: int = 2,
    memory_bytes: int = 8 << 30,
    hugepages: tuple[Hugepages, ...] = _NO_HUGEPAGES,
) -> Topology:
    """Each socket is a NUMA node with this much memory and one last-level cache. Sibling threads are adjacent."""
    size = cores_per_socket * threads
    cpus = tuple(range(2 * size))
    sockets = (CpuGroup(0, cpus[:size]), CpuGroup(1, cpus[size:]))
    distances = (((0, 10), (1, 21)), ((0, 21), (1, 10)))
    return Topology(
        numa_nodes=tuple(
            NumaNode(n, sockets[n].cpu_ids, memory_bytes, tuple(sorted(hugepages)), distances[n]) for n in (0, 1)
        ),
        sockets=sockets,
        cores=tuple(CpuGroup(first % size // threads, cpus[first : first + threads]) for first in cpus[::threads]),
        last_level_caches=sockets,
        online_cpu_ids=cpus,
        offline_cpu_ids=(),
        isolated_cpu_ids=(),
    )


def write_sysfs(root: Path, topology: Topology, pci: Mapping[str, int]) -> None:
    """`pci` has each address's NUMA node, or -1. What is unknown gets no file."""
    sys = root / "sys"
    cpus, nodes = sys / "devices/system/cpu", sys / "devices/system/node"
    online, offline = topology.online_cpu_ids or (), topology.offline_cpu_ids or ()
    present = sorted((*online, *offline))
    for cpu in online:
        _write_cpu(cpus / f"cpu{cpu}", cpu, topology)
    for node in topology.numa_nodes:
        _write_node(nodes / f"node{node.id}", node)
    _write_hugepages(sys / "kernel/mm", [pool for node in topology.numa_nodes for pool in node.hugepages or ()])
    for address, numa_node in pci.items():
        device = f"devices/pci{address.rpartition(':')[0]}/{address}"
        put(sys / device / "numa_node", f"{numa_node}\n")
        _link(sys / "bus/pci/devices" / address, f"../../../{device}")

    # These come last, so that a reader who sees them change finds the rest in place.
    node_ids = [node.id for node in topology.numa_nodes]
    for path, ids in {
        cpus / "isolated": topology.isolated_cpu_ids,
        cpus / "offline": topology.offline_cpu_ids,
        cpus / "possible": present or None,
        cpus / "present": present or None,
        nodes / "online": node_ids or None,
        cpus / "online": topology.online_cpu_ids,
    }.items():
        if ids is not None:
            put(path, f"{format_cpu_list(ids)}\n")


def _write_cpu(directory: Path, cpu: int, topology: Topology) -> None:
    put(directory / "online", "1\n")
    if (node := topology.node_of_cpu.get(cpu)) is not None:
        _link(directory / f"node{node}", f"../../node/node{node}")
    socket = next((group for group in topology.sockets if cpu in group.cpu_ids), None)
    core = topology.core_of_cpu.get(cpu)
    for group, id_name, name in ((socket, "physical_package_id", "package_cpus"), (core, "core_id", "core_cpus")):
        if group:
            put(directory / "topology" / id_name, f"{-1 if group.id is None else group.id}\n")
            put(directory / "topology" / f"{name}_list", f"{format_cpu_list(group.cpu_ids)}\n")
    if last := topology.cache_of_cpu.get(cpu):
        inner = core or CpuGroup(None, (cpu,))
        caches = ((1, "Data", inner), (1, "Instruction", inner), (2, "Unified", inner), (3, "Unified", last))
        for index, (level, cache_type, group) in enumerate(caches):
            cache = directory / f"cache/index{index}"
            put(cache / "level", f"{level}\n")
            put(cache / "type", f"{cache_type}\n")
            put(cache / "shared_cpu_list", f"{format_cpu_list(group.cpu_ids)}\n")
        if last.id is not None:
            put(directory / "cache/index3/id", f"{last.id}\n")


def _write_node(directory: Path, node: NumaNode) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    if node.cpu_ids is not None:
        put(directory / "cpulist", f"{format_cpu_list(node.cpu_ids)}\n")
    if node.memory_bytes is not None:
        lines = (f"Node {node.id} {name:15} {node.memory_bytes >> 10:8} kB\n" for name in ("MemTotal:", "MemFree:"))
        put(directory / "meminfo", "".join(lines))
    if node.distances:
        put(directory / "distance", " ".join(str(distance) for _, distance in node.distances) + "\n")
    if node.hugepages is not None:
        _write_hugepages(directory, node.hugepages)


def _write_hugepages(parent: Path, pools: Iterable[Hugepages]) -> None:
    counts = Counter[str]()
    for pool in pools:
        counts[f"hugepages-{pool.page_size_bytes >> 10}kB"] += pool.count
    (parent / "hugepages").mkdir(parents=True, exist_ok=True)
    for name, count in counts.items():
        put(parent / "hugepages" / name / "nr_hugepages", f"{count}\n")


def _link(path: Path, target: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.is_symlink():
        path.symlink_to(target)
