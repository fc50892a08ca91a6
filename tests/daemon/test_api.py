"""Our own service, apart from what Watch promises."""

import pytest
from grpc import StatusCode
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.model.capacity import Allocatable
from podresources_agent.model.devices import Device
from podresources_agent.model.methods import GET_ALLOCATABLE
from podresources_agent.model.pods import Claim, ClaimDevice, Memory
from tests.support.kubelet import failing
from tests.support.pods import GPU, container, gpu, pod, uids
from tests.support.waiting import code_of, error_of, wait_for

HUGEPAGES = Memory("hugepages-2Mi", 1 << 24, (0, 1))
CLAIM = Claim("ml", "tpu", (ClaimDevice("tpu.example.com", "pool", "tpu-0", "share"),), ("example.com/tpu=0",))


def test_a_pod_is_served_whole_sorted_and_in_kubelets_container_order(node, start):
    main = container("main", [9, 2, 3], [1, 0], [Device("example.com/nic", "n", (-1,))], [HUGEPAGES], [CLAIM])
    init = container("init", cpus=[1, 2], gpus=[0])
    trainer = pod("trainer", container("sidecar"), main, unlisted=[init], namespace="ml")
    node.run(trainer)
    served = start().get(uid=trainer.uid)

    device = pb.ClaimDevice(driver="tpu.example.com", pool="pool", name="tpu-0", share_id="share", exclusive=False)
    assert (served.namespace, served.name) == ("ml", "trainer")
    assert [each.name for each in served.containers] == ["sidecar", "main"]
    main = served.containers[1]
    assert main.cpu_ids == [2, 3, 9]
    assert [(d.resource_name, d.id, d.numa_nodes) for d in main.devices] == [
        (GPU, "GPU-0", [0]),
        (GPU, "GPU-1", [0]),
        ("example.com/nic", "n", []),
    ]
    assert list(main.memory) == [pb.Memory(type="hugepages-2Mi", size_bytes=1 << 24, numa_nodes=[0, 1])]
    claim = pb.Claim(name="tpu", namespace="ml", devices=[device], cdi_devices=CLAIM.cdi_devices, scope=pb.Claim.CLAIM)
    assert list(main.claims) == [claim]
    assert [(c.name, c.cpu_ids, len(c.devices)) for c in served.unlisted_containers] == [("init", [1], 0)]


def test_a_claim_from_before_1_31_has_only_cdi_names(node, start):
    node.run(pod("a", claims=[Claim("default", "old", cdi_devices=("example.com/gpu=1",))]))
    claim = start().get("a").containers[0].claims[0]
    assert (list(claim.devices), claim.cdi_devices) == ([], ["example.com/gpu=1"])


def test_filters_select_the_same_pods_on_list_and_watch(node, start):
    for each in (
        pod("idle", namespace="web"),
        pod("pinned", cpus=[1], namespace="web"),
        pod("gpu", gpus=[0], namespace="ml"),
        pod("huge", memory=[HUGEPAGES], namespace="ml"),
        pod("dra", claims=[CLAIM], namespace="ml"),
    ):
        node.run(each)
    agent = start()
    for pod_filter, expected in [
        ({}, "dra gpu huge idle pinned"),
        ({"namespace": "web"}, "idle pinned"),
        ({"exclusive_only": True}, "dra gpu huge pinned"),
        ({"namespace": "web", "exclusive_only": True}, "pinned"),
        ({"resource_name": GPU}, "gpu"),
        ({"resource_name": "cpu"}, "pinned"),
        ({"resource_name": "hugepages-2Mi"}, "huge"),
        ({"resource_name": "tpu.example.com"}, "dra"),
        ({"resource_name": GPU, "namespace": "web"}, ""),
    ]:
        assert [each.name for each in agent.list(**pod_filter).pods] == expected.split()
        mirror = agent.watch(send_initial_events=True, **pod_filter)
        mirror.wait_for_version(1)
        assert [event.pod.name for event in mirror.events[:-1]] == expected.split()


def test_get(node, start):
    a = pod("a")
    node.run(a)
    agent = start()
    assert agent.get("a") == agent.get(uid=a.uid) == agent.list().pods[0]
    for request in ({"name": "b"}, {"uid": "other"}, {"name": "a", "namespace": "other"}, {"name": "é" * 20_000}):
        assert code_of(agent.get, **request) is StatusCode.NOT_FOUND
    for request in ({}, {"namespace": "default"}, {"name": "a", "namespace": ""}, {"name": "a", "uid": a.uid}):
        assert code_of(agent.get, **request) is StatusCode.INVALID_ARGUMENT


def test_a_malformed_request_is_refused_by_name(agent):
    error = error_of(agent.relay, "/podresources.agent.v1.PodResources/List", b"\xff")
    assert (error.code(), error.details()) == (StatusCode.INVALID_ARGUMENT, "the request is not a valid ListRequest")


def test_allocatable_resources(node, start):
    memory = (Memory("memory", 2 << 30, (1,)), Memory("memory", 2 << 30, (0,)))
    node.kubelet.allocatable = Allocatable((3, 1, 2), (gpu(2), gpu(0)), memory)
    reply = start().allocatable()
    assert (reply.cpu_ids, [device.id for device in reply.devices], reply.stale) == (
        [1, 2, 3],
        ["GPU-0", "GPU-2"],
        False,
    )
    assert [block.numa_nodes for block in reply.memory] == [[0], [1]]


def test_a_kubelet_without_allocatable_costs_only_that_answer(node, start):
    a = pod("a")
    node.run(a)
    node.kubelet.answers[GET_ALLOCATABLE] = failing(StatusCode.UNKNOWN, "GetAllocatableResources disabled")
    agent = start()
    assert agent.uids(consistent=True) == uids(a)
    error = error_of(agent.allocatable)
    assert (error.code(), error.details().endswith("disabled")) == (StatusCode.UNAVAILABLE, True)


def test_reflection_describes_every_service(agent):
    database = ProtoReflectionDescriptorDatabase(agent.channel)
    services = {"podresources.agent.v1.PodResources", "v1.PodResourcesLister", "v1alpha1.PodResourcesLister"}
    assert set(database.get_services()) >= {*services, "grpc.health.v1.Health"}
    for service in services:
        assert database.FindFileContainingSymbol(service).service[0].method[0].name == "List"


@pytest.mark.parametrize(("service", "while_stale"), [("", True), ("v1.PodResourcesLister", False)])
def test_health_follows_whether_calls_succeed(node, start, service, while_stale):
    node.kubelet.stop()
    agent = start(ready=False)

    def is_serving():
        reply = health_pb2_grpc.HealthStub(agent.channel).Check(health_pb2.HealthCheckRequest(service=service))
        return reply.status == reply.SERVING

    assert not is_serving()
    node.kubelet.start()
    wait_for(is_serving)
    node.kubelet.stop()
    agent.wait_until_stale()
    assert is_serving() == while_stale
