"""Each test runs once with our client and once with the real kubectl, against the same stand-in, and expects the same.

$TEST_KUBECTL picks another kubectl than the one on the path.
"""

import json
import os
import select
import shutil
import socket
import socketserver
import subprocess
import threading
import time

import pytest

from podresources_agent.client import Client, ClusterCause, ClusterError
from podresources_agent.cluster import Cluster
from podresources_agent.kube import client as kube_client
from tests.support.apiserver import FakeApiServer
from tests.support.cluster_api import AGENT_NAMESPACE, FORWARD_PORT, NARROW_ROLE, agent_pod

KUBECTL = os.environ.get("TEST_KUBECTL") or shutil.which("kubectl")
needs_kubectl = pytest.mark.skipif(not KUBECTL, reason="kubectl is not installed")
NODES = ["node-a"]
AT_ONCE = {"Retry-After": "0"}


def kubectl(path, *arguments):
    command = [KUBECTL, "--kubeconfig", path, *arguments]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60)


def ours(path):
    try:
        with Cluster(path) as cluster:
            return cluster.node_names()
    except ClusterError as error:
        return str(error)


def theirs(path):
    result = kubectl(path, "get", "nodes", "--no-headers")
    return result.stderr if result.returncode else [line.split()[0] for line in result.stdout.splitlines()]


@pytest.fixture(params=[ours, pytest.param(theirs, marks=needs_kubectl)], ids=["ours", "kubectl"])
def ask(request):
    """Takes a kubeconfig, and returns the names of the nodes or the text of the error."""
    return request.param


@pytest.fixture
def config(api, tmp_path):
    return lambda **entries: api.write_kubeconfig(tmp_path / "config", **entries)


def plugin(tmp_path, exit_code=0):
    """Returns a user whose plugin saves what it was told in the file `info`."""
    version = "client.authentication.k8s.io/v1"
    answer = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": "secret-token"}})
    script = f"""printf %s "$KUBERNETES_EXEC_INFO" >{tmp_path}/info; echo '{answer}'; exit {exit_code}"""
    entry = {"apiVersion": version, "command": "sh", "args": ["-c", script], "interactiveMode": "Never"}
    return {"exec": entry | {"provideClusterInfo": True}}


def test_field_case_84_a_failing_plugin_leads_to_no_anonymous_request(api, config, ask, tmp_path):
    assert "failed with exit code 7" in ask(config(user=plugin(tmp_path, exit_code=7)))
    assert not api.requests


def test_field_case_84_impersonation(api, config, ask):
    path = config(user={"token": "secret-token", "as": "ada", "as-uid": "7", "as-groups": ["a", "b"]})
    assert ask(path) == NODES
    headers = api.requests[-1][2].headers
    assert [headers.getall(f"Impersonate-{each}") for each in ("User", "Uid", "Group")] == [["ada"], ["7"], ["a", "b"]]
    api.rules = NARROW_ROLE
    assert "impersonate" in ask(path)


@pytest.mark.parametrize("status", [429, 500, 503, 504])
def test_field_case_85_a_server_that_says_when_is_asked_again(api, ask, status):
    api.refusals = [(status, "shutting down", AT_ONCE)] * 10
    assert ask(api.kubeconfig) == NODES


def test_retry_after_is_waited_for(api, ask):
    api.refusals, began_at = [(503, "shutting down", {"Retry-After": "1"})], time.monotonic()
    assert ask(api.kubeconfig) == NODES
    assert time.monotonic() - began_at >= 1


@pytest.mark.parametrize(
    ("refusal", "requests"),
    [((503, "no", AT_ONCE), 11), ((503, "no"), 1), ((429, "no"), 1), ((403, "no", AT_ONCE), 1)],
)
def test_other_refusals_end_the_request(api, ask, refusal, requests):
    api.refusals = [refusal] * 20
    assert isinstance(ask(api.kubeconfig), str)
    assert 20 - len(api.refusals) == requests


def test_a_read_whose_connection_is_dropped_is_sent_again(api, ask, monkeypatch):
    monkeypatch.setattr(kube_client, "DROPPED_SECONDS", 0)
    api.refusals = [(None, "")] * 2
    assert ask(api.kubeconfig) == NODES


def test_field_case_86_a_proxy_that_filters_tables(api, ask):
    api.filters_tables = True
    assert ask(api.kubeconfig) == NODES


def test_field_case_87_forwarding_without_create(api):
    api.add(agent_pod("node-a", 0))
    api.rules = NARROW_ROLE - {("create", "pods/portforward", AGENT_NAMESPACE)} | {("get", "pods", "*")}
    with Client(node="node-a", kubeconfig=api.kubeconfig) as client, pytest.raises(ClusterError) as raised:
        client.status()
    assert raised.value.cause is ClusterCause.FORBIDDEN
    assert (
        raised.value.message
        == f"the permission to create pods/portforward in the namespace {AGENT_NAMESPACE} is missing"
    )
    if KUBECTL:
        result = kubectl(api.kubeconfig, "-n", AGENT_NAMESPACE, "port-forward", "agent-node-a", f":{FORWARD_PORT}")
        assert 'cannot create resource "pods/portforward"' in result.stderr


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ('{"a": true, "b": [8000, "8000", "true", 1.5, null]}', {"a": True, "b": [8000, "8000", "true", 1.5, None]}),
        (
            "{a: no, b: [010, 0x10, 1e3, 1.2.3, '7', 2020-01-02]}",
            {"a": False, "b": [8, 16, 1000, "1.2.3", "7", "2020-01-02"]},
        ),
    ],
    ids=["json", "yaml"],
)
def test_field_case_88_an_exec_extension_keeps_its_types(config, ask, tmp_path, written, expected):
    extensions = [{"name": "client.authentication.k8s.io/exec", "extension": "HERE"}]
    path = config(user=plugin(tmp_path), cluster={"extensions": extensions})
    # Kubectl takes a file that begins with a brace for JSON.
    path.write_text(("" if '"' in written else "---\n") + path.read_text().replace('"HERE"', written))
    assert ask(path) == NODES
    assert json.loads((tmp_path / "info").read_text())["spec"]["cluster"]["config"] == expected


@pytest.mark.parametrize(
    ("in_file", "inline"), [(None, "secret-token"), ("", "secret-token"), ("secret-token\n", "old")]
)
def test_field_case_88_a_token_stands_in_for_its_file(config, ask, tmp_path, in_file, inline):
    if in_file is not None:
        (tmp_path / "token").write_text(in_file)
    assert ask(config(user={"token": inline, "tokenFile": "token"})) == NODES


def test_a_token_comes_before_a_plugin(config, ask, tmp_path):
    assert ask(config(user=plugin(tmp_path, exit_code=7) | {"token": "secret-token"})) == NODES


@pytest.fixture
def proxy(api):
    """Returns the URL of a proxy that leads to the stand-in, whichever host it is asked for."""

    class Proxy(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(4096)
            with socket.create_connection(("127.0.0.1", api.port)) as server:
                self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                peers = {self.request: server, server: self.request}
                while data := (ready := select.select(peers, [], [])[0][0]).recv(1 << 16):
                    peers[ready].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Proxy) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_address[1]}"
        server.shutdown()


@pytest.mark.parametrize("no_proxy", ["other.invalid", ".api.invalid", "api.invalid:6443"])
def test_field_case_88_upper_case_variables_come_first(config, ask, proxy, monkeypatch, no_proxy):
    variables = {"HTTPS_PROXY": proxy, "https_proxy": f"ftp{proxy[4:]}", "NO_PROXY": no_proxy, "no_proxy": "*"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert ask(config(cluster={"server": "https://api.invalid", "tls-server-name": "kubernetes"})) == NODES


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_field_case_88_a_redirect_is_followed(api, ask, status):
    api.refusals = [(status, "", {"Location": "/api/v1/nodes?moved=true"})]
    assert ask(api.kubeconfig) == NODES
    assert "moved" in api.requests[-1][2].query


class TestWhereWeDiffer:
    def test_credentials_follow_no_redirect_to_another_server(self, api):
        api.refusals = [(307, "", {"Location": f"https://localhost:{api.port}/api/v1/nodes"})]
        assert "a redirect to another server is not supported (307" in ours(api.kubeconfig)
        assert not api.requests

    def test_field_case_88_socks_is_named(self, api, config):
        error = ours(config(cluster={"proxy-url": f"socks5://me:hunter2@127.0.0.1:{api.port}"}))
        assert ("proxy-url is a SOCKS proxy" in error, "hunter2" in error) == (True, False)

    def test_a_wait_that_would_outlast_the_timeout_is_not_begun(self, api):
        api.refusals = [(503, "shutting down", {"Retry-After": "600"})]
        assert "(503 Service Unavailable): shutting down" in ours(api.kubeconfig)


def test_no_credentials_go_over_plain_http(ask, tmp_path, api):
    with FakeApiServer(tmp_path) as plain:
        plain.write_kubeconfig(user=plugin(tmp_path) | {"as": "ada"})
        ask(plain.kubeconfig)
    sent = {(each.headers.get("Authorization"), each.headers.get("Impersonate-User")) for each in plain.requests}
    assert (sent, (tmp_path / "info").exists()) == ({(None, "ada")}, False)
