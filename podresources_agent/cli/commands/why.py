"""podresources-agent why"""

from datetime import datetime
from typing import NoReturn

import click

from podresources_agent.cli import terminal
from podresources_agent.cli.commands.completion import pod_names
from podresources_agent.cli.commands.connection import client_command, utf8
from podresources_agent.cli.commands.fit import assumption_options
from podresources_agent.cli.commands.lookup import namespace_options, split_name
from podresources_agent.cli.commands.times import moment, present
from podresources_agent.cli.render.fit_documents import outcome_document
from podresources_agent.cli.render.text import separated
from podresources_agent.cli.render.why import remedy_report, why_report
from podresources_agent.cli.room.outcome import Outcome
from podresources_agent.cli.targets.answers import NO_ANSWER
from podresources_agent.cli.targets.target import Target
from podresources_agent.cli.why.asking import Assumptions, Reply, Report
from podresources_agent.cli.why.file import explain_file
from podresources_agent.cli.why.kinds import kind_and_name
from podresources_agent.cli.why.listing import explain_workload, list_recent, none_found
from podresources_agent.cli.why.pod import explain_pod, was_rejected
from podresources_agent.cli.why.remedy import remedy_now
from podresources_agent.cli.why.search import search

_RECENT = "24h"


@client_command("wide", short_help="List the pods that kubelet rejected, or explain why it did.")
@click.argument("name", type=utf8, metavar="[NAMESPACE/POD | KIND/NAME]", required=False, shell_complete=pod_names)
@namespace_options
@click.option(
    "--since",
    type=moment,
    metavar="TIME",
    help=f"Show only rejections since this time. Default: {_RECENT} for the list, and no limit for a workload.",
)
@click.option(
    "-f",
    "--filename",
    "file",
    type=click.Path(allow_dash=True, readable=False),
    metavar="FILE",
    help="Read the pod from this YAML or JSON file. Use - for standard input.",
)
@click.option(
    "--at",
    type=moment,
    metavar="TIME",
    help="With -f, the time of the rejection, to the second. Default: the time in the pod's status.",
)
@assumption_options
def why(
    target: Target,
    name: str | None,
    namespace: str,
    since: datetime | None,
    file: str | None,
    at: datetime | None,
    policy: str | None,
    scope: str | None,
) -> None:
    """Explain why kubelet rejected a pod: what it asked for, what was free at that moment, and who held the rest.

    The report ends with the fewest pods to move away so that the pod would fit now.

    Without a name, the command lists the recent rejections by workload. For a workload such as deploy/web, it counts
    the rejections and explains the latest, even if the pods have been deleted.

    The agent learns of rejections from the API server (podMetadata.enabled in the chart) or from kubelet's Pods API.
    If it has neither, pass the pod with -f. With access to the cluster, the command also reads Failed pods and Events.

    \b
    Exit codes:
      0  The cause, or the list, is shown.
      1  There is no such rejection.
      2  The arguments or the file are invalid.
      3  The answer is unknown.
      4  Some nodes did not answer or are stale.

    \b
    Examples:
      podresources-agent why
      podresources-agent why ml/train-1
      podresources-agent why deploy/web -n ml
      kubectl get pod train-1 -o yaml | podresources-agent why -f -
      podresources-agent why -f pod.yaml --at 14:05:07
      kubectl podresources why -A
      kubectl podresources why train-1 -n ml
      kubectl podresources why deploy/web -n ml
      kubectl podresources why -f pod.yaml --at 14:05:07 --node gpu-17
    """
    assumptions = Assumptions(policy=policy or "", scope=scope or "")
    if file is not None:
        _refuse_since(since)
        _conclude(target, explain_file(target, file, name, namespace, at, assumptions), assumptions)
    if at:
        raise click.UsageError("--at needs a file with -f")
    if since and since > present():
        raise click.UsageError("--since is in the future")
    if name is None:
        list_recent(target, namespace, since or moment(_RECENT))
    _conclude(target, _explain(target, name, namespace, since, assumptions), assumptions)


def _explain(target: Target, argument: str, namespace: str, since: datetime | None, assumptions: Assumptions) -> Report:
    """As in kubectl, jobs/train is a Job. It is a pod in the namespace jobs if only that pod was rejected."""
    named = kind_and_name(argument, namespace)
    if not named:
        _refuse_since(since)
        return explain_pod(target, *split_name(argument, namespace), assumptions)
    prefix = argument.partition("/")[0]
    if named.kind == "Pod":
        _refuse_since(since)
        own = target.namespace(namespace)
        may_be_namespace = named.may_be_namespace and not (own and was_rejected(target, own, named.name))
        is_namespace = may_be_namespace and was_rejected(target, prefix, named.name)
        return explain_pod(target, prefix if is_namespace else namespace, named.name, assumptions)
    found = search(target, target.namespace(namespace), str(named), since)
    if not found.records:
        if named.may_be_namespace and not since and was_rejected(target, prefix, named.name):
            return explain_pod(target, prefix, named.name, assumptions)
        none_found(target, str(named), target.namespace(namespace), found)
    return explain_workload(target, str(named), found, assumptions)


def _refuse_since(since: datetime | None) -> None:
    if since:
        raise click.UsageError("--since is for the list and for a workload, not for one pod")


def _conclude(target: Target, report: Report, assumptions: Assumptions) -> NoReturn:
    """Every explanation ends here, whether a pod, a workload or a file was named."""
    latest = report.explained[-1]
    now = remedy_now(target, latest, assumptions)
    if not target.wants_document:
        width, names_nodes = terminal.text_width(), target.names_nodes or bool(target.as_nodes())
        blocks = [why_report(e.reply, e.node * names_nodes, width, wide=target.is_wide) for e in report.explained]
        blocks += [remedy_report(now, width)] if now else []
        terminal.show(separated([report.table, *blocks] if report.table else blocks))
    else:
        documents = [{"node": each.node, **terminal.as_document(each.reply)} for each in report.explained]
        if isinstance(now, Outcome):
            documents[-1]["now"] = terminal.as_document(now.replies[""]) | outcome_document(now)
        if report.summary:
            terminal.show_document({**report.summary, "latest": documents[-1]}, target.output)
        elif report.is_by_node:
            terminal.show_document({"nodes": documents, **report.answers.missing()}, target.output)
        else:
            terminal.show_document(documents[-1], target.output)
    report.answers.exit(0 if latest.reply.finding in (Reply.EXPLAINED, Reply.LIKELY) else NO_ANSWER)
