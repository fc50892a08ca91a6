"""The table of `list`, and the lines of `watch`."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import date, datetime

from google.protobuf.timestamp_pb2 import Timestamp

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.render import dra, nodes, troubles, words
from podresources_agent.cli.render.changes import changes
from podresources_agent.cli.render.text import UNKNOWN, UNLIMITED, Line, Piece, Span, paragraph, plain, table, width_of

_DEVICES_WIDTH = 24
_INDENT = " " * 11
_STYLES = {pb.WatchEvent.ADDED: "green", pb.WatchEvent.DELETED: "red", pb.WatchEvent.MODIFIED: "yellow"}


def pod_table(rows: Mapping[str, Iterable[Line]], *, wide: bool) -> Iterator[Line]:
    """`rows` has what `pod_row` returned for the pods of each node."""
    header = ["NODE", "NAMESPACE", "NAME", "CPUS", "MEMORY", "NUMA"]
    header += ["ALIGNMENT", "PCIE-ROOT", "QOS", "UID", "PROBLEMS", "DEVICES"] if wide else ["DEVICES", "PROBLEMS"]
    return table([header, *nodes.rows(rows)], optional=("NODE", "PCIE-ROOT", "PROBLEMS"))


def pod_row(pod: pb.Pod, *, wide: bool) -> Line:
    cpus = memory = numa = problems = ""
    devices: list[str] = []
    if not words.holds_nothing(pod):
        cpus, memory, numa = words.cpus(pod), words.memory(pod, brief=not wide), words.numa_nodes(pod)
        devices = words.devices(pod)
        problems = " ".join(f"{trouble}:{names}" for trouble, names in troubles.brief(pod).items())
    start = pod.namespace, pod.name, cpus, memory, numa
    if not wide:
        return *start, words.abridged(devices, _DEVICES_WIDTH), problems
    placement = words.alignment(pod.alignment), dra.pcie_root(pod.alignment)
    return *start, *placement, pod.qos_class or UNKNOWN, pod.uid or UNKNOWN, problems, ",".join(devices)


class News:
    """Tells the events of one stream from its periodic bookmarks, which matter only to a program that resumes.

    What a pod takes stops being free before the pod is ADDED. The bookmark that says so is news only `with_use`.
    """

    def __init__(self, *, with_use: bool) -> None:
        self._with_use, self._state = with_use, (False, "")

    def is_in(self, event: pb.WatchEvent) -> bool:
        before, self._state = self._state, (event.stale, event.metadata_problem)
        is_about_node = event.allocatable_changed and (self._with_use or not event.only_use_changed)
        return event.HasField("pod") or event.initial_events_end or is_about_node or self._state != before


class Earlier:
    """Keeps the last state of each pod in one stream, as bytes, since a cluster may have 100,000 pods."""

    def __init__(self) -> None:
        self._pods: dict[str, bytes] = {}

    def swap(self, event: pb.WatchEvent) -> pb.Pod | None:
        """Keep the event's pod, and return its state before the event, if the stream has shown that."""
        before = self._pods.pop(words.name(event.pod), None)
        if event.action in (pb.WatchEvent.ADDED, pb.WatchEvent.MODIFIED):
            self._pods[words.name(event.pod)] = event.pod.SerializeToString()
        return None if before is None else pb.Pod.FromString(before)


def event_line(
    event: pb.WatchEvent,
    *,
    wide: bool = False,
    node: str = "",
    earlier: pb.Pod | None = None,
    unversioned: str = "initial",
) -> Line:
    """`folded` may begin a new line at each piece after the action, and always does at a Span, which is a change."""
    pod, action = event.pod, pb.WatchEvent.Action.Name(event.action)
    is_bookmark, is_modified = event.action == pb.WatchEvent.BOOKMARK, event.action == pb.WatchEvent.MODIFIED
    changed = changes(earlier, pod, wide=wide) if earlier and is_modified else []
    fields = _fields(pod, wide=wide) if event.HasField("pod") and (wide or not changed) else {}
    if event.resource_version and (wide or is_bookmark):
        fields["version"] = [str(event.resource_version)]
    remarks = {
        unversioned: not event.resource_version,
        pb.WatchEvent.Reason.Name(event.reason): bool(event.reason),
        f"or as early as {_clock(event.earliest_time, wide=wide)}": event.HasField("earliest_time"),
        "earlier state unknown": is_modified and not earlier,
        **dict.fromkeys(words.troubles(pod), event.action != pb.WatchEvent.DELETED),
        "end of initial events": event.initial_events_end,
        "allocatable changed": event.allocatable_changed,
        "stale": event.stale,
        f"metadata is stale: {event.metadata_problem}" if is_bookmark else "stale metadata": event.metadata_problem,
    }
    said = [f" ({remark})" for remark, applies in remarks.items() if applies]
    line: list[Piece] = [f"{_clock(event.time, wide=wide)} ", Span(f"{action:8}", _STYLES.get(event.action, "dim"))]
    line += [f" {name}" for name in (node, words.name(pod) if event.HasField("pod") else "") if name]
    for name, values in fields.items():
        line += _listed(f" {name}=", values, ",") if any(values) else ()
    line += said or ([" (up to date)"] if is_bookmark else [])
    return [*line, *(Span(change) for change in _listed(" ", [f" {change}" for change in changed], ";"))]


def folded(line: Line, width: int) -> list[Line]:
    """Break an event's line for a terminal. Names and IDs stay whole, and each change gets a line of its own."""
    if width == UNLIMITED:
        return [line]
    lines = [list(line[:2])]
    for piece in line[2:]:
        if isinstance(piece, str) and width_of([*lines[-1], piece.rstrip()]) <= width:
            lines[-1].append(piece)
        else:
            lines += map(list, paragraph([_INDENT], plain([piece]).strip(), width))
    return list(lines)


def _fields(pod: pb.Pod, *, wide: bool) -> dict[str, list[str]]:
    fields = {"cpus": [words.cpus(pod)], "memory": [words.memory(pod)], "devices": words.devices(pod)}
    if wide:
        fields |= {"numa": [words.numa_nodes(pod)], "pcie-root": [dra.pcie_root(pod.alignment)]}
        fields |= {"qos": [pod.qos_class], "uid": [pod.uid or UNKNOWN]}
    return fields


def _listed(start: str, items: list[str], separator: str) -> list[str]:
    last = len(items) - 1
    return [f"{start * (number == 0)}{item}{separator * (number < last)}" for number, item in enumerate(items)]


def _clock(time: Timestamp, *, wide: bool) -> str:
    """Give a time of the node's clock in the local zone. An agent of an older release sends none."""
    if not time.seconds:
        return "--:--:--"
    moment = datetime.fromtimestamp(time.seconds).astimezone()
    return moment.isoformat() if wide or moment.date() != date.today() else f"{moment:%H:%M:%S}"
