"""Tracking against a model kubelet, with reads that fall anywhere between its steps."""

from dataclasses import replace

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from podresources_agent.enrich.enricher import Enricher
from podresources_agent.messages.pods import event_message
from podresources_agent.model.devices import NO_DEVICES
from podresources_agent.model.evidence import Checkpoints, Evidence, Listing
from podresources_agent.model.facts import Facts
from podresources_agent.model.node_state import NodeState
from podresources_agent.model.pods import Allocation
from podresources_agent.model.policies import Policies
from podresources_agent.sources.kubelet.replies import ListParser
from podresources_agent.store.events import Action, Reason
from podresources_agent.store.store import Store
from podresources_agent.tracking.tracker import PodTracker
from tests.support.mirror import Table
from tests.support.model_kubelet import ModelKubelet
from tests.support.stepper import since

CHOICE = st.integers(0, 7)
FATES = st.sampled_from(["runs", "runs", "waits for a volume", "is rejected"])
STEPS_BETWEEN = st.integers(0, 9)
VERSIONS = ["1.33", "1.34", "1.37", "1.37, minimal profile", *(f"1.{minor}, least privilege" for minor in (33, 34, 37))]


def pick(options, choice):
    return options[choice % len(options)]


def without_devices(checkpoints):
    kept = {
        uid: Allocation(tuple(replace(each, devices=NO_DEVICES) for each in allocation.containers))
        for uid, allocation in checkpoints.allocations.items()
    }
    return replace(checkpoints, allocations={uid: each for uid, each in kept.items() if each.items}, has_devices=False)


class TrackerAgainstKubelet(RuleBasedStateMachine):
    @initialize(version=st.sampled_from(VERSIONS))
    def boot(self, version):
        self.kubelet = ModelKubelet(lists_finished_pods=version.startswith("1.33"))
        self.has_pods_api, self.api_pods = version.startswith("1.37"), {}
        self.is_minimal, self.is_least_privileged = "minimal" in version, "least privilege" in version
        self.tracker = PodTracker(admission_timeout=5, restart_grace=20, node_name="node")
        self.parser, self.enricher = ListParser(), Enricher(Policies(), drift_grace=30, linger_grace=5)
        self.store, self.table = Store(1, 100, 1 << 20), Table(version=1)
        self.now, self.last_files, self.added = 0.0, Evidence(), set()
        self.files = self.kubelet.evidence()
        self.read()

    @precondition(lambda self: self.kubelet.can_admit())
    @rule(name=st.sampled_from("abc"), cpus=st.integers(0, 2), gpus=st.integers(0, 2), fate=FATES, steps=STEPS_BETWEEN)
    def create(self, name, cpus, gpus, fate, steps):
        self.kubelet.create(name, cpus, gpus, fate)
        life = list(self.kubelet.lives.values())[-1]
        for _ in range(min(steps, len(life.steps))):
            self.kubelet.advance(life)

    @precondition(lambda self: self.kubelet.can_admit() and self.kubelet.living())
    @rule(choice=CHOICE, how=st.sampled_from(["delete", "force_delete", "finish"]))
    def end(self, choice, how):
        life = pick(self.kubelet.living(), choice)
        can_finish = life.whole.uid in self.kubelet.evidence().log_directories
        getattr(self.kubelet, how if how != "finish" or can_finish else "delete")(life)

    @precondition(lambda self: self.kubelet.is_up and self.kubelet.busy())
    @rule(choice=CHOICE)
    def advance(self, choice):
        self.kubelet.advance(pick(self.kubelet.busy(), choice))

    @precondition(lambda self: self.kubelet.is_up and not self.kubelet.busy())
    @rule()
    def stop_kubelet(self):
        self.kubelet.stop()

    @precondition(lambda self: not self.kubelet.is_up or self.kubelet.forgotten)
    @rule(choice=CHOICE)
    def recover(self, choice):
        if self.kubelet.is_up:
            self.kubelet.forgotten.remove(pick(self.kubelet.forgotten, choice))
        else:
            self.kubelet.start()
            self.files = self.kubelet.evidence()  # The daemon connects, and then reads the files.

    @precondition(lambda self: self.has_pods_api)
    @rule(answers=st.booleans(), then_read=st.booleans())
    def ask_pods_api(self, answers, then_read):
        """Its answer can be newer than the files of the next read, and any number of reads can go by without one."""
        self.api_pods = self.kubelet.pods_api() if answers and self.kubelet.is_up else {}
        if then_read:
            self.read()

    @precondition(lambda self: self.is_least_privileged and not self.has_pods_api)
    @rule(answers=st.booleans(), then_read=st.booleans())
    def hear_from_api_server(self, answers, then_read):
        """Between these calls, what the daemon has from it falls behind."""
        self.api_pods = self.kubelet.api_server() if answers else {}
        if then_read:
            self.read()

    @rule()
    def collect_logs(self):
        self.kubelet.collect_logs()

    @rule()
    def read(self):
        """List, with the files of the moment before, and then the read that the file events would bring."""
        for files in (self.files, self.kubelet.evidence()):
            self.now += 0.06
            kubelet, files = self.kubelet, replace(self.visible(files), api_pods=self.api_pods)
            listing = Listing(self.parser.parse(kubelet.reply()), kubelet.connection) if kubelet.is_up else None
            tracking, self.last_files = self.tracker.step(self.now, since(self.last_files, files), listing), files
            changes = self.enricher.step(self.now, tracking, Facts()).changes
            for event in self.store.commit(changes, NodeState(), stale=not tracking.complete):
                self.table.apply(event_message(event))
                if event.pod:
                    self.check(event)
            assert {name: each.uid for name, each in self.table.pods.items()} == self.published()
        self.files = self.kubelet.evidence()

    def visible(self, files):
        if not (self.is_minimal or self.is_least_privileged):
            return files
        checkpoints = Checkpoints() if self.is_minimal else without_devices(files.checkpoints)
        return replace(files, log_directories=None, ran_since_boot=frozenset(), checkpoints=checkpoints)

    def check(self, event):
        if not event.pod.uid:
            return
        life = self.kubelet.lives[event.pod.uid]
        assert (event.pod.key, event.pod.assignment) == (life.whole.key, life.whole.assignment), "a wrong pod"
        if event.action is Action.ADDED:
            assert event.pod.uid not in self.added, "added twice"
            self.added.add(event.pod.uid)
        else:
            assert (event.reason, life.alive) == (Reason.POD_ENDED, False), "a false event"

    @rule()
    def settle(self):
        if not self.kubelet.is_up:
            self.recover(0)
        self.kubelet.forgotten = []
        while busy := self.kubelet.busy():
            self.kubelet.advance(busy[0])
        if self.has_pods_api:
            self.api_pods = self.kubelet.pods_api()
        elif self.is_least_privileged:
            self.api_pods = self.kubelet.api_server()
        for _ in range(5):
            self.read()
            self.now += 6
        self.read()
        assert not self.store.snapshot.stale
        published = self.published()
        for life in self.kubelet.living():
            has_logs = life.whole.uid in self.kubelet.evidence().log_directories
            is_provable = life.whole.items or has_logs or self.is_least_privileged
            assert published.pop(str(life.whole.key)) in (life.whole.uid, *(() if is_provable else ("",)))
        # What is left can only be a finished pod that the daemon never saw run.
        assert not any(published.values())

    def published(self):
        return {str(name): each.uid for name, each in self.store.snapshot.pods.items()}


def test_a_pod_that_is_first_named_once_it_has_finished_is_not_published():
    machine = TrackerAgainstKubelet()
    machine.boot(version="1.33, least privilege")
    machine.create(name="a", cpus=0, gpus=1, fate="runs", steps=9)
    machine.read()
    machine.end(choice=0, how="finish")
    machine.settle()
    assert not machine.added


def test_a_cpu_alone_does_not_identify_a_pod_whose_devices_are_unrecorded():
    machine = TrackerAgainstKubelet()
    machine.boot(version="1.34, least privilege")
    machine.create(name="a", cpus=1, gpus=0, fate="runs", steps=6)
    machine.create(name="a", cpus=1, gpus=1, fate="runs", steps=1)
    machine.read()
    machine.settle()
    assert machine.added == {life.whole.uid for life in machine.kubelet.living()}


TestTrackerAgainstKubelet = TrackerAgainstKubelet.TestCase
TestTrackerAgainstKubelet.settings = settings(
    max_examples=200,
    stateful_step_count=40,
    derandomize=True,
    database=None,
    deadline=None,
    report_multiple_bugs=False,
    suppress_health_check=list(HealthCheck),
)
