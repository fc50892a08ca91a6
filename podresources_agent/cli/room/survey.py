"""Asks every node about every workload, and adds the answers up."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.manifests.kinds import CONTROLLERS
from podresources_agent.cli.manifests.workload import Workload
from podresources_agent.cli.progress import progress
from podresources_agent.cli.room.asking import Premises, RoomQuestion, ask, conclude
from podresources_agent.cli.room.outcome import Count, Outcome, Together
from podresources_agent.cli.room.placing import Placing
from podresources_agent.cli.room.running import Replica, replicas_among, replicas_listed
from podresources_agent.cli.room.scheduler import left_out
from podresources_agent.cli.targets.answers import Answer
from podresources_agent.cli.targets.target import Target
from podresources_agent.client import Client
from podresources_agent.fit.totals import PODS

if TYPE_CHECKING:
    from podresources_agent.cli.room.view import ClusterView

# Fewer calls than this take well under a second.
_CALLS_WORTH_A_BAR = 20


class Findings(NamedTuple):
    outcomes: list[Outcome]
    # It is None unless several workloads need room at once, and each has enough alone.
    together: Together | None


def cluster_view(target: Target) -> "ClusterView | None":
    if not (nodes := target.as_nodes()):
        return None
    from podresources_agent.cli.room.view import ClusterView  # A command on a socket starts sooner without it.

    # Several rounds of questions go to the same agents.
    nodes.fix_agents()
    return ClusterView(nodes)


class RoomSurvey:
    """Call `replies` with a client of each node, and then `findings` with what it returned for them."""

    def __init__(
        self,
        target: Target,
        workloads: Sequence[Workload],
        premises: Premises,
        *,
        make_room: bool,
        is_one_more: bool = False,
    ) -> None:
        """`is_one_more` asks for one pod of each workload, however many replicas it has."""
        self._target, self._workloads, self._premises = target, workloads, premises
        # The replicas of a workload are None if they cannot be listed.
        self._replicas = list(self._find_replicas())
        self._needed, self._questions = list[int](), list[RoomQuestion]()
        for workload, found in zip(workloads, self._replicas, strict=True):
            # A workload that is scaled to zero is judged as one replica.
            needed = max(0, max(1, workload.replicas) - sum(each.is_current for each in found or ()))
            self._needed.append(1 if is_one_more else needed)
            wanted = 1 if workload.is_per_node else max(1, self._needed[-1])
            self._questions.append(RoomQuestion(workload, wanted, make_room, found or ()))
        self._keys = [each.key() for each in self._questions]

    def replies(self, client: Client) -> list[pb.FitResponse]:
        distinct, replies = dict(zip(self._keys, self._questions, strict=True)), {}
        has_bar = not self._target.is_many and len(distinct) >= _CALLS_WORTH_A_BAR
        with progress("Judging pods", len(distinct), is_wanted=has_bar) as advance:
            for key, question in distinct.items():
                replies[key] = ask(client, question, self._premises)
                advance()
        return [conclude(each, replies[key]) for key, each in zip(self._keys, self._questions, strict=True)]

    def findings(self, replies: Mapping[str, Sequence[pb.FitResponse]]) -> Findings:
        def placing() -> Placing:
            return Placing(self._target, self._premises, list(replies))

        outcomes = [
            self._outcome(index, {node: each[index] for node, each in replies.items()}, placing)
            for index in range(len(self._workloads))
        ]
        pairs = zip(self._questions, outcomes, strict=True)
        wants = [(q, each) for q, each in pairs if each.count.needed and each.asked and not q.workload.is_alone]
        is_open = len(wants) > 1 and all(each.count.is_enough for _, each in wants)
        return Findings(outcomes, placing().together(wants) if is_open else None)

    def _outcome(self, index: int, replies: Mapping[str, pb.FitResponse], placing: Callable[[], Placing]) -> Outcome:
        workload, replicas, view = self._workloads[index], self._replicas[index], self._premises.view
        running = [each for each in replicas or () if each.is_current]
        exclusions = {
            node: why for node in replies if view and (why := view.exclusion(workload, node or self._target.node))
        }
        needed, asked = self._needed[index], workload.replicas
        if workload.is_per_node:
            running = [each for each in running if not self._target.is_many or each.node in replies]
            served = {each.node if self._target.is_many else "" for each in running}
            exclusions |= dict.fromkeys(served, "one of its pods runs here already")
            # One that no node takes at all is reported as a pod without room.
            needed = len(replies) - len(exclusions) or int(not served)
            asked = needed + len(served)
        usable = {node: reply for node, reply in replies.items() if node not in exclusions}
        least, most = (min(needed, sum(getattr(r.room, end) for r in usable.values())) for end in ("least", "most"))
        outcome = Outcome(workload.title, replies, Count(least, most, needed), asked, len(running))
        outcome.outdated, outcome.exclusions = sum(not each.is_current for each in replicas or ()), exclusions
        outcome.left_out = list(self._left_out(workload, usable, knows_replicas=replicas is not None))
        if self._questions[index].make_room and least < needed:
            (plan := placing()).put(workload, needed, {node: reply.room.least for node, reply in usable.items()})
            outcome.moves = plan.moves(workload, needed - least, usable)
        return outcome

    def _left_out(
        self, workload: Workload, usable: Mapping[str, pb.FitResponse], *, knows_replicas: bool
    ) -> Iterator[str]:
        if not workload.specs:
            return
        view = self._premises.view
        yield from left_out(workload.spec(), knows_nodes=view is not None)
        if view:
            yield from (f"the taint {key}" for key in view.assumed_tolerations(workload.spec()))
            yield from ["the namespace's quota"] if view.has_quota(workload.namespace) else ()
        yield from () if knows_replicas else ["replicas that already run"]
        unchecked = {name for each in usable.values() if each.room.most for name in each.room.unchecked_totals}
        yield from ["the node's limit on pods"] if PODS in unchecked else ()
        if resources := sorted(unchecked - {PODS}):
            yield f"other pods' requests that the agent cannot see ({', '.join(resources)})"

    def _find_replicas(self) -> Iterator[list[Replica] | None]:
        """If one node is asked, only its own replicas count."""
        view, listed = self._premises.view, None

        def staying(replicas: Iterable[Replica]) -> list[Replica]:
            near = (each for each in replicas if self._target.is_many or each.node == self._target.node)
            return [each for each in near if each.name not in self._premises.without]

        for each in self._workloads:
            if self._premises.at or each.kind not in CONTROLLERS or not each.name:
                yield []
            elif view:
                pods = view.pods_like(each, each.namespace)
                yield None if pods is None else staying(replicas_among(pods, each))
            else:
                if listed is None:
                    listed = self._listed()
                found = ((node, replicas_listed(pods, each)) for node, pods in listed.items())
                yield staying(replica._replace(node=node) for node, replicas in found for replica in replicas)

    def _listed(self) -> dict[str, Sequence[pb.Pod]]:
        """The pods by node, where there is no API server to ask."""
        return self._target.gather(lambda client: Answer[Sequence[pb.Pod]](client.list().pods)).values
