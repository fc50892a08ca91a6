"""podresources-agent usage"""

import sys
from datetime import datetime
from math import inf
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource
from google.protobuf.timestamp_pb2 import Timestamp

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli import terminal
from podresources_agent.cli.billing.bill import FIELDS, Bill, Question
from podresources_agent.cli.billing.coverage import Age, coverage, seconds
from podresources_agent.cli.commands.connection import client_command, utf8
from podresources_agent.cli.commands.lookup import namespace_options
from podresources_agent.cli.commands.times import check_period, moment, present
from podresources_agent.cli.render import usage as render
from podresources_agent.cli.targets.answers import PARTIAL, Answer, Answers, Document
from podresources_agent.cli.targets.target import Target, node_of
from podresources_agent.client import Client
from podresources_agent.client.calls import RelativeTime
from podresources_agent.model.labels import label_name, parse_selector

if TYPE_CHECKING:
    from yarl import URL

# Each value is a node's name and its reply.
_Answers = Answers[tuple[str, pb.GetUsageResponse]]
_GROUPINGS = [name for name in FIELDS if name != "label"]


def _grouping(text: str) -> str:
    if text.startswith("label:"):
        label_name(text.removeprefix("label:"))
    elif text not in _GROUPINGS:
        raise ValueError(f"expected {', '.join(_GROUPINGS)} or label:NAME, got {text!r}")
    return text


def _selector(text: str) -> str:
    parse_selector(text)
    return text.strip()


def _url(text: str) -> "URL":
    from podresources_agent.cli.billing.prometheus_api import parse_url  # A command on a socket starts sooner.

    return parse_url(text)


@client_command("wide", "csv", short_help="Show for how long pods held exclusive CPUs and devices.")
@click.option(
    "--since",
    type=moment,
    metavar="TIME",
    help="Count from this time: RFC 3339, a date, a time of day, yesterday, or a duration ago such as 7d. "
    "Default: the start of the history.",
)
@click.option(
    "--until", type=moment, metavar="TIME", help="Count up to this time. A date means its start. Default: now."
)
@click.option(
    "--by",
    type=_grouping,
    metavar="GROUPING",
    shell_complete=lambda _context, _option, typed: [by for by in (*_GROUPINGS, "label:") if by.startswith(typed)],
    help="Add up by pod, namespace, owner, workload, node or label:NAME. Default: pod, or namespace with --prometheus.",
)
@namespace_options
@click.option(
    "-l", "--selector", type=_selector, default="", metavar="SELECTOR", help="Count only pods with these labels."
)
@click.option("--resource", type=utf8, default="", metavar="NAME", help="Count only this resource, such as cpu.")
@click.option(
    "--prometheus",
    type=_url,
    metavar="URL",
    help="Read the agents' counters from this Prometheus, so that nodes which have been removed are counted too.",
)
def usage(
    target: Target,
    since: datetime | None,
    until: datetime | None,
    by: str | None,
    namespace: str,
    selector: str,
    resource: str,
    prometheus: "URL | None",
) -> None:
    """Show for how long pods held exclusive CPUs and devices. Two GPUs held for 10 seconds count as 20 seconds.

    If part of the period is not on record, the output is marked PARTIAL. An outage of up to ten minutes only causes a
    warning on standard error.

    \b
    Exit codes:
      0  The whole period is on record, apart from short outages.
      2  The arguments are invalid.
      3  The agent or Prometheus is unreachable or cannot tell.
      4  Part of the period, or a node, is missing: the totals may be too low.

    \b
    Examples:
      podresources-agent usage --since 24h
      podresources-agent usage --since 2026-03-01 --until 2026-04-01 --by namespace -o csv
      podresources-agent usage --prometheus http://localhost:9090 --since 1w --by node
      kubectl podresources usage -n ml --since yesterday --until today --by workload
      kubectl podresources usage -A --since 1w -l team=vision
      kubectl podresources usage -A --prometheus http://localhost:9090 --since 30d --by label:team -o csv
    """
    check_period(since, until)
    kind, _, label = (by or ("namespace" if prometheus else "pod")).partition(":")
    question = Question(kind, label, target.namespace(namespace), resource, selector)
    if not until and (prometheus or target.is_many):
        # Otherwise each node would count up to the moment at which it is asked.
        until = max(RelativeTime.of(present()), since or present())
    if prometheus:
        bill, answers = _ask_prometheus(prometheus, target, question, since, until)
    else:
        bill, answers = _ask_agents(target, question, since, until)
    _show(bill, answers, target)
    if kind in ("owner", "workload") and bill.rows and not any(getattr(row, kind) for _, row in bill.rows):
        terminal.warn(
            f"no pod has a known {kind}; to record it from now on, set podMetadata.enabled in the chart, or the "
            "agent's --pod-metadata"
        )
    target.say_if_narrowed(namespace)
    _warn(bill, answers, target)
    sys.exit(PARTIAL if bill.is_partial else 0)


def _ask_agents(
    target: Target, question: Question, since: datetime | None, until: datetime | None
) -> tuple[Bill, _Answers]:
    if question.by == "node" and not target.is_many:
        raise click.UsageError("--by node needs several nodes: give --all-nodes, --node-selector or --prometheus")
    by = {"node": "namespace", "label": f"label:{question.label}"}.get(question.by, question.by)

    def fetch(client: Client) -> Answer[tuple[str, pb.GetUsageResponse]]:
        reply = client.usage(
            since=since,
            until=until,
            by=by,
            namespace=question.namespace,
            resource_name=question.resource,
            label_selector=question.selector,
        )
        # On one node, the warning of the gap says all that there is to say of a stale answer.
        return Answer((node_of(client), reply), stale=reply.stale and target.is_many)

    ages = _ages(target)
    answers = target.ask(fetch)
    replies = dict(answers.values.values())
    start = min((reply.since for reply in replies.values()), key=Timestamp.ToNanoseconds)
    end = max((reply.until for reply in replies.values()), key=Timestamp.ToNanoseconds)
    earliest = None if since else start
    coverages = {node: coverage(reply, ages.get(node, Age()), earliest) for node, reply in replies.items()}
    silent = {node for node in answers.failures if ages.get(node, Age()).node_created < seconds(end)}
    lacking = silent | answers.stale | set(target.warn_if_after_end(until))
    return Bill(question, start, end, replies, coverages, target.is_many, lacking), answers


def _ages(target: Target) -> dict[str, Age]:
    nodes = target.as_nodes()
    return {
        agent.node: Age(
            agent.node_created.timestamp() if agent.node_created else -inf,
            agent.running_since.timestamp() if agent.running_since else inf,
        )
        for agent in (nodes.fix_agents() if nodes else ())
    }


def _ask_prometheus(
    url: "URL", target: Target, question: Question, since: datetime | None, until: datetime | None
) -> tuple[Bill, _Answers]:
    from podresources_agent.cli.billing.prometheus import read_bill

    source = click.get_current_context().get_parameter_source
    if question.by in ("pod", "owner", "workload"):
        raise click.UsageError(
            f"the counters in Prometheus do not name the {question.by}: "
            "give --by namespace, node or label:NAME, or leave out --prometheus to ask the agents"
        )
    if source("node_selector") is ParameterSource.COMMANDLINE:
        raise click.UsageError("the counters in Prometheus lack the nodes' labels: name the nodes with --node")
    if source("socket") is ParameterSource.COMMANDLINE:
        raise click.UsageError("--socket asks this node's daemon, so it cannot be used with --prometheus")
    if not (since and until):
        raise click.UsageError("--prometheus needs the start of the period, such as --since 30d")
    nodes = target.as_nodes()
    bill, warnings = read_bill(url, question, since, until, nodes.names if nodes else ())
    for warning in warnings:
        terminal.warn(f"Prometheus may have left out samples: {warning}")
    return bill, _Answers(target.output, is_many=True)


def _show(bill: Bill, answers: _Answers, target: Target) -> None:
    if target.output == "csv":
        click.echo(render.usage_csv(bill), nl=False)
        terminal.note(render.heading(bill, wide=False))
    elif not target.wants_document:
        terminal.show(render.usage_report(bill, terminal.text_width(), wide=target.is_wide))
    elif bill.is_many:
        documents = (_node_document(bill, node) for node in bill.replies)
        terminal.show_long_document("nodes", documents, answers.missing() | _summary(bill), target.output)
    else:
        terminal.show_document(_node_document(bill, *bill.replies), target.output)


def _node_document(bill: Bill, node: str) -> Document:
    return {
        "node": node,
        **terminal.as_document(bill.replies[node]),
        "partial": bill.coverages[node].is_partial or node in bill.lacking,
        "outage_seconds": bill.coverages[node].outage_seconds,
    }


def _summary(bill: Bill) -> Document:
    return {
        "partial": bill.is_partial,
        "partial_nodes": bill.partial_nodes,
        "since": bill.since.ToJsonString(),
        "until": bill.until.ToJsonString(),
        "gaps": list(map(terminal.as_document, bill.overall.gaps)),
        "rows": [({"node": node} if node else {}) | terminal.as_document(row) for node, row in bill.rows],
    }


def _warn(bill: Bill, answers: _Answers, target: Target) -> None:
    warnings = render.node_warnings(bill, wide=target.is_wide)
    if bill.is_many:
        answers.warnings = dict(warnings)
        answers.warn()
    else:
        for line in warnings.popitem()[1]:
            terminal.warn(line)
    for line in render.overall_warnings(bill, wide=target.is_wide):
        terminal.warn(line)
    if bill.is_partial and (target.wants_document or target.output == "csv"):
        terminal.warn(render.shortfall(bill, wide=False))
