"""podresources-agent fit"""

from collections.abc import Callable, Sequence
from datetime import datetime
from itertools import chain, starmap
from typing import NamedTuple

import click

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli import terminal
from podresources_agent.cli.commands.completion import namespaces, pod_names
from podresources_agent.cli.commands.connection import client_command, utf8
from podresources_agent.cli.commands.lookup import WantedPod, split_name
from podresources_agent.cli.commands.times import at_option
from podresources_agent.cli.manifests.placement import warnings
from podresources_agent.cli.manifests.reader import MAX_BYTES, Contents, find_workloads
from podresources_agent.cli.manifests.replicas import MAX_REPLICAS
from podresources_agent.cli.render import words
from podresources_agent.cli.render.fit import fit_report, skipped_objects
from podresources_agent.cli.render.fit_documents import outcome_document, together_document
from podresources_agent.cli.render.fit_nodes import fit_nodes_report
from podresources_agent.cli.room.asking import Premises
from podresources_agent.cli.room.outcome import Outcome, Together
from podresources_agent.cli.room.survey import RoomSurvey, cluster_view
from podresources_agent.cli.targets.answers import NO_ANSWER, Answer, Answers, Document, NoAnswerError, warn_of_failures
from podresources_agent.cli.targets.target import Target, node_of
from podresources_agent.client import Client, NotFoundError
from podresources_agent.model.policies import TOPOLOGY_POLICIES, TOPOLOGY_SCOPES

Reply = pb.FitResponse


class _NodeAnswer(NamedTuple):
    node: str
    # These two have an entry for each workload.
    replies: list[Reply]
    warnings: list[list[str]]


def assumption_options(command: Callable[..., None]) -> Callable[..., None]:
    policy = click.option("--policy", type=click.Choice(TOPOLOGY_POLICIES), help="Assume this Topology Manager policy.")
    scope = click.option("--scope", type=click.Choice(TOPOLOGY_SCOPES), help="Assume this Topology Manager scope.")
    return policy(scope(command))


@client_command("wide", short_help="Tell how many replicas of a pod have room, and what to move.")
@click.option(
    "-f",
    "--filename",
    "files",
    type=click.Path(allow_dash=True, readable=False),
    required=True,
    multiple=True,
    metavar="FILE",
    help="Read pods or workloads from this YAML or JSON file. Use - for standard input.",
)
@click.option(
    "--replicas",
    type=click.IntRange(1, MAX_REPLICAS),
    metavar="N",
    help="Look for room for N replicas. Default: the number in the manifest.",
)
@click.option("--make-room", is_flag=True, help="Name the fewest pods to move away to make room. Nothing is evicted.")
@click.option(
    "--without",
    type=utf8,
    multiple=True,
    metavar="[NAMESPACE/]POD",
    shell_complete=pod_names,
    help="Answer as if this pod had been deleted. You can repeat it.",
)
@click.option(
    "-n",
    "--namespace",
    type=utf8,
    default="",
    metavar="NAME",
    shell_complete=namespaces,
    help="Use this namespace where the manifest or --without gives none.",
)
@assumption_options
@at_option
@click.option(
    "--trust-templates",
    is_flag=True,
    help="Assume that a custom resource's operator creates pods exactly as its template says.",
)
def fit(
    target: Target,
    files: Sequence[str],
    replicas: int | None,
    make_room: bool,
    without: Sequence[str],
    namespace: str,
    policy: str | None,
    scope: str | None,
    at: datetime | None,
    trust_templates: bool,
) -> None:
    """Tell how many replicas of a pod kubelet would admit now, why no more fit, and which pods to move.

    If the files have several workloads, each is tried alone, and then all are tried together. Nothing in the cluster
    is changed.

    \b
    Exit codes:
      0  All replicas fit. On one node: one more of each workload fits.
      1  There is too little room.
      2  The arguments or the manifests are invalid.
      3  The result is unknown.
      4  Some nodes did not answer or are stale.

    \b
    Examples:
      podresources-agent fit -f pod.yaml
      podresources-agent fit -f trainer.yaml --replicas 10 --without video/encoder
      kubectl podresources fit -f trainer.yaml --make-room
      kubectl podresources fit -f job.yaml --node-selector pool=training
      kubectl get deployment trainer -o yaml | kubectl podresources fit -f - --node gpu-17
    """
    if at and (make_room or without):
        raise click.UsageError("--make-room and --without are about the present, so they cannot be used with --at")
    workloads, skipped = _read(files, trust_templates)
    view = None if at else cluster_view(target)
    home = namespace or (view.namespace if view else "default")
    workloads = [
        each._replace(namespace=each.namespace or home, replicas=replicas or each.replicas) for each in workloads
    ]
    gone = [_full_name(target, each, namespace or (view.namespace if view else "")) for each in without]
    survey = RoomSurvey(target, workloads, Premises(policy or "", scope or "", at, gone, view), make_room=make_room)

    def fetch(client: Client) -> Answer[_NodeAnswer]:
        replies, node = survey.replies(client), node_of(client)
        doubts = [list(warnings(workload, "" if target.is_many else node)) for workload in workloads]
        # A verdict says itself if its node is stale, but a partial answer must name that node too.
        may_be_stale = target.is_many and not at and any(each.verdict == Reply.CANNOT_TELL for each in replies)
        stale = may_be_stale and client.status().stale
        return Answer(_NodeAnswer(node, replies, doubts), None, stale, [] if target.is_many else list(chain(*doubts)))

    answers = target.ask(fetch, at=at)
    found = answers.values
    seen = {name for each in found.values() for reply in each.replies for name in reply.without}
    if (unseen := [name for name in gone if name not in seen]) and any(each.specs for each in workloads):
        verdicts = {reply.verdict for each in found.values() for reply in each.replies}
        if answers.is_partial or verdicts == {Reply.CANNOT_TELL}:
            warn_of_failures(answers.failures, wide=target.is_wide)
            raise NoAnswerError(f"--without: the pod {unseen[0]} is on no node that could answer")
        raise click.UsageError(
            f"--without: {'no node has' if target.is_many else 'this node does not have'} the pod {unseen[0]}"
        )
    outcomes, together = survey.findings({node: each.replies for node, each in found.items()})
    if target.wants_document:
        _show_documents(answers, outcomes, together, skipped, target)
    elif target.is_many:
        terminal.show(fit_nodes_report(outcomes, together, skipped, terminal.text_width(), wide=target.is_wide))
    else:
        terminal.show(fit_report(outcomes, together, skipped, terminal.text_width()))
    for doubt in (doubt for workload in workloads if target.is_many for doubt in warnings(workload, "")):
        terminal.warn(doubt)
    answers.exit(_exit_code(outcomes, together, is_many=target.is_many))


def _exit_code(outcomes: Sequence[Outcome], together: Together | None, *, is_many: bool) -> int:
    """One node need not hold all replicas, nor all workloads."""
    counts = [each.count if is_many else each.count._replace(needed=min(1, each.count.needed)) for each in outcomes]
    counts += [count for _, count in together.counts] if together and is_many else []
    if any(each.is_too_few for each in counts):
        return 1
    is_known = all(each.is_enough for each in counts) and not (is_many and together and together.doubt)
    return 0 if is_known else NO_ANSWER


def _show_documents(
    answers: Answers[_NodeAnswer],
    outcomes: Sequence[Outcome],
    together: Together | None,
    skipped: Sequence[str],
    target: Target,
) -> None:
    def of_node(node: str, found: _NodeAnswer) -> Document:
        pods = [
            {"object": each.title, **terminal.as_document(each.replies[node]), "warnings": doubts}
            | {"ruled_out": each.exclusions.get(node, "")}
            | ({} if target.is_many else outcome_document(each))
            for each, doubts in zip(outcomes, found.warnings, strict=True)
        ]
        return {"node": found.node, "pods": pods, "skipped": skipped}

    documents, whole = starmap(of_node, answers.values.items()), {"together": together_document(together)}
    if target.is_many:
        pods = [{"object": each.title, "admitted_on": each.admitted_on, **outcome_document(each)} for each in outcomes]
        terminal.show_long_document("nodes", documents, answers.missing() | {"pods": pods} | whole, target.output)
    else:
        terminal.show_document(next(documents) | whole, target.output)


def _full_name(target: Target, argument: str, default_namespace: str) -> str:
    """On a socket, a name without a namespace is looked up among the node's pods."""
    namespace, name = split_name(argument, "")
    if namespace or default_namespace:
        return f"{namespace or default_namespace}/{name}"
    with target.connect() as client:
        try:
            return words.name(WantedPod("", name).among(client.list(), target)[0])
        except NotFoundError as error:
            raise click.UsageError(f"--without: {error}") from None


def _read(files: Sequence[str], trust_templates: bool) -> Contents:
    contents = [read_manifest(file, trust_templates) for file in files]
    workloads = [workload for each in contents for workload in each.workloads]
    skipped = [title for each in contents for title in each.skipped]
    if not workloads:
        nothing = f"{', '.join(map(_name, files))}: found no Pod, and no workload with a pod template"
        raise click.UsageError(f"{nothing}. {skipped_objects(skipped)}" if skipped else nothing)
    return Contents(workloads, skipped)


def read_manifest(file: str, trust_templates: bool) -> Contents:
    try:
        with click.open_file(file, "rb") as stream:
            return find_workloads(stream.read(MAX_BYTES + 1), trust_templates=trust_templates)
    except OSError as error:
        raise click.UsageError(f"{_name(file)}: {error.strerror}") from None
    except MemoryError:
        raise click.UsageError(f"{_name(file)}: there is not enough memory to read it") from None
    except ValueError as error:
        raise click.UsageError(f"{_name(file)}: {error}") from None


def _name(file: str) -> str:
    return "standard input" if file == "-" else file
