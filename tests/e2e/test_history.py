"""History on a real node: across restarts, on a directory that cannot be written, and across an upgrade."""

import json
import threading
import time
from contextlib import contextmanager

import pytest

from podresources_agent import __version__
from podresources_agent.api.agent_pb2 import WatchEvent
from podresources_agent.client import Client
from tests.e2e.cluster import until
from tests.e2e.pods import container, deployment, pod
from tests.e2e.release import LOCAL_SOCKET, PREVIOUS_VERSION, ask

GPU = "example.com/gpu"
DEFAULT_DIRECTORY = "/var/lib/kubelet/podresources-agent-history"
# `history.enabled=true` keeps the history here.
ENABLED_DIRECTORY = "/var/lib/podresources-agent"
WITH_TEAMS = "--set=history.enabled=true,podMetadata.enabled=true,podMetadata.labels={team}"
PARTIAL = 4
# The node has no chattr, which this stands for: `chattr +i /var/lib` the first time, and `chattr -i` the second.
TOGGLE_IMMUTABLE = """
import array, fcntl, os
GET_FLAGS, SET_FLAGS, IMMUTABLE = 0x80086601, 0x40086602, 0x10
directory, flags = os.open("/var/lib", os.O_RDONLY), array.array("l", [0])
fcntl.ioctl(directory, GET_FLAGS, flags)
flags[0] ^= IMMUTABLE
fcntl.ioctl(directory, SET_FLAGS, flags)
"""


def node_time(cluster):
    return cluster.ssh("date -u +%FT%T.%6NZ").strip()


def gpu_seconds(since, by, key, code=0):
    """What `usage` bills for GPUs, by the field `key` of its rows."""
    done = ask("usage", "--since", since, "--by", by, "-o", "json")
    assert done.returncode == code
    return {row.get(key): row["held_seconds"] for row in json.loads(done.stdout)["rows"] if row["resource_name"] == GPU}


def run_and_end(cluster, agent, name):
    cluster.start(pod(name, container(gpu=1)))
    agent.agree()
    cluster.kubectl("delete", "pod", name, "--grace-period=1")
    agent.agree()


def history_problems(agent):
    return [problem.cause for problem in agent.call("GetStatus").problems if problem.source == "state-dir"]


@contextmanager
def running_deployment(cluster, release, team, replicas=1):
    """Runs the Deployment `web`, whose pods have a GPU each, until the agent has their labels. Yields their UIDs."""

    def labelled():
        uids = {each.uid for each in release.call("List").pods if each.labels.get("team") == team}
        return len(uids) == replicas and uids

    cluster.create(deployment("web", container(gpu=1), labels={"team": team}, replicas=replicas))
    try:
        yield until(labelled)
    finally:
        cluster.kubectl("delete", "deployment", "web", "--cascade=foreground")


def test_the_default_keeps_history_across_a_restart(cluster, agent):
    since = node_time(cluster)
    run_and_end(cluster, agent, "job")
    before = gpu_seconds(since, "pod", "name")
    assert before["job"] > 0
    agent.restart()
    assert gpu_seconds(since, "pod", "name") == pytest.approx(before, abs=0.01)
    assert cluster.ssh(f"stat -c %a {DEFAULT_DIRECTORY}/history.db").strip() == "600"


def test_the_pod_starts_on_read_only_file_systems(cluster, agent):
    before_restart = node_time(cluster)
    cluster.ssh(f"mount -t tmpfs -o ro none {DEFAULT_DIRECTORY}")
    try:
        agent.restart()
        [cause] = until(lambda: history_problems(agent))
        assert "read-only file system" in cause.lower()
        since = node_time(cluster)
        run_and_end(cluster, agent, "job")
        assert gpu_seconds(since, "pod", "name")["job"] > 0
        assert gpu_seconds(before_restart, "pod", "name", code=PARTIAL).keys() == {"job"}
    finally:
        cluster.ssh(f"umount {DEFAULT_DIRECTORY}")

    # Now the directory is missing, and nothing can be created in /var/lib. Only its subdirectories are writable.
    cluster.ssh(f"mv {DEFAULT_DIRECTORY} /tmp/history-$$")
    cluster.ssh("python3 -", text=TOGGLE_IMMUTABLE)
    try:
        assert "not permitted" in cluster.ssh("mkdir /var/lib/probe 2>&1", check=False)
        agent.restart()
    finally:
        cluster.ssh("python3 -", text=TOGGLE_IMMUTABLE)
    until(lambda: "history.db" in cluster.ssh(f"ls {DEFAULT_DIRECTORY}").split())
    assert history_problems(agent) == []


@pytest.mark.last
def test_teams_are_billed_across_an_upgrade(cluster, release):
    """The test's own clock gives two bounds: how long a pod surely held its GPUs, and how long it may have."""
    cluster.kubectl("delete", "pods", "--all", "--grace-period=1")
    cluster.ssh(f"rm -rf {ENABLED_DIRECTORY}")
    release.install_previous(WITH_TEAMS)
    release.wait_for_rollout()
    release.agree()
    assert release.call("GetStatus").version == PREVIOUS_VERSION
    since = node_time(cluster)

    web_created = time.monotonic()
    with running_deployment(cluster, release, "search"):
        web_held = job_created = time.monotonic()
        cluster.start(pod("job", container(gpu=2), labels={"team": "vision"}))
        until(lambda: release.get("job").labels)
        job_held = time.monotonic()
        # The job must last longer than its start and its end do, or the bounds would allow half or twice the bill.
        time.sleep(20)
        job_deleted = time.monotonic()
        cluster.kubectl("delete", "pod", "job", "--grace-period=1")
        release.agree()
        job_gone = time.monotonic()

        release.upgrade("--reset-then-reuse-values")
        release.wait_for_rollout()
        release.agree()
        assert release.call("GetStatus").version == __version__
        assert history_problems(release) == []

        asked = time.monotonic()
        teams = gpu_seconds(since, "label:team", "label_value")
        answered = time.monotonic()
        workloads = gpu_seconds(since, "workload", "workload")

    bounds = {
        "vision": (2 * (job_deleted - job_held), 2 * (job_gone - job_created)),
        "search": (asked - web_held, answered - web_created),
    }
    print(f"billed {teams}, measured {bounds}")
    assert teams.keys() == bounds.keys()
    for team, (least, most) in bounds.items():
        assert least <= teams[team] <= most, team
    assert workloads.pop("Deployment/web") >= teams["search"]
    assert list(workloads.values()) == [pytest.approx(teams["vision"], abs=0.01)]
    assert "Traceback" not in release.log()


@pytest.mark.last
def test_field_case_66_labels_and_owners_never_go_missing_in_a_restart(cluster, release):
    cluster.kubectl("delete", "pods", "--all", "--grace-period=1")
    # These are the values of the test before, which saves a rollout.
    release.upgrade(WITH_TEAMS)
    release.wait_for_rollout()
    events = []

    def snapshots():
        return sum(event.initial_events_end for event in events)

    def about(uids, *actions):
        return [event for event in events if event.uid in uids and event.action in actions]

    with running_deployment(cluster, release, "search", replicas=2) as uids, Client(LOCAL_SOCKET) as client:
        informer = client.informer(allow_modified=True, allow_bookmarks=True)
        threading.Thread(target=events.extend, args=[informer], daemon=True).start()
        until(lambda: snapshots() == 1)
        release.delete_pod()
        until(lambda: snapshots() == 2)
        # One pod ends as soon as the new agent serves, which is before it has heard from the API server.
        cluster.kubectl("scale", "deployment", "web", "--replicas=1")
        until(lambda: about(uids, WatchEvent.DELETED))
        release.wait_for_rollout()
        until(lambda: not release.call("List").metadata_problem)
        seen = about(uids, WatchEvent.ADDED, WatchEvent.MODIFIED, WatchEvent.DELETED)

    assert {(event.pod.labels.get("team"), event.pod.owner.kind) for event in seen} == {("search", "ReplicaSet")}
    assert [event.action for event in seen if event.action != WatchEvent.MODIFIED] == [
        WatchEvent.ADDED,
        WatchEvent.ADDED,
        WatchEvent.DELETED,
    ]
