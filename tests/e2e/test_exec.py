"""Commands in the agent's container: abandoned ones, the manual's, and what is left while kubelet is down."""

import json
import re
import shlex

import pytest

from podresources_agent.cluster.discovery import PORT_ANNOTATION
from tests.e2e.cluster import PATIENCE, RUN, until
from tests.e2e.pods import container, pod
from tests.e2e.release import NAME, SOCKET, story
from tests.e2e.test_kubelet_restart import wait_for_plugins
from tests.e2e.test_plugin import NO_ANSWER, PORT, Laptop
from tests.support.manual import blocks, examples

MIB = 1 << 20
LIMIT = 256 * MIB
SERVICE = "podresources.agent.v1.PodResources"
GRPCURL = ["grpcurl", "-plaintext", "-d", '{"send_initial_events": true}', f"unix://{SOCKET}", f"{SERVICE}/Watch"]
WATCH = [NAME, "watch"]
PAGE = "docs/tasks/kubectl-exec.md"
ENDED = "ended to make room for a newer one"


def in_agent(command):
    return ["kubectl", "-n", "kube-system", "exec", f"ds/{NAME}", "--", *command]


def commands_in_agent(cluster):
    """The name of each command's process, and the bytes that it has allocated."""
    marked = "grep -lz ^PODRESOURCES_COMMAND= /proc/[0-9]*/environ | sed s/environ/status/"
    found = cluster.ssh(f"{marked} | xargs -r grep -hE '^(Name|RssAnon):'", check=False)
    return [(name, int(size) * 1024) for name, size in re.findall(r"Name:\s+(\S+)\nRssAnon:\s+(\d+)", found)]


@pytest.mark.on("default", "cgroup-v1")
def test_abandoned_watches_leave_the_daemon_running(cluster, agent, mirror, tmp_path):
    """The fixture checks that the container never restarted.

    containerd starts a container's execs one at a time. So one exec first starts 50 Watches from a shell, all at once.
    Then the default machine gets 50 more, each from a kubectl that is killed.
    """

    def have_all_started():
        names = [name for name, _ in commands_in_agent(cluster)]
        return all(name == "grpcurl" or NAME.startswith(name) for name in names)

    def abandon(command):
        with cluster.running(in_agent(command), tmp_path / "one") as printed:
            until(lambda: "BOOKMARK" in printed(), printed)

    burst = [WATCH, GRPCURL, GRPCURL, GRPCURL, GRPCURL] * 10
    script = "".join(f"{shlex.join(command)} & " for command in burst) + "wait"
    with cluster.running(in_agent(GRPCURL), tmp_path / "oldest") as oldest:
        until(lambda: "BOOKMARK" in oldest(), oldest)
        with cluster.running(in_agent(["sh", "-c", script]), tmp_path / "burst") as printed:
            until(lambda: "BOOKMARK" in printed(), printed)
        until(lambda: ENDED in oldest(), oldest)
    until(have_all_started, lambda: commands_in_agent(cluster))
    for command in burst if cluster.machine == "default" else burst[:2]:
        abandon(command)
    abandon(WATCH)

    # The newest have outlived their kubectl. At their size, the whole burst would not have fitted.
    left = commands_in_agent(cluster)
    assert 2 <= len(left) <= 16
    sizes = {name == "grpcurl": size for name, size in left}
    assert sum(sizes[command is GRPCURL] for command in burst) > LIMIT

    [uid] = cluster.start(pod("after", container(cpu="1")))
    until(lambda: story(mirror, "after") == ["ADDED after"], mirror.story)
    assert uid in agent.exec(NAME, "list", "-o", "wide")


def shell_blocks():
    """The page's shell code, for the lab's namespace."""
    return [re.sub(rf"(-n |namespace\"?=+){NAME}", r"\1kube-system", each) for each in blocks(PAGE, "sh")]


def test_the_commands_in_the_manual(cluster, agent, tmp_path):
    cluster.start(pod("trainer", container(cpu="1", gpu=1)))
    agent.agree()
    assert len(examples(PAGE)) == 4
    for example in examples(PAGE):
        with cluster.running(["sh", "-c", shell_blocks()[0] + example.command], tmp_path / "output") as printed:
            until(lambda each=example: each.shows(printed()), printed)


def test_the_plugin_says_what_to_do_while_kubelet_is_down(cluster, agent):
    """The lab's controller waits ten minutes before it marks a node NotReady, so the test does that itself."""
    laptop = Laptop(cluster, RUN / "kubeconfig")
    _, with_crictl, with_ctr = shell_blocks()
    [own] = agent.pods()
    # No tunnel gets as far as the agent, so the annotation can stand in for an upgrade that turns forwarding on.
    agent.kubectl("annotate", "pod", own["metadata"]["name"], f"{PORT_ANNOTATION}={PORT}")
    cluster.ssh("systemctl stop kubelet")
    try:
        while_ready = laptop.plugin("list", code=NO_ANSWER).stderr
        assert "the API server cannot reach the node's kubelet" in while_ready
        lost = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
        cluster.kubectl("patch", "node", "localhost", "--subresource=status", "-p", json.dumps(lost))
        while_not_ready = laptop.plugin("list", "--node", "localhost", code=NO_ANSWER).stderr
        assert "the node is NotReady" in while_not_ready
        assert f"`{with_crictl.strip()}`" in while_ready
        assert f"`{with_crictl.strip()}`" in while_not_ready

        # Both commands find the container by the labels that kubelet gives it.
        has_crictl = cluster.ssh("command -v crictl", check=False)
        for command in [with_ctr, with_crictl] if has_crictl else [with_ctr]:
            assert own["metadata"]["name"] in cluster.ssh(command)
        assert agent.http("/metrics")[0] == 200
    finally:
        cluster.ssh("systemctl start kubelet")
        agent.kubectl("annotate", "pod", own["metadata"]["name"], f"{PORT_ANNOTATION}-")
    wait_for_plugins(cluster)
    cluster.kubectl("wait", "--for=condition=Ready", "node/localhost", f"--timeout={PATIENCE}s")
    agent.agree()
