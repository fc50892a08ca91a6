"""Models the CPUs as the CPU manager sees them, which is not quite as the kernel describes them."""

from collections import Counter
from collections.abc import Collection, Mapping

from podresources_agent.fit.masks import Mask, mask_of
from podresources_agent.model.topology import Topology


class CpuGrouping:
    """Divides the CPUs into NUMA nodes, sockets, caches or cores."""

    def __init__(self, id_of_cpu: Mapping[int, int]) -> None:
        self.id_of = id_of_cpu
        self.cpus: dict[int, set[int]] = {}
        for cpu, group in id_of_cpu.items():
            self.cpus.setdefault(group, set()).add(cpu)
        # Kubelet takes all groups to have this size. On a hybrid CPU, that makes one thread for each core.
        self.average = len(id_of_cpu) // len(self.cpus)

    def count(self, cpus: Collection[int]) -> Counter[int]:
        return Counter(self.id_of[cpu] for cpu in cpus)

    def around(self, cpus: Collection[int]) -> frozenset[int]:
        """Returns all the CPUs of the groups that these are in."""
        return frozenset().union(*(self.cpus[group] for group in self.count(cpus)))


class CpuLayout:
    """Needs the node, socket and core of every online CPU."""

    def __init__(self, topology: Topology) -> None:
        node = topology.node_of_cpu
        socket = {cpu: group.id or 0 for group in topology.sockets for cpu in group.cpu_ids}
        # Kubelet joins the cores of one node and socket that have the same ID, and names each by its lowest CPU.
        first: dict[object, int] = {}
        core = {}
        for cpu in sorted(node):
            group = topology.core_of_cpu[cpu]
            core[cpu] = first.setdefault((node[cpu], socket[cpu], group if group.id is None else group.id), cpu)
        self.numa, self.sockets, self.cores = CpuGrouping(node), CpuGrouping(socket), CpuGrouping(core)
        self.caches = CpuGrouping(self._uncore_caches(topology))
        self.nodes = mask_of(node.values())
        self.capacity = self.count_by_node(node)

    def _uncore_caches(self, topology: Topology) -> dict[int, int]:
        """Kubelet uses the socket's ID where a last-level cache seems to be a whole node's, or a single core's."""
        cores_on_node = self.numa.count(self.cores.cpus)
        caches = dict(self.sockets.id_of)
        for first, threads in self.cores.cpus.items():
            cache = topology.cache_of_cpu.get(first)
            sizes = (len(threads), len(threads) * cores_on_node[self.numa.id_of[first]])
            if cache and cache.id is not None and len(cache.cpu_ids) not in sizes:
                caches.update(dict.fromkeys(threads, cache.id))
        return caches

    def nodes_of(self, cpus: Collection[int]) -> Mask:
        return mask_of(self.numa.count(cpus))

    def on_nodes(self, nodes: Mask) -> frozenset[int]:
        return frozenset().union(*(cpus for node, cpus in self.numa.cpus.items() if nodes >> node & 1))

    def count_by_node(self, cpus: Collection[int]) -> dict[Mask, int]:
        return {1 << node: count for node, count in self.numa.count(cpus).items()}
