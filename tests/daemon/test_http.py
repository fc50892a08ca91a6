"""The probes, and the address that they share with the metrics."""

import os
import signal
import socket

import pytest

from tests.support.agent import run_command
from tests.support.metrics import ANY_PORT, Scrape
from tests.support.waiting import wait_for


def test_ready_once_kubelet_answers_and_healthy_throughout(node, start):
    node.kubelet.stop()
    agent = start(ready=False, metrics_address=ANY_PORT)
    assert [agent.http(path)[0] for path in ("/healthz", "/readyz", "/other")] == [200, 503, 404]
    node.kubelet.start()
    agent.wait_until_ready()
    node.kubelet.stop()
    agent.wait_until_stale()
    assert [agent.http(path)[0] for path in ("/healthz", "/readyz")] == [200, 200]
    assert Scrape(agent).value("agent_stale") == 1


def test_unhealthy_while_the_event_loop_is_stuck(node, start, tmp_path):
    # Signal handlers run on the event loop's thread, and this one blocks until the pipe is opened.
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    hook = f"import signal; signal.signal(signal.SIGUSR1, lambda *_: open({str(pipe)!r}).close())"
    (tmp_path / "sitecustomize.py").write_text(hook)
    limits = {"kubelet_timeout": "200ms", "health_grace": "1ms"}
    agent = start(metrics_address=ANY_PORT, env={"PYTHONPATH": str(tmp_path)}, **limits)
    agent.process.send_signal(signal.SIGUSR1)
    wait_for(lambda: agent.http("/healthz")[0] == 503)
    assert "no attempt to read kubelet has ended" in agent.http("/healthz")[1]
    assert Scrape(agent).value("agent_ready") == 1
    pipe.write_text("")
    wait_for(lambda: agent.http("/healthz")[0] == 200)


@pytest.mark.parametrize("setting", ["metrics-address", "probe-address"])
def test_an_address_that_is_taken_is_named(root, setting):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        result = run_command("serve", "--host-root", root, "--socket", root / "a.sock", f"--{setting}", address)
    assert result.returncode == 1
    assert result.stderr.endswith(f"{setting}: cannot listen on {address}: Address already in use\n")
    assert not (root / "a.sock").exists()
