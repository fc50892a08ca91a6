"""Finding each node's agent, and saying why there is none to ask."""

import socket
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from podresources_agent.client import ClusterCause, ClusterError, InvalidArgumentError, NotFoundError
from podresources_agent.cluster import Agent, Cluster, objects
from tests.support.cluster_api import AGENT_NAMESPACE, FORWARD_PORT, NARROW_ROLE, Node, Pod, agent_pod

EPOCH = datetime.fromtimestamp(0, UTC)


@pytest.fixture
def cluster(api):
    with Cluster(api.kubeconfig) as cluster:
        yield cluster


def failure(call, *arguments):
    with pytest.raises(ClusterError) as raised:
        call(*arguments)
    return raised.value


def test_every_node_is_listed_with_its_problem(api, cluster, monkeypatch):
    monkeypatch.setattr(objects, "PAGE_SIZE", 2)
    api.rules = NARROW_ROLE
    api.add(*map(Node, ["bare", "crashing", "off", "odd-port", "updating"]), agent_pod("node-a", 0))
    api.add(Node("down", status="NotReady"), agent_pod("down", 0))
    api.add(Node("cordoned", status="Ready,SchedulingDisabled"), agent_pod("cordoned", 0))
    api.add(replace(agent_pod("crashing", 0), status="CrashLoopBackOff"), replace(agent_pod("off", 0), annotations={}))
    api.add(replace(agent_pod("odd-port", 0), annotations={"podresources-agent/forward-port": "99999"}))
    api.add(replace(agent_pod("updating", 0, name="a"), status="Terminating"), agent_pod("updating", 0, name="b"))
    api.add(replace(agent_pod("", 0, name="unscheduled"), status="Pending"), Pod(AGENT_NAMESPACE, "other", "bare"))

    agents = {agent.node: agent for agent in cluster.agents()}
    assert [(node, agent.problem and agent.problem.cause) for node, agent in agents.items()] == [
        ("bare", ClusterCause.NO_AGENT),
        ("cordoned", None),
        ("crashing", ClusterCause.AGENT_NOT_RUNNING),
        ("down", ClusterCause.NODE_DOWN),
        ("node-a", None),
        ("odd-port", ClusterCause.FORWARDING_OFF),
        ("off", ClusterCause.FORWARDING_OFF),
        ("updating", None),
    ]
    expected = Agent("node-a", AGENT_NAMESPACE, "agent-node-a", FORWARD_PORT, "0.1.0")
    assert agents["node-a"] == replace(expected, running_since=EPOCH, node_created=EPOCH)
    assert (agents["cordoned"].cordoned, agents["updating"].pod) == (True, "b")
    assert "CrashLoopBackOff" in agents["crashing"].problem.message
    assert "forwarding.enabled=true" in agents["off"].problem.fix
    assert api.count("list", "nodes") == 4


def test_nodes_by_name_and_by_selector(api, cluster):
    api.add(Node("gpu-1", {"gpu": "yes"}), Node("gpu-2", {"gpu": "yes"}), agent_pod("gpu-1", 0))
    assert [agent.node for agent in cluster.agents(selector="gpu=yes")] == ["gpu-1", "gpu-2"]
    assert [agent.pod for agent in cluster.agents(["node-a", "gpu-1", "gpu-1"])] == ["agent-gpu-1", ""]
    assert cluster.agents(selector="gpu=no") == []
    assert failure(cluster.agents, "gpu-3").cause is ClusterCause.NO_SUCH_NODE
    assert "matches the selector" in failure(cluster.agents, "node-a", "gpu").message
    with pytest.raises(InvalidArgumentError, match="the node selector is not valid: unable to parse"):
        cluster.agents(selector="a b")


def test_only_one_trusted_namespace_counts(api, monkeypatch):
    def found(**options):
        with Cluster(
            api.write_kubeconfig(api.kubeconfig.with_name("tenant"), namespace="tenant"), **options
        ) as cluster:
            return [agent.pod for agent in cluster.agents()]

    api.add(Node("node-b"), agent_pod("node-a", 0, "tenant", "lookalike"))
    error = failure(found)
    assert (error.cause, "--agent-namespace" in error.fix) == (ClusterCause.NO_AGENT, True)
    api.add(agent_pod("node-a", 0, "kube-system", "system"))
    assert found() == ["system", ""]
    api.add(agent_pod("node-b", 0))
    assert found() == ["", "agent-node-b"]
    api.rules = {("list", "nodes", "*"), ("list", "pods", "kube-system"), ("list", "pods", "tenant")}
    assert found() == ["system", ""]
    monkeypatch.setenv("PODRESOURCES_AGENT_NAMESPACE", "tenant")
    assert found() == ["lookalike", ""]
    assert found(agent_namespace="kube-system") == ["system", ""]


def test_a_missing_permission_is_named(api, cluster):
    api.rules = set()
    assert "to list nodes across the cluster" in failure(cluster.agents).message
    assert "to get pods in the namespace ml" in failure(cluster.pod, "ml", "trainer").message
    api.rules = NARROW_ROLE
    error = failure(cluster.agents)
    assert (error.cause, "forwarding.role.subjects" in error.fix) == (ClusterCause.FORBIDDEN, True)
    assert "to list pods in the namespace kube-system" in error.message


def test_pods_and_names(api, cluster):
    api.add(Pod("ml", "trainer", "node-a"), Pod("ci", "trainer", "node-b"), Pod("ci", "runner", "node-b"))
    assert cluster.pod("ml", "trainer")["spec"]["nodeName"] == "node-a"
    assert [pod["metadata"]["namespace"] for pod in cluster.pods_named("trainer")] == ["ci", "ml"]
    assert (cluster.pod_names("ml"), cluster.pod_names("")) == (["trainer"], ["runner", "trainer"])
    assert cluster.namespace_names() == ["ci", "ml"]
    with pytest.raises(NotFoundError):
        cluster.pod("ml", "runner")


@pytest.mark.parametrize("name", ["..", "a/b", "a,spec.nodeName=b", "a?b", "Ä"])
def test_a_name_cannot_change_the_request(api, cluster, name):
    calls = (cluster.agents, cluster.pods_named, cluster.pod_names, lambda text: cluster.pod("ml", text))
    for call in (*calls, lambda text: cluster.pod(text, "a"), lambda text: Cluster(api.kubeconfig, None, text)):
        with pytest.raises(InvalidArgumentError, match="is not a valid name"):
            call(name)
    assert not api.requests


@pytest.mark.parametrize(
    ("status", "text", "expected"),
    [
        (
            500,
            '{"message": "etcd\\n\\u001b[2Jis down"}',
            "list nodes failed (500 Internal Server Error): etcd \\x1b[2Jis down",
        ),
        (503, "", "(503 Service Unavailable)"),
        (200, "<html>", "is not a JSON object"),
        (200, "{}", "does not answer as an API server"),
        (200, '{"columnDefinitions": [], "rows": [{"cells": []}]}', "does not answer as an API server"),
    ],
)
def test_a_bad_answer(api, cluster, status, text, expected):
    api.refusals = [(status, text)]
    error = failure(cluster.agents)
    assert (error.cause, expected in error.message) == (ClusterCause.API_SERVER, True), error


def test_a_server_that_is_silent_or_gone(api, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        path = api.write_kubeconfig(tmp_path / "c", cluster={"server": f"https://127.0.0.1:{silent.getsockname()[1]}"})
        with Cluster(path, timeout=0.05) as cluster:
            assert "in time" in failure(cluster.agents).message
    with Cluster(path) as cluster:
        assert failure(cluster.agents).message.endswith("connection refused")
