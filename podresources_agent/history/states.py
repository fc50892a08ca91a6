"""Records how the node looked after each commit.

The event loop only takes a frame, which refers to values that never change. The keeper's thread later compares each
frame with the one before, and stores the parts that differ. A part is a fragment of a protobuf message, and joining
the fragments of one kind gives the whole message.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from google.protobuf.message import Message

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.messages.node import amounts_message, offer_message, physical_device_messages, topology_message
from podresources_agent.messages.pods import memory_message, pod_message
from podresources_agent.messages.rejections import rejection_message
from podresources_agent.model.api_pod import ApiPod
from podresources_agent.model.capacity import Allocatable, Availability, Held
from podresources_agent.model.classes import ClassResource
from podresources_agent.model.devices import NO_DEVICES, DeviceGroup, Devices
from podresources_agent.model.dra import DeviceState, DraAvailability, DraKey, OfferedDevice
from podresources_agent.model.evidence import Checkpoints, changed_keys
from podresources_agent.model.facts import Tracking
from podresources_agent.model.hardware import PhysicalDevice
from podresources_agent.model.node_state import HardwareUse, NodeState
from podresources_agent.model.pods import Container, Pod, PodName
from podresources_agent.model.policies import Policies
from podresources_agent.model.topology import Topology
from podresources_agent.store.events import Action, Event, Tenure
from podresources_agent.store.store import Snapshot

# These are the kinds of state. They are stored, so they must never be renamed.
POD, LAYOUT, OFFER, USE = "pod", "topology", "allocatable", "use"

_Parts = Iterator[tuple[str, Message]]
_Reply = pb.GetAllocatableResourcesResponse
# A long list of IDs is stored in this many parts, so that a change of one device rewrites only one of them.
_CHUNKS = 256


class _Layout(NamedTuple):
    topology: Topology
    policies: Policies

    def parts(self) -> _Parts:
        topology, gates = topology_message(Snapshot(0, stale=False, node=NodeState(*self))), self.policies.feature_gates
        options = None if gates is None else pb.PolicyOptions(values=dict(gates))
        yield "", pb.PastLayout(topology=topology, feature_gates=options)


class _Offer(NamedTuple):
    allocatable: Allocatable
    unallocatable: Devices
    withdrawn: Devices
    physical: tuple[PhysicalDevice, ...]

    def parts(self) -> _Parts:
        offered = self.allocatable
        amounts = _Reply(cpu_ids=offered.cpu_ids, memory=map(memory_message, offered.memory))
        yield "", pb.PastOffer(allocatable=amounts, on_no_node=sorted(offered.on_no_node))
        for each in physical_device_messages(self.physical):
            yield f"physical/{each.id}", pb.PastOffer(allocatable=_Reply(physical_devices=[each]))
        yield from _chunks(pb.PastOffer, "devices", offered.devices)
        yield from _chunks(pb.PastOffer, "unallocatable_devices", self.unallocatable)
        yield from _chunks(pb.PastOffer, "withdrawn_devices", self.withdrawn)


class _Use(NamedTuple):
    # The free devices are left out. They can be a million, and follow from the rest.
    available: Availability | None
    is_stale: bool
    classes: tuple[ClassResource, ...]
    # It has only the amounts, and no single devices.
    dra: DraAvailability | None
    unpublished: Devices
    pending: frozenset[PodName]
    # It has nothing about single pods.
    checkpoints: Checkpoints
    has_admitted: bool
    metadata_problem: str
    hardware: HardwareUse

    def parts(self) -> _Parts:
        files = self.checkpoints
        use = pb.PastUse(
            memory_cells={node: pb.PastUse.Nodes(ids=cell) for node, cell in files.memory_cells.items()},
            device_resources=sorted(files.device_resources),
            has_cpus=files.has_cpus,
            has_memory=files.has_memory,
            has_devices=files.has_devices,
            has_admitted=self.has_admitted,
            metadata_problem=self.metadata_problem,
        )
        yield "", use
        yield from _chunks(pb.PastUse, "unpublished_devices", self.unpublished)
        yield from ((f"pending/{name}", pb.PastUse(pending_pods=[str(name)])) for name in self.pending)
        if self.available:
            node = NodeState(class_resources=self.classes, allocatable_is_stale=self.is_stale, dra=self.dra)
            snapshot = Snapshot(0, stale=False, node=replace(node, use=self.hardware))
            amounts = amounts_message(snapshot, Allocatable(), self.available)
            yield from ((f"numa/{n.id:04}", pb.PastUse(amounts=_Reply(numa_nodes=[n]))) for n in amounts.numa_nodes)
            # These are apart, so that they are not stored again with each pod that comes or goes.
            for name in ("physical_devices", "lingering", "occupied_devices"):
                if values := getattr(amounts, name):
                    yield name, pb.PastUse(amounts=_Reply(**{name: values}))
                amounts.ClearField(name)
            amounts.ClearField("numa_nodes")
            amounts.ClearField("memory_groups")  # They follow from PastUse's own, and its cells.
            groups = (pb.PastUse.Nodes(ids=nodes) for nodes in sorted(self.available.memory_groups))
            yield "total", pb.PastUse(amounts=amounts, memory_groups=groups)


class Frame(NamedTuple):
    """The node from `time` on. With the defaults, nothing is known of it."""

    time: float
    pods: Mapping[PodName, Pod] = {}
    tenures: Mapping[PodName, Tenure] = {}
    layout: _Layout | None = None
    offer: _Offer | None = None
    use: _Use | None = None
    dra_devices: Mapping[DraKey, OfferedDevice] = {}
    dra_states: Mapping[DraKey, DeviceState] = {}
    # This is roughly the bytes of memory that this frame alone keeps alive.
    weight: int = 0


class Framer:
    def __init__(self) -> None:
        self._inputs: object = None
        self._latest = Frame(0)
        # These are the devices of each container of the published pods that have any.
        self._devices: dict[PodName, list[Devices]] = {}
        self._device_count = 0

    def frame(
        self, now: float, snapshot: Snapshot, events: list[Event], tracking: Tracking, files: Checkpoints
    ) -> Frame | None:
        """Return None if the commit has changed nothing."""
        if (inputs := (snapshot.version, tracking.held, tracking.pending, files)) == self._inputs:
            return None
        self._inputs, node, dra = inputs, snapshot.node, snapshot.node.dra
        new_devices = sum([self._count(event.action, event.pod) for event in events if event.pod])
        missing = node.unallocatable_devices, node.withdrawn_devices
        offer = _Offer(node.allocatable or Allocatable(), *missing, node.physical_devices)
        use = _Use(
            node.availability and replace(node.availability, free_devices=NO_DEVICES),
            node.allocatable_is_stale,
            node.class_resources,
            dra and replace(dra, devices={}, states={}),
            self._unpublished(tracking.held),
            tracking.pending,
            replace(files, allocations={}, admitted={}, allocated=None, shared_cpu_ids=None, reserved_memory={}),
            bool(files.admitted),
            snapshot.metadata_problem,
            node.use,
        )
        dra_devices, dra_states = (dra.devices, dra.states) if dra and node.availability else ({}, {})
        new_devices += len(offer.allocatable.devices) * (offer != self._latest.offer) + len(use.unpublished)
        new_devices += len(dra_devices) * (dra_devices is not self._latest.dra_devices)
        weight = 4000 + 2000 * len(events) + 80 * len(snapshot.pods) + 40 * len(dra_states) + 200 * new_devices
        parts = _Layout(node.topology, node.policies), offer, use, dra_devices, dra_states
        self._latest = Frame(now, snapshot.pods, snapshot.tenures, *parts, weight)
        return self._latest

    def _count(self, action: Action, pod: Pod) -> int:
        # Two containers of a pod can have the same device, so only the largest is sure to count each once.
        self._device_count -= max(map(len, self._devices.pop(pod.key, ())), default=0)
        if action is Action.DELETED or not (devices := [c.devices for c in pod.all_containers if c.devices]):
            return 0
        self._devices[pod.key] = devices
        self._device_count += (count := max(map(len, devices)))
        return count if action is Action.ADDED else 0

    def _unpublished(self, held: Held) -> Devices:
        if len(held.items) - len(held.cpu_ids) == self._device_count:
            return NO_DEVICES
        published = chain.from_iterable(self._devices.values())
        rest: frozenset[Any] = held.items.difference(held.cpu_ids, *(devices.key_set for devices in published))
        ids = defaultdict(list)
        for resource_name, device_id in rest:
            ids[resource_name].append(device_id)
        return Devices.of_groups(DeviceGroup(name, tuple(each)) for name, each in ids.items())


def changed_parts(before: Frame, after: Frame) -> Iterator[tuple[str, str, bytes | None]]:
    """Yield the kind, the key and the new data of each part that differs. A part that is gone has no data."""
    for name in changed_keys(before.pods, after.pods):
        old, new = (_lasting(frame.pods[name]) if name in frame.pods else None for frame in (before, after))
        if old != new:
            yield POD, str(name), pod_message(new, 0, after.tenures[name]).SerializeToString() if new else None
    for key in changed_keys(before.dra_devices, after.dra_devices):
        offer = None
        if each := after.dra_devices.get(key):
            offer = pb.PastOffer(allocatable=_Reply(dra_devices=[offer_message(key, each, DeviceState.FREE)]))
        yield OFFER, f"dra/{key.driver}/{key.id}", offer and offer.SerializeToString()
    for key in changed_keys(before.dra_states, after.dra_states):
        use = None
        if state := after.dra_states.get(key):
            device = pb.ClaimDevice(**key._asdict(), state=pb.ClaimDevice.State.Value(state.name))
            use = pb.PastUse(amounts=_Reply(dra_devices=[device]))
        yield USE, f"dra/{key.driver}/{key.id}", use and use.SerializeToString()
    wholes = (LAYOUT, before.layout, after.layout), (OFFER, before.offer, after.offer), (USE, before.use, after.use)
    for kind, was, is_now in wholes:
        if was != is_now:
            old_parts, new_parts = (_encoded(whole.parts()) if whole else {} for whole in (was, is_now))
            yield from ((kind, part, new_parts.get(part)) for part in changed_keys(old_parts, new_parts))


def _encoded(parts: _Parts) -> dict[str, bytes]:
    return {key: message.SerializeToString(deterministic=True) for key, message in parts}


def _chunks(message: type[Message], field: str, devices: Devices) -> _Parts:
    for group in devices.groups:
        chunks, count = defaultdict(list), _CHUNKS if len(group.ids) > _CHUNKS else 1
        kind = {name: value for name, value in group._asdict().items() if name not in ("ids", "backing")}
        for each in group.ids:
            chunks[hash(each) % count].append(each)
        for number, ids in chunks.items():
            key = "/".join(map(str, (field, *kind.values(), number)))
            yield key, message(**{field: [pb.PastOffer.Devices(**kind, ids=ids)]})


def _lasting(pod: Pod) -> Pod:
    """Leaves out what changes whenever a container starts or is resized. A state for each would shorten the history."""

    def of(containers: Iterable[Container]) -> tuple[Container, ...]:
        strip = partial(replace, enforced=None, drift=None, desired=None, allocated=None, cgroup=None)
        return tuple(map(strip, containers))

    listed, unlisted = of(pod.containers), of(pod.unlisted_containers)
    return replace(
        pod, containers=listed, unlisted_containers=unlisted, desired=None, allocated=None, resize=None, cgroups=()
    )


def rejection_note(pod: ApiPod) -> pb.Rejection:
    from google.protobuf import json_format  # A daemon that sees no rejection does not carry it.

    assert pod.rejection
    message = rejection_message(pod.namespace, pod.name, pod.uid, pod.rejection, pod.owner)
    try:
        json_format.Parse(pod.rejection.spec, message.spec)
    except json_format.ParseError:
        message.ClearField("spec")
    return message
