import os
import time

import pytest

from podresources_agent.logs import Problems
from podresources_agent.model.dra import Health
from podresources_agent.simulator.checkpoints import dra_health_state
from podresources_agent.simulator.files import put
from podresources_agent.sources.dra_health import DRA_HEALTH, DraHealthReader
from tests.support.dra import DRIVER, device

KEY, HEALTHY, HOUR = device("gpu-0").key, Health(True), 3600


class Node:
    def __init__(self, root):
        self.root, self.path, self.problems = root, root / "dra_health_state", Problems()
        self._reader = DraHealthReader(self.problems)

    def write(self, reports, reported_ago=0, written_ago=0, timeout=0):
        put(self.path, dra_health_state(reports, time.time() - reported_ago, timeout))
        os.utime(self.path, (0, time.time() - written_ago))

    def register(self, *sockets):
        (self.root / "plugins_registry").mkdir()
        for name in sockets:
            (self.root / "plugins_registry" / name).touch()

    def read(self):
        return self._reader.read(self.root, is_poll=True)


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path)


@pytest.fixture
def wait(monkeypatch):
    def advance(seconds):
        later = time.monotonic() + seconds
        monkeypatch.setattr(time, "monotonic", lambda: later)

    return advance


@pytest.mark.parametrize(
    ("sockets", "expected"),
    [
        ([f"{DRIVER}-reg.sock"], {KEY: HEALTHY}),
        ([f"{DRIVER}-q3_Zt-0bXk8-reg.sock"], {KEY: HEALTHY}),
        (["csi.example.com-reg.sock", "dra-Vb7_mQ2-xLr0aT9uKe4HZw-reg.sock"], {KEY: HEALTHY}),
        ([], {KEY: HEALTHY}),
        (["csi.example.com-reg.sock"], {}),
        (["dra-other.example.com-reg.sock"], {}),
        (None, {}),
    ],
)
def test_an_old_file_is_current_unless_the_driver_is_seen_to_be_gone(node, sockets, expected):
    node.write({KEY: HEALTHY}, reported_ago=HOUR, written_ago=HOUR)
    if sockets is not None:
        node.register(*sockets)
    assert node.read() == expected


@pytest.mark.parametrize(
    ("age", "timeout", "expected"), [(20, 0, {KEY: HEALTHY}), (40, 0, {}), (40, 60, {KEY: HEALTHY})]
)
def test_a_report_that_was_overdue_when_the_file_was_written_has_expired(node, age, timeout, expected):
    node.register(f"{DRIVER}-reg.sock")
    node.write({KEY: HEALTHY}, reported_ago=age, timeout=timeout)
    assert node.read() == expected


def test_a_dropped_report_lasts_one_more_timeout(node, wait):
    node.register(f"{DRIVER}-reg.sock")
    node.write({KEY: HEALTHY}, reported_ago=HOUR, written_ago=HOUR)
    before = node.read()
    wait(HOUR)
    node.write({})
    assert node.read() is before
    wait(29)
    assert node.read() == {KEY: HEALTHY}
    wait(2)
    assert node.read() == {}


def test_a_driver_that_says_unknown_is_believed_at_once(node):
    node.write({KEY: HEALTHY})
    assert node.read() == {KEY: HEALTHY}
    node.write({KEY: Health()})
    assert node.read() == {}


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("}}}}", "", "not valid JSON"),
        ('"LastUpdated":"', '"LastUpdated":"x', "LastUpdated is not a time"),
        ('Timeout":0', 'Timeout":-1', "HealthCheckTimeout is out of range"),
        ('"Healthy"', "true", "Health has an unexpected form"),
    ],
)
def test_a_malformed_file_gives_unknown_and_its_cause(node, old, new, cause):
    put(node.path, dra_health_state({KEY: HEALTHY}, time.time(), 0).replace(old, new))
    assert node.read() == {}
    assert cause in node.problems.current[DRA_HEALTH]
