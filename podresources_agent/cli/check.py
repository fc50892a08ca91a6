"""podresources-agent check"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import click

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli import findings, words
from podresources_agent.cli.completion import pod_names
from podresources_agent.cli.connection import NO_ANSWER, connect, socket_option, utf8
from podresources_agent.cli.lookup import find_pod, namespace_option, split_name
from podresources_agent.cli.output import (
    BOLD,
    DOCUMENT_FORMATS,
    GREEN,
    RED,
    YELLOW,
    Line,
    Span,
    output_option,
    paragraph,
    show,
    show_document,
    table,
    warn_if_stale,
)
from podresources_agent.client import UnavailableError
from podresources_agent.client.assignments import all_containers

_EXIT_CODES = {"fine": 0, "faulty": 1, "unknown": NO_ANSWER}
_STYLES = {"aligned": GREEN, "misaligned": RED, "drifted": RED, "unknown": YELLOW}
_CGROUP_SOURCES = {"cgroups", "container-logs"}


@dataclass(frozen=True)
class _Report:
    namespace: str
    name: str
    uid: str
    alignment: str
    drift: str
    faults: list[str]
    doubts: list[str]

    @property
    def result(self) -> str:
        if self.alignment == "misaligned" or self.drift == "drifted":
            return "faulty"
        return "unknown" if "unknown" in (self.alignment, self.drift) else "fine"


@click.command(short_help="Check NUMA alignment and cpuset drift.")
@click.argument("pod", type=utf8, required=False, metavar="[NAMESPACE/POD]", shell_complete=pod_names)
@namespace_option
@output_option("wide")
@socket_option
@click.pass_context
def check(context: click.Context, pod: str | None, namespace: str, output: str | None, socket: Path) -> None:
    """Check that pods are aligned on NUMA nodes, and that their cgroups enforce what they were given.

    Exits with 0 when all is fine, 1 when a pod is misaligned or has drifted, 2 on bad usage, and 3 when it cannot tell.

    \b
    Examples:
      podresources-agent check
      podresources-agent check ml/train-0 -o json
    """
    namespace, name = (namespace, "") if pod is None else split_name(pod, namespace)
    with connect(socket) as client:
        status = client.status()
        try:
            listed = client.list(namespace=namespace, consistent=True)  # Or a pod just admitted would go unchecked.
        except UnavailableError:
            listed = client.list(namespace=namespace)
        pods = [find_pod(listed, namespace, name)] if name else list(listed.pods)
    sees_cgroups = _CGROUP_SOURCES.isdisjoint(problem.source for problem in status.problems)
    reports = [_examine(each, sees_cgroups) for each in pods]
    results = {report.result for report in reports}
    result = "faulty" if "faulty" in results else "unknown" if "unknown" in results or listed.stale else "fine"

    warn_if_stale(listed.stale)
    if output in DOCUMENT_FORMATS:
        details = [asdict(report) | {"result": report.result} for report in reports]
        show_document({"result": result, "stale": listed.stale, "pods": details}, output)
    else:
        show(_lines(reports, stale=listed.stale, show_all=bool(name or output)))
    context.exit(_EXIT_CODES[result])


def _examine(pod: pb.Pod, sees_cgroups: bool) -> _Report:
    drifts = [f"container {c.name} {drift}" for c in all_containers(pod) for drift in findings.drifts(c)]
    doubts = []
    for container in pod.containers:
        # Where cgroups can be found, a container without one is not running, and so is on nobody's CPUs.
        is_idle = sees_cgroups and bool(pod.uid) and not container.HasField("enforced")
        is_pinned = container.cpu_ids or container.memory or pod.cpu_ids or pod.memory
        if (doubt := findings.drift_doubt(container)) and (is_pinned or not is_idle):
            doubts.append(f"container {container.name} may have drifted: {doubt}")
    return _Report(
        pod.namespace,
        pod.name,
        pod.uid,
        alignment=words.verdict(pod.alignment).text,
        drift="drifted" if drifts else "unknown" if doubts else "none",
        faults=[*findings.misalignments(pod), *drifts],
        doubts=[*findings.alignment_doubts(pod), *doubts],
    )


def _styled(word: str) -> Span:
    return Span(word, _STYLES.get(word, ""))


def _lines(reports: list[_Report], *, stale: bool, show_all: bool) -> Iterator[Line]:
    shown = [r for r in reports if show_all or r.result != "fine" or r.alignment == "aligned"]
    if shown:
        rows: list[Line] = [[r.namespace, r.name, _styled(r.alignment), _styled(r.drift)] for r in shown]
        yield from table([["NAMESPACE", "NAME", "ALIGNMENT", "DRIFT"], *rows])
        yield []
    for report in (report for report in reports if report.faults or report.doubts):
        yield [Span(f"{report.namespace}/{report.name}", BOLD)]
        for sign, sentences in ((Span("!", RED), report.faults), (Span("?", YELLOW), report.doubts)):
            for sentence in sentences:
                yield from paragraph(["  ", sign, " "], sentence)
        yield []
    results = [report.result for report in reports]
    labels = {"faulty": "misaligned or drifted", "unknown": "unknown", "fine": "last seen fine" if stale else "fine"}
    counts = ", ".join(f"{results.count(result)} {label}" for result, label in labels.items() if result in results)
    yield [words.count(len(reports), "pod"), f": {counts}" if counts else "", " (stale)" if stale else ""]
