import shutil
from pathlib import Path

import pytest

from tests.e2e.cluster import SHARE, until
from tests.e2e.pods import container, pod

DRA = Path(__file__).parent / "dra"


@pytest.fixture
def driver(cluster):
    shutil.copytree(DRA, SHARE / "dra", dirs_exist_ok=True)
    cluster.ssh("systemd-run -q --collect -u dra -E PYTHONPATH=/opt/plugin python3 /share/dra/driver.py")
    until(lambda: cluster.ssh("ls /var/lib/kubelet/plugins_registry"), lambda: cluster.ssh("journalctl -u dra"))
    cluster.kubectl("apply", "-f", DRA / "objects.yaml")
    yield
    cluster.kubectl("delete", "pods", "--all")
    cluster.kubectl("delete", "-f", DRA / "objects.yaml", "--ignore-not-found")
    cluster.ssh("systemctl stop dra; rm /var/lib/kubelet/plugins_registry/*.sock")


def test_a_claim(cluster, agent, mirror, driver):
    main = container(resources={"claims": [{"name": "it"}]})
    claims = [{"name": "it", "resourceClaimName": "accel"}]
    [uid] = cluster.start(pod("claimant", main, nodeName=None, resourceClaims=claims))
    [given] = cluster.get("resourceclaim", "accel")["status"]["allocation"]["devices"]["results"]

    [holder] = until(lambda: agent.grpcurl("List", resource_name=given["driver"]).get("pods"))
    assert holder["uid"] == uid
    assert holder["containers"][0]["claims"] == [
        {
            "name": "accel",
            "namespace": "default",
            "devices": [{"driver": given["driver"], "pool": given["pool"], "name": given["device"]}],
            "cdi_devices": ["example.com/accel=0"],
        }
    ]
    cluster.kubectl("delete", "pod", "claimant")
    agent.agree(mirror)
    last = [event for event in mirror.changes() if event.uid == uid][-1]
    assert (last.action, last.reason) == (last.DELETED, last.POD_ENDED)
    assert last.pod.containers[0].claims[0].name == "accel"
