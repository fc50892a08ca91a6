"""podresources-agent list and get"""

from collections.abc import Callable
from typing import Any

import click

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli import terminal
from podresources_agent.cli.commands import by_id
from podresources_agent.cli.commands.completion import pod_names
from podresources_agent.cli.commands.connection import client_command, utf8
from podresources_agent.cli.commands.lookup import (
    WantedPod,
    ambiguity,
    is_uid,
    namespace_options,
    not_found,
    wanted_pod,
)
from podresources_agent.cli.commands.times import at_option
from podresources_agent.cli.render import words
from podresources_agent.cli.render.pods import pod_row, pod_table
from podresources_agent.cli.render.text import Line, separated
from podresources_agent.cli.targets.answers import Answer, Answers
from podresources_agent.cli.targets.target import Target
from podresources_agent.client import Client, NotFoundError
from podresources_agent.settings.values import positive_integer

_RESOURCE_HELP = "Show only pods that hold this resource, such as nvidia.com/gpu."
_consistent_option = click.option(
    "--consistent", is_flag=True, help="Read kubelet first, and fail if the answer would be stale."
)


def _cgroup_id(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) < 2**64):
        raise ValueError(f"expected a cgroup ID, which is a positive number of at most 64 bits, got {text!r}")
    return int(text)


def filter_options(command: Callable[..., None]) -> Callable[..., None]:
    resource = click.option("--resource", "resource_name", type=utf8, default="", metavar="NAME", help=_RESOURCE_HELP)
    exclusive = click.option("--exclusive", "exclusive_only", is_flag=True, help="Show only pods that hold a resource.")
    return namespace_options(resource(exclusive(command)))


@client_command("wide", name="list")
@_consistent_option
@at_option
@filter_options
def list_pods(target: Target, namespace: str, **request: Any) -> None:
    """Show the CPUs, devices and memory that each pod holds.

    \b
    Examples:
      podresources-agent list --exclusive -o wide
      podresources-agent list --resource nvidia.com/gpu -o json
      podresources-agent list --at 14:05
      kubectl podresources list -n ml
      kubectl podresources list -A --resource nvidia.com/gpu --node-selector pool=training
      kubectl podresources list -A --node gpu-17 --at 14:05
    """
    request["namespace"] = target.namespace(namespace)

    def fetch(client: Client) -> Answer[list[Line]]:
        reply = client.list(**request)
        pods = [] if target.wants_document else _with_losers(client, list(reply.pods), request)
        rows = [pod_row(pod, wide=target.is_wide) for pod in pods]
        return Answer(rows, reply, reply.stale, words.stale_metadata(reply.metadata_problem))

    answers = target.ask(fetch, at=request["at"])
    if target.wants_document:
        answers.show_document()
    elif any(answers.values.values()):
        terminal.show(pod_table(answers.values, wide=target.is_wide))
    else:
        terminal.note("No pods found.")
        target.say_if_narrowed(namespace)
    answers.exit()


def _with_losers(client: Client, pods: list[pb.Pod], request: dict[str, Any]) -> list[pb.Pod]:
    """The daemon filters by assignment, which leaves out what a pod has lost in a conflict."""
    if not ((resource := request["resource_name"]) or request["exclusive_only"]):
        return pods
    unfiltered = client.list(namespace=request["namespace"], at=request["at"]).pods
    others = (pod for pod in unfiltered if _has_lost(pod, resource))
    return [pod for _, pod in sorted({(pod.namespace, pod.name): pod for pod in (*others, *pods)}.items())]


def _has_lost(pod: pb.Pod, resource: str) -> bool:
    lost = {device.resource_name for device in pod.conflict.devices} | ({"cpu"} if pod.conflict.cpu_ids else set())
    return resource in lost if resource else bool(lost)


@client_command("wide")
@click.argument("pod", type=utf8, metavar="[NAMESPACE/POD]", required=False, shell_complete=pod_names)
@click.option(
    "--container-id", type=utf8, metavar="ID", help="Find the pod of this container. The ID may be cut short."
)
@click.option("--cgroup-id", type=_cgroup_id, metavar="ID", help="Find the pod of this cgroup, as eBPF names it.")
@click.option("--pid", type=positive_integer, metavar="PID", help="Find the pod of this process.")
@namespace_options
@_consistent_option
def get(target: Target, pod: str | None, namespace: str, consistent: bool, **ids: object) -> None:
    """Show everything that is known about one pod.

    In place of NAMESPACE/POD, you can give the pod's name or UID, the ID of one of its containers, or a cgroup's path.
    An ID is also found for five minutes after its container has ended. The exit code is 1 if there is no such pod.

    A PID is looked up in this command's own /proc. Under kubectl exec, that has only the PIDs of the agent's container,
    unless the chart's hostPID is on. Cgroup IDs need cgroup v2, and each node has its own.

    \b
    Examples:
      podresources-agent get ml/train-0
      podresources-agent get train-0 -n ml -o yaml
      podresources-agent get --pid 48213
      podresources-agent get --cgroup-id 10482
      kubectl podresources get train-0 -n ml
      kubectl podresources get 6e78cff5-befb-451e-bc11-eeae4cdaaa9d -o yaml
      kubectl podresources get --container-id 3f9c2a71b04de
      kubectl podresources get --cgroup-id 10482 --node gpu-17
    """
    keys = [{field: value} for field, value in ids.items() if value is not None]
    if len(keys) + (pod is not None) != 1:
        raise click.UsageError("give exactly one of NAMESPACE/POD, --container-id, --cgroup-id and --pid")
    try:
        answers, wanted = _find(target, pod, keys or by_id.keys_in(pod or ""), namespace, consistent)
    except NotFoundError as error:
        raise not_found(error) from None
    found = [(node, reply) for node, replies in answers.values.items() for reply in replies]
    if len(names := sorted({words.name(reply.pod) for _, reply in found})) > 1:
        raise ambiguity(pod or "", names)
    if target.wants_document:
        answers.show_document(only=[node for node, _ in found])
    else:
        from podresources_agent.cli.render.describe import describe_reply  # `list` starts sooner without it.

        width = terminal.text_width()
        terminal.show(separated(describe_reply(each, node or target.node, width) for node, each in found))
    if not found:
        terminal.note(f"No agent that answered has a pod {wanted}.")
    answers.exit(0 if found else 1)


def _find(
    target: Target, pod: str | None, keys: list[by_id.Key], namespace: str, consistent: bool
) -> tuple[Answers[list[pb.GetResponse]], str]:
    """Return the answers, and the words for the pod that was wanted."""
    if pod and not keys and pod.startswith("/") and pod.count("/") > 1:
        raise NotFoundError(f"the cgroup path {pod} names no pod and no container")
    # An argument of hexadecimal digits can also be a pod's name, or a static pod's UID.
    if pod is not None and (not keys or pod.isalnum()):
        try:
            answers = _search(target, wanted := wanted_pod(target, pod, namespace), consistent)
            if not keys or any(answers.values.values()):
                return answers, str(wanted)
        except NotFoundError:
            if not keys or is_uid(pod):
                raise
    return by_id.search(target, keys, namespace, consistent), "with that ID"


def _search(target: Target, wanted: WantedPod, consistent: bool) -> Answers[list[pb.GetResponse]]:
    def fetch(client: Client) -> Answer[list[pb.GetResponse]]:
        listed = client.list(namespace=wanted.namespace, consistent=consistent)
        version, stale, problem = listed.resource_version, listed.stale, listed.metadata_problem
        replies = [
            pb.GetResponse(pod=pod, resource_version=version, stale=stale, metadata_problem=problem)
            for pod in wanted.among(listed, target)
        ]
        return Answer(replies, replies[0], stale, words.stale_metadata(problem)) if replies else Answer([], stale=stale)

    return target.ask(fetch)
