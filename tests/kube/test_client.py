import asyncio
import json
import os
import ssl
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from podresources_agent.kube import client as client_module
from podresources_agent.kube import credentials, kubeconfig
from podresources_agent.kube.client import ApiClient
from podresources_agent.kube.errors import ApiError
from tests.support.apiserver import FakeApiServer, container_json, pod_json
from tests.support.certificates import make_ca, make_certificate
from tests.support.waiting import wait_for

PODS = "/api/v1/pods"
TOPOLOGIES = "/apis/topology.node.k8s.io/v1alpha2/noderesourcetopologies"


@pytest.fixture
def tls_server(tmp_path):
    with FakeApiServer(tmp_path, tls=True) as server:
        yield server


@pytest.fixture
def connect():
    """Returns a function that makes a client as the daemon does, and returns its `request` in blocking form."""

    def make(path):
        client = runner.run(stack.enter_async_context(ApiClient.for_daemon(path)))
        return lambda *arguments, **options: runner.run(client.request(*arguments, **options))

    with asyncio.Runner() as runner:
        stack = AsyncExitStack()
        yield make
        runner.run(stack.aclose())


def failure(kubeconfig, method="GET", path=PODS):
    async def ask():
        async with ApiClient.for_daemon(kubeconfig) as client:
            await client.request(method, path, timeout=5)

    with pytest.raises(ApiError) as raised:
        asyncio.run(ask())
    return raised.value


def test_requests_share_one_connection(tls_server, connect):
    tls_server.bodies = {"post": {"zones": []}, "put": {}}
    request = connect(tls_server.kubeconfig)
    assert request("POST", TOPOLOGIES, {"fieldManager": "a b"}, {"zones": []}) == {"zones": []}
    request("PUT", f"{TOPOLOGIES}/n", body={})
    post, put = tls_server.requests
    assert (post.query, post.headers["Content-Type"]) == ({"fieldManager": "a b"}, "application/json")
    assert post.client_port == put.client_port


@pytest.mark.parametrize(
    ("method", "path", "permission"),
    [
        ("GET", PODS, "list pods"),
        ("GET", "/api/v1/nodes/n", "get nodes"),
        ("POST", TOPOLOGIES, "create noderesourcetopologies.topology.node.k8s.io"),
        ("PUT", f"{TOPOLOGIES}/n", "update noderesourcetopologies.topology.node.k8s.io"),
    ],
)
def test_forbidden_names_the_permission(server, method, path, permission):
    server.forbid("list", "get", "post", "put")
    error = failure(server.kubeconfig, method, path)
    assert (error.status, str(error)) == (403, f"the permission to {permission} is missing (403 Forbidden)")


@pytest.fixture
def in_pod(tls_server, tmp_path, monkeypatch):
    """Returns the directory of a service account for `tls_server`."""
    account = tmp_path / "account"
    account.mkdir()
    (account / "token").write_text(tls_server.token)
    (account / "ca.crt").write_text(tls_server.certificate.read_text())
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", account)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(tls_server.port))
    return account


def test_replaced_token_file_is_read_after_a_refusal(tls_server, tmp_path, connect):
    (tmp_path / "token").write_text("expired\n")
    tls_server.write_kubeconfig(user={"tokenFile": "token"})
    request = connect(tls_server.kubeconfig)
    with pytest.raises(ApiError, match=r"does not accept the credentials \(401"):
        request("GET", PODS)
    assert len(tls_server.requests) == 1
    (tmp_path / "token").write_text(f"{tls_server.token}\n")
    assert request("GET", PODS)["kind"] == "PodList"


def test_service_account_token_is_read_again_before_it_is_refused(tls_server, in_pod, connect, monkeypatch):
    monkeypatch.setattr(credentials, "REREAD_SECONDS", 0)
    request = connect(None)
    request("GET", PODS)
    tls_server.token = "rotated"
    (in_pod / "token").write_text("rotated")
    request("GET", PODS)
    assert [each.headers["Authorization"] for each in tls_server.requests] == ["Bearer secret-token", "Bearer rotated"]


def test_service_account_follows_a_rotated_ca_at_once(tls_server, in_pod, connect):
    request = connect(None)
    request("GET", PODS)
    tls_server.stop()
    make_certificate(tls_server.certificate, None, "IP:127.0.0.1")
    tls_server.start()
    (in_pod / "ca.crt").write_text(tls_server.certificate.read_text())
    assert request("GET", PODS)["kind"] == "PodList"


def test_daemon_uses_no_kubeconfig_that_it_was_not_given(tls_server, in_pod, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tls_server.kubeconfig))
    (in_pod / "token").unlink()
    assert str(failure(None)).endswith("account/token is missing or cannot be read")
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST")
    assert str(failure(None)).startswith("cannot use the pod's service account (no kubeconfig is set): $KUBERNETES")


CONTEXT = {"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file or directory"),
        ("", "no current-context"),
        ("token: SECRET: [", "not valid YAML"),
        ("- SECRET", "is not a map"),
        (json.dumps(CONTEXT | {"users": [{"name": "u", "token": "SECRET"}]}), 'no cluster named "c"'),
        (json.dumps(CONTEXT | {"clusters": [{"name": "c"}], "users": [{"name": "u"}]}), "its server is not"),
    ],
)
def test_bad_kubeconfig_is_explained_but_not_quoted(tmp_path, content, cause):
    path = tmp_path / "kubeconfig"
    if content is not None:
        path.write_text(content)
    message = str(failure(path))
    assert message.startswith("cannot use the kubeconfig: ")
    assert cause in message
    assert "SECRET" not in message


def test_untrusted_certificate(tls_server):
    tls_server.write_kubeconfig(cluster={})
    assert str(failure(tls_server.kubeconfig)).startswith(
        f"cannot reach {tls_server.url}: its certificate is not trusted"
    )


@pytest.fixture
def legacy_server(tmp_path, monkeypatch):
    """Its certificates are as Go before 1.15 made them, with no key identifiers, which Python 3.13 refuses."""
    create = ssl.create_default_context

    def create_strict(**options):
        context = create(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    if sys.version_info < (3, 13):
        monkeypatch.setattr(ssl, "create_default_context", create_strict)
    server = FakeApiServer(tmp_path)
    server.ca = make_ca(tmp_path / "ca.crt", legacy=True)
    server.certificate = make_certificate(tmp_path / "apiserver.crt", server.ca, "IP:127.0.0.1", legacy=True)
    with server:
        yield server


def test_ca_of_an_older_cluster_is_accepted(legacy_server, connect):
    with pytest.raises(urllib.error.URLError, match=r"Missing \w+ Key Identifier"):
        urllib.request.urlopen(legacy_server.url, context=ssl.create_default_context(cafile=legacy_server.ca))
    legacy_server.write_kubeconfig(cluster={"certificate-authority": str(legacy_server.ca)})
    assert connect(legacy_server.kubeconfig)("GET", PODS)["kind"] == "PodList"


def test_older_cluster_is_still_verified(legacy_server, tmp_path):
    namesake = make_ca(tmp_path / "other.crt", legacy=True)
    legacy_server.write_kubeconfig(cluster={"certificate-authority": str(namesake)})
    assert "is not trusted: certificate signature failure" in str(failure(legacy_server.kubeconfig))
    legacy_server.write_kubeconfig(cluster={"certificate-authority": str(legacy_server.ca), "tls-server-name": "other"})
    assert "is not trusted: Hostname mismatch" in str(failure(legacy_server.kubeconfig))
    assert not legacy_server.requests


def test_ca_that_is_no_certificate(tls_server):
    tls_server.write_kubeconfig(cluster={"certificate-authority": str(tls_server.kubeconfig)})
    assert str(failure(tls_server.kubeconfig)).endswith("its certificate authority is not a certificate in PEM form")


def test_kernel_probes_the_connection(server, connect):
    connect(server.kubeconfig)("GET", PODS)
    ends = f":{server.requests[0].client_port:04X} 0100007F:{server.port:04X} "

    def timer():
        return next(line for line in Path("/proc/net/tcp").read_text().splitlines() if ends in line).split()[5]

    wait_for(lambda: timer().startswith("02:"), timer)  # This is the keepalive timer, with its ticks to go.
    assert int(timer()[3:], 16) <= 15 * os.sysconf("SC_CLK_TCK")


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("7", 7),
        ("9" * 400, 600),
        ("Fri, 01 Jan 2100 00:00:00 GMT", 600),
        ("Sat, 01 Jan 2000 00:00:00 GMT", 0),
        ("-1", None),
    ],
    ids=["seconds", "endless", "future", "past", "invalid"],
)
def test_retry_after(server, header, seconds):
    server.failures["list"], server.retry_after = 503, header
    assert failure(server.kubeconfig).retry_after == seconds


def test_skipping_verification_warns_once(tls_server, caplog, connect):
    tls_server.write_kubeconfig(cluster={"insecure-skip-tls-verify": True})
    for _ in range(2):
        connect(tls_server.kubeconfig)("GET", PODS)
    assert len(caplog.records) == 1


def test_environment_is_dropped_but_not_a_label_named_env(server, connect):
    server.put(pod_json("web", labels={"env": "prod"}, containers=[container_json(env=[{"value": "SECRET"}])]))
    (pod,) = connect(server.kubeconfig)("GET", PODS)["items"]
    assert pod["metadata"]["labels"] == {"env": "prod"}
    assert "SECRET" not in repr(pod)


def test_reply_size_is_bounded(server, monkeypatch):
    monkeypatch.setattr(client_module, "MAX_DOCUMENT_BYTES", 1 << 20)
    server.bodies["list"] = b" " * (2 << 20)
    assert str(failure(server.kubeconfig)) == "the server's reply is larger than 1 MiB"


def test_a_large_list_is_decoded_off_the_event_loop(server, connect, monkeypatch):
    threads = set()
    monkeypatch.setattr(client_module, "_without_bulk", lambda fields: threads.add(threading.get_ident()) or fields)
    for number in range(250):
        server.put(pod_json(f"pod-{number}"))
    assert len(connect(server.kubeconfig)("GET", PODS)["items"]) == 250
    assert len(threads - {threading.get_ident()}) == len(threads) == 1


def test_libraries_are_imported_only_where_they_are_needed():
    script = """
import sys
import podresources_agent.client, podresources_agent.daemon
print("aiohttp" in sys.modules)
import podresources_agent.kube.watch
print("aiohttp" in sys.modules, "kubernetes" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["False", "True", "False"]


def test_a_timeout_during_a_retry_reports_the_last_answer(server, connect):
    """A real server takes 3 s to refuse a version from the future, and the watcher must learn of that refusal."""

    class ThenHang(dict):
        def get(self, verb):
            server.hang()
            return 504

    server.failures, server.retry_after = ThenHang(), "0"
    with pytest.raises(ApiError) as raised:
        connect(server.kubeconfig)("GET", PODS, timeout=1)
    assert (raised.value.status, len(server.requests)) == (504, 2)


def test_a_lookup_that_hangs_does_not_hold_up_the_end(server, monkeypatch):
    async def give_up():
        async with ApiClient.for_daemon(server.kubeconfig) as client:
            with pytest.raises(ApiError, match="in time"):
                await client.request("GET", PODS, timeout=0.1)

    def look_up(*_, **__):
        released.wait(10)
        ended.set()
        return []

    released, ended = threading.Event(), threading.Event()
    monkeypatch.setattr("socket.getaddrinfo", look_up)
    server.write_kubeconfig(cluster={"server": "http://localhost"})
    asyncio.run(give_up())
    assert not ended.is_set()
    released.set()


def test_a_server_can_be_given_by_name(server, connect):
    server.write_kubeconfig(cluster={"server": f"http://localhost:{server.port}"})
    assert connect(server.kubeconfig)("GET", PODS)["kind"] == "PodList"
