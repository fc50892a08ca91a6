"""Counts the copies of a pod that would be admitted one after another, along every path that kubelet could take."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from podresources_agent.fit.admission import Admissions
from podresources_agent.fit.errors import CannotTellError
from podresources_agent.fit.inquiry import unknown_resource
from podresources_agent.fit.kubelets import Kubelet, possible_kubelets
from podresources_agent.fit.managers import Managers
from podresources_agent.fit.plans import Host, Plan, Regime, plan_of
from podresources_agent.fit.prediction import Prediction
from podresources_agent.fit.shares import NOTHING, Share, combined
from podresources_agent.fit.spec import PodSpec, Role
from podresources_agent.fit.stranded import Stranded, stranded_devices
from podresources_agent.fit.totals import NodeTotals, after, copies, describe_shortage, requests_of, short
from podresources_agent.fit.work import Allowance, Steps
from podresources_agent.model.pods import PodName

MAX_WORK = 5000


class Room(NamedTuple):
    """Room in agent.proto describes the fields."""

    least: int
    most: int
    doubt: str = ""
    limit: str = ""
    stranded: Sequence[Stranded] = ()
    # The limit holds whatever is free.
    is_inherent: bool = False


_NONE_AFTER = Room(0, 0, limit="the pods of the earlier workloads have no room")


class Course(NamedTuple):
    """One kubelet that the node may run. It has a plan for each pod that comes before, and last for the pod itself."""

    regime: Regime
    kubelet: Kubelet
    plans: list[Plan]


class _Attempt(NamedTuple):
    """What becomes of one more pod in one state. By chance, it can be both rejected and admitted."""

    course: int
    state: Managers
    rejection: Prediction | None
    ends: Sequence[Managers]


# Each path is the index of a course, and the state that it has reached.
_Paths = list[tuple[int, Managers]]


class Filling:
    """`before` has the pods that are admitted first, each with its number of copies."""

    def __init__(
        self,
        pod: PodSpec,
        before: Sequence[tuple[PodSpec, int]],
        host: Host,
        totals: NodeTotals,
        shares: Mapping[PodName, Share],
    ) -> None:
        self._pods, self._host = [*(earlier for earlier, _ in before), pod], host
        self.before, self.totals, self.shares = before, totals, shares
        self._courses: list[Course] = []
        self.requests, self._left = requests_of(pod), totals.left()
        self._taken_before: set[str] = set()
        for requests, count in ((requests_of(earlier), count) for earlier, count in before if count):
            self._left = after(self._left, requests, count)
            self._taken_before.update(requests)

    def find_courses(self) -> Steps[list[Course]]:
        """There are none if the managers have no say. This raises CannotTellError."""
        courses = [*self._courses]
        for regime in () if courses else self._host.regimes:
            yield
            plans = [plan_of(pod, self._host, regime) for pod in self._pods]
            if all(plan.is_empty for plan in plans):
                continue
            # Only the memory manager can fail because of where best-effort has put a container.
            pins_memory = any(plan.budget or any(need.pins_memory for need in plan.needs) for plan in plans)
            policy = "none" if regime.policy == "best-effort" and not pins_memory else regime.policy
            kubelets = possible_kubelets(self._host, plans, policy)
            courses += [Course(regime._replace(policy=policy), each, plans) for each in kubelets]
        self._courses = courses
        return courses

    def share(self, gone: Collection[PodName]) -> Share:
        return combined(self.shares.get(name, NOTHING) for name in gone)

    def left(self, gone: Collection[PodName]) -> dict[str, int]:
        """What the total requests leave for the copies."""
        left = self._left
        for name in gone:
            left = after(left, self.totals.pods[name].requests, -1)
        return left

    def count(self, wanted: int, gone: Collection[PodName], allowance: Allowance) -> Steps[Room]:
        left = self.left(gone)
        least, most, doubt, last = 0, copies(self.requests, left, wanted), "", list[_Attempt]()
        if any(left.get(name, 0) < 0 for name in self._taken_before):
            return _NONE_AFTER
        try:
            if not (start := (yield from self._start(self.share(gone), allowance))):
                return _NONE_AFTER
            paths, doubt = start
            for pod in self._pods:
                plan = plan_of(pod, self._host, self._host.regimes[0])
                doubt = doubt or unknown_resource(pod, plan, self.totals.allocatable)
            # One copy more than the totals allow is tried, because kubelet asks its managers first.
            for placed in range(min(most + 1, wanted) if paths else 0):
                attempts = yield from self._attempt(paths, -1, allowance)
                if placed == most or not (paths := _reached(attempts)):
                    most, last = placed, attempts
                    break
                doubt = doubt or self._doubt(attempts)
                least += not doubt
            least = least if self._courses or doubt else most
        except CannotTellError as error:
            doubt = doubt or str(error)
        doubt = doubt if least < most else ""
        if most == wanted:
            return Room(least, most, doubt)
        left = after(left, self.requests, most)
        if last and not _reached(last) and (rejection := last[0].rejection):
            limit = rejection.explanation
            if all(each.rejection and each.rejection.is_inherent for each in last):
                return Room(least, most, doubt, limit, is_inherent=True)
        else:
            limit = describe_shortage(self.requests, left, self.totals.allocatable)
        choices = (self._stranded(each, short(self.requests, left)) for each in last)
        return Room(least, most, doubt, limit, min(choices, key=lambda found: sum(e.size for e in found), default=()))

    def _start(self, gone: Share, allowance: Allowance) -> Steps[tuple[_Paths, str] | None]:
        """Returns the states after the earlier pods, with a doubt if one may be rejected, or None if one is."""
        courses = yield from self.find_courses()
        paths, doubt = [(index, each.kubelet.managers.released(gone)) for index, each in enumerate(courses)], ""
        for index, (_, count) in enumerate(self.before):
            for _ in range(count if paths else 0):
                attempts = yield from self._attempt(paths, index, allowance)
                if any(each.rejection for each in attempts):
                    doubt = "the pods of the earlier workloads may not all be admitted"
                if not (paths := _reached(attempts)):
                    return None
        return paths, doubt

    def _attempt(self, paths: _Paths, pod: int, allowance: Allowance) -> Steps[list[_Attempt]]:
        attempts = []
        for index, state in paths:
            regime, kubelet, plans = self._courses[index]
            allowance.spend(1)
            admissions = Admissions(plans[pod], regime.scope, allowance, is_followed=True)
            yield from admissions.explore(kubelet._replace(managers=state))
            ends = [settled for end in admissions.ends for settled in end.settled()]
            attempts.append(_Attempt(index, state, admissions.rejection(), ends))
        return attempts

    def _doubt(self, attempts: Sequence[_Attempt]) -> str:
        """Names what decides whether this copy is admitted, if it is rejected along any path."""
        rejecting = {each.course for each in attempts if each.rejection}
        admitting = {each.course for each in attempts if each.ends}
        if not rejecting:
            return ""
        if both := rejecting & admitting:
            causes = list(_chances(self._courses[min(both)].plans))
        elif {self._courses[each].regime for each in rejecting} != {self._courses[each].regime for each in admitting}:
            causes = [f"the Topology Manager's {self._host.unknown_setting}, which is unknown"]
        else:
            causes = [*self._courses[min(rejecting)].kubelet.unknowns, *self._courses[min(admitting)].kubelet.unknowns]
        return f"it depends on {' and '.join(dict.fromkeys(causes))}"

    def _stranded(self, attempt: _Attempt, short_in_total: Sequence[str]) -> list[Stranded]:
        regime, _, plans = self._courses[attempt.course]
        conflicting = attempt.rejection.conflicting_resources if attempt.rejection else ()
        return stranded_devices(attempt.state, plans[-1], regime, conflicting, short_in_total)


def _reached(attempts: Sequence[_Attempt]) -> _Paths:
    return list(dict.fromkeys((each.course, end) for each in attempts for end in each.ends))


def _chances(plans: Sequence[Plan]) -> Iterator[str]:
    needs = [need for plan in plans for need in plan.needs]
    if any(need.devices for need in needs):
        yield "which devices kubelet happens to pick"
    if any(need.memory and need.role is Role.INIT for need in needs):
        yield "how soon init containers end and free their memory"
