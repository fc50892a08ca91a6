"""Short ways to write pods."""

import uuid

from podresources_agent.model.devices import Device, DeviceGroup, Devices
from podresources_agent.model.pods import Assignment, Container, ListedPod, Pod

GPU, GPU_MEMORY = "example.com/gpu", "example.com/gpu-memory"


def gpu(number, *nodes):
    return Device(GPU, f"GPU-{number}", nodes or (number // 2,))


def container(name="main", cpus=(), gpus=(), devices=(), memory=(), claims=()):
    return Container(name, tuple(cpus), Devices.of((*map(gpu, gpus), *devices)), tuple(memory), tuple(claims))


def pod(name, *containers, namespace="default", uid=None, unlisted=(), **holds):
    """`holds` describes the only container, unless containers are given."""
    uid = uid or str(uuid.uuid4())
    return Pod(namespace, name, containers or (container(**holds),), uid=uid, unlisted_containers=tuple(unlisted))


def many_ids(count):
    """As from a plugin that offers a GPU's memory in small units."""
    return Devices((DeviceGroup(GPU_MEMORY, tuple(sorted(f"GPU-a::{number}" for number in range(count)))),))


def large_pod(name, uid=None):
    return pod(name, Container("main", devices=many_ids(16_000)), uid=uid)


def static_pod(name, **holds):
    return pod(f"{name}-node-a", uid=uuid.uuid4().hex, **holds)


def as_listed(pod):
    containers = tuple(Assignment(c.name, c.cpu_ids, c.devices, c.memory, c.claims) for c in pod.containers)
    return ListedPod(pod.namespace, pod.name, containers, pod.cpu_ids, pod.memory)


def uids(*pods):
    return {str(pod.key): pod.uid for pod in pods}
