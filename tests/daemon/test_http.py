"""Metrics and probes."""

import socket

from prometheus_client.parser import text_string_to_metric_families

from podresources_agent.core.model import Device
from tests.support.agent import run_command
from tests.support.pods import pod

ANY_PORT = "127.0.0.1:0"


def samples(agent, name):
    families = text_string_to_metric_families(agent.http("/metrics")[1])
    return [sample for family in families for sample in family.samples if sample.name == name]


def test_ready_once_kubelet_answers_and_healthy_throughout(node, start):
    node.kubelet.stop()
    agent = start(ready=False, metrics_address=ANY_PORT)
    assert [agent.http(path)[0] for path in ("/healthz", "/readyz", "/other")] == [200, 503, 404]
    node.kubelet.start()
    agent.wait_until_ready()
    node.kubelet.stop()
    agent.wait_until_stale()
    assert [agent.http(path)[0] for path in ("/healthz", "/readyz")] == [200, 200]
    assert samples(agent, "podresources_agent_stale")[0].value == 1


def test_held_devices_and_cpus_are_joined_to_their_pod(node, start):
    awkward = 'a"b\\c\nd'
    a = pod("a", cpus=[2, 3], devices=[Device("example.com/odd", awkward)])
    node.run(a)
    agent = start(metrics_address=ANY_PORT)
    holder = {"node": "node-a", "namespace": "default", "pod": "a", "uid": a.uid, "container": "main"}
    (device,), (cpus,) = samples(agent, "podresources_device_info"), samples(agent, "podresources_cpuset_info")
    assert device.labels.items() >= {**holder, "resource": "example.com/odd", "device": awkward}.items()
    assert cpus.labels.items() >= {**holder, "cpus": "2-3"}.items()


def test_an_address_that_is_taken_is_named(root):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        result = run_command("serve", "--host-root", root, "--socket", root / "a.sock", "--metrics-address", address)
    assert result.returncode == 1
    assert result.stderr.endswith(f"metrics-address: cannot listen on {address}: Address already in use\n")
    assert not (root / "a.sock").exists()
