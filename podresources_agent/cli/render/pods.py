"""The table of `list`, and the lines of `watch`."""

from collections.abc import Iterable, Iterator, Mapping

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.render import dra, nodes, troubles, words
from podresources_agent.cli.render.text import UNKNOWN, Line, Span, table

_DEVICES_WIDTH = 24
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


def event_line(event: pb.WatchEvent, *, wide: bool = False, unversioned: str = "initial") -> Line:
    pod, parts = event.pod, []
    if event.HasField("pod"):
        fields = {"uid": pod.uid or UNKNOWN, "cpus": words.cpus(pod), "memory": words.memory(pod)}
        fields["devices"] = ",".join(words.devices(pod))
        if wide:
            fields |= {"numa": words.numa_nodes(pod), "pcie-root": dra.pcie_root(pod.alignment), "qos": pod.qos_class}
        parts = [words.name(pod), *(f"{name}={value}" for name, value in fields.items() if value)]
    is_bookmark = event.action == pb.WatchEvent.BOOKMARK
    remarks = {
        pb.WatchEvent.Reason.Name(event.reason): bool(event.reason),
        **dict.fromkeys(words.troubles(pod), event.action != pb.WatchEvent.DELETED),
        "end of initial events": event.initial_events_end,
        "allocatable changed": event.allocatable_changed,
        "stale": event.stale,
        f"metadata is stale: {event.metadata_problem}" if is_bookmark else "stale metadata": event.metadata_problem,
    }
    parts += [f"({remark})" for remark, applies in remarks.items() if applies]
    action = pb.WatchEvent.Action.Name(event.action)
    return [
        f"{event.resource_version or unversioned} ",
        Span(action, _STYLES.get(event.action, "dim")),
        " " * (9 - len(action)),
        " ".join(parts) or "(up to date)",
    ]
