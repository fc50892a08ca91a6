"""What clients saw and what was true, recorded first and judged afterwards. Times are monotonic."""

from dataclasses import dataclass, field
from math import inf

from podresources_agent.api import agent_pb2 as pb

# The node's clock is stepped by multiples of this, so each of its readings stands for just one monotonic time.
CLOCK_STEP = 100 * 86400


@dataclass
class Life:
    name: str
    held: set
    # When a List that is not stale must have had it, and when it was told to end.
    settled_at: float = inf
    ended_at: float = inf
    # When kubelet was told of it, and when a consistent List first lacked it.
    started_at: float = -inf
    gone_at: float = inf
    # How many it holds of each resource.
    amounts: dict[str, int] = field(default_factory=dict)


@dataclass
class Stream:
    """One watcher's events from its initial ones on, across any resumptions."""

    request: pb.WatchRequest
    # From the first response's headers.
    start: int
    events: list = field(default_factory=list)
    received_at: list = field(default_factory=list)
    # The status and details with which the daemon ended each call.
    endings: list = field(default_factory=list)
    # It was still being followed when the run ended.
    is_final: bool = False

    @property
    def sees_everything(self):
        return self.request.allow_modified and self.request.allow_bookmarks and not self.request.exclusive_only

    def changes(self):
        return [event for event in self.events if event.HasField("pod") and event.resource_version]


@dataclass
class Listed:
    asked_at: float
    answered_at: float
    reply: pb.ListResponse


@dataclass
class History:
    lives: dict[str, Life] = field(default_factory=dict)
    streams: list[Stream] = field(default_factory=list)
    # In order. The last was taken when everything had come to rest.
    lists: list[Listed] = field(default_factory=list)
    # For each kill of the daemon: since when it had been kept from saving, and when it was dead.
    kills: list[tuple[float, float]] = field(default_factory=list)
    # For each time that the daemon was stopped by a signal: when it was, and when it was let go.
    pauses: list[tuple[float, float]] = field(default_factory=list)
    # It was asked for last. Its times are the node's, which are ahead by `clock_offset` and by some `CLOCK_STEP`s.
    usage: pb.GetUsageResponse | None = None
    clock_offset: float = 0.0
