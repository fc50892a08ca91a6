"""Kubelet's replies, from bytes to values.

Kubelet shuffles the pods, CPUs and devices of every reply. To tell whether one has changed without decoding it, its
nested messages are read as plain bytes, which is all that they are on the wire, and summed up in any order.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from operator import not_
from typing import Any, TypeVar

from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessages
from grpc import StatusCode

from podresources_agent.api import kubelet_v1_pb2 as v1
from podresources_agent.model.capacity import Allocatable
from podresources_agent.model.cpulist import MAX_ID
from podresources_agent.model.devices import NO_DEVICES, DeviceGroup, Devices
from podresources_agent.model.pods import Assignment, Claim, ClaimDevice, ListedPod, Memory, PodName
from podresources_agent.sources.kubelet.client import KubeletError

M = TypeVar("M", bound=Message)

# The largest nodes that people report have 650,000.
MAX_DEVICES = 1_000_000
# This bounds the encodings that are remembered for one pod. Most pods have few orders, which are soon all known.
_ENCODING_BYTES = 8 << 10


def _shallow_messages() -> dict[str, Any]:
    file = FileDescriptorProto.FromString(v1.DESCRIPTOR.serialized_pb)
    for each in (each for message in file.message_type for each in message.field):
        if each.name in ("pod_resources", "devices", "memory", "dynamic_resources", "topology"):
            each.type = each.TYPE_BYTES
            each.ClearField("type_name")
    return {name.removeprefix("v1."): kind for name, kind in GetMessages([file], DescriptorPool()).items()}


_SHALLOW = _shallow_messages()


@dataclass(slots=True, eq=False)
class _Entry:
    pod: ListedPod
    summary: Hashable
    encodings: list[bytes] = field(default_factory=list)


class ListParser:
    def __init__(self) -> None:
        self._entries: set[_Entry] = set()
        self._by_encoding: dict[bytes, _Entry] = {}
        self._by_summary: dict[Hashable, _Entry] = {}
        self._by_name: dict[PodName, set[_Entry]] = {}

    def parse(self, data: bytes) -> dict[PodName, tuple[ListedPod, ...]]:
        """The entries of each name that differs from the last good reply. An entry that is repeated counts once."""
        encodings: list[bytes] = _decode(_SHALLOW["ListPodResourcesResponse"], data).pod_resources[:]
        known = list(map(self._by_encoding.get, encodings))
        entries = {*filter(None, known), *self._learn(list(compress(encodings, map(not_, known))))}
        changed, self._entries = entries ^ self._entries, entries
        for entry in changed:
            self._by_name.setdefault(entry.pod.key, set()).symmetric_difference_update([entry])
            if entry not in entries:
                del self._by_summary[entry.summary]
                for encoding in entry.encodings:
                    del self._by_encoding[encoding]
        changes = {each.pod.key: tuple([e.pod for e in self._by_name[each.pod.key]]) for each in changed}
        for name in [name for name, pods in changes.items() if not pods]:
            del self._by_name[name]
        return changes

    def _learn(self, encodings: list[bytes]) -> Iterable[_Entry]:
        """Nothing is remembered unless all of them are valid."""
        found: dict[bytes, _Entry] = {}
        fresh: dict[Hashable, _Entry] = {}
        devices = 0
        for encoding in encodings:
            pod = _decode(_SHALLOW["PodResources"], encoding)
            # Pods with many devices always come this way, because their encodings are too long to remember.
            devices += sum([len(container.devices) for container in pod.containers[:]])
            _check_count(devices)
            summary = _summary(pod)
            if (entry := self._by_summary.get(summary) or fresh.get(summary)) is None:
                entry = fresh[summary] = _Entry(_pod(pod), summary)
            found[encoding] = entry
        self._by_summary.update(fresh)
        for encoding, entry in found.items():
            if len(encoding) * (len(entry.encodings) + 1) <= _ENCODING_BYTES:
                entry.encodings.append(encoding)
                self._by_encoding[encoding] = entry
        return found.values()


class AllocatableParser:
    def __init__(self) -> None:
        self._summary: Hashable = None
        self._value = Allocatable()

    def parse(self, data: bytes) -> Allocatable:
        """Returns the same object for as long as the contents stay the same."""
        reply = _decode(_SHALLOW["AllocatableResourcesResponse"], data)
        _check_count(len(reply.devices))
        if (summary := _summary(reply)) != self._summary:
            groups = _device_groups(reply.devices)
            on_no_node = frozenset(name for name, topology in groups if topology and not _nodes(topology))
            self._value = Allocatable(_ids(reply.cpu_ids), _devices(groups), _memory(reply.memory), on_no_node)
            self._summary = summary
        return self._value


def _summary(message: Any) -> tuple[Hashable, ...]:
    """This is the same for every order of the message's CPUs, devices, memory and claims."""
    return tuple([(field.number, _SUMMARIZE.get(field.name, _sum)(value)) for field, value in message.ListFields()])


def _sum(entries: Sequence[bytes]) -> int:
    """Python's hash of bytes is SipHash, so different entries have the same sum by a chance of one in 2^64."""
    if len(entries) <= 1024:
        return sum(map(hash, entries[:]))
    # A slice takes a fraction of the time of iterating, and a short one takes little memory.
    return sum([_sum(entries[at : at + 1024]) for at in range(0, len(entries), 1024)])


_SUMMARIZE: dict[str, Callable[[Any], Hashable]] = {
    "name": str,
    "namespace": str,
    "cpu_ids": lambda ids: frozenset(ids[:]),
    "containers": lambda containers: tuple(map(_summary, containers[:])),
}


def _check_count(devices: int) -> None:
    if devices > MAX_DEVICES:
        raise KubeletError(StatusCode.INTERNAL, f"the reply has more than {MAX_DEVICES:,} devices, which is the limit")


def _decode(kind: type[M], data: bytes) -> M:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise KubeletError(StatusCode.INTERNAL, f"the reply is not a valid {kind.DESCRIPTOR.name}") from None


def _pod(pod: Any) -> ListedPod:
    containers = [
        Assignment(
            c.name,
            _ids(c.cpu_ids),
            _devices(_device_groups(c.devices)),
            _memory(c.memory),
            _claims(c.dynamic_resources),
        )
        for c in pod.containers
    ]
    return ListedPod(pod.namespace, pod.name, tuple(containers), _ids(pod.cpu_ids), _memory(pod.memory))


def _ids(numbers: Iterable[int]) -> tuple[int, ...]:
    """A negative NUMA node is how plugins say that they do not know."""
    ids = tuple(sorted({number for number in numbers if number >= 0}))
    if ids and ids[-1] > MAX_ID:
        raise KubeletError(
            StatusCode.INTERNAL, f"the reply has the CPU ID {ids[-1]}, and the highest supported is {MAX_ID}"
        )
    return ids


def _nodes(topology: bytes) -> tuple[int, ...]:
    # Plugins can send any number, and one that is no node must not cost the whole reply.
    return _ids(node.ID for node in _decode(v1.TopologyInfo, topology).nodes if node.ID <= MAX_ID)


def _device_groups(entries: Iterable[bytes]) -> dict[tuple[str, bytes], list[str]]:
    """The IDs, by resource name and encoded topology."""
    groups: dict[tuple[str, bytes], list[str]] = {}
    for encoding in entries:
        entry = _decode(_SHALLOW["ContainerDevices"], encoding)
        groups.setdefault((entry.resource_name, entry.topology), []).extend(entry.device_ids[:])
    return groups


def _devices(groups: dict[tuple[str, bytes], list[str]]) -> Devices:
    entries = [DeviceGroup(name, tuple(ids), _nodes(topology)) for (name, topology), ids in groups.items()]
    _check_count(sum(map(len, groups.values())))
    return Devices.merged(entries) if entries else NO_DEVICES


def _memory(encodings: Iterable[bytes]) -> tuple[Memory, ...]:
    entries = (_decode(_SHALLOW["ContainerMemory"], encoding) for encoding in encodings)
    return tuple(sorted(Memory(entry.memory_type, entry.size, _nodes(entry.topology)) for entry in entries))


def _claims(encodings: Iterable[bytes]) -> tuple[Claim, ...]:
    """These are sets, because some kubelets repeat a claim's devices more often on every read."""
    claims: dict[tuple[str, str], tuple[set[tuple[str, str, str, str]], set[str]]] = {}
    for entry in (_decode(v1.DynamicResource, encoding) for encoding in encodings):
        devices, cdi_names = claims.setdefault((entry.claim_namespace, entry.claim_name), (set(), set()))
        for resource in entry.claim_resources:
            if resource.device_name:
                devices.add((resource.driver_name, resource.pool_name, resource.device_name, resource.share_id))
            cdi_names.update(device.name for device in resource.cdi_devices)
    return tuple(
        Claim(*key, tuple(ClaimDevice(*device) for device in sorted(devices)), tuple(sorted(cdi_names)))
        for key, (devices, cdi_names) in sorted(claims.items())
    )
