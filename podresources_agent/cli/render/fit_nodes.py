"""The report of `fit` for many nodes."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from functools import partial

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.render import nodes, room, words
from podresources_agent.cli.render.fit import policy_verdict, skipped_objects, verdict_of
from podresources_agent.cli.render.text import Line, Span, paragraph, table
from podresources_agent.cli.room.outcome import Outcome, Together
from podresources_agent.model.cpulist import format_cpu_list

Reply = pb.FitResponse

_ORDER = {"admitted": 0, "cannot tell": 1, "rejected": 2}
_RULED_OUT = Span("ruled out", "red")
_HEADER = ("NODE", "VERDICT", "ROOM", "STRANDED", "NUMA", "REASON")
_NAMES_WIDTH = 30
_SCHEDULER = "By default the scheduler knows nothing of NUMA nodes, so it may pick a node that rejects the pod."


def fit_nodes_report(
    outcomes: Sequence[Outcome], together: Together | None, skipped: Sequence[str], width: int, *, wide: bool
) -> Iterator[Line]:
    is_grouped = False
    for outcome in outcomes:
        yield Span(outcome.title, "bold"), ": ", *_headline(outcome)
        yield from room.indented(room.replicas(outcome), width)
        if outcome.count.needed:
            yield from room.indented([*room.stranded(outcome, is_many=True), *room.remedies(outcome, wide=wide)], width)
            groups = _groups(outcome, wide=wide)
            is_grouped |= len(groups) < len(outcome.replies)
            rows = [_HEADER, *(_row(names, outcome) for names in groups)]
            yield from (["  ", *line] for line in table(rows, optional=_HEADER[2:]))
            yield from room.indented([*_notes(outcome, wide=wide), *room.left_out(outcome)], width)
        yield []
    if together:
        yield from room.together_report(together, width)
    if skipped:
        yield from paragraph([], skipped_objects(skipped), width)
    if is_grouped:
        yield ["With -o wide, each node has a row of its own."]
    yield from paragraph([], _SCHEDULER, width)


def _headline(outcome: Outcome) -> Line:
    if not outcome.is_counted:
        counts = Counter(_verdict(outcome, node).text for node in sorted(outcome.replies, key=partial(_order, outcome)))
        return [", ".join(f"{verdict} on {words.count(number, 'node')}" for verdict, number in counts.items())]
    rooms = [outcome.room_on(node) for node in outcome.replies]
    homes = room.amount(sum(each.least > 0 for each in rooms), sum(each.most > 0 for each in rooms))
    return room.room_for(outcome.count), f", on {homes} of {words.count(len(rooms), 'node')}" * bool(
        outcome.count.needed
    )


def _verdict(outcome: Outcome, node: str) -> Span:
    return _RULED_OUT if node in outcome.exclusions else verdict_of(outcome.replies[node])


def _order(outcome: Outcome, node: str) -> tuple[int, bool]:
    return _ORDER.get(_verdict(outcome, node).text, len(_ORDER)), node in outcome.exclusions


def _notes(outcome: Outcome, *, wide: bool) -> Iterator[str]:
    usable = {node: reply.notes for node, reply in outcome.replies.items() if node not in outcome.exclusions}
    for note, names in nodes.alike(usable).items():
        yield f"On {nodes.named(names, wide=wide)}: {note}" if len(names) < len(usable) else note


def _groups(outcome: Outcome, *, wide: bool) -> list[list[str]]:
    """Among many nodes, those with the same outcome share a row. The first few that admit the pod have their own."""
    replies = outcome.replies
    alone = set(replies if wide or len(replies) <= nodes.MOST_NAMES else outcome.admitted_on[: nodes.MOST_NAMES])

    def kind(node: str) -> Hashable:
        verdict, *numbers, reason = _cells(node, outcome)
        if replies[node].verdict == Reply.REJECTED and node not in outcome.exclusions:
            return verdict, *numbers, replies[node].kubelet_reason, tuple(replies[node].conflicting_resources)
        return (
            verdict,
            *numbers,
            reason if replies[node].verdict != Reply.ADMITTED or node in outcome.exclusions else "",
        )

    groups = nodes.alike({node: [node if node in alone else kind(node)] for node in replies})
    return sorted(groups.values(), key=lambda names: _order(outcome, names[0]))


def _row(names: Sequence[str], outcome: Outcome) -> Line:
    verdict, copies, stranded, numa_nodes, reason = _cells(names[0], outcome)
    if any(_cells(name, outcome)[-1] != reason for name in names):
        reason = f"for example on {names[0]}: {reason}"
    reason = ": ".join(filter(None, (outcome.replies[names[0]].kubelet_reason * (verdict.text == "rejected"), reason)))
    return words.abridged(names, _NAMES_WIDTH), verdict, copies, stranded, numa_nodes, reason


def _cells(node: str, outcome: Outcome) -> tuple[Span, str, str, str, str]:
    reply, here = outcome.replies[node], outcome.room_on(node)
    copies = room.amount(here.least, here.most) if outcome.is_counted else ""
    if node in outcome.exclusions:
        return _RULED_OUT, copies, "", "", outcome.exclusions[node]
    reason = reply.explanation or (here.doubt or (here.limit and f"one more would not fit: {here.limit}"))
    verdicts = [
        f"{each.policy} {each.scope}".strip() + f": {policy_verdict(each).text}" for each in reply.policy_verdicts
    ]
    reason += f" ({'; '.join(verdicts)})" if verdicts else ""
    unused = () if outcome.count.is_enough else here.stranded
    short = ",".join(sorted({name for each in unused for name in each.short_resources}))
    stranded = f"{sum(each.count for each in unused)} (short: {short})" if unused else ""
    return verdict_of(reply), copies, stranded, _numa_nodes(reply), reason


def _numa_nodes(reply: Reply) -> str:
    resources = [*reply.pod_resources, *(each for container in reply.containers for each in container.resources)]
    certain = {node for each in resources for node in each.numa_nodes}
    chance = {node for each in resources for node in each.chance_numa_nodes} - certain
    return ",".join(filter(None, [format_cpu_list(certain), f"{format_cpu_list(chance)} by chance" if chance else ""]))
