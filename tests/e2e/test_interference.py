"""Each cause of a slow pinned pod is set up on the real node. `check` must name it, and clear when it ends."""

import json
import shlex
from contextlib import contextmanager

import pytest

from tests.e2e.cluster import until
from tests.e2e.pods import container, pod
from tests.e2e.release import ask

EVERY_KIND_OF_CGROUP = "default", "cgroup-v1", "containerd-2"
SPIN = "while :; do :; done"
# The arguments are the flags of mmap and, if the pages are to come from one NUMA node, its number.
HOLD_MEMORY = """
import ctypes, mmap, sys, time
if sys.argv[2:]:
    assert ctypes.CDLL(None).syscall(238, 2, ctypes.byref(ctypes.c_long(1 << int(sys.argv[2]))), 64) == 0
pages = mmap.mmap(-1, 32 << 20, flags=int(sys.argv[1], 0))
for offset in range(0, len(pages), 4096):
    pages[offset] = 1
time.sleep(9999)
"""
ANONYMOUS, HUGE = "0x22", "0x40022"
MIGRATE_PAGES = """
import ctypes, sys
masks = [ctypes.byref(ctypes.c_long(1 << int(node))) for node in sys.argv[1:3]]
for pid in sys.stdin:
    ctypes.CDLL(None).syscall(256, int(pid), 64, *masks)
"""


class Victim:
    def __init__(self, cluster, agent, name):
        self.cluster, self.name = cluster, name
        until(lambda: agent.get(name).containers[0].HasField("enforced"))
        self.cpus = list(agent.get(name).containers[0].cpu_ids)
        self._id = cluster.get("pod", name)["status"]["containerStatuses"][0]["containerID"].rpartition("/")[2]

    def cgroup(self, controller):
        top = f"/sys/fs/cgroup/{controller}/" if self.cluster.machine == "cgroup-v1" else "/sys/fs/cgroup"
        return self.cluster.ssh(f"find {top} -type d -name '*{self._id}*'").strip()

    def check(self):
        done = ask("check", f"default/{self.name}", "-o", "json")
        (report,) = json.loads(done.stdout)["pods"]
        assert done.returncode == (report["result"] == "faulty")
        return report

    def finds(self, problem, *texts):
        report = until(lambda: problem in (report := self.check())["problems"] and report, self.check)
        assert report["result"] == "faulty"
        assert [each for each in report["faults"] if all(text in each for text in (*texts, "Fix: "))], report["faults"]
        return report["interference"][0]

    def clears(self, problem):
        until(lambda: problem not in self.check()["problems"], self.check)

    @contextmanager
    def running(self, command):
        pid = self.cluster.kubectl("exec", self.name, "--", "sh", "-c", f"{command} >/dev/null 2>&1 & echo $!")
        try:
            yield
        finally:
            self.cluster.kubectl("exec", self.name, "--", "sh", "-c", f"kill {pid}")

    def spinning(self):
        return self.running(f"sh -c '{SPIN}'")

    def holding(self, *arguments):
        return self.running(shlex.join(["python", "-c", HOLD_MEMORY, *map(str, arguments)]))


@contextmanager
def service(cluster, cpu, command=SPIN):
    cluster.ssh(f"systemd-run -q --collect -u nuisance taskset -c {cpu} sh -c '{command}'")
    try:
        yield
    finally:
        cluster.ssh("systemctl stop nuisance")


@contextmanager
def written(cluster, path, text):
    before = cluster.ssh(f"cat {path} && echo {text} >{path}").strip()
    try:
        yield
    finally:
        cluster.ssh(f"echo {before} >{path}")


def start(cluster, agent, name="victim", cpu=2, **more):
    main = container(cpu=cpu, image=agent.image, **more)
    main["resources"]["limits"] |= {"memory": "128Mi", "hugepages-2Mi": "32Mi"}
    cluster.start(pod(name, main))
    return Victim(cluster, agent, name)


def outcomes(figures):
    return {each["cause"]: each["outcome"] for each in figures["checks"]}


@pytest.mark.on(*EVERY_KIND_OF_CGROUP)
def test_each_cause_is_named_and_clears_and_the_same_pod_in_peace_passes_ten_times(cluster, agent):
    victim, is_v1 = start(cluster, agent), cluster.machine == "cgroup-v1"
    cpu, home = victim.cpus[0], victim.cpus[0] // 4

    with service(cluster, cpu):
        assert victim.finds("other-tasks", "other tasks took", "hostPID")["other_cpus"] > 0.75
    victim.clears("other-tasks")

    with interrupts(cluster, "0000:41:00.0", cpu) as number:
        victim.finds("interrupts", f"-input (IRQ {number} of 0000:41:00.0, not the pod's device)")
    victim.clears("interrupts")

    with victim.spinning():
        limit = ("cpu.cfs_quota_us", "20000") if is_v1 else ("cpu.max", "20000 100000")
        with written(cluster, f"{victim.cgroup('cpu')}/{limit[0]}", limit[1]):
            assert victim.finds("throttling", "a CPU limit throttled")["used_cpus"] < 0.4
        victim.clears("throttling")
        if not is_v1:
            with victim.spinning(), victim.spinning():
                victim.finds("waiting", "waited for a CPU", "busy threads")
            victim.clears("waiting")

    with victim.holding(ANONYMOUS):
        until(lambda: int(victim.check()["interference"][0]["pages"][0]["bytes_by_numa_node"][str(home)]) > 32 << 20)
        pids = f"find {victim.cgroup('memory')} -name cgroup.procs | xargs cat"
        cluster.ssh(f"{pids} | python3 -c {shlex.quote(MIGRATE_PAGES)} {home} {1 - home}")
        victim.finds("far-memory", f"away from its CPUs on NUMA {home}", f"Mi on NUMA {1 - home}")
        cluster.ssh(f"{pids} | python3 -c {shlex.quote(MIGRATE_PAGES)} {1 - home} {home}")
        victim.clears("far-memory")

    if not is_v1:
        # Without the memory manager, every container has such a cpuset.
        mems = cluster.ssh(f"find {victim.cgroup('cpuset')} -name cpuset.mems").split()
        with written(cluster, mems[0], "0-1"), written(cluster, mems[-1], "0-1"), victim.holding(HUGE, 1 - home):
            victim.finds("far-hugepages", "hugepages-2Mi", f"32Mi on NUMA {1 - home}")
        victim.clears("far-hugepages")

    until(lambda: victim.check()["result"] == "fine", victim.check)
    unmeasured = {"WAITING", "FAR_HUGEPAGES"} if is_v1 else set()
    for _ in range(10):
        report = victim.check()
        assert (report["result"], report["faults"]) == ("fine", [])
        found = outcomes(report["interference"][0])
        assert {cause for cause, outcome in found.items() if outcome == "NOT_MEASURED"} == unmeasured
        assert any("hardly used" in note for note in report["notes"])
    assert "1 pod: 1 " + ("partly checked" if is_v1 else "fine") in agent.exec("podresources-agent", "check", "victim")


@contextmanager
def interrupts(cluster, address, cpu):
    """The lab's network cards are random number generators, which interrupt at each read."""
    name = cluster.ssh(f"cd /sys/bus/pci/devices/{address} && ls -d virtio*").strip()
    number = cluster.ssh(f"grep -l {name}-input /sys/kernel/irq/*/actions").split("/")[4]
    # The generators are numbered in the order of their virtio devices.
    generators = cluster.ssh("cd /sys/bus/virtio/drivers/virtio_rng && ls -dv virtio*").split()
    with (
        written(cluster, "/sys/class/misc/hw_random/rng_current", f"virtio_rng.{generators.index(name)}"),
        written(cluster, f"/proc/irq/{number}/smp_affinity_list", cpu),
        service(cluster, 0, "exec cat /dev/hwrng >/dev/null"),
    ):
        yield number


def test_the_interrupts_of_its_own_device_are_no_fault(cluster, agent):
    victim = start(cluster, agent, nic=1)
    (nic,) = agent.get("victim").containers[0].devices
    with interrupts(cluster, nic.id, victim.cpus[0]) as number:
        report = until(lambda: f"(IRQ {number} " in str((report := victim.check())["notes"]) and report)
    assert f"(IRQ {number} of {nic.id}, the pod's device)" in str(report["notes"])
    assert "interrupts" not in report["problems"]


def test_a_busy_sibling_is_named_with_its_holder(cluster, agent):
    pods = [start(cluster, agent, name, cpu=1) for name in "abc"]
    victim, other = next((a, b) for a in pods for b in pods if a.cpus[0] ^ 1 == b.cpus[0])
    with victim.spinning():
        with other.spinning():
            victim.finds("smt-sibling", f"CPU {other.cpus[0]}, which is held by default/{other.name}/main")
        victim.clears("smt-sibling")


def test_a_container_that_a_driver_has_pinned_is_measured(cluster, agent):
    """An NRI plugin has the runtime write the cpuset of a container that kubelet takes to be shared."""
    cluster.start(pod("victim", container(resources={"requests": {"cpu": "1"}})))
    victim = Victim(cluster, agent, "victim")
    assert victim.check()["interference"] == []
    # Kubelet writes the cpuset once more after the start, and whenever the pool changes.
    pin = f"echo 7 | tee {victim.cgroup('cpuset')}/cpuset.cpus"
    until(lambda: cluster.ssh(pin) and victim.check()["interference"])
    with service(cluster, 7):
        victim.finds("other-tasks", "on CPU 7 of container main")
    victim.clears("other-tasks")


@pytest.mark.last
@pytest.mark.on("default", "cgroup-v1")
def test_with_the_nodes_pid_namespace_the_service_that_took_the_time_is_named(cluster, agent):
    agent.install("--set", "hostPID=true")
    victim = start(cluster, agent)
    with service(cluster, victim.cpus[0]):
        pid = cluster.ssh("systemctl show -P MainPID nuisance").strip()
        victim.finds("other-tasks", f"sh (PID {pid}, nuisance.service)")
