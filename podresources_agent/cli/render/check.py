"""What `check` says about each pod, and its report."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import starmap
from typing import NamedTuple

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.render import dra, hardware, placement, troubles, words
from podresources_agent.cli.render.remarks import Remarks
from podresources_agent.cli.render.text import Line, Span, paragraph, table
from podresources_agent.client.assignments import all_containers

_STYLES = {"aligned": "green", "misaligned": "red", "drifted": "red", "unknown": "yellow"}
_LAST_SEEN_FINE, _PARTLY_CHECKED = "last seen fine", "partly checked"


@dataclass(frozen=True)
class PodCheck:
    namespace: str
    name: str
    uid: str
    alignment: str
    drift: str
    faults: list[str]
    doubts: list[str]
    # This has a word for each fault other than misalignment and drift, such as "contested" or "other-tasks".
    problems: list[str]
    # These two have no part in the result. The first is "shared", "split", unknown, or empty if it does not apply.
    pcie_root: str
    notes: list[str]
    may_be_contested: bool = False
    checked: list[str] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)

    def with_remarks(self, remarks: Remarks) -> "PodCheck":
        more = {name: list(dict.fromkeys([*getattr(self, name), *added])) for name, added in vars(remarks).items()}
        return replace(self, **more)  # type: ignore[arg-type]

    @property
    def result(self) -> str:
        if self.alignment == "misaligned" or self.drift == "drifted" or self.problems:
            return "faulty"
        return "unknown" if "unknown" in (self.alignment, self.drift) or self.may_be_contested else "fine"


def check_pod(pod: pb.Pod, sharing: Sequence[str], *, sees_cgroups: bool, every_id: bool) -> PodCheck:
    """`sharing` says which of its devices may or may not be contested."""
    drifts = [f"container {c.name} {drift}" for c in all_containers(pod) for drift in placement.drifts(c, pod)]
    doubts = []
    for container in pod.containers:
        # If cgroups are readable, a container without one is not running, so it cannot use another pod's CPUs.
        is_idle = sees_cgroups and bool(pod.uid) and not container.HasField("enforced")
        is_pinned = container.cpu_ids or container.memory or pod.cpu_ids or pod.memory
        if (doubt := placement.drift_doubt(container, pod)) and (is_pinned or not is_idle):
            doubts.append(f"container {container.name} may have drifted: {doubt}")
    faults, problems = drifts, []
    drift = "drifted" if drifts else "unknown" if doubts else "none"
    if not words.holds_nothing(pod):
        faults = [
            *placement.misalignments(pod, every_id=every_id),
            *drifts,
            *troubles.sentences(pod, every_id=every_id),
        ]
        doubts[:0] = placement.alignment_doubts(pod, every_id=every_id)
        problems = list(troubles.brief(pod))
    pcie_root = dra.pcie_root(pod.alignment)
    return PodCheck(
        pod.namespace,
        pod.name,
        pod.uid,
        alignment=words.alignment(pod.alignment).text,
        drift=drift,
        faults=faults,
        doubts=[*doubts, *sharing],
        problems=problems,
        pcie_root=pcie_root,
        notes=list(dra.pcie_roots(pod.alignment)) if pcie_root == "split" else [],
        may_be_contested=bool(sharing),
    )


def check_lingering(holdings: Iterable[pb.Holding]) -> Iterator[PodCheck]:
    for pod, held in hardware.lingering_pods(holdings).items():
        names = held.strip() or hardware.UNRECORDED
        said = [f"the pod lingers: kubelet has released {names}, but its processes still run. {hardware.LINGERING_FIX}"]
        if held.strip():
            yield PodCheck(*pod, "", "", said, doubts=[], problems=["lingering"], pcie_root="", notes=[])
        else:
            yield PodCheck(*pod, "unknown", "", [], doubts=said, problems=[], pcie_root="", notes=[])


def _styled(word: str) -> Span:
    return Span(word, _STYLES.get(word, ""))


def _row(node: str, report: PodCheck) -> Line:
    problems = Span(",".join(report.problems), "red") if report.problems else ""
    verdicts = _styled(report.alignment), _styled(report.drift)
    return node, report.namespace, report.name, *verdicts, report.pcie_root, problems


class NodeCheck(NamedTuple):
    # This counts the pods with each result.
    results: Counter[str]
    shown: list[PodCheck]
    # This counts the pods that each of the further checks has covered, at least in part.
    covered: Counter[str]


def check_node(reports: list[PodCheck], *, stale: bool, show_all: bool) -> NodeCheck:
    """A pod that is fine and has nothing pinned is only counted."""

    def counted_as(report: PodCheck) -> str:
        if report.result != "fine":
            return report.result
        return _LAST_SEEN_FINE if stale else _PARTLY_CHECKED if report.not_checked else "fine"

    def is_of_interest(report: PodCheck) -> bool:
        remarks = report.notes, report.doubts, report.not_checked
        return report.result != "fine" or report.alignment == "aligned" or any(remarks)

    shown = [each for each in reports if show_all or is_of_interest(each)]
    return NodeCheck(
        Counter(map(counted_as, reports)), shown, Counter(what for each in reports for what in each.checked)
    )


def check_report(checks: Mapping[str, NodeCheck], width: int, remark: str) -> Iterator[Line]:
    shown = [(node, report) for node, check in checks.items() for report in check.shown]
    if shown:
        header = ["NODE", "NAMESPACE", "NAME", "ALIGNMENT", "DRIFT", "PCIE-ROOT", "PROBLEMS"]
        yield from table([header, *starmap(_row, shown)], optional=("NODE", "PCIE-ROOT", "PROBLEMS"))
        yield []
    for node, report in shown:
        signs = {Span("!", "red"): report.faults, Span("?", "yellow"): report.doubts, Span("-"): report.notes}
        if any(signs.values()):
            yield [Span(f"{report.namespace}/{report.name}", "bold"), f" on {node}" if node else ""]
            for sign, sentences in signs.items():
                for sentence in sentences:
                    yield from paragraph(["  ", sign, " "], sentence, width)
            yield []
    yield from _coverage(checks.values(), [report for _, report in shown], width)
    results = sum((check.results for check in checks.values()), Counter[str]())
    faulty = "faulty" if any(report.problems for _, report in shown) else "misaligned or drifted"
    labels = {"faulty": faulty} | {each: each for each in ("unknown", _PARTLY_CHECKED, "fine", _LAST_SEEN_FINE)}
    counts = ", ".join(f"{results[result]} {label}" for result, label in labels.items() if results[result])
    where = "" if "" in checks else f" on {words.count(len(checks), 'node')}"
    yield [
        words.count(results.total(), "pod"),
        where,
        f": {counts}" if counts else "",
        f" ({remark})" if remark else "",
    ]


def _coverage(checks: Iterable[NodeCheck], shown: Iterable[PodCheck], width: int) -> Iterator[Line]:
    """A cause such as cgroup v1 applies to many pods, so each is given once."""
    covered = sum((check.covered for check in checks), Counter[str]())
    further = (f"; {what} of {words.count(number, 'pod')}" for what, number in covered.items())
    yield from paragraph(["Checked: "], f"alignment, drift and held devices{''.join(further)}", width)
    pods = defaultdict[str, list[str]](list)
    for report in shown:
        for sentence in report.not_checked:
            pods[sentence].append(f"{report.namespace}/{report.name}")
    for sentence, names in pods.items():
        yield from paragraph([Span("Not checked: ", "yellow")], f"{sentence} ({words.abridged(names, 60)})", width)
