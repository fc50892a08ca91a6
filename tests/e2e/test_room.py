"""`fit` follows a real Deployment as it is scaled, and as the pod that it names is evicted."""

import json

import pytest

from tests.e2e.cluster import RUN, until
from tests.e2e.pods import container, deployment
from tests.e2e.test_plugin import Laptop


@pytest.mark.last
def test_a_deployment_gets_the_room_that_fit_promised(cluster, release):
    def workload(name, replicas, *containers):
        made = deployment(name, *containers, labels={"app": name}, replicas=replicas)
        made["spec"]["template"]["spec"]["nodeName"] = None
        return made

    def running(name):
        pods = cluster.get("pods", "-l", f"app={name}").get("items", [])
        return [each["metadata"]["name"] for each in pods if each["status"]["phase"] == "Running"]

    def fit(*options, code):
        return admin.json("fit", "-f", "-", *options, text=json.dumps(trainer), code=code)["pods"][0]

    cluster.kubectl("delete", "pods", "--all", "--grace-period=1")
    release.upgrade("--set", "forwarding.enabled=true")
    release.wait_for_rollout()
    admin, trainer = Laptop(cluster, RUN / "kubeconfig"), workload("trainer", 1, container(cpu="2", gpu=1))
    try:
        # The encoder takes all CPUs of NUMA node 1, which strands its two GPUs.
        cluster.create(workload("encoder", 1, container(cpu="4")))
        [encoder] = until(lambda: running("encoder"))
        release.agree()
        assert fit("--replicas=3", code=1)["replicas"]["most"] == 1
        cluster.create(trainer)
        until(lambda: running("trainer"))
        assert fit(code=0)["replicas"]["needed"] == 0
        answer = fit("--replicas=3", "--make-room", code=1)
        assert answer["replicas"] == {"asked": 3, "running": 1, "needed": 2, "least": 0, "most": 0}
        [move] = answer["moves"]
        assert ([(each["name"], each["controller"]) for each in move["pods"]], move["gain"]) == (
            [(encoder, "WORKLOAD")],
            2,
        )

        cluster.kubectl("delete", "deploy/encoder", "--cascade=foreground")
        cluster.kubectl("scale", "deploy/trainer", "--replicas=3")
        until(lambda: len(running("trainer")) == 3)
        assert not cluster.get("pods", "--field-selector=status.phase=Failed").get("items", [])
    finally:
        cluster.kubectl("delete", "deploy", "--all")
        cluster.kubectl("delete", "pods", "--all", "--grace-period=1")
