"""Pods that would take what another pod has."""

from podresources_agent.model.pods import TrackedPod
from podresources_agent.tracking.conflicts import defer_acquisitions
from podresources_agent.tracking.records import Record, Records
from podresources_agent.tracking.states import CONFIRM_SECONDS, Phase, PodState
from tests.support.pods import container


def holding(name, cpus, phase=Phase.PUBLISHED):
    return PodState(phase, TrackedPod("default", name, (container("main", cpus),)))


def test_a_pod_that_waits_behind_another_waiting_pod_does_not_begin_its_wait_again():
    """The newcomer wants CPU 2, which the mover wants too, and CPU 3, which the mover keeps while it is held back."""
    records = Records()
    for state in (holding("doubted", [1], Phase.DOUBTED), holding("mover", [3])):
        records.save(Record(state.published.key, state))
    wanted = {state.published.key: state for state in (holding("mover", [1, 2]), holding("newcomer", [2, 3]))}

    for read in range(20):
        moves = {records[name]: state for name, state in wanted.items()}
        defer_acquisitions(read * 0.03, records, moves)
        for record, state in moves.items():
            record.state = state
            records.save(record)
        assert {(state.phase, state.deadline) for state in moves.values()} == {
            (Phase.ENCROACHING, CONFIRM_SECONDS),
            (Phase.CONTENDING, CONFIRM_SECONDS),
        }
