"""Asks the agents of many nodes at once."""

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from queue import SimpleQueue
from typing import TypeVar

from podresources_agent.client import AgentError, Client
from podresources_agent.client.node_route import NodeRoute
from podresources_agent.cluster import Agent, Cluster

T = TypeVar("T")

# A tunnel takes three file descriptors, and macOS allows a process 256 by default.
DEFAULT_CONCURRENCY = 48


def ask_each(
    cluster: Cluster, agents: Iterable[Agent], call: Callable[[Client], T], concurrency: int, timeout: float
) -> Generator[tuple[str, T | AgentError], None, None]:
    """Runs `call` on a thread for each agent, and yields each node's name with its result or error as it completes.

    A node has `timeout` seconds, from when its turn comes, for its tunnel and all that `call` asks.
    The threads are daemons, so that Ctrl-C does not wait for a slow node.
    """
    waiting = deque(agents)
    count = len(waiting)
    results: SimpleQueue[tuple[str, T | AgentError] | BaseException] = SimpleQueue()

    def ask(agent: Agent) -> T:
        with Client(NodeRoute(cluster, agent, timeout, time.monotonic() + timeout)) as client:
            return call(client)

    def work() -> None:
        while True:
            try:
                agent = waiting.popleft()
            except IndexError:
                return
            try:
                results.put((agent.node, agent.problem or ask(agent)))
            except BaseException as error:
                results.put((agent.node, error) if isinstance(error, AgentError) else error)

    try:
        for _ in range(min(concurrency, count)):
            threading.Thread(target=work, name="podresources-node", daemon=True).start()
        for _ in range(count):
            if isinstance(result := results.get(), BaseException):
                raise result
            yield result
    finally:
        waiting.clear()
