"""What -o json and -o yaml of `fit` have beside the agents' replies."""

from collections.abc import Sequence
from typing import Any

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.room.outcome import Departure, Move, Outcome, Together


def outcome_document(outcome: Outcome) -> dict[str, Any]:
    replicas = {"asked": outcome.asked, "running": outcome.running, **outcome.count._asdict()}
    return {"replicas": replicas, "moves": _moves(outcome.moves), "left_out": list(outcome.left_out)}


def together_document(together: Together | None) -> dict[str, Any] | None:
    if together is None:
        return None
    pods = [{"object": title, **count._asdict()} for title, count in together.counts]
    return {"pods": pods, "moves": _moves(together.moves), "doubt": together.doubt}


def _moves(moves: Sequence[Move]) -> list[dict[str, Any]]:
    return [
        {"node": node, "gain": remedy.gain, "gave_up": remedy.gave_up, "pods": list(map(_departure, departures))}
        for node, remedy, departures in moves
    ]


def _departure(departure: Departure) -> dict[str, Any]:
    pod, controller = departure.pod, pb.BoundPod.Controller.Name(departure.pod.controller)
    return {"namespace": pod.namespace, "name": pod.name, "controller": controller, "fits_on": departure.destination}
