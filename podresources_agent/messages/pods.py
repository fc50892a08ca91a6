"""Pods and events as messages of our API."""

from collections.abc import Iterable, Iterator
from enum import Enum
from typing import Any

from google.protobuf.timestamp_pb2 import Timestamp

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.model.allotments import Allotment, Lingerer
from podresources_agent.model.api_pod import Owner, ResizePolicy
from podresources_agent.model.details import Alignment, Placement
from podresources_agent.model.devices import Devices
from podresources_agent.model.dra import DraKey, Health, Traits
from podresources_agent.model.pods import Claim, ClaimDevice, Container, Memory, Pod, PodName, Rival
from podresources_agent.model.resources import Resources
from podresources_agent.store.events import Event, Tenure

_HEALTH = {None: pb.ClaimDevice.HEALTH_UNSPECIFIED, True: pb.ClaimDevice.HEALTHY, False: pb.ClaimDevice.UNHEALTHY}


def timestamp(seconds: float | None) -> Timestamp | None:
    if seconds is None:
        return None
    whole, microseconds = divmod(round(seconds * 1e6), 10**6)
    return Timestamp(seconds=whole, nanos=microseconds * 1000)


def pod_message(pod: Pod, version: int, tenure: Tenure | None = None) -> pb.Pod:
    conflict = pod.conflict
    return pb.Pod(
        uid=pod.uid,
        name=pod.name,
        namespace=pod.namespace,
        resource_version=version,
        held_since=timestamp(tenure.since) if tenure else None,
        held_earlier=bool(tenure and tenure.is_bound),
        containers=map(container_message, pod.containers),
        unlisted_containers=map(container_message, pod.unlisted_containers),
        unlisted_claims=map(_claim, pod.unlisted_claims),
        cpu_ids=pod.cpu_ids,
        memory=map(memory_message, pod.memory),
        conflict=pb.Conflict(cpu_ids=conflict.cpu_ids, devices=device_messages(conflict.devices)) if conflict else None,
        rivals=map(_rival, pod.rivals),
        cpu_numa_nodes=pod.cpu_numa_nodes,
        alignment=_alignment(pod.alignment),
        qos_class=pod.qos_class,
        labels=dict(pod.labels),
        owner=_owner(pod.owner) if pod.owner else None,
        desired=_resources(pod.desired),
        allocated=_resources(pod.allocated),
        resize=pb.Resize(**fields_of(pod.resize)) if pod.resize else None,
        classes=(pb.ResourceClass(**fields_of(each)) for each in pod.classes),
        # The paths are long, and would make a List half as large again.
        cgroups=(
            pb.Cgroup(container=each.container, container_id=each.container_id, id=each.id, other_ids=each.other_ids)
            for each in pod.cgroups
        ),
    )


def event_message(event: Event) -> pb.WatchEvent:
    return pb.WatchEvent(
        action=pb.WatchEvent.Action.Value(event.action.name),
        uid=event.pod.uid if event.pod else "",
        resource_version=event.version,
        pod=pod_message(event.pod, event.version, event.tenure) if event.pod else None,
        reason=pb.WatchEvent.Reason.Value(event.reason.name if event.reason else "REASON_UNSPECIFIED"),
        stale=event.stale,
        allocatable_changed=event.allocatable_changed,
        only_use_changed=event.only_use_changed,
        metadata_problem=event.metadata_problem,
        time=timestamp(event.time),
        earliest_time=timestamp(event.earliest_time),
        skipped_seconds=event.skipped_seconds,
    )


def container_message(container: Container) -> pb.Container:
    cgroup = container.cgroup
    return pb.Container(
        name=container.name,
        cpu_ids=container.cpu_ids,
        devices=device_messages(container.devices),
        memory=map(memory_message, container.memory),
        claims=map(_claim, container.claims),
        cpu_numa_nodes=container.cpu_numa_nodes,
        alignment=_alignment(container.alignment),
        enforced=pb.Enforced(**fields_of(container.enforced)) if container.enforced else None,
        drift=pb.Drift(**fields_of(container.drift)) if container.drift else None,
        desired=_resources(container.desired),
        allocated=_resources(container.allocated),
        cpu_resize_policy=_resize_policy(container.cpu_resize_policy),
        memory_resize_policy=_resize_policy(container.memory_resize_policy),
        classes=(pb.ResourceClass(**fields_of(each)) for each in container.classes),
        id=cgroup.container_id if cgroup else "",
        cgroup_path=cgroup.path if cgroup else "",
        cgroup_id=cgroup.id if cgroup else 0,
    )


def device_messages(devices: Devices) -> Iterator[pb.Device]:
    physical_ids = {group.backing: group.backing.physical_ids for group in devices.groups if group.backing.parts}
    for name, device_id, nodes, looked_up, unallocatable, backing in devices:
        source = pb.SYSFS if looked_up else pb.DEVICE_PLUGIN if nodes else pb.NUMA_SOURCE_UNKNOWN
        message = pb.Device(
            resource_name=name, id=device_id, numa_nodes=nodes, numa_source=source, unallocatable=unallocatable
        )
        if backing.parts:
            message.physical_ids.extend(physical_ids[backing])
        if backing.amount is not None:
            message.physical_amount = backing.amount
        yield message


def holding_message(
    pod: PodName, uid: str, container: str, allotment: Allotment, thing_id: str, **more: Any
) -> pb.Holding:
    backing = allotment.backing
    return pb.Holding(
        **pod._asdict(),
        uid=uid,
        container=container,
        resource_name=allotment.resource_name,
        id=thing_id,
        claim=allotment.claim,
        physical_ids=backing.physical_ids,
        admin_access=backing.has_admin_access,
        elsewhere=backing.is_nominal and bool(backing.parts),
        **more,
    )


def lingering_messages(lingerers: Iterable[Lingerer], namespace: str = "") -> Iterator[pb.Holding]:
    for pod, uid, held in (each for each in lingerers if namespace in ("", each.pod.namespace)):
        for container, allotment in held:
            yield from (
                holding_message(pod, uid, container, allotment, each, lingering=True) for each in allotment.shown_ids
            )


def memory_message(memory: Memory) -> pb.Memory:
    return pb.Memory(type=memory.type, size_bytes=memory.size_bytes, numa_nodes=memory.numa_nodes)


def _owner(owner: Owner) -> pb.Owner:
    return pb.Owner(api_version=owner.api_version, kind=owner.kind, name=owner.name, uid=owner.uid)


def _rival(rival: Rival) -> pb.Rival:
    return pb.Rival(
        namespace=rival.namespace,
        name=rival.name,
        uid=rival.uid,
        cpu_ids=rival.cpu_ids,
        devices=device_messages(rival.devices),
        claim_devices=map(_claim_device, rival.claim_devices),
        route=pb.Rival.Route.Value(rival.route.name),
    )


def _claim(claim: Claim) -> pb.Claim:
    return pb.Claim(
        name=claim.name,
        namespace=claim.namespace,
        devices=map(_claim_device, claim.devices),
        cdi_devices=claim.cdi_devices,
        scope=pb.Claim.CONTAINER if claim.is_the_containers else pb.Claim.CLAIM,
        requests=claim.requests,
        other_devices=map(_claim_device, claim.other_devices),
        unnamed_drivers=claim.unnamed_drivers,
    )


def _claim_device(device: ClaimDevice) -> pb.ClaimDevice:
    backing = device.backing
    return dra_device_message(
        *(device.key, device.traits, device.health),
        share_id=device.share_id,
        physical_ids=backing.physical_ids,
        physical_amount=backing.amount,
        admin_access=backing.has_admin_access,
        exclusive=backing.is_exclusive,
    )


def dra_device_message(key: DraKey, traits: Traits, health: Health, **more: Any) -> pb.ClaimDevice:
    fields: dict[str, Any] = key._asdict() | traits._asdict() | {"sources": dict(traits.sources)}
    return pb.ClaimDevice(**fields, health=_HEALTH[health.is_healthy], health_message=health.message, **more)


def _alignment(alignment: Alignment | None) -> pb.Alignment | None:
    if alignment is None:
        return None
    return pb.Alignment(
        verdict=pb.Alignment.Verdict.Value(alignment.verdict.name),
        numa_nodes=alignment.numa_nodes,
        misaligned=_placements(alignment.misaligned),
        unknown=_placements(alignment.unknown),
        whole_cores=alignment.whole_cores,
        one_last_level_cache=alignment.one_last_level_cache,
        one_pcie_root=alignment.one_pcie_root,
        pcie_roots=(pb.PcieRoot(name=root.name, devices=_placements(root.devices)) for root in alignment.pcie_roots),
    )


def _placements(groups: Iterable[Placement]) -> Iterator[pb.Placement]:
    rows = sorted((p.container, p.resource_name, each, p.numa_nodes) for p in groups for each in p.ids)
    return (pb.Placement(container=c, resource_name=name, id=each, numa_nodes=nodes) for c, name, each, nodes in rows)


def _resources(resources: Resources | None) -> pb.Resources | None:
    return pb.Resources(**fields_of(resources)) if resources else None


def _resize_policy(policy: ResizePolicy | None) -> pb.ResizePolicy.ValueType:
    return pb.ResizePolicy.Value(policy.name) if policy else pb.RESIZE_POLICY_UNKNOWN


def fields_of(value: Any) -> dict[str, Any]:
    """For a dataclass whose fields and enum members have the names that its message has."""
    return {name: _plain(getattr(value, name)) for name in value.__dataclass_fields__}


def _plain(value: object) -> object:
    """Several times quicker than dataclasses.asdict, which copies every value."""
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, tuple):
        return list(map(_plain, value))
    return value.name if isinstance(value, Enum) else fields_of(value)
