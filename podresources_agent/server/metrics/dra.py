"""Builds the metrics of DRA devices: what they are, how they fare, and how many are free."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import TypeVar

from prometheus_client.core import Metric

from podresources_agent.model.dra import Accuracy, DeviceState, DraAvailability, DraKey, Health, Traits
from podresources_agent.model.pods import Pod
from podresources_agent.server.metrics.families import Families, clip
from podresources_agent.server.metrics.holdings import MAX_DEVICES_PER_RESOURCE, numa_label
from podresources_agent.server.metrics.pods import CONTAINER, labels_of

T = TypeVar("T")

# These labels match those of podresources_device_info.
_DEVICE = ("resource", "device")
# The keys are the fields of DraAmounts.
_AMOUNTS = {
    "capacity": "in the node's ResourceSlices",
    "held": "that claims hold",
    "free": "that no claim holds, and that the scheduler can allocate as far as the agent knows",
    "unhealthy": "that their driver reports as unhealthy, held or not",
}


def dra_metrics(families: Families, pods: Collection[Pod], dra: DraAvailability | None) -> Iterator[Metric]:
    yield from _device_metrics(families, pods, dra)
    yield families.gauge(
        "container_pcie_split",
        "1 if the container's devices are below several PCIe roots, 0 if they are below one.",
        CONTAINER,
        (
            ((*labels_of(pod), c.name), not c.alignment.one_pcie_root)
            for pod in pods
            for c in pod.containers
            if c.alignment and c.alignment.one_pcie_root is not None
        ),
    )
    yield families.value(
        "agent_dra_inventory_stale",
        "1 while the ResourceSlices cannot be watched.",
        bool(dra.inventory.problem) if dra else None,
    )
    amounts = dra.amounts if dra else {}
    for level, labels in (("node", ()), ("numa", ("numa_node",))):
        rows = [
            ((each.driver,) if node is None else (str(node), each.driver), each)
            for node in amounts
            if (node is None) == (level == "node")
            for each in amounts[node]
        ]
        for field, meaning in _AMOUNTS.items():
            yield families.gauge(
                f"{level}_{field}_dra_devices",
                f"DRA devices {meaning}.",
                (*labels, "resource"),
                ((place, getattr(each, field)) for place, each in rows),
            )
        yield families.info(
            f"{level}_dra_free_accuracy",
            "Always 1. The label accuracy says whether the number of free DRA devices is exact, an upper bound or "
            "unknown.",
            (*labels, "resource", "accuracy"),
            ((*place, _word(each.accuracy)) for place, each in rows),
        )


def _device_metrics(families: Families, pods: Collection[Pod], dra: DraAvailability | None) -> Iterator[Metric]:
    known: dict[DraKey, tuple[Traits, Health]] = {}
    holders: dict[DraKey, set[object]] = {}
    for pod in pods:
        for device in (device for claim in pod.all_claims for device in claim.all_devices):
            known[device.key] = device.traits, device.health
            holders.setdefault(device.key, set()).add(pod.key)
    offered = dra.devices if dra else {}
    known |= {key: (device.traits, device.health) for key, device in offered.items()}
    # Held devices come first, so the limit falls on the others.
    shown = [((key.driver, clip(key.id)), key, *value) for key, value in _limited(known.items())]
    yield families.info(
        "dra_device_info",
        "1 for each DRA device that a pod holds or a ResourceSlice lists.",
        (*_DEVICE, "dra_pool_name", "dra_device_name", "uuid", "parent_uuid", "pci_address", "pcie_root", "numa_nodes"),
        ((*labels, clip(key.pool), clip(key.name), *_trait_labels(traits)) for labels, key, traits, _ in shown),
    )
    yield families.gauge(
        "dra_device_healthy",
        "1 if the driver reports the device as healthy, 0 if as unhealthy.",
        _DEVICE,
        ((labels, health.is_healthy) for labels, _, _, health in shown),
    )
    yield families.gauge(
        "dra_device_pods",
        "Pods that hold the device, through one claim or several.",
        _DEVICE,
        ((labels, len(holders.get(key, ()))) for labels, key, _, _ in shown),
    )
    yield families.info(
        "dra_device_state",
        "1 for each device in the node's ResourceSlices. The label state is free, held, tainted and so on.",
        (*_DEVICE, "state"),
        (
            (*labels, _word(dra.states.get(key, DeviceState.FREE)))
            for labels, key, _, _ in shown
            if dra and key in offered
        ),
    )


def _limited(devices: Iterable[tuple[DraKey, T]]) -> Iterator[tuple[DraKey, T]]:
    counts = Counter[str]()
    for key, value in devices:
        counts[key.driver] += 1
        if counts[key.driver] <= MAX_DEVICES_PER_RESOURCE:
            yield key, value


def _trait_labels(traits: Traits) -> Sequence[str]:
    uuids = clip(traits.uuid), clip(traits.parent_uuid)
    return *uuids, traits.pci_address, traits.pcie_root, numa_label(traits.numa_nodes)


def _word(member: Accuracy | DeviceState) -> str:
    return "unknown" if member.name.endswith("_UNSPECIFIED") else member.name.lower()
