"""Enough of an API server for pods, DRA's objects and NodeResourceTopology objects, over real HTTP on 127.0.0.1."""

import copy
import json
import socket
import ssl
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.support.certificates import make_certificate

NODE = "node-1"
NODES = "/api/v1/nodes"
TOPOLOGIES = "/apis/topology.node.k8s.io/v1alpha2/noderesourcetopologies"


def container_json(name="app", requests=None, limits=None, **fields):
    resources = {key: value for key, value in (("requests", requests), ("limits", limits)) if value}
    return {"name": name, "image": "example", "resources": resources, **fields}


def pod_json(name, uid=None, *, namespace="default", node=NODE, containers=None, spec=None, status=None, **metadata):
    """A running pod whose containers have what they ask for. `spec` and `status` overlay the defaults."""
    containers = containers or [container_json()]
    statuses = [
        {"name": each["name"], "allocatedResources": each["resources"].get("requests"), "resources": each["resources"]}
        for each in copy.deepcopy(containers)
    ]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"namespace": namespace, "name": name, "uid": uid or f"uid-{name}", **metadata},
        "spec": {"nodeName": node, "containers": containers, **(spec or {})},
        "status": {"phase": "Running", "qosClass": "Burstable", "containerStatuses": statuses, **(status or {})},
    }


def mirror_pod_json(name, uid, static_uid, **fields):
    annotations = {"kubernetes.io/config.hash": static_uid, "kubernetes.io/config.mirror": static_uid}
    return pod_json(name, uid, annotations=annotations, **fields)


@dataclass(frozen=True)
class Request:
    verb: str
    path: str
    query: dict
    headers: dict
    body: object
    at: float
    client_port: int


class FakeApiServer:
    """Writes `kubeconfig` in `directory`. Pods and their history outlive stop() and start(), as they do in etcd."""

    def __init__(self, directory, *, tls=False):
        self.kubeconfig = directory / "kubeconfig"
        self.certificate = make_certificate(directory / "apiserver.crt", None, "IP:127.0.0.1") if tls else None
        self.port = 0
        self.token = "secret-token"
        self.requests = []
        # By verb: the HTTP status to refuse it with, or the body to answer it with.
        self.failures = {}
        self.bodies = {}
        self.retry_after = None
        # A watch from a forgotten version gets an ERROR event, as from the watch cache, or else HTTP status 410.
        self.gone_in_stream = True
        # By name: the Nodes' UIDs, and the NodeResourceTopology objects, which are None without the CRD.
        self.nodes = {}
        self.topologies = None
        # ResourceSlices and ResourceClaims are served in this API version alone, and as they were put.
        self.slice_version = "v1"
        self._changed = threading.Condition()
        self._pods = {}
        self._claims = {}
        self._history = []
        self._version = self._oldest = 1
        self._hanging = False
        self._listener = None

    def __enter__(self):
        self.start()
        self.write_kubeconfig()
        return self

    def __exit__(self, *_):
        self.stop()

    @property
    def url(self):
        return f"{'https' if self.certificate else 'http'}://127.0.0.1:{self.port}"

    def write_kubeconfig(self, user=None, cluster=None):
        if cluster is None:
            cluster = {"certificate-authority": str(self.certificate)} if self.certificate else {}
        config = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": self.url, **cluster}}],
            "users": [{"name": "test", "user": user or {"token": self.token}}],
        }
        draft = self.kubeconfig.with_suffix(".new")
        draft.write_text(json.dumps(config))
        draft.replace(self.kubeconfig)

    def start(self):
        self._listener = _Listener(self)
        self.port = self._listener.server_port
        threading.Thread(target=self._listener.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        """Like a killed process: connections are cut, and new ones refused."""
        if listener := self._listener:
            listener.shutdown()
            listener.cut_off()
            with self._changed:
                self._listener = None
                self._changed.notify_all()

    def cut_connections(self):
        """Like a load balancer that drops quiet connections: new ones are accepted."""
        self._listener.cut_connections()

    def hang(self):
        """Like SIGSTOP: connections are accepted, and nothing is sent."""
        self._hanging = True

    def resume(self):
        with self._changed:
            self._hanging = False
            self._changed.notify_all()

    def forbid(self, *verbs):
        """Exactly these verbs. As with RBAC, a watch that is under way goes on."""
        self.failures = dict.fromkeys(verbs, 403)

    def put(self, pod):
        """Or a ResourceClaim, or a ResourceSlice, whose namespace is None."""
        with self._changed:
            key = pod["metadata"].get("namespace"), pod["metadata"]["name"]
            if pod.get("kind") == "ResourceClaim":
                self._claims[key] = copy.deepcopy(pod)
            else:
                self._pods[key] = self._record("MODIFIED" if key in self._pods else "ADDED", pod)

    def delete_claim(self, name, namespace="default"):
        del self._claims[namespace, name]

    def delete(self, name, namespace="default"):
        with self._changed:
            self._record("DELETED", self._pods.pop((namespace, name)))

    def put_topology(self, document):
        with self._changed:
            self._version += 1
            metadata = {"uid": "topology-uid", **document["metadata"], "resourceVersion": str(self._version)}
            stored = self.topologies[metadata["name"]] = {**document, "metadata": metadata}
            return stored

    def compact(self):
        """Forget all history. Watches that are under way and have caught up go on."""
        with self._changed:
            self._oldest, self._history = self._version, []

    def requests_to(self, verb):
        return [request for request in self.requests if request.verb == verb]

    def _record(self, kind, pod):
        self._version += 1
        pod = copy.deepcopy(pod)
        pod["metadata"]["resourceVersion"] = str(self._version)
        self._history.append((self._version, kind, pod))
        self._changed.notify_all()
        return pod

    def _wait_while_hanging(self, listener):
        with self._changed:
            self._changed.wait_for(lambda: not self._hanging or self._listener is not listener)

    def _answer(self, request, listener):
        """The HTTP status, and the body: an object, bytes, or an iterator of events."""
        self.requests.append(request)
        self._wait_while_hanging(listener)
        # Clients send no credentials without TLS, so a plain port is open to all, as that of `kubectl proxy` is.
        if self.certificate and request.headers.get("Authorization") != f"Bearer {self.token}":
            return 401, _status(401)
        if code := self.failures.get(request.verb):
            return code, _status(code)
        if request.verb in self.bodies:
            return 200, self.bodies[request.verb]
        if request.path.startswith(TOPOLOGIES):
            return self._answer_for_topology(request)
        if "/resourceclaims/" in request.path:
            return self._answer_for_claim(request)
        if uid := self.nodes.get(request.path.removeprefix(f"{NODES}/")):
            return 200, {"kind": "Node", "metadata": {"uid": uid}}
        if request.path not in ("/api/v1/pods", f"/apis/resource.k8s.io/{self.slice_version}/resourceslices"):
            return 404, _status(404)
        version = int(request.query.get("resourceVersion") or 0)
        with self._changed:
            if request.verb == "list":
                pods = [pod for pod in self._pods.values() if _selects(request, pod)]
                metadata = {"resourceVersion": str(self._version)}
                return 200, {"kind": f"{_kind(request)}List", "metadata": metadata, "items": pods}
            if version < self._oldest and not self.gone_in_stream:
                return 410, _status(410)
        return 200, self._events(request, version, listener)

    def _answer_for_claim(self, request):
        *_, version, _, namespace, _, name = map(unquote, request.path.split("/"))
        claim = self._claims.get((namespace, name))
        return (200, claim) if claim and version == self.slice_version else (404, _status(404))

    def _answer_for_topology(self, request):
        with self._changed:
            if self.topologies is None:
                return 404, b"404 page not found\n"
            if request.verb == "post":
                exists = request.body["metadata"]["name"] in self.topologies
                return (409, _status(409)) if exists else (201, self.put_topology(request.body))
            stored = self.topologies.get(request.path.removeprefix(f"{TOPOLOGIES}/"))
            if stored is None:
                return 404, _status(404)
            if request.verb == "get":
                return 200, stored
            if request.verb != "put":
                return 405, _status(405)
            if request.body["metadata"].get("resourceVersion") != stored["metadata"]["resourceVersion"]:
                return 409, _status(409)
            return 200, self.put_topology(request.body)

    def _events(self, request, version, listener):
        deadline = time.monotonic() + int(request.query.get("timeoutSeconds", 1800))
        while self._listener is listener and time.monotonic() < deadline:
            with self._changed:
                if version == self._version:
                    self._changed.wait(deadline - time.monotonic())
                self._wait_while_hanging(listener)
                if version < self._oldest:
                    break
                news = [(kind, pod) for at, kind, pod in self._history if at > version and _selects(request, pod)]
                version = self._version
            yield from ({"type": kind, "object": pod} for kind, pod in news)
        if version < self._oldest:
            yield {"type": "ERROR", "object": _status(410)}
        elif request.query.get("allowWatchBookmarks") == "true":
            yield {"type": "BOOKMARK", "object": {"kind": "Pod", "metadata": {"resourceVersion": str(version)}}}


class _Listener(ThreadingHTTPServer):
    def __init__(self, api):
        super().__init__(("127.0.0.1", api.port), _Handler)
        self.api = api
        self._connections = []
        if api.certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(api.certificate, api.certificate.with_suffix(".key"))
            self.socket = context.wrap_socket(self.socket, server_side=True)

    def process_request(self, request, client_address):
        self._connections.append(request)
        super().process_request(request, client_address)

    def cut_off(self):
        self.server_close()
        self.cut_connections()

    def cut_connections(self):
        for connection in self._connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):  # Either side may hang up at any time.
            super().handle()

    def log_message(self, *_):
        pass

    def do_GET(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        verb = ("watch" if query.get("watch") == "true" else "list") if self.command == "GET" else self.command.lower()
        if verb == "list" and any(each in url.path for each in (f"{NODES}/", f"{TOPOLOGIES}/", "/resourceclaims/")):
            verb = "get"
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        request = Request(verb, url.path, query, dict(self.headers), body, time.monotonic(), self.client_address[1])
        code, reply = self.server.api._answer(request, self.server)
        self.send_response(code)
        self.send_header("Content-Type", "application/json")
        if code >= 400 and self.server.api.retry_after:
            self.send_header("Retry-After", self.server.api.retry_after)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for part in [reply] if isinstance(reply, dict | bytes) else reply:
            data = part if isinstance(part, bytes) else json.dumps(part).encode() + b"\n"
            # Chunks have nothing to do with where events end.
            for chunk in filter(None, (data[:40], data[40:])):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET  # noqa: N815


def _kind(request):
    return "ResourceSlice" if request.path.endswith("/resourceslices") else "Pod"


def _selects(request, pod):
    if pod.get("kind", "Pod") != _kind(request):
        return False
    return request.query.get("fieldSelector") in (None, f"spec.nodeName={pod['spec']['nodeName']}")


def _status(code):
    return {"apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure", "code": code}
