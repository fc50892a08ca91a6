"""Holds the logic that the blocking and the asyncio informer share."""

import logging

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.client.lookups import failure, get_requests
from podresources_agent.client.routes import AgentRoute, SocketRoute
from podresources_agent.client.saved import decode, encode
from podresources_agent.client.tracker import Tracker
from podresources_agent.errors import (
    AgentError,
    InvalidArgumentError,
    NotFoundError,
    OutOfRangeError,
    UnimplementedError,
)

_log = logging.getLogger("podresources_agent.client")


class BaseInformer:
    def __init__(self, tracker: Tracker, saved: str | bytes | None, route: AgentRoute) -> None:
        self._tracker = tracker
        self._route = route
        # This says why the daemon is out of reach. It is None while a stream is open, and before the first.
        self.error: AgentError | None = None
        if saved is not None:
            tracker.restore(decode(saved))

    def save(self) -> str:
        """Returns the state after the last event yielded, as JSON. Call it in the loop's body, or outside the loop."""
        return encode(self._tracker.save())

    @property
    def pods(self) -> dict[tuple[str, str], pb.Pod]:
        """Returns a copy of the pods by namespace and name, as of the last event yielded. Any thread may call it."""
        return self._tracker.pods.copy()

    @property
    def stale(self) -> bool:
        """`pods` is only the last known state: the daemon is out of reach, or says that it is stale."""
        return self._tracker.stale

    def get(
        self, *, container_id: str = "", cgroup_id: int = 0, pid: int | None = None, uid: str = ""
    ) -> pb.GetResponse:
        """Answers like `Client.get`, but from `pods` and without a call. Any thread may call it, and it never waits."""
        request = pb.GetRequest(container_id=container_id, cgroup_id=cgroup_id, uid=uid)
        stale = self.stale or self._tracker.is_mid_list
        errors: list[AgentError] = []
        for each in get_requests(request, pid, is_local=isinstance(self._route, SocketRoute)):
            try:
                return self._tracker.cache.get(each, stale=stale)
            except NotFoundError as error:
                errors.append(error)
        raise failure(errors, each, pid, "the informer does not have. The daemon may know the pod")

    def _receive(self, event: pb.WatchEvent | None) -> None:
        """None stands for the stream's headers."""
        if event is None:
            self.error = None
            self._tracker.accepted()
        else:
            self._tracker.receive(event)

    def _recover(self, error: AgentError) -> float:
        """Returns how long to wait before the next stream. Raises errors that waiting would not fix."""
        expired = isinstance(error, OutOfRangeError)
        self._tracker.broken(expired=expired)
        if isinstance(error, UnimplementedError | InvalidArgumentError):
            raise error
        if expired:
            return 0
        if self.error is None:
            where = f" on {self._route.node}" if self._route.node else ""
            _log.warning("waiting for podresources-agent%s: %s", where, error)
        self.error = error.with_traceback(None)
        return self._route.retry_delay()
