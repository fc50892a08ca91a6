"""Joins any number of streams and daemon runs into one unbroken sequence of events for an informer. It does no I/O."""

from collections import deque
from collections.abc import Iterator

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.client.assignments import exclusive_items, same_assignment
from podresources_agent.client.lookups import PodCache
from podresources_agent.client.saved import SavedState

Name = tuple[str, str]
Event = pb.WatchEvent


class Tracker:
    """Open a stream with `begin()`, report what happens to it, and after each step give the user `drain()`."""

    def __init__(self, wanted: pb.WatchRequest, *, periodic_bookmarks: bool = False) -> None:
        self._wanted = wanted
        self._periodic_bookmarks = periodic_bookmarks
        # The next stream resumes from this version. It is zero until a whole snapshot has arrived.
        self._version = 0
        self._snapshot: dict[Name, pb.Pod] = {}
        # These are the pods as they will be once the queue is drained.
        self._known: dict[Name, pb.Pod] = {}
        # These known pods were missing from a stale snapshot, and the daemon has not named them since.
        self._kept: set[Name] = set()
        # This is what a bookmark would say now. Its `earliest_time` is when the known pods were last sure to be right.
        self._latest = Event(stale=True)
        # The known pods passed other filters, so a pod that they lack need not be new.
        self._is_refiltered = False
        self._is_connected = False
        # Each entry has an event, and whether it tells the user anything new.
        self._queue: deque[tuple[Event, bool]] = deque()
        # These four are as of the last event drained.
        self.pods: dict[Name, pb.Pod] = {}
        self.cache = PodCache()
        self.stale = True
        # The cache has only a part of a new list.
        self.is_mid_list = False

    def save(self) -> SavedState:
        """The version is ahead of `pods` by the events in the queue, so they are saved too."""
        request = _with_filters(self._wanted, resource_version=self._version)
        pods, queue = list(self.pods.values()), list(self._queue)
        return SavedState(request, pods, queue, sorted(self._kept), self._latest, self._is_refiltered)

    def restore(self, saved: SavedState) -> None:
        """Takes up a saved state as if its stream had just broken."""
        self.pods = {_name(pod): pod for pod in saved.pods}
        self.cache = PodCache(saved.pods)
        self._known, self._kept, self._latest = self.pods.copy(), set(saved.kept), saved.latest
        for event, is_news in saved.queue:
            self._put(event, is_news)
        has_same_filters = _with_filters(saved.request) == _with_filters(self._wanted)
        # Under other filters, the changes after the version would not lead from the saved pods to the wanted ones.
        self._version = saved.request.resource_version if has_same_filters else 0
        self._is_refiltered = saved.is_refiltered or not has_same_filters
        self._bookmark(stale=True)

    def begin(self) -> pb.WatchRequest:
        self._snapshot = {}
        request = _with_filters(self._wanted, resource_version=self._version)
        request.send_initial_events = not self._version
        request.allow_modified = request.allow_bookmarks = True
        return request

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
        follows_gap = event.initial_events_end or self._latest.stale
        self._advance(event)
        if event.initial_events_end:
            self._kept = set(self._known)
            self._adopt(self._snapshot, is_whole=not event.stale)
            self._snapshot = {}
        elif self._kept and not event.stale:
            self._adopt({}, is_whole=True)

        if event.action == Event.BOOKMARK:
            if follows_gap and not event.stale and self._latest.HasField("earliest_time"):
                event.earliest_time.CopyFrom(self._latest.earliest_time)
            self._put(
                event, is_news or event.initial_events_end or event.allocatable_changed or event.skipped_seconds > 0
            )
        elif event.action == Event.ADDED and self._kept:
            self._adopt({_name(event.pod): event.pod}, is_whole=False, cause=event)
        elif event.action in (Event.ADDED, Event.DELETED, Event.MODIFIED):
            _keep_known(self._known.get(_name(event.pod)), event.pod)
            self._put(event)

        # The bookmark that announces staleness is also the last moment before the gap.
        if not (event.stale and follows_gap):
            self._is_refiltered = False
            self._latest.earliest_time.CopyFrom(event.time)

    def drain(self) -> Iterator[Event]:
        while self._queue:
            event, is_news = self._queue.popleft()
            _apply(event, self.pods)
            self.cache.apply(event)
            self.is_mid_list = event.action != Event.BOOKMARK and not event.resource_version
            self.stale = event.stale
            is_unwanted = (event.action == Event.MODIFIED and not self._wanted.allow_modified) or (
                event.action == Event.BOOKMARK and not self._wanted.allow_bookmarks
            )
            if (is_news and not is_unwanted) or (event.action == Event.BOOKMARK and self._periodic_bookmarks):
                yield event

    def _advance(self, event: Event) -> None:
        self._version, self._is_connected = event.resource_version, True
        self._latest.stale, self._latest.metadata_problem = event.stale, event.metadata_problem
        self._latest.time.CopyFrom(event.time)
        # A daemon that has started after a step back of the clock has earlier times than the one before it.
        if self._latest.earliest_time.ToNanoseconds() > event.time.ToNanoseconds():
            self._latest.earliest_time.CopyFrom(event.time)

    def _adopt(self, pods: dict[Name, pb.Pod], *, is_whole: bool, cause: Event | None = None) -> None:
        """Reconciles the kept pods with `pods`, deletions first. If `is_whole`, kept pods that it lacks are gone."""
        taken = {item for pod in pods.values() for item in exclusive_items(pod)}
        reasons: dict[Name, Event.Reason.ValueType] = {}
        for name in sorted(self._kept):
            old, new = self._known[name], pods.get(name)
            if new is None and not is_whole and taken.isdisjoint(exclusive_items(old)):
                continue
            self._kept.remove(name)
            if new is None or not _is_same_holding(old, new):
                reason = self._reason(old, new)
                self._put(self._event(Event.DELETED, old, reason))
                if reason != Event.POD_ENDED:
                    reasons[name] = reason
        for name, pod in pods.items():
            if name in self._known:
                _keep_known(self._known[name], pod)
                self._put(self._event(Event.MODIFIED, pod), _differs(self._known[name], pod))
            elif cause and name not in reasons:
                self._put(cause)
            else:
                self._put(self._event(Event.ADDED, pod, reasons.get(name, Event.REASON_UNSPECIFIED)))

    def _reason(self, old: pb.Pod, new: pb.Pod | None) -> Event.Reason.ValueType:
        """The reason is unspecified if it is unknown whether the pod still exists."""
        if new is None:
            wanted = self._wanted
            may_have_left_filter = (
                wanted.resource_name or wanted.exclusive_only or wanted.namespace not in ("", old.namespace)
            )
            return Event.REASON_UNSPECIFIED if may_have_left_filter else Event.POD_ENDED
        if old.uid == new.uid:
            return Event.REASON_UNSPECIFIED if same_assignment(old, new) else Event.ASSIGNMENT_CHANGED
        if not old.uid:
            return Event.UID_LEARNT
        return Event.POD_ENDED if new.uid else Event.REASON_UNSPECIFIED

    def _event(
        self, action: Event.Action.ValueType, pod: pb.Pod, reason: Event.Reason.ValueType = Event.REASON_UNSPECIFIED
    ) -> Event:
        """Builds an event in the client. Like an initial event, it has no version. Its times enclose the gap."""
        event = Event(action=action, uid=pod.uid, pod=pod, reason=reason)
        event.MergeFrom(self._latest)
        if action == Event.ADDED and self._is_refiltered:
            event.ClearField("earliest_time")
        return event

    def _bookmark(self, *, stale: bool) -> None:
        event = Event(action=Event.BOOKMARK)
        event.MergeFrom(self._latest)
        event.stale = stale
        event.ClearField("earliest_time")
        self._put(event, not self._latest.stale)

    def _put(self, event: Event, is_news: bool = True) -> None:
        _apply(event, self._known)
        self._queue.append((event, is_news))


def _name(pod: pb.Pod) -> Name:
    return pod.namespace, pod.name


def _with_filters(request: pb.WatchRequest, resource_version: int = 0) -> pb.WatchRequest:
    return pb.WatchRequest(
        namespace=request.namespace,
        resource_name=request.resource_name,
        exclusive_only=request.exclusive_only,
        resource_version=resource_version,
    )


def _is_same_holding(old: pb.Pod, new: pb.Pod) -> bool:
    """It is not if the daemon saw the assignment begin again, as when a static pod returns under its old UID."""
    is_later = old.HasField("held_since") and new.held_since.ToNanoseconds() > old.held_since.ToNanoseconds()
    return old.uid == new.uid and same_assignment(old, new) and (new.held_earlier or not is_later)


def _keep_known(old: pb.Pod | None, new: pb.Pod) -> None:
    """A daemon that restarts without a state directory forgets `held_since`, and at first lacks labels and owners."""
    if old is not None and not (new.HasField("resize") or new.labels or new.HasField("owner")):
        new.MergeFrom(pb.Pod(labels=old.labels, owner=old.owner if old.HasField("owner") else None))
    if old is not None and old.HasField("held_since"):
        new.held_since.CopyFrom(old.held_since)
        new.held_earlier = old.held_earlier


def _apply(event: Event, pods: dict[Name, pb.Pod]) -> None:
    if event.action == Event.DELETED:
        pods.pop(_name(event.pod), None)
    elif event.action != Event.BOOKMARK:
        pods[_name(event.pod)] = event.pod


def _differs(old: pb.Pod, new: pb.Pod) -> bool:
    """Ignores resource versions, because each run of the daemon has its own."""
    renumbered = pb.Pod()
    renumbered.CopyFrom(old)
    renumbered.resource_version = new.resource_version
    return renumbered != new
