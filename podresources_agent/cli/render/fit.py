"""The report of `fit`."""

from collections.abc import Iterable, Iterator, Sequence

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.render import room
from podresources_agent.cli.render.text import Line, Span, paragraph, plain, table
from podresources_agent.cli.room.outcome import Outcome, Together
from podresources_agent.fit.explain import amount_of
from podresources_agent.model.cpulist import format_cpu_list

Reply = pb.FitResponse

_VERDICTS = {Reply.ADMITTED: Span("admitted", "green"), Reply.REJECTED: Span("rejected", "red")}
_CANNOT_TELL = Span("cannot tell", "yellow")
_FIND_POLICY = "Run doctor to see how to give the agent kubelet's policy, or assume one with --policy and --scope."
NO_ROOM = Span("no room", "red")


def fit_report(
    outcomes: Sequence[Outcome], together: Together | None, skipped: Sequence[str], width: int
) -> Iterator[Line]:
    for outcome in outcomes:
        yield from _workload(outcome, width)
        yield []
    if together:
        yield from room.together_report(together, width)
    if skipped:
        yield from paragraph([], skipped_objects(skipped), width)
    policy, scope = max((each.replies[""].policy, each.replies[""].scope) for each in outcomes)
    yield from paragraph([], f"Policy {policy or 'unknown'}, scope {scope or 'unknown'}.", width)


def _workload(outcome: Outcome, width: int) -> Iterator[Line]:
    reply, exclusion, count = outcome.replies[""], outcome.exclusions.get(""), outcome.count
    verdict: Line = [NO_ROOM] if exclusion else [verdict_of(reply), _with_reason(reply)]
    yield Span(outcome.title, "bold"), ": ", *([room.room_for(count)] if outcome.is_counted else verdict)
    yield from room.indented(room.replicas(outcome), width)
    if not count.needed:
        return
    if exclusion:
        said = [
            f"{room.sentence(exclusion)} Kubelet's verdict would otherwise be: "
            f"{plain([verdict_of(reply), _with_reason(reply)])}."
        ]
    else:
        said = [f"First replica: {plain(verdict)}."] if outcome.is_counted else []
    said += [room.sentence(reply.explanation)] if reply.explanation else []
    yield from room.indented([" ".join(said)] if said else [], width)
    if reply.containers:
        yield from (["  ", *line] for line in table(_placement(reply)))
    if rows := [(each.policy, each.scope, policy_verdict(each)) for each in reply.policy_verdicts]:
        yield from (["  ", *line] for line in table([("POLICY", "SCOPE", "VERDICT"), *rows], optional=("SCOPE",)))
        yield from room.indented([_FIND_POLICY], width)
    sentences = [*reply.notes]
    if outcome.is_counted and not exclusion and reply.verdict != Reply.REJECTED:
        doubt, limit = reply.room.doubt, reply.room.limit
        sentences += [f"The number is uncertain: {doubt}."] if doubt and not reply.explanation.startswith(doubt) else []
        sentences += [f"One more replica would not fit: {limit}."] if limit else []
    sentences += [*room.stranded(outcome, is_many=False), *room.remedies(outcome, wide=False), *room.left_out(outcome)]
    yield from room.indented(sentences, width)


def _placement(reply: Reply) -> Iterator[list[str]]:
    yield ["CONTAINER", "NUMA", "GETS"]
    yield from _rows("(pod)", reply.pod_resources)
    nothing = "a share of the pod's" if reply.pod_resources else "nothing pinned"
    for container in reply.containers:
        yield from list(_rows(container.name, container.resources)) or [[container.name, "", nothing]]


def policy_verdict(under: pb.PolicyVerdict) -> Span:
    verdict = _VERDICTS.get(under.verdict, _CANNOT_TELL)
    return verdict._replace(text=verdict.text + _with_reason(under))


def verdict_of(reply: Reply) -> Span:
    return NO_ROOM if reply.lacks_room else _VERDICTS.get(reply.verdict, _CANNOT_TELL)


def _with_reason(reply: Reply | pb.PolicyVerdict) -> str:
    # A pod that has no room stays Pending, and never gets kubelet's reason.
    return (
        f" with {reply.kubelet_reason}" if reply.kubelet_reason and not reply.kubelet_reason.startswith("OutOf") else ""
    )


def skipped_objects(titles: Sequence[str]) -> str:
    return f"Skipped, since {'they run' if titles[1:] else 'it runs'} no pods: {', '.join(titles)}."


def _rows(owner: str, resources: Iterable[pb.ResourceFit]) -> Iterator[list[str]]:
    """Yield a row for each set of NUMA nodes. An aligned container has only one."""
    by_nodes: dict[str, list[str]] = {}
    for each in resources:
        by_nodes.setdefault(_nodes(each), []).append(amount_of(each.resource_name, each.amount))
    for nodes, amounts in by_nodes.items():
        yield [owner, nodes, ", ".join(amounts)]


def _nodes(resource: pb.ResourceFit) -> str:
    certain, chance = format_cpu_list(resource.numa_nodes), format_cpu_list(resource.chance_numa_nodes)
    if chance:
        return f"{certain}, and {chance} by chance" if certain else f"any of {chance}, by chance"
    return certain or "unknown to kubelet"
