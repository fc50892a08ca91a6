"""`kubectl podresources` through the real kubectl, API server, kubelet and runtime, under the chart's narrow role."""

import json
import os
import re
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from podresources_agent.client import Client
from podresources_agent.cluster.discovery import PORT_ANNOTATION
from tests.e2e.cluster import ALL_MACHINES, HOME, PATIENCE, RUN, until
from tests.e2e.pods import container, pod
from tests.e2e.release import NAME, devices

GPU = "example.com/gpu"
PORT = 9482
NO_ANSWER, PARTIAL = 3, 4
FORWARDING = {
    "enabled": True,
    "role": {
        "subjects": [{"kind": "ServiceAccount", "name": "reader", "namespace": "default"}],
        "allowSharedNamespace": True,
    },
}


class Laptop:
    """Has kubectl, the plugin and one kubeconfig."""

    def __init__(self, cluster, kubeconfig):
        self.kubeconfig = kubeconfig
        tools = HOME / f"kubernetes-{ALL_MACHINES[cluster.machine].kubernetes}/bin"
        path = f"{tools}:{Path(sys.executable).parent}:{os.environ['PATH']}"
        self.environment = {**os.environ, "PATH": path, "KUBECONFIG": str(kubeconfig)}

    def kubectl(self, *arguments, code=0, text=""):
        command = ["kubectl", *arguments]
        done = subprocess.run(
            command, env=self.environment, input=text, capture_output=True, text=True, timeout=PATIENCE
        )
        assert done.returncode == code, f"{command}:\n{done.stdout}{done.stderr}"
        return done

    def plugin(self, *arguments, **options):
        return self.kubectl("podresources", *arguments, **options)

    def json(self, *arguments, **options):
        return json.loads(self.plugin(*arguments, "-o", "json", **options).stdout)

    @contextmanager
    def watching(self, output):
        """Yields a function that returns what has been printed so far."""
        with output.open("w") as file:
            command = ["kubectl", "podresources", "watch"]
            with subprocess.Popen(command, env=self.environment, stdout=file, stderr=file) as process:
                try:
                    yield output.read_text
                finally:
                    process.kill()


@contextmanager
def account(cluster, name, directory):
    """Yields the laptop of a new service account, which gets its token from a credential plugin as on a cloud."""
    cluster.kubectl("create", "serviceaccount", name)
    version = "client.authentication.k8s.io/v1"
    status = {"token": cluster.kubectl("create", "token", name).strip()}
    answer = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status})
    plugin = {"apiVersion": version, "command": "echo", "args": [answer], "interactiveMode": "Never"}
    server = {"server": "https://127.0.0.1:6443", "certificate-authority": str(RUN / "certs/apiserver.crt")}
    kubeconfig = {
        "clusters": [{"name": "lab", "cluster": server}],
        "users": [{"name": name, "user": {"exec": plugin}}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": name}}],
        "current-context": "lab",
    }
    (directory / name).write_text(json.dumps({"apiVersion": "v1", "kind": "Config", **kubeconfig}))
    try:
        yield Laptop(cluster, directory / name)
    finally:
        cluster.kubectl("delete", "serviceaccount", name)


@contextmanager
def dead_node(cluster, agent):
    """Adds the node `dead`, as one looks just after it has died: it is Ready, and its agent's pod is Running."""

    def its_agents():
        return [each["metadata"]["name"] for each in agent.pods() if each["spec"].get("nodeName") == "dead"]

    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        status = {
            "conditions": [{"type": "Ready", "status": "True"}],
            "capacity": {"cpu": "1", "memory": "1Gi", "pods": "9"},
            "addresses": [{"type": "Hostname", "address": "localhost"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": closed_port.getsockname()[1]}},
        }
        metadata = {"name": "dead", "labels": {"kubernetes.io/os": "linux"}}
        cluster.create({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status})
        try:
            [name] = until(its_agents, agent.pods)
            agent.kubectl("patch", "pod", name, "--subresource=status", "-p", '{"status": {"phase": "Running"}}')
            yield
        finally:
            cluster.kubectl("delete", "node", "dead")
            for name in its_agents():
                agent.kubectl("delete", "pod", name, "--force", "--ignore-not-found")
            until(lambda: len(agent.pods()) == 1, agent.pods)


def failures(document):
    return {failure["node"]: failure["reason"] for failure in document["failures"]}


def test_without_forwarding_the_plugin_gives_the_fix(cluster, agent):
    administrator = Laptop(cluster, RUN / "kubeconfig")
    assert "--set forwarding.enabled=true" in administrator.plugin("list", code=NO_ANSWER).stderr


@pytest.mark.last
def test_the_plugin_under_the_narrow_role(cluster, release, tmp_path):
    cluster.kubectl("delete", "pods", "--all", "--grace-period=1")
    release.upgrade(f"--set-json=forwarding={json.dumps(FORWARDING)}")
    release.wait_for_rollout()
    [uid] = cluster.start(pod("trainer", container(cpu="1", gpu=1)))
    release.agree()
    with account(cluster, "reader", tmp_path) as reader, account(cluster, "stranger", tmp_path) as stranger:
        _check_rights(cluster, release, reader, stranger)
        with Client(node="localhost", kubeconfig=reader.kubeconfig) as client:
            assert client.get("default", "trainer").pod.uid == uid
        assert uid in reader.plugin("get", "trainer").stdout
        assert uid in Laptop(cluster, RUN / "kubeconfig").plugin("get", "trainer").stdout
        _check_a_port_that_nothing_listens_on(release, reader)
        with dead_node(cluster, release):
            _check_a_node_that_is_down(cluster, release, reader)
        _check_watch(cluster, release, reader, tmp_path)


def _check_rights(cluster, release, reader, stranger):
    for asked in ("get pods", "create pods --subresource=exec -n kube-system", "get pods --subresource=portforward"):
        reader.kubectl("auth", "can-i", *asked.split(), code=1)
    refusal = stranger.plugin("list", code=NO_ANSWER).stderr
    assert "list nodes" in refusal
    assert "forwarding.role.subjects" in refusal

    cluster.kubectl("create", "clusterrole", "lister", "--verb=list", "--resource=nodes,pods")
    cluster.kubectl(
        "create", "clusterrolebinding", "lister", "--clusterrole=lister", "--serviceaccount=default:stranger"
    )
    try:
        assert "pods/portforward in the namespace kube-system" in stranger.plugin("list", code=NO_ANSWER).stderr
    finally:
        cluster.kubectl("delete", "clusterrolebinding,clusterrole", "lister")

    # The agent's own network namespace shows that the port is on its loopback alone.
    sockets = release.exec("cat", "/proc/net/tcp", "/proc/net/tcp6").splitlines()
    listening = [fields[1] for fields in map(str.split, sockets) if fields[3] == "0A" and f":{PORT:04X}" in fields[1]]
    assert [address.partition(":")[0][-8:] for address in listening] == ["0100007F"]


def _check_a_port_that_nothing_listens_on(release, reader):
    def announce(port):
        release.kubectl(
            "annotate", "pods", "-l", f"app.kubernetes.io/name={NAME}", "--overwrite", f"{PORT_ANNOTATION}={port}"
        )

    announce(PORT + 1)
    assert failures(reader.json("list", code=NO_ANSWER)) == {"localhost": "FORWARDING_OFF"}
    announce(PORT)


def _check_a_node_that_is_down(cluster, release, reader):
    undetected = reader.json("list", code=PARTIAL)
    assert failures(undetected) == {"dead": "NODE_DOWN"}
    assert "cannot reach the node's kubelet" in undetected["failures"][0]["message"]

    lost = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
    cluster.kubectl("patch", "node", "dead", "--subresource=status", "-p", json.dumps(lost))
    [gpu] = devices(release.get("trainer"))
    free = reader.plugin("free", "--all-nodes", "--resource", GPU, code=PARTIAL)
    assert free.stdout.split()[0] == "NODE"
    assert "localhost" in free.stdout
    assert "no answer from node dead: the node is NotReady" in free.stderr

    who = reader.json("who", gpu, "--all-nodes", code=PARTIAL)
    assert [(each["node"], each["holdings"][0]["name"]) for each in who["nodes"]] == [("localhost", "trainer")]
    manifests = "\n---\n".join(json.dumps(pod(f"wants-{n}", container(gpu=n), nodeName=None)) for n in (2, 3))
    fit = reader.json("fit", "-f", "-", "--all-nodes", text=manifests, code=PARTIAL)
    assert [each["admitted_on"] for each in fit["pods"]] == [["localhost"], []]
    check = reader.json("check", "--all-nodes", code=PARTIAL)
    assert [(each["node"], each["result"]) for each in check["nodes"]] == [("localhost", "fine")]
    assert failures(who) == failures(fit) == failures(check) == {"dead": "NODE_DOWN"}
    assert reader.json("topology", "--node", "localhost")["node"] == "localhost"


def _check_watch(cluster, release, reader, directory):
    """The watch finds the agent's new pod, and reports what happened in between."""

    def story():
        return re.findall(r"(ADDED|DELETED) .*trainer", printed())

    with reader.watching(directory / "watch") as printed:
        until(lambda: story() == ["ADDED"], printed)
        release.delete_pod()
        cluster.force_delete("trainer")
        until(lambda: story() == ["ADDED", "DELETED"], printed)
        assert "no answer from node localhost" in printed()
    release.wait_for_rollout()
