"""The ExplainRejection call: has the model judge a pod in each state that the node was in when kubelet rejected it.

A cause is named only if the model comes to kubelet's verdict, for kubelet's reason.
"""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from math import inf
from typing import NamedTuple

from grpc import StatusCode

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.fit.spec import PodSpec, is_extended
from podresources_agent.history.archive import Archive, PastStates
from podresources_agent.messages.pods import timestamp
from podresources_agent.model.rejections import ALLOCATION_ERROR, ALLOCATION_REASONS
from podresources_agent.server import fit
from podresources_agent.server.handlers import RefusalError
from podresources_agent.server.history import seconds_of
from podresources_agent.server.past import LAYOUT, OFFER, POD, REJECTION, USE
from podresources_agent.server.past.moments import Moment, matches, spell
from podresources_agent.server.past.stocks import stocks_of
from podresources_agent.store.filters import Filter
from podresources_agent.store.records import State

Reply = pb.ExplainRejectionResponse

# The agent learns of a change a little after kubelet makes it: milliseconds later, unless the node is overloaded.
_LAG_SECONDS = 2.0
# A pod that is being admitted is published within this time, unless the admission timeout was raised a lot.
_PUBLISHING_SECONDS = 30.0
_MOST_MOMENTS = 32

_READMITTED = (
    "kubelet had admitted the pod before. It admits every pod again when it restarts, and rejected this one then. "
    "The agent cannot see what kubelet knows while it starts. Often a device plugin has not registered yet"
)


class _Trial(NamedTuple):
    moment: Moment
    fit: pb.FitResponse
    stocks: list[pb.Stock]

    @property
    def has_strays(self) -> bool:
        """Whether something that is in conflict was held by a pod that was never published."""
        at_fault = self.fit.conflicting_resources
        return any(stock.unattributed for stock in self.stocks if stock.amounts.resource_name in at_fault)


async def find_rejection(request: pb.ExplainRejectionRequest, archive: Archive) -> tuple[pb.Rejection, float] | None:
    """Returns the rejection, and a time by which it had happened. What the caller knows fills in for what we lack."""
    given = request.rejection
    if not request.name:
        raise RefusalError(StatusCode.INVALID_ARGUMENT, "give the pod's name or UID")
    notes = (await archive.states(0, inf, REJECTION)).states
    found = await asyncio.to_thread(_sightings, notes, request)
    if len(names := sorted({f"{each.namespace}/{each.name}" for each, _ in found})) > 1:
        raise RefusalError(
            StatusCode.INVALID_ARGUMENT, f"the name {request.name} is ambiguous: it could be {' or '.join(names)}"
        )
    if not found:
        return (given, inf) if given.HasField("time") else None
    # Each run of the agent notes a rejection anew. The first note is the closest to it.
    rejection, seen = max(found, key=lambda pair: (pair[0].time.seconds, -pair[1]))
    if not rejection.HasField("spec") and given.HasField("spec"):
        rejection.spec.CopyFrom(given.spec)
    return rejection, seen


def _sightings(notes: Iterable[State], request: pb.ExplainRejectionRequest) -> list[tuple[pb.Rejection, float]]:
    given = request.rejection
    return [
        (each, note.since)
        for note in notes
        if request.name in ((each := pb.Rejection.FromString(note.encode())).name, each.uid)
        and request.namespace in ("", each.namespace)
        and given.uid in ("", each.uid)
        and (not given.HasField("time") or given.time.seconds == each.time.seconds)
    ]


async def explain(rejection: pb.Rejection, seen: float, request: pb.ExplainRejectionRequest, archive: Archive) -> Reply:
    def unknown(why: str) -> Reply:
        return Reply(rejection=rejection, finding=Reply.CANNOT_TELL, explanation=why)

    if obstacle := _obstacle(rejection, seen):
        return unknown(obstacle)
    question = pb.FitRequest(spec=rejection.spec, policy=request.policy, scope=request.scope)
    pod, start = fit.pod_of(question), seconds_of(rejection.time)
    end = max(start, min(start + 1, seen))
    past = await archive.states(start, end + _LAG_SECONDS + _PUBLISHING_SECONDS)
    if rejection.was_admitted or await asyncio.to_thread(_has_run, rejection, past.states):
        rejection.was_admitted = True
        return unknown(_READMITTED)

    changes = {state.since for state in past.states if state.kind in (LAYOUT, OFFER, USE, POD)}
    times = [start, *sorted(time for time in changes if start < time <= end + _LAG_SECONDS)]
    trials: list[_Trial] = []
    for time in times[:_MOST_MOMENTS]:
        try:
            moment = Moment(time, *past)
        except RefusalError as error:
            if not trials:
                return unknown(str(error))
            break
        trial = await _try(pod, question, moment, past, rejection)
        # A pod that is rejected halfway has taken resources itself. They are no cause.
        if trial.has_strays and any(_is_own(key, rejection) for key in moment.use.pending_pods):
            continue
        trials.append(trial)
        if _agrees(trial.fit, rejection) and not trial.has_strays:
            break
    if not trials:
        return unknown("the pod itself was listed with resources throughout, so what was free before it is unknown")
    return _conclude(rejection, trials, times, end)


def _obstacle(rejection: pb.Rejection, seen: float) -> str:
    if rejection.reason not in ("", *ALLOCATION_REASONS):
        return "that reason is not about topology or exclusive resources, and only those are modelled"
    if not rejection.HasField("time"):
        return "the pod's status does not say when it was rejected"
    if rejection.time.seconds > seen + 1:
        return "the time in the pod's status is later than the agent saw it, so the node's clock was stepped"
    return "" if rejection.HasField("spec") else "the pod's resources are unknown"


def _is_own(key: str, rejection: pb.Rejection) -> bool:
    namespace, _, name = key.partition("/")
    return name == rejection.name and rejection.namespace in ("", namespace)


def _has_run(rejection: pb.Rejection, states: Iterable[State]) -> bool:
    """Kubelet 1.33 and older list a rejected pod too, so it counts only if it held something."""
    own = (state for state in states if state.kind == POD and _is_own(state.key, rejection))
    pods = (pb.Pod.FromString(state.encode()) for state in own)
    return bool(rejection.uid) and any(
        pod.uid == rejection.uid and matches(pod, Filter(exclusive_only=True)) for pod in pods
    )


async def _try(pod: PodSpec, question: pb.FitRequest, moment: Moment, past: PastStates, own: pb.Rejection) -> _Trial:
    resources = {*pod.requests, *(name for container in pod.containers for name in container.requests)}

    def stocks() -> list[pb.Stock]:
        published = {f"{each.namespace}/{each.name}" for each in moment.pods}
        awaited = {key for key in moment.use.pending_pods if key not in published and not _is_own(key, own)}
        later = (state for state in reversed(past.states) if state.kind == POD and state.since > moment.time)
        first = {state.key: state for state in later if state.key in awaited}
        return stocks_of(moment, resources, [pb.Pod.FromString(first[key].encode()) for key in sorted(first)])

    found = await asyncio.to_thread(stocks)
    verdict = await fit.judge(pod, question, *moment.for_model())
    return _Trial(moment, verdict, found)


def _agrees(verdict: pb.FitResponse, rejection: pb.Rejection) -> bool:
    if verdict.verdict != pb.FitResponse.REJECTED:
        return False
    if rejection.reason and verdict.kubelet_reason not in ("", rejection.reason):
        return False
    if rejection.reason != ALLOCATION_ERROR or not rejection.message:
        return True
    # This reason also stands for much that is not modelled, such as a device plugin's failure.
    words = (name if name == "cpu" or is_extended(name) else "memory" for name in verdict.conflicting_resources)
    return "rpc error" not in rejection.message and any(word.lower() in rejection.message.lower() for word in words)


def _conclude(rejection: pb.Rejection, trials: Sequence[_Trial], times: Sequence[float], end: float) -> Reply:
    """The rejection lies between the first of `times` and `end`. The node changed at each of the others."""
    first, notes = trials[0], []
    undecided = [trial for trial in trials if trial.fit.verdict == pb.FitResponse.CANNOT_TELL]
    if agreeing := [trial for trial in trials if _agrees(trial.fit, rejection)]:
        trial = min(agreeing, key=lambda each: each.has_strays)
        notes = list(_doubts(trial, times[0], end))
        finding, explanation = Reply.LIKELY if notes else Reply.EXPLAINED, trial.fit.explanation
        if any(trial.moment.time < time <= end for time in times):
            notes.append("The node changed again within that second, so the holders may have been others by then.")
    elif undecided:
        trial, finding, explanation = undecided[0], Reply.CANNOT_TELL, undecided[0].fit.explanation
    elif len(times) > _MOST_MOMENTS:
        trial, finding, explanation = first, Reply.CANNOT_TELL, "the node changed too often within that second"
    else:
        trial, finding, explanation = first, Reply.MODEL_DISAGREES, _disagreement(first.fit, first.moment.time)
    if not rejection.reason:
        notes.append("Kubelet's reason is unknown, so the model's verdict could not be compared with it.")
    if trial.moment.use.amounts.free_is_upper_bound:
        notes.append("A checkpoint of kubelet's was unreadable, so less may have been free than is shown.")
    trial.fit.at.CopyFrom(at := timestamp(trial.moment.time) or rejection.time)
    return Reply(
        rejection=rejection,
        finding=finding,
        explanation=explanation,
        notes=notes,
        at=at,
        fit=trial.fit,
        stocks=trial.stocks,
    )


def _doubts(trial: _Trial, start: float, end: float) -> Iterator[str]:
    if trial.moment.time > start:
        late = trial.moment.time - end
        when = f"at least {late:.1f}s after the rejection" if late > 0 else "in the same second"
        yield (
            f"This rests on a change of the node that the agent saw {when}. "
            "Only kubelet's verdict suggests that the change came first."
        )
    if trial.has_strays:
        yield "This counts what a pod held that was never published. Kubelet may have rejected it and freed that."


def _disagreement(verdict: pb.FitResponse, time: float) -> str:
    outcome = "admits the pod"
    if verdict.verdict == pb.FitResponse.REJECTED:
        outcome = f"rejects the pod for another reason ({verdict.kubelet_reason or 'which depends on chance'})"
    return (
        f"the model {outcome} on the node as the agent saw it at {spell(time)}, so the cause is unknown. "
        "Kubelet may have counted a pod that the agent never saw, or failed in a way that is not modelled"
    )
