"""A kubelet before 1.34 lists finished pods until they are deleted. They must not make other pods' events costly."""

import cProfile
from dataclasses import replace

import pytest

from podresources_agent.model.api_pod import ApiPod
from podresources_agent.model.evidence import Checkpoints, Evidence, Listing, PodCgroup
from podresources_agent.model.pods import Allocation
from podresources_agent.tracking.tracker import PodTracker
from tests.support.pods import as_listed, container, pod
from tests.support.stepper import since


class Node:
    """Kubelet's reply and the node's files as plain values, since writing the files of 1,000 pods is slow."""

    def __init__(self, *, has_logs=True, records_admissions=True):
        self.tracker = PodTracker(admission_timeout=5, restart_grace=20, node_name="node")
        self.cgroups, self.logs, self.admitted, self.allocations, self.api_pods = {}, {}, {}, {}, {}
        self._has_logs, self._records_admissions = has_logs, records_admissions
        self.now, self.calls, self.published = 0.0, 0, {}
        self._entries, self._evidence = {}, Evidence()

    def list(self, each):
        self._entries[each.key] = (as_listed(each),)

    def admit(self, each):
        self.list(each)
        self.api_pods[each.uid] = ApiPod(*each.key, each.uid, acknowledged=True)
        self.admitted[each.uid] = each.container_names
        if each.items:
            self.allocations[each.uid] = Allocation(each.containers)
        self.cgroups[each.uid] = PodCgroup(len(self.admitted), has_processes=True)

    def run(self, *pods):
        for each in pods:
            self.admit(each)
            self.logs[each.uid] = each.key

    def finish(self, *pods):
        for each in pods:
            del self.cgroups[each.uid]
            self.api_pods[each.uid] = replace(self.api_pods[each.uid], finished=True)

    def read(self, after=0.2):
        """Without log directories, the API server names the pods. `calls` counts the function calls of tracking."""
        admitted = dict(self.admitted) if self._records_admissions else {}
        checkpoints = Checkpoints(dict(self.allocations), admitted, has_cpus=True, has_devices=True)
        evidence = Evidence(cgroups=dict(self.cgroups), checkpoints=checkpoints)
        if self._has_logs:
            evidence = replace(
                evidence, log_directories=dict(self.logs), ran_since_boot=self.logs.keys() - self.cgroups
            )
        else:
            evidence = replace(evidence, api_pods=dict(self.api_pods))
        self.now += after
        evidence, listing = since(self._evidence, evidence), Listing(self._entries, 1)
        self._evidence, self._entries = evidence, {}
        self.in_question = self.tracker.uids_in_question()
        self.tracking = self._step(evidence, listing)
        changes = {name.name: each and each.uid for name, each in self.tracking.changes.items()}
        self.published = {name: uid for name, uid in (self.published | changes).items() if uid is not None}

    def _step(self, evidence, listing):
        if not self.calls:
            return self.tracker.step(self.now, evidence, listing)
        with cProfile.Profile() as profile:
            tracking = self.tracker.step(self.now, evidence, listing)
        self.calls += sum(entry.callcount for entry in profile.getstats())
        return tracking


def cost_of_an_admission(count, fate, **profile):
    """The function calls of tracking, and the pods whose cgroups it asks to have read."""
    node, others, new = Node(**profile), [pod(f"job-{number}") for number in range(count)], pod("new", cpus=[2])
    node.run(pod("agent"), *others)
    if fate == "seen to finish":
        node.read()
    if fate != "running":
        node.finish(*others)
    node.read()
    node.read()
    assert len(node.published) == 1 + count * (fate == "running")

    node.calls, asked_about = 1, 0
    for step in (node.list, node.admit, node.run):
        step(new)
        node.read()
        asked_about += len(node.in_question)
    assert (node.published["new"], node.tracking.pending) == (new.uid, set())
    return node.calls, asked_about


@pytest.mark.parametrize("fate", ["seen to finish", "found finished"])
@pytest.mark.parametrize("profile", [{}, {"records_admissions": False}, {"has_logs": False}], ids=str)
def test_an_admission_costs_the_same_beside_finished_pods_as_beside_running_ones(fate, profile):
    calls, asked_about = cost_of_an_admission(1000, fate, **profile)
    usual_calls, usually_asked_about = cost_of_an_admission(10, "running", **profile)
    assert calls <= usual_calls * 1.1
    assert asked_about == usually_asked_about


@pytest.fixture
def retired():
    node, job = Node(), pod("job")
    node.run(pod("agent"), job)
    node.read()
    node.finish(job)
    for _ in range(3):
        node.read()
    assert (list(node.published), node.in_question) == (["agent"], set())
    return node


def test_a_retired_pods_namesake_is_published_although_the_reply_never_changed(retired):
    again = pod("job")
    retired.cgroups[again.uid], retired.logs[again.uid] = PodCgroup(99, has_processes=True), again.key
    retired.read()
    assert retired.published["job"] == again.uid


def test_a_cgroup_that_nothing_explains_puts_a_retired_pod_in_doubt(retired):
    retired.cgroups["unexplained"] = PodCgroup(99, has_processes=False)
    retired.read()
    assert retired.tracking.pending == {pod("job").key}
    del retired.cgroups["unexplained"]
    retired.read()
    assert (retired.tracking.pending, list(retired.published)) == (set(), ["agent"])


def test_a_finished_pod_that_kubelet_has_no_record_of_is_put_in_doubt_by_a_like_admission():
    node, job = Node(), pod("job", container("work"))
    node.run(pod("agent"), job)
    node.finish(job)
    del node.admitted[job.uid]
    node.read()
    assert not node.tracking.pending
    node.admitted["successor"] = job.container_names
    node.read()
    assert node.tracking.pending == {job.key}


def test_the_longer_wait_for_a_finished_pods_cpus_is_announced():
    node, job = Node(), pod("job", cpus=[2])
    node.run(pod("agent"), job)
    node.finish(job)
    node.read(after=1)
    assert (node.tracking.pending, node.tracking.pending_until, node.tracking.deadline) == ({job.key}, 16, 16)


def test_a_read_that_runs_out_of_passes_asks_for_another(monkeypatch):
    node, old, new = Node(), pod("db"), pod("db", container("other"))
    node.run(pod("agent"), old)
    node.read()
    monkeypatch.setattr("podresources_agent.tracking.tracker._MAX_PASSES", 1)
    node.finish(old)
    node.list(new)
    node.read()
    node.read()
    assert ("db" in node.published, node.tracking.pending) == (False, {new.key})
    assert node.tracking.deadline == pytest.approx(node.now + 0.1)
