"""podresources-agent who"""

import shlex
from datetime import datetime
from functools import partial

import click
from click.core import ParameterSource

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli import terminal
from podresources_agent.cli.commands.by_id import keys_in
from podresources_agent.cli.commands.completion import device_ids
from podresources_agent.cli.commands.connection import client_command, utf8
from podresources_agent.cli.commands.times import at_option, check_period, moment
from podresources_agent.cli.program import AGENT, PLUGIN, is_plugin
from podresources_agent.cli.render.gaps import gap_warnings
from podresources_agent.cli.render.who import Holders, When, unhealthy_holdings, who_report
from podresources_agent.cli.targets.answers import NO_ANSWER, PARTIAL, Answer
from podresources_agent.cli.targets.target import Socket, Target
from podresources_agent.client import Client

Reply = pb.GetHoldersResponse


@client_command("wide", short_help="Show who holds a device or a CPU, or who held it.")
@click.argument("thing", type=utf8, shell_complete=device_ids)
@at_option
@click.option("--since", type=moment, metavar="TIME", help="Show everyone who has held it since this time.")
@click.option("--until", type=moment, metavar="TIME", help="Show everyone who held it up to this time.")
def who(target: Target, thing: str, at: datetime | None, since: datetime | None, until: datetime | None) -> None:
    """Show who holds a device or a CPU, or who held it, with the start and end times.

    THING is any name of a device: its ID, UUID, PCI address or device node, or an Xid message from the kernel's log.
    It can also be the name of a DRA device or claim, or CPUs. The exit code is 3 if the answer is unknown, because the
    agent has no record of that time, or because a pod has hardware that might be part of the device.

    To find the pod of a container ID, a cgroup or a PID, use get.

    For a GPU, an agent with the chart's hostPID also names the containers that can reach it now without holding it.

    \b
    Examples:
      podresources-agent who GPU-3
      podresources-agent who cpu:4-7 --at 14:05
      podresources-agent who 0000:41:00.0 --at '5m ago'
      podresources-agent who GPU-3 --since 24h
      podresources-agent who PCI:0000:41:00
      kubectl podresources who GPU-5f1c0a3e-7b1d-4c2e-9a6f-0d8e3b7c1a42 --at 10m
      kubectl podresources who cpu:4-7 --node gpu-17 --since 24h
    """
    if at and (since or until):
        raise click.UsageError("give either --at, or --since and --until")
    check_period(since, until)
    when = When(at, since, until)
    pointer = _pointer_to_get(target, thing)
    answers = target.ask(partial(_fetch, target, thing, when, is_id=bool(pointer)))
    target.warn_if_after_end(until)
    # Once some node has the thing, the nodes that have never seen it have nothing to add but their caveats, which say
    # that they may have it under another name. Only a UUID cannot be on a second node.
    found = {node: each for node, each in answers.values.items() if each.reply.thing_is_known}
    if found:
        others = {} if thing.startswith(("GPU-", "MIG-")) else answers.values
        caveats = {node: [each.reply.caveat] for node, each in others.items() if each.reply.caveat}
        answers.warnings = caveats | {node: answers.warnings.get(node, ()) for node in found}
    elif pointer and target.wants_document:
        terminal.warn(" ".join(pointer.split()))
    elif pointer:
        terminal.show([line] for line in (f"Unknown name: no device or CPU is called {thing}.", *pointer.splitlines()))
        answers.exit(0 if all(each.reply.answer == Reply.NOBODY for each in answers.values.values()) else NO_ANSWER)
    elif target.is_many and target.wants_document:
        terminal.warn(f"no agent that answered knows of a device or CPU {thing!r}: check the spelling")
    found = found or answers.values
    unsure = [each.reply.answer not in (Reply.HELD, Reply.NOBODY) for each in found.values()]
    is_held = any(each.reply.answer == Reply.HELD for each in found.values())
    if target.wants_document:
        answers.show_document(partial=answers.is_partial or (is_held and any(unsure)))
    else:
        terminal.show(who_report(found, thing, when, terminal.text_width(), wide=target.is_wide))
    answers.exit(0 if not any(unsure) else PARTIAL if is_held else NO_ANSWER)


def _pointer_to_get(target: Target, thing: str) -> str:
    """Return the command to run if the thing looks like a container ID, a cgroup or a PID, and otherwise nothing."""
    if keys_in(thing):
        kind = "cgroup's path" if "/" in thing.replace("://", "") else "container ID"
        return f"It looks like a {kind}. To find its pod, run:\n  {_get_command(thing)}"
    if not (thing.isascii() and thing.isdigit()):
        return ""
    if isinstance(target, Socket):
        by_pid = f"run: {_get_command('--pid', thing)}"
    else:
        by_pid = f"run this on its node: {AGENT} get --pid {thing}"
    node = ["--node", "NODE"] if target.is_many else []
    return f"If it is a PID, {by_pid}\nIf it is a cgroup ID, run: {_get_command('--cgroup-id', thing, *node)}"


def _get_command(*arguments: str) -> str:
    """Return a command line for get that asks the same agents as this command, or else the --node in `arguments`."""
    context, line = click.get_current_context(), ["get", *arguments]
    dropped = ["thing", "at", "since", "until", "output"]
    dropped += ["nodes", "all_nodes", "node_selector"] if "--node" in arguments else []
    for option in context.command.params:
        name = str(option.name)
        if name not in dropped and context.get_parameter_source(name) is ParameterSource.COMMANDLINE:
            values = value if isinstance(value := context.params[name], tuple) else [value]
            line += (option.opts[-1] + ("" if each is True else f"={each}") for each in values)
    return f"{PLUGIN if is_plugin() else AGENT} {shlex.join(line)}"


def _fetch(target: Target, thing: str, when: When, client: Client, *, is_id: bool) -> Answer[Holders]:
    reply = client.holders(thing, at=when.at, since=when.since, until=when.until)
    # Only the pods have the health of DRA devices, and only as it is now.
    pods = client.list().pods if not any(when) and any(holding.claim for holding in reply.holdings) else ()
    gaps = reply.gaps if when.since or when.until else ()
    warnings = list(gap_warnings(gaps, briefly=target.is_many and not target.is_wide))
    warnings += [reply.caveat] if reply.caveat else []
    is_doubtful = reply.answer == reply.UNKNOWN_HARDWARE
    if not (reply.thing_is_known or target.is_many or is_doubtful or is_id) and (
        target.wants_document or reply.answer != reply.NOBODY
    ):
        warnings.append(f"the agent knows of no device or CPU {thing!r} on this node: check the spelling")
    return Answer(Holders(reply, unhealthy_holdings(reply, pods)), reply, reply.stale and not any(when), warnings)
