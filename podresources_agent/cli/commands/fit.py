"""podresources-agent fit"""

from collections.abc import Callable, Collection, Sequence
from datetime import datetime
from functools import partial
from itertools import chain, islice

import click

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli import terminal
from podresources_agent.cli.commands.connection import client_command
from podresources_agent.cli.commands.times import at_option
from podresources_agent.cli.manifests.placement import warnings
from podresources_agent.cli.manifests.reader import MAX_BYTES, Contents, find_workloads
from podresources_agent.cli.manifests.workload import Spec, Workload
from podresources_agent.cli.progress import progress
from podresources_agent.cli.render.fit import fit_report, skipped_objects
from podresources_agent.cli.render.fit_nodes import fit_nodes_report
from podresources_agent.cli.targets.answers import NO_ANSWER, Answer
from podresources_agent.cli.targets.target import Target, node_of
from podresources_agent.client import Client
from podresources_agent.client.calls import spec_message
from podresources_agent.model.policies import TOPOLOGY_POLICIES, TOPOLOGY_SCOPES

Reply = pb.FitResponse

# Fewer calls than this take well under a second.
_CALLS_WORTH_A_BAR = 20
_NOT_PINNED = "it wants dedicated CPUs, and kubelet does not pin CPUs on this node"


def assumption_options(command: Callable[..., None]) -> Callable[..., None]:
    policy = click.option("--policy", type=click.Choice(TOPOLOGY_POLICIES), help="Assume this Topology Manager policy.")
    scope = click.option("--scope", type=click.Choice(TOPOLOGY_SCOPES), help="Assume this Topology Manager scope.")
    return policy(scope(command))


@client_command("wide", short_help="Tell whether a node would admit a pod, and if not, why not.")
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
@assumption_options
@at_option
@click.option("--trust-templates", is_flag=True, help="Assume that operators do not change their pod templates.")
def fit(
    target: Target,
    files: Sequence[str],
    policy: str | None,
    scope: str | None,
    at: datetime | None,
    trust_templates: bool,
) -> None:
    """Tell whether kubelet would admit a pod now, and on which NUMA nodes, or which resources are in conflict.

    Only topology and exclusive resources are evaluated. Each pod or pod template is evaluated alone, as one more pod on
    the node. The exit code is 0 if all are admitted, 1 if any is rejected, 2 for invalid input, and 3 if the result is
    unknown. Among many nodes, a pod counts as admitted if any node would admit it.

    \b
    Examples:
      podresources-agent fit -f pod.yaml
      kubectl get deployment trainer -o yaml | podresources-agent fit -f - --scope pod
      kubectl podresources fit -f job.yaml --node-selector pool=training
      kubectl get deployment trainer -o yaml | kubectl podresources fit -f - --node gpu-17
    """
    contents = [read_manifest(file, trust_templates) for file in files]
    workloads = [workload for each in contents for workload in each.workloads]
    skipped = [title for each in contents for title in each.skipped]
    if not workloads:
        nothing = f"{', '.join(map(_name, files))}: found no Pod, and no workload with a pod template"
        raise click.UsageError(f"{nothing}. {skipped_objects(skipped)}" if skipped else nothing)
    titles, judge = [each.title for each in workloads], _Judge(workloads, with_bar=not target.is_many)

    def fetch(client: Client) -> Answer[list[Reply]]:
        replies = judge.replies(partial(client.fit, policy=policy or "", scope=scope or "", at=at))
        node = "" if target.is_many else node_of(client)
        doubts = [list(warnings(workload, node)) for workload in workloads]
        pods = [
            {"object": title, **terminal.as_document(reply), "warnings": doubt}
            for title, reply, doubt in zip(titles, replies, doubts, strict=True)
            if target.wants_document
        ]
        # A verdict says itself if its node is stale, but a partial answer must name that node too.
        may_be_stale = target.is_many and not at and any(each.verdict == Reply.CANNOT_TELL for each in replies)
        stale = may_be_stale and client.status().stale
        return Answer(replies, {"pods": pods, "skipped": skipped}, stale, list(chain(*doubts)) if node else [])

    answers = target.ask(fetch, at=at)
    found = answers.values
    # Each workload has the replies of all nodes.
    judged = [dict(zip(found, replies, strict=True)) for replies in zip(*found.values(), strict=True)]
    if target.wants_document:
        admitting = ([node for node, reply in each.items() if reply.verdict == Reply.ADMITTED] for each in judged)
        answers.show_document(pods=[{"object": t, "admitted_on": on} for t, on in zip(titles, admitting, strict=True)])
    elif target.is_many:
        terminal.show(fit_nodes_report(titles, judged, skipped, terminal.text_width(), wide=target.is_wide))
    else:
        terminal.show(fit_report(titles, found[""], skipped, terminal.text_width()))
    for doubt in (doubt for workload in workloads if target.is_many for doubt in warnings(workload, "")):
        terminal.warn(doubt)
    codes = {_exit_code({reply.verdict for reply in each.values()}) for each in judged}
    answers.exit(1 if 1 in codes else max(codes))


def _exit_code(verdicts: Collection[int]) -> int:
    return 0 if Reply.ADMITTED in verdicts else 1 if set(verdicts) == {Reply.REJECTED} else NO_ANSWER


class _Judge:
    """Specs that differ only in what the daemon is not told, such as images, are judged once on each node."""

    def __init__(self, workloads: Sequence[Workload], *, with_bar: bool) -> None:
        specs = [spec for workload in workloads for spec in workload.specs]
        self._workloads = workloads
        self._keys = [spec_message(spec).SerializeToString(deterministic=True) for spec in specs]
        self._distinct = dict(zip(self._keys, specs, strict=True))
        self._with_bar = with_bar and len(self._distinct) >= _CALLS_WORTH_A_BAR

    def replies(self, ask: Callable[[Spec], Reply]) -> list[Reply]:
        """Return one reply for each workload."""
        replies = {}
        with progress("Judging pods", len(self._distinct), is_wanted=self._with_bar) as advance:
            for key, spec in self._distinct.items():
                replies[key] = ask(spec)
                advance()
        each_reply = map(replies.__getitem__, self._keys)
        return [_conclude(workload, list(islice(each_reply, len(workload.specs)))) for workload in self._workloads]


def _conclude(workload: Workload, replies: Sequence[Reply]) -> Reply:
    """A verdict stands only if every spec that the pod may have gets it."""
    if not replies:
        return Reply(verdict=Reply.CANNOT_TELL, explanation=workload.doubt)
    reply = Reply()
    reply.CopyFrom(next((each for each in replies if each.verdict == Reply.CANNOT_TELL), replies[0]))
    reply.notes[:0] = workload.notes
    rejections = [each for each in replies if each.verdict == Reply.REJECTED]
    if reply.verdict == Reply.CANNOT_TELL or len(rejections) == len(replies):
        return reply
    pinned = {each.resource_name for container in reply.containers for each in container.resources}
    if rejections:
        unknowns = " and ".join(workload.depends_on)
        doubt = f"it depends on {unknowns}. It may be admitted, or rejected since {rejections[0].explanation}"
    else:
        doubt = _NOT_PINNED if workload.needs_pinned_cpus and "cpu" not in pinned else workload.doubt
    if doubt:
        reply.verdict, reply.explanation, reply.kubelet_reason = Reply.CANNOT_TELL, doubt, ""
        del reply.containers[:], reply.pod_resources[:], reply.conflicting_resources[:]
    return reply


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
