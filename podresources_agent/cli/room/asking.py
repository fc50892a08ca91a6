"""Asks one agent about a workload, and makes one reply of those for each spec that its pod may have."""

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.manifests.workload import Workload
from podresources_agent.cli.room.running import Replica
from podresources_agent.client import Client, UnimplementedError
from podresources_agent.client.calls import spec_message
from podresources_agent.fit.spec import parse_spec
from podresources_agent.fit.totals import requests_of

if TYPE_CHECKING:
    from podresources_agent.cli.room.view import ClusterView

Reply = pb.FitResponse

_NOT_PINNED = "the virtual machine wants dedicated CPUs, and kubelet does not pin CPUs on this node"


class Premises(NamedTuple):
    """These hold for every question of one command."""

    policy: str = ""
    scope: str = ""
    at: datetime | None = None
    # These pods are taken to have gone. Each is namespace/name.
    without: Sequence[str] = ()
    view: "ClusterView | None" = None


class RoomQuestion(NamedTuple):
    workload: Workload
    wanted: int
    make_room: bool = False
    # A remedy must not name these pods.
    staying: Sequence[Replica] = ()
    # These have been placed on the node already, and these have been moved off it.
    before: Sequence[tuple[Workload, int]] = ()
    moved: Sequence[str] = ()

    def key(self) -> object:
        """Workloads that differ only in what the daemon is not told, such as images, have the same key."""
        specs = tuple(spec_message(each).SerializeToString(deterministic=True) for each in self.workload.specs)
        return specs, self.wanted, self.make_room, tuple(self.staying) if self.make_room else ()


def ask(client: Client, question: RoomQuestion, premises: Premises) -> list[Reply]:
    """Returns a reply for each variant of the pods' specs."""
    workload, view, replies = question.workload, premises.view, []
    variants = max(len(each.specs) for each in (workload, *(each for each, _ in question.before)))
    for variant in range(variants if workload.specs else 0):
        spec, before = workload.spec(variant), [(each.spec(variant), count) for each, count in question.before]
        resources = {name for each in (spec, *(each for each, _ in before)) for name in requests_of(parse_spec(each))}
        reply = client.fit(
            spec,
            policy=premises.policy,
            scope=premises.scope,
            at=premises.at,
            replicas=question.wanted if question.wanted > 1 else 0,
            without=[*premises.without, *question.moved],
            make_room=question.make_room,
            staying=[each.name for each in question.staying if question.make_room and each.node == client.node],
            totals=view.totals(client.node, resources) if view else None,
            before=[pb.Replicas(spec=spec_message(each), count=count) for each, count in before],
        )
        if not reply.HasField("room"):
            raise UnimplementedError("the agent is of an older release, which cannot count replicas")
        replies.append(reply)
    return replies


def conclude(question: RoomQuestion, replies: Sequence[Reply]) -> Reply:
    """An answer stands only if every spec that the pod may have gets it."""
    workload, reply = question.workload, Reply()
    if not replies:
        room = pb.Room(most=question.wanted, doubt=workload.doubt)
        return Reply(verdict=Reply.CANNOT_TELL, explanation=workload.doubt, room=room)
    reply.CopyFrom(next((each for each in replies if each.verdict == Reply.CANNOT_TELL), replies[0]))
    reply.notes[:0] = workload.notes
    rooms = [each.room for each in replies]
    reply.room.CopyFrom(max(rooms, key=lambda room: room.most))
    reply.room.least = min(room.least for room in rooms)
    depends = (
        f"it depends on {' and '.join(workload.depends_on) or 'what is added to the pods of the earlier workloads'}"
    )
    if reply.room.least < reply.room.most:
        reply.room.doubt = next(filter(None, (room.doubt for room in rooms)), depends)
    if len({each.remedy.SerializeToString() for each in replies}) > 1:
        reply.remedy.CopyFrom(pb.Remedy(explanation=depends))

    rejections = [each for each in replies if each.verdict == Reply.REJECTED]
    if reply.verdict == Reply.CANNOT_TELL or len(rejections) == len(replies):
        return reply
    pinned = {each.resource_name for container in reply.containers for each in container.resources}
    if rejections:
        doubt = f"{depends}. It may be admitted, or rejected since {rejections[0].explanation}"
    else:
        doubt = _NOT_PINNED if workload.needs_pinned_cpus and "cpu" not in pinned else workload.doubt
    if doubt:
        reply.verdict, reply.explanation, reply.kubelet_reason = Reply.CANNOT_TELL, doubt, ""
        reply.room.least, reply.room.doubt, reply.lacks_room = 0, doubt, False
        del reply.containers[:], reply.pod_resources[:], reply.conflicting_resources[:]
    return reply
