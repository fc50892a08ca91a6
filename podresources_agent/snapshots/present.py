"""Puts a saved node's present back into the model, as far as `fit` and `who` depend on it."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from google.protobuf.message import Message

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.history.enums import member
from podresources_agent.history.moments import Moment
from podresources_agent.messages.pods import device_messages, memory_message
from podresources_agent.model.api_pod import Owner, Resize
from podresources_agent.model.devices import Device, Devices
from podresources_agent.model.dra import (
    UNKNOWN_HEALTH,
    DeviceState,
    DraAvailability,
    DraKey,
    Inventory,
    OfferedDevice,
)
from podresources_agent.model.evidence import Checkpoints
from podresources_agent.model.pods import Allocation, Assignment, Container, Memory, Pod, Rival, RivalRoute
from podresources_agent.model.policies import LIMIT_NAMES
from podresources_agent.model.resources import Resources
from podresources_agent.snapshots.hardware import traits_of
from podresources_agent.store.store import Snapshot


def encode_allocations(allocations: Mapping[str, Allocation]) -> bytes:
    """Only kubelet's checkpoints tell what init containers hold. The replies of device plugins are left out."""
    # Messages merge when their bytes are joined, and a device takes far less memory as bytes.
    pods = (pb.Pod(uid=uid, containers=map(_given, each.containers)) for uid, each in allocations.items())
    return b"".join(pb.ListResponse(pods=[pod]).SerializeToString() for pod in pods)


def _given(each: Assignment) -> pb.Container:
    devices, memory = device_messages(each.devices), map(memory_message, each.memory)
    return pb.Container(name=each.name, cpu_ids=each.cpu_ids, devices=devices, memory=memory)


def model_of(
    moment: Moment,
    listed: pb.ListResponse,
    offered: pb.GetAllocatableResourcesResponse,
    allocations: pb.ListResponse,
    limits: Mapping[str, Any],
) -> tuple[Snapshot, Checkpoints]:
    policies = replace(moment.node.policies, **{name: limits[name] for name in LIMIT_NAMES if name in limits})
    node = replace(moment.node, policies=policies, dra=_dra(offered))
    pods = {pod.key: pod for pod in map(_pod, listed.pods)}
    recorded = {pod.uid: Allocation(tuple(map(_container, pod.containers))) for pod in allocations.pods}
    snapshot = Snapshot(listed.resource_version, pods, stale=listed.stale, node=node)
    return snapshot, replace(moment.for_model()[1], allocations=recorded)


def _dra(offered: pb.GetAllocatableResourcesResponse) -> DraAvailability:
    found = {DraKey(each.driver, each.pool, each.name): each for each in offered.dra_devices}
    devices = {key: OfferedDevice(traits_of(each), UNKNOWN_HEALTH, ()) for key, each in found.items()}
    states = {
        key: member(pb.ClaimDevice.State, each.state, DeviceState.STATE_UNSPECIFIED) for key, each in found.items()
    }
    return DraAvailability(Inventory(), devices, states, {})


def _pod(pod: pb.Pod) -> Pod:
    owner = pod.owner
    return Pod(
        *(pod.namespace, pod.name, tuple(map(_container, pod.containers)), tuple(pod.cpu_ids), _memory(pod.memory)),
        uid=pod.uid,
        unlisted_containers=tuple(map(_container, pod.unlisted_containers)),
        rivals=tuple(map(_rival, pod.rivals)),
        owner=Owner(owner.api_version, owner.kind, owner.name, owner.uid) if pod.HasField("owner") else None,
        resize=Resize() if pod.HasField("resize") else None,
        **_requests(pod),
    )


def _container(each: pb.Container) -> Container:
    return Container(each.name, tuple(each.cpu_ids), _devices(each.devices), _memory(each.memory), **_requests(each))


def _rival(each: pb.Rival) -> Rival:
    route = member(pb.Rival.Route, each.route, RivalRoute.HARDWARE)
    return Rival(each.namespace, each.name, each.uid, tuple(each.cpu_ids), _devices(each.devices), route=route)


def _requests(owner: Message) -> dict[str, Any]:
    found = {name: getattr(owner, name) for name in ("desired", "allocated") if owner.HasField(name)}
    return {
        name: Resources(cpu_request_millis=each.cpu_request_millis, memory_request_bytes=each.memory_request_bytes)
        for name, each in found.items()
    }


def _devices(devices: Iterable[pb.Device]) -> Devices:
    return Devices.of(Device(each.resource_name, each.id, tuple(each.numa_nodes)) for each in devices)


def _memory(blocks: Iterable[pb.Memory]) -> tuple[Memory, ...]:
    return tuple(Memory(each.type, each.size_bytes, tuple(each.numa_nodes)) for each in blocks)
