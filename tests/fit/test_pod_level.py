"""Pods with pod-level resources, without the PodLevelResourceManagers feature gate and with it."""

import pytest

from podresources_agent.logs import Problems
from podresources_agent.settings.schema import Settings
from podresources_agent.simulator.files import put
from podresources_agent.sources.kubelet_config.reader import PolicyReader
from tests.fit.machines import GI, GPU, ask, doubt, node, places, rejection, sidecar, spec, wants

GATED = node(feature_gates=(("PodLevelResourceManagers", "true"),))


def budgeted(cpu, memory, *containers, init=()):
    amounts = {"cpu": cpu, "memory": memory}
    return {**spec(*containers, init=init), "resources": {"requests": amounts, "limits": amounts}}


def amounts(resources):
    return {fit.resource: fit.amount for fit in resources}


def test_without_the_gate_only_devices_are_exclusive():
    prediction = ask(node(), budgeted(7, "7Gi", wants(7, "7Gi", gpu=1)))
    assert amounts(prediction.containers[0].resources) == {GPU: 1}
    assert any("nothing is pinned" in note for note in prediction.notes)
    assert GPU in rejection(ask(node(), budgeted(1, "1Gi", wants(gpu=3))))


def test_the_gate_matters_only_to_a_guaranteed_pod():
    unknown = node(feature_gates=None)
    assert "unknown whether PodLevelResourceManagers" in doubt(ask(unknown, budgeted(1, "1Gi", {})))
    assert places(ask(unknown, {**spec(wants(7)), "resources": {"requests": {"cpu": 7}}})) == "a:"
    assert "is off" in doubt(ask(node(feature_gates=(("PodLevelResources", "false"),)), budgeted(1, "1Gi", {})))


def test_under_pod_scope_the_pod_gets_its_budget_and_guaranteed_containers_a_part():
    prediction = ask(GATED, budgeted(4, "2Gi", wants(3, "1Gi", gpu=1), {}, init=[wants(4, "1Gi")]), scope="pod")
    assert places(prediction) == "i:1 a:1 b:"
    assert amounts(prediction.pod_resources) == {"cpu": 4, "memory": 2 * GI}
    assert amounts(prediction.containers[1].resources) == {"cpu": 3, "memory": GI, GPU: 1}
    assert "5 CPUs on one NUMA node" in rejection(ask(GATED, budgeted(5, "1Gi", wants(1)), scope="pod"))
    assert amounts(ask(GATED, budgeted(1.5, "1Gi", wants(1)), scope="pod").pod_resources) == {"memory": GI}


def test_under_pod_scope_devices_are_not_set_aside_at_admission():
    def is_late(scope, **limits):
        notes = ask(GATED, budgeted(2, "1Gi", wants(2, "1Gi", **limits)), scope=scope).notes
        return any("only when it creates the containers" in note for note in notes)

    assert (is_late("pod", gpu=1), is_late("pod"), is_late("container", gpu=1)) == (True, False, False)


@pytest.mark.parametrize(
    ("policy", "reason"), [("restricted", "TopologyAffinityError"), ("best-effort", "EmptyPodSharedPoolError")]
)
def test_the_other_containers_must_have_something_to_share(policy, reason):
    assert "cpu to Guaranteed" in rejection(ask(GATED, budgeted(2, "2Gi", wants(2, "1Gi"), {}), policy, "pod"), reason)
    assert "none for i" in rejection(
        ask(GATED, budgeted(3, "1Gi", wants(2, "1Gi"), init=[{"restartPolicy": "Always"}]), policy, "pod"), reason
    )
    assert places(ask(GATED, budgeted(2, "1Gi", wants(1), init=[{}, sidecar(cpu=1)]), policy, "pod")) == "i: j:0 a:0"


def test_under_container_scope_only_guaranteed_containers_are_pinned():
    prediction = ask(GATED, budgeted(7, "7Gi", wants(4, "1Gi")))
    assert (places(prediction), prediction.pod_resources) == ("a:1", ())
    assert "memory manager rejects" in rejection(ask(GATED, budgeted(2, "1Gi", {})), "UnexpectedAdmissionError")


@pytest.mark.parametrize(
    ("file", "flags", "expected"),
    [
        ("{PodLevelResourceManagers: yes, Other: true}", "", {"PodLevelResourceManagers": "true"}),
        (
            "{AllAlpha: true}",
            "--feature-gates=A=1,PodLevelResources=0",
            {"AllAlpha": "true", "PodLevelResources": "false"},
        ),
        (
            "{PodLevelResourceManagers: true}",
            "--feature-gates PodLevelResourceManagers=false",
            {"PodLevelResourceManagers": "false"},
        ),
        ("{PodLevelResourceManagers: maybe}", "", None),
    ],
)
def test_the_gates_are_read_from_kubelets_file_and_flags(file, flags, expected, tmp_path):
    kubelet = tmp_path / "var/lib/kubelet"
    head = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\ntopologyManagerPolicy: restricted"
    put(kubelet / "config.yaml", f"{head}\nfeatureGates: {file}\n")
    put(kubelet / "kubeadm-flags.env", f'KUBELET_KUBEADM_ARGS="{flags}"\n')
    gates = PolicyReader(Settings(host_root=tmp_path), Problems()).read(kubelet).feature_gates
    assert (gates and dict(gates)) == expected
