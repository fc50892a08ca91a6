"""DRA devices as the node's ResourceSlices describe them, over real HTTP."""

from dataclasses import replace

import pytest
from grpc import StatusCode

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.model.dra import Health
from podresources_agent.simulator.sysfs import two_socket_machine
from tests.support.agent import run_command
from tests.support.apiserver import FakeApiServer, container_json, pod_json
from tests.support.dra import BUS_ID, DRIVER, NUMA_NODE, claim, device, device_json, gpu_json, holders, slice_json
from tests.support.kubelet import restart
from tests.support.metrics import ANY_PORT, Scrape
from tests.support.pods import container, pod
from tests.support.sysfs import write_sysfs
from tests.support.waiting import code_of, wait_for

MACHINE = two_socket_machine()
GPUS = [gpu_json(number) for number in range(4)]
Amounts = pb.DraAmounts


@pytest.fixture
def api(tmp_path, node):
    node.install(MACHINE)
    with FakeApiServer(tmp_path) as server:
        yield server


@pytest.fixture
def connect(api, start):
    def start_connected(**settings):
        agent = start(dra_inventory=True, kubeconfig=api.kubeconfig, **settings)
        wait_for(lambda: not agent.allocatable().dra_inventory_problem and not agent.list().metadata_problem, agent.log)
        return agent

    return start_connected


def wait_for_free(agent, *numbers):
    def check():
        reply = agent.allocatable()
        return reply if [each.name for each in reply.free_dra_devices] == [f"gpu-{n}" for n in numbers] else None

    return wait_for(check, agent.allocatable)


def spec_of(subject, claim_name, **requests):
    """Each keyword is a container and the request that it names. The claim is made from a template."""
    containers = [container_json(name) for name in requests]
    for each in containers:
        each["resources"]["claims"] = [{"name": "devices", "request": requests[each["name"]]}]
    spec = {"resourceClaims": [{"name": "devices", "resourceClaimTemplateName": "template"}]}
    status = {"resourceClaimStatuses": [{"name": "devices", "resourceClaimName": claim_name}]}
    return pod_json(subject.name, subject.uid, node="node-a", containers=containers, spec=spec, status=status)


@pytest.mark.parametrize("version", ["v1beta2", "v1beta1"])
def test_it_watches_only_this_nodes_slices_in_the_version_that_is_served(api, connect, version):
    api.slice_version = version
    api.put(slice_json("here", *GPUS[:3], version=version))
    api.put(slice_json("there", gpu_json(7), pool="node-b", node="node-b", version=version))
    agent = connect()
    reply = wait_for_free(agent, 0, 1, 2)
    assert [(each.id, each.dra_devices[0].free) for each in reply.numa_nodes] == [(0, 2), (1, 1)]
    assert (reply.dra_devices[2].uuid, reply.dra_devices[2].sources["numa_nodes"]) == ("GPU-00000002", NUMA_NODE)
    assert (reply.devices, reply.free_devices) == ([], [])
    api.put(slice_json("here", *GPUS, version=version))
    wait_for_free(agent, 0, 1, 2, 3)
    assert all(request.path.endswith("/resourceslices") for request in api.requests)
    assert {request.query["fieldSelector"] for request in api.requests} == {"spec.nodeName=node-a"}


def test_it_follows_an_upgrade_that_removes_the_version(api, connect):
    api.slice_version = "v1beta1"
    agent = connect()
    api.slice_version = "v1"
    api.cut_connections()
    api.put(slice_json("gpus", GPUS[0]))
    wait_for_free(agent, 0)


def test_a_claim_is_added_shared_turns_unhealthy_and_is_released(node, api, connect):
    api.put(slice_json("gpus", *GPUS))
    agent = connect(metrics_address=ANY_PORT)
    mirror, shared = agent.watch(), claim("shared", "gpu-2")
    node.run(a := pod("a", cpus=[2], claims=[shared]))
    [added] = mirror.wait_for_changes(1)
    assert (added.pod.alignment.verdict, added.pod.alignment.misaligned[0].id) == (
        pb.Alignment.MISALIGNED,
        "node-a/gpu-2",
    )
    node.run(b := pod("b", claims=[shared]))
    mirror.wait_for_changes(2)
    assert holders(agent, "GPU-00000002") == [("a", "main", "shared"), ("b", "main", "shared")]

    node.report_dra_health({device("gpu-2").key: Health(False)})
    mirror.wait_for_changes(4)
    assert list(wait_for_free(agent, 0, 1, 3).total.dra_devices) == [
        Amounts(
            driver=DRIVER,
            capacity=4,
            held=1,
            free=3,
            unhealthy=1,
            accuracy="UPPER_BOUND",
            caveats=["UNPREPARED_CLAIMS"],
        )
    ]
    scrape = Scrape(agent)
    assert scrape.by("numa_free_dra_devices", "numa_node") == {"0": 2, "1": 1}
    assert scrape.by("node_dra_free_accuracy", "accuracy") == {"upper_bound": 1}
    assert scrape.by("device_info", "pod", "base_device") == {("a", "GPU-00000002"): 1, ("b", "GPU-00000002"): 1}
    assert scrape.by("dra_device_state", "device", "state")["node-a/gpu-2", "held"] == 1
    assert scrape.by("dra_device_info", "dra_device_name", "uuid", "pcie_root")["gpu-3", "GPU-00000003", "pci0000:81"]

    node.delete(a)
    mirror.wait_for_changes(5)
    wait_for_free(agent, 0, 1, 3)
    node.delete(b)
    wait_for_free(agent, 0, 1, 2, 3)
    story = ["ADDED a", "ADDED b", "MODIFIED a", "MODIFIED b", "DELETED a POD_ENDED", "DELETED b POD_ENDED"]
    assert agent.settled_story(mirror) == story


def test_a_held_device_keeps_its_locality_while_kubelet_wipes_the_slices(node, api, connect):
    write_sysfs(node.root, MACHINE, {"0000:81:00.0": 1})
    gpus = slice_json("gpus", device_json("gpu-0", {BUS_ID: "0000:81:00.0"}), GPUS[1])
    node.run(pod("a", claims=[claim("own", "gpu-0")]))
    node.run(pod("b", claims=[claim("other", device("nic", driver="nic.example.com"))]))
    agent = connect()
    mirror = agent.watch()
    api.put(gpus)
    [modified] = mirror.wait_for_changes(1)
    assert modified.pod.containers[0].claims[0].devices[0].numa_nodes == [1]
    assert holders(agent, "81:00.0") == [("a", "main", "own")]

    api.delete("gpus", None)
    restart(node.kubelet, *node.kubelet.pods)
    wait_for(lambda: code_of(agent.list, consistent=True) is StatusCode.OK)
    wait_for_free(agent)
    api.put(gpus)
    wait_for_free(agent, 1)
    assert agent.settled_story(mirror) == ["MODIFIED a"]


def test_a_container_is_narrowed_to_its_request_once_the_spec_is_known(node, api, connect):
    three = claim("three-x7k2p", device("gpu-0", "left"), device("gpu-1", "spare"), device("gpu-2", "right"))
    node.run(split := pod("split", container("a", cpus=[2], claims=[three]), container("b", cpus=[4], claims=[three])))
    api.put(slice_json("gpus", *GPUS))
    agent = connect(pod_metadata=True, metrics_address=ANY_PORT)
    mirror = agent.watch()
    assert [name for _, name, _ in holders(agent, "gpu-2")] == ["a", "b"]

    api.put(spec_of(split, three.name, a="left", b="right"))
    *_, added = mirror.wait_for_changes(2)
    narrowed = added.pod.containers[1].claims[0]
    assert (narrowed.scope, narrowed.requests) == (pb.Claim.CONTAINER, ["right"])
    assert [[d.name for d in each] for each in (narrowed.devices, narrowed.other_devices)] == [
        ["gpu-2"],
        ["gpu-0", "gpu-1"],
    ]
    assert added.pod.alignment.verdict == pb.Alignment.ALIGNED
    expected = {"gpu-0": "a", "gpu-1": "", "gpu-2": "b"}
    for name, holder in expected.items():
        assert holders(agent, name) == [("split", holder, three.name)]
    assert set(Scrape(agent).by("device_info", "device", "container")) == {
        (f"node-a/{n}", c) for n, c in expected.items()
    }

    (node.kubelet_root / "dra_manager_state").write_text('{"Data":"{}"}')
    assert agent.settled_story(mirror) == ["DELETED split ASSIGNMENT_CHANGED", "ADDED split ASSIGNMENT_CHANGED"]


def test_free_is_exact_only_while_no_pod_waits_for_its_claim(node, api, connect):
    def wait_for_accuracy(accuracy, free):
        wait_for(lambda: [(a.accuracy, a.free) for a in agent.allocatable().total.dra_devices] == [(accuracy, free)])

    api.put(slice_json("gpus", *GPUS))
    agent = connect(pod_metadata=True)
    wait_for_accuracy(Amounts.EXACT, 4)
    staged = pod("staged", unlisted=[container("init", claims=[claim("own", "gpu-0")])])
    api.put(spec_of(staged, "own", init=""))
    wait_for_accuracy(Amounts.UPPER_BOUND, 4)
    # Kubelet does not list an init container, so only the checkpoint has this claim.
    node.run(staged)
    wait_for_accuracy(Amounts.EXACT, 3)
    wait_for(agent.uids)
    wait_for(lambda: holders(agent, "GPU-00000000") == [("staged", "", "own")])


def test_free_is_unknown_while_one_driver_of_a_claim_has_not_prepared_it(node, api, connect):
    api.put(slice_json("gpus", *GPUS))
    api.put(slice_json("nics", device_json("nic"), driver="nic.example.com"))
    node.run(both := pod("both", claims=[replace(claim("own", "gpu-0"), unnamed_drivers=("nic.example.com",))]))
    api.put(spec_of(both, "own", main=""))
    amounts = connect(pod_metadata=True).allocatable().total.dra_devices
    assert [(each.HasField("free"), each.caveats) for each in amounts] == [
        (True, []),
        (False, [Amounts.UNNAMED_DEVICES]),
    ]


def test_a_claim_that_no_container_names_counts_for_alignment_and_an_init_containers_does_not(node, api, connect):
    api.put(slice_json("gpus", *GPUS))
    for number, name in ((2, "net"), (3, "staged")):
        hidden = container("init", claims=[claim(name, f"gpu-{number}")])
        node.run(subject := pod(name, cpus=[number], unlisted=[hidden]))
        api.put(spec_of(subject, name, **({"init": ""} if name == "staged" else {})))
    verdicts = {each.name: each.alignment.verdict for each in connect(pod_metadata=True).list().pods}
    assert verdicts == {"net": pb.Alignment.MISALIGNED, "staged": pb.Alignment.ALIGNED}


def test_the_last_known_inventory_is_served_and_marked(api, connect):
    api.put(slice_json("gpus", *GPUS))
    agent = connect(metrics_address=ANY_PORT)
    api.stop()
    agent.wait_for_problem("dra-inventory")
    wait_for(lambda: agent.allocatable().dra_inventory_problem)
    [amounts] = wait_for_free(agent, 0, 1, 2, 3).total.dra_devices
    assert (amounts.accuracy, Amounts.STALE_INVENTORY in amounts.caveats) == (Amounts.ACCURACY_UNSPECIFIED, True)
    assert Scrape(agent).value("agent_dra_inventory_stale") == 1


def test_a_malformed_slice_costs_only_its_own_devices(api, connect):
    api.put(slice_json("good", *GPUS[:2], count=2))
    api.put(slice_json("bad", GPUS[2], {"name": 3}, count=2))
    agent = connect()
    assert wait_for_free(agent, 0, 1).total.dra_devices[0].caveats[-1] == Amounts.INCOMPLETE_POOL
    assert agent.problems()["dra-slices"] == "cannot read ResourceSlice bad: name has an unexpected form"


def test_the_settings_map_attributes_and_name_admin_claims(node, api, connect):
    api.put(slice_json("gpus", device_json("gpu-0", {"socket": 1, "serial": "S-1"})))
    node.run(pod("monitor", namespace="ops", claims=[claim("all-x7k2p", "gpu-0", namespace="ops")]))
    agent = connect(dra_attributes=f"numa_nodes={DRIVER}/socket, uuid={DRIVER}/serial", dra_admin_claims="ops/all-*")
    [found] = wait_for_free(agent, 0).dra_devices
    assert (found.numa_nodes, found.uuid, found.sources["uuid"]) == ([1], "S-1", f"{DRIVER}/serial")


@pytest.mark.parametrize(
    ("version", "forbidden", "code", "text"),
    [
        ("v1", (), 0, "lists 4 DRA devices"),
        ("v1", ("watch",), 1, "list and watch on resourceslices"),
        ("v1", (), 0, "lets the agent get ResourceClaims"),
        ("v1", ("get",), 1, "allows get on resourceclaims"),
        ("v1alpha3", (), 1, "DynamicResourceAllocation"),
    ],
)
def test_doctor(node, api, version, forbidden, code, text):
    api.put(slice_json("gpus", *GPUS))
    api.slice_version = version
    api.forbid(*forbidden)
    settings = "--host-root", node.root, "--socket", node.root / "none.sock", "--node-name", "node-a"
    result = run_command("doctor", *settings, "--dra-inventory", "true", "--kubeconfig", api.kubeconfig, "-o", "json")
    assert (result.returncode, text in result.stdout) == (code, True), result.stdout
