"""This finds the pod that an argument names, and in a cluster its node."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli import terminal
from podresources_agent.cli.commands.completion import namespaces
from podresources_agent.cli.commands.connection import utf8
from podresources_agent.cli.program import is_plugin
from podresources_agent.cli.render import words
from podresources_agent.cli.targets.target import Target
from podresources_agent.client import NotFoundError
from podresources_agent.model.json_fields import find

if TYPE_CHECKING:
    from podresources_agent.cli.targets.nodes import Nodes


def namespace_options(command: Callable[..., None]) -> Callable[..., None]:
    one = click.option(
        "-n",
        "--namespace",
        type=utf8,
        default="",
        metavar="NAME",
        shell_complete=namespaces,
        help="Look only in this namespace. Default: all namespaces, but in the kubectl plugin the context's.",
    )
    return one(click.option("-A", "--all-namespaces", is_flag=True, help="Look in all namespaces.")(command))


def split_name(argument: str, namespace: str) -> tuple[str, str]:
    """Return the namespace, which is empty if none was given, and the name or UID."""
    # To kubectl, this prefix is the kind, as in the output of `kubectl get pods -o name`.
    *prefix, name = (re.sub("^pods?/", "", argument) if is_plugin() else argument).split("/")
    if len(prefix) > 1 or not all((*prefix, name)):
        raise click.UsageError(f"expected NAMESPACE/POD, a pod's name or a UID, got {argument!r}")
    if prefix and namespace not in ("", prefix[0]):
        raise click.UsageError(f"{argument} is not in the namespace {namespace}")
    return prefix[0] if prefix else namespace, name


class WantedPod(NamedTuple):
    namespace: str
    # This can be a UID too.
    name: str
    # This is the pod's JSON, if it was looked up on the API server.
    api_pod: dict[str, Any] | None = None

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}".removeprefix("/")

    def among(self, listed: pb.ListResponse, target: Target) -> list[pb.Pod]:
        """Return the pod if this node has it. If it is the only node that is asked, it must have the pod."""
        found = [p for p in listed.pods if self.name in (p.name, p.uid) and self.namespace in ("", p.namespace)]
        if len(found) > 1 and not target.is_many:
            raise ambiguity(self.name, list(map(words.name, found)))
        if self.api_pod and found and found[0].uid not in ("", node_uid(self.api_pod)):
            raise NotFoundError(f"{self._scheduled()}, but kubelet still lists an earlier pod of that name", stale=True)
        if found or target.is_many:
            return found
        if listed.stale:
            raise NotFoundError(f"there is no pod {self} in the last known state, which is stale", stale=True)
        raise NotFoundError(self._absence())

    def _absence(self) -> str:
        if not self.api_pod:
            return f"there is no pod {self} on this node"
        if (phase := find(self.api_pod, str, "status", "phase")) in ("Succeeded", "Failed"):
            hint = ". If kubelet rejected it, run why" if phase == "Failed" else ""
            return f"{self._scheduled()}, and holds nothing since its phase is {phase}{hint}"
        return f"{self._scheduled()}, but kubelet does not list it: it is starting or ending"

    def _scheduled(self) -> str:
        return f"{self} is on node {find(self.api_pod, str, 'spec', 'nodeName')}"


def ambiguity(name: str, candidates: list[str]) -> click.UsageError:
    more = f" or {len(candidates) - 5} others" if candidates[5:] else ""
    return click.UsageError(f"the name {name} is ambiguous: it could be {' or '.join(candidates[:5])}{more}")


def node_uid(api_pod: object) -> str:
    """Return the UID by which the node knows a pod. That of a static pod is in an annotation of its mirror pod."""
    mirrored = find(api_pod, str, "metadata", "annotations", "kubernetes.io/config.mirror")
    return mirrored or find(api_pod, str, "metadata", "uid")


def is_uid(name: str) -> bool:
    """The UID of a static pod has no dashes."""
    return bool(re.fullmatch(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", name))


def wanted_pod(target: Target, argument: str, namespace: str) -> WantedPod:
    """Unless the user chose the nodes, this narrows a cluster to the pod's node. It raises NotFoundError."""
    namespace, name = split_name(argument, namespace)
    # The API server cannot look a UID up, and a UID needs no namespace.
    if is_uid(name):
        return WantedPod(namespace, name)
    wanted, nodes = WantedPod(target.namespace(namespace), name), target.as_nodes()
    if not nodes or nodes.is_chosen:
        return wanted
    if not (pod := from_api_server(nodes, wanted)):
        terminal.note(f"You may not read {wanted} on the API server to find its node, so all nodes are asked.")
        return wanted
    if not (node := find(pod, str, "spec", "nodeName")):
        raise NotFoundError(unscheduled(wanted, pod))
    nodes.narrow_to(node)
    return WantedPod(find(pod, str, "metadata", "namespace"), name, pod)


def unscheduled(wanted: WantedPod, api_pod: object) -> str:
    conditions = find(api_pod, list, "status", "conditions")
    said = "".join(find(each, str, "message") for each in conditions if find(each, str, "type") == "PodScheduled")
    text = f"{wanted} is not scheduled, so no node knows it. To see which nodes would admit it, run fit"
    return f"{text}. The scheduler says: {said}" if said else text


def from_api_server(nodes: "Nodes", wanted: WantedPod) -> dict[str, Any] | None:
    """Return None if the user lacks the right to read the pod."""
    if (pods := nodes.api_pods(wanted.namespace, wanted.name)) is None:
        return None
    if len(pods) > 1:
        raise ambiguity(wanted.name, sorted(f"{find(p, str, 'metadata', 'namespace')}/{wanted.name}" for p in pods))
    if not pods:
        raise NotFoundError(f"the API server has no pod {wanted}. If it is gone, search the nodes with --all-nodes")
    return pods[0]


def not_found(error: NotFoundError) -> Exception:
    """A pod's absence is an answer, with the exit code 1, unless the state that lacks it is stale."""
    return error if error.stale else click.ClickException(str(error))
