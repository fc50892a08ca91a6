import os
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

from podresources_agent.logs import Problems
from podresources_agent.model.topology import CpuGroup, Hugepages, NumaNode, Topology
from podresources_agent.simulator.files import put
from podresources_agent.simulator.sysfs import two_socket_machine
from podresources_agent.sources.sysfs import files as sysfs_files
from podresources_agent.sources.sysfs.topology import RETRY_AFTER, TOPOLOGY, TopologyReader
from tests.support.sysfs import write_sysfs

GIB = 1 << 30
PAGES = (Hugepages(2 << 20, 512), Hugepages(GIB, 2))
PLAIN = two_socket_machine(hugepages=PAGES)


class Machine:
    def __init__(self, root):
        self.root = root
        self.system = root / "sys/devices/system"
        self.now = 0.0
        self.problems = Problems()
        self.read = TopologyReader(root / "sys", root / "proc", self.problems, lambda: self.now).read

    def write(self, topology):
        write_sysfs(self.root, topology, {})

    def find(self, pattern):
        paths = list(self.system.glob(pattern))
        assert paths, pattern
        return paths

    def remove(self, *patterns):
        for path in (path for pattern in patterns for path in self.find(pattern)):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()

    @property
    def problem(self):
        return self.problems.current.get(TOPOLOGY)


@pytest.fixture
def blank():
    """In memory, like sysfs. On a disk, writing its hundreds of files would be most of each test."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as root:
        yield Machine(Path(root))


@pytest.fixture
def machine(blank):
    blank.write(PLAIN)
    return blank


def with_node(topology, node_id, **changes):
    nodes = tuple(replace(node, **changes) if node.id == node_id else node for node in topology.numa_nodes)
    return replace(topology, numa_nodes=nodes)


def with_nodes(*nodes):
    """PLAIN's CPUs, with distances that differ in each direction."""
    placed = (replace(a, distances=tuple((b.id, 10 if a is b else 20 + b.id) for b in nodes)) for a in nodes)
    return replace(PLAIN, numa_nodes=tuple(placed))


def offline(topology, *cpus):
    def left(ids):
        return tuple(cpu for cpu in ids if cpu not in cpus)

    def trim(groups):
        return tuple(replace(group, cpu_ids=left(group.cpu_ids)) for group in groups if left(group.cpu_ids))

    return replace(
        topology,
        numa_nodes=tuple(replace(node, cpu_ids=left(node.cpu_ids)) for node in topology.numa_nodes),
        sockets=trim(topology.sockets),
        cores=trim(topology.cores),
        last_level_caches=trim(topology.last_level_caches),
        online_cpu_ids=left(topology.online_cpu_ids),
        offline_cpu_ids=cpus,
    )


SHAPES = {
    "plain": PLAIN,
    "no SMT": two_socket_machine(threads=1),
    "sparse IDs": with_nodes(NumaNode(2, (0, 1, 2, 3), GIB, PAGES), NumaNode(33, (4, 5, 6, 7), GIB, PAGES)),
    "node without CPUs": with_nodes(*PLAIN.numa_nodes, NumaNode(250, (), 16 * GIB, PAGES)),
    "node without memory": with_node(PLAIN, 1, memory_bytes=0, hugepages=()),
    "offline CPUs": offline(PLAIN, 1, 6, 7),
    "offline node 0": offline(with_nodes(PLAIN.numa_nodes[1]), 0),
    "isolated CPUs": replace(PLAIN, isolated_cpu_ids=(2, 3, 6)),
    "repeated core_id": replace(PLAIN, cores=tuple(replace(core, id=0) for core in PLAIN.cores)),
    "no package IDs": replace(PLAIN, sockets=tuple(replace(socket, id=None) for socket in PLAIN.sockets)),
    "hybrid cores": replace(PLAIN, cores=(*PLAIN.cores[:2], *(CpuGroup(cpu, (cpu,)) for cpu in range(4, 8)))),
    "distant siblings": replace(PLAIN, cores=tuple(CpuGroup(cpu, (cpu, cpu + 2)) for cpu in (0, 1, 4, 5))),
    "several caches in a socket": replace(PLAIN, last_level_caches=PLAIN.cores),
    "no cache IDs": replace(PLAIN, last_level_caches=tuple(replace(cache, id=None) for cache in PLAIN.sockets)),
    "no caches": replace(PLAIN, last_level_caches=()),
    "no isolated file": replace(PLAIN, isolated_cpu_ids=None),
}


@pytest.mark.parametrize("topology", SHAPES.values(), ids=SHAPES)
def test_healthy_machines(blank, topology):
    blank.write(topology)
    assert blank.read() == topology
    assert blank.problem is None


def test_lookups_and_counts(machine):
    topology = machine.read()
    assert topology.node_of_cpu == {cpu: cpu // 4 for cpu in range(8)}
    assert topology.core_of_cpu[5] == CpuGroup(0, (4, 5))
    assert topology.cache_of_cpu[5] == CpuGroup(1, (4, 5, 6, 7))
    assert (topology.core_count, topology.socket_count) == (4, 2)
    assert replace(topology, cores=topology.cores[1:]).core_count is None
    assert (Topology().core_count, Topology().socket_count) == (None, None)


def test_masks_only(blank):
    blank.write(wide := two_socket_machine(cores_per_socket=9))
    blank.remove("cpu/cpu*/topology/*_list", "cpu/cpu*/cache/*/*_list", "node/node*/cpulist")
    assert (blank.system / "node/node1/cpumap").read_text() == "f,fffc0000\n"
    assert (blank.read(), blank.problem) == (wide, None)


def test_older_names_only(machine):
    machine.remove("cpu/cpu*/topology/core_cpus*", "cpu/cpu*/topology/package_cpus*")
    assert (machine.read(), machine.problem) == (PLAIN, None)


def test_nul_bytes_and_blank_lines(machine):
    for path in machine.find("**/*"):
        if path.is_file():
            path.write_text(("\n" if path.name == "meminfo" else "") + path.read_text() + "\0")
    assert (machine.read(), machine.problem) == (PLAIN, None)


def test_offline_cpus_are_left_out_of_lists_that_still_name_them(machine):
    put(machine.system / "cpu/online", "0-6\n")
    put(machine.system / "cpu/offline", "7-191\n")
    assert machine.read() == offline(PLAIN, 7)


def test_an_instruction_cache_is_never_the_last_level(machine):
    machine.remove("cpu/cpu*/cache/index[23]")
    put(machine.system / "cpu/cpu0/cache/index1/shared_cpu_list", "0-3\n")
    assert [cache.cpu_ids for cache in machine.read().last_level_caches] == [(0, 1), (2, 3), (4, 5), (6, 7)]


def test_kernel_without_numa(machine):
    machine.remove("cpu/cpu*/node*", "node")
    put(machine.root / "proc/meminfo", "MemTotal:        1048576 kB\nMemFree:            1024 kB\n")
    pages = (Hugepages(2 << 20, 1024), Hugepages(GIB, 4))
    assert machine.read() == replace(PLAIN, numa_nodes=(NumaNode(0, tuple(range(8)), GIB, pages, ((0, 10),)),))
    assert machine.problem is None

    (machine.root / "proc/meminfo").unlink()
    assert machine.read().numa_nodes[0].memory_bytes is None
    assert "proc/meminfo" in machine.problem


@pytest.mark.parametrize("hidden", ["node", "node/*"])
def test_hidden_nodes_are_not_a_kernel_without_numa(machine, hidden):
    machine.remove(hidden)
    put(machine.root / "proc/meminfo", "MemTotal: 1048576 kB\n")
    assert machine.read() == replace(PLAIN, numa_nodes=())
    assert "system/node" in machine.problem


def test_nothing_is_known_until_sysfs_is_mounted(blank):
    put(blank.root / "proc/meminfo", "MemTotal: 1048576 kB\n")
    assert blank.read() == Topology()
    assert "cpu/online" in blank.problem
    blank.write(PLAIN)
    assert (blank.read(), blank.problem) == (PLAIN, None)


@pytest.mark.parametrize(("unmounted", "hugepages"), [("kernel/mm/hugepages", ()), ("kernel", None)])
def test_kernel_without_hugepages(machine, unmounted, hugepages):
    machine.remove("node/node*/hugepages")
    shutil.rmtree(machine.root / "sys" / unmounted)
    assert [node.hugepages for node in machine.read().numa_nodes] == [hugepages, hugepages]
    assert machine.problem is None


def test_only_a_node_without_memory_may_lack_hugepages(machine):
    machine.remove("node/node1/hugepages")
    assert machine.read() == with_node(PLAIN, 1, hugepages=None)
    assert "node1/hugepages" in machine.problem
    put(machine.system / "node/node1/meminfo", "Node 1 MemTotal: 0 kB\n")
    assert (machine.read(), machine.problem) == (SHAPES["node without memory"], None)


DAMAGE = {
    "missing": lambda path: None,
    "empty": lambda path: path.write_bytes(b""),
    "malformed": lambda path: path.write_bytes(b"what\xff\n"),
    "a pipe": os.mkfifo,
}
# The files to damage, and what can still be told.
LOSSES = {
    "cpu/online": PLAIN,
    "cpu/present": PLAIN,
    "node/online": PLAIN,
    "node/node1/cpu*": with_node(PLAIN, 1, cpu_ids=None),
    "node/node1/meminfo": with_node(PLAIN, 1, memory_bytes=None),
    "node/node1/distance": with_node(PLAIN, 1, distances=()),
    "node/node1/hugepages/*2048kB/nr_hugepages": with_node(PLAIN, 1, hugepages=None),
    "cpu/cpu0/topology/*cpus* cpu/cpu0/topology/*siblings*": PLAIN,
    "cpu/cpu[01]/topology/core_cpus* cpu/cpu[01]/topology/thread_*": replace(PLAIN, cores=PLAIN.cores[1:]),
    "cpu/cpu0/topology/core_id": replace(PLAIN, cores=(CpuGroup(None, (0, 1)), *PLAIN.cores[1:])),
    "cpu/cpu0/topology/physical_package_id": replace(PLAIN, sockets=(CpuGroup(None, (0, 1, 2, 3)), PLAIN.sockets[1])),
    "cpu/cpu0/cache/index3/type": PLAIN,
    "cpu/cpu[0-3]/cache/index3/type": replace(PLAIN, last_level_caches=PLAIN.sockets[1:]),
    "cpu/cpu[0-3]/cache/index3/shared_*": replace(PLAIN, last_level_caches=PLAIN.sockets[1:]),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("patterns", LOSSES)
def test_a_bad_file_costs_only_what_depends_on_it(machine, patterns, damage):
    paths = [path for pattern in patterns.split() for path in machine.find(pattern)]
    for path in paths:
        path.unlink()
        DAMAGE[damage](path)
    assert machine.read() == LOSSES[patterns]
    assert any(f"{path}: " in machine.problem for path in paths)

    for path in paths:
        path.unlink(missing_ok=True)
    machine.write(PLAIN)
    machine.now += RETRY_AFTER
    assert (machine.read(), machine.problem) == (PLAIN, None)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("cpu/isolated", "", replace(PLAIN, isolated_cpu_ids=None)),
        ("cpu/isolated", "3-1\n", replace(PLAIN, isolated_cpu_ids=None)),
        ("cpu/online", "\n", PLAIN),
        ("cpu/online", "0-99999999999\n", PLAIN),
        ("node/node0/cpulist", "0-x\n", PLAIN),
        ("node/node0/distance", "10 21 21\n", with_node(PLAIN, 0, distances=())),
        ("node/node0/meminfo", "Node 0 MemTotal: 83", with_node(PLAIN, 0, memory_bytes=None)),
        ("cpu/cpu0/topology/core_cpus_list", "4-5\n", PLAIN),
    ],
)
def test_implausible_content_is_reported(machine, name, text, expected):
    put(machine.system / name, text)
    assert machine.read() == expected
    assert f"{name}: " in machine.problem


def test_a_cpu_is_never_in_two_cores(machine):
    put(machine.system / "cpu/cpu2/topology/core_cpus_list", "1-3\n")
    assert machine.read() == PLAIN
    assert "cpu2/topology: core_cpus_list disagrees" in machine.problem


def test_online_cpus_from_their_own_files(blank):
    blank.write(offline(PLAIN, 3))
    blank.remove("cpu/online", "cpu/cpu0/online")
    assert blank.read() == offline(PLAIN, 3)
    put(blank.system / "cpu/cpu3/online", "?\n")
    topology = blank.read()
    assert (topology.online_cpu_ids, topology.core_count, topology.numa_nodes[0].cpu_ids) == (None, None, None)
    assert topology.numa_nodes[0].memory_bytes == 8 * GIB


def test_many_bad_files_are_counted(machine):
    machine.remove("cpu/cpu*/topology")
    assert machine.read() == replace(PLAIN, sockets=(), cores=())
    assert machine.problem.count(str(machine.root)) == 3
    assert machine.problem.endswith("; and 13 more")


@pytest.mark.parametrize(
    "changed",
    [
        offline(PLAIN, 5),
        two_socket_machine(hugepages=PAGES, memory_bytes=9 * GIB),
        with_node(PLAIN, 1, hugepages=(Hugepages(2 << 20, 0), PAGES[1])),
        SHAPES["node without CPUs"],
    ],
    ids=["CPU", "memory", "hugepages", "node"],
)
def test_hot_plug(machine, changed):
    assert machine.read() == PLAIN
    for topology in (changed, PLAIN):
        machine.write(topology)
        assert (machine.read(), machine.problem) == (topology, None)


def test_a_cpu_whose_caches_appear_late_is_read_again(machine):
    machine.remove("cpu/cpu[4-7]/cache")
    assert machine.read().last_level_caches == PLAIN.sockets[:1]
    machine.write(PLAIN)
    assert "cpu4/cache" in machine.problem
    assert machine.read() != PLAIN
    machine.now += RETRY_AFTER
    assert machine.read() == PLAIN


def test_an_unchanged_machine_costs_a_few_reads(machine, monkeypatch):
    first = machine.read()
    paths, read_bytes = [], sysfs_files.read_bytes
    monkeypatch.setattr(sysfs_files, "read_bytes", lambda path, limit: paths.append(path) or read_bytes(path, limit))
    put(machine.system / "node/node0/meminfo", f"Node 0 MemTotal: {8 << 20} kB\nNode 0 MemFree: 1 kB\n")
    machine.now += 100 * RETRY_AFTER
    assert machine.read() is first
    assert {os.path.basename(path) for path in paths} == {"online", "present", "meminfo", "nr_hugepages"}
    assert len(paths) == 9
