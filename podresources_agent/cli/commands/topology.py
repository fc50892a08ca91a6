"""podresources-agent topology"""

import json
import shutil
import threading
import time
from contextlib import suppress
from datetime import datetime
from functools import partial

import click

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli import terminal
from podresources_agent.cli.commands.connection import client_command
from podresources_agent.cli.commands.times import at_option
from podresources_agent.cli.render.hardware import count_as_the_hardware_is
from podresources_agent.cli.render.marks import Marks
from podresources_agent.cli.render.picture import NodeView, draw
from podresources_agent.cli.render.text import Line, Span, paragraph, separated
from podresources_agent.cli.screen import screen
from podresources_agent.cli.targets.answers import Answer
from podresources_agent.cli.targets.target import Target, node_of
from podresources_agent.client import (
    AgentError,
    Client,
    UnavailableError,
    UnimplementedError,
)
from podresources_agent.logs import discard_logs

_FRAME_SECONDS = 0.2
_ATTEMPTS = 3


@client_command("wide", "nrt", short_help="Draw the node, with the holder of each core and device.")
@click.option("-w", "--watch", is_flag=True, help="Redraw the picture after each change.")
@at_option
def topology(target: Target, watch: bool, at: datetime | None) -> None:
    """Draw each NUMA node, and mark each core and device with the pod that holds it.

    With -o wide, the picture numbers CPUs and names devices even on a large node, and draws the PCIe tree. With
    -o nrt, the command prints the NodeResourceTopology object.

    \b
    Exit codes:
      0  The answer is shown.
      2  The arguments are invalid.
      3  The agent is unreachable or cannot tell.
      4  Some nodes did not answer or are stale.

    \b
    Examples:
      podresources-agent topology --watch
      podresources-agent topology -o nrt | kubectl apply -f -
      kubectl podresources topology --node gpu-17
      kubectl podresources topology --node gpu-17 --watch
    """
    output, nodes = target.output, target.as_nodes()
    if nodes and (not nodes.is_chosen or (watch and nodes.is_many)):
        raise click.UsageError("give the node to draw with --node")
    if watch and output not in (None, "wide"):
        raise click.UsageError(f"--watch redraws the picture, and cannot be used with -o {output}")
    if at and (watch or output == "nrt"):
        raise click.UsageError("--at cannot be used with --watch or -o nrt")
    if watch:
        with target.connect() as client:
            _keep_live(client, wide=target.is_wide)
    elif output == "nrt":
        objects = target.ask(lambda client: Answer(client.node_resource_topology().json))
        for text in objects.values.values():
            terminal.show_document(json.loads(text), "yaml", one_of_many=target.is_many)
        objects.exit()
    else:
        answers = target.ask(partial(_fetch, target, at), at=None if target.wants_document else at)
        if target.wants_document:
            answers.show_document()
        else:
            terminal.show(separated(answers.values.values()))
        answers.exit()


def _fetch(target: Target, at: datetime | None, client: Client) -> Answer[list[Line]]:
    if target.wants_document:
        reply = client.topology(at=at)
        return Answer([], reply, reply.stale)
    view = _look(client, at, wide=target.is_wide)
    # The picture says itself that it is stale, but a partial answer must name its node too.
    stale = target.is_many and view.listed.stale
    return Answer(draw(view, Marks(), terminal.columns(), wide=target.is_wide), stale=stale)


def _look(client: Client, at: datetime | None = None, *, wide: bool) -> NodeView:
    """Fetch replies of the same resource version, unless the node changes too quickly for that."""
    name = node_of(client)
    for _ in range(_ATTEMPTS):
        layout, available = client.topology(at=at), None
        with suppress(UnavailableError):  # The holders are worth showing even if what is free is unknown.
            available = count_as_the_hardware_is(client.allocatable(at=at))
        pcie = _pcie(client, at) if wide else ""
        listed = client.list(at=at)
        if listed.resource_version == layout.resource_version:
            break
    return NodeView(name, layout, available, listed, pcie)


def _pcie(client: Client, at: datetime | None) -> pb.GetPcieResponse | str:
    if at:
        return "the history does not record PCIe, so leave out --at"
    try:
        return client.pcie(tree=True)
    except UnimplementedError:
        return "the agent is of an older release"
    except AgentError as error:
        return str(error)


def _keep_live(client: Client, *, wide: bool) -> None:
    view, marks, changed = _look(client, wide=wide), Marks(), threading.Event()
    threading.Thread(target=_signal_changes, args=[client, changed], daemon=True).start()
    trouble: list[Line] = []
    with screen() as display:
        shown = None
        while True:
            if (frame := (view, trouble, shutil.get_terminal_size())) != shown:
                shown = frame
                display([*trouble, *draw(view, marks, terminal.columns(), wide=wide)])
            time.sleep(_FRAME_SECONDS)
            if changed.is_set() or trouble:
                changed.clear()
                try:
                    view, trouble = _look(client, wide=wide), []
                except AgentError as error:
                    trouble = paragraph([Span("STALE", "red"), " "], str(error), terminal.columns())


def _signal_changes(client: Client, changed: threading.Event) -> None:
    discard_logs()  # The picture says when the daemon is unreachable.
    with suppress(AgentError):
        for _ in client.informer(allow_modified=True, allow_bookmarks=True):
            changed.set()
