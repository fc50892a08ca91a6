"""The lines that the reports of `fit` and `why` share: how many copies have room, what is stranded, what to move."""

from collections import Counter
from collections.abc import Iterator, Sequence

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.render import nodes, words
from podresources_agent.cli.render.text import Line, Span, paragraph
from podresources_agent.cli.room.outcome import Count, Departure, Move, Outcome, Together
from podresources_agent.fit.explain import listed
from podresources_agent.fit.totals import PODS

_MARKS = {pb.BoundPod.NO_CONTROLLER: " (no controller)"}


def sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def indented(sentences: Sequence[str] | Iterator[str], width: int) -> Iterator[Line]:
    return (line for text in sentences for line in paragraph(["  "], text, width))


def amount(least: int, most: int) -> str:
    return str(least) if least == most else f"{least} to {most}"


def room_for(count: Count) -> Span:
    if not count.needed:
        return Span("needs no more room", "green")
    style = "green" if count.is_enough else "red" if count.is_too_few else "yellow"
    return Span(f"room for {amount(count.least, count.most)} of {words.count(count.needed, 'replica')}", style)


def replicas(outcome: Outcome) -> Iterator[str]:
    if outcome.running:
        yield f"The workload asks for {words.count(outcome.asked, 'replica')}, and has {outcome.running} already."
    elif not outcome.asked and outcome.count.needed:
        yield "The workload asks for no replicas, so the answer is for one."
    if outcome.outdated:
        yield (
            f"The workload has {words.count(outcome.outdated, 'pod')} with other resources or another choice of "
            "nodes, which a rollout would replace. What they hold counts as taken."
        )


def stranded(outcome: Outcome, *, is_many: bool) -> Iterator[str]:
    """Devices are stranded only if the room runs out. Otherwise the count has stopped before it got to them."""
    counts, places = Counter[tuple[str, tuple[str, ...]]](), dict[tuple[str, tuple[str, ...]], set[int]]()
    for node in () if outcome.count.is_enough else outcome.replies:
        for each in outcome.room_on(node).stranded:
            counts[key := (each.resource_name, tuple(each.short_resources))] += each.count
            places.setdefault(key, set()).update(each.numa_nodes)
    for (resource, short), count in counts.most_common():
        noun = words.count(count, "free GPU") if resource.endswith("/gpu") else f"{count} free {resource}"
        where = f" on {words.on_numa(places[resource, short])}" if places[resource, short] and not is_many else ""
        yield f"{noun}{where} {'is' if count == 1 else 'are'} stranded for this pod: {_lack(resource, short, count)}."


def _lack(resource: str, short: Sequence[str], count: int) -> str:
    subject, them = ("it has", "it") if count == 1 else ("they have", "them")
    names = {"cpu": "too few CPUs", "memory": "too little memory"}
    beside = [names.get(name, f"too few {name}") for name in short if name not in (resource, PODS)]
    parts = [f"{subject} {listed(beside)} beside {them}"] if beside else []
    parts += ["the node allows no more pods"] if PODS in short else []
    parts += ["the pod needs more of them together"] if resource in short or not parts else []
    return ", and ".join(parts)


def remedies(outcome: Outcome, *, wide: bool) -> Iterator[str]:
    yield from moves(outcome.moves)
    missing = outcome.count.needed - outcome.count.least - sum(move.remedy.gain for move in outcome.moves)
    usable = {n: r.remedy for n, r in outcome.replies.items() if n not in outcome.exclusions and r.HasField("remedy")}
    if missing <= 0 or not usable:
        return
    if outcome.moves:
        yield (
            f"That still leaves {words.count(missing, 'replica')} without room. After these moves, run the command "
            "again."
        )
    elif "" in usable:
        yield f"Found no pods to move: {usable[''].explanation}."
    else:
        node = min(usable)
        yield f"Found no pods to move. For example, on {node}: {usable[node].explanation}."
    if gave_up := [node for node, remedy in usable.items() if node and remedy.gave_up and not remedy.pods]:
        yield f"The search gave up on {nodes.named(gave_up, wide=wide)}."
    elif "" in usable and usable[""].gave_up and not usable[""].pods and "gave up" not in usable[""].explanation:
        yield "The search gave up before it had tried every set of pods."


def moves(found: Sequence[Move]) -> Iterator[str]:
    for node, remedy, departures in found:
        pods = listed([f"{words.name(each.pod)}{_MARKS.get(each.pod.controller, '')}" for each in departures])
        parts = [f"Moving {pods}{f' from {node}' if node else ''} makes room for {remedy.gain} more."]
        parts += ["The search gave up early, so moving fewer pods may be enough."] if remedy.gave_up else []
        parts += (_destination(each) for each in departures if each.destination is not None)
        if unknown := [words.name(each.pod) for each in departures if each.destination is None]:
            hint = "" if node else ": to find out, run fit --make-room across the cluster"
            parts.append(f"It is unknown whether {listed(unknown)} would fit elsewhere{hint}.")
        yield " ".join(parts)
    controllers = {each.pod.controller for move in found for each in move.departures}
    if pb.BoundPod.NO_CONTROLLER in controllers:
        yield "A pod with no controller is not created again after an eviction."
    if pb.BoundPod.CONTROLLER_UNKNOWN in controllers:
        yield (
            "The pods' controllers are unknown. Before you evict a pod, check that it has a controller other than "
            "a DaemonSet."
        )


def _destination(departure: Departure) -> str:
    if not departure.destination:
        return f"{words.name(departure.pod)} would fit on no other node that was asked."
    aside = f", not considering {listed(departure.left_out)}" if departure.left_out else ""
    return f"{words.name(departure.pod)} would fit on {departure.destination}{aside}."


def left_out(outcome: Outcome) -> list[str]:
    return [f"Not considered: {listed(outcome.left_out)}."] if outcome.left_out else []


def together_report(together: Together, width: int) -> Iterator[Line]:
    title, short = Span("Together", "bold"), [(name, each) for name, each in together.counts if not each.is_enough]
    if not (short or together.doubt):
        yield title, ": ", Span("room for all", "green")
    else:
        is_certain = any(each.is_too_few for _, each in short)
        verdict = Span("not all", "red") if is_certain else Span("perhaps not all", "yellow")
        yield title, ": each fits alone, but ", verdict, " at once"
        rooms = [f"After the earlier workloads are placed, {name} has {room_for(each).text}." for name, each in short]
        doubt = [f"The result is uncertain, since {together.doubt}."] if together.doubt else []
        yield from indented([*rooms, *doubt, *moves(together.moves)], width)
    yield []
