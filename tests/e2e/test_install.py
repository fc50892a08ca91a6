"""The chart's profiles and options, on a node."""

import json

import pytest

from tests.deploy.chart import PROFILES, rendered
from tests.e2e.cluster import MACHINES, until
from tests.e2e.pods import container, pod
from tests.e2e.release import CHART, devices


@pytest.mark.on(*MACHINES)
def test_every_source_is_readable_and_metrics_are_served(cluster, agent):
    cluster.start(pod("holder", container(nic=1)))
    [nic] = devices(agent.get("holder"))
    # The lab has no DRA state until a claim is prepared.
    assert {problem.source for problem in agent.call("GetStatus").problems} <= {"dra_manager_state"}
    metrics = cluster.ssh(f"curl -sf http://{agent.pods()[0]['status']['podIP']}:9480/metrics").splitlines()
    assert [line for line in metrics if f'device="{nic}"' in line and 'pod="holder"' in line]


def test_the_api_server_accepts_every_profile(cluster):
    def accepted(objects):
        text = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        command = ("create", "--dry-run=server", "--validate=strict", "-o", "name", "-f", "-")
        return len(cluster.kubectl(*command, text=text, check=False).splitlines())

    tls = {"enabled": True, "secretName": "serving", "clientCA": {"configMapName": "scrapers"}}
    more = {"networkPolicy": {"enabled": True}, "podMetadata": {"enabled": True}, "metrics": {"tls": tls}}
    for profile in PROFILES:
        # Only OpenShift has that kind.
        objects = [each for each in rendered(profile, **more) if each["kind"] != "SecurityContextConstraints"]
        assert accepted(objects) == len(objects), profile
    [daemon_set] = [each for each in rendered() if each["kind"] == "DaemonSet"]
    daemon_set["spec"]["template"]["spec"]["volumes"].pop()
    assert accepted([daemon_set]) == 0


@pytest.mark.last
@pytest.mark.on("cgroup-v1")
def test_the_minimal_profile_with_pod_metadata(cluster, agent):
    options = "--set=podMetadata.enabled=true,podMetadata.labels={app},networkPolicy.enabled=true,socket.group=2000"
    agent.upgrade("-f", CHART / "profiles/minimal.yaml", options, "--set=mounts.extraFiles={/etc/hostname}")
    agent.wait_for_rollout()
    cluster.start(pod("web", container(cpu="1", gpu=1), labels={"app": "web", "other": "hidden"}))
    agent.agree()

    assert until(lambda: dict(agent.get("web").labels)) == {"app": "web"}
    assert len(devices(agent.get("web"))) == 1
    assert agent.exec("ls", "/host/var/lib/kubelet", "/host/var/log").split()[1::2] == ["pod-resources", "containers"]
    assert agent.exec("cat", "/host/etc/hostname") == cluster.ssh("cat /etc/hostname")
    assert cluster.ssh("stat -c %a:%g /run/podresources-agent/kubelet.sock").strip() == "660:2000"

    agent.uninstall()
    assert cluster.ssh("ls /run/podresources-agent").split() == ["kubelet.sock.lock"]
    assert "history.db" in cluster.ssh("ls /var/lib/kubelet/podresources-agent-history").split()
    # On this node, the default mount would leave every cgroup writable.
    agent.upgrade("--set=cgroupVersion=2")
    until(lambda: "cgroup.controllers is not a file" in agent.kubectl("get", "events"))
    assert [each["status"]["phase"] for each in agent.pods()] == ["Pending"]
