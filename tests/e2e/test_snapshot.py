"""Snapshots of the real node, through `kubectl exec` and the plugin, read after the lab has been shut down."""

import json
import re
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from tests.e2e.cluster import PATIENCE, RUN, until
from tests.e2e.pods import container, pod
from tests.e2e.release import NAME, ask
from tests.e2e.test_plugin import Laptop


def ask_file(file, *arguments):
    command = [sys.executable, "-m", "podresources_agent", *arguments, "--from", file]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)


@pytest.mark.final
def test_snapshots_answer_after_the_lab_is_down(cluster, release, tmp_path):
    cluster.kubectl("delete", "pods", "--all", "--grace-period=1")
    release.upgrade("--set", "podMetadata.enabled=true,forwarding.enabled=true")
    release.wait_for_rollout()
    since = datetime.now(UTC).isoformat()
    # One NUMA node is left with CPUs but no GPU, and the other with GPUs but too few CPUs.
    cluster.start(pod("cpus", container(cpu="4")))
    cluster.start(pod("gpus", container(cpu="1", gpu=2)))
    release.agree()
    cluster.create(late := pod("late", container(cpu="2", gpu=1)))
    until(lambda: "kubelet rejected default/late" in release.log(), release.log)
    cluster.kubectl("delete", "pods", "cpus", "late", "--grace-period=1")
    release.agree()
    until(lambda: not release.call("List").lingering)

    (manifest := tmp_path / "pod.json").write_text(json.dumps(late))
    period = f"--since {since} --until {datetime.now(UTC).isoformat()}"
    lines = ["list", "get default/gpus", "free -o wide", "topology -o wide", "who GPU-0", f"who cpu:4-7 {period}"]
    lines += [f"usage {period} -o csv", f"fit -f {manifest} --replicas 3 --make-room", "why late", "check --measure 0"]
    live = {line: ask(*line.split()) for line in lines}
    assert "default/cpus" in live["why late"].stdout

    laptop, files = Laptop(cluster, RUN / "kubeconfig"), [tmp_path / "exec.snap", tmp_path / "plugin.snap"]
    with files[0].open("wb") as output:
        command = f"kubectl -n kube-system exec ds/{NAME} -- podresources-agent snapshot -f -".split()
        subprocess.run(command, env=laptop.environment, stdout=output, timeout=PATIENCE, check=True)
    laptop.plugin("snapshot", "-f", files[1])
    assert "Traceback" not in release.log()
    cluster.lab("down")

    assert ask("list").returncode == 3
    for file in files:
        for line, expected in live.items():
            found = ask_file(file, *line.split(), "--node", "localhost")
            # Unlike a socket, a snapshot has a name for its node.
            said = re.sub(r" on node localhost|Node: +localhost\n", "", found.stdout)
            assert (said, found.returncode) == (expected.stdout, expected.returncode), found.stderr
        assert "is ready" in ask_file(file, "doctor").stdout
    assert "gpus" in laptop.plugin("list", "--from", files[1]).stdout
