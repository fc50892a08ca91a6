"""Builds the metrics of the node's policies, classes and amounts of each resource."""

from collections.abc import Iterator, Sequence
from itertools import chain, groupby, islice
from operator import attrgetter

from prometheus_client.core import Metric

from podresources_agent.model.capacity import Capacity
from podresources_agent.model.devices import DeviceGroup
from podresources_agent.model.memory_groups import group_of
from podresources_agent.model.node_state import NodeState
from podresources_agent.server.metrics.families import Families, clip
from podresources_agent.server.metrics.holdings import MAX_DEVICES_PER_RESOURCE, device_labels, numa_label

_POLICIES = ("topology_manager_policy", "topology_manager_scope", "cpu_manager_policy", "memory_manager_policy")
# The keys are the fields of Amounts.
_AMOUNTS = {
    "capacity": "in total",
    "allocatable": "that kubelet can assign to pods",
    "held": "that pods hold",
    "free": "that kubelet can assign and that no pod holds",
}
_PHYSICAL = {
    "physical": "Physical devices behind the allocatable device IDs. A GPU that is shared or partitioned counts once.",
    "free_physical": "Physical devices of which no pod has any part, under any resource or driver.",
}


def node_metrics(families: Families, node: NodeState) -> Iterator[Metric]:
    policies = [getattr(node.policies, name) or "" for name in _POLICIES]
    yield families.info(
        "node_info",
        "Always 1. The labels give kubelet's policies, and are empty where a policy is unknown.",
        _POLICIES,
        [policies],
    )
    yield families.gauge(
        "node_class_containers",
        "Containers in each of the node's RDT and block I/O classes.",
        ("resource", "class"),
        (((r.resource_name, clip(c.name)), c.container_count) for r in node.class_resources for c in r.classes),
    )
    known = node.availability
    yield families.value(
        "node_free_is_upper_bound",
        "1 while the free amounts may be too high, because kubelet's CPU or device checkpoint is unreadable.",
        known.free_is_upper_bound if known else None,
    )
    yield families.info(
        "physical_device_info",
        "1 for each physical device that a device plugin or a DRA driver offers.",
        ("physical_device", "pci_address", "pcie_root", "numa_nodes"),
        (
            (clip(each.id), each.pci_address, each.pcie_root, numa_label(each.numa_nodes))
            for each in (*node.physical_devices, *node.use.more_devices)[:MAX_DEVICES_PER_RESOURCE]
        ),
    )
    yield from _unallocatable(families, node)
    groups = {each: group_of(each, known.groups_in_force) for each in chain(*known.groups_in_force)} if known else {}
    yield families.gauge(
        "numa_memory_group_nodes",
        "Number of NUMA nodes that the Memory Manager has grouped with this NUMA node, itself included. Their free "
        "memory goes only to containers that use exactly that group.",
        ("numa_node", "numa_nodes"),
        (((str(each), numa_label(group)), len(group)) for each, group in groups.items()),
    )
    yield from _amounts(families, "node", (), [((), known.total)] if known else [])
    yield from _amounts(
        families, "numa", ("numa_node",), [((str(n.id),), n) for n in known.numa_nodes] if known else []
    )


def _unallocatable(families: Families, node: NodeState) -> Iterator[Metric]:
    devices = node.unallocatable_devices
    healthy = dict.fromkeys(node.allocatable.devices.counts() if node.allocatable else (), 0)
    yield families.gauge(
        "node_unallocatable_devices",
        "Device-plugin devices that are unhealthy or whose plugin is gone, whether or not a pod holds them.",
        ("resource",),
        (((name,), count) for name, count in (healthy | devices.counts()).items()),
    )
    shown = (
        device_labels(device)
        for _, groups in groupby(devices.groups, attrgetter("resource_name"))
        for device in islice(chain.from_iterable(map(DeviceGroup.devices, groups)), MAX_DEVICES_PER_RESOURCE)
    )
    yield families.info(
        "node_device_unallocatable",
        "1 for each device that is unhealthy or whose plugin is gone, whether or not a pod holds it.",
        ("resource", "device", "base_device", "numa_nodes"),
        ((resource, clip(device), clip(base), nodes) for resource, device, base, nodes in shown),
    )


def _amounts(
    families: Families, level: str, labels: Sequence[str], places: Sequence[tuple[Sequence[str], Capacity]]
) -> Iterator[Metric]:
    for field, meaning in _AMOUNTS.items():
        yield families.gauge(
            f"{level}_{field}_cpus",
            f"CPUs {meaning}.",
            labels,
            ((place, getattr(capacity.cpus, field)) for place, capacity in places),
        )
        yield families.gauge(
            f"{level}_{field}_bytes",
            f"Memory or hugepages {meaning}.",
            (*labels, "resource"),
            (((*place, a.resource_name), getattr(a, field)) for place, capacity in places for a in capacity.memory),
        )
    device_texts = {field: f"Device-plugin devices {meaning}." for field, meaning in _AMOUNTS.items()}
    for field, text in (device_texts | _PHYSICAL).items():
        yield families.gauge(
            f"{level}_{field}_devices",
            text,
            (*labels, "resource"),
            (((*place, a.resource_name), getattr(a, field)) for place, capacity in places for a in capacity.devices),
        )
    yield families.gauge(
        f"{level}_free_cores",
        "Cores of which every thread is free.",
        labels,
        ((place, capacity.free_cores) for place, capacity in places),
    )
