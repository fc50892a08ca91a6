import json
import shutil

import pytest

from podresources_agent.simulator.sysfs import two_socket_machine
from tests.support.apiserver import NODE, FakeApiServer, pod_json
from tests.support.pods import pod


@pytest.fixture
def doctor(root, node, cli):
    node.install(two_socket_machine())
    node.run(pod("web"))

    def examine(*flags):
        result = cli("doctor", "--host-root", root, "-o", "json", *flags)
        findings = json.loads(result.stdout)["findings"]
        assert result.exit_code == any(finding["level"] == "fail" for finding in findings)
        return {finding["source"]: " ".join(finding.values()) for finding in findings}

    return examine


def test_without_the_daemon_and_then_without_kubelet(root, node, doctor, cli):
    for name in ("bootstrap-kubeconfig", "config.json"):
        (node.kubelet_root / name).write_text("secret")
    found = doctor()
    assert [text for text in found.values() if text.startswith("fail")] == []
    assert "pod-metadata is off" in found["labels"]
    assert found["credentials"].startswith("warn credentials pods/, bootstrap-kubeconfig, config.json can be read")
    assert found["daemon"].startswith("warn")
    assert "not to kubelet's" in doctor("--socket", node.kubelet.socket)["daemon"]

    node.kubelet.stop()
    shutil.rmtree(node.container_logs)
    shutil.rmtree(node.kubelet_root / "pods")
    for name in ("bootstrap-kubeconfig", "config.json"):
        (node.kubelet_root / name).unlink()
        (node.kubelet_root / name).symlink_to("/dev/null")
    found = doctor()
    assert [found[source].split()[0] for source in ("kubelet", "container-logs", "credentials")] == [
        "fail",
        "fail",
        "ok",
    ]
    assert "--container-logs-dir" in cli("doctor", "--host-root", root).stdout


def test_what_only_the_daemon_sees(root, doctor, start):
    start(pod_logs_dir=root / "elsewhere")
    found = doctor("--node-name", "node-b")
    assert "the daemon says: cannot read" in found["pod-logs"]
    assert "takes this node for node-a" in found["settings"]


def test_why_labels_are_empty(doctor, tmp_path):
    with FakeApiServer(tmp_path) as server:
        server.put(pod_json("web", labels={"app": "web"}))
        flags = ["--pod-metadata=true", f"--kubeconfig={server.kubeconfig}", f"--node-name={NODE}"]
        assert "no allow-list" in doctor(*flags)["labels"]
        assert "serving app" in doctor(*flags, "--labels=app")["labels"]
        assert doctor(*flags, "--node-name=other")["node-name"].startswith("fail")
        server.forbid("watch")
        assert "RBAC" in doctor(*flags)["api-server"]
