"""The report of `why`."""

from collections.abc import Iterator
from datetime import UTC

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.render import room, words
from podresources_agent.cli.render.text import UNKNOWN, Line, Span, paragraph, table
from podresources_agent.cli.room.outcome import Outcome
from podresources_agent.fit.spec import is_extended
from podresources_agent.model.units import format_size_down

Reply = pb.ExplainRejectionResponse

_FINDINGS = {
    Reply.EXPLAINED: Span("Cause:", "green"),
    Reply.LIKELY: Span("Likely cause:", "green"),
    Reply.MODEL_DISAGREES: Span("The agent's prediction disagrees with kubelet:", "yellow"),
}
_IDS_WIDTH = 40


def why_report(reply: Reply, node: str, width: int, *, wide: bool) -> Iterator[Line]:
    rejection = reply.rejection
    title = f"{rejection.namespace}/{rejection.name}".removeprefix("/")
    yield from paragraph([Span(title, "bold"), " "], _headline(rejection, node), width)
    if rejection.message:
        yield from paragraph(["Kubelet said: "], rejection.message, width)
    yield from paragraph(
        [_FINDINGS.get(reply.finding, Span("Cannot tell:", "yellow")), " "], f"{reply.explanation}.", width
    )
    if rows := list(_requests(rejection.spec)):
        yield from ([], *table([["CONTAINER", "ASKED FOR"], *rows]))
    if reply.stocks:
        header = ["NUMA", "RESOURCE", "ALLOCATABLE", "FREE", "HELD BY"]
        yield from ([], *table([header, *(row for stock in reply.stocks for row in _rows(stock, wide=wide))]))
    notes = [*reply.notes, *reply.fit.notes]
    if reply.HasField("at"):
        policy, scope = reply.fit.policy or "unknown", reply.fit.scope or "unknown"
        notes.append(f"The report shows the node at the time of the rejection, with policy {policy} and scope {scope}.")
    if notes:
        yield from ([], *(line for note in notes for line in paragraph([], note, width)))


def remedy_report(now: Outcome | str, width: int) -> Iterator[Line]:
    """A text stands for an outcome that could not be had."""
    if isinstance(now, str):
        sentences = [f"It is unknown whether the node has room for the pod: {now}."]
    elif now.count.is_enough:
        sentences = ["The node has room for a pod like it. Kubelet never retries a rejected pod, so create a new one."]
        sentences += room.left_out(now)
    else:
        sentences = list(room.remedies(now, wide=False))
    yield from paragraph([Span("Now:", "bold"), " "], " ".join(sentences), width)


def _headline(rejection: pb.Rejection, node: str) -> str:
    text = f"was rejected on node {node}" if node else "was rejected"
    text += f" with {rejection.reason}" if rejection.reason else ""
    time = rejection.time.ToDatetime(UTC).astimezone().isoformat(timespec="seconds")
    if rejection.was_admitted:
        start = f" It had started at {time}." if rejection.HasField("time") else ""
        return f"{text} on readmission, at an unknown time.{start}"
    return f"{text} at {time}." if rejection.HasField("time") else f"{text}."


def _requests(spec: pb.PodSpec) -> Iterator[list[str]]:
    def amounts(resources: pb.ResourceRequirements) -> str:
        asked = {**resources.limits, **resources.requests}
        order = sorted(asked, key=lambda name: (is_extended(name), name != "cpu", name))
        return ", ".join([*(f"{name} {asked[name]}" for name in order), *(f"claim {c.name}" for c in resources.claims)])

    if shared := amounts(spec.resources):
        yield ["(pod)", shared]
    for each in spec.init_containers:
        yield [f"{each.name} ({'sidecar' if each.restart_policy == 'Always' else 'init'})", amounts(each.resources)]
    yield from ([each.name, amounts(each.resources)] for each in spec.containers)


def _rows(stock: pb.Stock, *, wide: bool) -> Iterator[list[str]]:
    """Each further holder has a row of its own."""
    amounts, resource = stock.amounts, stock.amounts.resource_name
    spell = str if resource == "cpu" or is_extended(resource) else format_size_down

    def describe(holder: pb.Stock.Holder) -> str:
        details = [words.abridged(holder.ids, 1 << 16 if wide else _IDS_WIDTH)] if holder.ids else []
        details += ["spans NUMA nodes"] if holder.spans_nodes else []
        details += ["being admitted"] if holder.was_pending else []
        details += [f"uid {holder.uid or UNKNOWN}"] if wide else []
        return f"{holder.namespace}/{holder.name}: {spell(holder.amount)}" + (
            f" ({'; '.join(details)})" if details else ""
        )

    holders = list(map(describe, stock.holders))
    holders += [f"a pod that the agent had not listed yet: {spell(stock.unattributed)}"] if stock.unattributed else []
    place = str(stock.numa_node) if stock.HasField("numa_node") else "all"
    free = spell(amounts.free) if amounts.HasField("free") else UNKNOWN
    yield [place, resource, spell(amounts.allocatable), free, holders[0] if holders else ""]
    yield from ([" "] * 4 + [holder] for holder in holders[1:])
