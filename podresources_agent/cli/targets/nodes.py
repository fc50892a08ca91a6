"""The agents of one or many nodes, reached through the API server."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeVar

import click

from podresources_agent.cli.progress import progress
from podresources_agent.cli.targets.answers import Answers, NoAnswerError
from podresources_agent.cli.targets.fan_out import DEFAULT_CONCURRENCY, ask_each
from podresources_agent.cli.targets.target import Fetch, Target
from podresources_agent.client import (
    AgentError,
    Client,
    ClusterCause,
    ClusterError,
    InvalidArgumentError,
    NotFoundError,
)
from podresources_agent.client.node_route import NodeRoute
from podresources_agent.cluster import Agent, Cluster

T = TypeVar("T")


class Choice(NamedTuple):
    """The options that choose the nodes, and say how to reach them."""

    nodes: Sequence[str]
    all_nodes: bool
    node_selector: str | None
    kubeconfig: str | None
    context: str | None
    agent_namespace: str | None
    node_timeout: float
    concurrency: int | None


class Nodes(Target):
    def __init__(self, choice: Choice, output: str | None, *, uses_context_namespace: bool = False) -> None:
        super().__init__(output)
        self._choice, self._uses_context_namespace = choice, uses_context_namespace
        self.names = sorted(set(choice.nodes))
        self._fixed: list[Agent] = []
        self.is_many = True
        if len(self.names) == 1:
            self.narrow_to(self.names[0])
        # Without a choice, a question about a pod goes to the pod's node, and any other goes to all nodes.
        self.is_chosen = bool(choice.nodes or choice.all_nodes or choice.node_selector)
        self.timeout, self.concurrency = choice.node_timeout, choice.concurrency or DEFAULT_CONCURRENCY

    @cached_property
    def cluster(self) -> Cluster:
        choice = self._choice
        cluster = Cluster(choice.kubeconfig, choice.context, choice.agent_namespace, timeout=self.timeout)
        return click.get_current_context().with_resource(cluster)

    def as_nodes(self) -> Self:
        return self

    def api_pods(self, namespace: str, name: str) -> list[dict[str, Any]] | None:
        """Return the API server's pods of this name, or None if the user lacks the right to read them."""
        cluster = self.cluster
        try:
            return _if_allowed(lambda: [cluster.pod(namespace, name)] if namespace else cluster.pods_named(name))
        except NotFoundError:
            return []

    def api_objects(self, resource: str, namespace: str, **query: str) -> list[dict[str, Any]] | None:
        """Return the API server's objects, or None if the user lacks the right to list them."""
        return _if_allowed(lambda: self.cluster.objects(resource, namespace, **query))

    def narrow_to(self, node: str) -> None:
        self.node, self.names, self.is_many = node, [node], False

    def only(self, node: str) -> Self:
        """Return a target for one of the nodes, which shares this one's connection."""
        narrow = copy(self)
        narrow.cluster, narrow._fixed = self.cluster, []
        narrow.narrow_to(node)
        return narrow

    def namespace(self, given: str) -> str:
        return given or (self.cluster.namespace if self._uses_context_namespace else "")

    @property
    def node_query(self) -> dict[str, str]:
        """This lists at least the chosen nodes."""
        if len(self.names) == 1:
            return {"fieldSelector": f"metadata.name={self.names[0]}"}
        return {"labelSelector": self._choice.node_selector} if self._choice.node_selector else {}

    def fix_agents(self) -> list[Agent]:
        """List the agents. Later questions go to exactly these agents."""
        self._fixed = self.agents()
        return self._fixed

    def agents(self) -> list[Agent]:
        selector = self._choice.node_selector or ""
        if not (agents := self._fixed or self.cluster.agents(self.names, selector)):
            raise NoAnswerError(f"no node matches the selector {selector}" if selector else "the cluster has no nodes")
        return agents

    def client(self, agent: Agent) -> Client:
        """Return a client whose calls share a tunnel. If the agent has a problem, each call looks it up again."""
        return Client(NodeRoute(self.cluster, agent, self.timeout))

    @contextmanager
    def connect(self) -> Iterator[Client]:
        [agent] = self.agents()
        try:
            if agent.problem:
                raise agent.problem
            with self.client(agent) as client:
                yield client
        except (InvalidArgumentError, NotFoundError):
            raise
        except AgentError as error:
            raise NoAnswerError(f"no answer from node {agent.node}: {error}") from None

    def ask_again(self, nodes: Collection[str], call: Callable[[Client], T]) -> dict[str, T]:
        if not self.is_many:
            return super().ask_again(nodes, call)
        agents = [agent for agent in self.agents() if agent.node in nodes]
        results = ask_each(self.cluster, agents, call, self.concurrency, self.timeout)
        return {node: result for node, result in results if not isinstance(result, AgentError)}

    def gather(self, fetch: Fetch[T]) -> Answers[T]:
        """Call `fetch` for each node, on several threads. A node that fails is recorded, and raises nothing."""
        agents, answers = self.agents(), Answers[T](self.output, is_many=True)
        with progress("Asking nodes", len(agents)) as advance:
            for node, result in ask_each(self.cluster, agents, fetch, self.concurrency, self.timeout):
                if isinstance(result, AgentError):
                    answers.failures[node] = result
                else:
                    answers.add(node, result)
                advance()
        return answers


def _if_allowed(read: Callable[[], T]) -> T | None:
    try:
        return read()
    except ClusterError as error:
        if error.cause is not ClusterCause.FORBIDDEN:
            raise
        return None
