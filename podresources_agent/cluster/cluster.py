"""Offers a cluster's agents, one at a time or all at once."""

import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, Generic, Self, TypeVar

from podresources_agent.client.blocking import Client
from podresources_agent.client.calls import TIMEOUT_SECONDS
from podresources_agent.client.errors import AgentError, ClusterCause, ClusterError, UnimplementedError
from podresources_agent.cluster.apiserver import ApiServer
from podresources_agent.cluster.discovery import Agent, Discovery
from podresources_agent.cluster.kubeconfig import load_context
from podresources_agent.cluster.objects import Objects, checked_name
from podresources_agent.cluster.routes import NodeRoute

T = TypeVar("T")

NAMESPACE_VARIABLE = "PODRESOURCES_AGENT_NAMESPACE"
# A tunnel takes three file descriptors, and macOS allows a process 256 by default.
DEFAULT_CONCURRENCY = 48


@dataclass(frozen=True)
class Answer(Generic[T]):
    agent: Agent
    value: T


@dataclass(frozen=True)
class Failure:
    agent: Agent
    error: AgentError

    @property
    def cause(self) -> ClusterCause | None:
        """This is None if the error is the agent's own answer, such as that it has no such pod."""
        if isinstance(self.error, UnimplementedError):
            return ClusterCause.OLDER_RELEASE
        return self.error.cause if isinstance(self.error, ClusterError) else None


class Cluster:
    """The cluster of a kubeconfig's context. Threads may share it, and every failure is an AgentError.

    `agent_namespace` is where the agents run. Default: $PODRESOURCES_AGENT_NAMESPACE, then the first of
    podresources-agent and kube-system that has any. `timeout` applies to each request for objects.
    """

    def __init__(
        self,
        kubeconfig: str | os.PathLike[str] | None = None,
        context: str | None = None,
        agent_namespace: str | None = None,
        timeout: float = TIMEOUT_SECONDS,
    ) -> None:
        chosen = load_context(kubeconfig, context)
        # This is the context's namespace, for commands that name none.
        self.namespace = chosen.namespace
        self._api = ApiServer(chosen)
        self._close = weakref.finalize(self, self._api.close)
        self._objects = Objects(self._api, timeout)
        self._discovery = Discovery(self._objects, agent_namespace or os.environ.get(NAMESPACE_VARIABLE))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends every request and tunnel."""
        self._close()

    def agents(self, node: str | Iterable[str] = "", selector: str = "", *, with_ages: bool = False) -> list[Agent]:
        """Returns an Agent for each named node, or else for every node, that matches the label selector.

        They are sorted by node, and those that cannot be asked have a `problem`. A name that matches no node raises.
        `with_ages` adds `node_created`, for which the API server has to send each node's metadata.
        """
        names = filter(None, [node]) if isinstance(node, str) else node
        return self._discovery.agents(names, selector, with_ages=with_ages)

    def pod(self, namespace: str, name: str) -> dict[str, Any]:
        """Returns the API server's object. Raises NotFoundError."""
        return self._objects.pod(namespace, name)

    def pods_named(self, name: str) -> list[dict[str, Any]]:
        """Returns the API server's objects of the pods with this name, in every namespace."""
        return self._objects.pods_named(name)

    def node_names(self) -> list[str]:
        return self._names("nodes")

    def namespace_names(self) -> list[str]:
        return self._names("namespaces")

    def pod_names(self, namespace: str) -> list[str]:
        """An empty namespace means all."""
        return self._names("pods", namespace)

    def client(self, agent: Agent, timeout: float = TIMEOUT_SECONDS) -> Client:
        """Returns a client whose calls share a tunnel. If the agent has a problem, each call looks it up again."""
        return Client(NodeRoute(self._api, self._discovery, agent, timeout))

    def own_route(self, node: str, timeout: float) -> NodeRoute:
        """Returns a route that keeps this cluster open, and closes it with itself."""
        return NodeRoute(self._api, self._discovery, Agent(checked_name(node, "node")), timeout, on_close=self.close)

    def ask_each(
        self,
        agents: Iterable[Agent],
        call: Callable[[Client], T],
        concurrency: int = DEFAULT_CONCURRENCY,
        timeout: float = TIMEOUT_SECONDS,
    ) -> Generator[Answer[T] | Failure, None, None]:
        """Runs `call` on a thread for each agent, and yields one result for each as it completes.

        A node has `timeout` seconds, from when its turn comes, for its tunnel and all that `call` asks.
        The threads are daemons, so that Ctrl-C does not wait for a slow node.
        """
        if concurrency < 1:
            raise ValueError("concurrency: expected at least 1")
        waiting = deque(agents)
        count = len(waiting)
        results: SimpleQueue[Answer[T] | Failure | BaseException] = SimpleQueue()

        def work() -> None:
            while True:
                try:
                    agent = waiting.popleft()
                except IndexError:
                    return
                try:
                    results.put(self._ask(agent, call, timeout))
                except BaseException as error:
                    results.put(error)

        try:
            for _ in range(min(concurrency, count)):
                threading.Thread(target=work, name="podresources-node", daemon=True).start()
            for _ in range(count):
                if isinstance(result := results.get(), BaseException):
                    raise result
                yield result
        finally:
            waiting.clear()

    def _ask(self, agent: Agent, call: Callable[[Client], T], timeout: float) -> Answer[T] | Failure:
        if agent.problem:
            return Failure(agent, agent.problem)
        try:
            with Client(NodeRoute(self._api, self._discovery, agent, timeout, time.monotonic() + timeout)) as client:
                return Answer(agent, call(client))
        except AgentError as error:
            return Failure(agent, error)

    def _names(self, resource: str, namespace: str = "") -> list[str]:
        return sorted({row.name for row in self._objects.rows(resource, namespace, {})})
