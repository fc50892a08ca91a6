"""What a scheduler with default arguments makes of the object that a daemon with default settings publishes."""

import pytest

from podresources_agent.model.pods import Memory
from podresources_agent.simulator.sysfs import two_socket_machine
from tests.nrt.scheduler import accepts, decode_placement
from tests.support.apiserver import NODE, container_json, mirror_pod_json, pod_json
from tests.support.pods import GPU, container, gpu, pod, static_pod
from tests.support.resource_topology import resources
from tests.support.waiting import wait_for

LICENCE = "example.com/licence"
PINNED = {"cpu": "1", "memory": "1Mi"}


def memory(*zones):
    return [Memory("memory", 1 << 20, zones)]


class Cluster:
    def __init__(self, node, api, start):
        self.node, self.api, self._start, self.pods = node, api, start, {}

    def publish(self, **settings):
        usual = {"kubeconfig": self.api.kubeconfig, "node_name": NODE, "publish_interval": "10ms"}
        self.agent = self._start(publish_topology=True, **usual | settings)

    def put(self, document):
        self.pods[document["metadata"]["name"]] = document
        self.api.put(document)

    def report(self, subject, requests, phase="Running", init=(), **status):
        containers = [container_json(each.name, requests, requests) for each in subject.containers]
        status = {"phase": phase, "qosClass": "Guaranteed" if "memory" in requests else "BestEffort", **status}
        self.put(
            pod_json(subject.name, subject.uid, containers=containers, spec={"initContainers": [*init]}, status=status)
        )

    def run(self, subject, requests, **more):
        self.node.run(subject)
        self.report(subject, requests, **more)

    def delete(self, name):
        del self.pods[name]
        self.api.delete(name)

    def resync(self, condition=lambda document: True):
        """Waits for an object that the scheduler accepts, and that meets the condition."""

        def accepted():
            document = self.api.topologies.get(NODE)
            return document and accepts(document, self.pods.values()) and condition(document) and document

        return wait_for(accepted, self.agent.log)

    def placement(self):
        return decode_placement(self.resync(), self.pods.values())


@pytest.fixture
def cluster(node, api, start):
    node.install(two_socket_machine(), [gpu(number) for number in range(4)])
    api.nodes, api.topologies = {NODE: "node-uid"}, {}
    return Cluster(node, api, start)


def test_the_cache_gets_back_what_a_completed_job_held(cluster):
    job = pod("job", cpus=[2, 3], gpus=[0], memory=memory(0))
    requests = PINNED | {"cpu": "2", GPU: "1"}
    cluster.run(job, requests)
    cluster.publish()
    assert resources(cluster.resync(), 0)["cpu"] == (4, 2, 0)

    cluster.node.delete(job)
    cluster.report(job, requests, "Succeeded")
    freed = cluster.resync(lambda document: resources(document, 0)["cpu"] == (4, 2, 2))
    assert resources(freed, 0)[GPU] == (2, 2, 2)
    cluster.delete("job")
    cluster.resync()


def test_the_cache_follows_pods_that_are_rejected_or_that_versions_judge_differently(cluster):
    cluster.publish()
    cluster.resync()
    cluster.report(pod("rejected"), PINNED, "Failed", reason="TopologyAffinityError")
    cluster.resync()
    cluster.run(pod("licensed"), {LICENCE: "1"})
    cluster.resync()
    cluster.run(pod("prepared", unlisted=[container("init", gpus=[0])]), {}, init=[container_json("init", {GPU: "1"})])
    cluster.resync()
    # The API server accepts this quantity, and the agent does not.
    cluster.report(pod("enormous"), {"cpu": "1e999"}, "Failed", reason="OutOfcpu")
    cluster.resync()

    cluster.run(pod("pulling", cpus=[2], memory=memory(0)), PINNED, phase="Pending")
    mirrored = static_pod("mirrored")
    for each in (static_pod("without-a-mirror"), mirrored):
        cluster.node.run(each)
    cluster.put(mirror_pod_json(mirrored.name, "the-mirror", mirrored.uid))
    cluster.resync(lambda document: resources(document, 0)["cpu"] == (4, 2, 1))


@pytest.mark.parametrize(("setting", "is_warned"), [("fingerprint_finished_pods", False), ("pod_metadata", True)])
def test_the_watch_of_pods_can_be_declined_at_the_price_of_a_frozen_cache(cluster, setting, is_warned):
    cluster.report(pod("job"), PINNED, "Succeeded")
    cluster.publish(**{setting: False})
    document = wait_for(lambda: cluster.api.topologies.get(NODE))
    assert (accepts(document, cluster.pods.values()), accepts(document, [])) == (False, True)
    assert (cluster.api.requests_to("list"), "lacks finished pods" in cluster.agent.log()) == ([], is_warned)


def test_preemption_finds_the_zone_of_each_container(cluster):
    left, right = container("left", [2], memory=memory(0)), container("right", [4], memory=memory(1))
    pair = pod("pair", left, right)
    cluster.run(pair, PINNED, init=[container_json("init", PINNED, PINNED)])
    cluster.run(pod("device", gpus=[2]), {GPU: "1"})
    cluster.run(pod("fraction", memory=memory(1)), PINNED | {"cpu": "500m"})
    cluster.run(pod("licensed"), {LICENCE: "1"})
    cluster.publish()
    expected = {"pair/left": "node-0", "pair/right": "node-1", "device/main": "node-1", "fraction/main": "node-1"}
    assert cluster.placement() == expected

    # The scheduler expects these too, and would otherwise decode nothing.
    cluster.report(pod("rejected"), PINNED, "Failed", reason="TopologyAffinityError")
    cluster.run(pod("spanning", cpus=[3], memory=memory(0, 1)), PINNED)
    expected |= {"rejected/main": None, "spanning/main": None}
    assert cluster.placement() == expected

    cluster.node.delete(pair)
    cluster.report(pair, PINNED, "Succeeded")
    expected |= {"pair/left": None, "pair/right": None}
    cluster.resync(lambda document: decode_placement(document, cluster.pods.values()) == expected)
