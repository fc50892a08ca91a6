"""What the commands show of DRA devices."""

import json

import pytest

from podresources_agent.model.dra import Health
from podresources_agent.simulator.sysfs import two_socket_machine
from tests.support.apiserver import FakeApiServer, container_json, pod_json
from tests.support.dra import DRIVER, NUMA_NODE, claim, device, device_json, gpu_json, slice_json
from tests.support.pods import container, pod
from tests.support.sysfs import write_sysfs
from tests.support.waiting import wait_for

MACHINE = two_socket_machine()
NIC = device("pci-0000-81-00-0", "nic", driver="nic.example.com")
# Its CPUs and its GPU are on NUMA node 0, and its NIC is on node 1.
TRAINER = pod("trainer", cpus=[2, 3], claims=[claim("pair", device("gpu-0", "gpu"), NIC)])
SHARERS = [pod(name, claims=[claim("shared", "gpu-1")]) for name in ("first", "second")]
TAINT = {"key": "example.com/repair", "effect": "NoSchedule"}


@pytest.fixture
def api(tmp_path, node):
    node.install(MACHINE)
    write_sysfs(node.root, MACHINE, {"0000:81:00.0": 1})
    with FakeApiServer(tmp_path) as server:
        yield server


@pytest.fixture
def busy(node, api, start):
    api.put(slice_json("gpus", *map(gpu_json, range(3)), gpu_json(3, taints=[TAINT])))
    node.report_dra_health({device("gpu-0").key: Health(True), device("gpu-1").key: Health(False, "Xid 79\x1b[2J")})
    for each in (TRAINER, *SHARERS):
        node.run(each)
        node.enforce(each)
    agent = start(dra_inventory=True, kubeconfig=api.kubeconfig)
    wait_for(lambda: agent.allocatable().dra_devices and agent.get("trainer").alignment.pcie_roots[1:])
    return agent


def words_of(result):
    return " ".join(result.stdout.split())


def test_each_command_shows_locality_health_and_what_is_free(busy, api, cli):
    free = words_of(cli("free"))
    assert f"0 {DRIVER} 2 2 0 - 1 cpu" in free
    assert f"1 {DRIVER} 2 0 <=1 gpu-2 " in free
    assert f"The free count of {DRIVER} is an upper bound: the scheduler may have allocated" in free
    assert f"Tainted (example.com/repair:NoSchedule): {DRIVER}/node-a/gpu-3." in free
    assert f"{DRIVER}/node-a/gpu-1 is unhealthy: Xid 79" in free
    assert "\x1b" not in free
    one_node = words_of(cli("free", "--numa", 1))
    assert ("<=1 gpu-2" in one_node, "upper bound" in one_node, "gpu-1" in one_node) == (True, True, False)

    node_0, node_1 = words_of(cli("topology")).split("NUMA 1, socket")
    assert "[A] gpu-0 (pci0000:01) [BC] gpu-1 unhealthy (pci0000:01)" in node_0
    assert "[.] gpu-2 (pci0000:81) [~] gpu-3 (pci0000:81) nic.example.com [A] pci-0000-81-00-0" in node_1
    assert "~ tainted or blocked" in node_1

    _, first, _, trainer = (line.split() for line in cli("list", "-o", "wide").stdout.splitlines())
    assert first[-2:] == ["unhealthy:gpu-1", f"{DRIVER}/node-a/gpu-1"]
    assert {"misaligned", "split"} <= set(trainer)

    described = words_of(cli("get", "trainer"))
    assert "default/pair, the claim's devices: the container may use only some" in described
    assert f"{DRIVER}/node-a/gpu-0, healthy on NUMA 0 (from {NUMA_NODE})" in described
    assert "health unknown on NUMA 1 (from sysfs) PCI address 0000:81:00.0 (from its name)" in described

    *rows, remark = (line.split() for line in cli("who", "GPU-00000001").stdout.splitlines())
    assert remark[:4] == ["!", f"{DRIVER}/node-a/gpu-1", "is", "unhealthy:"]
    assert [(row[0], row[3]) for row in rows] == [("POD", "CLAIM"), *((f"default/{p.name}", "shared") for p in SHARERS)]

    checked = cli("check")
    assert checked.exit_code == 1
    assert "node-a/pci-0000-81-00-0 of container main is on NUMA 1, away from NUMA 0" in words_of(checked)
    assert "- PCIe root pci0000:01 has node-a/gpu-0 - PCIe root pci0000:81 has" in words_of(checked)
    reports = {each["name"]: each for each in json.loads(cli("check", "-o", "json").stdout)["pods"]}
    assert (reports["trainer"]["pcie_root"], reports["first"]["problems"]) == ("split", ["unhealthy"])

    api.stop()
    wait_for(lambda: busy.allocatable().dra_inventory_problem)
    assert f"1 {DRIVER} 2 0 1? gpu-2" in words_of(cli("free"))
    assert all("DRA devices may be stale" in words_of(cli(command)) for command in ("free", "topology"))


def test_with_the_pods_specs_counts_are_exact_and_a_container_has_its_request(node, api, start, cli):
    both = claim("pair", device("gpu-2", "gpu"), NIC)
    subject = pod("a", container("main", claims=[both]))
    spec = container_json("main")
    spec["resources"]["claims"] = [{"name": "it", "request": "gpu"}]
    claims = {"resourceClaims": [{"name": "it", "resourceClaimName": "pair"}]}
    api.put(pod_json("a", subject.uid, node="node-a", containers=[spec], spec=claims))
    api.put(slice_json("gpus", *map(gpu_json, range(4))))
    node.run(subject)
    agent = start(dra_inventory=True, pod_metadata=True, kubeconfig=api.kubeconfig)
    wait_for(lambda: agent.get("a").containers[0].claims[0].requests and agent.allocatable().dra_devices)

    free = words_of(cli("free"))
    assert f"all {DRIVER} 4 1 3 gpu-0,gpu-1 +1 more" in free
    assert "What is free" not in free
    described = words_of(cli("get", "a"))
    assert f"default/pair, request gpu - device {DRIVER}/node-a/gpu-2," in described
    assert "- for other requests: nic.example.com/node-a/pci-0000-81-00-0" in described


def test_very_many_devices_are_counted(node, api, start, cli):
    names = [f"vf-{number}" for number in range(1024)]
    devices = [device_json(name, {NUMA_NODE: number // 512}) for number, name in enumerate(names)]
    for index in range(8):
        api.put(slice_json(f"part-{index}", *devices[index::8], count=8))
    node.run(pod("big", claims=[claim("many", *names[:300])]))
    agent = start(dra_inventory=True, kubeconfig=api.kubeconfig)
    wait_for(lambda: len(agent.allocatable().free_dra_devices) == 724)

    for command, expected in [
        (["list", "-o", "wide"], f"{DRIVER}:300"),
        (["get", "big"], f"{DRIVER} (300 devices) on NUMA 0"),
        (["free"], "1024 300 <=724 (724 devices)"),
        (["topology", "-o", "wide"], "<=212 of 512 free A"),
        (["who", "many"], "300 devices many"),
    ]:
        result = cli(*command)
        assert expected in words_of(result)
        assert len(result.stdout) < 3000
