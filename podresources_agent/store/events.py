"""Changes, and how each looks to one watcher."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from podresources_agent.model.pods import Pod, PodName
from podresources_agent.store.filters import Filter, drivers_of


class Action(Enum):
    ADDED = auto()
    DELETED = auto()
    MODIFIED = auto()
    BOOKMARK = auto()


class Reason(Enum):
    POD_ENDED = auto()
    ASSIGNMENT_CHANGED = auto()
    UID_LEARNT = auto()
    FILTER_CHANGED = auto()


class Tenure(NamedTuple):
    """Since when a pod has had its assignment."""

    since: float
    # Nobody was observing until then, so the assignment may be older.
    is_bound: bool


# Compared by identity, so that an event is a cheap key for its encoded form.
@dataclass(frozen=True, slots=True, eq=False)
class Event:
    action: Action
    pod: Pod | None = None
    reason: Reason | None = None
    # Where a living pod is DELETED and then ADDED: the pod as the other of the two events has it. A MODIFIED that
    # may take the pod across a filter has the pod as it was.
    counterpart: Pod | None = None
    allocatable_changed: bool = False
    only_use_changed: bool = False
    version: int = 0
    stale: bool = False
    metadata_problem: str = ""
    tenure: Tenure | None = None
    # Times are seconds since the epoch. If nobody was observing, the change lies between these two.
    time: float = 0.0
    earliest_time: float | None = None
    skipped_seconds: float = 0.0


@dataclass(frozen=True, slots=True)
class Subscription:
    filter: Filter
    allow_modified: bool = False
    allow_bookmarks: bool = False

    def view(self, event: Event) -> Event | None:
        """The event as this watcher gets it, if at all."""
        if event.pod is None:
            return event if self.allow_bookmarks else None
        matches = self.filter.matches(event.pod)
        if event.counterpart and matches != self.filter.matches(event.counterpart):
            if event.action is Action.MODIFIED:
                action, pod = (Action.ADDED, event.pod) if matches else (Action.DELETED, event.counterpart)
                return replace(event, action=action, pod=pod, reason=Reason.FILTER_CHANGED)
            return replace(event, reason=Reason.FILTER_CHANGED) if matches else None
        return event if matches and (self.allow_modified or event.action is not Action.MODIFIED) else None


def diff(before: Mapping[PodName, Pod], changes: Mapping[PodName, Pod | None]) -> list[Event]:
    """The events that make these changes. Every release comes before any acquisition."""
    releases, others = [], []
    for name in sorted(changes):
        old, new = before.get(name), changes[name]
        if old is new:
            continue
        if old and new and old.uid in ("", new.uid):
            if old.uid != new.uid or old.assignment != new.assignment:
                reason = Reason.ASSIGNMENT_CHANGED if old.uid == new.uid else Reason.UID_LEARNT
                releases.append(Event(Action.DELETED, old, reason, counterpart=new))
                others.append(Event(Action.ADDED, new, reason, counterpart=old))
            elif old != new:
                may_cross = drivers_of(old) != drivers_of(new)
                others.append(Event(Action.MODIFIED, new, counterpart=old if may_cross else None))
            continue
        if old:
            releases.append(Event(Action.DELETED, old, Reason.POD_ENDED))
        if new:
            others.append(Event(Action.ADDED, new))
    return releases + others
