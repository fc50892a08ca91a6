"""The informers' state machine: from any number of streams and daemon runs to one unbroken story. It does no I/O."""

from collections import deque
from collections.abc import Iterator

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.client.assignments import exclusive_items, same_assignment

Name = tuple[str, str]
Event = pb.WatchEvent


class Tracker:
    """Open a stream with `begin()`, tell what becomes of it, and after each step hand the user `drain()`."""

    def __init__(self, wanted: pb.WatchRequest) -> None:
        self._wanted = wanted
        # Where to resume. Zero until a snapshot has come whole.
        self._version = 0
        self._snapshot: dict[Name, pb.Pod] = {}
        # The pods as they will be once the queue is drained.
        self._known: dict[Name, pb.Pod] = {}
        # Those among them that a stale snapshot lacked, and that the daemon has not named since.
        self._kept: set[Name] = set()
        # The latest bookmark, or what it would say.
        self._latest = Event(stale=True)
        self._is_connected = False
        # Each event, and whether it is news to the user.
        self._queue: deque[tuple[Event, bool]] = deque()
        # These two are as of the last event drained.
        self.pods: dict[Name, pb.Pod] = {}
        self.stale = True

    def begin(self) -> pb.WatchRequest:
        self._snapshot = {}
        return pb.WatchRequest(
            namespace=self._wanted.namespace,
            resource_name=self._wanted.resource_name,
            exclusive_only=self._wanted.exclusive_only,
            resource_version=self._version,
            send_initial_events=not self._version,
            allow_modified=True,
            allow_bookmarks=True,
        )

    def accepted(self) -> None:
        if self._version and not self._is_connected:
            self._is_connected = True
            self._bookmark(stale=self._latest.stale)

    def broken(self, *, expired: bool) -> None:
        if expired:
            self._version = 0
        if self._is_connected:
            self._is_connected = False
            self._bookmark(stale=True)

    def receive(self, event: Event) -> None:
        if not self._version and not event.initial_events_end:
            if event.action == Event.ADDED:
                self._snapshot[_name(event.pod)] = event.pod
            return
        is_news = (event.stale, event.metadata_problem) != (self._latest.stale, self._latest.metadata_problem)
        self._version, self._is_connected = event.resource_version, True
        self._latest = Event(stale=event.stale, metadata_problem=event.metadata_problem)
        if event.initial_events_end:
            self._kept = set(self._known)
            self._adopt(self._snapshot, is_whole=not event.stale)
            self._snapshot = {}
        elif self._kept and not event.stale:
            self._adopt({}, is_whole=True)

        if event.action == Event.BOOKMARK:
            self._put(event, is_news or event.initial_events_end or event.allocatable_changed)
        elif event.action == Event.ADDED and self._kept:
            self._adopt({_name(event.pod): event.pod}, is_whole=False, cause=event)
        elif event.action in (Event.ADDED, Event.DELETED, Event.MODIFIED):
            self._put(event)

    def drain(self) -> Iterator[Event]:
        while self._queue:
            event, is_news = self._queue.popleft()
            _apply(event, self.pods)
            self.stale = event.stale
            is_unwanted = (event.action == Event.MODIFIED and not self._wanted.allow_modified) or (
                event.action == Event.BOOKMARK and not self._wanted.allow_bookmarks
            )
            if is_news and not is_unwanted:
                yield event

    def _adopt(self, pods: dict[Name, pb.Pod], *, is_whole: bool, cause: Event | None = None) -> None:
        """Square the kept pods with these, releases first. If `is_whole`, the kept pods not among them are gone."""
        taken = {item for pod in pods.values() for item in exclusive_items(pod)}
        reasons: dict[Name, Event.Reason.ValueType] = {}
        for name in sorted(self._kept):
            old, new = self._known[name], pods.get(name)
            if new is None and not is_whole and taken.isdisjoint(exclusive_items(old)):
                continue
            self._kept.remove(name)
            if new is None or old.uid != new.uid or not same_assignment(old, new):
                reason = self._reason(old, new)
                self._put(self._event(Event.DELETED, old, reason))
                if reason != Event.POD_ENDED:
                    reasons[name] = reason
        for name, pod in pods.items():
            if name in self._known:
                self._put(self._event(Event.MODIFIED, pod), _differs(self._known[name], pod))
            elif cause and name not in reasons:
                self._put(cause)
            else:
                self._put(self._event(Event.ADDED, pod, reasons.get(name, Event.REASON_UNSPECIFIED)))

    def _reason(self, old: pb.Pod, new: pb.Pod | None) -> Event.Reason.ValueType:
        """Unspecified where the pod may or may not live on."""
        if new is None:
            may_have_left_filter = self._wanted.resource_name or self._wanted.exclusive_only
            return Event.REASON_UNSPECIFIED if may_have_left_filter else Event.POD_ENDED
        if old.uid == new.uid:
            return Event.ASSIGNMENT_CHANGED
        if not old.uid:
            return Event.UID_LEARNT
        return Event.POD_ENDED if new.uid else Event.REASON_UNSPECIFIED

    def _event(
        self, action: Event.Action.ValueType, pod: pb.Pod, reason: Event.Reason.ValueType = Event.REASON_UNSPECIFIED
    ) -> Event:
        """One of our own making, which like an initial event has no version."""
        event = Event(action=action, uid=pod.uid, pod=pod, reason=reason)
        event.MergeFrom(self._latest)
        return event

    def _bookmark(self, *, stale: bool) -> None:
        event = Event(action=Event.BOOKMARK, stale=stale, metadata_problem=self._latest.metadata_problem)
        self._put(event, not self._latest.stale)

    def _put(self, event: Event, is_news: bool = True) -> None:
        _apply(event, self._known)
        self._queue.append((event, is_news))


def _name(pod: pb.Pod) -> Name:
    return pod.namespace, pod.name


def _apply(event: Event, pods: dict[Name, pb.Pod]) -> None:
    if event.action == Event.DELETED:
        pods.pop(_name(event.pod), None)
    elif event.action != Event.BOOKMARK:
        pods[_name(event.pod)] = event.pod


def _differs(old: pb.Pod, new: pb.Pod) -> bool:
    """Each run of the daemon has versions of its own, so they say nothing."""
    renumbered = pb.Pod()
    renumbered.CopyFrom(old)
    renumbered.resource_version = new.resource_version
    return renumbered != new
