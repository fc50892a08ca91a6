"""Reduces the core/v1 Pods of kubelet's Pods API to the few values that the agent serves.

Specs hold secrets. Fields that kubelet_pods.proto does not declare are never decoded, no bytes are kept, and errors
quote none. What the fields mean is decided in one place, for these pods and the API server's alike.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from google.protobuf.message import DecodeError, Message
from google.protobuf.timestamp_pb2 import Timestamp

from podresources_agent.api import kubelet_pods_pb2 as pb
from podresources_agent.logs import log
from podresources_agent.model.api_pod import ApiPod
from podresources_agent.model.labels import LabelFilter
from podresources_agent.sources.apiserver.pods import parse_pod

_SOURCE = "kubernetes.io/config.source"


class _Entry(NamedTuple):
    # This is a hash of the pod's bytes, so that an unchanged pod is not decoded again.
    digest: int
    # A malformed pod is None.
    pod: ApiPod | None


class KubeletPods:
    """The pods that kubelet has, by UID."""

    def __init__(self, labels: Iterable[str]) -> None:
        self._label_filter = LabelFilter(labels)
        self._entries: dict[str, _Entry] = {}

    def unfinished(self) -> dict[str, ApiPod]:
        """No event tells when a finished or rejected pod is deleted, so it could be taken for a later namesake."""
        return {uid: pod for uid, (_, pod) in self._entries.items() if pod and not pod.finished}

    def rejected(self) -> list[ApiPod]:
        return [pod for _, pod in self._entries.values() if pod and pod.rejection]

    def replace(self, pods: Iterable[bytes]) -> None:
        known = {entry.digest: (uid, entry) for uid, entry in self._entries.items()}
        self._entries = dict(known.get(hash(data)) or self._decode(data) for data in pods)

    def put(self, data: bytes) -> None:
        self._entries.update([self._decode(data)])

    def remove(self, uid: str) -> None:
        self._entries.pop(uid, None)

    def _decode(self, data: bytes) -> tuple[str, _Entry]:
        message = _message(data)
        uid = _uid(message)
        try:
            return uid, _Entry(hash(data), _parse(message, self._label_filter))
        except ValueError as error:
            if uid not in self._entries or self._entries[uid].pod:
                log.warning("ignoring what kubelet's Pods API says about the pod with UID %r: %s", uid, error)
            return uid, _Entry(hash(data), None)


def uid_of(data: bytes) -> str:
    """This is empty for a pod that cannot be decoded."""
    return _uid(_message(data))


def _parse(message: pb.Pod, label_filter: LabelFilter) -> ApiPod:
    pod, spec = parse_pod(_json(message), label_filter), message.spec
    # A claim can stand behind an extended resource, and only the API server's status would name it.
    limits = (name for container in (*spec.init_containers, *spec.containers) for name in container.resources.limits)
    claims = tuple(sorted({*pod.claims, *("" for name in limits if "/" in str(name))}))
    return replace(pod, is_static=message.metadata.annotations.get(_SOURCE, "api") != "api", claims=claims)


def _message(data: bytes) -> pb.Pod:
    try:
        return pb.Pod.FromString(data)
    except DecodeError:
        return pb.Pod()


def _uid(pod: pb.Pod) -> str:
    # Protobuf gives bytes for text that is not UTF-8.
    return pod.metadata.uid if isinstance(pod.metadata.uid, str) else ""


def _json(value: object) -> object:
    """The value as the API server would write it. Unlike protobuf's own JSON, that has quantities and times as text."""
    match value:
        case str() | bytes() | int():
            return value
        case pb.Quantity():
            return value.string
        case pb.Time():
            return Timestamp(seconds=value.seconds).ToJsonString()
        case Message():
            return {field.json_name: _json(each) for field, each in value.ListFields()}
        case Mapping():
            return {key: _json(each) for key, each in value.items()}
    assert isinstance(value, Iterable)
    return [_json(each) for each in value]
