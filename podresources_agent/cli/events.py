"""Watch events as lines."""

from collections.abc import Iterable, Iterator

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli import words
from podresources_agent.cli.output import DIM, GREEN, RED, UNKNOWN, YELLOW, Line, Span

_STYLES = {pb.WatchEvent.ADDED: GREEN, pb.WatchEvent.DELETED: RED, pb.WatchEvent.MODIFIED: YELLOW}


def newsworthy(events: Iterable[pb.WatchEvent]) -> Iterator[pb.WatchEvent]:
    """Without the periodic bookmarks, which matter only to a program that resumes."""
    before = (False, "")
    for event in events:
        now = (event.stale, event.metadata_problem)
        if event.HasField("pod") or event.initial_events_end or event.allocatable_changed or now != before:
            yield event
        before = now


def event_line(event: pb.WatchEvent, *, wide: bool = False) -> Line:
    pod, parts = event.pod, []
    if event.HasField("pod"):
        fields = {"uid": pod.uid or UNKNOWN, "cpus": words.cpus(pod), "memory": words.memory(pod)}
        fields["devices"] = ",".join(words.devices(pod))
        if wide:
            fields |= {"numa": words.numa_nodes(pod), "qos": pod.qos_class}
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
        f"{event.resource_version or 'initial'} ",
        Span(action, _STYLES.get(event.action, DIM)),
        " " * (9 - len(action)),
        " ".join(parts) or "(up to date)",
    ]
