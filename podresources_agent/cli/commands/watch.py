"""podresources-agent watch"""

from collections import defaultdict
from typing import TYPE_CHECKING, Any

import click

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli import terminal
from podresources_agent.cli.commands.connection import client_command
from podresources_agent.cli.commands.pods import filter_options
from podresources_agent.cli.render import nodes
from podresources_agent.cli.render.pods import Earlier, News, event_line, folded
from podresources_agent.cli.targets.answers import failure_document, warn_of_failures
from podresources_agent.cli.targets.target import Target, node_of
from podresources_agent.client import AgentError

if TYPE_CHECKING:
    from podresources_agent.cli.targets.nodes import Nodes
    from podresources_agent.cli.targets.streams import Connections


@client_command("wide", short_help="Show the pods, then each change as it happens.")
@click.option(
    "--since",
    type=click.IntRange(1, 2**63 - 1),
    metavar="VERSION",
    help="Show only changes after this resource version of one node. -o wide and -o json print each event's version.",
)
@filter_options
def watch(target: Target, since: int | None, namespace: str, **filters: Any) -> None:
    """Show the current pods, then each change as it happens.

    Each event has the time at which the agent recorded it, and a MODIFIED event has the old and new value of each
    field that changed. -o wide adds dates, UIDs and resource versions. In a pipe, each event stays on one line.

    On a socket, or with --since, the command follows one stream and exits with 3 when the stream breaks. Otherwise each
    node's stream resumes by itself, and the command says when a node drops out and when it comes back.

    \b
    Examples:
      podresources-agent watch -n ml
      podresources-agent watch --since 1099511627776 -o json
      kubectl podresources watch -A --resource nvidia.com/gpu
    """
    if since and target.is_many:
        raise click.UsageError("--since needs one --node, because each node has its own resource versions")
    target.say_if_narrowed(namespace)
    filters["namespace"] = target.namespace(namespace)
    if not since and (cluster := target.as_nodes()):
        _follow_nodes(cluster, filters)
    else:
        _follow_stream(target, since, filters)


def _follow_stream(target: Target, since: int | None, filters: dict[str, Any]) -> None:
    news, earlier = News(with_use=target.wants_document), Earlier()
    with target.connect() as client:
        if since:
            terminal.warn_if_stale(client.status().stale)  # The stream may have no event that says so.
        node = node_of(client) if target.wants_document else ""
        events = client.watch(
            resource_version=since or 0,
            send_initial_events=since is None,
            allow_modified=True,
            allow_bookmarks=True,
            **filters,
        )
        for event in filter(news.is_in, events):
            _show(target, node, event, earlier)


def _follow_nodes(target: "Nodes", filters: dict[str, Any]) -> None:
    from podresources_agent.cli.targets.streams import MergedWatch, NodeEvent, Relisting

    merged, listed = MergedWatch(target, filters), set[str]()
    news = defaultdict[str, News](lambda: News(with_use=target.wants_document))
    earlier = defaultdict[str, Earlier](Earlier)
    for item in merged:
        if isinstance(item, Relisting):
            _show_relisting(item.error)
            continue
        if not isinstance(item, NodeEvent):
            _show_connections(target, item)
            for node in item.gone:
                earlier.pop(node, None)
            continue
        node, event = item
        # A line for the end of each node's initial events would bury the pods.
        is_routine = event.initial_events_end and not (event.stale or event.metadata_problem or node in listed)
        if news[node].is_in(event) and not (is_routine and target.is_many and not target.wants_document):
            column = node.ljust(merged.longest_name) if target.is_many else ""
            _show(target, node, event, earlier[node], column, "catch-up" if node in listed else "initial")
        if event.initial_events_end:
            listed.add(node)


def _show(
    target: Target, node: str, event: pb.WatchEvent, earlier: Earlier, column: str = "", unversioned: str = "initial"
) -> None:
    if target.wants_document:
        terminal.show_document({"node": node, **terminal.as_document(event)}, target.output, one_of_many=True)
    else:
        line = event_line(event, wide=target.is_wide, node=column, earlier=earlier.swap(event), unversioned=unversioned)
        terminal.show(folded(line, terminal.text_width()))


def _show_relisting(error: AgentError | None) -> None:
    if error:
        terminal.warn(f"new nodes are not watched, because the nodes cannot be listed: {error}")
    else:
        terminal.note("New nodes are watched again.")


def _show_connections(target: Target, changed: "Connections") -> None:
    warn_of_failures(changed.lost, wide=target.is_wide)
    if changed.back:
        terminal.note(f"Watching {nodes.named(changed.back, wide=target.is_wide)} again.")
    if changed.gone:
        gone = nodes.named(changed.gone, wide=target.is_wide)
        terminal.note(f"No longer watching {gone}: deleted, or no longer matching the node selector.")
    if target.wants_document:
        documents = [failure_document(node, error) | {"connection": "LOST"} for node, error in changed.lost.items()]
        documents += [{"node": node, "connection": "BACK"} for node in changed.back]
        documents += [{"node": node, "connection": "GONE"} for node in changed.gone]
        for document in documents:
            terminal.show_document(document, target.output, one_of_many=True)
