"""Kubelet's replies, from bytes to the core's values."""

from collections.abc import Hashable, Iterable
from operator import attrgetter
from typing import TypeVar

from google.protobuf.message import DecodeError, Message
from grpc import StatusCode

from podresources_agent.api import kubelet_v1_pb2 as v1
from podresources_agent.core.cpulist import MAX_ID
from podresources_agent.core.model import (
    Allocatable,
    Claim,
    ClaimDevice,
    Container,
    Device,
    DeviceKey,
    Memory,
    Pod,
    merge_devices,
)
from podresources_agent.kubelet.client import KubeletError

M = TypeVar("M", bound=Message)


class ListParser:
    """Remembers the last reply's pods by their bytes, so that only the pods that changed cost any work."""

    def __init__(self) -> None:
        self._pods: dict[Hashable, Pod] = {}

    def parse(self, data: bytes) -> tuple[Pod, ...]:
        """The pods, sorted by name. An entry that is repeated exactly counts once."""
        known: dict[Hashable, Pod] = {}
        pods = {}
        for message in _decode(v1.ListPodResourcesResponse, data).pod_resources:
            encoded = message.SerializeToString()
            if (pod := self._pods.get(encoded)) is None or pod.items:
                unshuffled = _unshuffled(message)
                pod = known[unshuffled] = pod or self._pods.get(unshuffled) or _pod(message)
            known[encoded] = pods[encoded] = pod
        self._pods = known
        return tuple(sorted(pods.values(), key=attrgetter("key")))


def _unshuffled(pod: v1.PodResources) -> Hashable:
    """The same for each order in which kubelet may send a pod's parts, and far cheaper than the pod's value."""

    def bag(messages: Iterable[Message]) -> frozenset[bytes]:
        return frozenset([message.SerializeToString() for message in messages])

    containers = [
        (c.name, frozenset(c.cpu_ids), bag(c.devices), bag(c.memory), bag(c.dynamic_resources)) for c in pod.containers
    ]
    return pod.namespace, pod.name, frozenset(pod.cpu_ids), bag(pod.memory), tuple(containers)


def parse_allocatable(data: bytes) -> Allocatable:
    message = _decode(v1.AllocatableResourcesResponse, data)
    on_no_node = frozenset(e.resource_name for e in message.devices if e.topology.nodes and not _nodes(e.topology))
    return Allocatable(_ids(message.cpu_ids), _devices(message.devices), _memory(message.memory), on_no_node)


def _decode(kind: type[M], data: bytes) -> M:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise KubeletError(StatusCode.INTERNAL, f"the reply is not a valid {kind.DESCRIPTOR.name}") from None


def _pod(pod: v1.PodResources) -> Pod:
    containers = tuple(
        Container(c.name, _ids(c.cpu_ids), _devices(c.devices), _memory(c.memory), _claims(c.dynamic_resources))
        for c in pod.containers
    )
    return Pod(pod.namespace, pod.name, containers, _ids(pod.cpu_ids), _memory(pod.memory))


def _ids(numbers: Iterable[int]) -> tuple[int, ...]:
    """A negative NUMA node is how plugins say that they do not know."""
    ids = tuple(sorted({number for number in numbers if number >= 0}))
    if ids and ids[-1] > MAX_ID:
        raise KubeletError(StatusCode.INTERNAL, f"the reply has ID {ids[-1]}, above the highest supported, {MAX_ID}")
    return ids


def _nodes(topology: v1.TopologyInfo) -> tuple[int, ...]:
    # Plugins can send any number, and one that is no node must not cost the whole reply.
    return _ids(node.ID for node in topology.nodes if node.ID <= MAX_ID)


def _devices(entries: Iterable[v1.ContainerDevices]) -> tuple[Device, ...]:
    return merge_devices(
        (DeviceKey(entry.resource_name, device_id), _nodes(entry.topology))
        for entry in entries
        for device_id in entry.device_ids
    )


def _memory(entries: Iterable[v1.ContainerMemory]) -> tuple[Memory, ...]:
    return tuple(sorted(Memory(entry.memory_type, entry.size, _nodes(entry.topology)) for entry in entries))


def _claims(entries: Iterable[v1.DynamicResource]) -> tuple[Claim, ...]:
    """Sets, because some kubelets repeat a claim's devices more often on every read."""
    claims: dict[tuple[str, str], tuple[set[tuple[str, str, str, str]], set[str]]] = {}
    for entry in entries:
        devices, cdi_names = claims.setdefault((entry.claim_namespace, entry.claim_name), (set(), set()))
        for resource in entry.claim_resources:
            if resource.device_name:
                devices.add((resource.driver_name, resource.pool_name, resource.device_name, resource.share_id))
            cdi_names.update(device.name for device in resource.cdi_devices)
    return tuple(
        Claim(*key, tuple(ClaimDevice(*device) for device in sorted(devices)), tuple(sorted(cdi_names)))
        for key, (devices, cdi_names) in sorted(claims.items())
    )
