"""`why` across a cluster. The fleet's agents have no source of pods, as under the chart's defaults on kubelet 1.34."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.cli.older_agent import older_agent
from tests.support.apiserver import pod_json
from tests.support.cluster_api import NARROW_ROLE, Pod
from tests.support.past import next_second, settled
from tests.support.plugin import document, expect, gpu_spec, plugin, rows
from tests.support.pods import pod
from tests.support.pods_api import SimulatedPodsApi
from tests.support.waiting import wait_for

TOPOLOGY = "TopologyAffinityError"
HASH = {"pod-template-hash": "5d8f7"}


def owned(kind, name):
    return {"ownerReferences": [{"kind": kind, "name": name, "controller": True}]}


def status(at):
    return {"phase": "Failed", "reason": TOPOLOGY, "startTime": at.isoformat()}


def of_web(suffix, node, at):
    owner = owned("ReplicaSet", "web-5d8f7")
    return Pod("ml", f"web-5d8f7-{suffix}", node, HASH, spec=gpu_spec(2), status_fields=status(at), metadata=owner)


def event(name, node, at, reason=TOPOLOGY, uid=None):
    return {
        "metadata": {"namespace": "ml"},
        "involvedObject": {"kind": "Pod", "namespace": "ml", "name": name, "uid": uid or f"uid-{name}"},
        "source": {"component": "kubelet", "host": node},
        "type": "Warning",
        "reason": reason,
        "message": "Resources cannot be allocated with Topology locality",
        "lastTimestamp": at.isoformat(),
    }


def controller(name, spec=(), **metadata):
    spec = {"template": {"spec": gpu_spec(2)}, **dict(spec)}
    return {"metadata": {"namespace": "ml", "name": name, **metadata}, "spec": spec}


@pytest.fixture
def at(fleet):
    """A second in which node-b has no two free GPUs on one NUMA node."""
    fleet.run("node-b", pod("blocker", gpus=[0, 2]))
    settled(fleet.daemons["node-b"])
    return next_second()


def test_97_failed_pods_and_events_make_one_list_that_leads_to_the_cause(fleet, at):
    earlier = at - timedelta(minutes=1)
    fleet.api.add(*(of_web(number, "node-a", earlier) for number in range(40)), of_web("bcdfg", "node-b", at))
    fleet.api.add(Pod("ml", "crashed", "node-a", status_fields={"phase": "Failed"}))
    fleet.api.others["apps/v1/replicasets"] = [controller("web-5d8f7", **owned("Deployment", "web"))]
    fleet.api.events += [event("web-5d8f7-bcdfg", "node-b", at), event("web-5d8f7-zzzzz", "node-c", earlier)]
    fleet.api.events += [event("crashed", "node-a", at, "BackOff"), event("old", "node-a", at - timedelta(days=2))]

    done = plugin("why -A --context test")
    assert [row[:4] + row[5:] for row in rows(done)[1:]] == [
        ["ml", "Deployment/web", "42", TOPOLOGY, "node-b,node-c,node-a"]
    ]
    expect(done, 0, "3 nodes", "only while kubelet's Event lasts")
    [command] = [line for line in done.stderr.splitlines() if line.startswith("  kubectl podresources ")]
    assert command.endswith("why Deployment/web -n ml --context test")
    for line in (command.split(maxsplit=2)[2], "why deploy/web -n ml", "why deployments.apps/web -A"):
        done = plugin(line)
        expect(done, 0, "Deployment/web 42", "ml/web-5d8f7-bcdfg was rejected on node node-b", "default/blocker")
        assert done.stdout.count("Cause:") == 1
    expect(plugin("why"), 0, "No rejection is on record", "only the context's namespace")
    expect(plugin("why deploy/web"), 3, "unknown whether kubelet has rejected a pod of Deployment/web in the namespace")
    expect(plugin("why web-5d8f7-bcdfg"), 3, "No agent that answered has seen a rejection")
    expect(plugin("why -n ml --node node-a"), 0, "Deployment/web 40", "--node node-a")
    expect(plugin("why deploy/web -n ml --node-selector kubernetes.io/hostname=node-b"), 0, "Deployment/web 1 ")

    fleet.add_down_node("node-d")
    fleet.api.add(of_web("down", "node-d", at + timedelta(seconds=1)))
    listed = plugin("why -n ml -o json")
    assert (listed.exit_code, document(listed)["partial"], len(document(listed)["groups"][0]["rejections"])) == (
        4,
        True,
        43,
    )
    expect(plugin("why deploy/web -n ml"), 4, "Deployment/web 43", "Cannot tell: no answer from node node-d")


def test_a_deleted_pod_is_found_by_its_event_and_judged_by_its_controllers_template(fleet, at):
    fleet.api.others["apps/v1/statefulsets"] = [controller("db")]
    fleet.api.others["apps/v1/daemonsets"] = [
        controller("twin"),
        controller("new", creationTimestamp="2999-01-01T00:00Z"),
    ]
    fleet.api.others["batch/v1/jobs"] = [controller("twin"), controller("shard", {"completionMode": "Indexed"})]
    names = ("db-0", "shard-3-bcdfg", "twin-bcdfg", "new-bcdfg", "db-backup")
    fleet.api.events += [event(name, "node-b", at) for name in names]

    expect(plugin("why db-0 -n ml"), 0, "on node node-b", "Likely cause:", "template of StatefulSet/db", "blocker")
    # Only the pod's own node is asked: for the cause, and then for the remedy.
    assert fleet.api.count("get", "pods/portforward") == 2
    assert document(plugin("why db-0 -n ml -o json"))["finding"] == "LIKELY"
    expect(plugin("why sts/db -n ml"), 0, "StatefulSet/db 1", "Likely cause:")
    for name in names[2:]:
        expect(plugin("why -n ml", name), 3, "resources are unknown", "why -f FILE --at", "--node node-b")
    expect(plugin("why ds/twin -n ml"), 3, "1 pod that may have belonged to DaemonSet/twin", "twin-bcdfg")
    workloads = {"StatefulSet/db", "Job/shard", "Pod/twin-bcdfg", "DaemonSet/new", "Pod/db-backup"}
    assert {row[1] for row in rows(plugin("why -n ml"))[1:]} == workloads

    fleet.api.add(Pod("ml", "db-0", "node-a", metadata={"uid": "successor"}))
    expect(plugin("why db-0 -n ml"), 0, "an earlier pod of that name", "on node node-b")


def test_the_agents_records_serve_under_the_narrow_role_and_for_a_deleted_pod(fleet, at):
    fleet.api.rules = NARROW_ROLE
    for line in ("why -A", "why deploy/web -n ml"):
        expect(plugin(line), 3, "It is unknown whether", "neither pods nor Events", "podMetadata.enabled")

    pods_api = SimulatedPodsApi(fleet.nodes["node-b"].kubelet_root)
    pods_api.start()
    try:
        late = pod_json(
            "web-5d8f7-bcdfg", namespace="ml", spec=gpu_spec(2), labels=HASH, **owned("ReplicaSet", "web-5d8f7")
        )
        pods_api.put(late | {"status": status(at)})
        # The agent looks for the Pods API when it connects to kubelet.
        fleet.nodes["node-b"].kubelet.stop()
        fleet.nodes["node-b"].kubelet.start()
        wait_for(lambda: "rejected ml/web-5d8f7-bcdfg" in fleet.daemons["node-b"].log())
        fleet.daemons["node-b"].wait_until_stale(False)
        expect(plugin("why -n ml"), 0, "Deployment/web 1", "2 nodes (node-a, node-c)", "rejections may be missing")
        expect(plugin("why deploy/web -n ml"), 0, "Cause: container main wants 2")
        expect(plugin("why web-5d8f7-bcdfg -n ml"), 0, "Cause: container main wants 2")

        fleet.api.rules = {("*", "*", "*")}
        assert document(plugin("why web-5d8f7-bcdfg -n ml -o json"))["node"] == "node-b"
        # The agent's record has the real spec, so it counts for more than an Event, whose time can differ.
        fleet.api.events.append(event("web-5d8f7-bcdfg", "node-b", at - timedelta(seconds=1)))
        assert document(plugin("why web-5d8f7-bcdfg -n ml -o json"))["finding"] == "EXPLAINED"
        expect(plugin("why -n ml"), 0, "Deployment/web 1 ")

        # Only the agent knows how old a readmission is.
        fleet.api.events.clear()
        readmitted = of_web("bcdfg", "node-b", at)
        readmitted.status_fields["containerStatuses"] = [{"containerID": "containerd://4f1c"}]
        readmitted.metadata["uid"] = late["metadata"]["uid"]
        fleet.api.add(readmitted)
        expect(plugin("why -n ml"), 0, "Deployment/web 1 ", "on readmission")
        expect(plugin("why -n ml --since", str(int(next_second().timestamp()))), 0, "No rejection is on record")
    finally:
        pods_api.stop()
        fleet.replace_agent("node-b")


def test_96_a_readmission_is_recent_however_long_ago_the_pod_started(fleet):
    old = of_web("bcdfg", "node-a", datetime.now(UTC) - timedelta(days=3))
    old.status_fields["containerStatuses"] = [{"lastState": {"terminated": {"containerID": "containerd://4f1c"}}}]
    fleet.api.add(old)
    expect(plugin("why -n ml"), 0, f"Deployment/web 1 {TOPOLOGY} on readmission")
    expect(plugin("why -n ml", old.name), 3, "on readmission, at an unknown time")
    del old.status_fields["containerStatuses"]
    expect(plugin("why -n ml"), 0, "No rejection is on record")
    fleet.api.events.append(event(old.name, "node-a", datetime.now(UTC)))
    expect(plugin("why -n ml"), 0, f"Deployment/web 1 {TOPOLOGY} on readmission")
    expect(plugin("why -n ml", old.name), 3, "on readmission, at an unknown time")


def test_a_namespace_with_the_name_of_a_kind(fleet):
    fleet.api.add(
        Pod("ds", "notebook", "node-a", spec=gpu_spec(1), status_fields=status(datetime(2020, 1, 1, tzinfo=UTC)))
    )
    for line in ("why ds/notebook", "why pod/notebook -n ds"):
        expect(plugin(line), 3, "ds/notebook was rejected on node node-a")
    failed = {"spec": gpu_spec(1), "status_fields": status(datetime(2020, 1, 1, tzinfo=UTC))}
    fleet.api.add(Pod("pods", "p", "node-a", **failed))
    expect(plugin("why pods/p"), 3, "pods/p was rejected")
    fleet.api.add(Pod("default", "p", "node-b", **failed))
    expect(plugin("why pods/p"), 3, "default/p was rejected")


def test_an_older_agent_cannot_list(root, said):
    with older_agent(root / "run/agent.sock"):
        assert "older release, which cannot list rejections" in said("why", code=3)
