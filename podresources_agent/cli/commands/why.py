"""podresources-agent why"""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

import click

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli import terminal
from podresources_agent.cli.commands.completion import pod_names
from podresources_agent.cli.commands.connection import client_command, utf8
from podresources_agent.cli.commands.fit import assumption_options, read_manifest
from podresources_agent.cli.commands.lookup import (
    WantedPod,
    from_api_server,
    namespace_options,
    node_uid,
    not_found,
    split_name,
    wanted_pod,
)
from podresources_agent.cli.commands.times import moment
from podresources_agent.cli.manifests.placement import other_node
from podresources_agent.cli.manifests.workload import Workload, workload_of
from podresources_agent.cli.render.text import separated
from podresources_agent.cli.render.why import why_report
from podresources_agent.cli.targets.answers import NO_ANSWER, Answer, NoAnswerError
from podresources_agent.cli.targets.target import Target, node_of
from podresources_agent.client import Client, NotFoundError
from podresources_agent.client.calls import spec_message
from podresources_agent.model.json_fields import find
from podresources_agent.sources.apiserver.rejections import encodable, rejection_of

Reply = pb.ExplainRejectionResponse

_USE_FILE = "Pass the output of 'kubectl get pod -o yaml' with -f, or the pod's manifest with -f and --at"


class _Outcome(NamedTuple):
    reply: Reply | None
    # An agent without a source of pods cannot see rejections, so one may have happened although it knows of none.
    may_have_missed: bool = False


@client_command("wide", short_help="Explain why kubelet rejected a pod.")
@click.argument("pod", type=utf8, metavar="[NAMESPACE/POD]", required=False, shell_complete=pod_names)
@namespace_options
@click.option(
    "-f",
    "--filename",
    "file",
    type=click.Path(allow_dash=True, readable=False),
    metavar="FILE",
    help="Read the pod from this YAML or JSON file. Use - for standard input.",
)
@click.option("--at", type=moment, metavar="TIME", help="With -f: the second of the rejection, if the file lacks it.")
@assumption_options
def why(
    target: Target,
    pod: str | None,
    namespace: str,
    file: str | None,
    at: datetime | None,
    policy: str | None,
    scope: str | None,
) -> None:
    """Explain why kubelet rejected a pod: what it asked for, what was free at that moment, and who held the rest.

    The agent knows of rejections from the API server or kubelet's Pods API. Without those, pass the pod with -f. In a
    cluster, the command reads the pod itself, and --all-nodes searches for one that is gone.
    The exit code is 0 if there is a cause, 1 if the agent has seen no such rejection, 2 for invalid input, and 3 if
    the cause is unknown.

    \b
    Examples:
      podresources-agent why ml/train-1
      kubectl get pod train-1 -o yaml | podresources-agent why -f -
      podresources-agent why -f pod.yaml --at 14:05:07
      kubectl podresources why train-1 -n ml
      kubectl podresources why train-1 -n ml --all-nodes
      kubectl podresources why -f pod.yaml --at 14:05:07 --node gpu-17
    """
    workload: Workload | None
    if file is not None:
        wanted, workload = _from_file(target, file, pod, namespace)
    elif pod is None:
        raise click.UsageError("give a pod's name, or a file with -f")
    elif at:
        raise click.UsageError("--at needs a file with -f")
    else:
        wanted, workload = _from_name(target, pod, namespace)
    if given := workload and _rejection(workload, wanted.namespace, wanted.name, at):
        wanted = WantedPod(given.namespace, given.name)

    def fetch(client: Client) -> Answer[_Outcome]:
        problem = workload and other_node(workload, node_of(client))
        if problem and file is not None:
            raise click.UsageError(f"{problem}: ask the agent on that node")
        try:
            # Only the pod's own node is told of its rejection. The others may have seen earlier pods of that name.
            reply = client.explain_rejection(
                wanted.namespace,
                wanted.name,
                rejection=None if problem else given,
                policy=policy or "",
                scope=scope or "",
            )
        except NotFoundError as error:
            if target.is_many:
                return Answer(_Outcome(None, may_have_missed=error.stale), warnings=[str(error)] if error.stale else [])
            text = f"{error}. {'The file shows none either: give its time with --at' if given and file else _USE_FILE}"
            raise not_found(NotFoundError(text, error.stale)) from None
        return Answer(_Outcome(reply), reply)

    answers = target.ask(fetch)
    # A controller may have tried several nodes with pods of one name. The latest comes last.
    found = [(node, each.reply) for node, each in answers.values.items() if each.reply]
    found.sort(key=lambda pair: pair[1].rejection.time.seconds)
    if target.wants_document:
        answers.show_document(only=[node for node, _ in found])
    else:
        width = terminal.text_width()
        terminal.show(separated(why_report(reply, n or target.node, width, wide=target.is_wide) for n, reply in found))
    if not found:
        terminal.note(f"No agent that answered has seen a rejection of {wanted}. {_USE_FILE}.")
        answers.exit(NO_ANSWER if any(each.may_have_missed for each in answers.values.values()) else 1)
    if given:  # The pod names its node, so it does not matter what the others may have missed.
        answers.warnings.clear()
    answers.exit(0 if found[-1][1].finding in (Reply.EXPLAINED, Reply.LIKELY) else NO_ANSWER)


def _from_name(target: Target, argument: str, namespace: str) -> tuple[WantedPod, Workload | None]:
    """In a cluster, the API server's pod has the spec and the rejection, so the agent need not have seen it."""
    try:
        wanted = wanted_pod(target, argument, namespace)
    except NotFoundError as error:
        raise not_found(error) from None
    pod: dict[str, Any] | None = wanted.api_pod
    if pod and not rejection_of(pod):
        phase = find(pod, str, "status", "phase")
        text = f"kubelet has not rejected {wanted}: its phase is {phase}"
        raise click.ClickException(f"{text}. To search for an earlier pod of that name, give --all-nodes")
    if (nodes := target.as_nodes()) and nodes.is_chosen:
        with suppress(NotFoundError, click.UsageError):
            pod = from_api_server(nodes, wanted)
    if not (pod and rejection_of(pod)):
        return wanted, None
    try:
        workload = workload_of(f"Pod/{wanted.name}", pod.get("spec"), "spec")._replace(pod=pod)
    except ValueError as error:
        raise NoAnswerError(f"the API server's pod {wanted} cannot be read: {error}") from None
    return wanted, workload if len(workload.specs) == 1 else None


def _from_file(target: Target, file: str, argument: str | None, namespace: str) -> tuple[WantedPod, Workload]:
    wanted = WantedPod(namespace, "") if argument is None else WantedPod(*split_name(argument, namespace))
    workload = _choose(read_manifest(file, trust_templates=False).workloads, wanted.namespace, wanted.name)
    if (nodes := target.as_nodes()) and nodes.is_many:
        # Any node would explain a rejection that it is told of, although only one has made it.
        if not (node := find(workload.specs[0], str, "nodeName")):
            raise click.UsageError(f"{workload.title} does not name the node that rejected it: give one --node")
        nodes.narrow_to(node)
    return wanted, workload


def _metadata(workload: Workload, key: str) -> str:
    return encodable(find(workload.pod, str, "metadata", key))


def _choose(workloads: Sequence[Workload], namespace: str, name: str) -> Workload:
    """A workload's template has no name of its own, so it can stand for any pod."""

    def is_meant(each: Workload) -> bool:
        is_named = name in ("", _metadata(each, "name"), _metadata(each, "uid")) or not _metadata(each, "name")
        return is_named and (namespace in ("", _metadata(each, "namespace")) or not _metadata(each, "namespace"))

    found = list(filter(is_meant, workloads))
    found = [each for each in found if rejection_of(each.pod)] or found
    if not found:
        raise click.UsageError(f"the file has no pod {'/'.join(filter(None, (namespace, name)))}".rstrip())
    if len(found) > 1:
        titles = ", ".join(each.title for each in found[:5])
        raise click.UsageError(
            f"the file has {len(found)} pods that could be meant, such as {titles}: name or keep one"
        )
    (workload,) = found
    if len(workload.specs) != 1 or workload.doubt:
        raise click.UsageError(f"{workload.title} does not settle what the pod asked for: pass the pod itself")
    return workload


def _rejection(workload: Workload, namespace: str, name: str, at: datetime | None) -> pb.Rejection:
    given = pb.Rejection(
        namespace=_metadata(workload, "namespace") or namespace,
        name=_metadata(workload, "name") or name or encodable(workload.title),
        uid=encodable(node_uid(workload.pod)),
        spec=spec_message(workload.specs[0]),
    )
    if status := rejection_of(workload.pod):
        given.reason, given.message = status.reason, status.message
    elif (phase := find(workload.pod, str, "status", "phase")) and not at:
        raise click.ClickException(f"the status of {workload.title} shows no rejection: its phase is {phase[:64]}")
    if (time := at.timestamp() if at else status and status.time) is not None:
        given.time.seconds = int(time)
    return given
