"""Rejections: seen through either source of pods, or given in a file, and explained after the node has changed."""

import json
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import takewhile

import pytest

from podresources_agent.simulator.sysfs import two_socket_machine
from tests.support.apiserver import NODE, container_json, pod_json
from tests.support.history import come_and_go
from tests.support.metrics import ANY_PORT, Scrape
from tests.support.past import next_second, settled
from tests.support.pods import GPU, gpu, pod
from tests.support.pods_api import SimulatedPodsApi
from tests.support.recording import frames
from tests.support.waiting import wait_for

TOPOLOGY, UNEXPECTED = "TopologyAffinityError", "UnexpectedAdmissionError"


@pytest.fixture
def node(make_node):
    node = make_node()
    node.install(two_socket_machine(), [gpu(number) for number in range(4)])
    return node


@pytest.fixture
def start(start):
    return partial(start, node_name=NODE)


@pytest.fixture
def pods_api(node):
    server = SimulatedPodsApi(node.kubelet_root)
    server.start()
    yield server
    server.stop()


@pytest.fixture
def why(cli, tmp_path):
    def run(manifest, *arguments, command="why"):
        (tmp_path / "pod.json").write_text(json.dumps(manifest))
        return cli(command, "-f", tmp_path / "pod.json", *arguments)

    return run


def rejected(at, name="late", reason=TOPOLOGY, message="No locality", gpus=2, **fields):
    main = container_json("main", limits={GPU: str(gpus)}, env=[{"name": "KEY", "value": "hunter2"}])
    made = pod_json(name, **{"containers": [main], **fields})
    started = at.strftime("%Y-%m-%dT%H:%M:%SZ")
    status = {"phase": "Failed", "reason": reason, "message": f"Pod was rejected: {message}", "startTime": started}
    return made | {"status": status}


def owned(kind, name, **labels):
    return {"ownerReferences": [{"kind": kind, "name": name, "controller": True}], "labels": labels}


def of_web(at, suffix, namespace="ml", **fields):
    owner = owned("ReplicaSet", "web-5d8f7", **{"pod-template-hash": "5d8f7"})
    return rejected(at, f"web-5d8f7-{suffix}", namespace=namespace, **owner, **fields)


def document(done):
    return json.loads(done.stdout)


def holders(reply):
    return [
        (stock.get("numa_node"), each["name"], each["ids"]) for stock in reply["stocks"] for each in stock["holders"]
    ]


def counted(agent):
    return {reason: n for reason, n in Scrape(agent).by("rejected_pods_total", "reason").items() if n}


def test_a_rejection_that_both_sources_report_is_explained_logged_and_counted_once(node, api, pods_api, start, cli):
    api.put(rejected(datetime(2020, 1, 1, tzinfo=UTC), "ancient"))
    node.run(blocker := pod("blocker", gpus=[0, 2]))
    agent = start(pod_metadata=True, kubeconfig=api.kubeconfig, metrics_address=ANY_PORT)
    wait_for(lambda: "default/ancient (uid uid-ancient) with TopologyAffinityError before the agent" in agent.log())
    late = rejected(at := next_second())
    pods_api.put(late)
    wait_for(lambda: counted(agent) == {TOPOLOGY: 1})
    api.put(late)
    api.put(rejected(at, "big", "OutOfexample.com/gpu\n", "\x1b[2Jfull"))
    wait_for(lambda: "Other" in counted(agent))
    node.delete(blocker)
    pods_api.delete("uid-late")
    settled(agent)

    done = cli("why", "late")
    assert (done.exit_code, done.stdout.splitlines()[0]) == (
        0,
        f"default/late was rejected with {TOPOLOGY} at {at.astimezone().isoformat()}.",
    )
    assert f"Cause: container main wants 2 {GPU} on one NUMA node: NUMA 0 has 1 of the 2" in done.stdout
    rows = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert {f"main {GPU} 2", *(f"{n} {GPU} 2 1 default/blocker: 1 (GPU-{2 * n})" for n in (0, 1))} <= set(rows)
    assert (counted(agent), agent.log().count("rejected default/late")) == ({TOPOLOGY: 1, "Other": 1}, 1)
    assert "hunter2" not in cli("why", "uid-late", "-o", "json").stdout + agent.log()

    other, ancient, unknown = (cli("why", name) for name in ("big", "default/ancient", "nobody"))
    assert (other.exit_code, "not about topology" in other.stdout, "\x1b" in other.stdout + agent.log()) == (
        3,
        True,
        False,
    )
    assert (ancient.exit_code, "before the agent's history" in ancient.stdout) == (3, True)
    assert (unknown.exit_code, "has seen no rejection of nobody" in unknown.stderr) == (1, True)
    api.put(rejected(at, uid="other", namespace="ml"))
    wait_for(lambda: "default/late or ml/late" in cli("why", "late").stderr)


def test_a_rejection_outlasts_the_daemon_and_its_pod(node, pods_api, start, cli, tmp_path):
    node.run(blocker := pod("blocker", gpus=[1, 3]))
    agent = start(state_dir=tmp_path / "state")
    sidecar = container_json("side", limits={GPU: "1"}, restartPolicy="Always")
    pods_api.put(rejected(next_second(), spec={"initContainers": [sidecar]}))
    wait_for(lambda: "rejected default/late" in agent.log())
    agent.stop()
    node.delete(blocker)
    pods_api.delete("uid-late")
    start(state_dir=tmp_path / "state")
    reply = document(cli("why", "late", "-o", "json"))
    assert (reply["finding"], holders(reply)) == ("EXPLAINED", [(0, "blocker", ["GPU-1"]), (1, "blocker", ["GPU-3"])])
    assert reply["rejection"]["spec"]["init_containers"][0]["restart_policy"] == "Always"


@pytest.mark.parametrize(
    ("reason", "message", "cpus", "options"),
    [
        ("SMTAlignmentError", "not enough free physical CPUs", 6, "full-pcpus-only=true"),
        (UNEXPECTED, "not enough cpus available to satisfy request", 5, "full-pcpus-only=false"),
    ],
)
def test_a_lack_of_cpus_is_explained_after_their_holder_has_gone(node, start, why, reason, message, cpus, options):
    # This leaves four CPUs free.
    node.run(blocker := pod("blocker", cpus=[2, 4]))
    agent = start(topology_manager_policy="none", cpu_manager_policy_options=options)
    main = container_json("main", limits={"cpu": str(cpus), "memory": "64Mi"})
    late = rejected(next_second(), reason=reason, message=message, containers=[main])
    node.delete(blocker)
    settled(agent)
    reply = document(why(late, "-o", "json"))
    assert (reply["finding"], reply["fit"]["kubelet_reason"]) == ("EXPLAINED", reason)
    assert holders(reply) == [(0, "blocker", ["2"]), (1, "blocker", ["4"])]


def test_odd_statuses_and_specs_are_kept_and_never_judged(node, api, start, cli, tmp_path):
    at = datetime.now(UTC)
    api.put(rejected(at.replace(year=2999), "early", message="\ud800"))
    api.put(rejected(at, "odd", containers=[container_json("\ud800")]))
    api.put(
        rejected(at, "zero") | {"status": {"phase": "Failed", "reason": TOPOLOGY, "startTime": "0001-01-01T00:00:00Z"}}
    )
    api.put(rejected(at, "evicted") | {"status": {"phase": "Failed", "reason": "Evicted"}})
    agent = start(pod_metadata=True, kubeconfig=api.kubeconfig, state_dir=tmp_path / "state")
    wait_for(lambda: agent.log().count("kubelet rejected") == 3, agent.log)
    agent.stop()
    start(state_dir=tmp_path / "state")
    causes = {"early": "clock was stepped", "odd": "resources are unknown", "zero": "does not say when"}
    for name, cause in {**causes, "evicted": "no rejection"}.items():
        done = cli("why", name)
        assert (done.exit_code, cause in done.output) == (3, True), done.output


def test_a_blocker_of_the_same_second_that_was_still_pending_is_a_likely_cause(node, start, why):
    agent = start(admission_timeout="1h")
    at = next_second()
    node.list(blocker := pod("blocker", gpus=[0, 2]))
    agent.read_kubelet()
    assert agent.uids() == {}
    node.run(blocker)
    settled(agent)
    reply = document(why(rejected(at), "-o", "json"))
    assert (reply["finding"], holders(reply)) == ("LIKELY", [(0, "blocker", ["GPU-0"]), (1, "blocker", ["GPU-2"])])
    assert all(each["was_pending"] for stock in reply["stocks"] for each in stock["holders"])
    assert "Only kubelet's verdict suggests" in reply["notes"][0]


def test_a_holder_that_was_never_published_is_only_a_likely_cause(node, start, why):
    agent = start(admission_timeout="1h")
    node.list(ghost := pod("ghost", gpus=[0, 2]))
    agent.read_kubelet()
    at = next_second()
    node.unlist(ghost)
    done = why(rejected(at))
    assert "Likely cause: " in done.stdout
    assert "a pod that the agent had not listed yet: 1" in done.stdout


def test_no_cause_is_invented(node, start, why, cli):
    node.run(pod("holder", gpus=[0]))
    node.run(ran := pod("ran", gpus=[2]))
    agent = start(admission_timeout="1h", topology_manager_policy="best-effort")
    at = next_second()
    # The rejected pod's first container gets devices, and kubelet lists them for a moment.
    node.list(half := pod("late", gpus=[1, 3]))
    agent.read_kubelet()
    node.unlist(half)
    settled(agent)

    def finding(manifest):
        done = why(manifest, "-o", "json")
        assert done.exit_code == (0 if document(done)["finding"] == "EXPLAINED" else 3)
        return document(done)["finding"], document(done)["explanation"]

    short = {"reason": UNEXPECTED, "message": f"requested number of devices unavailable for {GPU}"}
    assert finding(rejected(at, gpus=3, **short))[0] == "EXPLAINED"
    kind, text = finding(rejected(at, **short))
    assert (kind, text.startswith("the model admits the pod")) == ("MODEL_DISAGREES", True)
    anywhere = rejected(at, **short)
    del anywhere["metadata"]["namespace"]
    assert finding(anywhere)[0] == "MODEL_DISAGREES"
    for other in ({}, {"reason": UNEXPECTED, "message": f"rpc error: {GPU}"}, {**short, "message": "not enough cpus"}):
        kind, text = finding(rejected(at, gpus=3, **other))
        assert (kind, "for another reason" in text) == ("MODEL_DISAGREES", True)
    kind, text = finding(rejected(at, "ran", gpus=3, uid=ran.uid, **short))
    assert (kind, "had admitted the pod before" in text) == ("CANNOT_TELL", True)

    elsewhere = why(rejected(at, gpus=3, node="node-b", **short))
    assert (elsewhere.exit_code, "names the node node-b, but this agent is on node-1" in elsewhere.stderr) == (2, True)
    sourceless = cli("why", "late")
    assert (sourceless.exit_code, "no current source" in sourceless.stderr) == (3, True)


def test_a_pod_that_a_real_kubelet_rejected_when_it_restarted_is_not_judged_at_its_start(recorded, start, cli):
    recording = iter(frames("kubelet-1.36"))
    for frame in takewhile(lambda frame: frame.get("note") != "restart kubelet", recording):
        recorded.play(frame)
    agent = start(metrics_address=ANY_PORT, poll_interval="50ms")
    assert "(pod)       cpu 2, memory 64Mi\nmain        -\n\nNow: " in cli("why", "rejected").stdout
    for frame in recording:
        recorded.play(frame)
        if frame.get("pods"):
            break
    wait_for(lambda: counted(agent) == {TOPOLOGY: 1, UNEXPECTED: 1}, agent.log)
    assert "had admitted the pod before" in cli("why", "spare").stdout
    assert agent.log().count("kubelet rejected default/rejected") == 1


def test_what_a_file_may_be(node, start, why, cli):
    node.run(pod("blocker", gpus=[0, 2]))
    start()
    late = rejected(at := next_second())
    plain = {"kind": "Pod", "metadata": {"name": "late"}, "spec": late["spec"]}
    everything = {"kind": "List", "items": [pod_json("web"), late]}
    deployment = {"apiVersion": "apps/v1", "kind": "Deployment", "spec": {"template": {"spec": late["spec"]}}}
    assert [why(everything, *name).exit_code for name in ([], ["late"], ["web"], ["absent"])] == [0, 0, 1, 2]
    assert "give the time of the rejection with --at" in why(plain).stderr
    for manifest in (plain, deployment):
        done = why(manifest, "late", "--at", at.isoformat())
        assert (done.exit_code, "Kubelet's reason is unknown" in done.stdout) == (0, True)
    timeless = why(late | {"status": late["status"] | {"startTime": "yesterday"}})
    assert (timeless.exit_code, "give the time of the rejection with --at" in timeless.stderr) == (3, True)
    assert [cli("why", *arguments).exit_code for arguments in (["late", "--at", "5m"], ["a/b/c"])] == [2, 2]
    assert why(rejected(datetime(2999, 1, 1, tzinfo=UTC))).exit_code == 2


def test_fit_warns_of_another_node_and_of_an_earlier_rejection(agent, why):
    late = rejected(datetime.now(UTC), node="node-b")
    done = why(late, "-o", "json", command="fit")
    assert (done.exit_code, len(document(done)["pods"][0]["warnings"])) == (0, 2)
    assert "warning: Pod/late names the node node-b, but this agent is on node-1" in done.stderr
    assert f"warning: Pod/late was already rejected with {TOPOLOGY}" in done.stderr
    for hostname, warns in (("node-1.example.com", False), ("node-b", True)):
        selected = pod_json("web", node="", spec={"nodeSelector": {"kubernetes.io/hostname": hostname}})
        assert bool(why(selected, command="fit").stderr) == warns
    assert why(pod_json("web"), command="fit").stderr == ""


def test_the_rejection_in_a_recording_of_a_real_kubelet(recorded, start, why):
    recording = iter(frames("cgroup-v1-pod-scope"))
    for frame in recording:
        recorded.play(frame)
        if "default/pair" in frame.get("expect", {}):
            break
    agent = start()
    at = next_second()
    for frame in recording:
        recorded.play(frame)
    wait_for(lambda: "default/pair" not in agent.uids())
    containers = [container_json(name, limits={GPU: count}) for name, count in (("two", "2"), ("one", "1"))]
    reply = document(why(rejected(at, "split", containers=containers), "-o", "json"))
    assert (reply["finding"], {name for _, name, _ in holders(reply)}) == ("EXPLAINED", {"pair"})
    assert reply["explanation"].startswith(f"the pod wants 3 {GPU} on one NUMA node")


def test_a_rejection_outlasts_the_states_and_one_that_was_dropped_is_unknown(node, pods_api, start, cli):
    agent = start(holder_history_size=1)
    pods_api.put(rejected(datetime.now(UTC), "first"))
    wait_for(lambda: "rejected default/first" in agent.log())
    for name in "abc":
        come_and_go(node, agent, name, 0)
    done = cli("why", "first")
    assert (done.exit_code, "was rejected" in done.stdout, cli("why", "nobody").exit_code) == (3, True, 1)
    pods_api.put(rejected(datetime.now(UTC), "second"))
    wait_for(lambda: "rejected default/second" in agent.log())
    done = cli("why", "first")
    assert (done.exit_code, "has dropped older rejections" in done.stderr) == (3, True)
    done = cli("why")
    assert ("Pod/second" in done.stdout, "older ones may be missing" in done.stderr) == (True, True)


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (
            f'rpc error: code = Unknown desc = invalid allocation request for "{GPU}": invalid request: '
            "maximum request size for shared resources is 1; found 2",
            f"the device plugin of {GPU} refused the request: invalid allocation request",
        ),
        (
            "device plugin GetPreferredAllocation rpc failed with err: rpc error: code = Unavailable desc = EOF",
            f"kubelet's call to the device plugin of {GPU} failed: EOF.",
        ),
    ],
)
def test_95_a_device_plugins_error_is_the_cause_and_no_pod_is_blamed(agent, why, error, cause):
    message = f"Allocate failed due to {error}, which is unexpected"
    done = why(rejected(datetime.now(UTC), reason=UNEXPECTED, message=message))
    assert (done.exit_code, f"Cause: {cause}" in done.stdout) == (0, True), done.output
    assert ("never saw" in done.stdout, "HELD BY" in done.stdout) == (False, False)
    assert ("Ask for 1" in done.stdout) == ("shared resources" in error)


RAN = {"containerID": "containerd://4f1c"}


@pytest.mark.parametrize("ran", [RAN, {"state": {"terminated": RAN}}, {"lastState": {"terminated": RAN}}])
@pytest.mark.parametrize("source", ["api", "pods_api"])
def test_96_a_pod_that_was_rejected_at_a_reboot_has_no_time(node, api, start, cli, why, ran, source, request):
    began = datetime.now(UTC).replace(microsecond=0) - timedelta(days=1, hours=1)
    old = rejected(began, reason=UNEXPECTED, message="Allocate failed due to no healthy devices present")
    old["status"]["containerStatuses"] = [{"name": "main", **ran}]
    request.getfixturevalue(source).put(old)
    agent = start(pod_metadata=True, kubeconfig=api.kubeconfig)
    wait_for(lambda: "rejected default/late" in agent.log())
    unseen = old | {"metadata": {"name": "unseen"}}
    for done in cli("why", "late"), why(unseen):
        headline = f"on readmission, at an unknown time. It had started at {began.astimezone().isoformat()}."
        assert (done.exit_code, done.stdout.splitlines()[0].endswith(headline)) == (3, True), done.output
        assert "had admitted the pod before" in done.stdout
    assert cli("why").stdout.split()[-7:] == ["default", "Pod/late", "1", UNEXPECTED, "on", "readmission", NODE]


def test_97_a_workload_has_its_pods_rejections_and_the_latest_explained(node, api, start, cli, said, tmp_path):
    node.run(pod("blocker", gpus=[0, 2]))
    settings = {"pod_metadata": True, "kubeconfig": api.kubeconfig, "state_dir": tmp_path / "state"}
    agent = start(**settings)
    at = next_second()
    for number in range(41):
        api.put(of_web(at - timedelta(seconds=5), number))
    api.put(of_web(at, "last"))
    api.put(of_web(at, "other", namespace="test"))
    wait_for(lambda: agent.log().count("kubelet rejected") == 43)
    # The next run notes every rejection again.
    agent.stop()
    agent = start(**settings)
    wait_for(lambda: agent.log().count("kubelet rejected") == 43)

    text = said("why", "deploy/web", "-n", "ml")
    assert f"ml Deployment/web 42 {TOPOLOGY}" in text
    assert (text.count("was rejected with"), "ml/web-5d8f7-last was" in text, "default/blocker" in text) == (1, 1, 1)
    for kind in ("deployment", "deployments", "deployments.apps", "deployment.v1.apps", "Deployment"):
        assert said("why", f"{kind}/web", "-n", "ml") == text
    assert "ml ReplicaSet/web-5d8f7 42" in said("why", "rs/web-5d8f7", "-n", "ml")
    assert "Deployment/web -n ml or Deployment/web -n test" in said("why", "deploy/web", code=2)
    assert "No rejection of a pod of StatefulSet/web" in said("why", "sts/web", "-n", "ml", code=1)
    reply = document(cli("why", "deploy/web", "-n", "ml", "-o", "json"))
    assert ([len(each["rejections"]) for each in reply["groups"]], reply["latest"]["finding"]) == ([42], "EXPLAINED")


def test_the_list_has_recent_rejections_and_each_row_can_be_asked_about(node, pods_api, start, cli, said):
    agent = start()
    assert "No rejection is on record" in said("why")
    now = datetime.now(UTC)
    nightly = f"nightly-{int(now.timestamp()) // 60}"
    pods = [
        rejected(now - timedelta(days=2), "old"),
        rejected(now - timedelta(seconds=50), "train", namespace="jobs"),
        rejected(now - timedelta(seconds=40), "a", **owned("Job", nightly)),
        rejected(now - timedelta(seconds=30), "b", **owned("Job", "backup-20260301")),
        rejected(now - timedelta(seconds=20), "c", reason="\x1b[2J", **owned("PyTorchJob", "bert")),
        of_web(now - timedelta(seconds=10), "x"),
        of_web(now - timedelta(seconds=9), "y"),
    ]
    for each in pods:
        pods_api.put(each)
    wait_for(lambda: agent.log().count("kubelet rejected") == len(pods))
    pods_api.delete("uid-web-5d8f7-x")

    done = cli("why")
    rows = [line.split()[:3] for line in done.stdout.splitlines()[1:]]
    workloads = ["Pod/train", "CronJob/nightly", "Job/backup-20260301", "PyTorchJob/bert", "Deployment/web"]
    assert ([row[1] for row in rows], rows[-1][2], done.exit_code, "\x1b" in done.output) == (workloads, "2", 0, False)
    assert "  podresources-agent why Deployment/web -n ml\n" in done.stderr
    assert "was not recording for part of the time" in done.stderr
    for namespace, workload, _ in rows:
        assert "was rejected with" in cli("why", workload, "-n", namespace).stdout
    assert ("Pod/old" in said("why", "--since", "3d"), "CronJob" in said("why", "-n", "ml")) == (True, False)
    assert "warning" not in said("why", "--since", "now")
    listed = document(cli("why", "-o", "json"))
    assert ([each["workload"] for each in listed["groups"]], listed["caveats"][0]["nodes"]) == (workloads, [NODE])

    for kind in ("pytorchjob", "pytorchjobs", "pytorchjobs.kubeflow.org"):
        assert "default PyTorchJob/bert 1" in said("why", f"{kind}/bert", "-n", "default", code=3)

    # A namespace can have the name of a kind.
    assert "jobs/train was rejected" in said("why", "jobs/train", code=3)
    assert "No rejection of a pod of Job/train" in said("why", "jobs/train", "-n", "ml", code=1)
    for bad in (["deploy/"], ["deploy/a/b"], ["old", "--since", "1h"], ["--since", "2999-01-01"], ["--at", "5m"]):
        said("why", *bad, code=2)


def test_a_record_without_an_owner_may_be_of_the_workload_that_its_name_suggests(pods_api, start, said):
    agent = start()
    pods_api.put(rejected(datetime.now(UTC), "web-5d8f7-bcdfg"))
    wait_for(lambda: "kubelet rejected" in agent.log())
    assert "may have belonged to Deployment/web, such as web-5d8f7-bcdfg" in said("why", "deploy/web", code=3)
    assert "No rejection of a pod of Deployment/we is" in said("why", "deploy/we", code=1)


def test_without_a_source_of_pods_an_empty_list_is_no_answer(agent, said):
    for arguments in ([], ["deploy/web"]):
        text = said("why", *arguments, code=3)
        assert ("It is unknown whether" in text, "cannot read pod statuses" in text) == (True, True)
