"""The ExplainRejection call: has the model judge a pod in each state that the node was in when kubelet rejected it.

A cause is named only if the model comes to kubelet's verdict, for kubelet's reason.
"""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial
from math import inf
from typing import NamedTuple

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.fit.spec import is_extended
from podresources_agent.history.errors import BadQuestionError, UnknownPastError
from podresources_agent.history.moments import Moment, matches, spell
from podresources_agent.history.queries import Asker, Past
from podresources_agent.history.states import POD
from podresources_agent.history.stocks import stocks_of
from podresources_agent.history.timeline import Instant, Timeline
from podresources_agent.messages.pods import timestamp
from podresources_agent.model.evidence import Checkpoints
from podresources_agent.model.rejections import ALLOCATION_ERROR, ALLOCATION_REASONS
from podresources_agent.store.filters import Filter
from podresources_agent.store.store import Snapshot

Judge = Callable[[Snapshot, Checkpoints], Awaitable[pb.FitResponse]]
Reply = pb.ExplainRejectionResponse

# The agent learns of a change a little after kubelet makes it: milliseconds later, unless the node is overloaded.
_LAG_SECONDS = 2.0
# A pod that is being admitted is published within this time, unless the admission timeout was raised a lot.
_PUBLISHING_SECONDS = 30.0
_MOST_MOMENTS = 32

_READMITTED = (
    "kubelet had admitted the pod before. It admits every pod again when it restarts, as after a reboot, and rejected "
    "this one then. The agent cannot see what kubelet knows while it starts. Often a device plugin has not registered "
    "yet"
)


class _Trial(NamedTuple):
    at: Instant
    fit: pb.FitResponse
    stocks: list[pb.Stock]
    free_is_upper_bound: bool
    # The rejected pod was itself listed with resources then.
    is_listed: bool

    @property
    def has_strays(self) -> bool:
        """Whether something that is in conflict was held by a pod that was never published."""
        at_fault = self.fit.conflicting_resources
        return any(stock.unattributed for stock in self.stocks if stock.amounts.resource_name in at_fault)


def find_rejection(past: Past, request: pb.ExplainRejectionRequest) -> tuple[pb.Rejection, float] | None:
    """Returns the rejection, and a time by which it had happened. What the caller knows fills in for what we lack."""
    given = request.rejection
    notes = past.rejections(request.namespace, request.name, given.uid)
    found = [(pb.Rejection.FromString(data), seen) for data, seen in notes]
    found = [pair for pair in found if not given.HasField("time") or given.time.seconds == pair[0].time.seconds]
    if len(names := sorted({f"{each.namespace}/{each.name}" for each, _ in found})) > 1:
        raise BadQuestionError(f"the name {request.name} is ambiguous: it could be {' or '.join(names)}")
    if not found:
        return (given, inf) if given.HasField("time") else None
    # Each run of the agent notes a rejection anew, and the first note is the closest to it.
    first_notes = {(each.uid, each.time.seconds): (each, seen) for each, seen in sorted(found, key=lambda p: -p[1])}
    # Pods of one name follow each other, so the order of the notes holds even if the clock was stepped between them.
    rejection, seen = max(first_notes.values(), key=lambda pair: (round(pair[1]), pair[0].time.seconds))
    if not rejection.HasField("spec") and given.HasField("spec"):
        rejection.spec.CopyFrom(given.spec)
    notes_of_it = (each for each, _ in found if (each.uid, each.time) == (rejection.uid, rejection.time))
    rejection.was_admitted = any(each.was_admitted for each in (given, *notes_of_it))
    return rejection, seen


def obstacle(rejection: pb.Rejection) -> str:
    """Say why the model cannot judge this rejection at any time, if so."""
    if rejection.was_admitted:
        return _READMITTED
    if rejection.reason not in ("", *ALLOCATION_REASONS):
        return "that reason is not about topology or exclusive resources, and only those are modelled"
    if not rejection.HasField("time"):
        return "the pod's status does not say when it was rejected"
    return "" if rejection.HasField("spec") else "the pod's resources are unknown"


async def explain(rejection: pb.Rejection, seen: float, resources: set[str], keeper: Asker, judge: Judge) -> Reply:
    """Raises UnknownPastError if the node's state at the rejection cannot be told."""
    times, end = await keeper.ask(lambda past: _times(past, rejection, seen))
    trials: list[_Trial] = []
    for at in times[:_MOST_MOMENTS]:
        try:
            trial, node = await keeper.ask(partial(_prepare, at=at, own=rejection, resources=resources))
        except UnknownPastError:
            if not trials:
                raise
            break
        trial = trial._replace(fit=await judge(*node))
        # A pod that is rejected halfway has taken resources itself. They are no cause.
        if not (trial.has_strays and trial.is_listed):
            trials.append(trial)
            if _agrees(trial.fit, rejection) and not trial.has_strays:
                break
    if not trials:
        raise UnknownPastError(
            "the pod itself was listed with resources throughout, so what was free before it is unknown"
        )
    return _conclude(rejection, trials, [at.uptime for at in times], end)


def _times(past: Past, rejection: pb.Rejection, seen: float) -> tuple[list[Instant], float]:
    """Return the earliest time of the rejection and the node's changes after it, and the latest time."""
    start = _start(past.timeline, rejection.time.seconds, seen)
    end = max(start, min(start + 1, seen))
    own = (each for each in past.states(start, end + _PUBLISHING_SECONDS, POD) if _is_own(each.key, rejection))
    # Kubelet 1.33 and older list a rejected pod too, so it has run only if it held something.
    pods = (pod for pod in (pb.Pod.FromString(each.data) for each in own) if pod.uid and pod.uid == rejection.uid)
    if any(matches(pod, Filter(exclusive_only=True)) for pod in pods):
        rejection.was_admitted = True
        raise UnknownPastError(_READMITTED)
    return list(map(past.timeline.time, [start, *past.changes(start, end + _LAG_SECONDS)])), end


def _start(timeline: Timeline, second: int, seen: float) -> float:
    """If the node's clock showed that second twice, the time at which the agent saw the rejection may tell which."""
    readings = timeline.readings(second, slack=1)
    earlier = [each for each in readings if each <= seen + 1]
    if not readings and (at := timeline.period(None, second)[1]).wall == second and at.uptime <= seen + 1:
        return at.uptime
    if not earlier:
        raise UnknownPastError("the time in the pod's status is later than the agent saw it, so the clock was stepped")
    if earlier[-1] - earlier[0] > 1 and seen - earlier[-1] > 1 + _LAG_SECONDS:
        raise UnknownPastError("the node's clock was stepped back, and showed the time of the rejection twice")
    return earlier[-1]


def _is_own(key: str, rejection: pb.Rejection) -> bool:
    namespace, _, name = key.partition("/")
    return name == rejection.name and rejection.namespace in ("", namespace)


def _prepare(
    past: Past, at: Instant, own: pb.Rejection, resources: set[str]
) -> tuple[_Trial, tuple[Snapshot, Checkpoints]]:
    moment = Moment.at(past, at)
    pending, published = moment.use.pending_pods, {f"{each.namespace}/{each.name}" for each in moment.pods}
    awaited = {key for key in pending if key not in published and not _is_own(key, own)}
    first: dict[str, pb.Pod] = {}
    for state in past.states(at.uptime, at.uptime + _PUBLISHING_SECONDS, POD) if awaited else ():
        if state.key in awaited and state.key not in first:
            first[state.key] = pb.Pod.FromString(state.data)
    stocks, is_listed = stocks_of(moment, resources, list(first.values())), any(_is_own(key, own) for key in pending)
    return _Trial(at, pb.FitResponse(), stocks, moment.use.amounts.free_is_upper_bound, is_listed), moment.for_model()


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
        if any(trial.at.uptime < time <= end for time in times):
            notes.append("The node changed again within that second, so the holders may have been others by then.")
    elif undecided:
        trial, finding, explanation = undecided[0], Reply.CANNOT_TELL, undecided[0].fit.explanation
    elif len(times) > _MOST_MOMENTS:
        trial, finding, explanation = first, Reply.CANNOT_TELL, "the node changed too often within that second"
    else:
        trial, finding, explanation = first, Reply.MODEL_DISAGREES, _disagreement(first.fit, first.at.wall)
    if not rejection.reason:
        notes.append("Kubelet's reason is unknown, so the model's verdict could not be compared with it.")
    if trial.free_is_upper_bound:
        notes.append("A checkpoint of kubelet's was unreadable, so less may have been free than is shown.")
    trial.fit.at.CopyFrom(at := timestamp(trial.at.wall) or rejection.time)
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
    if trial.at.uptime > start:
        late = trial.at.uptime - end
        when = f"at least {late:.1f}s after the rejection" if late > 0 else "in the same second"
        yield (
            f"The cause depends on a change of the node that the agent saw {when}. "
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
