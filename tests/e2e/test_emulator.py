"""The lab itself, since a fault of its own looks like a fault of the agent."""

import pytest

from tests.e2e.cluster import LAB


@pytest.mark.on("kubelet-1.33")
def test_the_node_survives_the_kernel_patching_its_scheduler(cluster):
    """The first CPU limit on a node makes the kernel do that. QEMU 7.2 hung within a hundred rounds."""
    if cluster.living():
        pytest.skip("a pod may have a CPU limit already, so this test must be the first on its machine")
    script = """
        mkdir /sys/fs/cgroup/limited
        for _ in 1 2 3; do yes | cat >/dev/null & done
        for round in $(seq 200); do for limit in 50000 max; do echo $limit >/sys/fs/cgroup/limited/cpu.max; done; done
        kill $(jobs -p); rmdir /sys/fs/cgroup/limited; echo $round
    """
    assert cluster.run("timeout", "120", LAB, "ssh", script).strip() == "200"


@pytest.mark.on("kubelet-1.33")
def test_a_failure_would_keep_the_logs_of_kubelet_and_containerd(cluster, agent, tmp_path):
    cluster.lab("logs", tmp_path)
    pod = agent.pods()[0]["metadata"]["name"]
    for name in ("kubelet", "containerd", "objects", "containers"):
        assert pod in (tmp_path / f"{name}.log").read_text(), name
    assert "RIP=" in (tmp_path / "registers.log").read_text()
    assert "lab-ready" in (tmp_path / "console.log").read_text()
