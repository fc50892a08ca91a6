"""Finding the API server, and proving to it who we are."""

import base64
import json
import os
import select
import socket
import socketserver
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from podresources_agent.client import ClusterCause, ClusterError
from podresources_agent.cluster import Cluster
from podresources_agent.kube import credentials, kubeconfig
from podresources_agent.kube.address import proxy_url
from podresources_agent.kube.kubeconfig import Section, context_names
from tests.support.certificates import make_ca, make_client


def nodes(*arguments, **options):
    with Cluster(*arguments, **options) as cluster:
        return cluster.node_names()


def failure(*arguments, **options):
    with pytest.raises(ClusterError) as raised:
        nodes(*arguments, **options)
    return raised.value


@pytest.fixture
def config(api, tmp_path):
    return lambda **entries: api.write_kubeconfig(tmp_path / "config", **entries)


@pytest.fixture
def plugin(config, tmp_path):
    """Returns a kubeconfig whose plugin prints `status`, and adds a line to the file `runs` each time."""

    def make(status, exit_code=0, **fields):
        (tmp_path / "answer").write_text(json.dumps({"status": status}))
        script = tmp_path / "log-in"
        script.write_text(f'#!/bin/sh\necho "$KUBERNETES_EXEC_INFO" >>"$RUNS"\ncat "$1"\nexit {exit_code}\n')
        script.chmod(0o755)
        entry = {
            "apiVersion": "client.authentication.k8s.io/v1",
            "command": "./log-in",
            "args": [str(tmp_path / "answer")],
            "env": [{"name": "RUNS", "value": str(tmp_path / "runs")}],
        }
        return config(user={"exec": entry | fields})

    make.runs = lambda: list(map(json.loads, (tmp_path / "runs").read_text().splitlines()))
    return make


@pytest.fixture(scope="module")
def client_certificate(shared_api, tmp_path_factory):
    path = make_client(tmp_path_factory.mktemp("client") / "client.crt", shared_api.client_ca)
    return path.read_text(), path.with_suffix(".key").read_text()


def test_files_are_merged_and_the_first_to_have_a_name_wins(api, tmp_path, monkeypatch):
    (tmp_path / "first").mkdir()
    (tmp_path / "first/token").write_text("other-token\n")
    first = tmp_path / "first/config"
    first.write_text(
        "current-context: mine\n"
        "contexts: [{name: mine, context: {cluster: test, user: test, namespace: ml}}]\n"
        "users: [{name: test, user: {tokenFile: token}}]\n"
    )
    (tmp_path / "empty").touch()
    paths = [tmp_path / "missing", tmp_path / "empty", "", first, api.kubeconfig]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, paths)))
    api.tokens = {"other-token"}
    with Cluster() as current, Cluster(context="test") as chosen:
        assert (current.namespace, current.node_names(), chosen.namespace) == ("ml", ["node-a"], "default")
    assert context_names() == ["mine", "test"]
    assert failure(api.kubeconfig).cause is ClusterCause.UNAUTHENTICATED  # A named file is merged with nothing.


def test_the_home_directory_comes_before_the_service_account(api, tmp_path, monkeypatch):
    assert "there is no file" in failure().message
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path)
    for name, text in {"token": "secret-token", "namespace": "tools", "ca.crt": api.ca.read_text()}.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(api.port))
    with Cluster() as cluster:
        assert (cluster.namespace, cluster.node_names()) == ("tools", ["node-a"])
    (tmp_path / ".kube").mkdir()
    api.write_kubeconfig(tmp_path / ".kube/config", namespace="home")
    with Cluster() as cluster:
        assert cluster.namespace == "home"


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ({"cluster": {"server": ""}}, "its server is not"),
        ({"cluster": {"server": "https://127.0.0.1:hunter2"}}, "its server is not"),
        ({"cluster": {"proxy-url": "ftp://me:hunter2@127.0.0.1"}}, "its proxy-url is not"),
        ({"cluster": {"proxy-url": "http://me:hunter2%E2%82%AC@127.0.0.1"}}, "password that cannot be sent"),
        ({"cluster": {"proxy-url": "http://m%3Ae:hunter2@127.0.0.1"}}, "password that cannot be sent"),
        ({"cluster": {"certificate-authority-data": "hunter2!"}}, "is not base64"),
        ({"cluster": {"certificate-authority-data": "aHVudGVyMg=="}}, "not a certificate"),
        ({"cluster": {"certificate-authority-data": "/w=="}}, "not a certificate"),
        ({"cluster": {"insecure-skip-tls-verify": True}}, "has both"),
        ({"user": {"token": ["hunter2"]}}, "is not text"),
        ({"user": {"token": "hunter2\r\nX: y"}}, "cannot be sent"),
        ({"user": {"tokenFile": "missing"}}, "No such file"),
        ({"user": {"client-certificate-data": "aHVudGVyMg=="}}, "not a matching"),
        ({"user": {"auth-provider": {"name": "gcp"}}}, "use an exec plugin"),
        ({"user": {"exec": {"command": "true"}}}, "apiVersion"),
        ({"user": "hunter2"}, "is not a map"),
    ],
)
def test_a_bad_entry_is_named_and_not_quoted(config, entries, expected):
    error = failure(config(**entries))
    assert error.cause is ClusterCause.KUBECONFIG
    assert expected in error.message
    assert "hunter2" not in str(error)


def test_a_bad_file_or_context(api, tmp_path):
    assert "No such file" in failure(tmp_path / "missing").message
    assert 'no context named "other"' in failure(api.kubeconfig, "other").message
    for text, expected in {"a: [": "not valid YAML", "- a": "not a map", "kind: Config": "no current-context"}.items():
        (tmp_path / "bad").write_text(text)
        assert expected in failure(tmp_path / "bad").message


def test_the_servers_certificate_is_checked(api, config, tmp_path):
    other = {"certificate-authority-data": None, "certificate-authority": make_ca(tmp_path / "other.crt").name}
    assert "not trusted" in failure(config(cluster=other)).message
    assert "not trusted" in failure(config(cluster={"tls-server-name": "other"})).message
    assert not api.requests
    assert nodes(config(cluster={"tls-server-name": "kubernetes"})) == ["node-a"]
    assert nodes(config(cluster={"certificate-authority-data": None, "insecure-skip-tls-verify": True})) == ["node-a"]


def test_client_certificates(config, plugin, client_certificate, tmp_path, monkeypatch):
    """As in the chart's pod, there is no temporary directory to write to."""
    places, load = [], ssl.SSLContext.load_cert_chain
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
    monkeypatch.setattr(ssl.SSLContext, "load_cert_chain", lambda *a, **k: places.append(a[1]) or load(*a, **k))
    certificate, key = client_certificate
    (tmp_path / "key").write_text(key)
    user = {"client-certificate-data": base64.b64encode(certificate.encode()).decode(), "client-key": "key"}
    assert nodes(config(user=user)) == ["node-a"]
    assert nodes(plugin({"clientCertificateData": certificate, "clientKeyData": key})) == ["node-a"]
    assert [place.parent.exists() for place in places] == [False, False]
    assert failure(config(user={})).cause is ClusterCause.UNAUTHENTICATED


def test_impersonation_is_passed_on(api, config):
    nodes(config(user={"token": "secret-token", "as": "ada", "as-groups": ["a", "b"], "as-user-extra": {"x/y": ["z"]}}))
    headers = api.requests[0][2].headers
    assert (headers["Impersonate-User"], headers.getall("Impersonate-Group")) == ("ada", ["a", "b"])
    assert headers["Impersonate-Extra-x%2Fy"] == "z"


def test_a_plugin_runs_once_for_many_requests(api, plugin):
    with Cluster(plugin({"token": "secret-token"}, provideClusterInfo=True)) as cluster, ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda _: cluster.node_names(), range(8))) == [["node-a"]] * 8
    [run] = plugin.runs()
    assert (run["spec"]["interactive"], run["spec"]["cluster"]["server"]) == (False, f"https://127.0.0.1:{api.port}")


def test_a_plugin_runs_again_when_its_token_expires(plugin, monkeypatch):
    monkeypatch.setattr(credentials, "PAUSE_SECONDS", 0)

    def lasting(hours):
        return {"token": "secret-token", "expirationTimestamp": f"{datetime.now(UTC) + timedelta(hours=hours):%FT%TZ}"}

    with Cluster(plugin(lasting(-1))) as cluster:
        cluster.node_names()
        plugin(lasting(1))
        cluster.node_names()
        cluster.node_names()
    assert len(plugin.runs()) == 2


def test_a_refused_token_is_renewed_but_not_for_each_request(api, plugin, monkeypatch):
    monkeypatch.setattr(credentials, "PAUSE_SECONDS", 3600)
    with Cluster(plugin({"token": "secret-token"})) as cluster:
        cluster.node_names()
        api.tokens = {"new-token"}
        plugin({"token": "new-token"})
        assert cluster.node_names() == ["node-a"]
        api.tokens = set()
        for _ in range(3):
            with pytest.raises(ClusterError, match=r"the credentials \(401 Unauthorized\)\. Fix: Log in"):
                cluster.node_names()
    assert len(plugin.runs()) == 2


def test_a_plugin_that_fails_is_reported_and_not_run_for_each_request(api, plugin, monkeypatch):
    monkeypatch.setattr(credentials, "PAUSE_SECONDS", 3600)
    with Cluster(plugin({"token": "secret-token"}, exit_code=7)) as cluster:
        for _ in range(2):
            with pytest.raises(ClusterError, match="failed with exit code 7"):
                cluster.node_names()
    assert len(plugin.runs()) == 1
    for status in ({}, None, {"token": 1}, {"token": "secret-token", "expirationTimestamp": "soon"}):
        assert "did not print an ExecCredential" in failure(plugin(status)).message
    assert failure(plugin({}, command="./missing", installHint="Ask\nAda")).fix == "Ask Ada"
    assert "needs a terminal" in failure(plugin({}, interactiveMode="Always")).message
    assert not api.requests


def test_a_proxy_carries_the_requests(api, config):
    heads = []

    class Proxy(socketserver.BaseRequestHandler):
        def handle(self):
            heads.append(self.request.recv(4096).decode())
            with socket.create_connection(("127.0.0.1", api.port)) as server:
                self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                peers = {self.request: server, server: self.request}
                while data := (ready := select.select(peers, [], [])[0][0]).recv(1 << 16):
                    peers[ready].sendall(data)

    with socketserver.TCPServer(("127.0.0.1", 0), Proxy) as proxy:
        path = config(cluster={"proxy-url": f"http://me:hunter2@127.0.0.1:{proxy.server_address[1]}"})
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        assert nodes(path) == ["node-a"]
    assert heads[0].startswith(f"CONNECT 127.0.0.1:{api.port} ")
    assert base64.b64encode(b"me:hunter2").decode() in heads[0]
    assert "secret-token" not in heads[0]
    error = failure(path)
    assert "through the proxy http://127.0.0.1:" in error.message
    assert error.message.endswith("connection refused")


@pytest.mark.parametrize(
    ("server", "no_proxy", "is_proxied"),
    [
        ("api.example.invalid", "", True),
        ("api.example.invalid", "other.invalid, .example.invalid", False),
        ("api.example.invalid", "*.example.invalid", False),
        ("api.example.invalid", "a,*", False),
        ("api.example.invalid:6443", "api.example.invalid:443", True),
        ("192.0.2.7:6443", "192.0.2.0/24", False),
        ("192.0.2.7:6443", "192.0.2.128/25", True),
        ("example.invalid", ".example.invalid", True),
        ("api.example.invalid:6443", "EXAMPLE.invalid:6443", False),
        ("api.badexample.invalid", "example.invalid", True),
        ("192.0.2.7:6443", "192.0.2.7:6443", False),
        ("[2001:db8::7]:6443", "[2001:db8::7]:6443", False),
        ("localhost:6443", "", False),
        ("[::1]:6443", "", False),
    ],
)
def test_the_proxy_of_the_environment(api, monkeypatch, server, no_proxy, is_proxied):
    """This only chooses a proxy, and connects to nothing."""
    monkeypatch.setenv("HTTPS_PROXY", "proxy.invalid:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    chosen = proxy_url(Section(fields={"server": f"https://{server}"}))
    assert str(chosen) == ("http://proxy.invalid:3128" if is_proxied else "None")
