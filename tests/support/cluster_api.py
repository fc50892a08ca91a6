"""Enough of an API server, kubelet and container runtime to find agents and forward ports to them, over real TLS."""

import asyncio
import base64
import json
import re
import ssl
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial

from aiohttp import WSMsgType, web

from tests.support.certificates import make_ca, make_certificate

AGENT_NAMESPACE = "podresources-agent"
FORWARD_PORT = 9482
PROTOCOL = "v4.channel.k8s.io"
# A rule is a verb, a resource and a namespace, in which * matches anything.
EVERYTHING = {("*", "*", "*")}
NARROW_ROLE = {
    ("list", "nodes", "*"),
    ("list", "deviceclasses", "*"),
    ("list", "pods", AGENT_NAMESPACE),
    ("get", "pods/portforward", AGENT_NAMESPACE),
    ("create", "pods/portforward", AGENT_NAMESPACE),
}
# Kubectl asks for these before anything else.
_DISCOVERY = {
    "/api": {"kind": "APIVersions", "versions": ["v1"]},
    "/version": {"major": "1", "minor": "35", "gitVersion": "v1.35.0"},
    "/apis": {"kind": "APIGroupList", "groups": []},
    "/api/v1": {
        "kind": "APIResourceList",
        "groupVersion": "v1",
        "resources": [
            {"name": f"{kind.lower()}s", "kind": kind, "namespaced": kind == "Pod", "verbs": ["get", "list"]}
            for kind in ("Node", "Pod")
        ],
    },
}


@dataclass
class Node:
    name: str
    labels: dict = field(default_factory=dict)
    # This is the STATUS column of `kubectl get nodes`.
    status: str = "Ready"
    # Port forwarding fails at once if kubelet is "refusing", and never answers if it is "silent".
    kubelet: str = "up"
    # This is in seconds since the epoch.
    created: float = 0
    # These are the object's spec and its status.allocatable.
    spec: dict = field(default_factory=dict)
    allocatable: dict = field(default_factory=dict)

    def json(self):
        metadata = {"name": self.name, "labels": self.labels, "creationTimestamp": _time(self.created)}
        return {"metadata": metadata, "spec": self.spec, "status": {"allocatable": self.allocatable}}


@dataclass
class Pod:
    namespace: str
    name: str
    node: str
    labels: dict = field(default_factory=dict)
    annotations: dict = field(default_factory=dict)
    # This is the STATUS column of `kubectl get pods`.
    status: str = "Running"
    # Maps each port on the pod's loopback to the port on ours that stands for it.
    ports: dict = field(default_factory=dict)
    # These are the object's spec and status, less the node and the phase.
    spec: dict = field(default_factory=dict)
    status_fields: dict = field(default_factory=dict)
    metadata: dict = field(default_factory=dict)
    # This is the RESTARTS column.
    restarts: str = "0"
    created: float = 0

    def json(self):
        names = {"namespace": self.namespace, "name": self.name, "uid": f"uid-{self.name}"}
        names["creationTimestamp"] = _time(self.created)
        return {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {**names, "labels": self.labels, "annotations": self.annotations, **self.metadata},
            "spec": {"nodeName": self.node, **self.spec},
            "status": {"phase": "Running", **self.status_fields},
        }

    def fields(self):
        phase = self.status_fields.get("phase", "Running")
        return {"metadata.name": self.name, "spec.nodeName": self.node, "status.phase": phase}


def agent_pod(node, port, namespace=AGENT_NAMESPACE, name=None, created=0):
    """The chart's pod, whose forwarding port leads to `port`."""
    labels = {"app.kubernetes.io/name": "podresources-agent", "app.kubernetes.io/version": "0.1.0"}
    annotations = {"podresources-agent/forward-port": str(FORWARD_PORT)}
    return Pod(
        namespace, name or f"agent-{node}", node, labels, annotations, ports={FORWARD_PORT: port}, created=created
    )


class ClusterApi:
    """Writes `kubeconfig` in `directory`. Its attributes may be changed at any time.

    With `delay`, every round trip takes that long: those of TCP and TLS, requests, and bytes in a tunnel.
    """

    def __init__(self, directory, delay=0.0):
        # This CA lacks the extensions that Python 3.13 asks for, as those of older clusters do.
        self.ca = make_ca(directory / "ca.crt", legacy=True)
        certificate = make_certificate(directory / "api.crt", self.ca, "IP:127.0.0.1,DNS:kubernetes", legacy=True)
        # With one CA for both, OpenSSL would send it in each handshake, which a real API server does not do.
        self.client_ca = make_ca(directory / "client-ca.crt", name="clients")
        self._tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=self.client_ca)
        self._tls.load_cert_chain(certificate, certificate.with_suffix(".key"))
        self._tls.verify_mode = ssl.CERT_OPTIONAL
        self._tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        self._delay = delay
        # Maps the local port of each open tunnel's connection to the pod that it leads to.
        self.tunnels = {}
        self._websockets = set()
        self.reset()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.port = self.run(self._start())
        self.kubeconfig = self.write_kubeconfig(directory / "kubeconfig")

    def reset(self):
        self.nodes, self.pods = {}, {}
        # These are the objects outside the core group, by a key such as "apps/v1/deployments". Other keys give 404.
        self.others = {}
        # These are Events, as JSON.
        self.events = []
        # These namespaces have a ResourceQuota.
        self.quotas = set()
        self.tokens = {"secret-token"}
        self.rules = set(EVERYTHING)
        # Each of these is a status, a text and perhaps headers, and answers one request other than for discovery.
        # The status None drops the connection.
        self.refusals = []
        # While this is true, a proxy like Teleport's is in the way, which needs each row's object to filter a Table.
        self.filters_tables = False
        # Each of these is a verb, a resource and the request.
        self.requests = []
        self.most_tunnels = 0
        # While this is true, tunnels stay open and lose all that is sent into them.
        self.drops_bytes = False

    def add(self, *objects):
        for each in objects:
            if isinstance(each, Node):
                self.nodes[each.name] = each
            else:
                self.pods[each.namespace, each.name] = each

    def count(self, verb, resource):
        return sum((verb, resource) == entry[:2] for entry in self.requests)

    def write_kubeconfig(self, path, *, cluster=None, user=None, namespace=None):
        """`cluster` overlays the default entry, and `user` replaces it."""
        authority = base64.b64encode(self.ca.read_bytes()).decode()
        cluster = {"server": f"https://127.0.0.1:{self.port}", "certificate-authority-data": authority} | (
            cluster or {}
        )
        document = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": "secret-token"} if user is None else user}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}],
        }
        path.write_text(json.dumps(document))
        return path

    def break_tunnels(self):
        async def abort():
            for transport in self._websockets:
                transport.abort()

        self.run(abort())

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def stop(self):
        self.run(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self):
        application = web.Application(middlewares=[self._authenticate])
        application.router.add_get("/api/v1/nodes", self._list_nodes)
        application.router.add_get("/api/v1/namespaces", self._list_namespaces)
        application.router.add_get("/api/v1/pods", self._list_pods)
        application.router.add_get("/api/v1/namespaces/{namespace}/pods", self._list_pods)
        application.router.add_get("/api/v1/namespaces/{namespace}/pods/{name}", self._get_pod)
        application.router.add_route("*", "/api/v1/namespaces/{namespace}/pods/{name}/portforward", self._forward)
        application.router.add_get("/api/v1/events", self._list_events)
        application.router.add_get("/api/v1/namespaces/{namespace}/events", self._list_events)
        application.router.add_get("/api/v1/namespaces/{namespace}/resourcequotas", self._list_quotas)
        application.router.add_get("/apis/{group}/{version}/{resource}", self._list_others)
        application.router.add_get("/apis/{group}/{version}/namespaces/{namespace}/{resource}", self._list_others)
        self._runner = web.AppRunner(application, access_log=None, handler_cancellation=True, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._tls, backlog=1024).start()
        port = self._runner.addresses[0][1]
        self._network = await asyncio.start_server(partial(self._hold_back, port), "127.0.0.1", 0, backlog=1024)
        return self._network.sockets[0].getsockname()[1] if self._delay else port

    async def _stop(self):
        self._network.close()
        await self._runner.cleanup()
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _hold_back(self, port, reader, writer):
        async def carry(source, sink):
            with suppress(OSError):
                while data := await source.read(1 << 16):
                    self._loop.call_later(self._delay / 2, lambda data=data: sink.is_closing() or sink.write(data))
            self._loop.call_later(self._delay / 2, sink.close)

        await asyncio.sleep(self._delay)  # This stands for TCP's own handshake.
        server_reader, server_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(carry(reader, server_writer), carry(server_reader, writer))

    @web.middleware
    async def _authenticate(self, request, handler):
        if request.path in _DISCOVERY:
            return web.json_response(_DISCOVERY[request.path])
        if self.refusals:
            status, text, *headers = self.refusals.pop(0)
            if status is None:
                request.transport.abort()
            return web.Response(status=status or 500, text=text, headers=dict(*headers))
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if token not in self.tokens and not request.get_extra_info("peercert"):
            raise _status(web.HTTPUnauthorized, "Unauthorized")
        if (user := request.headers.get("Impersonate-User")) and not self._allows("impersonate", "users", None):
            raise _forbidden("impersonate", "users", user)
        if self.filters_tables and request.query.get("includeObject") == "None":
            raise _status(web.HTTPInternalServerError, "cannot filter a row that has no object")
        return await handler(request)

    def _authorize(self, request, verb, resource):
        self.requests.append((verb, resource, request))
        if not self._allows(verb, resource, request.match_info.get("namespace")):
            raise _forbidden(verb, resource, request.match_info.get("name"))

    def _allows(self, *asked):
        return any(all(part in ("*", want) for part, want in zip(rule, asked, strict=True)) for rule in self.rules)

    async def _list_nodes(self, request):
        self._authorize(request, "list", "nodes")
        nodes = [n for _, n in sorted(self.nodes.items()) if _matches(request, n.labels, {"metadata.name": n.name})]
        return _page(request, nodes, ["Name", "Status", "Roles"], lambda node: [node.name, node.status, "<none>"])

    async def _list_namespaces(self, request):
        self._authorize(request, "list", "namespaces")
        names = sorted({namespace for namespace, _ in self.pods})
        return _page(request, list(map(Node, names)), ["Name"], lambda each: [each.name])  # Only the metadata counts.

    async def _list_pods(self, request):
        self._authorize(request, "list", "pods")
        pods = [
            pod
            for _, pod in sorted(self.pods.items())
            if request.match_info.get("namespace") in (None, pod.namespace)
            and _matches(request, pod.labels, pod.fields())
        ]
        columns = ["Name", "Ready", "Status", "Restarts", "Node"]
        return _page(
            request, pods, columns, lambda pod: [pod.name, "1/1", pod.status, pod.restarts, pod.node or "<none>"]
        )

    async def _list_events(self, request):
        def fields(event):
            about = {f"involvedObject.{key}": value for key, value in event["involvedObject"].items()}
            return {**about, "type": event["type"], "source": event["source"]["component"]}

        self._authorize(request, "list", "events")
        items = [e for e in self.events if request.match_info.get("namespace") in (None, e["metadata"]["namespace"])]
        return web.json_response({"metadata": {}, "items": [e for e in items if _matches(request, {}, fields(e))]})

    async def _list_quotas(self, request):
        self._authorize(request, "list", "resourcequotas")
        return web.json_response({"metadata": {}, "items": [{}] * (request.match_info["namespace"] in self.quotas)})

    async def _list_others(self, request):
        parts = request.match_info
        self._authorize(request, "list", parts["resource"])
        if (items := self.others.get("{group}/{version}/{resource}".format_map(parts))) is None:
            raise _status(web.HTTPNotFound, "the server could not find the requested resource")
        items = [each for each in items if parts.get("namespace") in (None, each["metadata"].get("namespace"))]
        items = [each for each in items if _matches(request, {}, {"metadata.name": each["metadata"]["name"]})]
        return web.json_response({"metadata": {}, "items": items})

    async def _get_pod(self, request):
        self._authorize(request, "get", "pods")
        return web.json_response(self._pod(request).json())

    def _pod(self, request):
        if not (pod := self.pods.get((request.match_info["namespace"], request.match_info["name"]))):
            raise _status(web.HTTPNotFound, f'pods "{request.match_info["name"]}" not found')
        return pod

    async def _forward(self, request):
        self._authorize(request, "get" if request.method == "GET" else "create", "pods/portforward")
        # From 1.35 a WebSocket needs create too. That check names only the pod, and RBAC gives no reason.
        if not self._allows("create", "pods/portforward", request.match_info["namespace"]):
            raise _status(web.HTTPForbidden, f'pods "{request.match_info["name"]}" is forbidden: ')
        pod, port = self._pod(request), int(request.query["ports"])
        if self.nodes[pod.node].kubelet == "silent":
            await asyncio.Future()
        if self.nodes[pod.node].kubelet == "refusing":
            raise _status(web.HTTPInternalServerError, "error dialing backend: dial tcp: connect: connection refused")
        if request.headers.get("Sec-WebSocket-Protocol") != PROTOCOL:
            raise web.HTTPForbidden
        websocket = web.WebSocketResponse(protocols=[PROTOCOL], max_msg_size=0)
        await websocket.prepare(request)
        for channel in (b"\0", b"\1"):
            await websocket.send_bytes(channel + port.to_bytes(2, "little"))
        try:
            if port not in pod.ports:
                raise ConnectionRefusedError
            reader, writer = await asyncio.open_connection("127.0.0.1", pod.ports[port])
        except ConnectionRefusedError:
            await websocket.send_bytes(f"\1error forwarding port {port}: connect: connection refused".encode())
        else:
            await self._carry(request.transport, websocket, pod, reader, writer)
        return websocket

    async def _carry(self, transport, websocket, pod, reader, writer):
        async def from_pod():
            with suppress(OSError):
                while data := await reader.read(32 << 10):
                    if not self.drops_bytes:
                        await websocket.send_bytes(b"\0" + data)
            await websocket.close()

        local_port = writer.get_extra_info("sockname")[1]
        self.tunnels[local_port] = pod
        self.most_tunnels = max(self.most_tunnels, len(self.tunnels))
        self._websockets.add(transport)
        task = asyncio.create_task(from_pod())
        try:
            async for message in websocket:
                if message.type is WSMsgType.BINARY and message.data[0] == 0 and not self.drops_bytes:
                    writer.write(message.data[1:])
        finally:
            del self.tunnels[local_port]
            self._websockets.discard(transport)
            task.cancel()
            writer.close()


def _time(seconds):
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"


def _status(kind, message):
    reason = kind.__name__.removeprefix("HTTP")
    status = {"apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": reason, "code": kind.status_code}
    return kind(text=json.dumps(status | {"message": message}), content_type="application/json")


def _forbidden(verb, resource, name):
    subject = resource.partition("/")[0] + (f' "{name}"' if name else "")
    return _status(web.HTTPForbidden, f'{subject} is forbidden: User "test" cannot {verb} resource "{resource}"')


def _matches(request, labels, fields):
    """Understands KEY, KEY=VALUE and KEY!=VALUE."""
    for parameter, values in (("labelSelector", labels), ("fieldSelector", fields)):
        for term in filter(None, request.query.get(parameter, "").split(",")):
            if not (match := re.fullmatch(r"([\w./-]+)(?:(!?)==?([\w.-]*))?", term)):
                raise _status(web.HTTPBadRequest, f"unable to parse requirement: {term}")
            key, negated, value = match.groups()
            if (key in values if value is None else values.get(key) == value) == bool(negated):
                return False
    return True


def _page(request, objects, columns, cells):
    start = int(request.query.get("continue", 0))
    end = start + int(request.query.get("limit", len(objects)))
    metadata = {"continue": str(end)} if end < len(objects) else {}
    if "as=Table" not in request.headers["Accept"]:
        return web.json_response({"metadata": metadata, "items": [each.json() for each in objects[start:end]]})
    has_metadata = request.query.get("includeObject") != "None"
    header = {"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata"}
    rows = [
        {"cells": cells(each), "object": header | {"metadata": each.json()["metadata"]} if has_metadata else None}
        for each in objects[start:end]
    ]
    table = {"apiVersion": "meta.k8s.io/v1", "kind": "Table", "metadata": metadata, "rows": rows}
    return web.json_response(table | {"columnDefinitions": [{"name": name, "type": "string"} for name in columns]})
