"""Places pods on the nodes one after another: the workloads of a file together, and the pods that a remedy moves.

Nothing is reserved. Each question to an agent repeats what has been placed on its node so far.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.manifests.workload import Workload, workload_of
from podresources_agent.cli.render import words
from podresources_agent.cli.room.asking import Premises, RoomQuestion, ask, conclude
from podresources_agent.cli.room.outcome import Count, Departure, Move, Outcome, Together
from podresources_agent.cli.room.scheduler import Json, left_out
from podresources_agent.cli.targets.target import Target
from podresources_agent.client import Client
from podresources_agent.fit.spec import parse_spec
from podresources_agent.fit.totals import requests_of

# These bound the number of calls.
_MOST_TOGETHER, _MOST_MOVES, _NODES_AT_A_TIME = 100, 10, 24
_SPREAD = "only one way of spreading the pods over the nodes was tried, and another may fit them all"


class Placing:
    def __init__(self, target: Target, premises: Premises, nodes: Sequence[str]) -> None:
        self._target, self._premises, self._nodes = target, premises, nodes
        self._placed = defaultdict[str, list[tuple[Workload, int]]](list)
        self._moved = defaultdict[str, list[str]](list)

    def together(self, wants: Sequence[tuple[RoomQuestion, Outcome]]) -> Together:
        """Each of these has enough room alone. They are placed in order, as `kubectl apply` creates them."""
        if len(wants) > _MOST_TOGETHER:
            return Together((), doubt=f"there are more than {_MOST_TOGETHER} workloads")
        if self._target.is_many:
            # A DaemonSet's pods have no choice of node, so the others are placed around them.
            wants = sorted(wants, key=lambda want: not want[0].workload.is_per_node)
        counts, had_choice, moves = list[tuple[str, Count]](), False, list[Move]()
        for index, (question, outcome) in enumerate(wants):
            needed, is_first_lack = outcome.count.needed, all(count.is_enough for _, count in counts)
            replies = self._replies_now(question, outcome)
            rooms = {node: reply.room for node, reply in replies.items()}
            # A node that is of less use to the later workloads is filled first.
            later = [each for _, each in wants[index + 1 :]]
            order = sorted(rooms, key=lambda node: sum(each.room_on(node).least for each in later))
            placed = self.put(question.workload, needed, {node: rooms[node].least for node in order})
            possible = sum(room.most for room in rooms.values())
            if possible < needed and had_choice and not self._fails_however_spread(wants[: index + 1]):
                return Together([*counts, (outcome.title, Count(placed, needed, needed))], _SPREAD)
            counts.append((outcome.title, Count(placed, min(needed, possible), needed)))
            if is_first_lack and placed < needed:
                moves = self.moves(question.workload, needed - placed, replies)
            if possible < needed:
                break
            had_choice |= possible > needed and sum(room.most > 0 for room in rooms.values()) > 1
        return Together(counts, moves=moves)

    def _fails_however_spread(self, wants: Sequence[tuple[RoomQuestion, Outcome]]) -> bool:
        """It does not matter which of several equal pods goes where, nor if the nodes lack a resource in total."""
        kinds = {(each._replace(wanted=1, make_room=False).key(), *outcome.exclusions) for each, outcome in wants}
        view, requests = self._premises.view, Counter[str]()
        for question, outcome in wants:
            # The first spec is the smallest.
            one = requests_of(parse_spec(question.workload.spec()))
            requests.update({name: outcome.count.needed * amount for name, amount in one.items()})
        usable = [node for node in self._nodes if any(outcome.room_on(node).most for _, outcome in wants)]
        return len(kinds) == 1 or bool(view and not self._premises.without and view.lacks_in_total(usable, requests))

    def put(self, workload: Workload, needed: int, rooms: Mapping[str, int]) -> int:
        """Fills the nodes in order, and returns how many copies they took."""
        left = needed
        for node, room in rooms.items():
            if count := min(left, room):
                self._placed[node].append((workload, count))
                left -= count
        return needed - left

    def moves(self, workload: Workload, missing: int, replies: Mapping[str, pb.FitResponse]) -> list[Move]:
        """Takes the nodes' remedies, the smallest first, until they make up for the missing copies."""
        remedies = {node: reply.remedy for node, reply in replies.items() if reply.remedy.pods}
        moves, hosts = list[Move](), set[str | None]()
        for node in sorted(remedies, key=lambda node: _rank(remedies[node])):
            # A remedy does not hold for a node that has since been given a moved pod.
            if missing > 0 and len(moves) < _MOST_MOVES and node not in hosts:
                remedy = pb.Remedy()
                remedy.CopyFrom(remedies[node])
                remedy.gain = self.put(workload, missing, {node: remedy.gain})
                self._moved[node] += map(words.name, remedy.pods)
                moves.append(Move(node, remedy, list(self._departures(node, remedy.pods))))
                missing -= remedy.gain
                hosts.update(each.destination for each in moves[-1].departures)
        return moves

    def _replies_now(self, question: RoomQuestion, outcome: Outcome) -> dict[str, pb.FitResponse]:
        """A node on which nothing has been placed still has the room that it had for this workload alone."""
        usable = [node for node in self._nodes if node not in outcome.exclusions]
        touched = [node for node in usable if self._placed.get(node)]
        return {node: outcome.replies[node] for node in usable} | self._ask(question, touched)

    def _departures(self, node: str, pods: Sequence[pb.BoundPod]) -> Iterator[Departure]:
        view = self._premises.view
        on_node = (view.pods_on(node) if view and self._target.is_many else None) or ()
        objects = {(each["metadata"]["namespace"], each["metadata"]["name"]): each for each in on_node}
        for pod in pods:
            departure = Departure(pod)
            if found := objects.get((pod.namespace, pod.name)):
                with suppress(ValueError):  # The model refuses some specs, such as those with very many containers.
                    departure = Departure(
                        pod, self._destination(node, found), left_out(found["spec"], knows_nodes=True)
                    )
            yield departure

    def _destination(self, origin: str, pod: Json) -> str | None:
        assert self._premises.view
        # The API server has filled the spec in, so it has only one reading.
        workload = workload_of("", pod["spec"], "spec")._replace(pod=dict(pod))
        others = [node for node in self._nodes if node != origin and not self._premises.view.exclusion(workload, node)]
        # A node that takes none of the new replicas is the safest place.
        others.sort(key=lambda node: bool(self._placed.get(node)))
        is_sure = True
        for start in range(0, len(others), _NODES_AT_A_TIME):
            answers = self._target.ask_again(
                batch := others[start : start + _NODES_AT_A_TIME], partial(self._takes, workload)
            )
            if node := next((node for node in batch if answers.get(node)), None):
                self._placed[node].insert(0, (workload, 1))
                return node
            is_sure &= all(answers.get(node) is False for node in batch)
        return "" if is_sure else None

    def _takes(self, moved: Workload, client: Client) -> bool | None:
        """An evicted pod's successor arrives before the new replicas, which must then still have their room."""
        *before, (last, count) = [(moved, 1), *self._placed.get(client.node, [])]
        question = RoomQuestion(last, count, before=before, moved=self._moved.get(client.node, ()))
        room = conclude(question, ask(client, question, self._premises)).room
        return True if room.least == count else None if room.most == count else False

    def _ask(self, question: RoomQuestion, nodes: Sequence[str]) -> dict[str, pb.FitResponse]:
        def call(client: Client) -> pb.FitResponse:
            node = client.node if self._target.is_many else ""
            now = question._replace(before=self._placed.get(node, ()), moved=self._moved.get(node, ()))
            return conclude(now, ask(client, now, self._premises))

        replies = self._target.ask_again(nodes, call) if nodes else {}
        unknown = pb.FitResponse(room=pb.Room(most=question.wanted))
        return {node: replies.get(node, unknown) for node in nodes}


def _rank(remedy: pb.Remedy) -> tuple[int, int, int]:
    return len(remedy.pods), sum(pod.controller == pb.BoundPod.NO_CONTROLLER for pod in remedy.pods), -remedy.gain
