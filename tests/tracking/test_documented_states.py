"""The section "The states of a pod" in docs/how-it-works.md has the same phases and transitions as the code."""

from itertools import pairwise
from pathlib import Path

from podresources_agent.tracking import states
from podresources_agent.tracking.relisting import KubeletPhase
from podresources_agent.tracking.states import TRANSITIONS, Phase, Sign, UidMove, UidPhase
from tests.support.node import ScriptedNode
from tests.support.observer import Observer
from tests.support.pods import pod

PAGE = Path(__file__).parents[2] / "docs/how-it-works.md"
GROUPS = {"unpublished": states.UNPUBLISHED, "listed": states.LISTED, "awaited": states.AWAITED}


def table(first_heading):
    """The rows of the section's table whose first column has this heading."""
    section = PAGE.read_text().split("\n## The states of a pod\n")[1].split("\n## ")[0]
    (text,) = (block for block in section.split("\n\n") if block.startswith(f"| {first_heading} |"))
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines()[2:]]


def members(cell, kind):
    groups = GROUPS | {"any": set(kind)}
    return {member for word in cell.split(", ") for member in groups.get(word) or [kind[word.strip("`")]]}


def test_phases():
    documented = [
        (*members(phase, Phase), group, pending == "yes", bool(deadline))
        for phase, group, pending, _, deadline in table("Phase")
    ]
    assert documented == [
        (phase, group, phase in states.PENDING, (phase, Sign.DEADLINE) in TRANSITIONS)
        for phase in Phase
        for group in GROUPS
        if phase in GROUPS[group]
    ]


def test_transitions_of_a_pod():
    documented = {
        ((phase, sign), *members(target, Phase))
        for phases, signs, target, _ in table("From")
        for phase in members(phases, Phase)
        for sign in members(signs, Sign)
    }
    assert documented == set(TRANSITIONS.items())
    assert ({sign for _, sign in TRANSITIONS}, set(TRANSITIONS.values())) == (set(Sign), set(Phase))


def test_moves_of_a_uid():
    documented = [
        (move.strip("`"), members(sources, UidPhase), *members(target, UidPhase))
        for sources, move, target, _ in table("UID from")
    ]
    assert documented == [(name, *move.value) for name, move in UidMove.__members__.items()]
    assert {target for *_, target in documented} == set(UidPhase)


def test_transitions_of_kubelet(root):
    """These are not a table in the code, so kubelet is led through each of them."""
    node, a, b = ScriptedNode(root), pod("a"), pod("b")
    node.run(a)
    node.run(b)
    observer = Observer(node)
    kubelet = observer.pipeline.tracker._kubelet
    phases = [kubelet.phase]
    for connection, listed, seconds in (
        (0, (a, b), 0.25),
        (1, (), 0.25),
        (1, (a, b), 0.25),
        (2, (), 0.25),
        (2, (a, b), 21),
        (3, (a,), 21),
    ):
        observer.connection, node.kubelet.pods = connection, listed
        for _ in range(int(seconds * 4)):
            observer.after(0.25)
            phases.append(kubelet.phase)
    documented = {
        (source, *members(target, KubeletPhase))
        for sources, target, _ in table("Kubelet from")
        for source in members(sources, KubeletPhase)
    }
    assert documented == {(before, after) for before, after in pairwise(phases) if before is not after}
    assert set(phases) == set(KubeletPhase)
