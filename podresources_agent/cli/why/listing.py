"""Groups rejections by workload: all the recent ones, or those of one workload, whose latest is then explained."""

import shlex
from collections.abc import Iterable
from datetime import datetime
from typing import NoReturn

import click
from click.core import ParameterSource

from podresources_agent.cli import terminal
from podresources_agent.cli.commands.lookup import ambiguity
from podresources_agent.cli.program import AGENT, PLUGIN, is_plugin
from podresources_agent.cli.render import nodes as node_words
from podresources_agent.cli.render.gaps import clock
from podresources_agent.cli.render.why_list import Group, rejection_table
from podresources_agent.cli.render.words import count
from podresources_agent.cli.targets.answers import NO_ANSWER, NoAnswerError
from podresources_agent.cli.targets.target import Target
from podresources_agent.cli.why.asking import Assumptions, Explained, Reply, Report, explain_record
from podresources_agent.cli.why.records import Json, RejectionRecord
from podresources_agent.cli.why.search import Search, search
from podresources_agent.client import AgentError
from podresources_agent.messages.rejections import matching_workloads

# The command that the list suggests needs these options to reach the same agents.
_ROUTE_OPTIONS = ("source", "socket", "nodes", "all_nodes", "node_selector", "kubeconfig", "context", "agent_namespace")


def list_recent(target: Target, namespace: str, since: datetime) -> NoReturn:
    found = search(target, target.namespace(namespace), "", since)
    groups, start = _groups(found.records), clock(since, full=True)
    if target.wants_document:
        terminal.show_document({"since": start, **_summary(found, groups)}, target.output)
    elif groups:
        terminal.show(rejection_table(groups, wide=target.is_wide))
        terminal.note(f"These are the rejections since {start}. To explain the latest, run:")
        terminal.note(f"  {_command(groups[-1])}")
    elif found.is_blind:
        terminal.note("It is unknown whether kubelet has rejected any pod.")
    else:
        terminal.note(f"No rejection is on record since {start}. To look further back, give --since.")
    target.say_if_narrowed(namespace)
    found.answers.exit(NO_ANSWER if found.is_blind and not groups else 0)


def explain_workload(target: Target, workload: str, found: Search, assumptions: Assumptions) -> Report:
    """`found` has at least one record."""
    if len(namespaces := sorted({each.rejection.namespace for each in found.records})) > 1:
        raise ambiguity(workload, [f"{workload} -n {namespace}" for namespace in namespaces])
    _warn_of_unclaimed(workload, found)
    latest = found.records[-1]
    target.narrow_to(latest.node)
    try:
        if failure := found.answers.failures.get(latest.node):
            raise NoAnswerError(f"no answer from node {latest.node}: {failure}")
        with target.connect() as client:
            explained = explain_record(client, latest, assumptions)
    except (AgentError, NoAnswerError) as error:
        # The node may have left the cluster. The list and kubelet's message are still worth showing.
        reply = Reply(rejection=latest.rejection, finding=Reply.CANNOT_TELL, explanation=str(error).rstrip("."))
        explained = Explained(reply, latest.node)
    groups = _groups(found.records, workload)
    table = list(rejection_table(groups, wide=target.is_wide))
    return Report([explained], found.answers, table=table, summary=_summary(found, groups))


def none_found(target: Target, workload: str, namespace: str, found: Search) -> NoReturn:
    if target.wants_document:
        terminal.show_document(_summary(found, []), target.output)
    pods = f"a pod of {workload}" + (f" in the namespace {namespace}" if namespace else "")
    _warn_of_unclaimed(workload, found)
    if is_unknown := found.may_have_missed or bool(found.unclaimed):
        terminal.note(f"It is unknown whether kubelet has rejected {pods}.")
    else:
        terminal.note(f"No rejection of {pods} is on record. To list the recent ones, run why without a name.")
    found.answers.exit(NO_ANSWER if is_unknown else 1)


def _warn_of_unclaimed(workload: str, found: Search) -> None:
    if found.unclaimed:
        terminal.warn(
            f"kubelet rejected {count(len(found.unclaimed), 'pod')} that may have belonged to {workload}, such as "
            f"{found.unclaimed[-1]}. No record names the owner, so run why with the pod's name"
        )


def _groups(records: Iterable[RejectionRecord], workload: str = "") -> list[Group]:
    """The group with the latest rejection comes last. A pod counts under `workload`, or else under its outermost."""
    groups: dict[tuple[str, str, str], Group] = {}
    for node, rejection, *_ in records:
        names = matching_workloads(rejection, workload)
        key = rejection.namespace, names[-1] if names else f"Pod/{rejection.name}", rejection.reason
        groups[key] = groups.pop(key, Group(*key, []))
        groups[key].rejections.append((node, rejection))
    return list(groups.values())


def _summary(found: Search, groups: Iterable[Group]) -> Json:
    def document(group: Group) -> Json:
        rejections = [{"node": node, **terminal.as_document(rejection)} for node, rejection in group.rejections]
        return {**group._asdict(), "rejections": rejections}

    caveats = [{"message": text, "nodes": names} for text, names in node_words.alike(found.answers.warnings).items()]
    return {"groups": list(map(document, groups)), "caveats": caveats, **found.answers.missing()}


def _command(group: Group) -> str:
    context, words = click.get_current_context(), ["why", group.workload, "-n", group.namespace]
    for option in context.command.params:
        if option.name in _ROUTE_OPTIONS and context.get_parameter_source(option.name) is ParameterSource.COMMANDLINE:
            value = context.params[option.name]
            for each in value if option.multiple else [value]:
                words += [option.opts[0]] if each is True else [option.opts[0], str(each)]
    return f"{PLUGIN if is_plugin() else AGENT} {shlex.join(words)}"
