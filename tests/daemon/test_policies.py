"""Where the daemon gets kubelet's policies: from files that may not be kubelet's, or from its /configz."""

import asyncio
import json

import pytest

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.kube.errors import ApiError
from podresources_agent.settings.schema import Settings
from podresources_agent.settings.values import Address
from podresources_agent.simulator.files import put
from podresources_agent.simulator.sysfs import two_socket_machine
from podresources_agent.sources.kubelet_config.configz import read_configz
from tests.support.agent import run_command
from tests.support.apiserver import NODE, FakeApiServer
from tests.support.certificates import make_ca, make_certificate
from tests.support.pods import gpu, pod
from tests.support.stepper import Stepper
from tests.support.waiting import wait_for

Origin, Fit = pb.PolicyOrigin, pb.FitResponse
HEADER = {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"}
STATIC = {"cpuManagerPolicy": "static", "memoryManagerPolicy": "Static"}
STRICT = {"topologyManagerPolicy": "single-numa-node"}
# Each NUMA node has two GPUs, so only a policy that aligns rejects this.
THREE_GPUS = {"containers": [{"name": "main", "resources": {"limits": {"example.com/gpu": "3"}}}]}


@pytest.fixture
def node(make_node):
    node = make_node()
    node.install(two_socket_machine(), [gpu(number) for number in range(4)])
    return node


def write(path, settings):
    put(path, json.dumps(HEADER | settings))


def verdict(agent):
    return agent.stub.Fit(pb.FitRequest(spec=THREE_GPUS), timeout=30).verdict


def policy(agent):
    reply = agent.topology()
    return reply.topology_manager_policy, reply.policy_origins["topology_manager_policy"].basis, reply.stale


@pytest.mark.parametrize("unused", [{}, STATIC], ids=["exposed by the checkpoints", "not exposed"])
@pytest.mark.parametrize("used", ["etc/kubernetes/kubelet-config.yaml", "etc/kubernetes/kubelet.conf.d/a.conf", None])
def test_field_case_29_an_unused_file_never_gives_none(root, node, start, unused, used):
    write(node.kubelet_root / "config.yaml", unused)
    if used:
        write(root / used, STATIC | STRICT)
    agent = start()
    if used:
        assert (policy(agent), verdict(agent)) == (("single-numa-node", Origin.FILE, False), Fit.REJECTED)
        assert agent.topology().policy_origins["topology_manager_policy"].detail == f"/{used}"
    else:
        assert (policy(agent), verdict(agent)) == (("", Origin.UNKNOWN, False), Fit.CANNOT_TELL)
        assert "config.yaml sets no Topology Manager policy" in agent.problems()["kubelet-config"]


@pytest.mark.parametrize(
    ("stated", "believed"),
    [
        ({}, None),
        ({"cpuManagerPolicy": "static", "memoryManagerPolicy": "None"}, None),
        ({"cpuManagerPolicy": "static"}, "restricted"),
    ],
    ids=["nothing borne out", "partly refuted", "added to"],
)
def test_the_checkpoints_expose_a_file(node, stated, believed):
    write(node.kubelet_root / "config.yaml", stated | {"topologyManagerPolicy": "restricted"})
    (stepper := Stepper(node.root)).step(0, b"", 1)
    policies = stepper.store.snapshot.node.policies
    assert (policies.topology_manager_policy, policies.topology_manager_scope) == (believed, None)
    assert "so kubelet has flags or files other than" in policies.findings()["topology_manager_scope"].detail


@pytest.mark.parametrize(("before", "scope"), [(STATIC | STRICT, "container"), ({"kind": ""}, "pod")])
def test_an_edit_counts_before_a_restart_only_if_the_file_was_unusable(node, before, scope):
    write(node.kubelet_root / "config.yaml", before)
    (stepper := Stepper(node.root, poll_interval=0)).step(0, b"", 1)
    node.install(two_socket_machine(), scope="pod")
    for now in range(1, 14):
        stepper.step(now, b"", 1)
    assert stepper.store.snapshot.node.policies.topology_manager_scope == scope


def configure(port, **settings):
    config = STATIC | {"topologyManagerPolicy": "none", "topologyManagerScope": "container"} | settings
    port.bodies["list"] = {"kubeletconfig": config | {"staticPodURLHeader": {"Authorization": ["SECRET"]}}}


@pytest.fixture
def port(tmp_path):
    """Kubelet's HTTPS port, with a certificate from the cluster's CA. The kubeconfig names another server."""
    port = FakeApiServer(tmp_path)
    port.ca = make_ca(tmp_path / "ca.crt")
    port.certificate = make_certificate(tmp_path / "kubelet.crt", port.ca, "IP:127.0.0.1")
    configure(port)
    with port:
        port.write_kubeconfig(cluster={"server": "https://api.invalid", "certificate-authority": str(port.ca)})
        yield port


def settings_for(port, **settings):
    usual = {"kubeconfig": port.kubeconfig, "kubelet_address": Address("127.0.0.1", port.port), "node_name": NODE}
    return {"kubelet_configz": True, **usual, **settings}


def read(port, **settings):
    return asyncio.run(read_configz(Settings(**settings_for(port, **settings))))


def refusal(port, **settings):
    with pytest.raises(ApiError) as raised:
        read(port, **settings)
    return str(raised.value)


class TestConfigz:
    def test_it_beats_the_files_and_is_asked_once_for_each_kubelet(self, node, port, start):
        node.run(pod("a", cpus=[2]))
        agent = start(**settings_for(port, restart_grace="1h"))
        wait_for(lambda: policy(agent) == ("none", Origin.CONFIGZ, False), agent.log)
        assert verdict(agent) == Fit.ADMITTED
        assert [request.path for request in port.requests] == ["/configz"]

        mirror = agent.watch(allow_modified=True)
        configure(port, **STRICT)
        port.failures["list"] = 503
        node.kubelet.stop()
        node.kubelet.start()
        wait_for(lambda: len(port.requests) > 2 and not agent.list().stale)
        assert (policy(agent), verdict(agent)) == (("none", Origin.CONFIGZ, True), Fit.CANNOT_TELL)
        port.failures.clear()
        wait_for(lambda: policy(agent) == ("single-numa-node", Origin.CONFIGZ, False), agent.log)
        assert verdict(agent) == Fit.REJECTED
        assert not mirror.story()
        assert not {"configz", "SECRET"} & set(agent.log().replace("-", " ").replace(":", " ").split())

    def test_the_files_stand_in_only_until_it_has_answered(self, node, port, start):
        port.forbid("list")
        agent = start(**settings_for(port, restart_grace="10ms"))
        agent.wait_for_problem("kubelet-configz", "the permission to get nodes/configz is missing")
        wait_for(lambda: policy(agent) == ("single-numa-node", Origin.FILE, False))
        port.forbid()
        wait_for(lambda: policy(agent) == ("none", Origin.CONFIGZ, False))
        assert "kubelet-configz" not in agent.problems()
        port.forbid("list")
        node.kubelet.stop()
        node.kubelet.start()
        wait_for(lambda: policy(agent) == ("", Origin.UNKNOWN, False))

    def test_a_port_that_hangs_delays_neither_pods_nor_the_exit(self, node, port, start):
        port.hang()
        agent = start(**settings_for(port, kubelet_timeout="1h", forked=False))
        wait_for(lambda: port.requests)
        node.run(pod("a"))
        wait_for(agent.uids)
        assert (policy(agent), verdict(agent)) == (("", Origin.UNKNOWN, True), Fit.CANNOT_TELL)
        assert agent.stop() == 0

    def test_doctor_and_topology_say_so(self, root, node, port, start):
        settings = settings_for(port, topology_manager_scope="pod")
        agent = start(**settings)
        wait_for(lambda: policy(agent)[1] == Origin.CONFIGZ)
        picture = run_command("topology", "--socket", agent.socket, env={"COLUMNS": "200"}).stdout
        assert "cpu, memory, topology from kubelet's /configz; scope from the agent's settings" in picture
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
        report = run_command("doctor", "--socket", agent.socket, "--host-root", root, *flags, "-o", "json").stdout
        assert [each["detail"] for each in json.loads(report)["findings"] if each["source"] == "policies"] == [
            "cpu static, cpu options unset, memory Static, topology none, topology options unset "
            "from kubelet's /configz",
            "scope pod from the agent's settings",
            "reserved CPUs 0-1 as observed",
        ]

    def test_a_kubelet_that_signs_its_own_certificate_needs_that_and_the_right_name(self, port, tmp_path):
        port.stop()
        own = make_ca(tmp_path / "own.crt")
        make_certificate(port.certificate, own, f"DNS:{NODE}")
        port.start()
        assert "is not trusted" in refusal(port)
        assert "Hostname mismatch" in refusal(port, kubelet_ca=own, node_name="other")
        assert not port.requests
        assert read(port, kubelet_ca=own).topology_manager_policy == "none"

    def test_verification_stays_on_whatever_the_kubeconfig_says(self, port):
        port.write_kubeconfig(cluster={"server": "https://api.invalid", "insecure-skip-tls-verify": True})
        assert "is not trusted" in refusal(port)
        assert not port.requests

    def test_each_failure_is_named(self, port, tmp_path):
        assert refusal(port, kubelet_ca=tmp_path / "none").endswith("none: no such file or directory")
        assert refusal(port, kubelet_ca=port.kubeconfig).endswith("it has no certificate in PEM form")
        for body in ({}, {"kubeletconfig": []}, {"kubeletconfig": STATIC}):
            port.bodies["list"] = body
            assert refusal(port) == "the reply is not kubelet's configuration"
        port.failures["list"] = 404
        assert "enableDebuggingHandlers" in refusal(port)
        port.token = "another"
        assert refusal(port).startswith("kubelet does not accept the agent's credentials")

    @pytest.mark.parametrize("value", ["newer-policy", 5, ["none"]])
    def test_a_surprising_value_costs_only_itself(self, port, value):
        configure(port, topologyManagerPolicy=value, cpuManagerPolicyOptions={"full-pcpus-only": "true"})
        policies = read(port)
        assert (policies.topology_manager_policy, policies.cpu_manager_options) == (
            None,
            (("full-pcpus-only", "true"),),
        )
