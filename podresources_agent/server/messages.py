"""The core's values as messages of our API."""

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.core.events import Event
from podresources_agent.core.model import Allocatable, Claim, Container, Device, Memory, Pod
from podresources_agent.logs import Source


def pod_message(pod: Pod, version: int) -> pb.Pod:
    conflict = pod.conflict
    return pb.Pod(
        uid=pod.uid,
        name=pod.name,
        namespace=pod.namespace,
        resource_version=version,
        containers=map(_container, pod.containers),
        unlisted_containers=map(_container, pod.unlisted_containers),
        cpu_ids=pod.cpu_ids,
        memory=map(_memory, pod.memory),
        conflict=pb.Conflict(cpu_ids=conflict.cpu_ids, devices=map(_device, conflict.devices)) if conflict else None,
    )


def event_message(event: Event) -> pb.WatchEvent:
    return pb.WatchEvent(
        action=pb.WatchEvent.Action.Value(event.action.name),
        uid=event.pod.uid if event.pod else "",
        resource_version=event.version,
        pod=pod_message(event.pod, event.version) if event.pod else None,
        reason=pb.WatchEvent.Reason.Value(event.reason.name if event.reason else "REASON_UNSPECIFIED"),
        stale=event.stale,
        allocatable_changed=event.allocatable_changed,
    )


def allocatable_message(allocatable: Allocatable, version: int, stale: bool) -> pb.GetAllocatableResourcesResponse:
    return pb.GetAllocatableResourcesResponse(
        cpu_ids=allocatable.cpu_ids,
        devices=map(_device, allocatable.devices),
        memory=map(_memory, allocatable.memory),
        resource_version=version,
        stale=stale,
    )


def problem_message(source: Source, cause: str) -> pb.Problem:
    return pb.Problem(source=source.name, cause=cause, consequence=source.consequence)


def _container(container: Container) -> pb.Container:
    return pb.Container(
        name=container.name,
        cpu_ids=container.cpu_ids,
        devices=map(_device, container.devices),
        memory=map(_memory, container.memory),
        claims=map(_claim, container.claims),
    )


def _device(device: Device) -> pb.Device:
    return pb.Device(resource_name=device.resource_name, id=device.id, numa_nodes=device.numa_nodes)


def _memory(memory: Memory) -> pb.Memory:
    return pb.Memory(type=memory.type, size_bytes=memory.size_bytes, numa_nodes=memory.numa_nodes)


def _claim(claim: Claim) -> pb.Claim:
    devices = (pb.ClaimDevice(driver=d.driver, pool=d.pool, name=d.name, share_id=d.share_id) for d in claim.devices)
    return pb.Claim(name=claim.name, namespace=claim.namespace, devices=devices, cdi_devices=claim.cdi_devices)
