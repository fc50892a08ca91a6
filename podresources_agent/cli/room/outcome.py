"""What `fit` has found, for its reports and its exit code."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from podresources_agent.api import agent_pb2 as pb


class Count(NamedTuple):
    """There is certainly room for `least` of the `needed` copies, and perhaps for `most`."""

    least: int
    most: int
    needed: int

    @property
    def is_enough(self) -> bool:
        return self.least >= self.needed

    @property
    def is_too_few(self) -> bool:
        return self.most < self.needed


class Departure(NamedTuple):
    pod: pb.BoundPod
    # It would fit on this node. This is empty if it fits on no other node, and None if that is unknown.
    destination: str | None = None
    # This names what the pod has that was not applied in finding that node.
    left_out: Sequence[str] = ()


class Move(NamedTuple):
    node: str
    remedy: pb.Remedy
    departures: Sequence[Departure]


@dataclass
class Outcome:
    """This is about one workload by itself. If only one node was asked, its name is empty."""

    title: str
    replies: Mapping[str, pb.FitResponse]
    count: Count
    asked: int = 1
    # These replicas run already, with the manifest's resources and with others.
    running: int = 0
    outdated: int = 0
    # This says for some nodes why the pod cannot go there, whatever kubelet would say.
    exclusions: Mapping[str, str] = field(default_factory=dict)
    left_out: Sequence[str] = ()
    moves: Sequence[Move] = ()

    @property
    def is_counted(self) -> bool:
        """A report on one pod gives its verdict, and not a number."""
        return self.asked != 1 or bool(self.running)

    def room_on(self, node: str) -> pb.Room:
        return pb.Room() if node in self.exclusions else self.replies[node].room

    @property
    def admitted_on(self) -> list[str]:
        admitting = (node for node, reply in self.replies.items() if reply.verdict == pb.FitResponse.ADMITTED)
        return [node for node in admitting if node not in self.exclusions]


class Together(NamedTuple):
    """The workloads of the files, placed one after another."""

    # These end with the first workload that is found to have too little room.
    counts: Sequence[tuple[str, Count]]
    # This says why it is unknown whether all would fit.
    doubt: str = ""
    # These make room for the first workload that lacks it.
    moves: Sequence[Move] = ()
