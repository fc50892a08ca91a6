"""make soak: the real daemon under churn and faults, on local sockets. It ends by itself within 15 minutes."""

import argparse
import random
import shutil
import tempfile
import threading
import time
import uuid
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import grpc

from podresources_agent.model.methods import GET_ALLOCATABLE, LIST
from tests.soak.billing import BILLING_CHECKERS, FREEZE_SECONDS
from tests.soak.checkers import CHECKERS
from tests.soak.history import CLOCK_STEP, History, Life, Listed
from tests.soak.usage import PROBE, growth, usage_of
from tests.soak.watcher import Watcher
from tests.support.agent import Agent
from tests.support.disk import SmallDisk
from tests.support.faults import WITHOUT_INOTIFY, descriptors, frozen_server, overflow_inotify, paused
from tests.support.history import usage, who
from tests.support.kubelet import failing
from tests.support.metrics import ANY_PORT
from tests.support.mirror import held_by
from tests.support.node import ScriptedNode
from tests.support.pods import large_pod, pod
from tests.support.pods_api import SimulatedPodsApi, admitted
from tests.support.tampering import Tampering
from tests.support.waiting import error_of, wait_for

SECONDS = 900
NAMES, CHANGED_PER_ROUND = 150, 100
FURTHEST_STEPS = 100
ROUNDS_PER_SAMPLE, FEWEST_SAMPLES = 5, 9
EVERYTHING = {"allow_modified": True, "allow_bookmarks": True}
# Methods of Soak. Each returns only once its fault has taken effect.
EARLY = (
    "daemon_killed",
    "daemon_killed_on_full_disk",
    "daemon_killed_on_hung_disk",
    "inotify_unavailable",
    "kubelet_frozen",
    "large_pod_replaced_while_stopped",
)
FAULTS = (
    *EARLY,
    "clock_stepped_back",
    "clock_stepped_forward",
    "daemon_frozen",
    "daemon_paused",
    "disk_full",
    "disk_hung",
    "file_corrupt",
    "directory_vanishing",
    "inotify_overflowing",
    "kubelet_hung",
    "kubelet_killed",
    "kubelet_rate_limiting",
    "large_pod_replaced",
    "pods_api_dropping",
    "pods_api_lagging",
    "pods_api_refusing",
    "pods_api_vanishing",
    "watcher_falling_behind",
    "watcher_stalling",
    "watcher_vanishing",
)


class Soak:
    def __init__(self, root, disk, seed):
        self.random, self.disk, self.ending = random.Random(seed), disk, []
        self.history, self.faults, self.events, self.usage = History(), Counter(), 0, []
        self.node, self.pods, self.tampering = ScriptedNode(root), {}, Tampering(root, PROBE)
        self.node.kubelet.start()
        self.pods_api = SimulatedPodsApi(self.node.kubelet_root)
        self.pods_api.start()
        self.deadline = time.monotonic() + SECONDS
        self.agent = self.start_agent()
        requests = (EVERYTHING, EVERYTHING, {"exclusive_only": True})
        self.watchers = [Watcher(self.agent.socket, self.history, **request) for request in requests]

    def start_agent(self, prefix=()):
        settings = {"kubelet_timeout": "1s", "admission_timeout": "1m", "history_size": 600}
        settings |= {"bookmark_interval": "200ms", "metrics_address": ANY_PORT, "labels": "uid"}
        settings |= {"state_dir": self.disk.path, "env": self.tampering.env}
        agent = Agent(self.node.root, self.node.root / "agent.log", [*self.disk.prefix, *prefix], **settings)
        agent.wait_until_ready()
        return agent

    def churn(self, announce=True):
        """Pods start, end, or are replaced by a namesake with the same CPU and GPU."""
        changes = {}
        for number in self.random.sample(range(NAMES), CHANGED_PER_ROUND):
            name, holds = f"p{number}", {"cpus": [number], "gpus": [number]} if number % 3 == 0 else {}
            starts = name not in self.pods or self.random.random() < 0.8
            changes[name] = pod(name, uid=self.new_uid(), **holds) if starts else None
        self.change(changes, announce)

    def new_uid(self):
        return str(uuid.UUID(int=self.random.getrandbits(128)))

    def change(self, changes, announce=True):
        """Each name gets this pod, or none."""
        ending = [self.pods.pop(name) for name in changes if name in self.pods]
        starting = list(filter(None, changes.values()))
        for each in ending:
            self.history.lives[each.uid].ended_at = time.monotonic()
        for each in starting:
            [main], self.pods[each.name] = each.containers, each
            amounts = Counter(["cpu"] * len(main.cpu_ids) + [device.resource_name for device in main.devices])
            self.history.lives[each.uid] = Life(
                str(each.key), held_by(each), started_at=time.monotonic(), amounts=amounts
            )
        leads = announce and self.random.random() < 0.5
        if leads:
            self.announce()
        self.node.kubelet.pods = tuple(self.pods.values())
        self.node.checkpoint(*starting)
        for each in starting:
            self.node.cgroups.create(each)
            self.node.make_log_directory(each)
            self.node.cgroups.start_containers(each)
        for each in ending:
            self.node.clean_up(each)
            shutil.rmtree(self.node.log_directory(each))
        if announce and not leads:
            self.announce()
        self.ending += ending
        self.events += len(ending) + len(starting)

    def announce(self):
        """The Pods API catches up with the node."""
        living = {each.uid: each for each in self.pods.values()}
        for uid in self.pods_api.pods.keys() - living.keys():
            self.pods_api.delete(uid)
        for uid in living.keys() - self.pods_api.pods.keys():
            self.pods_api.put(admitted(living[uid], labels={"uid": uid}))

    def wait_for_labels(self):
        wait_for(lambda: all(each.labels for each in self.agent.list().pods), self.agent.log)

    def list(self, **request):
        asked_at = time.monotonic()
        self.history.lists.append(Listed(asked_at, 0, reply := self.agent.list(**request)))
        self.history.lists[-1].answered_at = time.monotonic()
        return reply

    def settle(self):
        wait_for(lambda: not error_of(self.list, consistent=True), self.agent.log)
        wanted = {each.uid for each in self.pods.values()}
        assert {each.uid for each in self.history.lists[-1].reply.pods} == wanted, "a consistent List is wrong"
        assert all(each.labels.get("uid", each.uid) == each.uid for each in self.history.lists[-1].reply.pods), (
            "a pod has another's labels"
        )
        for uid in wanted:
            self.history.lives[uid].settled_at = min(self.history.lives[uid].settled_at, time.monotonic())
        while self.ending:
            self.history.lives[self.ending.pop().uid].gone_at = time.monotonic()

    @contextmanager
    def answering(self, answer):
        usual, self.node.kubelet.answers[LIST] = self.node.kubelet.answers[LIST], answer
        yield
        self.node.kubelet.answers[LIST] = usual

    def kubelet_killed(self):
        kubelet = self.node.kubelet
        kubelet.stop()
        self.pods_api.stop()
        self.agent.wait_until_stale()
        pods, kubelet.pods, self.pods_api.pods = kubelet.pods, (), {}
        kubelet.start()
        self.pods_api.start()
        self.agent.wait_for_problem("kubelet-pods")
        self.list()
        kubelet.pods = pods[: len(pods) // 2]
        error_of(self.list, consistent=True)
        kubelet.pods = pods
        self.announce()

    def kubelet_frozen(self):
        """Sockets that pile up during the fault are closed some time after it, so only a count taken now shows them."""
        before = descriptors(self.agent.process.pid)
        self.node.kubelet.stop()
        with frozen_server(self.node.kubelet.socket):
            for _ in range(8):
                assert error_of(self.list, consistent=True)
            after = descriptors(self.agent.process.pid)
        assert after <= before + 4, f"descriptors grew from {before} to {after} while kubelet was frozen"
        self.node.kubelet.start()

    def kubelet_hung(self):
        """Only its handler hangs. It still completes handshakes."""
        released, usual = threading.Event(), self.node.kubelet.answers[LIST]
        with self.answering(lambda request: released.wait(10) and usual(request)):
            self.agent.wait_until_stale()
        released.set()

    def kubelet_rate_limiting(self):
        refused, refuse = threading.Event(), failing(grpc.StatusCode.RESOURCE_EXHAUSTED, "rejected by rate limit")
        with self.answering(lambda request: refused.set() or refuse(request)):
            self.churn()
            wait_for(refused.is_set)

    def pods_api_dropping(self):
        wait_for(lambda: self.pods_api.watcher_count)
        self.pods_api.drop_watchers()
        self.churn()
        self.settle()
        self.wait_for_labels()

    def pods_api_lagging(self):
        self.churn(announce=False)
        self.settle()
        self.announce()
        self.wait_for_labels()

    def pods_api_refusing(self):
        self.pods_api.refusal = grpc.StatusCode.FAILED_PRECONDITION
        self.churn()
        self.agent.wait_for_problem("pods-api", "FAILED_PRECONDITION")
        self.settle()
        self.pods_api.refusal = None
        self.wait_for_labels()

    def pods_api_vanishing(self):
        self.pods_api.stop()
        self.agent.wait_for_problem("pods-api")
        self.churn()
        self.settle()
        self.pods_api.start()
        self.wait_for_labels()

    def daemon_killed(self, prefix=(), unsaved_since=None):
        unsaved_since = unsaved_since or time.monotonic()
        self.agent.close()
        self.history.kills.append((unsaved_since, time.monotonic()))
        self.churn()
        self.agent = self.start_agent(prefix)

    def disk_full(self, kill=False):
        """SQLite reuses the room that its files have, so it takes a few rounds until a write fails."""

        def has_failed():
            self.churn()
            self.settle()
            return "state-dir" in self.agent.problems()

        began_at = time.monotonic()
        with self.disk.full():
            wait_for(has_failed, self.agent.log, timeout=120)
            if kill:
                self.daemon_killed(unsaved_since=began_at)
                self.settle()
        wait_for(lambda: "state-dir" not in self.agent.problems(), self.agent.problems)

    def daemon_killed_on_full_disk(self):
        self.disk_full(kill=True)

    def disk_hung(self, kill=False):
        began_at = time.monotonic()
        with self.tampering.hung_disk():
            self.churn()
            self.agent.wait_for_problem("state-dir", "does not answer")
            self.churn()
            self.settle()
            holder = next(each for each in self.pods.values() if held_by(each))
            found = who(self.agent, next(iter(holder.containers[0].devices)).id).holdings
            assert [each.uid for each in found] == [holder.uid], "the present is wrong while the disk hangs"
            if kill:
                self.agent.process.kill()
        if kill:
            self.daemon_killed(unsaved_since=began_at)
        wait_for(lambda: "state-dir" not in self.agent.problems(), self.agent.problems)

    def daemon_killed_on_hung_disk(self):
        self.disk_hung(kill=True)

    def large_pod_replaced(self, stop=False):
        self.change({"large": large_pod("large", self.new_uid())})
        self.settle()
        self.churn()
        self.settle()
        if stop:
            assert self.agent.stop() == 0
        self.change({"large": large_pod("large", self.new_uid())})
        if stop:
            self.daemon_killed(unsaved_since=self.history.lists[-1].answered_at)
        self.settle()
        self.change({"large": None})

    def large_pod_replaced_while_stopped(self):
        self.large_pod_replaced(stop=True)

    def step_clock(self, steps):
        def noticed():
            return self.agent.log().count("clock was stepped")

        before = noticed()
        self.tampering.step_to(self.tampering.offset + steps * CLOCK_STEP)
        self.churn()
        wait_for(lambda: noticed() > before, self.agent.log)

    def clock_stepped_back(self):
        self.step_clock(-self.random.randint(1, 4))

    def clock_stepped_forward(self):
        self.step_clock(self.random.randint(1, 4))

    def inotify_unavailable(self):
        self.daemon_killed(WITHOUT_INOTIFY)
        self.agent.wait_for_problem("file-events", "cannot watch files with inotify")
        self.churn()
        self.settle()
        self.daemon_killed()

    @contextmanager
    def pause(self):
        with paused(self.agent.process):
            began_at = time.monotonic()
            yield
            self.history.pauses.append((began_at, time.monotonic()))

    def daemon_paused(self):
        with self.pause():
            self.churn()

    def daemon_frozen(self):
        """Some pods come and go unseen."""
        with self.pause():
            self.churn()
            time.sleep(FREEZE_SECONDS)
            self.churn()

    def inotify_overflowing(self):
        with self.pause():
            overflow_inotify(self.node.pod_logs)
            self.churn()

    def watcher_vanishing(self):
        wait_for(self.random.choice(self.watchers).vanish)

    def watcher_stalling(self, rounds=1):
        self.watchers[1].reading.clear()
        for _ in range(rounds):
            self.churn()
            self.settle()
        self.watchers[1].reading.set()

    def watcher_falling_behind(self):
        watcher = self.watchers[1]
        wait_for(lambda: watcher.version == self.agent.list().resource_version)
        before = watcher.times_out_of_range
        self.watcher_stalling(rounds=10)
        wait_for(lambda: watcher.times_out_of_range > before)

    def file_corrupt(self):
        path = self.random.choice(sorted(self.node.kubelet_root.glob("*_state")))
        path.write_bytes(self.random.randbytes(40))
        self.agent.wait_for_problem(path.name)

    def directory_vanishing(self):
        path = self.random.choice((self.node.pod_logs, self.node.device_plugins, self.node.root / "sys/fs/cgroup"))
        path.rename(self.node.root / "away")
        self.settle()
        (self.node.root / "away").rename(path)

    def run(self, events, faults):
        # Restarts end early, so that one process lives long enough to show a leak. So does the slowest fault.
        deck = self.deal(FAULTS)
        while self.events < events // 4 or len(self.faults) < len(FAULTS):
            self.round(deck)
        deck = self.deal([fault for fault in FAULTS if fault not in EARLY])
        while self.events_seen() < events or self.faults.total() < faults or len(self.usage) < FEWEST_SAMPLES:
            for _ in range(ROUNDS_PER_SAMPLE):
                self.round(deck)
            # Kubelet's own service has tasks that could leak too.
            self.agent.relay(LIST)
            self.agent.relay(GET_ALLOCATABLE)
            self.usage.append(usage_of(self.agent, self.tampering.directory))
        self.finish()

    def deal(self, faults):
        """Each once, in any order, before any comes again."""
        while True:
            yield from self.random.sample(faults, len(faults))

    def round(self, deck):
        assert time.monotonic() < self.deadline, f"too little traffic: {self.events_seen()} events, {self.faults}"
        self.churn()
        self.settle()
        # Its thread shares the interpreter with the churn, and what it misses neither counts nor is judged.
        wait_for(lambda: self.watchers[0].version >= self.history.lists[-1].reply.resource_version)
        if self.random.random() < 0.2:
            fault = next(deck)
            getattr(self, fault)()
            self.faults[fault] += 1
            self.settle()

    def events_seen(self):
        """By the watcher that never stalls."""
        return self.watchers[0].count

    def finish(self):
        # A gap has the times that the clock showed only if the period covers those times.
        self.step_clock(FURTHEST_STEPS - self.tampering.offset // CLOCK_STEP)
        self.settle()
        self.wait_for_labels()
        self.settle()
        final = self.history.lists[-1].reply.resource_version
        for watcher in self.watchers[:2]:
            wait_for(lambda watcher=watcher: watcher.version == final)
        for watcher in self.watchers:
            watcher.stream.is_final = True
            watcher.stop()
        self.history.usage = usage(self.agent, since=time.time() - FURTHEST_STEPS * CLOCK_STEP)
        self.history.clock_offset = time.time() - time.monotonic()


def report(soak):
    print(f"{soak.events_seen()} events, {soak.faults.total()} faults: {dict(sorted(soak.faults.items()))}")
    assert soak.faults.keys() == set(FAULTS), f"these faults never occurred: {set(FAULTS) - soak.faults.keys()}"
    for checker in (*CHECKERS, *BILLING_CHECKERS):
        checker(soak.history)
        print(f"ok  {checker.__name__}")
    for line in growth(soak.usage):
        print(f"ok  {line}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seed", type=int, nargs="?", default=1)
    parser.add_argument("--events", type=int, default=100_000)
    parser.add_argument("--faults", type=int, default=200)
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory(prefix="soak", dir="/dev/shm") as root,
        SmallDisk(Path(root, "state"), "256m") as disk,
    ):
        soak = Soak(Path(root), disk, arguments.seed)
        try:
            soak.run(arguments.events, arguments.faults)
        finally:
            soak.agent.close()
            soak.node.kubelet.stop()
            soak.pods_api.stop()
        report(soak)


if __name__ == "__main__":
    main()
