"""The daemon with no log directories and no device plugins' directory, as under the profile least-privilege."""

import pytest

from podresources_agent.model.devices import Device
from podresources_agent.simulator.cgroups import container_id
from podresources_agent.simulator.sysfs import two_socket_machine
from podresources_agent.sources.kubelet.pod_objects import KubeletPods
from tests.support.apiserver import NODE, FakeApiServer
from tests.support.kubelet import restart
from tests.support.metrics import ANY_PORT, Scrape
from tests.support.pods import GPU, pod, uids
from tests.support.pods_api import SimulatedPodsApi, admitted
from tests.support.recording import frames
from tests.support.waiting import wait_for


@pytest.fixture
def settings(root):
    hidden = dict.fromkeys(("pod_logs_dir", "container_logs_dir", "device_plugins_dir"), root / "none")
    return {"optional_sources": "pod-logs,container-logs", "node_name": NODE, **hidden}


@pytest.fixture(params=["the Pods API", "the API server"])
def source(request, node, settings, tmp_path):
    node.install(two_socket_machine(), [Device(GPU, f"GPU-{number}", (0,)) for number in range(2)])
    if request.param == "the Pods API":
        (server := SimulatedPodsApi(node.kubelet_root)).start()
        yield server
        server.stop()
    else:
        with FakeApiServer(tmp_path) as server:
            settings |= {"pod_metadata": True, "kubeconfig": server.kubeconfig}
            yield server


def run(node, source, subject, restart_count=0, **enforced):
    source.put(admitted(subject))
    node.run(subject)
    node.enforce(subject, restart_count, **enforced)
    status = {"name": "main", "containerID": f"containerd://{container_id(subject, 'main', restart_count)}"}
    source.put(admitted(subject, status={"containerStatuses": [status]}))


def test_uids_and_cgroups_through_a_replacement_and_a_restart(node, source, settings, start):
    def wait_for_limit(millis):
        wait_for(lambda: agent.get("web").containers[0].enforced.cpu_limit_millis == millis, agent.log)

    run(node, source, plain := pod("plain"))
    # Neither timeout can be what proves a UID or ends a restart.
    agent = start(admission_timeout="1h", restart_grace="1h", **settings)
    agent.wait_until_stale(False)
    mirror = agent.watch()
    mirror.wait(lambda: mirror.uids() == uids(plain))
    run(node, source, first := pod("web", gpus=[0]), cpu_limit_millis=100)
    mirror.wait(lambda: mirror.uids() == uids(plain, first))
    wait_for_limit(100)
    run(node, source, first, restart_count=1, cpu_limit_millis=200)
    wait_for_limit(200)

    # Kubelet's reply stays the same, and the first pod's cgroup lingers.
    run(node, source, second := pod("web", gpus=[0]), cpu_limit_millis=300)
    mirror.wait(lambda: mirror.uids() == uids(plain, second))
    wait_for_limit(300)
    node.clean_up(first)

    restart(node.kubelet, plain)
    agent.read_kubelet(times=2)
    assert (agent.list().stale, agent.uids()) == (True, uids(plain, second))
    node.list(second)
    agent.read_kubelet()
    agent.wait_until_stale(False)
    story = [line for line in agent.settled_story(mirror) if not line.startswith("MODIFIED")]
    assert story == ["ADDED web", "DELETED web POD_ENDED", "ADDED web"]
    assert all(event.uid for event in mirror.changes())


def test_nothing_warns_or_alerts_and_the_losses_are_told(node, source, settings, start, cli, root):
    run(node, source, pod("web", gpus=[0]))
    # This one waits for a volume, so it has no container to check.
    source.put(admitted(waiting := pod("waiting")))
    node.admit(waiting)
    agent = start(metrics_address=ANY_PORT, **settings)
    agent.wait_until_stale(False)
    wait_for(lambda: all(agent.uids(consistent=True).values()) and "container-logs" not in agent.problems())

    failing = Scrape(agent).by("agent_source_failing", "source", "optional")
    assert {("pod-logs", "true"), ("kubelet_internal_checkpoint", "true")} <= failing.keys()
    assert [source for source, is_optional in failing if is_optional == "false"] == []
    assert "logs:" not in "".join(line for line in agent.log().splitlines() if " WARNING " in line)
    assert agent.allocatable().free_is_upper_bound
    assert cli("check", "default/waiting").exit_code == 0
    done = cli("doctor", "--host-root", root, *(f"--{k.replace('_', '-')}={v}" for k, v in settings.items()))
    assert done.exit_code == 0, done.stdout


def test_a_real_kubelets_pods_api_has_the_ids_of_its_cgroups(recorded, root):
    for frame in frames("kubelet-1.36"):
        recorded.apply(frame)
        if frame.get("note") == "resize web":
            break
    (pods := KubeletPods(())).replace(recorded.pods_api.pods.values())
    [web] = [each for each in pods.unfinished().values() if each.name == "web"]
    assert list(root.glob(f"sys/**/*{web.uid.replace('-', '_')}*/cri-containerd-{web.containers[0].id}.scope"))
