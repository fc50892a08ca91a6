"""The answer of `usage`. Every format says whether the bill is partial."""

import csv
import io
import re
from collections.abc import Iterator

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.billing.bill import FIELDS, Bill, value_of
from podresources_agent.cli.billing.coverage import Coverage
from podresources_agent.cli.render import nodes
from podresources_agent.cli.render.gaps import CAUSES, full_time, gap_warnings
from podresources_agent.cli.render.text import UNKNOWN, Line, Span, paragraph, table
from podresources_agent.model.labels import metric_label
from podresources_agent.model.text import printable

# This stands for the pods that lack the label. No label can have it as its value.
_NO_VALUE = "<none>"
_PROMETHEUS_CAUSES = CAUSES | {
    pb.Gap.NO_HISTORY: "Prometheus has no usable counters from the agent",
    pb.Gap.AGENT_DOWN: "the agent was down, or Prometheus did not scrape it",
}
_OVERALL_CAUSES = _PROMETHEUS_CAUSES | {
    pb.Gap.AGENT_DOWN: "Prometheus has no samples of any agent. It was not scraping them, or has dropped the samples"
}
_MONTHS = (
    "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|(nov|dec)(ember)?"
)
# A spreadsheet would run such a cell as a formula, or read a name such as 007, 1e5, mar-1 or true as something else.
_NOT_TEXT = re.compile(
    rf"\s*[=+\-@'].*|[0-9][0-9e.,:/+\- ]*([ap]m)?|(?=.*[0-9])[0-9./\- ]*({_MONTHS})[0-9./\- ]*|true|false",
    re.IGNORECASE,
)


def usage_report(bill: Bill, width: int, *, wide: bool) -> Iterator[Line]:
    yield from paragraph([], heading(bill, wide=wide), width)
    if bill.is_partial:
        yield from paragraph([Span("PARTIAL:", "bold red"), " "], shortfall(bill, wide=wide), width)
    yield []
    if not bill.rows:
        yield ["No exclusive CPU or device is known to have been held."]
        return
    fields = FIELDS[bill.question.by] if wide else FIELDS[bill.question.by][:2]
    # A label may be called "node" too, so the table must not choose the columns by their names.
    first = 0 if bill.has_node_column else 1
    titles = map(str.upper, [bill.question.label] if bill.question.label else fields)
    rows = [("NODE", *titles, "RESOURCE", "UNIT", "SECONDS", "HOURS", "PHYSICAL-HOURS")[first:]]
    for node, row in bill.rows:
        amounts = f"{row.held_seconds:.1f}", f"{row.held_seconds / 3600:.2f}", _physical(row, 3600, 2) or UNKNOWN
        rows.append((node, *_cells(row, fields), row.resource_name, _unit(row), *amounts)[first:])
    yield from table(rows, optional=())


def heading(bill: Bill, *, wide: bool) -> str:
    """Say which period, pods and nodes the bill covers."""
    question = bill.question
    text = f"Held from {full_time(bill.since)} to {full_time(bill.until)}"
    text += f" in the namespace {question.namespace}" if question.namespace else ""
    text += f" by pods with {question.selector}" if question.selector else ""
    if "" not in bill.replies:  # A state directory does not record its node's name.
        text += f" on {nodes.named(bill.replies, wide=wide) if bill.replies else 'no known node'}"
    if bill.prometheus:
        return f"{text}, according to Prometheus at {bill.prometheus}."
    return f"{text}." + (" Nodes that have been removed are counted only with --prometheus." if bill.is_many else "")


def shortfall(bill: Bill, *, wide: bool) -> str:
    where = f" for {nodes.named(bill.partial_nodes, wide=wide)}" if not bill.overall.is_partial else ""
    return f"part of the period is not on record{where}, so the totals may be too low."


def node_warnings(bill: Bill, *, wide: bool) -> dict[str, list[str]]:
    causes, briefly = _PROMETHEUS_CAUSES if bill.prometheus else CAUSES, bill.is_many and not wide
    warnings = {node: ["Prometheus has no samples from this period"] for node in bill.lacking if bill.prometheus}
    for node, reply in bill.replies.items():
        # Many nodes' short outages are summed up in one line of `overall_warnings`.
        gaps = [] if briefly and _has_only_short_outages(bill.coverages[node]) else bill.coverages[node].gaps
        warnings[node] = list(filter(None, (reply.caveat, *gap_warnings(gaps, briefly=briefly, causes=causes))))
    return warnings


def overall_warnings(bill: Bill, *, wide: bool) -> Iterator[str]:
    yield from gap_warnings(bill.overall.gaps, causes=_OVERALL_CAUSES)
    short = {node: each.outage_seconds for node, each in bill.coverages.items() if _has_only_short_outages(each)}
    if short:
        yield (
            f"{nodes.named(short, wide=wide)}: short outages of {sum(short.values()):.1f}s in all. "
            "The usage of pods that started or stopped during an outage may be too low"
        )


def usage_csv(bill: Bill) -> str:
    text, question = io.StringIO(), bill.question
    writer, fields = csv.writer(text, lineterminator="\n"), FIELDS[question.by]
    first, partial = 0 if bill.has_node_column else 1, str(bill.is_partial).lower()
    titles = ["node", *([metric_label(question.label)] if question.label else fields), "resource_name", "unit"][first:]
    writer.writerow([*titles, "held_seconds", "partial", "physical_seconds"])
    for node, row in bill.rows:
        cells = [node, *_cells(row, fields), row.resource_name][first:]
        writer.writerow([*map(_text, cells), _unit(row), f"{row.held_seconds:.3f}", partial, _physical(row, 1, 3)])
    if bill.is_partial and not bill.rows:
        # Otherwise nothing in the file would tell a lost record from an idle cluster.
        writer.writerow([*[""] * len(titles), "0.000", partial, ""])
    return text.getvalue()


def _has_only_short_outages(coverage: Coverage) -> bool:
    return coverage.outage_seconds > 0 and not coverage.is_partial


def _cells(row: pb.UsageRow, fields: list[str]) -> list[str]:
    return [_NO_VALUE if (value := value_of(row, name)) is None else value for name in fields]


def _physical(row: pb.UsageRow, unit_seconds: int, digits: int) -> str:
    return f"{row.physical_seconds / unit_seconds:.{digits}f}" if row.HasField("physical_seconds") else ""


def _unit(row: pb.UsageRow) -> str:
    return "share" if row.shared else "cpu" if row.resource_name == "cpu" else "device"


def _text(cell: str) -> str:
    # In many languages a spreadsheet begins a new cell at a semicolon, and a pod can name any text as its owner.
    cell = printable(cell).replace(";", r"\x3b")
    return f"'{cell}" if _NOT_TEXT.fullmatch(cell) else cell
