"""Each cause, from the kernel's files to the sentences of `check`, on a clock that the test turns."""

import re
import shutil
from dataclasses import replace
from functools import partial
from itertools import starmap
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from podresources_agent.cli.render.interference import describe
from podresources_agent.cli.render.remarks import Remarks
from podresources_agent.interference import thresholds
from podresources_agent.interference.judge import judge
from podresources_agent.interference.pinned import find_pinned
from podresources_agent.messages.interference import interference_message
from podresources_agent.model.details import Enforced
from podresources_agent.model.devices import Device
from podresources_agent.model.methods import GET_ALLOCATABLE, LIST
from podresources_agent.model.pods import Memory
from podresources_agent.model.resources import Resources
from podresources_agent.model.topology import Hugepages, NumaNode
from podresources_agent.simulator.files import put
from podresources_agent.simulator.sysfs import two_socket_machine
from podresources_agent.sources.activity.interrupts import IrqCounts, IrqReader
from podresources_agent.sources.activity.reader import ActivityReader
from tests.support.activity import MIB, Kernel
from tests.support.cgroups import CgroupLayout
from tests.support.dra import claim, device
from tests.support.metrics import REPOSITORY
from tests.support.node import ScriptedNode
from tests.support.pods import container, pod
from tests.support.stepper import Stepper
from tests.support.sysfs import write_sysfs

NIC, OTHER_NIC, DISK = "0000:3b:00.0", "0000:5e:00.0", "0000:17:00.0"
MACHINE = two_socket_machine(cores_per_socket=4, hugepages=(Hugepages(2 * MIB, 64),))


class Bench:
    """CPUs 0-7 are on NUMA node 0. Threads 0 and 1 are the reserved core."""

    def __init__(self, root, *pods, layout=None, machine=MACHINE, cpusets=()):
        self.node = node = ScriptedNode(root, layout)
        node.install(machine if len(machine.online_cpu_ids) > 16 else MACHINE)
        write_sysfs(root, machine, dict.fromkeys((NIC, OTHER_NIC, DISK), 0))
        self.kernel = Kernel(node)
        for each in pods:
            node.run(each)
        for each in pods:
            node.enforce(each, **({"cpu_ids": dict(cpusets)[each.name]} if each.name in dict(cpusets) else {}))
        self.loads = [self.kernel.load(each, one.name) for each in pods for one in each.containers]
        self.load, self.stepper = self.loads[0], Stepper(root, file_events=False)
        self.kernel.advance(0)
        self.read_node()

    def read_node(self):
        """A cpuset that is not the pool's is believed only after a while."""
        answers = self.node.kubelet.answers
        for now in (0, 60):
            self.stepper.step(now, answers[LIST](b""), 1, answers[GET_ALLOCATABLE](b""))

    def pinned(self):
        return find_pinned(self.stepper.pods.values(), self.stepper.store.snapshot.node.topology)

    def measure(self, seconds=1, meanwhile=lambda: None):
        """What is said of the first pinned container."""
        reader, pinned = ActivityReader(self.stepper.settings, self.stepper.pipeline.cgroup_of), self.pinned()
        self.kernel.advance(0)
        before = reader.first_sample(pinned)
        self.kernel.advance(seconds)
        meanwhile()
        samples = [
            each._replace(time=at, irqs=each.irqs._replace(time=at) if hasattr(each.irqs, "time") else each.irqs)
            for each, at in ((before, 0), (reader.next_sample(pinned), seconds))
        ]
        found = next(judge(reader.between(*samples), pinned, self.stepper.store.snapshot.node))
        self.message = interference_message(found, reader.irqs.name, sees_processes=False)
        return describe([self.message], with_figures=False)

    def work(self, *cpus, share=1):
        self.load.used = share * len(cpus)
        self.kernel.tasks.update(dict.fromkeys(cpus, share))


@pytest.fixture(params=[CgroupLayout(), CgroupLayout(1, "cgroupfs")], ids=["v2", "v1"])
def either(request, root):
    return Bench(root, pod("p", cpus=[2, 3], memory=[Memory("memory", 1 << 30, (0,))]), layout=request.param)


@pytest.fixture
def bench(root):
    return Bench(root, pod("p", cpus=[2, 3]))


def fault(said, problem):
    assert said.problems == [problem]
    finding, _, fix = said.faults[0].partition(". Fix: ")
    assert fix
    return finding


def test_a_quiet_pod_is_not_at_fault_and_its_unused_cpus_are_a_note(bench):
    assert bench.measure() == Remarks(notes=["container main holds CPUs 2-3 and hardly used them"])
    bench.work(3)
    assert bench.measure().notes == ["container main holds CPU 2 and hardly used it"]


def test_a_pod_that_polls_is_not_at_fault(bench):
    bench.work(2, 3)
    assert bench.measure() == Remarks()
    assert describe([bench.message], with_figures=True).notes == [
        "container main on CPUs 2-3: used 2.00 CPUs, other tasks 0.00, steal 0.00, throttled 0.00, waiting 0%, "
        "other devices' interrupts 0/s, anonymous memory 48Ki on NUMA 0 and 56Ki on NUMA 1"
    ]


def test_a_host_process_on_the_cpu_of_an_idle_pod(either):
    either.kernel.tasks[2] = 1
    assert fault(either.measure(), "other-tasks").startswith("other tasks took 100% of a CPU on CPUs 2-3 of container")
    either.kernel.tasks[2] = 0.4
    said = either.measure()
    assert (said.faults, said.notes[0][:32]) == ([], "other tasks took 40% of a CPU on")


def test_less_time_is_a_fault_when_the_cpus_are_full(either):
    either.work(2, 3)
    either.load.used = 1.8
    assert "took 20% of a CPU" in fault(either.measure(), "other-tasks")


def test_less_time_is_a_fault_when_the_container_waits_and_then_its_threads_are_not_blamed(bench):
    bench.work(2)
    bench.load.used, bench.load.waited = 0.7, 0.3
    said = bench.measure()
    assert said.problems == ["other-tasks", "waiting"]
    assert said.faults[1] == "container main waited for a CPU 30% of the time, probably because of the fault above"


def test_ticks_that_fell_on_a_cpu_that_was_mostly_idle_are_not_blamed_on_others(bench):
    def oversample():
        path = bench.node.root / "proc/stat"
        put(path, re.sub(r"(?m)^cpu2 (\d+)", lambda match: f"cpu2 {int(match[1]) + 80}", path.read_text()))

    bench.work(2, share=0.1)
    assert bench.measure(meanwhile=oversample).faults == []
    assert bench.message.other_cpus < 0.03


def test_a_cgroup_that_lags_on_tickless_cpus_is_not_blamed_on_others(bench):
    bench.kernel.stop_ticks(2, 3)
    bench.work(2, 3)
    bench.load.used = 0
    said = bench.measure()
    assert (said.faults, bench.message.HasField("other_cpus")) == ([], False)
    assert said.not_checked[0].startswith(
        "other tasks: other tasks seem to have taken 2.0 CPUs, but the kernel's counts"
    )


@pytest.mark.parametrize(("pollers", "used"), [((), 0), ((2, 3), 1.5)])
def test_on_tickless_cpus_the_duration_that_check_suggests_is_enough(bench, pollers, used):
    bench.kernel.stop_ticks(2, 3)
    bench.kernel.tasks.update({2, *pollers})
    bench.load.used, bench.load.waited = used, 0.25 * bool(used)
    said = bench.measure()
    assert all("Other tasks may be the cause" in each for each in said.faults)
    seconds = int(re.search(r"Try --measure (\d+)s", said.not_checked[0])[1])
    assert (seconds < 10, bench.measure(seconds).problems[0]) == (True, "other-tasks")


def test_idle_cpus_of_a_large_container_add_nothing_to_the_margin(root):
    bench = Bench(root, pod("p", cpus=range(2, 64)), machine=two_socket_machine(cores_per_socket=32))
    bench.kernel.tasks[9] = 1
    assert bench.measure().problems == ["other-tasks"]


def test_without_pressure_others_on_a_pollers_cpu_are_a_fault_and_on_a_spare_one_a_note(root):
    bench = Bench(root, pod("p", cpus=range(2, 8)), layout=CgroupLayout(1))
    bench.work(2, 3, 4, 5, 6)
    bench.kernel.tasks[7] = 0.5
    assert (bench.measure().faults, bench.measure().notes[0][:20]) == ([], "other tasks took 50%")
    bench.kernel.tasks[7], bench.load.used = 0, 4.5
    assert bench.measure().problems == ["other-tasks"]


def test_steal_on_the_one_cpu_that_is_in_use(either):
    either.work(2, share=0.85)
    either.kernel.steal[2] = 0.15
    expected = "the hypervisor took 15% of a CPU as steal time on CPUs 2-3 of container main"
    assert fault(either.measure(), "steal") == expected


def test_the_interrupts_of_another_device_by_name_and_rate(either):
    either.kernel.irq(40, "mlx5_comp3", OTHER_NIC).update({2: 5000, 9: 70_000})
    either.kernel.irq(41, "nvme0q3", DISK, "0x010802")
    either.kernel.irq(42, "eth9\x1b[2J").update({3: 400})
    assert fault(either.measure(), "interrupts") == (
        f"interrupts fired on CPUs 2-3 of container main: mlx5_comp3 (IRQ 40 of {OTHER_NIC}, not the pod's device) "
        "5,000/s; eth9\\x1b[2J (IRQ 42, not the pod's device) 400/s"
    )


def test_many_slow_interrupts_on_one_cpu_add_up(bench):
    for number in range(20):
        bench.kernel.irq(number, f"q{number}", OTHER_NIC)[2 + number % 2] = 60
    assert bench.measure().faults == []
    bench.kernel.irq(20, "q20", OTHER_NIC)[2] = 500
    assert bench.measure().problems == ["interrupts"]


def test_the_interrupts_of_its_own_device_are_a_note_and_hide_no_others(root):
    bench = Bench(root, pod("p", cpus=[2, 3], devices=[Device("example.com/nic", NIC)]))
    for number in range(8):
        bench.kernel.irq(number, f"vfio-msix[{number}]", NIC)[2] = 90_000
    said = bench.measure()
    assert (said.faults, said.not_checked) == ([], [])
    assert f"vfio-msix[0] (IRQ 0 of {NIC}, the pod's device) 90,000/s" in said.notes[0]
    bench.kernel.irq(40, "eth0-rx", OTHER_NIC)[3] = 2000
    assert f"eth0-rx (IRQ 40 of {OTHER_NIC}, not the pod's device) 2,000/s" in fault(bench.measure(), "interrupts")


def test_interrupts_are_no_fault_while_they_may_be_those_of_an_unidentified_gpu(root):
    bench = Bench(root, pod("p", cpus=[2, 3], gpus=[0]))
    bench.kernel.irq(40, "nvidia", OTHER_NIC, "0x030200")[2] = 3000
    said = bench.measure()
    assert said.faults == []
    assert "unknown whether the pod's own devices cause them" in said.not_checked[0]
    assert f"nvidia (IRQ 40 of {OTHER_NIC}, perhaps the pod's device) 3,000/s" in said.notes[0]


def test_an_unidentified_gpu_does_not_excuse_the_device_of_another_pod(root):
    bench = Bench(root, pod("p", cpus=[2, 3], gpus=[0]), pod("q", devices=[Device("example.com/nic", NIC)]))
    bench.kernel.irq(40, "vfio-msix[0]", NIC)[2] = 3000
    assert bench.measure().problems == ["interrupts"]


def test_a_disks_interrupts_are_its_own_if_it_does_the_io(either):
    either.kernel.irq(41, "nvme0q3", DISK, "0x010802")[2] = 8000
    assert "not the pod's device" in fault(either.measure(), "interrupts")
    either.load.io_requests = 8000
    said = either.measure()
    assert (said.faults, ", the pod's device) 8,000/s" in said.notes[0]) == ([], True)


@pytest.mark.parametrize("name", ["arch_timer", "IPI", "kvm guest vtimer", "riscv-timer", "timer2", "resched2"])
def test_the_kernels_own_interrupts_are_left_out_on_every_architecture(bench, name):
    bench.kernel.irq(11, name)[2] = 4000
    assert (bench.measure().faults, list(bench.message.interrupts)) == ([], [])
    cut_short = partial(put, bench.node.root / "sys/kernel/irq/11/per_cpu_count", "1,2,3")
    assert bench.measure(meanwhile=cut_short).not_checked == []


def test_an_interrupt_that_is_freed_or_made_meanwhile(bench):
    bench.kernel.irq(40, "old", OTHER_NIC)[2] = 5000
    bench.kernel.irq(41, "reused", OTHER_NIC)[2] = 5000

    def change():
        irqs = bench.node.root / "sys/kernel/irq"
        shutil.rmtree(irqs / "40")
        put(irqs / "41/per_cpu_count", ",".join(["0"] * 16) + "\n")
        put(irqs / "42/per_cpu_count", ",".join(["7"] * 16) + "\n")

    assert bench.measure(meanwhile=change).faults == []
    assert [(each.number, each.per_second) for each in bench.message.interrupts] == [(42, 14)]


@given(st.lists(st.tuples(*[st.sampled_from([0, 1, 9, 10, 11, 19, 100, 101, 4294967295])] * 2), min_size=1))
def test_the_search_for_changed_counts_finds_what_comparing_each_would(pairs):
    lines = ({"7": ",".join(map(str, counts)).encode() + b"\n"} for counts in zip(*pairs, strict=True))
    reader = IrqReader(Path("/nonexistent"), Path("/nonexistent"))
    fired = reader.fired(*starmap(IrqCounts, enumerate(lines)), range(len(pairs)), ())
    expected = {cpu: new - old for cpu, (old, new) in enumerate(pairs) if new > old}
    assert [each.per_second for each in fired] == [expected] * bool(expected)


def test_time_in_interrupts_is_a_fault_only_if_another_device_causes_it(bench):
    bench.kernel.softirq[2] = 0.7
    said, spent = bench.measure(), "the kernel spent 70% of a CPU on interrupts on CPUs 2-3 of container main"
    assert (said.faults, said.notes[0]) == ([], spent)
    assert said.not_checked == [
        "interrupts: the CPUs get many interrupts, but it is unknown whether the pod's own devices cause them"
    ]
    bench.kernel.irq(40, "eth0-rx", OTHER_NIC)[2] = 400
    assert (
        fault(bench.measure(), "interrupts") == f"{spent}: eth0-rx (IRQ 40 of {OTHER_NIC}, not the pod's device) 400/s"
    )


@pytest.mark.parametrize(
    ("cpu", "whose"), [(2, "held by default/q/main"), (4, "in the shared pool"), (0, "reserved")], ids=str
)
def test_a_busy_sibling_and_whose_it_is(root, cpu, whose):
    bench = Bench(root, pod("p", cpus=[cpu + 1]), pod("q", cpus=[2]))
    bench.kernel.tasks[cpu] = 1
    expected = f"container main shares a core with CPU {cpu}, which is {whose} and was 100% busy"
    assert (bench.measure().faults, bench.measure().notes[0]) == ([], expected)
    bench.work(cpu + 1)
    assert fault(bench.measure(), "smt-sibling") == expected


def test_throttling(either):
    either.work(2, share=0.5)
    either.load.throttled = 0.5
    assert fault(either.measure(), "throttling") == "a CPU limit throttled container main, which lost 50% of a CPU"


@pytest.mark.parametrize("level", ["..", "container"])
def test_throttling_by_the_pods_limit_or_in_cruns_child(bench, level):
    path = bench.node.cgroups.container_path(bench.node.kubelet.pods[0], "main") / level / "cpu.stat"
    put(path, "throttled_usec 0\n")
    if level == "..":
        assert bench.measure(meanwhile=lambda: put(path, "throttled_usec 400000\n")).problems == []
    bench.work(2, share=0.5)
    assert bench.measure(meanwhile=lambda: put(path, "throttled_usec 400000\n")).problems == ["throttling"]


def test_more_threads_than_cpus(bench):
    bench.work(2, 3)
    bench.load.waited = 0.9
    assert fault(bench.measure(), "waiting") == "container main waited for a CPU 90% of the time"
    bench.kernel.tasks[3], bench.load.used = 0, 1
    assert "Fix: spread the container's threads" in bench.measure().faults[0]


def test_far_memory(either):
    either.load.anonymous = {0: 100 * MIB, 1: 20 * MIB}
    assert either.measure().faults == []
    either.load.anonymous = {0: 100 * MIB, 1: 300 * MIB}
    assert fault(either.measure(), "far-memory") == (
        "75% of the anonymous memory of container main is away from its CPUs on NUMA 0: "
        "it has 100Mi on NUMA 0 and 300Mi on NUMA 1"
    )


def test_far_hugepages_and_a_kernel_that_does_not_place_them(bench):
    bench.load.hugepages = {1: 64 * MIB}
    assert "100% of the hugepages-2Mi of container main" in fault(bench.measure(), "far-hugepages")
    cgroup = bench.node.cgroups.container_path(bench.node.kubelet.pods[0], "main")
    for current, not_checked in (("0", 0), (str(64 * MIB), 1)):
        put(cgroup / "hugetlb.2MB.current", f"{current}\n")
        said = bench.measure(meanwhile=(cgroup / "hugetlb.2MB.numa_stat").unlink)
        assert (said.faults, len(said.not_checked)) == ([], not_checked)


@pytest.mark.parametrize("lacks", ["cpus", "memory"])
def test_memory_is_not_far_where_a_numa_node_lacks_cpus_or_memory(root, lacks):
    first, second = MACHINE.numa_nodes
    nodes = {
        "cpus": (replace(first, cpu_ids=tuple(range(16))), NumaNode(1, (), 8 << 30, ())),
        "memory": (replace(first, memory_bytes=0, hugepages=()), second),
    }
    bench = Bench(root, pod("p", cpus=[2, 3]), machine=replace(MACHINE, numa_nodes=nodes[lacks]))
    bench.load.anonymous = {1: 900 * MIB}
    assert (bench.measure().faults, bench.measure().not_checked) == ([], [])


def test_hugepages_are_not_checked_while_their_sizes_are_unknown(root):
    bench = Bench(root, pod("p", cpus=[2, 3]))
    put(root / "sys/devices/system/node/node1/hugepages/hugepages-2048kB/nr_hugepages", "x\n")
    bench.stepper = Stepper(root, file_events=False)
    bench.read_node()
    assert bench.measure().not_checked[0].startswith("hugepage placement: sysfs does not say which sizes")


def test_cgroup_v1_does_not_count_waiting(root):
    said = Bench(root, pod("p", cpus=[2, 3]), layout=CgroupLayout(1)).measure()
    assert [each.partition(":")[0] for each in said.not_checked] == ["waiting for a CPU", "hugepage placement"]


@pytest.mark.parametrize("text", [None, "", "\0\xff", "usage_usec -1\nanon N0=x\ncpu2 1 2\nsome total=\n1,x"])
@pytest.mark.parametrize(
    ("name", "lost"),
    [
        ("proc/stat", "other tasks and steal time"),
        ("cpu.stat", "other tasks( and throttling)?"),
        ("cpu.pressure", "waiting for a CPU"),
        ("memory.numa_stat", "memory placement"),
    ],
)
def test_a_file_that_is_missing_or_malformed_is_named_and_never_taken_for_zero(bench, name, lost, text):
    cgroup = bench.node.cgroups.container_path(bench.node.kubelet.pods[0], "main")
    path = (bench.node.root if "/" in name else cgroup) / name
    bench.work(2, 3)
    said = bench.measure(meanwhile=path.unlink if text is None else lambda: put(path, text))
    assert said.faults == []
    assert re.match(f"{lost}: cannot read .*{name}: .", said.not_checked[0]), said


@pytest.mark.parametrize("line", ["", "1,2", "x," * 15 + "x"])
def test_a_malformed_count_of_interrupts(bench, line):
    bench.kernel.irq(40, "eth0")
    said = bench.measure(meanwhile=lambda: put(bench.node.root / "sys/kernel/irq/40/per_cpu_count", line))
    assert said.not_checked[0].startswith("interrupts: a per_cpu_count in")


def test_counters_that_stand_still_are_not_believed(bench):
    stat = bench.node.root / "proc/stat"
    frozen = stat.read_text()
    said = bench.measure(meanwhile=lambda: put(stat, frozen))
    assert said.not_checked == ["other tasks and steal time: the kernel counted no time for CPU 2"]


def test_a_container_that_can_run_elsewhere_has_no_figure_for_others(root):
    bench = Bench(root, pod("p", cpus=[2, 3]), cpusets={"p": (2, 3, 4)})
    assert bench.measure().not_checked[0].startswith("other tasks: the container may also run on other CPUs")


def test_pod_level_cpus_are_measured_for_the_containers_that_share_them(root):
    sharing = replace(pod("p", container("a"), container("b"), container("c", cpus=[4, 5])), cpu_ids=(2, 3, 4, 5))
    bench = Bench(root, sharing)
    assert [(each.container, each.cpu_ids) for each in bench.pinned()] == [("", (2, 3)), ("c", (4, 5))]
    bench.work(2, 3)
    bench.loads[0].used = bench.loads[1].used = 1
    assert bench.measure() == Remarks()


def test_an_init_container_is_measured_while_it_runs(root):
    init = container("init", cpus=[2, 3, 4, 5])
    bench = Bench(root, staged := pod("p", cpus=[2, 3], unlisted=[init]))
    assert [each.container for each in bench.pinned()] == ["main"]
    shutil.rmtree(bench.node.cgroups.container_path(staged, "main"))
    bench.node.write_container(staged, "init", Enforced((2, 3, 4, 5)))
    bench.stepper.step(99, bench.node.kubelet.answers[LIST](b""), 1)
    assert [(each.container, each.cpu_ids, each.members) for each in bench.pinned()] == [
        ("init", (2, 3, 4, 5), ("init",)),
        ("main", (2, 3), ()),
    ]


def asking(name, millis, **holds):
    return replace(container(name, **holds), allocated=Resources(millis))


def test_which_containers_a_driver_has_given_exclusive_cpus(root):
    cpus = claim("cpus", device("cpudevnuma0", driver="dra.cpu"))
    cases = {
        pod("nri", asking("main", 2000)): (2, 3),
        pod("dra", asking("main", 0, claims=[cpus])): (4, 5),
        pod("mixed", asking("main", 1500)): (6, 8, 9),
        pod("in-a-pool", asking("main", 2000)): (8, 9),
        pod("together", asking("a", 1000), asking("b", 1000)): (10, 11),
        pod("alone-in-a-pool", asking("main", 1500)): (12, 13),
    }
    bench = Bench(root, *cases, pod("shared"), cpusets={each.name: cpuset for each, cpuset in cases.items()})
    assert {(each.pod.name, each.container): each.cpu_ids for each in bench.pinned()} == {
        ("nri", "main"): (2, 3),
        ("dra", "main"): (4, 5),
        ("mixed", "main"): (6,),
        ("together", "a,b"): (10, 11),
    }
    bench.kernel.tasks[4] = 1
    assert bench.measure().problems == ["other-tasks"]


def test_a_container_that_is_alone_on_its_cpus_is_not_judged_while_its_request_is_unknown(root):
    bench = Bench(root, pod("p"), cpusets={"p": (2, 3)})
    (bench.node.kubelet_root / "allocated_pods_state").unlink()
    bench.stepper = Stepper(root, file_events=False)
    bench.read_node()
    bench.load.throttled = 1
    assert bench.measure() == Remarks(
        not_checked=["exclusive CPUs: the container's CPU request is unknown, so its CPUs may be a shared pool"]
    )


def test_the_manual_states_each_threshold():
    page = (REPOSITORY / "docs/interference.md").read_text()
    table = page.partition("## Causes and thresholds")[2].partition("\n## ")[0]
    stated = re.findall(r"\*\*([\d,]+)(%| MiB|)\*\*", table)
    figures = [int(number.replace(",", "")) * {"%": 0.01, " MiB": MIB, "": 1}[unit] for number, unit in stated]
    assert figures == pytest.approx([value for name, value in vars(thresholds).items() if name.isupper()])
