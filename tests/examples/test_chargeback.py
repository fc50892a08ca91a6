"""The chargeback example against the real daemon.

Totals are compared with the times in an unbroken stream of the same daemon, so the machine's speed plays no part.
"""

import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from examples import chargeback
from podresources_agent.api import agent_pb2 as pb
from podresources_agent.client import Client
from tests.support.mirror import Event, held_by
from tests.support.pods import GPU, container, pod
from tests.support.recording import frames
from tests.support.waiting import TIMEOUT, wait_for

# The example of release 0.2.0 wrote this file. It has a gap, a skip, and a running pod whose UID was learnt late.
RELEASED_LEDGER = Path(__file__).with_name("ledger-0.2.0.json")


def report_of(path):
    with closing(chargeback.Ledger(path, Client(), read_only=True)) as ledger:
        return ledger.report()


class Example:
    def __init__(self, path, socket):
        self.path, self._socket = path, socket
        self.start()

    def _call(self, function, *arguments, **options):
        environment = {**os.environ, "PODRESOURCES_AGENT_SOCKET": str(self._socket)}
        return function([sys.executable, chargeback.__file__, self.path, *arguments], env=environment, **options)

    def start(self):
        self._process = self._call(subprocess.Popen)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def catch_up(self, agent):
        """Returns the report once it covers all that has happened."""
        agent.wait_until_stale(False)
        agent.list(consistent=True)
        mirror = agent.watch(allow_bookmarks=True)
        now = seconds(mirror.wait(lambda: mirror.events)[0].time)
        mirror.close()
        wait_for(lambda: report_of(self.path)["until"] > now)
        return report_of(self.path)

    def run(self, *arguments):
        return self._call(subprocess.run, *arguments, capture_output=True, text=True)


@pytest.fixture
def example(root, tmp_path):
    example = Example(tmp_path / "ledger.db", root / "run/agent.sock")
    yield example
    example.kill()


def seconds(timestamp):
    return timestamp.ToMicroseconds() / 1e6


def flat(report):
    rows = report["held_seconds"].items()
    return {(key.rpartition("/")[2], resource): value for key, row in rows for resource, value in row.items()}


def close_to(totals):
    return pytest.approx(totals, abs=1e-4)


def uninterrupted(events, until):
    """Integrates what is held over time, which is not how the example goes about it."""
    totals, holding, last = Counter(), {}, 0
    resources = {d.id: d.resource_name for e in events for c in e.pod.containers for d in c.devices}
    changes = [(seconds(e.time if e.resource_version else e.pod.held_since), e) for e in events if e.HasField("pod")]
    for moment, event in [*sorted(changes, key=lambda change: change[0]), (until, Event())]:
        for uid, items in holding.items():
            for item in items:
                totals[uid, "cpu" if isinstance(item, int) else resources[item]] += moment - last
        holding[event.uid], last = () if event.action == Event.DELETED else held_by(event.pod), moment
    return dict(totals)


def usage(agent, until):
    request = pb.GetUsageRequest()
    request.until.FromMicroseconds(round(until * 1e6))
    return {
        (row.uid, row.resource_name): row.held_seconds for row in agent.stub.GetUsage(request, timeout=TIMEOUT).rows
    }


def test_its_own_restarts_change_no_total(recorded, start, example):
    first, *rest = frames("lifecycle")
    recorded.play(first)
    agent = start(admission_timeout="1h", pods_api=False, bookmark_interval="100ms")
    mirror = agent.watch()
    example.catch_up(agent)
    for frame in rest[: max(index for index, frame in enumerate(rest) if "expect" in frame) + 1]:
        if frame.get("note", "").startswith(("holder takes", "stuck holds")):
            example.kill()
        elif frame.get("note", "").startswith(("toobig", "GPU-0 recovers")):
            example.start()
        recorded.play(frame)
        agent.read_kubelet()
        if "expect" in frame:
            mirror.wait(lambda: mirror.uids() == frame["expect"])  # noqa: B023
    example.catch_up(agent)
    example.kill()
    agent.settled_story(mirror)

    report = json.loads(example.run("--report").stdout)
    assert flat(report) == close_to(uninterrupted(mirror.events, report["until"]))
    assert report["gaps"] == []
    assert flat(report) == close_to(usage(agent, report["until"]))
    # These came and went while it was down.
    brief = [(key.split("/")[1], row.get(GPU, 0) > 0) for key, row in report["held_seconds"].items()]
    assert Counter(brief) >= Counter([("holder", True), ("heir", True), ("heir", True), ("job", True)])


@pytest.mark.parametrize("restarted", ["kubelet", "daemon", "daemon and example", "daemon with a state directory"])
def test_other_restarts_change_only_what_began_or_ended_in_a_declared_gap(restarted, root, node, start, example):
    steady = pod("steady", container("a", cpus=[1, 2]), container("b", gpus=[1]))
    outlasts, ends, begins = pod("outlasts", cpus=[3]), pod("ends", gpus=[0]), pod("begins", gpus=[0])
    for each in (steady, outlasts, ends):
        node.run(each)
    state_dir = root / "state" if "state" in restarted else None
    agent = start(state_dir=state_dir)
    since = {each.uid: seconds(each.held_since) for each in agent.list(consistent=True).pods}
    before = example.catch_up(agent)

    if restarted == "kubelet":
        node.kubelet.stop()
        agent.wait_until_stale()
    else:
        agent.close()
    if "example" in restarted:
        example.kill()
    swapped_after = time.time()
    node.delete(ends)
    node.run(begins)
    swapped_by = time.time()
    if restarted == "kubelet":
        node.kubelet.start()
    else:
        agent = start(state_dir=state_dir)
    if "example" in restarted:
        example.start()
    example.catch_up(agent)

    listed = agent.list()
    mirror = agent.watch(listed.pods, resource_version=listed.resource_version)
    node.delete(outlasts)
    [deleted] = mirror.wait_for_changes(1)
    report = example.catch_up(agent)
    totals, until, [(gap_since, gap_until)] = flat(report), report["until"], report["gaps"]
    assert before["until"] <= gap_since < swapped_after < swapped_by < gap_until
    assert totals.pop((ends.uid, GPU)) == close_to(gap_since - since[ends.uid])
    assert swapped_after < until - totals.pop((begins.uid, GPU)) < gap_until + 1e-4
    assert totals == close_to(
        {
            (steady.uid, "cpu"): 2 * (until - since[steady.uid]),
            (steady.uid, GPU): until - since[steady.uid],
            (outlasts.uid, "cpu"): seconds(deleted.time) - since[outlasts.uid],
        }
    )


def event(action, time, name="a", uid="u", since=10, **fields):
    """The pod holds two CPUs and one DRA device, some of them through several containers."""
    claim = pb.Claim(devices=[pb.ClaimDevice(driver="dra", name="gpu-0")])
    containers = [pb.Container(cpu_ids=[1], claims=[claim]), pb.Container(claims=[claim])]
    held = pb.Pod(
        namespace="ns", name=name, uid=uid, cpu_ids=[1, 2], containers=containers, held_since={"seconds": since}
    )
    return Event(action=action, time={"seconds": time}, pod=held, **{"resource_version": 1, **fields})


def bookmark(time, **fields):
    return Event(action=Event.BOOKMARK, time={"seconds": time}, resource_version=1, **fields)


@pytest.fixture
def ledger(tmp_path):
    with closing(chargeback.Ledger(tmp_path / "ledger.db", Client())) as ledger:
        yield ledger


def device_seconds(ledger, *events):
    """Records and saves the events, and returns each pod's total for its device."""
    for each in events:
        ledger.record(each)
    ledger.save()
    return {pod: row["dra"] for pod, row in ledger.report()["held_seconds"].items()}


def test_nothing_is_charged_twice_or_for_time_that_the_clock_skipped(ledger):
    device_seconds(
        ledger,
        event(Event.ADDED, 10, uid=""),
        event(Event.DELETED, 15, uid="", reason=Event.UID_LEARNT),
        event(Event.ADDED, 15, reason=Event.UID_LEARNT),
        bookmark(1020, skipped_seconds=1000),
        event(Event.DELETED, 1022),
    )
    assert ledger.report()["held_seconds"] == {"ns/a/": {"cpu": 10, "dra": 5}, "ns/a/u": {"cpu": 14, "dra": 7}}


def test_a_new_run_with_earlier_times_takes_nothing_back(ledger):
    before = device_seconds(
        ledger,
        bookmark(2000, skipped_seconds=1000),
        event(Event.ADDED, 5000, "ends", since=5000),
        event(Event.ADDED, 5000, "stays", uid="", since=5000),
        event(Event.DELETED, 5010, "stays", uid="", since=5000, reason=Event.UID_LEARNT),
        event(Event.ADDED, 5010, "stays", since=5000, reason=Event.UID_LEARNT),
        bookmark(5100),
    )
    assert before == {"ns/ends/u": 100, "ns/stays/": 10, "ns/stays/u": 90}
    # This is how the informer reports a restart. The new run's times fall in what the old run's clock had skipped.
    relisted = {"resource_version": 0, "earliest_time": {"seconds": 1500}}
    after = device_seconds(
        ledger,
        event(Event.DELETED, 1500, "ends", since=5000, **relisted),
        event(Event.ADDED, 1500, "begins", since=1498, **relisted),
        bookmark(1500),
    )
    assert after == before | {"ns/begins/u": 2}
    later = device_seconds(ledger, event(Event.DELETED, 1530, "stays", since=5000))
    assert later == before | {"ns/stays/u": 120, "ns/begins/u": 32}
    assert ledger.report()["gaps"] == [(1500, 1500)]


def test_an_event_writes_as_much_to_a_large_ledger_as_to_a_small_one(ledger):
    def run_pods(numbers):
        for number in numbers:
            yield event(Event.ADDED, 3 * number, f"job-{number}", since=3 * number)
            yield event(Event.DELETED, 3 * number + 1, f"job-{number}")
            yield bookmark(3 * number + 2, earliest_time={"seconds": 3 * number + 1})

    def bytes_written():
        return int(re.search(r"wchar: (\d+)", Path("/proc/thread-self/io").read_text())[1])

    def cost(numbers):
        """Takes the median, because SQLite now and then splits a page or empties its log."""
        costs = []
        for each in run_pods(numbers):
            before = bytes_written()
            ledger.record(each)
            ledger.save()
            costs.append(bytes_written() - before)
        return statistics.median(costs)

    small = cost(range(1, 11))
    assert len(device_seconds(ledger, *run_pods(range(11, 5001)))) == 5000
    assert 0 < cost(range(5001, 5011)) < 1.5 * small


def test_a_ledger_from_the_released_example_opens_whole(tmp_path):
    path = Path(shutil.copy(RELEASED_LEDGER, tmp_path))
    # This is what the released example reports for that file.
    totals = {"ml/ended/a": {"cpu": 30}, "ml/late/": {"cpu": 20}, "ml/late/b": {"cpu": 160}}
    released = {"held_seconds": totals, "until": 1200, "gaps": [(140, 150)]}
    assert report_of(path) == released
    assert path.read_bytes() == RELEASED_LEDGER.read_bytes()

    with closing(chargeback.Ledger(path, Client())) as ledger:
        assert report_of(path) == released
        [late] = ledger.informer.pods.values()
        ledger.record(Event(action=Event.DELETED, time={"seconds": 1205}, pod=late))
        ledger.save()
    assert report_of(path)["held_seconds"] == totals | {"ml/late/b": {"cpu": 170}}


@pytest.mark.parametrize(("released", "until"), [(False, 0), (True, 1200)])
def test_a_report_is_made_while_the_keeper_creates_or_converts_the_ledger(tmp_path, released, until):
    path = tmp_path / "ledger"
    if released:
        shutil.copy(RELEASED_LEDGER, path)

    def then_start_the_keeper(look):
        def overtaken(*arguments, **options):
            try:
                return look(*arguments, **options)
            finally:
                chargeback.Ledger(path, Client()).close()

        return overtaken

    class Overtaken(type(path)):
        exists, open = then_start_the_keeper(Path.exists), then_start_the_keeper(Path.open)

    assert report_of(Overtaken(path))["until"] == until
    assert path.read_bytes().startswith(b"SQLite")


def test_a_second_keeper_is_refused_before_it_charges_twice(ledger, tmp_path):
    with closing(chargeback.Ledger(tmp_path / "ledger.db", Client())) as second:
        events = event(Event.ADDED, 10), event(Event.DELETED, 15)
        device_seconds(ledger, *events)
        with pytest.raises(ValueError, match="another process"):
            device_seconds(second, *events)
    assert device_seconds(ledger) == {"ns/a/u": 5}


@pytest.mark.parametrize("content", ['{"totals": {', "[]", "SQLite format 3\0 and no more"])
def test_a_damaged_ledger_is_named_and_kept(tmp_path, content):
    (path := tmp_path / "ledger.json").write_text(content)
    result = subprocess.run([sys.executable, chargeback.__file__, path], capture_output=True, text=True)
    assert result.stderr.startswith(f"cannot keep the ledger {path}: ")
    assert (result.returncode, path.read_text()) == (1, content)
