"""Reads what the API server has of rejections: Failed pods, and kubelet's Events, which outlast a deleted pod."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.commands.lookup import is_uid, node_uid
from podresources_agent.client import ClusterError
from podresources_agent.messages.rejections import latest_second, name_prefix, rejection_message, workloads_of
from podresources_agent.model.api_pod import Owner
from podresources_agent.model.json_fields import find
from podresources_agent.sources.apiserver.pods import controller_of
from podresources_agent.sources.apiserver.rejections import rejection_in, rejection_of, seconds_of

if TYPE_CHECKING:
    from podresources_agent.cli.targets.nodes import Nodes

Json = dict[str, Any]

_CONTROLLERS = {
    "ReplicaSet": "apps/v1/replicasets",
    "StatefulSet": "apps/v1/statefulsets",
    "DaemonSet": "apps/v1/daemonsets",
    "Job": "batch/v1/jobs",
    "ReplicationController": "replicationcontrollers",
}
# The API server makes a name of at most 58 characters of generateName and five random ones, which have no vowels.
_GENERATED = re.compile(r"(.{1,58})[bcdfghjklmnpqrstvwxz2456789]{5}")
# Kubelet makes the Event and the status of a new pod's rejection in the same instant.
_LATE_SECONDS = 10


class RejectionRecord(NamedTuple):
    """What one source knows of a rejection."""

    node: str
    # This has no spec.
    rejection: pb.Rejection
    api_pod: Json | None = None
    is_event: bool = False
    # This is the spec in the template of the pod's controller, if only an Event is left of the pod.
    template: Json | None = None

    @property
    def time(self) -> int:
        return latest_second(self.rejection)


def pod_record(pod: object) -> RejectionRecord | None:
    if not (status := rejection_of(pod)):
        return None
    metadata = find(pod, dict, "metadata")
    rejection = rejection_message(*_names(metadata), node_uid(pod), status, _owner(metadata))
    return RejectionRecord(find(pod, str, "spec", "nodeName"), rejection, find(pod, dict))


def failed_pods(nodes: "Nodes", namespace: str) -> list[RejectionRecord] | None:
    """Return None if the user may not list pods."""
    pods = nodes.api_objects("pods", namespace, fieldSelector="status.phase=Failed")
    return None if pods is None else list(filter(None, map(pod_record, pods)))


def events(nodes: "Nodes", namespace: str, name: str = "") -> list[RejectionRecord] | None:
    """Return None if the user may not list Events. `name` is a pod's name or UID, and has been checked."""
    selector = "involvedObject.kind=Pod,type=Warning,source=kubelet"
    selector += f",involvedObject.{'uid' if is_uid(name) else 'name'}={name}" if name else ""
    found = nodes.api_objects("events", namespace, fieldSelector=selector)
    return None if found is None else list(filter(None, map(_event_record, found)))


def merged(statuses: Iterable[RejectionRecord], of_events: Iterable[RejectionRecord]) -> list[RejectionRecord]:
    """Return one record for each pod. Its status says more than an Event, and the API server's has the whole pod."""

    def key(record: RejectionRecord) -> tuple[str, str, str]:
        return record.node, record.rejection.name, record.rejection.uid

    found: dict[tuple[str, str, str], RejectionRecord] = {}
    # A static pod keeps its UID, so it can have been rejected several times.
    for record in sorted(statuses, key=lambda each: each.rejection.time.seconds):
        if (other := found.get(key(record))) and other.rejection.time == record.rejection.time:
            record.rejection.was_admitted |= other.rejection.was_admitted
            record.rejection.seen.CopyFrom(other.rejection.seen)
        found[key(record)] = record
    for event in {key(each): each for each in sorted(of_events, key=lambda each: each.time)}.values():
        rejection = found.setdefault(key(event), event).rejection
        rejection.seen.CopyFrom(event.rejection.seen)
        # A status need not keep a container's ID. An Event from long after the pod's start shows a readmission too.
        rejection.was_admitted |= rejection.HasField("time") and event.time > rejection.time.seconds + _LATE_SECONDS
    return list(found.values())


def with_controllers(nodes: "Nodes", records: list[RejectionRecord]) -> list[RejectionRecord]:
    """An Event names no owner. Give each the controller that names its pods that way, if there is exactly one."""
    namespaces = {each.rejection.namespace for each in records if each.is_event}
    controllers = {namespace: _controllers(nodes, namespace) for namespace in namespaces}
    return [_adopted(each, controllers[each.rejection.namespace]) if each.is_event else each for each in records]


def _event_record(event: Json) -> RejectionRecord | None:
    pod, node = find(event, dict, "involvedObject"), find(event, str, "source", "host")
    if not (node and (status := rejection_in(event))):
        return None
    rejection = rejection_message(*_names(pod), find(pod, str, "uid"), status, None)
    rejection.seen.CopyFrom(rejection.time)
    return RejectionRecord(node, rejection, is_event=True)


def _names(metadata: Json) -> tuple[str, str]:
    return find(metadata, str, "namespace"), find(metadata, str, "name")


def _owner(metadata: Json) -> Owner | None:
    with suppress(ValueError):
        return controller_of(metadata)
    return None


def _controllers(nodes: "Nodes", namespace: str) -> dict[str, list[tuple[str, Json]]]:
    """Map the start of their pods' names to the controllers and their kinds. Those that cannot be read are left out."""
    found: dict[str, list[tuple[str, Json]]] = {}
    for kind, resource in _CONTROLLERS.items():
        with suppress(ClusterError):
            for each in nodes.cluster.objects(resource, namespace):
                found.setdefault(name_prefix(find(each, str, "metadata", "name")), []).append((kind, each))
    return found


def _makers(name: str, controllers: dict[str, list[tuple[str, Json]]]) -> Iterator[tuple[str, Json]]:
    """Yield the controllers that could have given a pod this name."""
    if numbered := re.fullmatch(r"(.+-)[0-9]+", name):
        yield from (each for each in controllers.get(numbered[1], ()) if each[0] == "StatefulSet")
    if generated := _GENERATED.fullmatch(name):
        yield from (each for each in controllers.get(generated[1], ()) if each[0] != "StatefulSet")
        if indexed := re.fullmatch(r"(.+-)[0-9]+-", generated[1]):
            jobs = controllers.get(indexed[1], ())
            yield from (each for each in jobs if find(each[1], str, "spec", "completionMode") == "Indexed")


def _adopted(record: RejectionRecord, controllers: dict[str, list[tuple[str, Json]]]) -> RejectionRecord:
    makers = list(_makers(record.rejection.name, controllers))
    if len(makers) != 1:
        return record
    [(kind, controller)] = makers
    metadata = find(controller, dict, "metadata")
    deployment = parent.name if (parent := _owner(metadata)) and parent.kind == "Deployment" else ""
    owner = Owner("", kind, find(metadata, str, "name"), "", deployment)
    record.rejection.workloads.extend(workloads_of(owner, record.time))
    # A controller that was made again since then may ask for other resources.
    is_newer = (seconds_of(find(metadata, str, "creationTimestamp")) or 0) > record.time + 1
    return record if is_newer else record._replace(template=find(controller, dict, "spec", "template", "spec"))
