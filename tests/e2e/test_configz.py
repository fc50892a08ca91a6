"""Kubelet's /configz under the chart's RBAC, on a kubelet that has the API server check each request."""

import json

import pytest
import yaml

from podresources_agent.api import agent_pb2 as pb
from tests.e2e.cluster import until
from tests.e2e.release import NAME

CONFIG = "/var/lib/kubelet/config.yaml"
UNIT_DROP_IN = "/run/systemd/system/kubelet.service.d/flags.conf"
ROLE = f"kube-system:{NAME}"
RESTART = "systemctl daemon-reload && systemctl restart kubelet"


@pytest.fixture
def guarded_kubelet(cluster):
    original = cluster.ssh(f"cat {CONFIG}")
    guarded = yaml.safe_load(original) | {
        "address": "0.0.0.0",
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": True}},
        "authorization": {"mode": "Webhook", "webhook": {"cacheUnauthorizedTTL": "1s"}},
    }
    # The lab's API server has no client certificate for kubectl exec. The agent has a token, so this is not for it.
    binding = ("clusterrolebinding", "lab-api-server")
    cluster.kubectl("create", *binding, "--clusterrole=system:kubelet-api-admin", "--user=system:anonymous")
    cluster.ssh(f"cat >{CONFIG} && {RESTART}", text=json.dumps(guarded))
    yield
    cluster.ssh(f"cat >{CONFIG} && rm -f {UNIT_DROP_IN} && {RESTART}", text=original)
    cluster.kubectl("delete", *binding)
    # Helm makes a missing role again, but refuses to upgrade one that has been patched.
    cluster.kubectl("delete", "clusterrole", ROLE, "--ignore-not-found")


def restart_with_flags(cluster, flags):
    """The agent's pod sees neither the unit nor the new process."""
    command = cluster.ssh("grep ^ExecStart= /etc/systemd/system/kubelet.service").strip()
    unit = f"[Service]\nExecStart=\n{command} {flags}\n"
    cluster.ssh(f"mkdir -p $(dirname {UNIT_DROP_IN}) && cat >{UNIT_DROP_IN} && {RESTART}", text=unit)


def allow(cluster, *resources):
    rules = [{"apiGroups": [""], "resources": resources, "verbs": ["get"]}]
    cluster.kubectl("patch", "clusterrole", ROLE, "--field-manager=helm", "-p", json.dumps({"rules": rules}))


@pytest.mark.last
@pytest.mark.usefixtures("guarded_kubelet")
def test_policies_come_from_kubelet_itself(cluster, release):
    def problems():
        return {problem.source: problem for problem in release.call("GetStatus").problems}

    def wait_for_policy(policy, scope, basis):
        def matches():
            reply = release.call("GetTopology") if release.call("GetStatus").ready else pb.GetTopologyResponse()
            found = reply.topology_manager_policy, reply.topology_manager_scope
            return (*found, reply.policy_origins["topology_manager_policy"].basis, reply.stale) == wanted and reply

        wanted = policy, scope, basis, False
        return until(matches, lambda: (release.call("GetTopology"), problems()))

    release.upgrade("--set=kubeletConfigz.enabled=true,kubeletConfigz.caFile=/var/lib/kubelet/pki/kubelet.crt")
    release.wait_for_rollout()
    reply = wait_for_policy("single-numa-node", "container", pb.PolicyOrigin.CONFIGZ)
    assert (reply.cpu_manager_policy, reply.memory_manager_policy, reply.reserved_cpu_ids) == ("static", "Static", [0])
    assert {origin.basis for origin in reply.policy_origins.values()} == {pb.PolicyOrigin.CONFIGZ}
    question = ("auth", "can-i", "get", "nodes", f"--as=system:serviceaccount:kube-system:{NAME}")
    answers = [cluster.kubectl(*question, f"--subresource={each}", check=False) for each in ("configz", "proxy")]
    assert answers == ["yes\n", "no\n"]

    restart_with_flags(cluster, "--topology-manager-policy=restricted --topology-manager-scope=pod")
    wait_for_policy("restricted", "pod", pb.PolicyOrigin.CONFIGZ)
    assert "single-numa-node" in cluster.ssh(f"cat {CONFIG}")

    allow(cluster, "nodes", "nodes/metrics", "nodes/stats", "nodes/healthz")
    restart_with_flags(cluster, "--topology-manager-policy=best-effort")
    wait_for_policy("", "", pb.PolicyOrigin.UNKNOWN)
    until(lambda: problems()["kubelet-configz"].cause_type == pb.Problem.FORBIDDEN, problems)

    allow(cluster, "nodes/configz")
    wait_for_policy("best-effort", "container", pb.PolicyOrigin.CONFIGZ)
    assert "kubelet-configz" not in problems()
    findings = json.loads(release.exec("podresources-agent", "doctor", "-o", "json", check=False))["findings"]
    [told] = [each["detail"] for each in findings if each["source"] == "policies"]
    assert "topology best-effort" in told
    assert told.endswith("from kubelet's /configz")
    assert "Traceback" not in release.log()
