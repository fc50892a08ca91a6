"""`check`, MeasureInterference and the metrics, through the real daemon."""

import json
import os
import subprocess
from pathlib import Path

import grpc
import pytest

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.render.interference import of_pod
from podresources_agent.cli.render.remarks import Remarks
from podresources_agent.client import Client
from podresources_agent.simulator.sysfs import two_socket_machine
from podresources_agent.sources.processes.threads import sees_node
from tests.support.activity import MIB, Kernel
from tests.support.dra import claim, device
from tests.support.metrics import ANY_PORT, Scrape
from tests.support.pods import pod
from tests.support.waiting import TIMEOUT, code_of, error_of, wait_for

PINNED, SHARED = pod("pinned", cpus=[2, 3]), pod("shared")


@pytest.fixture
def kernel(node):
    node.install(two_socket_machine())
    for each in (PINNED, SHARED):
        node.run(each)
        node.enforce(each)
    kernel = Kernel(node)
    kernel.load(PINNED)
    return kernel


def measure(agent, **request):
    return agent.stub.MeasureInterference(pb.MeasureInterferenceRequest(**request), timeout=TIMEOUT)


def test_check_names_a_cause_and_clears_when_it_ends_and_watchers_see_nothing(kernel, start, cli):
    def check(code, text, *options):
        def run():
            done = cli("check", "--measure", "300ms", *options)
            return done.exit_code == code and text in " ".join(done.output.split()) and done.output

        return wait_for(run, lambda: cli("check", *options).output)

    with kernel.running():
        agent = start()
        version = agent.list(consistent=True).resource_version
        kernel.tasks[2] = 1
        output = check(1, "default pinned aligned none other-tasks default/pinned ! other tasks took")
        assert output.endswith("2 pods: 1 faulty, 1 fine\n")
        (report,) = json.loads(check(1, "other-tasks", "pinned", "-o", "json"))["pods"]
        assert (report["result"], report["interference"][0]["other_cpus"] > 0.75) == ("faulty", True)
        kernel.tasks[2] = 0
        check(0, "Checked: alignment, drift and held devices; the exclusive CPUs of 1 pod 2 pods: 2 fine")
    assert agent.list(consistent=True).resource_version == version


def test_what_is_not_measured_is_named_is_not_called_fine_and_leaves_the_exit_code_alone(node, kernel, start, said):
    start()
    assert said("check", "--measure", "0").endswith(
        "Checked: alignment, drift and held devices Not checked: exclusive CPUs: --measure is 0 (default/pinned) "
        "2 pods: 1 partly checked, 1 fine"
    )
    output = said("check", "--measure", "100ms")
    assert "Not checked: memory placement: cannot read the container's memory.numa_stat: no such file" in output
    assert output.endswith("2 pods: 1 partly checked, 1 fine")
    assert said("check", "shared").endswith("Checked: alignment, drift and held devices 1 pod: 1 fine")


def test_a_pod_that_is_replaced_during_the_measurement_is_not_called_fine():
    listed = pb.Pod(namespace="default", name="p", uid="old", containers=[pb.Container(cpu_ids=[2])])
    said = of_pod(listed, {"default/p": [pb.Interference(uid="new", used_cpus=1)]}, with_figures=True)
    assert said == Remarks(not_checked=["exclusive CPUs: the pod may have ended or changed during the measurement"])


def test_a_pod_that_a_driver_pinned_is_not_called_fine_if_it_ends_during_the_measurement(
    node, kernel, start, said, monkeypatch
):
    node.run(by_driver := pod("by-driver"))
    node.enforce(by_driver, cpu_ids=(4, 5))
    agent = start(drift_grace="10ms")
    wait_for(lambda: any(each.containers[0].enforced.cpu_ids == [4, 5] for each in agent.list().pods))
    assert "may have ended" not in said("check", "by-driver", "--measure", "100ms")
    real = Client.measure_interference

    def end_and_measure(client, **request):
        node.delete(by_driver)
        wait_for(lambda: all(each.name != "by-driver" for each in agent.list(consistent=True).pods))
        return real(client, **request)

    monkeypatch.setattr(Client, "measure_interference", end_and_measure)
    assert said("check", "by-driver", "--measure", "100ms").endswith(
        "may have ended or changed during the measurement (default/by-driver) 1 pod: 1 partly checked"
    )


@pytest.mark.parametrize(("driver", "is_in_doubt"), [("dra.cpu", True), ("gpu.example.com", False)])
def test_a_claim_on_cpus_is_not_called_fine_during_the_drift_grace(node, kernel, start, cli, driver, is_in_doubt):
    node.run(claimant := pod("claimant", claims=[claim("cpus", device("cpudevnuma0", driver=driver))]))
    node.enforce(claimant, cpu_ids=(4, 5))
    start()
    (report,) = json.loads(cli("check", "claimant", "-o", "json").stdout)["pods"]
    assert any("still seems to be in the shared pool" in each for each in report["not_checked"]) == is_in_doubt


@pytest.mark.parametrize("text", ["soon", "-1s", "10ms", "1h"])
def test_a_bad_duration_is_a_usage_error(said, text):
    assert "Invalid value for '--measure': expected" in said("check", "--measure", text, code=2)


def test_the_call_has_limits_and_an_abandoned_one_gives_up_its_place(kernel, start, said):
    agent = start()
    for seconds in (-1, 0.01, 301, float("nan")):
        assert "expected a number from 0.1 to 300" in error_of(measure, agent, seconds=seconds).details()
    assert not measure(agent, name="shared", seconds=300).containers
    calls = [agent.stub.MeasureInterference.future(pb.MeasureInterferenceRequest(seconds=300)) for _ in range(9)]
    (refused,) = wait_for(lambda: [each for each in calls if each.done()])
    assert refused.code() is grpc.StatusCode.RESOURCE_EXHAUSTED
    assert "8 measurements are already under way; try again when one has ended (default/pinned)" in said("check")
    for call in calls:
        call.cancel()
    wait_for(lambda: code_of(measure, agent, seconds=0.1) is grpc.StatusCode.OK)


@pytest.mark.skipif(not sees_node(Path("/proc")), reason="this procfs does not show the machine's processes")
def test_a_real_process_on_a_real_cpu_is_named(node, start):
    cpu = min(os.sched_getaffinity(0))
    node.install(two_socket_machine(cores_per_socket=cpu // 4 + 1))
    node.run(victim := pod("victim", cpus=[cpu]))
    node.enforce(victim)
    kernel = Kernel(node)
    kernel.load(victim)
    kernel.advance(0)
    agent = start(proc_root="/proc")
    with subprocess.Popen(["sh", "-c", "while :; do :; done"]) as hog:
        try:
            os.sched_setaffinity(hog.pid, [cpu])

            def named():
                processes = measure(agent, seconds=0.2).containers[0].processes
                return [(each.command, each.on_sibling) for each in processes if each.pid == hog.pid]

            assert wait_for(named) == [("sh", False)]
        finally:
            hog.kill()


def test_scrapes_add_up_the_same_figures_and_no_counter_falls(node, kernel, start):
    def scrape_until(condition):
        return wait_for(lambda: condition(scrape := Scrape(agent)) and scrape, lambda: Scrape(agent).text)

    def causes(scrape):
        return set(scrape.by("interference", "pod", "cause"))

    kernel.tasks[2], kernel.load(PINNED).anonymous = 1, {1: 64 * MIB}
    kernel.irq(40, "eth0-rx", "0000:3b:00.0")[3] = 5000
    kernel.irq(41, "rare")[3] = 5
    with kernel.running():
        agent = start(metrics_address=ANY_PORT)
        expected = {("pinned", cause) for cause in ("other-tasks", "interrupts", "far-memory")}
        first = scrape_until(lambda scrape: causes(scrape) == expected)
    assert first.by("pinned_cpu_seconds_total", "mode")["others"] > 0.75
    assert first.by("pinned_resident_bytes", "resource", "numa_node", "far") == {("memory", "1", "true"): 64 * MIB}
    interrupts = first.by("pinned_interrupts_total", "owner", "source")
    assert interrupts.keys() == {("other", ""), ("other", "0000:3b:00.0")}
    assert interrupts["other", "0000:3b:00.0"] > 1000 > interrupts["other", ""] > 0

    (node.root / "sys/kernel/irq/40/per_cpu_count").unlink()
    (node.root / "proc/stat").unlink()
    later = scrape_until(lambda scrape: "steal" in scrape.by("interference_unmeasured", "cause"))
    assert later.by("pinned_interrupts_total", "owner", "source")["other", "0000:3b:00.0"] >= max(interrupts.values())
    node.delete(PINNED)
    scrape_until(lambda scrape: not any("pinned_" in each.name for each in scrape.samples))
