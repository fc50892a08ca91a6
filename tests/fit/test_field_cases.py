"""Faults that users have reported, through the real command and the real daemon."""

import json
import os
import pty
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace

import pytest

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.client import Client
from podresources_agent.model.devices import Device
from podresources_agent.model.methods import LIST
from podresources_agent.simulator.files import put
from podresources_agent.simulator.sysfs import two_socket_machine
from tests.fit.machines import GPU, spec, superchip, wants
from tests.fit.objects import machine, thing, workflow
from tests.fit.spellings import pod_text
from tests.support.agent import COMMAND, run_command
from tests.support.pods import gpu

SMALL = thing("Pod", spec=spec(wants(1)))


@pytest.fixture
def node(make_node):
    node = make_node()
    node.install(two_socket_machine(), [*map(gpu, range(4)), Device("devices.kubevirt.io/kvm", "kvm0", ())])
    return node


def fit(agent, *objects, options=()):
    text = "\n---\n".join(each if isinstance(each, str) else json.dumps(each) for each in objects)
    done = run_command("fit", "-f", "-", "--socket", agent.socket, *options, input=text)
    return done.returncode, done.stdout + done.stderr


def verdicts(report):
    return [
        line.partition(": ")[2]
        for line in report.splitlines()
        if "/x" in line.partition(": ")[0] and "Skipped" not in line
    ]


@pytest.mark.parametrize("chips", [1, 2], ids=["9 nodes", "34 nodes"])
@pytest.mark.parametrize("policy", ["none", "single-numa-node"])
def test_field_case_28_a_gpu_on_a_machine_with_many_numa_nodes(chips, policy, make_node, start):
    make_node().install(superchip(chips), [Device(GPU, "GPU-0", (chips - 1,))])
    options = {} if policy == "none" else {"topology_manager_policy_options": "max-allowable-numa-nodes=34"}
    client = Client(start(topology_manager_policy=policy, **options).socket)
    reply = client.fit(spec({"resources": {"limits": {GPU: 1}}}))
    assert (reply.verdict, reply.policy, reply.containers[0].numa_nodes) == (
        pb.FitResponse.ADMITTED,
        policy,
        [chips - 1],
    )
    assert client.fit(spec(wants(2, gpu=2))).verdict == pb.FitResponse.REJECTED


@pytest.mark.parametrize("chips", [1, 2], ids=["9 nodes", "34 nodes"])
def test_field_case_28_a_file_that_leaves_every_policy_at_its_default(chips, make_node, start):
    (node := make_node()).install(superchip(chips), [Device(GPU, f"GPU-{n}", (n,)) for n in (0, 1)])
    put(node.kubelet_root / "config.yaml", "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n")
    client = Client(start().socket)
    one, two, three = (client.fit(spec({"resources": {"limits": {GPU: count}}})) for count in (1, 2, 3))
    assert (one.verdict, one.policy, one.containers[0].chance_numa_nodes) == (pb.FitResponse.ADMITTED, "", [0, 1])
    assert "the same under every policy" in one.notes[0]
    # Only single-numa-node would reject this one, and a flag that is out of sight may set that.
    assert (two.verdict, "policy is unknown" in two.explanation) == (pb.FitResponse.CANNOT_TELL, True)
    assert (three.verdict, three.kubelet_reason) == (pb.FitResponse.REJECTED, "")


def test_field_case_41_no_document_is_passed_over_in_silence(node, agent):
    large = machine(cpu={"cores": 64, "dedicatedCpuPlacement": True})
    greedy = workflow({"name": "train", "container": {"resources": {"limits": {GPU: 8}}}})
    code, report = fit(agent, SMALL, large, greedy, thing("Service"), thing("Secret"))
    assert (code, verdicts(report)) == (1, ["admitted", *["rejected with TopologyAffinityError"] * 2])
    assert "Skipped, since they run no pods: Service/x, Secret/x." in report

    code, report = fit(agent, SMALL, thing("Database", "example.com/v1"), thing("Service"), options=["-o", "json"])
    result = json.loads(report)
    assert (code, result["pods"][1]["verdict"], result["skipped"]) == (3, "CANNOT_TELL", ["Service/x"])


def test_an_operators_pod_is_admitted_only_whatever_the_operator_adds(node, agent):
    roomy = machine(cpu={"cores": 2, "dedicatedCpuPlacement": True})
    steps = workflow({"name": "small", "container": wants(2, gpu=1)}, {"name": "wide", "container": wants(5)})
    tight = machine(cpu={"dedicatedCpuPlacement": True}, memory={"guest": "6500Mi"})
    code, report = fit(agent, roomy, tight, steps)
    assert (code, verdicts(report)) == (3, ["admitted", "cannot tell", "admitted", "cannot tell"])
    assert "It depends on how much KubeVirt adds" in report
    assert "It depends on whether the workflow controller gives limits" in report


def test_dedicated_cpus_need_a_node_that_pins_them(node, start):
    node.kubelet.allocatable = replace(node.kubelet.allocatable, cpu_ids=())
    code, report = fit(start(cpu_manager_policy="none"), machine(cpu={"cores": 4, "dedicatedCpuPlacement": True}))
    assert (code, "kubelet does not pin CPUs on this node" in report) == (3, True)


def test_field_case_42_an_unknown_operator_may_add_to_its_template(node, agent):
    executor = {"cores": 64, "gpu": {"name": GPU, "quantity": 8}, "template": {"spec": {"containers": [{"name": "x"}]}}}
    spark = thing("SparkApplication", "sparkoperator.k8s.io/v1beta2", spec={"executor": executor})
    code, report = fit(agent, spark)
    assert (code, verdicts(report)) == (3, ["cannot tell"])
    assert fit(agent, spark, options=["--trust-templates"])[0] == 0


def test_field_case_43_a_limit_without_a_value(node, agent):
    code, report = fit(agent, pod_text("empty-limit"))
    assert (code, f"1 {GPU}" in report) == (0, True)
    # With a request of zero this pod is Burstable, and without one it has five CPUs to be pinned.
    code, report = fit(agent, pod_text("empty-request").replace("cpu: 2", "cpu: 5"))
    assert (code, "It depends on whether a resource without a value is dropped" in report) == (3, True)


@pytest.mark.parametrize("item", ["[1]", '{"a":1}', '"\N{ROCKET}"'])
def test_field_case_44_a_huge_file_is_refused_within_the_charts_memory(item, tmp_path):
    items = ",".join([item] * (15_000_000 // len(f"{item},".encode())))
    (tmp_path / "pod.json").write_text(f'{{"kind":"Pod","x":[{items}]}}')
    # The peak of a child includes that of the process that forked it, so a small one stands in between.
    measure = "import resource as r, subprocess as s, sys; print(s.call(sys.argv[1:]), r.getrusage(-1).ru_maxrss >> 10)"
    command = [sys.executable, "-c", measure, *COMMAND, "fit", "-f", tmp_path / "pod.json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    code, peak_mib = map(int, done.stdout.split())
    assert (code, "too many values" in done.stderr) == (2, True)
    # The limit is 256Mi, and the daemon in the same container may take 90 MiB of it.
    assert peak_mib < 160


def test_field_case_44_many_pods_get_a_progress_bar_and_equal_specs_are_judged_once(node, agent, tmp_path):
    pods = [thing("Pod", spec=spec(wants(memory=f"{1 + n % 25}Mi", image=f"image-{n}"))) for n in range(3000)]
    (tmp_path / "pods.json").write_text(json.dumps(pods))
    screen, terminal = pty.openpty()
    before, drawn = node.kubelet.calls.count(LIST), b""
    with (tmp_path / "report").open("w") as report:
        command = [*COMMAND, "fit", "-f", tmp_path / "pods.json", "--socket", agent.socket]
        process = subprocess.Popen(command, stdout=report, stderr=terminal, env={**os.environ, "TERM": "xterm"})
    os.close(terminal)
    with open(screen, "rb", buffering=0) as stream, suppress(OSError):
        while data := stream.read(4096):
            drawn += data
    assert process.wait() == 0
    assert verdicts((tmp_path / "report").read_text()) == ["admitted"] * 3000
    assert (b"Judging pods" in drawn, b"25/25" in drawn) == (True, True)
    assert node.kubelet.calls.count(LIST) - before < 300


@pytest.mark.parametrize("command", [["fit", "-f", "-"], ["check"]], ids=lambda command: command[0])
def test_field_case_44_a_crash_is_not_taken_for_an_answer(command):
    broken = "import podresources_agent.cli.main as m, podresources_agent.client as c; del c.Client.__enter__; m.main()"
    done = subprocess.run(
        [sys.executable, "-c", broken, *command], input=json.dumps(SMALL), capture_output=True, text=True
    )
    assert (done.returncode, "TypeError" in done.stderr) == (3, True)
