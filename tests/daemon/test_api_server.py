"""The API server as an optional source, over real HTTP."""

import shutil

import pytest

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.simulator.files import put
from podresources_agent.simulator.sysfs import two_socket_machine
from tests.support.apiserver import NODE, FakeApiServer, container_json, mirror_pod_json, pod_json
from tests.support.pods import container, pod, static_pod, uids
from tests.support.waiting import wait_for

RDT = "rdt.resources.beta.kubernetes.io"
BLOCKIO = "blockio.resources.beta.kubernetes.io"
STARTED = {"startTime": "2026-01-01T00:00:00Z"}


@pytest.fixture
def connect(api, start):
    def start_connected(wait=True, **settings):
        agent = start(pod_metadata=True, kubeconfig=api.kubeconfig, node_name=NODE, **settings)
        if wait:
            wait_for(lambda: not agent.list().metadata_problem, agent.log)
        return agent

    return start_connected


def spec_of(subject, *containers, **fields):
    containers = containers or [container_json(each.name) for each in subject.containers]
    return pod_json(subject.name, subject.uid, containers=list(containers), **fields)


def test_it_is_contacted_only_when_asked_for(node, api, start):
    agent = start(kubeconfig=api.kubeconfig)
    agent.read_kubelet(times=6)
    assert (api.requests, agent.list().metadata_problem) == ([], "")


def test_field_case_84_a_failing_credential_plugin_is_named_and_as_is_honoured(node, start, tmp_path):
    with FakeApiServer(tmp_path, tls=True) as api:
        api.write_kubeconfig(user={"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "false"}})
        agent = start(pod_metadata=True, kubeconfig=api.kubeconfig, node_name=NODE)
        agent.wait_for_problem("api-server", "the credential plugin false failed with exit code 1")
        assert not api.requests
        agent.stop()

        api.write_kubeconfig(user={"token": api.token, "as": "ada"})
        agent = start(pod_metadata=True, kubeconfig=api.kubeconfig, node_name=NODE)
        wait_for(lambda: api.requests_to("watch"), agent.log)
        assert {request.headers["Impersonate-User"] for request in api.requests} == {"ada"}


def test_what_it_adds_and_that_a_change_is_modified(node, api, connect):
    web = pod("web")
    policy = [{"resourceName": "memory", "restartPolicy": "RestartContainer"}]
    main = container_json("main", {"cpu": "250m"}, resizePolicy=policy, env=[{"name": "KEY", "value": "hunter2"}])
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-1", "uid": "rs", "controller": True}
    node.run(web)
    (node.kubelet_root / "allocated_pods_state").unlink()
    api.put(spec_of(web, main, labels={"app": "web", "private": "x"}, ownerReferences=[owner]))
    agent = connect(labels="app,example.com/*", poll_interval="1h", log_level="debug")

    served, mirror = agent.get("web"), agent.watch()
    (first,) = served.containers
    assert (dict(served.labels), served.owner.name, served.resize.state) == ({"app": "web"}, "web-1", pb.Resize.NONE)
    assert first.desired == first.allocated == pb.Resources(cpu_request_millis=250)
    assert (first.cpu_resize_policy, first.memory_resize_policy) == (pb.NOT_REQUIRED, pb.RESTART_CONTAINER)
    assert "hunter2" not in str(served) + agent.log()

    pending = {"type": "PodResizePending", "status": "True", "reason": "Infeasible", "message": "too big"}
    resized = spec_of(web, main, labels={"example.com/tier": "gold"}, status={"conditions": [pending]})
    resized["spec"]["containers"] = [container_json("main", {"cpu": "100"})]
    api.put(resized)
    (changed,) = mirror.wait_for_changes(1)
    assert (mirror.story(), dict(changed.pod.labels)) == (["MODIFIED web"], {"example.com/tier": "gold"})
    assert changed.pod.resize == pb.Resize(state=pb.Resize.INFEASIBLE, message="too big")
    views = (changed.pod.containers[0].desired, changed.pod.containers[0].allocated)
    assert [view.cpu_request_millis for view in views] == [100_000, 250]


def test_an_outage_delays_no_event_and_removes_nothing(node, api, connect):
    web = pod("web")
    node.run(web)
    api.put(spec_of(web, labels={"app": "web"}))
    agent = connect(labels="app")
    mirror = agent.watch()
    api.stop()
    mirror.wait(lambda: mirror.events and mirror.events[-1].metadata_problem)
    node.run(pod("new", gpus=[0]))

    assert agent.settled_story(mirror) == ["ADDED new"]
    assert mirror.changes()[0].metadata_problem
    reply = agent.stub.Get(pb.GetRequest(uid=web.uid))
    assert (dict(reply.pod.labels), reply.stale, bool(reply.metadata_problem)) == ({"app": "web"}, False, True)
    api.start()
    mirror.wait(lambda: not mirror.events[-1].metadata_problem)
    assert "api-server" not in agent.problems()


def test_a_403_names_the_missing_permission(node, api, connect):
    web = pod("web")
    node.run(web)
    api.forbid("list")
    agent = connect(wait=False)
    cause = agent.wait_for_problem("api-server", "list")
    assert "pods" in cause
    wait_for(lambda: agent.list().metadata_problem == cause)
    assert agent.uids() == uids(web)


def test_it_names_a_pod_that_only_has_a_cgroup(node, api, connect):
    waiting, static = pod("waiting"), static_pod("etcd")
    api.put(spec_of(waiting))
    api.put(mirror_pod_json(static.name, "the-mirrors-own", static.uid))
    agent = connect(admission_timeout="1h")
    node.admit(waiting)
    node.admit(static)
    assert agent.uids(consistent=True) == uids(waiting, static)


def test_without_cgroups_it_names_only_pods_that_kubelet_has_reported_on(root, node, api, connect):
    shutil.rmtree(root / "sys")
    reported, ahead = pod("reported"), pod("ahead")
    api.put(spec_of(reported, status=STARTED))
    api.put(spec_of(ahead))
    agent = connect(admission_timeout="100ms")
    node.kubelet.pods = (reported, ahead)
    wait_for(lambda: agent.uids() == {"default/reported": reported.uid, "default/ahead": ""})
    assert agent.get("reported").HasField("resize")


def test_the_node_wins_while_the_api_server_is_ahead(node, api, connect):
    old, new = pod("db", gpus=[0]), pod("db", gpus=[0])
    node.run(old)
    api.put(spec_of(old, labels={"app": "old"}))
    agent = connect(labels="app")
    mirror = agent.watch()
    api.delete("db")
    api.put(spec_of(new, labels={"app": "new"}))
    marker = pod("marker")
    api.put(spec_of(marker, labels={"app": "marker"}))
    node.run(marker)
    wait_for(lambda: any(each.labels.get("app") == "marker" for each in agent.list().pods))
    assert (agent.get("db").uid, agent.get("db").labels["app"]) == (old.uid, "old")

    node.run(new)
    story = agent.settled_story(mirror)
    assert [line for line in story if line.startswith(("ADDED db", "DELETED db"))] == [
        "DELETED db POD_ENDED",
        "ADDED db",
    ]
    assert agent.get("db").labels["app"] == "new"


def test_a_rejected_pod_that_an_older_kubelet_lists_is_dropped(node, api, connect):
    rejected = pod("rejected")
    api.put(spec_of(rejected, status={"phase": "Failed"}))
    agent = connect(admission_timeout="50ms")
    node.list(rejected)
    assert agent.uids(consistent=True) == {}
    api.stop()
    agent.wait_for_problem("api-server")
    assert agent.uids(consistent=True) == {}


def test_a_finished_pod_in_a_lagging_api_server_does_not_hide_a_namesakes_cpus(node, api, connect):
    api.put(spec_of(pod("job"), status={"phase": "Succeeded"}))
    agent = connect(admission_timeout="50ms")
    node.list(pod("job", cpus=[4]))
    assert agent.uids(consistent=True) == {"default/job": ""}


def test_the_status_stands_in_for_a_checkpoint_that_turns_unreadable(node, api, connect):
    web = pod("web")
    node.run(web)
    api.put(spec_of(web, container_json("main", {"cpu": "2"})))
    agent = connect()
    assert agent.get("web").containers[0].allocated == pb.Resources()
    (node.kubelet_root / "allocated_pods_state").write_text("{")
    wait_for(lambda: agent.get("web").containers[0].allocated.cpu_request_millis == 2000)


def test_requested_classes_beside_those_in_force_and_on_offer(root, node, api, connect):
    resctrl = root / "sys/fs/resctrl"
    put(resctrl / "info/L3/num_closids", "16\n")
    put(resctrl / "schemata", "L3:0=7ff;1=7ff\n")
    put(resctrl / "gold/schemata", "L3:0=700;1=700\n")
    put(root / "blockio.yaml", "Classes:\n  slow:\n    - Weight: 80\n")
    node.install(two_socket_machine())
    subject = pod("a", container("inherits"), container("overrides"), container("opts-out"))
    node.run(subject)
    node.enforce(subject)
    for name, pid, group in (("inherits", 101, "gold"), ("overrides", 102, "/"), ("opts-out", 0, "gold")):
        put(node.cgroups.container_path(subject, name) / "cgroup.procs", f"{pid}\n")
        put(root / f"proc/{pid}/cpu_resctrl_groups", f"res:{group}\nmon:\n")
    annotations = {
        f"{RDT}/pod": "gold",
        f"{RDT}/container.overrides": "platinum",
        f"{RDT}/container.opts-out": "",
        f"{BLOCKIO}/container.inherits": "slow",
    }
    api.put(spec_of(subject, annotations=annotations))
    agent = connect(blockio_config=root / "blockio.yaml")

    served = agent.get("a")
    assert list(served.classes) == [pb.ResourceClass(resource_name="rdt", requested="gold", from_pod=True)]
    assert [list(each.classes) for each in served.containers] == [
        [
            pb.ResourceClass(resource_name="blockio", requested="slow"),
            pb.ResourceClass(resource_name="rdt", requested="gold", from_pod=True, in_force="gold"),
        ],
        [pb.ResourceClass(resource_name="rdt", requested="platinum", missing=True, in_force="system/default")],
        [pb.ResourceClass(resource_name="rdt", requested="")],
    ]
    blockio, rdt = agent.allocatable().class_resources
    assert list(blockio.classes) == [pb.NodeClass(name="slow", container_count=1)]
    assert rdt.max_classes == 16
    assert list(rdt.classes) == [
        pb.NodeClass(name="gold", schemata=["L3:0=700;1=700"], container_count=1),
        pb.NodeClass(name="system/default", schemata=["L3:0=7ff;1=7ff"], container_count=1),
    ]


@pytest.mark.parametrize("kernel_has_resctrl", [False, True])
def test_a_class_is_missing_only_where_the_nodes_classes_are_known(root, node, api, connect, kernel_has_resctrl):
    put(root / "proc/filesystems", "nodev\tsysfs\n" + "nodev\tresctrl\n" * kernel_has_resctrl)
    subject = pod("a")
    node.run(subject)
    api.put(spec_of(subject, annotations={f"{RDT}/pod": "gold", f"{BLOCKIO}/pod": "slow"}))
    agent = connect()
    flagged = {each.resource_name: each.missing for each in agent.get("a").containers[0].classes}
    assert flagged == {"blockio": False, "rdt": not kernel_has_resctrl}
    assert ("resctrl" in agent.problems()) == kernel_has_resctrl
    assert list(agent.allocatable().class_resources) == [pb.ClassResource(resource_name="rdt")][kernel_has_resctrl:]
