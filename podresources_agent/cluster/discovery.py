"""Finds the agent of each node, or the reason why the node cannot be asked.

Any tenant can label a pod like ours, so agents are looked for in one namespace only, which administrators control.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from http import HTTPStatus

from podresources_agent.cluster.apiserver import RequestError
from podresources_agent.cluster.objects import Objects, Row, checked_name, forbidden
from podresources_agent.errors import ClusterCause, ClusterError, InvalidArgumentError

NAMESPACES = ("podresources-agent", "kube-system")
PORT_ANNOTATION = "podresources-agent/forward-port"
_AGENTS = {"labelSelector": "app.kubernetes.io/name=podresources-agent"}
_VERSION_LABEL = "app.kubernetes.io/version"
TURN_ON = "Upgrade the agent's chart and image to this release, with --set forwarding.enabled=true"


@dataclass(frozen=True)
class Agent:
    """A node, and the agent's pod on it. What is not known is empty."""

    node: str
    namespace: str = ""
    pod: str = ""
    port: int = 0
    # This is the release that the pod's label states.
    version: str = ""
    cordoned: bool = False
    # The node cannot be asked if this is set.
    problem: ClusterError | None = None
    node_created: datetime | None = None
    # This is when the pod was created, unless its container has restarted since.
    running_since: datetime | None = None


def not_running(namespace: str, state: str) -> ClusterError:
    fix = f"Run `kubectl -n {namespace} describe pods -l {_AGENTS['labelSelector']}` to see why"
    return ClusterError(ClusterCause.AGENT_NOT_RUNNING, f"the agent's pod is not running ({state})", fix)


def without_kubelet(namespace: str) -> str:
    """Says how to ask an agent whose kubelet is down. It names no pod, so that such nodes share one warning."""
    container = f"crictl ps -q --name '^agent$' --label io.kubernetes.pod.namespace={namespace}"
    return (
        "Port forwarding and kubectl exec both need the node's kubelet, so check it with `kubectl describe node`. "
        "If only kubelet is down, the agent still serves its metrics, and on the node you can run "
        f"`crictl exec $({container}) podresources-agent list`, or any other command in place of list"
    )


def node_down(namespace: str, state: str) -> ClusterError:
    return ClusterError(ClusterCause.NODE_DOWN, state, without_kubelet(namespace))


class Discovery:
    def __init__(self, objects: Objects, namespace: str | None) -> None:
        self._objects = objects
        self._namespace = checked_name(namespace, "namespace") if namespace else None

    def agents(self, names: Iterable[str], selector: str) -> list[Agent]:
        names = sorted({checked_name(name, "node") for name in names})
        nodes = {row.name: row for row in self._nodes(names, selector)}
        if not nodes:
            return []
        self._namespace = namespace = self._namespace or self._find_namespace()
        pods = defaultdict(list)
        for query in [{"fieldSelector": f"spec.nodeName={name}"} for name in names] or [{}]:
            for row in self._objects.rows("pods", namespace, _AGENTS | query):
                pods[row.node].append(_from_pod(namespace, row))
        return [_on_node(nodes[name], namespace, pods[name]) for name in sorted(nodes)]

    def _nodes(self, names: list[str], selector: str) -> Iterator[Row]:
        query = {"labelSelector": selector} if selector else {}
        try:
            if not names:
                yield from self._objects.rows("nodes", "", query)
            for name in names:
                named = query | {"fieldSelector": f"metadata.name={name}"}
                rows = list(self._objects.rows("nodes", "", named))
                if not rows:
                    message = f"there is no node {name}" + (" that matches the selector" if selector else "")
                    raise ClusterError(ClusterCause.NO_SUCH_NODE, message, "Run `kubectl get nodes` for the names")
                yield from rows
        except RequestError as failure:
            if selector and failure.error.status == HTTPStatus.BAD_REQUEST:
                raise InvalidArgumentError(f"the node selector is not valid: {failure.error.text}") from None
            raise

    def _find_namespace(self) -> str:
        """Returns the first of the usual namespaces that has an agent on any node."""
        hidden = []
        for namespace in NAMESPACES:
            try:
                if any(self._objects.rows("pods", namespace, {**_AGENTS, "limit": 1})):
                    return namespace
            except ClusterError as error:
                if error.cause is not ClusterCause.FORBIDDEN:
                    raise
                hidden.append(namespace)
        elsewhere = "if the agents are in another namespace, name it with --agent-namespace"
        if hidden:
            missing = forbidden("list", "pods", " or ".join(hidden))
            raise ClusterError(missing.cause, missing.message, f"{missing.fix}; or, {elsewhere}")
        message = f"there are no agents in the namespace {' or '.join(NAMESPACES)}"
        raise ClusterError(ClusterCause.NO_AGENT, message, f"Install the agent's chart; or, {elsewhere}")


def _from_pod(namespace: str, row: Row) -> Agent:
    since = row.created if row.restarts == "0" else None
    agent = Agent(row.node, namespace, row.name, version=row.labels.get(_VERSION_LABEL, ""), running_since=since)
    port = row.annotations.get(PORT_ANNOTATION, "")
    if not (re.fullmatch(r"[1-9][0-9]{0,4}", port) and int(port) <= 65535):
        message = "the agent has forwarding off, or is of a release without it"
        return replace(agent, problem=ClusterError(ClusterCause.FORWARDING_OFF, message, TURN_ON))
    # A pod that is running but not ready is still asked, since its agent can say what it is waiting for.
    problem = None if row.status == "Running" else not_running(namespace, row.status)
    return replace(agent, port=int(port), problem=problem)


def _on_node(node: Row, namespace: str, candidates: list[Agent]) -> Agent:
    """A node has two pods for a moment during an update, and for good if the chart is installed twice."""
    statuses = node.status.split(",")
    agent = min(candidates, key=lambda each: (each.problem is not None, not each.port), default=None)
    if agent is None:
        message = f"the node has no agent in the namespace {namespace}"
        fix = "Check the nodeSelector, affinity and tolerations of the agent's DaemonSet"
        agent = Agent(node.name, namespace, problem=ClusterError(ClusterCause.NO_AGENT, message, fix))
    # The pods of a node that is down still look as if they were running, and trying them would take until the timeout.
    problem = agent.problem if "Ready" in statuses else node_down(namespace, "the node is NotReady")
    return replace(agent, cordoned="SchedulingDisabled" in statuses, problem=problem, node_created=node.created)
