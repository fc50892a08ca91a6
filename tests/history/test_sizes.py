"""Physical seconds, when what is known of a holding changes. `usage` also checks that the counter agrees."""

from dataclasses import replace

from podresources_agent.model.devices import Device
from podresources_agent.model.hardware import Backing, Part
from podresources_agent.model.pods import Claim
from tests.support.dra import DRIVER, claim, device
from tests.support.pods import GPU, container, pod
from tests.support.virtual_history import VirtualHistory

SUBJECT, UNNAMED = pod("a"), Claim("default", "net", unnamed_drivers=(DRIVER,))


def sized(amount, is_share=True):
    backing = Backing((Part("GPU-a"),), amount, is_share)
    return replace(SUBJECT, containers=(container(devices=[Device(GPU, "GPU-a::0", backing=backing)]),))


def with_claim(held, subject=SUBJECT):
    return replace(subject, containers=(container(claims=[held]),))


def nics(*names, **backing):
    devices = (replace(device(name), backing=Backing((Part(name),), **{"amount": 1} | backing)) for name in names)
    return claim("net", *devices)


def billed(history, now):
    history.usage(now)
    return {(row.name, bool(row.shared)): (row.seconds, row.physical_seconds) for row in history.rows(now)}


def test_a_size_that_is_learnt_late_counts_from_the_start_and_is_not_forgotten():
    history = VirtualHistory()
    history.at(0, sized(None))
    assert billed(history, 4) == {("a", True): (4, None)}
    history.at(4, sized(0.25))
    history.at(6, sized(None))
    assert billed(history, 8) == {("a", True): (8, 2)}


def test_a_size_that_changes_counts_from_then_on():
    history = VirtualHistory()
    history.at(0, sized(1, is_share=False))
    history.at(2, sized(0.5))
    history.at(6, sized(0.125))
    assert billed(history, 14) == {("a", False): (2, 2), ("a", True): (12, 3)}


def test_admin_access_can_be_learnt_and_refuted():
    history = VirtualHistory()
    for now, backing in enumerate(({}, {"amount": 0, "has_admin_access": True}, {})):
        history.at(10 * now, with_claim(nics("eth0", **backing)))
    assert billed(history, 25) == {("a", False): (25, 15)}


def test_devices_that_are_named_late_leave_the_counted_seconds_alone():
    history = VirtualHistory()
    history.at(0, with_claim(UNNAMED))
    assert billed(history, 4) == {("a", False): (4, None)}
    history.at(4, with_claim(nics("eth0", "eth1")))
    assert billed(history, 10) == {("a", False): (16, 20)}
    assert len(history.ask("eth1", 2)) == 1


def test_a_claim_that_pods_share_is_never_billed_whole_to_each():
    history, other = VirtualHistory(), pod("b")
    for now, held in ((0, UNNAMED), (4, nics("eth0"))):
        history.at(now, with_claim(held), with_claim(held, other))
    assert billed(history, 10) == {("a", True): (10, None), ("b", True): (10, None)}


def test_a_claim_keeps_its_devices_through_a_restart_at_which_they_cannot_be_named():
    first = VirtualHistory()
    first.at(0, with_claim(nics("eth0")))
    second = first.restarted(last_seen=4)
    second.at(6, with_claim(UNNAMED))
    second.at(8, with_claim(nics("eth0")))
    assert [(row.seconds, row.physical_seconds) for row in second.rows(10)] == [(10, 10)]
