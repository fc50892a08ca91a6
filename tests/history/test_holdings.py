"""Who held what and for how long, on a virtual clock."""

from dataclasses import replace

import pytest

from podresources_agent.history.holders import Verdict
from podresources_agent.model.api_pod import Owner
from podresources_agent.model.devices import Device
from tests.support.dra import DRIVER, claim, device
from tests.support.pods import GPU, container, pod
from tests.support.virtual_history import VirtualHistory, described

A, B = pod("a", cpus=[2], gpus=[0]), pod("b", gpus=[0])


@pytest.fixture
def history():
    history = VirtualHistory()
    history.at(10, A)
    return history


def test_holding_times_and_the_last_holder(history):
    history.at(20)
    history.at(30, B)
    a, b = ("a", 10, True, 20), ("b", 30, False, None)
    assert [history.ask("GPU-0", at) for at in (10, 20, 30)] == [[a], Verdict.NOBODY, [b]]
    assert [history.ask("GPU-0", *span) for span in ((15, 35), (20, 29))] == [[a, b], Verdict.NOBODY]
    assert [each.pod.name for each, *_ in history.report("GPU-0", 25, 25).last_holdings] == ["a"]
    assert history.usage(35) == {("a", "cpu"): 10, ("a", GPU): 10, ("b", GPU): 5}


def test_what_a_pod_keeps_through_a_change_is_one_holding(history):
    deleted, added = history.at(20, replace(A, containers=(container(cpus=[3, 4], gpus=[0]),)))
    assert (deleted.tenure, added.tenure) == ((10, True), (20, False))
    assert history.ask("GPU-0", 25) == [("a", 10, True, None)]
    assert history.ask("cpu2", 15) == [("a", 10, True, 20)]
    assert history.usage(30) == {("a", "cpu"): 30, ("a", GPU): 20}


@pytest.mark.parametrize(("has_ended", "seconds", "earliest"), [(True, 10, [20]), (False, 92, [])])
def test_a_pod_that_is_in_doubt_after_a_gap_is_counted_for_it_only_if_it_lives(history, has_ended, seconds, earliest):
    history.at(20, A, stale=True)
    history.at(100, A, in_doubt=[A])
    assert history.usage(100.5) == {("a", "cpu"): 10, ("a", GPU): 10}
    history.at(101, A, in_doubt=[A])
    events = history.at(101.5, *[A] * (not has_ended))
    assert [event.earliest_time for event in events] == earliest
    history.at(102)
    assert history.usage(110) == {("a", "cpu"): seconds, ("a", GPU): seconds}


def test_a_question_about_the_time_of_a_doubt_is_answered_once_it_is_decided(history):
    history.at(20, A, stale=True)
    history.at(100, A, in_doubt=[A])
    history.at(103, A, in_doubt=[A])
    assert history.ask("GPU-0", 102) == Verdict.NOT_OBSERVING
    history.at(104, A)
    assert history.ask("GPU-0", 102) == [("a", 10, True, None)]


@pytest.mark.parametrize("interruption", ["restart", "outage"])
def test_a_second_gap_ends_only_the_pod_in_doubt_where_the_first_began(history, interruption):
    other = pod("other", gpus=[1])
    history.at(15, A, other)
    history.at(20, A, other, stale=True)
    for now in (500, 503):
        history.at(now, A, other, in_doubt=[A])
    if interruption == "restart":
        history = history.restarted(history.present().mark.observed_until)
    else:
        history.at(503, A, other, in_doubt=[A, other], stale=True)
    history.at(600)
    history.at(620)
    assert {row.name: row.seconds for row in history.rows(620)} == {"a": 10, "other": 488}


def test_a_claim_that_becomes_shared_costs_a_pod_in_doubt_no_usage():
    first, second = (pod(name, container(claims=[claim("c", device("gpu-0"))])) for name in ("first", "second"))
    history = VirtualHistory()
    history.at(10, first)
    history.at(20, first, stale=True)
    history.at(500, first, second, in_doubt=[first])
    history.at(501, first, second)
    shares = f"{DRIVER} share"
    assert history.usage(510) == {("first", DRIVER): 491, ("first", shares): 9, ("second", shares): 10}


def test_a_doubt_that_begins_after_a_gap_does_not_reach_back_into_it(history):
    history.at(20, A, stale=True)
    history.at(100, A)
    history.at(101, A, in_doubt=[A])
    [deleted] = history.at(102)
    assert (deleted.earliest_time, history.usage(110)["a", GPU]) == (None, 92)


def test_a_uid_and_an_owner_that_are_learnt_late_apply_from_the_start():
    history = VirtualHistory()
    history.at(10, replace(B, uid=""))
    events = history.at(20, B) + history.at(25, replace(B, owner=Owner("batch/v1", "Job", "train", "u")))
    assert [(event.action.name, event.tenure.since) for event in events] == [
        ("DELETED", 10),
        ("ADDED", 10),
        ("MODIFIED", 10),
    ]
    assert history.rows(30) == [("default", "b", B.uid, GPU, False, "Job/train", 20, None)]


def test_while_kubelet_was_away_only_what_outlasted_it_is_known(history):
    ending, starting = pod("ending", gpus=[2]), pod("starting", gpus=[3])
    history.at(15, A, ending)
    history.at(20, A, ending, stale=True)
    assert [history.ask(gpu, 22) for gpu in ("GPU-0", "GPU-1")] == [Verdict.NOT_OBSERVING] * 2
    assert history.usage(25)["a", GPU] == 10
    deleted, added, _ = history.at(30, A, starting)
    assert (deleted.earliest_time, deleted.time, added.tenure) == (20, 30, (30, True))
    assert [history.ask(gpu, 25) for gpu in ("GPU-0", "GPU-2")] == [[("a", 10, True, None)], Verdict.NOT_OBSERVING]
    assert history.usage(40) == {("a", "cpu"): 30, ("a", GPU): 30, ("ending", GPU): 5, ("starting", GPU): 10}


def test_only_the_same_things_under_the_same_uid_last_through_a_restart(history):
    namesake, moved, late, gone = (
        pod(name, gpus=[n]) for n, name in enumerate(("namesake", "moved", "late", "gone"), 1)
    )
    history.at(10, A, namesake, moved, late, gone)
    after = history.restarted(20)
    pods = A, pod("namesake", gpus=[1]), pod("moved", uid=moved.uid, gpus=[9])
    after.at(50, *pods)
    after.at(52, *pods, late)
    after.at(56, *pods, late)
    after.at(58, *pods, late, gone)
    since = {name.name: tenure.since for name, tenure in after.store.snapshot.tenures.items()}
    assert since == {"a": 10, "namesake": 50, "moved": 50, "late": 10, "gone": 58}
    usage = after.usage(60, counted_since=20)
    assert [usage[name, GPU] for name in ("a", "late", "moved", "gone")] == [50, 50, 20, 12]
    assert [row.seconds for row in after.rows(60) if row.name == "namesake"] == [10, 10]


def test_what_a_pod_has_twice_counts_once():
    history, gpu = VirtualHistory(), claim("c", "gpu-0")
    containers = container("x", cpus=[2], claims=[gpu]), container("y", cpus=[3], claims=[gpu])
    history.at(10, replace(pod("p", *containers), cpu_ids=(2, 3, 4)))
    assert history.usage(11) == {("p", "cpu"): 3, ("p", DRIVER): 1}
    assert len(history.ask("gpu-0", 11)) == 2


def test_shares_are_told_apart_from_whole_devices():
    history, together = VirtualHistory(), claim("together", "gpu-1")
    replicas = described(pod("replicas", devices=[Device(GPU, "GPU-a::0"), Device(GPU, "GPU-a::1")]))
    shares = described(pod("shares", claims=[claim("c", device("gpu-0", share_id="x"), device("gpu-0", share_id="y"))]))
    first, second = pod("first", claims=[together]), pod("second", claims=[together])
    history.at(10, B, replicas, shares, first)
    history.at(12, B, replicas, shares, first, second)
    history.at(15, B, replicas, shares, second)
    assert history.usage(20) == {
        ("b", GPU): 10,
        ("replicas", f"{GPU} share"): 20,
        ("shares", f"{DRIVER} share"): 20,
        ("first", DRIVER): 2,
        ("first", f"{DRIVER} share"): 3,
        ("second", f"{DRIVER} share"): 3,
        ("second", DRIVER): 5,
    }


def test_a_change_of_one_claim_looks_at_no_other_pod():
    class Unreadable(tuple):
        def __iter__(self):
            raise AssertionError("another claim's pod was looked at")

    history, ours, theirs = VirtualHistory(), claim("ours", "gpu-0"), claim("theirs", "gpu-1")
    bystander, both = pod("bystander", claims=[theirs]), pod("both", claims=[ours, theirs])
    history.at(10, bystander, both)
    history.at(11, bystander, both)
    pods = history.recorder.pods
    pods[bystander.key] = pods[bystander.key]._replace(holdings=Unreadable())
    history.at(12, bystander, both, pod("twin", namespace="other", claims=[theirs]))
    assert {each.allotment.claim: each.is_shared for each in pods[both.key].holdings} == {"ours": False, "theirs": True}
    history.at(13, bystander, both, pod("joiner", claims=[ours]))
    assert {each.allotment.claim: each.is_shared for each in pods[both.key].holdings} == {"ours": True, "theirs": True}
