"""Kubelet's Pods API, with its habits: a rate limit on calls, and watchers that are dropped when they fall behind."""

import json
import queue
import threading
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.json_format import ParseDict
from google.protobuf.wrappers_pb2 import BytesValue

from podresources_agent.api import kubelet_pods_pb2 as pb
from podresources_agent.model.methods import GET_POD, LIST_PODS, WATCH_PODS
from podresources_agent.simulator.kubelet import SimulatedServer, StatusError
from tests.support.apiserver import container_json, pod_json

_MAX_EVENTS_BEHIND = 100
_QUANTITIES = ("requests", "limits", "allocatedResources")
# This begins field 15, which no Pod has.
_UNKNOWN_FIELD = b"\x7a"


class SimulatedPodsApi(SimulatedServer):
    def __init__(self, kubelet_root: Path) -> None:
        super().__init__(kubelet_root / "pods-api/pods-api.sock")
        self.answers = {LIST_PODS: self._list, GET_POD: self._get}
        # The encoded pods by UID. Changing this directly sends no event, as when a pod's labels change.
        self.pods: dict[str, bytes] = {}
        # While this is set, every call and every new watch fails with it.
        self.refusal: grpc.StatusCode | None = None
        # None in a queue ends its watch.
        self._watchers: set[queue.SimpleQueue[bytes | None]] = set()
        self._watchers_lock = threading.RLock()

    def put(self, pod: dict[str, Any]) -> None:
        """`pod` is JSON, as the API server would have it."""
        self.put_encoded(pod["metadata"]["uid"], encode_pod(pod))

    def put_encoded(self, uid: str, data: bytes) -> None:
        kind = pb.WatchPodsEvent.MODIFIED if uid in self.pods else pb.WatchPodsEvent.ADDED
        self.pods[uid] = data
        self.send(_event(kind, data))

    def delete(self, uid: str) -> None:
        self.pods.pop(uid, None)
        self.send(_event(pb.WatchPodsEvent.DELETED, encode_pod({"metadata": {"uid": uid}})))

    def send(self, event: bytes) -> None:
        with self._watchers_lock:
            for watcher in list(self._watchers):
                if watcher.qsize() < _MAX_EVENTS_BEHIND:
                    watcher.put(event)
                else:
                    self._drop(watcher)

    @property
    def watcher_count(self) -> int:
        return len(self._watchers)

    def drop_watchers(self) -> None:
        for watcher in list(self._watchers):
            self._drop(watcher)

    def _handlers(self) -> dict[str, Any]:
        return super()._handlers() | {WATCH_PODS: grpc.unary_stream_rpc_method_handler(self._watch)}

    def _drop(self, watcher: queue.SimpleQueue[bytes | None]) -> None:
        with self._watchers_lock:
            self._watchers.discard(watcher)
            watcher.put(None)

    def _refuse(self) -> None:
        if self.refusal:
            raise StatusError(self.refusal, "refused by the simulator")

    def _list(self, request: bytes) -> bytes:
        self._refuse()
        return pb.ListPodsResponse(pods=list(self.pods.values())).SerializeToString()

    def _get(self, request: bytes) -> bytes:
        self._refuse()
        uid = pb.GetPodRequest.FromString(request).pod_uid
        if (data := self.pods.get(uid)) is None:
            raise StatusError(grpc.StatusCode.NOT_FOUND, f"pod with UID {uid} not found")
        return pb.GetPodResponse(pod=data).SerializeToString()

    def _watch(self, request: bytes, context: grpc.ServicerContext) -> Iterator[bytes]:
        if self.refusal:
            context.abort(self.refusal, "refused by the simulator")
        watcher = queue.SimpleQueue[bytes | None]()
        with self._watchers_lock:
            self._watchers.add(watcher)
        if not context.add_callback(lambda: self._drop(watcher)):
            self._drop(watcher)
        yield from [_event(pb.WatchPodsEvent.ADDED, data) for data in list(self.pods.values())]
        yield _event(pb.WatchPodsEvent.INITIAL_SYNC_COMPLETE)
        yield from iter(watcher.get, None)
        context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "watch client channel closed")


def admitted(pod, *containers, status=None, **fields):
    """The JSON of a pod that kubelet has reported on."""
    containers = list(containers) or [container_json(each.name) for each in pod.containers]
    status = {"startTime": "2026-01-01T00:00:00Z", **(status or {})}
    return pod_json(pod.name, pod.uid, namespace=pod.namespace, containers=containers, status=status, **fields)


def encode_pod(pod: dict[str, Any]) -> bytes:
    """The whole JSON follows as an unknown field. It stands for the rest of a real pod, with its size and secrets."""
    known = ParseDict(_as_messages(pod), pb.Pod(), ignore_unknown_fields=True).SerializeToString()
    return known + _UNKNOWN_FIELD + BytesValue(value=json.dumps(pod).encode()).SerializeToString()[1:]


def _as_messages(value: Any, key: str = "") -> Any:
    """Quantities and times are text in JSON, but messages on the wire."""
    if isinstance(value, list):
        return [_as_messages(each) for each in value]
    if not isinstance(value, dict):
        return {"seconds": int(datetime.fromisoformat(value).timestamp())} if key == "startTime" else value
    if key in _QUANTITIES:
        return {name: {"string": quantity} for name, quantity in value.items()}
    return {name: _as_messages(each, name) for name, each in value.items()}


def _event(kind: "pb.WatchPodsEvent.Type.ValueType", pod: bytes | None = None) -> bytes:
    return pb.WatchPodsEvent(type=kind, pod=pod).SerializeToString()
