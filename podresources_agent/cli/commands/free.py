"""podresources-agent free"""

from collections.abc import Sequence
from datetime import datetime
from functools import partial
from typing import NamedTuple

import click

from podresources_agent.cli import terminal
from podresources_agent.cli.commands.connection import client_command, utf8
from podresources_agent.cli.commands.free_filter import Wanted, blind_spots, narrowed, rank
from podresources_agent.cli.commands.times import at_option
from podresources_agent.cli.render import words
from podresources_agent.cli.render.free import amounts_of, capacities_of, doubts, free_report, free_rows, notes
from podresources_agent.cli.render.hardware import count_as_the_hardware_is
from podresources_agent.cli.render.text import Line
from podresources_agent.cli.targets.answers import Answer
from podresources_agent.cli.targets.target import Target
from podresources_agent.client import Client, UnavailableError
from podresources_agent.model.cpulist import format_cpu_list
from podresources_agent.model.quantity import parse_bytes, parse_field


class _Free(NamedTuple):
    # Each NUMA node has its place in the order, and its rows. So does the total.
    blocks: list[tuple[int, list[Line]]]
    notes: list[str]
    # These are the names of all the node's resources, shown or not.
    offered: list[str]


def _minimum(text: str) -> tuple[str, int]:
    resource, _, amount = utf8(text).rpartition("=")
    return resource, parse_field(amount, parse_bytes, "the amount")


@client_command("wide", short_help="Show what is free on each NUMA node.")
@click.option("--numa", type=click.IntRange(min=0), metavar="N", help="Show only this NUMA node.")
@click.option(
    "--resource",
    "resources",
    type=utf8,
    multiple=True,
    metavar="NAME",
    help="Show only this resource or DRA driver, such as cpu or nvidia.com/gpu. You can repeat it.",
)
@click.option(
    "--min-free",
    "minimums",
    type=_minimum,
    multiple=True,
    metavar="[NAME=]AMOUNT",
    help="Show only NUMA nodes with at least AMOUNT of the resource NAME free. NAME defaults to --resource. You can "
    "repeat it.",
)
@click.option(
    "--sort-by",
    type=click.Choice(["node", "free"]),
    help="Sort by node name, or by the free amount of the first --resource, largest first. Default: node.",
)
@at_option
def free(
    target: Target,
    numa: int | None,
    resources: Sequence[str],
    minimums: Sequence[tuple[str, int]],
    sort_by: str | None,
    at: datetime | None,
) -> None:
    """Show the free CPUs, devices and memory of each NUMA node.

    A number after <= is an upper bound, and a note says why.

    \b
    Exit codes:
      0  The answer is shown, even if nothing is free.
      2  The arguments are invalid.
      3  The agent is unreachable or cannot tell.
      4  Some nodes did not answer or are stale.

    \b
    Examples:
      podresources-agent free
      podresources-agent free --numa 1 -o wide
      podresources-agent free --at 5m
      kubectl podresources free --node gpu-17
      kubectl podresources free --resource nvidia.com/gpu --sort-by free
      kubectl podresources free --min-free nvidia.com/gpu=4 --min-free cpu=16
    """
    wanted = _wanted(numa, resources, minimums, sort_by)
    answers = target.ask(partial(_fetch, target, wanted, at), at=at)
    found = answers.values
    blocks = [(place, node, rows) for node, each in found.items() for place, rows in each.blocks]
    blocks.sort(key=lambda block: block[0])
    if target.wants_document:
        answers.show_document(only=dict.fromkeys(node for _, node, _ in blocks))
    elif blocks:
        rows = ((node, *row) for _, node, rows in blocks for row in rows)
        remarks = [note for each in found.values() for note in each.notes]
        terminal.show(free_report(rows, remarks, terminal.text_width(), wide=target.is_wide))
    else:
        terminal.note("No NUMA node has that much free." if wanted.minimums else "No resources found.")
    offered = sorted({name for each in found.values() for name in each.offered})
    for name in (name for name in wanted.resources if name not in offered):
        terminal.warn(f"no agent that answered knows the resource {name}, only {', '.join(offered)}")
    answers.exit()


def _wanted(
    numa: int | None, resources: Sequence[str], minimums: Sequence[tuple[str, int]], sort_by: str | None
) -> Wanted:
    if len(set(resources)) != 1 and not all(name for name, _ in minimums):
        raise click.UsageError("--min-free needs one --resource, or a resource's name as in nvidia.com/gpu=4")
    least = {name or resources[0]: amount for name, amount in minimums}
    shown = list(dict.fromkeys([*resources, *least]))
    if sort_by == "free" and not shown:
        raise click.UsageError("--sort-by free needs a --resource")
    return Wanted(numa, shown, least, shown[0] if sort_by == "free" else "")


def _fetch(target: Target, wanted: Wanted, at: datetime | None, client: Client) -> Answer[_Free]:
    reply = count_as_the_hardware_is(client.allocatable(at=at))
    numbers, offered = [each.id for each in reply.numa_nodes], list(amounts_of(reply.total))
    if wanted.is_by_numa_node and not numbers:
        raise UnavailableError("the NUMA nodes are unknown; run doctor for the cause")
    if wanted.numa not in (None, *numbers) and not target.is_many:
        raise click.UsageError(f"there is no NUMA node {wanted.numa}, only {format_cpu_list(numbers)}")
    warnings = [*([words.UPPER_BOUND] if reply.free_is_upper_bound else []), *blind_spots(reply, wanted)]
    reply = narrowed(reply, wanted)
    # Only the total's row depends on the policy.
    has_groups = bool(reply.memory_groups and reply.total.memory) and len(numbers) > 1
    may_span = has_groups and client.topology(at=at).topology_manager_policy != "single-numa-node"
    blocks = [
        (rank(reply, each, wanted.order), rows)
        for each in capacities_of(reply)
        if (rows := list(free_rows(each, reply, wide=target.is_wide, with_marks=target.is_many, may_span=may_span)))
    ]
    # A table of many nodes has no room for each one's notes, so only their doubts are told.
    if target.is_many or not blocks:
        return Answer(_Free(blocks, [], offered), reply, reply.stale, [*warnings, *doubts(reply)])
    return Answer(_Free(blocks, list(notes(reply, may_span=may_span)), offered), reply, reply.stale, warnings)
