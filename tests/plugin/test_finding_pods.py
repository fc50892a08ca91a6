"""get, check and why find a pod's node themselves."""

import json

import pytest

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.client import Client, InvalidArgumentError
from tests.support.cluster_api import NARROW_ROLE, Pod
from tests.support.lookups import run_container
from tests.support.past import next_second, settled
from tests.support.plugin import document, expect, gpu_spec, manifest, plugin
from tests.support.pods import pod, static_pod


def test_only_the_pods_own_node_is_asked(fleet):
    trainer = fleet.run("node-b", pod("trainer", gpus=[0], namespace="ml"))
    fleet.add_down_node("node-d")
    for command in ("get trainer -n ml", "get ml/trainer", "get trainer -A"):
        expect(plugin(command), 0, "Node: node-b", "GPU-0")
    expect(plugin("check ml/trainer"), 0, "ml trainer aligned")
    assert fleet.api.count("get", "pods/portforward") == 4
    expect(plugin("get trainer"), 1, "has no pod default/trainer", "--all-nodes")
    expect(plugin("get", trainer.uid), 4, "Node: node-b", "no answer from node node-d")
    expect(plugin("topology --node node-b"), 0, "node-b: 2 sockets", "A ml/trainer")


def test_a_pod_can_be_named_as_kubectl_prints_it(fleet):
    fleet.run("node-b", pod("trainer", namespace="ml"))
    fleet.run("node-c", pod("trainer", namespace="pod"))
    expect(plugin("get pod/trainer -n ml"), 0, "Node: node-b")
    expect(plugin("get pods/trainer -n pod"), 0, "Node: node-c")
    expect(plugin("get pod/trainer"), 1, "has no pod default/trainer")


def test_without_the_right_to_read_pods_all_nodes_are_asked(fleet):
    fleet.run("node-b", pod("twin", namespace="ml"))
    fleet.run("node-c", pod("twin"))
    expect(plugin("get twin -A"), 2, "default/twin or ml/twin")
    fleet.api.rules = NARROW_ROLE
    expect(plugin("get twin -n ml"), 0, "all nodes are asked", "Node: node-b")
    expect(plugin("get twin -A"), 2, "default/twin or ml/twin")
    expect(plugin("check twin"), 0, "node-c default twin")
    expect(plugin("get none"), 1, "No agent that answered has a pod default/none")
    expect(plugin("check none"), 3, "No agent that answered has a pod default/none")


def test_pods_that_no_node_lists(fleet):
    unschedulable = {"phase": "Pending", "conditions": [{"type": "PodScheduled", "message": "0/3 nodes are available"}]}
    fleet.api.add(Pod("default", "waiting", "", status_fields=unschedulable), Pod("default", "new", "node-a"))
    fleet.api.add(Pod("default", "done", "node-a", status_fields={"phase": "Succeeded"}))
    for command, code in {"get": 1, "why": 1, "check": 3}.items():
        expect(plugin(command, "waiting"), code, "is not scheduled", "The scheduler says: 0/3 nodes are available")
    expect(plugin("get done"), 1, "is on node node-a, and holds nothing since its phase is Succeeded")
    expect(plugin("get new"), 1, "kubelet does not list it")
    expect(plugin("why new"), 1, "kubelet has not rejected default/new")


def test_a_mirror_pod_stands_for_its_static_pod_but_a_successor_for_no_other(fleet):
    static = fleet.run("node-a", static_pod("etcd"))
    mirror = fleet.api.pods["default", static.name]
    mirror.metadata["uid"] = "another"
    expect(plugin("get", static.name), 3, "kubelet still lists an earlier pod of that name")
    mirror.annotations["kubernetes.io/config.mirror"] = static.uid
    expect(plugin("get", static.name), 0, static.uid)


def test_why_takes_the_rejection_from_the_api_server(fleet):
    holders = [fleet.run("node-b", pod(f"holder-{number}", gpus=[number])) for number in (0, 2)]
    settled(fleet.daemons["node-b"])
    started = next_second().isoformat()
    status = {"phase": "Failed", "reason": "TopologyAffinityError", "startTime": started}
    fleet.api.add(late := Pod("default", "late", "node-b", spec=gpu_spec(2), status_fields=status))
    for options in ("", "--node node-b", "--all-nodes"):
        expect(
            plugin(f"why late {options}"),
            0,
            "rejected on node node-b",
            "Cause: container main wants 2",
            f"default/{holders[0].name}",
        )
    assert [each["node"] for each in document(plugin("why late --all-nodes -o json"))["nodes"]] == ["node-b"]
    expect(plugin("why late --node node-a"), 3, "has seen no rejection")
    del fleet.api.pods["default", "late"]
    expect(plugin("why late"), 3, "The API server has no pod default/late", "3 nodes", "no current source")
    expect(
        plugin("why late --all-nodes"), 3, "No agent that answered has seen a rejection", "3 nodes", "no current source"
    )
    expect(plugin("why -f -", stdin=json.dumps(late.json())), 0, "rejected on node node-b")
    expect(plugin("why -f - --at", started, stdin=manifest(2)), 2, "give one --node")


def test_why_names_the_nodes_that_may_have_missed_a_later_rejection(fleet, monkeypatch):
    ask, seen = Client.explain_rejection, pb.ExplainRejectionResponse(finding=pb.ExplainRejectionResponse.EXPLAINED)

    def only_one_has_a_source(client, *names, **options):
        return seen if client.node == "node-b" else ask(client, *names, **options)

    monkeypatch.setattr(Client, "explain_rejection", only_one_has_a_source)
    expect(
        plugin("why gone --all-nodes"), 0, "rejected on node node-b", "2 nodes (node-a, node-c)", "no current source"
    )


def test_a_container_id_is_found_on_any_node(fleet):
    trainer = fleet.run("node-b", pod("trainer", namespace="ml"))
    identifier, _, inode = run_container(fleet.nodes["node-b"], trainer)
    for command in (
        f"get containerd://{identifier}",
        f"get {identifier[:13]}",
        f"get --cgroup-id {inode} --node node-b",
    ):
        expect(plugin(command), 0, "Node: node-b", "Name: trainer", f"ID: {identifier}")
    expect(plugin("get --container-id", "f" * 13), 1, "No agent that answered has")
    expect(plugin("get --cgroup-id", inode), 2, "--node")
    expect(plugin("get --pid 1 --node node-b"), 2, "only with the agent's socket")
    expect(plugin("who", identifier), 0, f"kubectl podresources get {identifier}")
    expect(plugin("who 4821 --all-nodes"), 0, "kubectl podresources get --cgroup-id 4821 --node NODE")
    expect(plugin("who 4821 --node node-b"), 0, "on its node: podresources-agent get --pid 4821", "4821 --node=node-b")
    with Client(node="node-b") as client, pytest.raises(InvalidArgumentError, match="agent's socket"):
        client.get(pid=1)

    other = fleet.run("node-a", pod("other"))
    for digit, text in (("0", "both node-a and node-b"), ("1", "several containers")):
        twin = identifier[:13] + digit * 51
        (fleet.nodes["node-a"].cgroups.pod_path(other) / twin).mkdir()
        expect(plugin("get --container-id", twin), 0, "Name: other")
        expect(plugin("get --container-id", identifier[:13]), 2, text)
