"""Puts together a pod as it is published: where its resources are, and what it asked for beside what it got."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, TypeVar

from podresources_agent.enrich.alignment import container_alignment, pod_alignment, with_unlisted_claims
from podresources_agent.enrich.claims import ClaimSources, describe_claim
from podresources_agent.enrich.classes import resolve_classes
from podresources_agent.enrich.drift import Checked
from podresources_agent.enrich.locality import flag_unallocatable, locate, where_really
from podresources_agent.enrich.pcie import with_pcie_roots
from podresources_agent.hardware.backing import back_devices
from podresources_agent.hardware.survey import NO_HARDWARE, Hardware
from podresources_agent.model.api_pod import ApiPod
from podresources_agent.model.classes import RDT, ClassResource
from podresources_agent.model.details import PodEnforcement
from podresources_agent.model.devices import DeviceKey, Devices
from podresources_agent.model.hardware import Grant
from podresources_agent.model.pods import POD_LEVEL, Assignment, Claim, Container, Pod, TrackedPod
from podresources_agent.model.resources import Resources
from podresources_agent.model.topology import Topology

A = TypeVar("A", bound=Assignment)


class Surroundings(NamedTuple):
    """What a pod's description depends on, apart from what is known of that pod."""

    topology: Topology = Topology()
    scope: str | None = None
    class_resources: tuple[ClassResource, ...] = ()
    unallocatable: frozenset[DeviceKey] = frozenset()
    hardware: Hardware = NO_HARDWARE
    claims: ClaimSources = ClaimSources()


class PodSources(NamedTuple):
    """The latest that each source said of one pod."""

    cgroup: PodEnforcement = PodEnforcement()
    api_pod: ApiPod | None = None
    # This comes from kubelet's checkpoint, which is ahead of the pod's status.
    allocated: Mapping[str, Resources] = {}
    # These come from the checkpoint too, which has the requests that each device is for.
    claims: tuple[Claim, ...] = ()
    unlisted_claims: tuple[Claim, ...] = ()
    grants: tuple[Grant, ...] = ()


def describe_pod(pod: TrackedPod, sources: PodSources, checked: Mapping[str, Checked], around: Surroundings) -> Pod:
    cgroup, api_pod, allocated, recorded_claims, unlisted, grants = sources
    hardware = around.hardware
    specs = {container.name: container for container in api_pod.containers} if api_pod else {}
    pod_classes = api_pod.classes if api_pod else ()

    def described(devices: Devices, container: str = "") -> Devices:
        if not devices.groups:
            return devices
        backed = back_devices(devices, [each for each in grants if each.container == container], hardware)
        return flag_unallocatable(locate(backed, hardware), around.unallocatable)

    def placed(container: A) -> A:
        devices = where_really(container.devices, hardware)
        return container if devices is container.devices else replace(container, devices=devices)

    def describe(container: Assignment) -> Container:
        name, spec = container.name, specs.get(container.name)
        devices = described(container.devices, name)
        claims = tuple(
            [describe_claim(claim, pod, spec, recorded_claims, around.claims, hardware) for claim in container.claims]
        )
        is_plain = devices is container.devices and not claims
        located = container if is_plain else placed(replace(container, devices=devices, claims=claims))
        in_force = {RDT: cgroup.rdt_classes[name]} if name in cgroup.rdt_classes else {}
        enforced, drift = checked.get(name, (None, None))
        return Container(
            *(name, container.cpu_ids, devices, container.memory, claims),
            cpu_numa_nodes=_nodes_of(container.cpu_ids, around.topology),
            alignment=with_pcie_roots(container_alignment(located, pod, around.topology), [located], hardware),
            enforced=enforced,
            drift=drift,
            desired=spec.desired if spec else None,
            allocated=allocated.get(name) or (spec.allocated if spec else None),
            cpu_resize_policy=spec.cpu_resize_policy if spec else None,
            memory_resize_policy=spec.memory_resize_policy if spec else None,
            classes=resolve_classes(pod_classes, spec.classes if spec else (), in_force, around.class_resources),
            cgroup=cgroup.cgroups.get(cgroup.cgroup_names.get(name, "")),
        )

    containers = tuple(map(describe, pod.containers))
    if conflict := pod.conflict:
        withheld = tuple(replace(each, devices=described(each.devices, each.name)) for each in conflict.containers)
        conflict = replace(conflict, devices=described(conflict.devices), containers=withheld)
    in_place = tuple(map(placed, containers))
    alignment = pod_alignment(pod, in_place, around.scope, around.topology)
    unlisted = tuple(describe_claim(claim, pod, None, (), around.claims, hardware) for claim in unlisted)
    # A claim that an init container names plays no part in alignment, just as that container's CPUs do not.
    own = tuple(c for c in unlisted if not any(name == c.name for spec in specs.values() for name, _ in spec.claims))
    users: tuple[Assignment, ...] = in_place
    if own:
        is_sure = api_pod is not None and all(claim.name in api_pod.claims for claim in own)
        alignment = with_unlisted_claims(alignment, own, is_sure=is_sure)
        users += (Assignment(POD_LEVEL, claims=tuple(replace(claim, may_be_split=not is_sure) for claim in own)),)
    return Pod(
        *(pod.namespace, pod.name, containers, pod.cpu_ids, pod.memory, pod.uid),
        unlisted_containers=tuple(map(describe, pod.unlisted_containers)),
        unlisted_claims=unlisted,
        conflict=conflict,
        rivals=pod.rivals,
        cpu_numa_nodes=_nodes_of(pod.cpu_ids, around.topology),
        alignment=with_pcie_roots(alignment, users, hardware),
        qos_class=cgroup.qos_class or (api_pod and api_pod.qos_class) or "",
        labels=api_pod.labels if api_pod else (),
        owner=api_pod.owner if api_pod else None,
        desired=api_pod.desired if api_pod else None,
        allocated=allocated.get(POD_LEVEL),
        resize=api_pod.resize if api_pod else None,
        classes=resolve_classes(pod_classes, (), {}, around.class_resources),
        cgroups=tuple(cgroup.cgroups.values()),
    )


def _nodes_of(cpus: tuple[int, ...], topology: Topology) -> tuple[int, ...]:
    nodes = topology.local_nodes_of_cpu
    return tuple(sorted({node for cpu in cpus for node in nodes[cpu]})) if all(cpu in nodes for cpu in cpus) else ()
