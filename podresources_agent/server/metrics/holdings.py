"""Who holds which devices, CPUs and memory."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import cycle, islice
from typing import NamedTuple

from prometheus_client.core import Metric

from podresources_agent.hardware.vendors import base_id
from podresources_agent.model.allotments import claim_allotments
from podresources_agent.model.cpulist import format_cpu_list
from podresources_agent.model.devices import Device, DeviceGroup, DeviceKey
from podresources_agent.model.hardware import Part
from podresources_agent.model.node_state import NodeState
from podresources_agent.model.pci import pci_address
from podresources_agent.model.pods import POD_LEVEL, Assignment, Container, Pod
from podresources_agent.server.metrics.families import Families, Sample, clip
from podresources_agent.server.metrics.pods import CONTAINER, labels_of

# Some plugins hand out memory or bandwidth as tens of thousands of devices.
MAX_DEVICES_PER_RESOURCE = 1024


class _HeldDevice(NamedTuple):
    holder: tuple[str, ...]
    resource: str
    id: str
    base_id: str
    numa_nodes: str = ""
    claim: str = ""
    physical_id: str = ""
    has_admin_access: bool = False
    unallocatable: bool = False
    # This is None unless the device is contested.
    confirmed: bool | None = None


def holding_metrics(families: Families, pods: Collection[Pod], node: NodeState) -> Iterator[Metric]:
    places = {each.id: numa_label(each.numa_nodes) for each in (*node.physical_devices, *node.use.more_devices)}
    yield from _device_metrics(families, pods, places)
    yield families.info(
        "device_lingering",
        "1 for a device or a set of CPUs that kubelet has released, but whose pod's processes still run.",
        (*CONTAINER, "resource", "device"),
        (
            (*each.pod, each.uid, container, allotment.resource_name, clip(device))
            for each in node.use.lingering
            for container, allotment in each.allotments
            for device in allotment.shown_ids[:MAX_DEVICES_PER_RESOURCE]
        ),
    )
    yield families.info(
        "cpuset_info",
        "1 for each container or pod with exclusive CPUs. The label cpus lists them.",
        (*CONTAINER, "cpus", "numa_nodes"),
        (
            (*labels_of(pod), name, format_cpu_list(holder.cpu_ids), numa_label(holder.cpu_numa_nodes))
            for pod in pods
            for name, holder in _holders(pod)
            if holder.cpu_ids
        ),
    )
    yield families.info(
        "cpuset_contested",
        "1 for each container or pod whose exclusive CPUs another pod has too.",
        (*CONTAINER, "cpus", "confirmed"),
        (row for pod in pods if pod.rivals for row in _contested_cpus(pod)),
    )
    yield families.gauge(
        "pinned_memory_bytes",
        "Memory or hugepages that kubelet's Memory Manager has pinned to NUMA nodes for a container or pod.",
        (*CONTAINER, "resource", "numa_nodes"),
        (row for pod in pods for row in _pinned_memory(pod)),
    )


def _device_metrics(families: Families, pods: Collection[Pod], places: Mapping[str, str]) -> Iterator[Metric]:
    """`places` has the NUMA nodes of each physical device, which go before what a plugin says of an ID."""
    counts: Counter[str] = Counter()
    shown: list[_HeldDevice] = []
    for pod in pods:
        contested = {key for rival in pod.rivals for key in rival.devices.keys()}
        contested.update((each.driver, each.key.id) for rival in pod.rivals for each in rival.claim_devices)
        for container in (*pod.all_containers, *pod.withheld, Assignment(POD_LEVEL, claims=pod.spare_claims)):
            for resource, count, devices in _devices(pod, container, contested):
                shown += islice(devices, max(0, MAX_DEVICES_PER_RESOURCE - counts[resource]))
                counts[resource] += count
    yield families.info(
        "device_info",
        "1 for each device and each container that holds it.",
        (*CONTAINER, "resource", "device", "base_device", "numa_nodes", "claim", "physical_device", "admin_access"),
        (
            (*d.holder, d.resource, clip(d.id), clip(d.base_id), places.get(d.physical_id) or d.numa_nodes, d.claim)
            + (clip(d.physical_id),)
            + ("true",) * d.has_admin_access
            for d in shown
        ),
    )
    yield families.info(
        "device_unallocatable",
        "1 for a held device that is unhealthy, or whose plugin is gone.",
        (*CONTAINER, "resource", "device"),
        ((*d.holder, d.resource, clip(d.id)) for d in shown if d.unallocatable),
    )
    yield families.info(
        "device_contested",
        "1 for each holder of a device that several pods have, and that was not meant to be shared.",
        (*CONTAINER, "resource", "device", "confirmed"),
        ((*d.holder, d.resource, clip(d.id), str(d.confirmed).lower()) for d in shown if d.confirmed is not None),
    )
    yield families.gauge(
        "agent_omitted_devices",
        f"Held devices that podresources_device_info leaves out, because it lists at most {MAX_DEVICES_PER_RESOURCE} "
        "of each resource.",
        ("resource",),
        (((name,), n - MAX_DEVICES_PER_RESOURCE) for name, n in counts.items() if n > MAX_DEVICES_PER_RESOURCE),
    )


def _devices(
    pod: Pod, container: Assignment, contested: Collection[DeviceKey]
) -> Iterator[tuple[str, int, Iterable[_HeldDevice]]]:
    """Yields a resource name, a number of devices, and those devices, which are made only if they are asked for."""
    holder = (*labels_of(pod), container.name)

    def held(group: DeviceGroup) -> Iterator[_HeldDevice]:
        # A reply does not say which ID went with which device. Pairing them in order gives each of them a series.
        backing, count = group.backing, max(len(group.ids), len(group.backing.parts))
        for device, part in islice(zip(cycle(group.devices()), cycle(backing.parts or [Part()])), count):
            resource, device_id, base, nodes = device_labels(device)
            base = part.unit or part.device if backing.is_nominal else base
            confirmed = device.key in pod.items if device.key in contested else None
            state = backing.has_admin_access, device.unallocatable, confirmed
            yield _HeldDevice(holder, resource, device_id, base, nodes, "", part.device, *state)

    yield from ((group.resource_name, len(group.ids), held(group)) for group in container.devices.groups)
    for claim in container.claims:
        # Several shares of one device are one series.
        for key, each in {each.key: each for each in claim.devices}.items():
            traits, backing = each.traits, each.backing
            labels = key.id, traits.parent_uuid or traits.uuid or key.id, numa_label(traits.numa_nodes), claim.name
            state = backing.has_admin_access, False, True if (key.driver, key.id) in contested else None
            yield key.driver, 1, [_HeldDevice(holder, key.driver, *labels, "".join(backing.physical_ids), *state)]
        for driver in (allotment.resource_name for allotment in claim_allotments(claim) if allotment.is_unnamed):
            yield driver, 1, [_HeldDevice(holder, driver, claim.name, claim.name, claim=claim.name)]


def device_labels(device: Device) -> tuple[str, str, str, str]:
    """The resource, the ID, the base ID and the NUMA nodes."""
    base = base_id(device.id)
    return device.resource_name, device.id, pci_address(base) or base, numa_label(device.numa_nodes)


def _contested_cpus(pod: Pod) -> Iterator[tuple[str, ...]]:
    contested = {cpu for rival in pod.rivals for cpu in rival.cpu_ids}
    for confirmed, holders in (("true", _holders(pod)), ("false", [(each.name, each) for each in pod.withheld])):
        for name, holder in holders:
            if cpus := contested.intersection(holder.cpu_ids):
                yield *labels_of(pod), name, format_cpu_list(cpus), confirmed


def _pinned_memory(pod: Pod) -> Iterator[Sample]:
    sizes: Counter[tuple[str, ...]] = Counter()
    # Pod-level memory includes the containers', so giving both would spoil every sum.
    for name, holder in [("", pod)] if pod.memory else _holders(pod):
        for block in holder.memory:
            sizes[*labels_of(pod), name, block.type, numa_label(block.numa_nodes)] += block.size_bytes
    return iter(sizes.items())


def _holders(pod: Pod) -> list[tuple[str, Pod | Container]]:
    """What the pod holds as a whole comes under the empty name."""
    return [("", pod), *((container.name, container) for container in pod.all_containers)]


def numa_label(numa_nodes: tuple[int, ...]) -> str:
    return ",".join(map(str, numa_nodes))
