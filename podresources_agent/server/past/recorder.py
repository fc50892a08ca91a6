"""Hands each change of the node, and each rejection, to the history.

The history calls the encoders later and on another thread, so they get only values that never change.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain, groupby
from operator import itemgetter
from typing import Any, NamedTuple

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.messages.node import amounts_message, topology_message
from podresources_agent.messages.pods import dra_device_message, memory_message, pod_message, timestamp
from podresources_agent.model.api_pod import ApiPod
from podresources_agent.model.capacity import Allocatable, Availability, Held
from podresources_agent.model.classes import ClassResource
from podresources_agent.model.devices import NO_DEVICES, DeviceKey, Devices
from podresources_agent.model.dra import DraAvailability, DraKey, OfferedDevice
from podresources_agent.model.evidence import Checkpoints
from podresources_agent.model.node_state import NodeState
from podresources_agent.model.pods import Container, Pod, PodName
from podresources_agent.model.policies import Policies
from podresources_agent.model.topology import Topology
from podresources_agent.server.past import LAYOUT, OFFER, POD, REJECTION, USE
from podresources_agent.sources.apiserver.rejections import encodable
from podresources_agent.store.events import Action, Event, Tenure
from podresources_agent.store.store import Snapshot
from podresources_agent.sync.feed import Feed
from podresources_agent.sync.loop import SyncLoop

# A state weighs 1 for each 500 bytes that it keeps alive. The ID of a device is shared, so it takes little more
# than a pointer.
_DEVICES_PER_WEIGHT = 50


class _Layout(NamedTuple):
    topology: Topology
    policies: Policies

    def encode(self) -> bytes:
        gates = self.policies.feature_gates
        return pb.PastLayout(
            topology=topology_message(Snapshot(0, stale=False, node=NodeState(*self))),
            feature_gates=None if gates is None else pb.PolicyOptions(values=dict(gates)),
        ).SerializeToString()

    @property
    def weight(self) -> int:
        return 4 + len(self.topology.cores) // 2


class _Offer(NamedTuple):
    allocatable: Allocatable
    unallocatable: Devices
    withdrawn: Devices
    dra: Mapping[DraKey, OfferedDevice]

    def encode(self) -> bytes:
        allocatable = self.allocatable
        dra = (dra_device_message(key, *each[:2], state="FREE", taints=each.taints) for key, each in self.dra.items())
        return pb.PastOffer(
            allocatable=pb.GetAllocatableResourcesResponse(
                cpu_ids=allocatable.cpu_ids, memory=map(memory_message, allocatable.memory), dra_devices=dra
            ),
            devices=_groups(allocatable.devices),
            unallocatable_devices=_groups(self.unallocatable),
            withdrawn_devices=_groups(self.withdrawn),
            on_no_node=sorted(allocatable.on_no_node),
        ).SerializeToString()

    @property
    def weight(self) -> int:
        return 2 + len(self.dra) + len(self.allocatable.devices) // _DEVICES_PER_WEIGHT


class _Use(NamedTuple):
    # It has no free devices. They can be a million, and follow from the rest.
    available: Availability | None
    is_stale: bool
    classes: tuple[ClassResource, ...]
    dra: DraAvailability | None
    # These are sorted. A set would keep the room of all held devices, from which it was taken.
    unpublished: tuple[DeviceKey, ...]
    pending: frozenset[PodName]
    # It has nothing about single pods.
    checkpoints: Checkpoints
    has_admitted: bool
    metadata_problem: str

    def encode(self) -> bytes:
        files, by_resource = self.checkpoints, groupby(self.unpublished, itemgetter(0))
        use = pb.PastUse(
            unpublished_devices=(
                pb.PastOffer.Devices(resource_name=name, ids=map(itemgetter(1), keys)) for name, keys in by_resource
            ),
            pending_pods=sorted(map(str, self.pending)),
            memory_cells={node: pb.PastUse.Nodes(ids=cell) for node, cell in files.memory_cells.items()},
            device_resources=sorted(files.device_resources),
            has_cpus=files.has_cpus,
            has_memory=files.has_memory,
            has_devices=files.has_devices,
            has_admitted=self.has_admitted,
            metadata_problem=self.metadata_problem,
        )
        if self.available:
            dra = self.dra and replace(
                self.dra, devices={k: v for k, v in self.dra.devices.items() if k in self.dra.states}
            )
            node = NodeState(class_resources=self.classes, allocatable_is_stale=self.is_stale, dra=dra)
            use.amounts.CopyFrom(amounts_message(Snapshot(0, stale=False, node=node), Allocatable(), self.available))
            use.memory_groups.extend(pb.PastUse.Nodes(ids=nodes) for nodes in sorted(self.available.memory_groups))
        return use.SerializeToString()

    @property
    def weight(self) -> int:
        nodes = len(self.available.numa_nodes) if self.available else 0
        return 3 + 2 * nodes + len(self.unpublished) // 3 + (len(self.dra.states) if self.dra else 0) // 10


def record_past(feed: Feed, loop: SyncLoop) -> None:
    recorder = _Recorder(feed, loop)
    feed.on_commit.append(recorder.commit)
    loop.rejections.on_rejection = recorder.rejection


class _Recorder:
    def __init__(self, feed: Feed, loop: SyncLoop) -> None:
        self._feed = feed
        self._loop = loop
        self._inputs: object = None
        self._latest: dict[str, object] = {}
        # These are the devices of each container of the published pods that have any.
        self._devices: dict[PodName, list[Devices]] = {}
        self._device_count = 0

    def commit(self, before: Snapshot, events: list[Event]) -> None:
        for event in events:
            if event.pod:
                self._pod(event, event.pod, before)
        snapshot, tracking, files = self._feed.snapshot, self._loop.tracking, self._loop.checkpoints
        node, inputs = snapshot.node, (snapshot.version, tracking.held, tracking.pending, files)
        if inputs == self._inputs:
            return
        self._inputs = inputs
        self._remember(LAYOUT, _Layout(node.topology, node.policies))
        offered, dra = node.allocatable or Allocatable(), node.dra.devices if node.dra else {}
        self._remember(OFFER, _Offer(offered, node.unallocatable_devices, node.withdrawn_devices, dra))
        use = _Use(
            node.availability and replace(node.availability, free_devices=NO_DEVICES),
            node.allocatable_is_stale,
            node.class_resources,
            node.dra,
            self._unpublished(tracking.held),
            tracking.pending,
            replace(files, allocations={}, admitted={}, allocated=None, shared_cpu_ids=None, reserved_memory={}),
            bool(files.admitted),
            snapshot.metadata_problem,
        )
        self._remember(USE, use)

    def _remember(self, kind: str, state: _Layout | _Offer | _Use) -> None:
        if state != self._latest.get(kind):
            self._latest[kind] = state
            self._feed.remember(kind, "", state.encode, state.weight)

    def _unpublished(self, held: Held) -> tuple[DeviceKey, ...]:
        if len(held.items) - len(held.cpu_ids) == self._device_count:
            return ()
        published = chain.from_iterable(self._devices.values())
        rest: frozenset[Any] = held.items.difference(held.cpu_ids, *(devices.key_set for devices in published))
        return tuple(sorted(rest))

    def _pod(self, event: Event, pod: Pod, before: Snapshot) -> None:
        # Two containers of a pod can have the same device, so only the largest is sure to count each once.
        self._device_count -= max(map(len, self._devices.pop(pod.key, ())), default=0)
        if event.action is not Action.DELETED and (devices := [c.devices for c in pod.all_containers if c.devices]):
            self._devices[pod.key] = devices
            self._device_count += max(map(len, devices))
        if event.action is Action.DELETED:
            self._feed.remember(POD, str(pod.key), None)
        elif event.action is Action.ADDED or _lasting(pod) != _lasting(before.pods[pod.key]):
            weight = 2 + sum([3 + len(each.devices) // 3 for each in pod.all_containers])
            self._feed.remember(POD, str(pod.key), partial(_encode_pod, _lasting(pod), event.tenure), weight)

    def rejection(self, pod: ApiPod, was_admitted: bool) -> None:
        assert pod.rejection
        encode = partial(_encode_rejection, replace(pod, containers=(), labels=()), was_admitted)
        self._feed.note(REJECTION, encodable(f"{pod.namespace}/{pod.name}"), encode, 3 + len(pod.rejection.spec) // 500)


def _lasting(pod: Pod) -> Pod:
    """Leaves out what changes whenever a container starts or is resized. A state for each would shorten the history."""

    def of(containers: Iterable[Container]) -> tuple[Container, ...]:
        # The copy of the devices is without the set of their keys, which takes more room than they do.
        blank = partial(replace, enforced=None, drift=None, desired=None, allocated=None)
        return tuple([blank(each, devices=Devices(each.devices.groups)) for each in containers])

    listed, unlisted = of(pod.containers), of(pod.unlisted_containers)
    return replace(pod, containers=listed, unlisted_containers=unlisted, desired=None, allocated=None, resize=None)


def _encode_pod(pod: Pod, tenure: Tenure | None) -> bytes:
    return pod_message(pod, 0, tenure).SerializeToString()


def _encode_rejection(pod: ApiPod, was_admitted: bool) -> bytes:
    from google.protobuf import json_format  # A daemon that sees no rejection does not carry it.

    assert pod.rejection
    reason, text, time, spec = pod.rejection
    message = pb.Rejection(
        namespace=encodable(pod.namespace),
        name=encodable(pod.name),
        uid=encodable(pod.uid),
        reason=reason,
        message=text,
        time=timestamp(time),
        was_admitted=was_admitted,
    )
    try:
        json_format.Parse(spec, message.spec)
    except json_format.ParseError:
        message.ClearField("spec")
    return message.SerializeToString()


def _groups(devices: Devices) -> list[pb.PastOffer.Devices]:
    return [pb.PastOffer.Devices(**group._asdict()) for group in devices.groups]
