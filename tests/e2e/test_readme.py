"""The README's commands, as they are written."""

import re
import subprocess

import pytest

from podresources_agent import __version__
from tests.e2e.cluster import PATIENCE, ROOT, until
from tests.e2e.pods import container, pod
from tests.e2e.release import NAME
from tests.support.manual import blocks, examples

REPOSITORY = "localhost/readme"


@pytest.mark.last
def test_the_readmes_commands(cluster, release, tmp_path):
    """The lab has no Docker engine and no registry, so the node gets the image that buildah made of the Dockerfile."""
    # Only pipx may put the plugin on this PATH.
    path = [str(tmp_path / "bin"), *(each for each in cluster.env["PATH"].split(":") if ".venv" not in each)]
    pipx = {"PIPX_HOME": str(tmp_path / "pipx"), "PIPX_BIN_DIR": str(tmp_path / "bin")}
    env = cluster.env | pipx | {"PATH": ":".join(path), "REPOSITORY": REPOSITORY, "DURATION": "5s", "PYTHONPATH": ""}
    options = {"shell": True, "cwd": ROOT, "env": env, "text": True, "stdin": subprocess.DEVNULL}

    def run(command):
        done = subprocess.run(command, capture_output=True, timeout=2 * PATIENCE, **options)
        assert done.returncode == 0, f"$ {command}\n{done.stdout}{done.stderr}"
        return done.stdout + done.stderr

    demo, _test, build, *install = "".join(blocks("README.md", "sh")).replace("\\\n", "").splitlines()
    watch, *others = examples("README.md")
    assert "ADDED" in run(demo)
    assert re.findall(r"\$REPOSITORY:(\S+)", build) == [__version__] * 2
    cluster.ssh(f"ctr -n k8s.io images tag --force {release.image} {REPOSITORY}:{__version__}")
    cluster.kubectl("delete", "pods", "--all", "--grace-period=1")
    release.uninstall()
    try:
        for command in install:
            run(command)
        cluster.start(pod("trainer", container(cpu="2", gpu=1)))
        until(lambda: "trainer" in run("kubectl podresources list"))
        outputs = {example: run(example.command) for example in others}
        with cluster.running(["sh", "-c", watch.command], tmp_path / "watch", env) as printed:
            until(lambda: "ADDED" in printed(), printed)
            cluster.kubectl("delete", "pod", "trainer")
            until(lambda: "DELETED" in printed(), printed)
        outputs[watch] = printed()
        print(*outputs.values())
        for example, output in outputs.items():
            example.check(output.replace("GPU-1", "GPU-0"))  # Kubelet picks either GPU of the NUMA node.
    finally:
        cluster.run("helm", "uninstall", NAME, "-n", NAME, "--wait", check=False)
        until(lambda: not cluster.get("pods", "-n", NAME).get("items"))
