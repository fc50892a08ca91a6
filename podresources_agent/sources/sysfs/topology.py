"""Reads the machine's topology from sysfs. Memory and online state are read each time, and the rest on hot-plug."""

import os
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from podresources_agent.logs import Problems, Source
from podresources_agent.model.cpulist import parse_cpu_list
from podresources_agent.model.topology import Hugepages, NumaNode, Topology
from podresources_agent.sources.faults import report_faults
from podresources_agent.sources.sysfs.cpus import CpuGroups, read_offline, read_online
from podresources_agent.sources.sysfs.files import SysfsFiles, parse_count, parse_mem_total, parse_nonempty_list

TOPOLOGY = Source("topology", "parts of the node's topology, free capacity and NUMA alignment are unknown")

# After a walk meets a bad file, the next one follows this many seconds later.
RETRY_AFTER = 10.0


class _Plugged(NamedTuple):
    online_cpus: tuple[int, ...] | None
    offline_cpus: tuple[int, ...] | None
    # The nodes are None on a kernel without NUMA, and empty when they are unknown.
    nodes: tuple[int, ...] | None


class TopologyReader:
    def __init__(
        self, sys_root: Path, proc_root: Path, problems: Problems, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._cpus = f"{sys_root}/devices/system/cpu"
        self._nodes = f"{sys_root}/devices/system/node"
        self._mm = f"{sys_root}/kernel/mm"
        self._meminfo = f"{proc_root}/meminfo"
        self._problems = problems
        self._clock = clock
        self._plugged: _Plugged | None = None
        self._layout = self._topology = Topology()
        self._walk_faults: dict[str, str] = {}
        self._walked_at = 0.0

    def read(self) -> Topology:
        """Returns the same object for as long as nothing changes."""
        files = SysfsFiles()
        plugged = self._read_plugged(files)
        if plugged != self._plugged or (self._walk_faults and self._clock() - self._walked_at >= RETRY_AFTER):
            walk = SysfsFiles()
            self._layout = self._walk(walk, plugged)
            self._plugged, self._walk_faults, self._walked_at = plugged, walk.faults, self._clock()
        nodes = tuple(self._with_memory(files, node, plugged.nodes is not None) for node in self._layout.numa_nodes)
        report_faults(self._problems, TOPOLOGY, files.faults | self._walk_faults)
        if (topology := replace(self._layout, numa_nodes=nodes)) != self._topology:
            self._topology = topology
        return self._topology

    def _read_plugged(self, files: SysfsFiles) -> _Plugged:
        online = read_online(files, self._cpus)
        offline = read_offline(files, self._cpus, online) if online else None
        if online and self._lacks_numa(files, online[0]):
            return _Plugged(online, offline, None)
        nodes = files.value(f"{self._nodes}/online", parse_nonempty_list) or files.numbered(self._nodes, "node")
        return _Plugged(online, offline, nodes or ())

    def _lacks_numa(self, files: SysfsFiles, cpu: int) -> bool:
        """The node directory may only be unmounted. With NUMA, every CPU's directory also links to its node."""
        return _is_absent(self._nodes) and files.numbered(f"{self._cpus}/cpu{cpu}", "node") == ()

    def _walk(self, files: SysfsFiles, plugged: _Plugged) -> Topology:
        """Reads everything except memory."""
        groups = CpuGroups(files, self._cpus, plugged.online_cpus or ())
        if plugged.nodes is None:
            # The kernel itself treats everything on such a machine as local to node 0.
            nodes = [NumaNode(0, plugged.online_cpus, distances=((0, 10),))]
        else:
            nodes = [self._read_node(files, node, plugged.nodes, plugged.online_cpus) for node in plugged.nodes]
        return Topology(
            numa_nodes=_each_cpu_once(nodes),
            sockets=groups.sockets(),
            cores=groups.cores(),
            last_level_caches=groups.last_level_caches(),
            online_cpu_ids=plugged.online_cpus,
            offline_cpu_ids=plugged.offline_cpus,
            isolated_cpu_ids=files.value(f"{self._cpus}/isolated", parse_cpu_list, optional=True),
        )

    def _read_node(
        self, files: SysfsFiles, node: int, nodes: tuple[int, ...], online: tuple[int, ...] | None
    ) -> NumaNode:
        directory = f"{self._nodes}/node{node}"
        listed = files.cpus(directory, "cpulist", "cpumap")
        # Some kernels keep offline CPUs in the list.
        cpus = None if listed is None or online is None else tuple(sorted(set(listed).intersection(online)))
        distances = files.value(f"{directory}/distance", lambda text: _parse_distances(text, nodes))
        return NumaNode(node, cpus, distances=distances or ())

    def _with_memory(self, files: SysfsFiles, node: NumaNode, numa: bool) -> NumaNode:
        directory = f"{self._nodes}/node{node.id}" if numa else self._mm
        memory = files.value(f"{directory}/meminfo" if numa else self._meminfo, parse_mem_total)
        return replace(
            node, memory_bytes=memory, hugepages=self._read_hugepages(files, f"{directory}/hugepages", memory)
        )

    def _read_hugepages(self, files: SysfsFiles, directory: str, memory: int | None) -> tuple[Hugepages, ...] | None:
        if _is_absent(directory):
            if memory == 0:
                return ()
            if _is_absent(f"{self._mm}/hugepages"):
                # The kernel has no hugepages, unless that part of sysfs is not mounted.
                return () if os.path.isdir(self._mm) else None
        if (sizes := files.numbered(directory, "hugepages-", "kB")) is None:
            return None
        pools = []
        for size in sizes:
            if (count := files.value(f"{directory}/hugepages-{size}kB/nr_hugepages", parse_count)) is None:
                return None  # A shorter list would say that there are no pages of this size.
            pools.append(Hugepages(size << 10, count))
        return tuple(pools)


def _each_cpu_once(nodes: list[NumaNode]) -> tuple[NumaNode, ...]:
    """Emulated NUMA puts a CPU on several nodes. Of those that kubelet is told of, it keeps the last, and so do we."""
    home = Topology(tuple(nodes)).node_of_cpu

    def split(node: NumaNode) -> NumaNode:
        own = node.cpu_ids and tuple(cpu for cpu in node.cpu_ids if home[cpu] == node.id)
        others = tuple(cpu for cpu in node.cpu_ids or () if home[cpu] != node.id)
        return replace(node, cpu_ids=own, other_local_cpu_ids=others)

    return tuple(map(split, nodes))


def _parse_distances(text: str, nodes: tuple[int, ...]) -> tuple[tuple[int, int], ...]:
    """The file names no nodes: it has a column for each one that is online."""
    distances = [parse_count(word) for word in text.split()]
    if len(distances) != len(nodes):
        raise ValueError(f"expected a distance for each online node ({len(nodes)}), found {len(distances)}")
    return tuple(zip(nodes, distances, strict=True))


def _is_absent(path: str) -> bool:
    """Unlike `not os.path.exists`, this is false when permission is denied."""
    try:
        os.lstat(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False
