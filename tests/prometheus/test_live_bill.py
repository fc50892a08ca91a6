"""A real Prometheus scrapes a real daemon, and still has its bill once the node has been removed."""

import shutil
import socket
import time

import pytest

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.model.devices import Device
from podresources_agent.simulator.sysfs import two_socket_machine
from tests.prometheus.server import run_prometheus
from tests.support.history import epoch
from tests.support.plugin import document, expect, plugin
from tests.support.pods import GPU, gpu, pod
from tests.support.waiting import TIMEOUT, wait_for

pytestmark = pytest.mark.skipif(not shutil.which("prometheus"), reason="needs prometheus")

INTERVAL = 0.5
START = "podresources_held_seconds_start_timestamp_seconds"
SHARED = f"{GPU}.shared"
SLICES = [Device(SHARED, f"GPU-2::{number}") for number in range(4)]


def test_a_removed_node_is_billed_within_one_scrape_interval(node, start, tmp_path):
    def wait_for_scrape():
        now = time.time()
        wait_for(lambda: any(each > now for each in prometheus.rows(f"timestamp({START})").values()))

    def last_scrape():
        return max(each["values"][-1][0] for each in prometheus.get("query", query=f"{START}[1h]")["result"])

    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    # Two jobs scrape the node, as when a PodMonitor and an annotation both select the agent.
    jobs = [{"job_name": job, "honor_labels": True, "static_configs": [{"targets": [address]}]} for job in "ab"]
    settings = {"metrics_address": address, "state_dir": tmp_path / "state"}
    with run_prometheus(tmp_path, jobs, {"spec": {"groups": []}}, int(INTERVAL * 1000), TIMEOUT) as prometheus:
        asked = f"usage -A --prometheus {prometheus.url} --since {time.time()}"
        expect(plugin(asked), 3, "has no metric podresources_held_seconds_total")

        node.install(two_socket_machine(), [gpu(0), gpu(1), *SLICES])
        agent = start(**settings)
        mirror = agent.watch()
        node.run(pod("trainer", namespace="ml", gpus=[0, 1]))
        node.run(brief := pod("brief", namespace="web", devices=SLICES[:1]))
        mirror.wait_for_changes(2)
        node.delete(brief)
        times = {(event.pod.name, event.action): epoch(event.time) for event in mirror.wait_for_changes(3)}
        wait_for_scrape()
        agent.stop()
        restarted_at = time.time()
        lost_at_restart = restarted_at - last_scrape()
        agent = start(**settings)
        wait_for_scrape()
        wait_for_scrape()
        agent.process.kill()
        removed_at = time.time()
        lost_at_removal = removed_at - last_scrape()

        result = plugin(f"{asked} -o json")
    expect(result, 0, "node node-a: short outages")
    billed = {(row["namespace"], row["resource_name"]): row["held_seconds"] for row in document(result)["rows"]}
    assert billed.keys() == {("ml", GPU), ("web", SHARED)}
    whole = {row["namespace"]: row.get("physical_seconds") for row in document(result)["rows"]}
    assert whole == {"ml": None, "web": pytest.approx(billed["web", SHARED] / 4, abs=1e-5)}
    added, deleted = pb.WatchEvent.ADDED, pb.WatchEvent.DELETED
    assert billed["web", SHARED] == pytest.approx(times["brief", deleted] - times["brief", added], abs=0.001)
    # Each run loses only the time after its last scrape, which is one interval unless the machine is overloaded.
    lost = removed_at - times["trainer", added] - billed["ml", GPU] / 2
    print(f"Lost {lost:.3f}s: at most {lost_at_restart:.3f}s at the restart and {lost_at_removal:.3f}s at the end.")
    assert -INTERVAL / 2 < lost < lost_at_restart + lost_at_removal + 0.01
