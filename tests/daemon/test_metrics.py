"""What /metrics says."""

import re
from dataclasses import replace

import grpc
import pytest

from podresources_agent.model.capacity import Allocatable
from podresources_agent.model.devices import Device
from podresources_agent.model.methods import LIST
from podresources_agent.model.pods import Claim, ClaimDevice, Memory
from podresources_agent.simulator.files import put
from podresources_agent.simulator.sysfs import two_socket_machine
from tests.support.agent import Agent
from tests.support.apiserver import NODE, FakeApiServer, container_json, pod_json
from tests.support.kubelet import failing
from tests.support.metrics import ANY_PORT, MANUAL, RULES, Scrape, needs_promtool, promtool
from tests.support.node import ScriptedNode
from tests.support.pods import GPU, container, gpu, pod
from tests.support.recording import frames
from tests.support.waiting import wait_for

GIB = 1 << 30
SHARED_GPU = "nvidia.com/gpu.shared"


@pytest.fixture
def start(start):
    return lambda **settings: start(metrics_address=ANY_PORT, **settings)


def test_holders_of_shared_gpus_and_their_end(node, start):
    a, b = (pod(name, devices=[Device(SHARED_GPU, f"GPU-a::{n}", (0, 1))]) for n, name in enumerate("ab"))
    node.run(a)
    node.run(b)
    agent = start()
    assert Scrape(agent).by("device_info", "uid", "resource", "device", "base_device", "numa_nodes") == {
        (a.uid, SHARED_GPU, "GPU-a::0", "GPU-a", "0,1"): 1,
        (b.uid, SHARED_GPU, "GPU-a::1", "GPU-a", "0,1"): 1,
    }
    node.delete(a)
    agent.list(consistent=True)
    assert {sample.labels.get("uid") for sample in Scrape(agent).samples} == {None, b.uid}


def test_two_nodes_with_one_device_id(root, node, start):
    other = ScriptedNode(root / "other")
    for each in (node, other):
        each.run(pod("dpdk", devices=[Device("example.com/nic", "0000:3b:02.4")]))
    other.kubelet.start()
    try:
        agents = start(), start(node_name="node-b", host_root=other.root, socket=root / "b.sock")
        scrapes = dict(zip(("node-a", "node-b"), map(Scrape, agents), strict=True))
    finally:
        other.kubelet.stop()
    for name, scrape in scrapes.items():
        assert scrape.by("device_info", "node", "pod", "device") == {(name, "dpdk", "0000:3b:02.4"): 1}
        assert {sample.labels["node"] for sample in scrape.samples} == {name}
    assert "honorLabels: true" in MANUAL.read_text()


def test_claims_pod_level_resources_and_too_many_devices(node, start):
    shares = tuple(ClaimDevice("dra.example.com", "pool", "gpu-0", share) for share in "xy")
    node.run(pod("dra", claims=[Claim("default", "new", shares), Claim("default", "old")]))
    inner = container(cpus=[2], memory=[Memory("memory", GIB, (0,))])
    node.run(replace(pod("whole", inner), cpu_ids=(2, 3), memory=(Memory("memory", 2 * GIB, (0,)),)))
    node.run(pod("many", devices=[Device("example.com/mib", f"{number:04}") for number in range(1030)]))
    scrape = Scrape(start())

    devices = scrape.by("device_info", "resource", "device", "claim")
    assert {key for key in devices if key[2]} == {("dra.example.com", "pool/gpu-0", "new"), ("claim", "old", "old")}
    assert (len(devices), scrape.by("agent_omitted_devices", "resource")) == (2 + 1024, {"example.com/mib": 6})
    assert scrape.by("cpuset_info", "container", "cpus") == {("", "2-3"): 1, ("main", "2"): 1}
    assert scrape.by("pinned_memory_bytes", "container") == {"": 2 * GIB}


def test_a_real_node(recorded, start):
    recorded.play(frames("lifecycle")[0])
    scrape = Scrape(start())
    cpus = [scrape.by(f"numa_{amount}_cpus", "numa_node") for amount in ("capacity", "allocatable", "held", "free")]
    assert cpus == [{"0": 4, "1": 4}, {"0": 3, "1": 4}, {"0": 3, "1": 2}, {"0": 0, "1": 2}]
    assert (scrape.by("numa_free_cores", "numa_node"), scrape.value("node_free_cpus")) == ({"0": 0, "1": 1}, 2)
    assert scrape.by("numa_free_devices", "numa_node", "resource")["1", GPU] == 2
    assert scrape.by("pod_misaligned", "pod").items() >= {"trainer": 0, "dpdk": 1}.items()
    assert ("trainer", "prep", "1", "0") in scrape.by("cpuset_info", "pod", "container", "cpus", "numa_nodes")


def test_what_is_unknown_or_not_managed_has_no_series(node, start):
    node.install(two_socket_machine())
    node.kubelet.allocatable = Allocatable()
    node.run(pod("a", cpus=[2], devices=[Device(GPU, "nowhere")]))
    scrape = Scrape(start())
    assert scrape.by("numa_capacity_bytes", "numa_node", "resource") == {(n, "memory"): 8 * GIB for n in "01"}
    absent = "numa_free_cpus numa_free_bytes pod_misaligned container_drifted pod_resize_state agent_metadata_stale"
    assert {sample.name for sample in scrape.samples}.isdisjoint(f"podresources_{name}" for name in absent.split())


def test_the_daemons_health(node, start):
    agent = start(admission_timeout="10ms", history_size=1)
    mirror = agent.watch()
    node.list(pod("nameless"))
    mirror.wait_for_changes(1)
    refused = agent.watch(resource_version=1)
    refused.wait(lambda: refused.error)
    wait_for(lambda: Scrape(agent).value("agent_watch_delivery_seconds_count"))
    scrape = Scrape(agent)
    assert [scrape.value(f"agent_{name}") for name in ("ready", "stale", "watchers", "pods_without_uid")] == [
        1,
        0,
        1,
        1,
    ]
    assert scrape.by("agent_watches_expired_total", "reason") == {"refused": 1, "fell_behind": 0}
    assert scrape.by("agent_sync_duration_seconds_bucket", "le")["+Inf"] > 0

    mirror.close()
    node.kubelet.answers[LIST] = failing(grpc.StatusCode.INTERNAL, "broken")
    agent.wait_for_problem("kubelet")
    wait_for(lambda: Scrape(agent).value("agent_watchers") == 0)
    scrape = Scrape(agent)
    assert scrape.by("agent_source_failing", "source", "optional")["kubelet", "false"] == 1
    assert scrape.by("agent_kubelet_calls_total", "method", "code")[LIST, "INTERNAL"] > 0
    assert scrape.by("agent_syncs_total", "result")["failed"] > 0


def test_tasks_come_and_go_with_calls(node, start):
    agent = start(poll_interval="1h", file_events=False)
    idle = Scrape(agent).value("agent_tasks")
    mirrors = [agent.watch() for _ in range(20)]
    assert Scrape(agent).value("agent_tasks") >= idle + len(mirrors)
    for mirror in mirrors:
        mirror.close()
    wait_for(lambda: Scrape(agent).value("agent_tasks") <= idle)


def test_without_metrics_the_probes_work_and_the_library_is_not_loaded(node, root, tmp_path):
    agent = Agent(root, tmp_path / "log", probe_address=ANY_PORT, env={"PYTHONPROFILEIMPORTTIME": "1"})
    try:
        agent.wait_until_ready()
        assert [agent.http(path)[0] for path in ("/healthz", "/readyz", "/metrics")] == [200, 200, 404]
    finally:
        agent.close()
    assert "podresources_agent.server.watch" in agent.log()
    assert "prometheus_client" not in agent.log()


@pytest.fixture
def troubled(node, start, tmp_path):
    """A scrape of a node with one pod, of which everything is wrong."""
    node.install(two_socket_machine(), [gpu(0)])
    odd = Device(GPU, 'a"b\\c\n# d' + "é" * 300, (1,))
    subject = pod("a", cpus=[2], devices=[odd], memory=[Memory("memory", GIB, (0,))])
    node.run(subject)
    node.enforce(subject, cpu_ids=(2, 3))
    put(tmp_path / "blockio.yaml", "Classes: {slow: []}")
    spec = pod_json(
        "a",
        subject.uid,
        containers=[container_json("main")],
        status={"conditions": [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]},
        annotations={"blockio.resources.beta.kubernetes.io/pod": "fast\ud800"},
        ownerReferences=[{"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "u", "controller": True}],
    )
    with FakeApiServer(tmp_path) as api:
        api.put(spec)
        api.nodes, api.topologies = {NODE: "node-uid"}, {}
        agent = start(
            node_name=NODE,
            kubeconfig=api.kubeconfig,
            pod_metadata=True,
            publish_topology=True,
            drift_grace="1ms",
            blockio_config=tmp_path / "blockio.yaml",
        )

        def settled():
            scrape = Scrape(agent)
            names = "container_drifted", "pod_resize_state", "agent_topology_writes_total"
            return scrape if all(scrape.value(name) for name in names) else None

        return wait_for(settled, agent.log)


def test_troubles_and_that_the_manual_has_every_series(troubled):
    assert (troubled.value("container_misaligned"), troubled.value("agent_metadata_stale")) == (1, 0)
    assert troubled.by("pod_resize_state", "state") == {"infeasible": 1}
    assert troubled.by("pod_info", "owner_kind", "owner_name") == {("Job", "j"): 1}
    assert troubled.by("container_class_missing", "resource") == {"blockio": 1}
    assert troubled.by("node_class_containers", "class") == {"slow": 0}
    (requested,) = troubled.by("container_class_info", "requested")
    (device,) = troubled.by("device_unallocatable", "device")
    assert (requested[:4], device[:10], len(device)) == ("fast", 'a"b\\c\n# dé', 256)

    served = {family.name + ("_total" if family.type == "counter" else "") for family in troubled.families}
    rows = re.findall(r"^\| `(podresources_\S+)`", MANUAL.read_text(), re.MULTILINE)
    amounts = "capacity", "allocatable", "held", "free"
    documented = {
        row.replace("<level>", level).replace("<amount>", amount)
        for row in rows
        for level in ("numa", "node")
        for amount in amounts
    }
    assert documented == served
    used = re.findall(r"(?<![:\w])podresources_\w+(?![\w<])", MANUAL.read_text() + RULES.read_text())
    assert {name.removesuffix("_bucket") for name in used} <= served


@needs_promtool
def test_promtool_finds_no_fault(troubled):
    assert promtool("check", "metrics", text=troubled.text) == (0, "")
