"""Pods and events as text. Everything that came from a pod or a device passes through `printable`."""

import json
from collections.abc import Iterable, Iterator, Sequence

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.core.cpulist import format_cpu_list
from podresources_agent.core.text import printable
from podresources_agent.core.units import format_size


def as_json(message: Message, *, indent: int | None = None) -> str:
    fields = MessageToDict(message, preserving_proto_field_name=True, always_print_fields_with_no_presence=True)
    return json.dumps(fields, indent=indent)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, *([printable(cell) or "-" for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("   ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def pod_table(pods: Iterable[pb.Pod]) -> str:
    rows = ([pod.namespace, pod.name, pod.uid or "<unknown>", cpus(pod), memory(pod), devices(pod)] for pod in pods)
    return table(["NAMESPACE", "NAME", "UID", "CPUS", "MEMORY", "DEVICES"], rows)


def newsworthy(events: Iterable[pb.WatchEvent]) -> Iterator[pb.WatchEvent]:
    """Without the periodic bookmarks, which matter only to a program that resumes."""
    stale = False
    for event in events:
        if event.HasField("pod") or event.initial_events_end or event.allocatable_changed or event.stale != stale:
            yield event
        stale = event.stale


def event_line(event: pb.WatchEvent) -> str:
    words = [str(event.resource_version or "initial"), pb.WatchEvent.Action.Name(event.action).ljust(8)]
    if event.HasField("pod"):
        pod = event.pod
        words += [f"{pod.namespace}/{pod.name}", f"uid={pod.uid or '<unknown>'}"]
        held = {"cpus": cpus(pod), "memory": memory(pod), "devices": devices(pod)}
        words += [f"{name}={value}" for name, value in held.items() if value]
    flags = {
        pb.WatchEvent.Reason.Name(event.reason): event.reason,
        "end of initial events": event.initial_events_end,
        "allocatable changed": event.allocatable_changed,
        "stale": event.stale,
    }
    words += [f"({name})" for name, is_set in flags.items() if is_set]
    return printable(" ".join(words).rstrip())


def cpus(pod: pb.Pod) -> str:
    return format_cpu_list([*pod.cpu_ids, *(cpu for container in _containers(pod) for cpu in container.cpu_ids)])


def memory(pod: pb.Pod) -> str:
    totals: dict[str, int] = {}
    # Pod-level memory includes the containers'.
    for block in pod.memory or (block for container in pod.containers for block in container.memory):
        totals[block.type] = totals.get(block.type, 0) + block.size_bytes
    ordinary = [format_size(totals.pop("memory"))] if "memory" in totals else []
    return ",".join([*ordinary, *(f"{kind}:{format_size(total)}" for kind, total in sorted(totals.items()))])


def devices(pod: pb.Pod) -> str:
    ids = {device.id for container in _containers(pod) for device in container.devices}
    for claim in (claim for container in pod.containers for claim in container.claims):
        ids.update([f"{d.driver}/{d.pool}/{d.name}" for d in claim.devices] or claim.cdi_devices)
    return ",".join(sorted(ids))


def _containers(pod: pb.Pod) -> list[pb.Container]:
    return [*pod.containers, *pod.unlisted_containers]
