"""Finds a cluster's agents and objects."""

import os
import weakref
from collections.abc import Iterable
from typing import Any, Self

from podresources_agent.cluster.apiserver import ApiServer, RequestError
from podresources_agent.cluster.discovery import Agent, Discovery
from podresources_agent.cluster.objects import Objects, checked_name
from podresources_agent.kube.errors import ApiError
from podresources_agent.kube.kubeconfig import load_context

NAMESPACE_VARIABLE = "PODRESOURCES_AGENT_NAMESPACE"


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
        timeout: float = 30.0,
    ) -> None:
        try:
            chosen = load_context(kubeconfig, context)
        except ApiError as error:
            raise RequestError(error) from None
        # This is the context's namespace, for commands that name none.
        self.namespace = chosen.namespace
        self.api = ApiServer(chosen)
        self._close = weakref.finalize(self, self.api.close)
        self._objects = Objects(self.api, timeout)
        self._discovery = Discovery(self._objects, agent_namespace or os.environ.get(NAMESPACE_VARIABLE))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends every request and tunnel."""
        self._close()

    def agents(self, node: str | Iterable[str] = "", selector: str = "") -> list[Agent]:
        """Returns an Agent for each named node, or else for every node, that matches the label selector.

        They are sorted by node, and those that cannot be asked have a `problem`. A name that matches no node raises.
        """
        names = filter(None, [node]) if isinstance(node, str) else node
        return self._discovery.agents(names, selector)

    def pod(self, namespace: str, name: str) -> dict[str, Any]:
        """Returns the API server's object. Raises NotFoundError."""
        return self._objects.pod(namespace, name)

    def pods_named(self, name: str) -> list[dict[str, Any]]:
        """Returns the API server's objects of the pods with this name, in every namespace."""
        return self.objects("pods", fieldSelector=f"metadata.name={checked_name(name, 'pod')}")

    def objects(self, resource: str, namespace: str = "", **query: str) -> list[dict[str, Any]]:
        """Lists a resource such as "pods" or "apps/v1/deployments". An empty namespace means all."""
        return self._objects.items(resource, namespace, dict(query))

    def node_names(self) -> list[str]:
        return self._names("nodes")

    def namespace_names(self) -> list[str]:
        return self._names("namespaces")

    def pod_names(self, namespace: str) -> list[str]:
        """An empty namespace means all."""
        return self._names("pods", namespace)

    def _names(self, resource: str, namespace: str = "") -> list[str]:
        return sorted({row.name for row in self._objects.rows(resource, namespace, {})})
