"""podresources-agent list, and watch"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli import render
from podresources_agent.cli.connection import TIMEOUT_SECONDS, connect, socket_option


def _pod_options(command: Callable[..., None]) -> Callable[..., None]:
    options = [
        click.option("-n", "--namespace", help="Only pods in this namespace."),
        click.option("--resource", "resource_name", metavar="NAME", help="Only pods that hold this resource."),
        click.option("--exclusive", "exclusive_only", is_flag=True, help="Only pods that hold something."),
        click.option("-o", "--output", type=click.Choice(["json"]), help="Print JSON instead of text."),
        socket_option,
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.command("list")
@click.option("--consistent", is_flag=True, help="Read kubelet first, and fail rather than answer stale.")
@_pod_options
def list_pods(socket: Path, output: str | None, **request: Any) -> None:
    """Show what each pod holds.

    \b
    Examples:
      podresources-agent list --exclusive
      podresources-agent list --resource nvidia.com/gpu -o json
    """
    with connect(socket) as agent:
        reply = agent.List(pb.ListRequest(**request), timeout=TIMEOUT_SECONDS)
    if reply.stale:
        click.echo("warning: kubelet is down or restarting, so this answer is stale and may lack pods", err=True)
    click.echo(render.as_json(reply, indent=2) if output else render.pod_table(reply.pods))


@click.command()
@click.option("--since", type=click.IntRange(1, 2**63 - 1), metavar="VERSION", help="Only changes after this version.")
@_pod_options
def watch(socket: Path, output: str | None, since: int | None, **filters: Any) -> None:
    """Show the current pods, then each change as it happens.

    \b
    Examples:
      podresources-agent watch -n ml
      podresources-agent watch --since 1099511627776 -o json
    """
    request = pb.WatchRequest(
        resource_version=since or 0,
        send_initial_events=since is None,
        allow_modified=True,
        allow_bookmarks=True,
        **filters,
    )
    with connect(socket) as agent:
        for event in render.newsworthy(agent.Watch(request)):
            click.echo(render.as_json(event) if output else render.event_line(event))
