"""podresources-agent list, get and watch"""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli import words
from podresources_agent.cli.completion import pod_names
from podresources_agent.cli.connection import connect, socket_option, utf8
from podresources_agent.cli.describe import describe
from podresources_agent.cli.events import event_line, newsworthy
from podresources_agent.cli.lookup import find_pod, namespace_option, split_name
from podresources_agent.cli.output import (
    DOCUMENT_FORMATS,
    UNKNOWN,
    Text,
    output_option,
    show,
    show_document,
    table,
    warn_if_stale,
)
from podresources_agent.client import NotFoundError

_DEVICES_WIDTH = 24

_consistent_option = click.option(
    "--consistent", is_flag=True, help="Read kubelet first, and fail rather than answer stale."
)


def _pod_options(command: Callable[..., None]) -> Callable[..., None]:
    options = [
        namespace_option,
        click.option("-A", "--all-namespaces", is_flag=True, expose_value=False, help="The default, unlike kubectl's."),
        click.option(
            "--resource", "resource_name", type=utf8, default="", metavar="NAME", help="Only pods that hold this."
        ),
        click.option("--exclusive", "exclusive_only", is_flag=True, help="Only pods that hold something."),
        output_option("wide"),
        socket_option,
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.command("list")
@_consistent_option
@_pod_options
def list_pods(socket: Path, output: str | None, **request: Any) -> None:
    """Show what each pod holds.

    \b
    Examples:
      podresources-agent list --exclusive -o wide
      podresources-agent list --resource nvidia.com/gpu -o json
    """
    with connect(socket) as client:
        reply = client.list(**request)
    warn_if_stale(reply.stale, reply.metadata_problem)
    if output in DOCUMENT_FORMATS:
        show_document(reply, output)
    elif reply.pods:
        rows = [_row(pod, wide=output == "wide") for pod in reply.pods]
        show(table([list(rows[0]), *(list(row.values()) for row in rows)]))
    else:
        click.echo("No pods found.", err=True)


def _row(pod: pb.Pod, *, wide: bool) -> dict[str, Text]:
    row: dict[str, Text] = {
        "NAMESPACE": pod.namespace,
        "NAME": pod.name,
        "CPUS": words.cpus(pod),
        "MEMORY": words.memory(pod, brief=not wide),
        "NUMA": words.numa_nodes(pod),
    }
    if not wide:
        return row | {"DEVICES": words.abridged(words.devices(pod), _DEVICES_WIDTH)}
    return row | {
        "ALIGNMENT": words.verdict(pod.alignment),
        "QOS": pod.qos_class or UNKNOWN,
        "UID": pod.uid or UNKNOWN,
        "DEVICES": ",".join(words.devices(pod)),
    }


@click.command()
@click.argument("pod", type=utf8, metavar="NAMESPACE/POD", shell_complete=pod_names)
@namespace_option
@_consistent_option
@output_option("wide")
@socket_option
def get(pod: str, namespace: str, consistent: bool, output: str | None, socket: Path) -> None:
    """Show everything that is known about one pod.

    A UID will do too, and so will a name that only one pod has. Exits with 1 if there is no such pod.

    \b
    Examples:
      podresources-agent get ml/train-0
      podresources-agent get train-0 -n ml -o yaml
    """
    namespace, name = split_name(pod, namespace)
    with connect(socket) as client:
        listed = client.list(namespace=namespace, consistent=consistent)
        try:
            found = find_pod(listed, namespace, name)
        except NotFoundError as error:
            raise error if error.stale else click.ClickException(str(error)) from None
    warn_if_stale(listed.stale, listed.metadata_problem)
    if output in DOCUMENT_FORMATS:
        reply = pb.GetResponse(
            pod=found,
            resource_version=listed.resource_version,
            stale=listed.stale,
            metadata_problem=listed.metadata_problem,
        )
        show_document(reply, output)
    else:
        show(describe(found))


@click.command(short_help="Show the pods, then each change as it happens.")
@click.option("--since", type=click.IntRange(1, 2**63 - 1), metavar="VERSION", help="Only changes after this version.")
@_pod_options
def watch(socket: Path, output: str | None, since: int | None, **filters: Any) -> None:
    """Show the current pods, then each change as it happens.

    \b
    Examples:
      podresources-agent watch -n ml
      podresources-agent watch --since 1099511627776 -o json
    """
    with connect(socket) as client:
        if since:
            warn_if_stale(client.status().stale)  # No event may come to say so.
        events = client.watch(
            resource_version=since or 0,
            send_initial_events=since is None,
            allow_modified=True,
            allow_bookmarks=True,
            **filters,
        )
        for event in newsworthy(events):
            if output in DOCUMENT_FORMATS:
                show_document(event, output, one_of_many=True)
            elif output == "wide":
                show([[time.strftime("%H:%M:%S "), *event_line(event, wide=True)]])
            else:
                show([event_line(event)])
