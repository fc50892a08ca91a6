"""The task pages of the manual: their commands run as they are written, and print what the pages show."""

import json
import shlex
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest

from podresources_agent.model.devices import Device
from podresources_agent.simulator.sysfs import two_socket_machine, write_sysfs
from tests.plugin.test_rejections import controller, of_web, owned
from tests.prometheus.test_past_bills import HELD, HOUR, ORIGIN, PHYSICAL, Samples, needs_prometheus, serving
from tests.support.activity import Kernel
from tests.support.fleet import Fleet
from tests.support.hardware import A, add_nvidia_gpu
from tests.support.manual import REPOSITORY, Example, blocks, examples
from tests.support.past import next_second, settled
from tests.support.plugin import plugin
from tests.support.pods import pod
from tests.support.waiting import wait_for


def follow(example, code=0):
    program, name, *arguments = shlex.split(example.command)
    assert (program, name) == ("kubectl", "podresources")
    done = plugin("", *arguments)
    example.check(done.output)
    assert done.exit_code == code


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The shared fleet would have other tests' pods in its history."""
    with Fleet(tmp_path_factory.mktemp("fleet")) as fleet, pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECONFIG", str(fleet.kubeconfig))
        yield fleet


def test_a_pod_was_rejected(cluster, tmp_path, monkeypatch):
    cluster.run("node-b", pod("notebook-0", namespace="lab", gpus=[0]))
    cluster.run("node-b", pod("notebook-1", namespace="lab", gpus=[2]))
    settled(cluster.daemons["node-b"])
    cluster.api.add(of_web("bcdfg", "node-b", next_second()))
    cluster.api.others["apps/v1/replicasets"] = [controller("web-5d8f7", **owned("Deployment", "web"))]
    monkeypatch.chdir(tmp_path)
    Path("web.yaml").write_text(json.dumps({"kind": "Deployment", **controller("web", {"replicas": 3})}))
    listing, cause, room = examples("docs/tasks/rejected-pod.md")
    for example in listing, cause, room:
        follow(example)


def test_a_pod_is_slow(cluster):
    def measures(example, code):
        """A measurement can fall on a moment when the simulated counters lag."""
        with suppress(AssertionError):
            follow(example, code)
            return True

    disturbed, in_peace = examples("docs/tasks/slow-pod.md")
    router = cluster.run("node-c", pod("router", namespace="net", cpus=[2, 3]))
    kernel = Kernel(cluster.nodes["node-c"])
    load = kernel.load(router)
    load.used, load.waited, kernel.tasks[2], kernel.tasks[3] = 1.5, 0.15, 1, 1
    with kernel.running():
        wait_for(lambda: measures(disturbed, 1), lambda: follow(disturbed, 1))
        load.used, load.waited = 2, 0
        wait_for(lambda: measures(in_peace, 0), lambda: follow(in_peace))


def test_who_has_this_gpu(cluster):
    node, address = cluster.nodes["node-a"], "0000:3b:00.0"
    device = Device("nvidia.com/gpu", A, (0,))
    write_sysfs(node.root, two_socket_machine(), {address: 0})
    add_nvidia_gpu(node.root, address, A, 0)
    node.configure(two_socket_machine(), [device], "container")
    cluster.delete("node-a", cluster.run("node-a", pod("train-6", namespace="ml", devices=[device])))
    cluster.run("node-a", pod("train-7", namespace="ml", devices=[device]))
    now, earlier = examples("docs/tasks/who-has-this-gpu.md")
    follow(now)
    follow(earlier)


@pytest.mark.skipif(not shutil.which("helm"), reason="needs helm")
def test_the_chart_takes_the_values_for_billing():
    [upgrade] = blocks("docs/tasks/bill-a-team.md", "sh")
    command = upgrade.replace("upgrade", "template").replace("--reset-then-reuse-values", "--set image.repository=a")
    done = subprocess.run(command, shell=True, cwd=REPOSITORY, capture_output=True, text=True, check=True)
    assert "kind: PodMonitor" in done.stdout
    assert "team" in done.stdout


@needs_prometheus
def test_bill_a_team(tmp_path):
    now, samples = (time.time() - ORIGIN) / HOUR + 0.1, Samples("nvidia.com/gpu", (HELD, PHYSICAL))
    samples.run("node-a", now - 30, now, ("ml", "vision", 4, now - 30, now), ("shop", "ads", 1, now - 9, now - 3))
    samples.run("node-b", now - 12, now - 6, ("ml", "ads", 8, now - 12, now - 6))
    with serving(samples, tmp_path) as url:
        for example in examples("docs/tasks/bill-a-team.md"):
            follow(Example(*(each.replace("http://localhost:9090", url) for each in example)))


def test_other_output_is_noticed():
    example = Example("list", "NAME AGE\n...\ntrainer 5m\n")
    example.check("NAME     AGE\ndb 1s\ntrainer  1h2m\n")
    for printed in ("NAME AGE\n", "NAME AGE\ntrainer 5m\nmore\n", "trainer 5m\nNAME AGE\n", "NAME AGE\ntrainer 5\n"):
        with pytest.raises(AssertionError):
            example.check(printed)
