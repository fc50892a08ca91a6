"""Devices as people name them: contested, shared, unallocatable, or pasted from the kernel's log."""

import json
import re
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import pytest

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.model.devices import Device, Devices
from podresources_agent.model.pods import Memory
from podresources_agent.simulator.sysfs import two_socket_machine
from tests.support.hardware import add_nvidia_gpu
from tests.support.kubelet import restart
from tests.support.metrics import ANY_PORT, Scrape
from tests.support.pods import GPU, container, gpu, pod
from tests.support.waiting import wait_for

NVIDIA = "nvidia.com/gpu"
UUID = "GPU-9a613ad4-057b-4fb1-8572-ae2d3c112a92"
ENDS_IN_DIGITS = "GPU-2086cea6-1668-6969-eb8c-123456789012"


@pytest.fixture
def start(start):
    return lambda **settings: start(metrics_address=ANY_PORT, **settings)


@pytest.fixture
def holders(cli):
    def ask(thing, *options, field="id"):
        reply = json.loads(cli("who", thing, "-o", "json", *options).stdout)
        return {each["name"]: each.get(field) for each in reply.get("holdings", ())}

    return ask


def offer(node, *devices):
    """Kubelet rewrites its device checkpoint whenever a plugin reports."""
    node.kubelet.allocatable = replace(node.kubelet.allocatable, devices=Devices.of(devices))
    node.checkpoint()


def unallocatable(agent):
    return [device.id for device in agent.allocatable().unallocatable_devices]


def run_each(node, ids, resource=NVIDIA):
    for name, device_id in ids.items():
        node.run(pod(name, devices=[Device(resource, device_id)]))


@pytest.mark.parametrize("is_decided", [False, True])
def test_25_a_contested_gpu_has_both_holders(node, start, said, holders, is_decided):
    node.install(two_socket_machine(), [gpu(0), gpu(1)])
    node.run(pod("a", gpus=[0]))
    node.run(b := pod("b", gpus=[0]))
    if is_decided:
        node.checkpoint(replace(b, containers=(container(),)))
    agent = start()

    assert holders("GPU-0", field="contested") == {"a": True, "b": True}
    answer = said("who", "GPU-0")
    assert "default/a main GPU-0" in answer
    assert "default/b main GPU-0" in answer
    assert "GPU-0 is contested" in answer
    assert f"favour {'default/a' if is_decided else 'none'}." in answer
    assert [device.id for device in agent.allocatable().free_devices] == ["GPU-1"]
    assert [(rival.name, rival.uid) for rival in agent.get("a").rivals] == [("b", b.uid)]

    scrape = Scrape(agent)
    assert set(scrape.by("device_info", "pod", "container", "device")) == {(name, "main", "GPU-0") for name in "ab"}
    assert set(scrape.by("device_contested", "pod", "confirmed")) == {("a", str(is_decided).lower()), ("b", "false")}
    for options in ((), ("--exclusive",), ("--resource", GPU)):
        assert said("list", *options).count("GPU-0 contested:GPU-0") == 2
    assert f"kubelet also lists default/b with {GPU} GPU-0" in said("check", "a", code=1)
    assert f"kubelet also lists default/a with {GPU} GPU-0" in said("check", "b", code=1)
    assert "[AB] GPU-0" in said("topology")
    assert f"Problems: kubelet also lists default/b with {GPU} GPU-0" in said("get", "a")


def test_25_a_cpu_that_no_file_decides_is_drawn_as_contested(node, start, said):
    node.install(two_socket_machine())
    node.run(pod("a", cpus=[2]))
    node.run(pod("b", cpus=[2]))
    start()
    # A conflict is believed only after a second read.
    wait_for(lambda: "* contested" in said("topology"))


def test_25_contested_cpus_come_and_go_without_a_change_of_assignment(node, start, said, holders):
    node.install(two_socket_machine())
    node.run(a := pod("a", cpus=[2, 3]))
    node.run(b := pod("b", cpus=[4]))
    agent = start(admission_timeout="100ms")
    mirror = agent.watch()
    node.list(replace(b, containers=(container(cpus=[3, 4]),)))
    assert sorted(agent.settled_story(mirror)) == ["MODIFIED a", "MODIFIED b"]
    assert holders("cpu3", field="contested") == {"a": True, "b": True}
    assert holders("cpu2", field="contested") == {"a": False}
    assert "cpu 3 is contested" in said("who", "cpu:2-4")
    assert said("list").count("contested:cpu3") == 2
    contested = Scrape(agent).by("cpuset_contested", "pod", "cpus", "confirmed")
    assert set(contested) == {("a", "3", "true"), ("b", "3", "false")}

    then = datetime.now(UTC).isoformat()
    node.list(b)
    wait_for(lambda: holders("cpu3", field="contested") == {"a": False})
    assert holders("cpu3", "--at", then, field="unconfirmed") == {"a": False, "b": True}
    assert holders("cpu3", field="since_earlier") == {"a": True}
    assert not agent.get(uid=a.uid).rivals
    assert not Scrape(agent).by("cpuset_contested", "pod")


def test_36_replicas_resolve_to_their_physical_gpu(node, start, said, holders):
    bases = {
        f"{UUID}-0": UUID,
        f"{UUID}-1": UUID,
        f"{UUID}-memory-17": UUID,
        f"{UUID}-_-3": UUID,
        "nvidia1/vgpu0": "nvidia1",
        "nvidia1/vgpu1": "nvidia1",
        "nvidia10/gi1/vgpu0": "nvidia10/gi1",
        ENDS_IN_DIGITS: ENDS_IN_DIGITS,
        "GPU-1": "GPU-1",
    }
    ids = {f"p{number}": device_id for number, device_id in enumerate(bases)}
    run_each(node, ids)
    agent = start()
    assert dict(Scrape(agent).by("device_info", "device", "base_device").keys()) == bases
    for base in bases.values():
        assert holders(base) == {name: each for name, each in ids.items() if bases[each] == base}
    assert holders(f"{UUID}-1") == {"p1": f"{UUID}-1"}
    assert holders(ENDS_IN_DIGITS.rpartition("-")[0]) == holders("GPU") == {}
    assert "default/p3 main" in said("who", UUID)


def test_38_an_idle_gpu_that_leaves_the_list_is_unallocatable(node, start, said):
    node.install(two_socket_machine(), [gpu(2), gpu(3)])
    agent = start()
    assert Scrape(agent).by("node_unallocatable_devices", "resource") == {GPU: 0}
    offer(node, gpu(2))
    wait_for(lambda: unallocatable(agent) == ["GPU-3"])
    answer = said("who", "GPU-3")
    assert "GPU-3 is unallocatable" in answer
    assert "spelling" not in answer
    assert said("who", "GPU-2") == "No pod was given GPU-2."
    scrape = Scrape(agent)
    assert scrape.by("node_device_unallocatable", "device", "numa_nodes") == {("GPU-3", "1"): 1}
    assert scrape.by("node_unallocatable_devices", "resource") == {GPU: 1}
    assert "GPU-3 is unallocatable" in said("free")
    assert "unallocatable" not in said("free", "--numa", 0)

    offer(node, gpu(2), gpu(3))
    wait_for(lambda: not unallocatable(agent))
    assert not Scrape(agent).by("node_device_unallocatable", "device")
    assert [agent.log().count(f"GPU-3 became {state}") for state in ("unallocatable", "allocatable again")] == [1, 1]


def test_38_a_kubelet_restart_neither_adds_nor_heals_a_device(node, start, said):
    node.install(two_socket_machine(), [gpu(1), gpu(2), gpu(3)])
    node.run(a := pod("a", gpus=[1]))
    agent = start()
    offer(node, gpu(1), gpu(2))
    wait_for(lambda: unallocatable(agent))
    node.kubelet.stop()
    agent.wait_until_stale()
    offer(node)
    restart(node.kubelet, a)
    wait_for(lambda: not (reply := agent.allocatable()).stale and not reply.devices)
    assert unallocatable(agent) == ["GPU-3"]
    assert said("who", "GPU-2") == "No pod was given GPU-2."
    offer(node, gpu(1), gpu(2))
    wait_for(lambda: agent.allocatable().devices)
    assert unallocatable(agent) == ["GPU-3"]
    assert agent.log().count(" became ") == 1


def test_38_a_gpu_that_comes_back_as_replicas_is_not_missed(node, start):
    offer(node, gpu(0), gpu(1))
    agent = start()
    offer(node)
    wait_for(lambda: unallocatable(agent) == ["GPU-0", "GPU-1"])
    offer(node, *(Device(f"{GPU}.shared", f"GPU-0::{n}") for n in range(2)))
    wait_for(lambda: unallocatable(agent) == ["GPU-1"])
    offer(node, gpu(0), gpu(1))
    wait_for(lambda: not unallocatable(agent))


def test_38_only_the_latest_devices_to_leave_are_remembered(node, start):
    def batch(letter):
        return [Device(NVIDIA, f"{letter}{number:04}") for number in range(2500)]

    offer(node, *batch("z"))
    agent = start()
    for letter in "ya":
        offer(node, *batch(letter))
        wait_for(lambda letter=letter: agent.allocatable().devices[0].id[0] == letter)
    remembered = unallocatable(agent)
    assert (len(remembered), sum(each[0] == "y" for each in remembered)) == (4096, 2500)
    assert agent.log().count("and 2492 more became unallocatable") == 2
    assert len(Scrape(agent).by("node_device_unallocatable", "device")) == 1024


def test_a_held_devices_bad_health_is_shown_and_outlasts_its_pod(node, start, said):
    node.install(two_socket_machine(), [gpu(0), gpu(1)])
    node.run(a := pod("a", gpus=[0, 1]))
    offer(node, gpu(1))
    agent = start()
    wait_for(lambda: unallocatable(agent))
    assert "GPU-0 is unallocatable" in said("who", "GPU-0")
    assert "unallocatable" not in said("who", "GPU-1")
    assert said("list").endswith("GPU-0,GPU-1 unhealthy:GPU-0")
    assert f"{GPU} GPU-0 is unallocatable" in said("check", code=1)
    node.delete(a)
    assert not agent.list(consistent=True).pods
    assert unallocatable(agent) == ["GPU-0"]


def test_39_an_address_from_the_kernels_log_names_every_function(node, start, holders):
    run_each(node, {"a": "0000:41:00.0", "b": "0000:41:00.1::2", "c": "0000:41:01.0", "d": "0001:41:00.0"})
    start()
    for pasted in (
        "PCI:0000:41:00",
        "0000:41:00",
        "41:00",
        "(PCI:0000:41:00):",
        "00000000:41:00",
        "NVRM: Xid (0000:41:00): 79, GPU has fallen off the bus.",
        "Nov 04 09:07:12 a kernel: NVRM: Xid (PCI:0000:41:00 GPU-I:05): 31, pid=1124, name=python",
    ):
        assert set(holders(pasted)) == {"a", "b"}, pasted
    for pasted in ("PCI:0000:41:00.0", "NVRM: GPU 0000:41:00.0: GPU has fallen off the bus."):
        assert set(holders(pasted)) == {"a"}, pasted


def test_39_nvidias_driver_tells_which_gpu_is_at_an_address(node, start, said, holders):
    describe = partial(add_nvidia_gpu, node.root)
    offer(node, Device(NVIDIA, ENDS_IN_DIGITS))
    run_each(node, {"a": f"{UUID}::0", "b": f"{UUID}::1", "gke": "nvidia1/vgpu0", "other": "nvidia10"})
    agent = start()
    assert "ask by that" in said("who", "PCI:0000:41:00", code=3)
    describe("0000:41:00.0", UUID, 1)
    describe("0000:42:00.0", ENDS_IN_DIGITS, 2)
    describe("0000:43:00.0", "GPU-????????-????-????-????-????????????", 3)
    wait_for(lambda: set(holders("NVRM: Xid (PCI:0000:41:00): 79")) == {"a", "b", "gke"})
    agent.wait_for_problem("nvidia-driver", "0000:43:00.0/information: the driver gives no UUID")
    assert said("who", "42:00.0") == "No pod was given 42:00.0."
    assert "default/other may have a part of it" in said("who", "PCI:0000:43:00", code=3)


def test_a_name_that_the_node_never_had_is_not_a_plain_nobody(node, start, said, cli):
    node.install(two_socket_machine(), [gpu(0)])
    start()
    for thing in ("GPU-9", "cpu99", "PCI:0000:99:00"):
        assert cli("who", thing).stdout.startswith("Unknown name")
        assert "No pod" not in said("who", thing)


def physical(capacity):
    return {
        each.resource_name: (each.free, each.physical, each.free_physical) if each.HasField("physical") else each.free
        for each in capacity.devices
    }


@pytest.mark.parametrize(
    "form", ["GPU-{gpu}::{n}", "nvidia{gpu}/vgpu{n}", "nvidia{gpu}/gi{n}", UUID[:-1] + "{gpu}-{n}"]
)
def test_40_seven_slices_are_free_and_one_whole_gpu(node, start, said, form):
    slices = [Device(NVIDIA, form.format(gpu=gpu, n=n), (gpu,)) for gpu in (0, 1) for n in range(4)]
    node.install(two_socket_machine(), slices)
    node.run(pod("a", devices=slices[-1:]))
    agent = start()
    reply = agent.allocatable()
    assert [physical(each)[NVIDIA] for each in (reply.total, *reply.numa_nodes)] == [(7, 2, 1), (4, 1, 1), (3, 1, 0)]
    scrape = Scrape(agent)
    assert scrape.by("node_free_physical_devices", "resource") == {NVIDIA: 1}
    assert scrape.by("numa_free_physical_devices", "numa_node") == {"0": 1, "1": 0}
    table = said("free")
    assert re.search(rf"all {NVIDIA} 8 1 7 \S+ \+\d more \(1 whole device\)", table)


def test_40_whole_devices_memory_units_and_partitions_of_an_unknown_gpu(node, start):
    memory = [Device("x/memory", f"{uuid}-memory-{n}") for uuid in (UUID, ENDS_IN_DIGITS) for n in range(200)]
    slices = [Device("x/slices", f"{uuid}-{n}") for uuid in (UUID, ENDS_IN_DIGITS) for n in range(2)]
    kvm = [Device("x/kvm", f"kvm{n}") for n in range(100)]
    node.install(two_socket_machine(), [*memory, *slices, *kvm, gpu(0), gpu(1), Device("x/mig", "MIG-1f::0")])
    # Its slice is no longer allocatable, but still keeps its GPU from being free.
    node.run(pod("a", gpus=[0], devices=[kvm[7], Device("x/slices", f"{UUID}-9")]))
    assert physical(start().allocatable().total) == {
        "x/memory": (400, 2, 1),
        "x/slices": (4, 2, 1),
        "x/kvm": 99,
        GPU: 1,
        "x/mig": 1,
    }


def test_27_cpus_on_two_numa_nodes_are_counted_once(node, start, said, root):
    machine = two_socket_machine()
    nodes = tuple(replace(each, cpu_ids=machine.online_cpu_ids) for each in machine.numa_nodes)
    node.install(replace(machine, numa_nodes=nodes))
    node.run(pod("a", cpus=[2, 3], memory=[Memory("memory", 1 << 26, (0,))]))
    agent = start()

    scrape, reply = Scrape(agent), agent.allocatable()
    for amount, cpus in {"capacity": 8, "allocatable": 6, "held": 2, "free": 4}.items():
        assert getattr(reply.total.cpus, amount) == scrape.value(f"node_{amount}_cpus") == cpus
        assert [getattr(each.cpus, amount) for each in reply.numa_nodes] == [0, cpus]
        assert scrape.by(f"numa_{amount}_cpus", "numa_node") == {"0": 0, "1": cpus}
    assert sum(scrape.by("numa_free_cores", "numa_node").values()) == 2
    zones = json.loads(agent.stub.GetNodeResourceTopology(pb.GetNodeResourceTopologyRequest()).json)["zones"]
    assert [each["available"] for zone in zones for each in zone["resources"] if each["name"] == "cpu"] == ["0", "4"]
    assert [(len(each.cpu_ids), len(each.other_local_cpu_ids)) for each in agent.topology().numa_nodes] == [
        (0, 8),
        (8, 0),
    ]
    assert "its CPUs are shown on a later NUMA node" in said("topology")

    # The CPUs are still local to the memory on node 0.
    pinned = agent.get("a").containers[0]
    assert (pinned.cpu_numa_nodes, pinned.alignment.verdict) == ([0, 1], pb.Alignment.ALIGNED)
    spec = {"containers": [{"name": "x", "resources": {"limits": {"cpu": "2", "memory": "1Gi"}}}]}
    (manifest := root / "pod.json").write_text(json.dumps({"kind": "Pod", "metadata": {"name": "x"}, "spec": spec}))
    assert "several NUMA nodes" in said("fit", "-f", manifest, code=3)
