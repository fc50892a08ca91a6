"""Merges the Watch streams of many nodes. Each has its own informer, which resumes from that node's own version."""

import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from queue import Empty, Queue
from typing import Any, NamedTuple

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.targets.answers import NoAnswerError
from podresources_agent.cli.targets.nodes import Nodes
from podresources_agent.client import AgentError, Client, ClusterCause, ClusterError
from podresources_agent.cluster import Agent
from podresources_agent.logs import discard_logs

# Nodes that drop out or come back within this time are reported together. While streams are opening, it is longer.
_TICK_SECONDS, _PATIENCE_SECONDS = 0.25, 5.0
RELIST_SECONDS = 30.0
# When the reader of the output is slow, the streams wait instead of filling memory.
_MOST_QUEUED = 1000
_ENOUGH_DESCRIPTORS = 10240


class NodeEvent(NamedTuple):
    node: str
    event: pb.WatchEvent


class Connections(NamedTuple):
    """The nodes whose connection has changed."""

    lost: dict[str, AgentError]
    back: list[str]
    # These were deleted, or no longer match the selector.
    gone: list[str]


class Relisting(NamedTuple):
    """Listing the nodes has begun to fail, or without an error, works again."""

    error: AgentError | None


Item = NodeEvent | Connections | Relisting
# A list is the nodes as they are now, and an exception is a crash of a thread.
_Queue = Queue[NodeEvent | Relisting | list[Agent] | Exception]


class _Follower:
    def __init__(self, node: str, client: Client, filters: dict[str, Any], timeout: float) -> None:
        self._node, self.client = node, client
        self._informer = client.informer(allow_modified=True, allow_bookmarks=True, **filters)
        self._deadline = time.monotonic() + timeout
        self._fatal_error: AgentError | None = None
        self.has_answered = False

    def run(self, queue: _Queue) -> None:
        try:
            for event in self._informer:
                self.has_answered = True
                queue.put(NodeEvent(self._node, event))
        except AgentError as error:
            self._fatal_error = error
        except Exception as error:
            queue.put(error)

    @property
    def error(self) -> AgentError | None:
        if error := self._fatal_error or self._informer.error:
            return error
        if not self.has_answered and time.monotonic() > self._deadline:
            return ClusterError(ClusterCause.TIMEOUT, "the watch did not begin in time", "raise --node-timeout")
        return None


class MergedWatch:
    """Iteration ends only with an error, if no node can be reached at the start."""

    def __init__(self, target: Nodes, filters: dict[str, Any]) -> None:
        self._target, self._filters = target, filters
        self._queue: _Queue = Queue(_MOST_QUEUED)
        self._waiting = target.agents()
        self._followers: dict[str, _Follower] = {}
        self._down: set[str] = set()
        self._has_begun = False
        self._ended = threading.Event()
        self.longest_name = max(len(agent.node) for agent in self._waiting)

    def __iter__(self) -> Iterator[Item]:
        discard_logs()  # The informers would log each broken stream, without its node.
        _allow_many_sockets()
        if not self._target.names:
            threading.Thread(target=self._relist, daemon=True).start()
        reported_at = time.monotonic()
        try:
            while True:
                self._start_some()
                yield from self._receive(until=time.monotonic() + _TICK_SECONDS)
                if not (self._waiting or self._count_opening()) or time.monotonic() > reported_at + _PATIENCE_SECONDS:
                    reported_at = time.monotonic()
                    yield from self._changes()
        finally:
            self._ended.set()
            for follower in self._followers.values():
                follower.client.close()

    def _count_opening(self) -> int:
        return sum(not (each.has_answered or each.error) for each in self._followers.values())

    def _start_some(self) -> None:
        for _ in range(min(self._target.concurrency - self._count_opening(), len(self._waiting))):
            agent = self._waiting.pop(0)
            follower = _Follower(agent.node, self._target.client(agent), self._filters, self._target.timeout)
            self._followers[agent.node] = follower
            threading.Thread(target=follower.run, args=[self._queue], daemon=True).start()

    def _receive(self, until: float) -> Iterator[Item]:
        with suppress(Empty):
            while (remaining := until - time.monotonic()) > 0:
                item = self._queue.get(timeout=remaining)
                if isinstance(item, Exception):
                    raise item
                self._has_begun |= isinstance(item, NodeEvent)
                if not isinstance(item, list):
                    yield item
                elif gone := self._follow(item):
                    yield Connections({}, [], gone)

    def _follow(self, agents: list[Agent]) -> list[str]:
        """Follow these nodes from now on, and return the others."""
        self._waiting = [agent for agent in agents if agent.node not in self._followers]
        gone = sorted(self._followers.keys() - {agent.node for agent in agents})
        for node in gone:
            self._followers.pop(node).client.close()
            self._down.discard(node)
        return gone

    def _changes(self) -> Iterator[Connections]:
        errors = {node: error for node, each in self._followers.items() if (error := each.error)}
        lost = {node: error for node, error in errors.items() if node not in self._down}
        back, self._down = sorted(self._down - errors.keys()), set(errors)
        if lost or back:
            yield Connections(lost, back, [])
        if self._has_begun or self._waiting:
            return
        if all(node in errors and not each.has_answered for node, each in self._followers.items()):
            raise NoAnswerError("no node answered")

    def _relist(self) -> None:
        """Open streams outlast the credentials and rights that opened them, so this can fail while they go on."""
        was_failing = False
        while not self._ended.wait(RELIST_SECONDS):
            agents, error = list[Agent](), None
            try:
                with suppress(NoAnswerError):  # No node is left, as in a pool that was scaled to zero.
                    agents = self._target.agents()
            except AgentError as failure:
                error = failure
            if bool(error) != was_failing:
                was_failing = bool(error)
                self._queue.put(Relisting(error))
            if not error:
                self._queue.put(agents)


def _allow_many_sockets() -> None:
    """Each stream takes three file descriptors, and macOS starts a process with 256. Windows has no such limit."""
    with suppress(ImportError, ValueError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        most = _ENOUGH_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _ENOUGH_DESCRIPTORS)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))
