"""A real rejection, explained after the pods that caused it have gone."""

import json

import pytest

from tests.e2e.cluster import RUN, until
from tests.e2e.pods import container, deployment, pod
from tests.e2e.release import ask
from tests.e2e.test_plugin import Laptop

GPU = "example.com/gpu"


def holders(reply, resource):
    stocks = [stock for stock in reply["stocks"] if stock["amounts"]["resource_name"] == resource]
    return {holder["name"]: int(holder["amount"]) for stock in stocks for holder in stock["holders"]}


@pytest.mark.last
def test_a_rejection_is_explained_after_its_blockers_have_gone(cluster, release):
    cluster.kubectl("delete", "pods", "--all", "--grace-period=1")
    release.upgrade("--set", "podMetadata.enabled=true")
    release.wait_for_rollout()
    release.agree()
    # One NUMA node is left with CPUs but no GPU, and the other with GPUs but too few CPUs.
    cluster.start(pod("cpus", container(cpu="4")))
    cluster.start(pod("gpus", container(cpu="1", gpu=2)))
    release.agree()
    cluster.create(pod("late", container(cpu="2", gpu=1)))
    status = cluster.wait_for_phase("late", "Failed")["status"]
    assert status["reason"] == "TopologyAffinityError"
    manifest = cluster.kubectl("get", "pod", "late", "-o", "yaml")
    until(lambda: "kubelet rejected default/late" in release.log(), release.log)
    cluster.kubectl("delete", "pods", "cpus", "gpus", "late", "--grace-period=1")
    release.agree()

    assert "default/gpus: 2 (GPU-0,GPU-1)" in ask("why", "late").stdout
    assert "Pod/late" in ask("why").stdout
    now = ask("fit", "-f", "-", text=manifest)
    assert (now.returncode, "already rejected with TopologyAffinityError" in now.stderr) == (0, True)
    assert ask("fit", "-f", "-", "--at", status["startTime"], text=manifest).returncode == 1
    assert "gpus" in ask("list", "--at", status["startTime"]).stdout
    # Under another name and UID the agent has seen no such rejection, and has only the file to go by.
    unseen = manifest.replace("name: late", "name: unseen").replace("  uid: ", "  uid: x")
    for done in ask("why", "default/late", "-o", "json"), ask("why", "-f", "-", "-o", "json", text=unseen):
        reply = json.loads(done.stdout)
        assert (done.returncode, reply["finding"]) == (0, "EXPLAINED")
        assert sorted(reply["fit"]["conflicting_resources"]) == ["cpu", GPU]
        assert (holders(reply, "cpu"), holders(reply, GPU)) == ({"cpus": 4, "gpus": 1}, {"gpus": 2})
    assert release.log().count("kubelet rejected default/late") == 1
    assert "Traceback" not in release.log()


@pytest.mark.last
def test_the_list_a_deployment_and_a_deleted_pod_under_the_charts_defaults(cluster, release):
    """The agent then has no source of pods on kubelet 1.34, so the plugin reads Failed pods and Events."""
    cluster.kubectl("delete", "pods", "--all", "--grace-period=1")
    release.upgrade("--set", "forwarding.enabled=true")
    release.wait_for_rollout()
    release.agree()
    admin = Laptop(cluster, RUN / "kubeconfig")
    cluster.start(pod("cpus", container(cpu="4")))
    cluster.start(pod("gpus", container(cpu="1", gpu=2)))
    release.agree()

    def failed():
        return cluster.get("pods", "--field-selector=status.phase=Failed").get("items", [])

    cluster.create(deployment("web", container(cpu="2", gpu=1), labels={"app": "web"}))
    try:
        until(failed)
        cluster.kubectl("scale", "deploy/web", "--replicas=0")
        until(lambda: len(cluster.get("pods", "-l", "app=web").get("items", [])) == len(failed()))
        name = min(failed(), key=lambda each: each["status"]["startTime"])["metadata"]["name"]
        assert "Deployment/web" in [each["workload"] for each in admin.json("why")["groups"]]
        latest = admin.json("why", "deploy/web")["latest"]
        assert holders(latest, GPU) == {"gpus": 2}
        assert [len(move["pods"]) for move in latest["now"]["moves"]] == [1]

        cluster.kubectl("delete", "pods", "-l", "app=web", "--grace-period=1")
        gone = admin.json("why", name)
        assert (gone["finding"], holders(gone, GPU)) == ("LIKELY", {"gpus": 2})
        assert "Deployment/web" in admin.plugin("why").stdout
    finally:
        cluster.kubectl("delete", "deploy/web")
        cluster.kubectl("delete", "pods", "--all", "--grace-period=1")
