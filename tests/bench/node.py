"""Simulated nodes: pods of two containers each, with their cgroups and checkpoints, on 256 CPUs."""

import random
import uuid

from podresources_agent.model.devices import Device, Devices
from podresources_agent.model.pods import Container, Memory, Pod
from podresources_agent.model.resources import Resources
from podresources_agent.simulator.sysfs import two_socket_machine
from tests.support.apiserver import container_json
from tests.support.hardware import reply
from tests.support.node import ScriptedNode
from tests.support.pods_api import admitted, encode_pod

GPU = "example.com/gpu"
GPU_COUNT = 64
MIB = 1 << 20


def gpu(number, numa_nodes=2):
    return Device(GPU, f"GPU-{uuid.UUID(int=random.Random(number).getrandbits(128))}", (number % numa_nodes,))


def make_pod(number, cpus=(), devices=()):
    """A pod with CPUs is Guaranteed. The others are Burstable, and their quantities vary as on a real node."""
    if cpus:
        memory = (Memory("memory", 256 * MIB, (cpus[0] // 128,)),)
        main, sidecar = None, Resources(100, 100, 64 * MIB, 64 * MIB)
    else:
        millis, size, memory = 50 * (1 + number % 17), 64 * MIB * (1 + number % 23), ()
        main, sidecar = Resources(millis, 2 * millis, size, 2 * size), Resources(10, 100, 32 * MIB, 64 * MIB)
    containers = (
        Container("main", tuple(cpus), Devices.of(devices), memory, allocated=main),
        Container("sidecar", allocated=sidecar),
    )
    return Pod(f"team-{number % 10}", f"workload-{number}-5d8f7c9b6d-x7k2p", containers, uid=str(uuid.uuid4()))


def usual_pods(count, pinned=50):
    """The first pods have four CPUs, memory and a GPU each."""
    first = [make_pod(n, range(2 + 4 * n, 6 + 4 * n), [gpu(n)]) for n in range(pinned)]
    return [*first, *map(make_pod, range(pinned, count))]


def next_pod(devices=None):
    """A pinned pod that fits beside the usual ones."""
    return make_pod(random.randrange(10_000, 10**9), (250, 251), devices or [gpu(GPU_COUNT - 1)])


def pod_object(pod):
    """The pod as kubelet's Pods API sends it. It has 8 kB, of which the agent needs little, like a real one."""
    containers = [
        container_json(each.name, {"cpu": "1", "memory": "1Gi"}, {"memory": "1Gi"}) for each in pod.containers
    ]
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": pod.name[:-6], "uid": pod.uid, "controller": True}
    labels = {"app": pod.name, "pod-template-hash": "5d8f7c9b6d"}
    return encode_pod(admitted(pod, *containers, labels=labels, ownerReferences=[owner], managedFields="x" * 6500))


def plugin_replies(pods):
    """As from NVIDIA's plugin, each reply names the GPUs in a variable, by their device nodes and by CDI."""
    found = {}
    for pod, group in ((each, group) for each in pods for group in each.containers[0].devices.groups):
        gpus = sorted({each[:40] for each in group.ids})
        nodes = [f"/dev/nvidia{name}" for name in ("ctl", "-uvm", "-uvm-tools", "-modeset", int(gpus[0][4:6], 16))]
        found[pod.uid, group.resource_name] = reply(
            {"NVIDIA_VISIBLE_DEVICES": ",".join(gpus)}, nodes, cdi=[f"nvidia.com/gpu={each}" for each in gpus]
        )
    return found


def build(root, pods, devices=None, machine=None):
    """Nothing listens on kubelet's socket yet."""
    node = ScriptedNode(root)
    machine = machine or two_socket_machine(cores_per_socket=64, memory_bytes=512 << 30)
    node.install(machine, devices or [gpu(n, len(machine.numa_nodes)) for n in range(GPU_COUNT)])
    node.kubelet.pods = tuple(pods)
    node.replies = plugin_replies(pods)
    node.checkpoint(*pods)
    for pod in pods:
        make_directories(node, pod)
        node.cgroups.start_containers(pod)
        node.cgroups.container_path(pod, "the sandbox").mkdir()
        node.enforce(pod)
    return node


def make_directories(node, pod):
    node.cgroups.create(pod)
    (node.kubelet_root / "pods" / pod.uid).mkdir(parents=True)
    node.make_log_directory(pod)
