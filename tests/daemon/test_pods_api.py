"""Kubelet's Pods API as an optional source, over real sockets. Each mirror checks the promises after every event."""

import json
import shutil
import socket
import threading

import grpc
import pytest

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.api import kubelet_pods_pb2 as pods_pb
from podresources_agent.model.labels import LabelFilter
from podresources_agent.model.methods import GET_POD, LIST_PODS
from podresources_agent.sources.apiserver.pods import parse_pod
from podresources_agent.sources.kubelet.pod_objects import KubeletPods
from tests.support.agent import run_command
from tests.support.apiserver import NODE, FakeApiServer, container_json, mirror_pod_json, pod_json
from tests.support.faults import frozen_server
from tests.support.kubelet import restart
from tests.support.metrics import ANY_PORT
from tests.support.pods import pod, static_pod, uids
from tests.support.pods_api import SimulatedPodsApi, admitted, encode_pod
from tests.support.waiting import wait_for

OWNER = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-1", "uid": "rs", "controller": True}
DEFERRED = {"conditions": [{"type": "PodResizePending", "status": "True", "reason": "Deferred"}]}
QUICK = {"labels": "app", "poll_interval": "50ms"}


@pytest.fixture
def pods_api(node):
    server = SimulatedPodsApi(node.kubelet_root)
    server.calls = []
    server.start()
    yield server
    server.stop()


@pytest.fixture
def web(node, pods_api):
    node.run(web := pod("web", gpus=[0]))
    pods_api.put(admitted(web, labels={"app": "one"}))
    return web


def wait_for_label(agent, name, value):
    wait_for(lambda: agent.get(name).labels.get("app") == value and not agent.list().metadata_problem, agent.log)


def event_of(spec):
    return pods_pb.WatchPodsEvent(type="MODIFIED", pod=encode_pod(spec)).SerializeToString()


def test_the_first_answer_has_what_it_adds_and_no_secret(node, pods_api, start):
    web = pod("web")
    policy = [{"resourceName": "memory", "restartPolicy": "RestartContainer"}]
    main = container_json("main", {"cpu": "250m"}, resizePolicy=policy, env=[{"name": "KEY", "value": "hunter2"}])
    annotations = {"blockio.resources.beta.kubernetes.io/pod": "slow", "note": "hunter2"}
    labels = {"app": "web", "private": "hunter2"}
    node.run(web)
    pods_api.put(admitted(web, main, labels=labels, annotations=annotations, ownerReferences=[OWNER], status=DEFERRED))
    usual = pods_api.answers[LIST_PODS]
    pods_api.answers[LIST_PODS] = lambda request: threading.Event().wait(0.2) or usual(request)
    agent = start(labels="app", log_level="debug", metrics_address=ANY_PORT)

    served, metrics = agent.get("web"), agent.http("/metrics")[1]
    (first,) = served.containers
    assert (dict(served.labels), served.owner.name) == ({"app": "web"}, "web-1")
    assert served.resize.state == pb.Resize.DEFERRED
    assert (first.desired, first.memory_resize_policy) == (pb.Resources(cpu_request_millis=250), pb.RESTART_CONTAINER)
    assert [each.requested for each in first.classes] == ["slow"]
    assert 'podresources_agent_metadata_stale{node="node-a"} 0' in metrics
    assert "hunter2" not in str(served) + agent.log() + metrics


@pytest.mark.parametrize("case", ["no socket", "a dead socket", "no such service", "turned off"])
def test_without_it_nothing_is_reported(case, node, pods_api, web, start):
    if case == "no such service":
        pods_api.refusal = grpc.StatusCode.UNIMPLEMENTED
    elif case != "turned off":
        pods_api.stop()
    if case == "a dead socket":
        with socket.socket(socket.AF_UNIX) as dead:
            dead.bind(str(pods_api.socket))
    agent = start(pods_api=case != "turned off", poll_interval="20ms", log_level="debug")
    agent.read_kubelet(times=3)
    assert (agent.uids(), agent.list().metadata_problem, pods_api.calls) == (uids(web), "", [])
    assert not agent.get("web").HasField("resize")
    assert "pods-api" not in str(agent.problems()) + agent.log()


def test_a_socket_that_appears_vanishes_and_is_replaced(node, pods_api, web, start):
    pods_api.stop()
    agent = start(**QUICK, restart_grace="500ms")
    mirror = agent.watch()
    pods_api.start()
    wait_for_label(agent, "web", "one")

    # The first server still has our stream, but its socket is another's now.
    second = SimulatedPodsApi(node.kubelet_root)
    second.put(admitted(web, labels={"app": "two"}))
    second.start()
    try:
        wait_for_label(agent, "web", "two")
        wait_for(lambda: not pods_api.watcher_count)
    finally:
        second.stop()

    # Kubelet runs on without it, so what it said is first stale, and then unknown.
    mirror.wait(lambda: mirror.events[-1].metadata_problem)
    wait_for_label(agent, "web", None)
    assert "pods-api" not in agent.problems()
    assert agent.settled_story(mirror) == ["MODIFIED web"] * 3


def test_an_event_is_a_trigger_and_gives_the_uid_where_no_file_does(root, node, pods_api, start):
    for directory in ("sys", "var/log"):
        shutil.rmtree(root / directory)
    node.list(first := pod("first"))
    pods_api.put(admitted(first))
    agent = start(poll_interval="1h", file_events=False, admission_timeout="100ms", restart_grace="100ms")
    agent.wait_until_stale(False)
    mirror = agent.watch()
    for each in (old := pod("db", gpus=[0]), new := pod("db", gpus=[0])):
        node.list(each)
        pods_api.put(admitted(each))
        mirror.wait(lambda each=each: mirror.uids() == uids(first, each))

    # Kubelet goes on sending events about a force-deleted pod.
    del pods_api.pods[old.uid]
    pods_api.send(event_of(admitted(old)))
    node.unlist(first)
    pods_api.delete(first.uid)
    mirror.wait(lambda: mirror.uids() == uids(new))
    pods_api.send(event_of(admitted(old)))
    node.list(last := pod("last"))
    pods_api.put(admitted(last))
    mirror.wait(lambda: mirror.uids() == uids(new, last))
    assert [line for line in mirror.story() if " db" in line] == ["ADDED db", "DELETED db POD_ENDED", "ADDED db"]


def test_when_it_leads_the_node_decides(node, pods_api, web, start):
    agent = start(labels="app", admission_timeout="1h")
    mirror = agent.watch()
    namesake, marker = pod("web", gpus=[0, 1]), pod("marker")
    pods_api.delete(web.uid)
    pods_api.put(admitted(namesake, labels={"app": "two"}))
    pods_api.put(admitted(marker, labels={"app": "marker"}))
    node.admit(marker)
    mirror.wait(lambda: uids(marker).items() <= mirror.uids().items())
    wait_for_label(agent, "marker", "marker")
    assert (agent.uids(consistent=True), agent.get("web").labels["app"]) == (uids(web, marker), "one")

    node.delete(web)
    node.list(pod("web", uid=namesake.uid, gpus=[0]))
    agent.read_kubelet(times=3)
    node.admit(namesake)
    mirror.wait(lambda: mirror.uids() == uids(namesake, marker))
    (added,) = [event.pod for event in mirror.changes() if event.uid == namesake.uid]
    assert (len(added.containers[0].devices), added.labels["app"]) == (2, "two")


def test_when_it_lags_no_event_waits_and_no_label_goes_to_a_namesake(node, pods_api, web, start):
    agent = start(labels="app")
    mirror = agent.watch()
    node.delete(web)
    node.run(namesake := pod("web", gpus=[0]))
    mirror.wait(lambda: mirror.uids() == uids(namesake))
    assert not agent.get("web").labels
    pods_api.put(admitted(namesake, labels={"app": "two"}))
    wait_for_label(agent, "web", "two")
    assert agent.settled_story(mirror) == ["DELETED web POD_ENDED", "ADDED web", "MODIFIED web"]


def test_a_rejected_pod_is_not_taken_for_its_namesake(node, pods_api, start):
    pods_api.put(admitted(pod("job"), status={"phase": "Failed"}))
    agent = start(admission_timeout="100ms")
    node.list(pod("job"))
    assert agent.uids(consistent=True) == {"default/job": ""}


def test_the_desired_resources_are_not_taken_from_an_event(pods_api, web, start):
    agent = start(poll_interval="1h")
    mirror = agent.watch()
    pods_api.pods[web.uid] = encode_pod(admitted(web, container_json("main", {"cpu": "100"}), status=DEFERRED))
    pods_api.send(event_of(admitted(web, container_json("main", {"cpu": "1"}), status=DEFERRED)))
    (changed,) = mirror.wait_for_changes(1)
    assert changed.pod.containers[0].desired.cpu_request_millis == 100_000


def test_a_change_of_labels_arrives_although_it_has_no_event(pods_api, web, start):
    agent = start(**QUICK)
    pods_api.pods[web.uid] = encode_pod(admitted(web, labels={"app": "two"}))
    wait_for_label(agent, "web", "two")


def test_a_dropped_watch_is_made_up_for_in_silence(pods_api, web, start):
    agent = start(labels="app", poll_interval="1h")
    mirror = agent.watch()
    pods_api.drop_watchers()
    pods_api.put(admitted(web, labels={"app": "two"}))
    wait_for_label(agent, "web", "two")
    assert agent.settled_story(mirror) == ["MODIFIED web"]
    assert not any(event.metadata_problem for event in mirror.events)
    assert "pods-api" not in agent.problems()


def test_a_burst_of_events_stays_within_the_rate_limit(pods_api, web, start):
    agent = start(labels="app", poll_interval="1h")
    for number in range(300):
        pods_api.put(admitted(pod(f"p{number}")))
    pods_api.put(admitted(web, labels={"app": "two"}))
    wait_for_label(agent, "web", "two")
    assert sum(method == GET_POD for method, _ in pods_api.calls) < 100


@pytest.mark.parametrize("refusal", [grpc.StatusCode.FAILED_PRECONDITION, None], ids=["1.37", "1.36"])
def test_a_restart_causes_no_event_about_a_pod(refusal, node, pods_api, web, start):
    """Until its sources have synced, kubelet 1.37 refuses calls and 1.36 answers with no pods."""
    agent = start(**QUICK)
    mirror = agent.watch()
    pods_api.stop()
    pods_api.refusal, pods_api.pods = refusal, {}
    restart(node.kubelet)
    mirror.wait(lambda: any(event.metadata_problem and event.stale for event in list(mirror.events)))
    pods_api.start()
    if refusal:
        agent.wait_for_problem("pods-api", "FAILED_PRECONDITION")
    else:
        wait_for(lambda: not agent.list().metadata_problem)
    assert agent.get("web").labels["app"] == "one"

    node.list(web)
    node.run(pod("new"))
    mirror.wait_for_changes(1)
    pods_api.put(admitted(web, labels={"app": "one"}))
    pods_api.refusal = None
    wait_for_label(agent, "web", "one")
    assert agent.settled_story(mirror) == ["ADDED new"]
    assert "WARNING pods-api" not in agent.log()


def test_a_hung_one_is_reported_and_holds_up_no_event(node, pods_api, web, start):
    pods_api.stop()
    with frozen_server(pods_api.socket):
        agent = start(**QUICK, kubelet_timeout="500ms")
        agent.wait_for_problem("pods-api", "no answer")
        node.run(new := pod("new"))
        assert agent.uids(consistent=True) == uids(web, new)
    pods_api.start()
    wait_for_label(agent, "web", "one")
    assert "pods-api" not in agent.problems()


def test_damaged_bytes_cost_only_their_own_pod_and_are_never_quoted(pods_api, web, start):
    agent = start(labels="app", poll_interval="1h", log_level="debug")
    pods_api.pods["damaged"] = b"\x0a\x7fhunter2"
    pods_api.pods["not-text"] = encode_pod(admitted(pod("x"), labels={"app": "hunter2!"})).replace(b"2!", b"2\xff")
    pods_api.pods[web.uid] = encode_pod(admitted(web, labels={"app": "two"}))
    pods_api.send(b"\x12\x7fhunter2")
    wait_for_label(agent, "web", "two")
    assert agent.log().count("ignoring what kubelet's Pods API says") == 2

    pods_api.answers[LIST_PODS] = lambda request: b"\x0a\x7fhunter2"
    pods_api.drop_watchers()
    agent.wait_for_problem("pods-api", "cannot be decoded")
    assert "hunter2" not in agent.log()


def test_with_the_api_server_each_gives_what_it_knows_first(node, pods_api, web, start, tmp_path):
    etcd, node_owner = static_pod("etcd"), OWNER | {"kind": "Node"}
    node.run(etcd)
    from_file = {"kubernetes.io/config.source": "file"}
    pods_api.put(admitted(etcd, annotations=from_file))
    pods_api.put(admitted(web, labels={"app": "one"}, status=DEFERRED))
    with FakeApiServer(tmp_path) as api:
        api.put(pod_json("web", web.uid, labels={"app": "two"}))
        api.put(mirror_pod_json(etcd.name, "mirror", etcd.uid, ownerReferences=[node_owner]))
        agent = start(labels="app", pod_metadata=True, kubeconfig=api.kubeconfig, node_name=NODE, poll_interval="1h")
        wait_for_label(agent, "web", "two")
        assert (agent.get("web").resize.state, agent.get(etcd.name).owner.kind) == (pb.Resize.DEFERRED, "Node")

        # Kubelet carries on alone, and its older labels do not come back.
        mirror = agent.watch()
        api.stop()
        agent.wait_for_problem("api-server")
        pods_api.put(admitted(etcd, annotations=from_file, labels={"app": "etcd"}))
        wait_for_label(agent, etcd.name, "etcd")
        assert (agent.settled_story(mirror), agent.get(etcd.name).owner.kind) == ([f"MODIFIED {etcd.name}"], "Node")

        pods_api.stop()
        wait_for(lambda: agent.list().metadata_problem)
        api.start()
        wait_for(lambda: agent.get("web").resize.state == pb.Resize.NONE and not agent.list().metadata_problem)


def test_it_is_read_as_the_api_servers_json_is():
    main = container_json("main", {"cpu": "1"}, {"memory": "1Gi"})
    main["resources"]["claims"] = [{"name": "gpu", "request": "big"}]
    spec = {
        "initContainers": [container_json("init", {"cpu": "2"})],
        "resources": {"limits": {"cpu": "4"}},
        "resourceClaims": [{"name": "gpu", "resourceClaimName": "shared"}, {"name": "from-a-template"}],
    }
    whole, pods = admitted(web := pod("web"), main, spec=spec, status=DEFERRED), KubeletPods(["*"])
    pods.put(encode_pod(whole))
    assert pods.unfinished() == {web.uid: parse_pod(whole, LabelFilter(["*"]))}

    # A claim without a name may stand behind an extended resource.
    pods.put(encode_pod(admitted(web, container_json("main", limits={"example.com/gpu": "1"}))))
    assert pods.unfinished()[web.uid].claims == ("",)


def test_doctor_counts_it_as_a_source_of_labels(root, web, start):
    agent = start(labels="app")
    flags = f"--host-root={root}", f"--socket={agent.socket}", "--node-name=node-a", "--labels=app"
    report = run_command("doctor", *flags, "-o", "json")
    found = {each["source"]: each for each in json.loads(report.stdout)["findings"]}
    assert (found["pods-api"]["level"], found["labels"]["level"]) == ("ok", "ok")
    assert "settings" not in found
    assert "pods-api" not in str(found["credentials"])
