"""A snapshot as a NodeResourceTopology object, in the conventions that the topology-aware scheduler reads."""

from collections.abc import Iterator, Mapping

from podresources_agent.model.capacity import Amounts, Availability
from podresources_agent.model.devices import Devices
from podresources_agent.model.topology import NumaNode
from podresources_agent.nrt.counted_pods import Rule, Specs, counted_pods, seen_pods
from podresources_agent.nrt.fingerprint import fingerprint
from podresources_agent.nrt.placement import placement
from podresources_agent.nrt.placement_format import METADATA, VECTOR, Encoded, encode
from podresources_agent.store.store import Snapshot

API_VERSION = "topology.node.k8s.io/v1alpha2"

Json = dict[str, object]


class StaleError(Exception):
    """What is known of the node may no longer be true."""


class NoZonesError(Exception):
    """The NUMA nodes are unknown."""


def resource_topology(node_name: str, snapshot: Snapshot, specs: Specs, rule: Rule) -> Json:
    """Equal states give equal objects.

    The amounts count a pod from the start of its admission, and the fingerprint only from its end at the earliest.
    So whichever pods the scheduler finds in the fingerprint, their resources are never shown as available.
    """
    node = snapshot.node
    if snapshot.stale:
        raise StaleError("kubelet is down, or does not list every running pod yet")
    if node.allocatable is None or node.availability is None or node.allocatable_is_stale:
        raise StaleError("kubelet has not reported its allocatable resources")
    if node.policies.is_stale:
        raise StaleError("kubelet's /configz has not reported its policies yet")
    if not node.topology.numa_nodes:
        raise NoZonesError("the NUMA nodes are unknown, since sysfs cannot be read")

    held = (group for pod in snapshot.pods.values() for c in pod.all_containers for group in c.devices.groups)
    known = Devices.merged(group for group in (*held, *node.allocatable.devices.groups) if not group.looked_up)
    resources = {
        numa_node.id: [
            *_cpus_and_memory(numa_node, node.availability),
            *_devices(numa_node, known, node.allocatable.devices, node.availability.free_devices),
        ]
        for numa_node in node.topology.numa_nodes
    }
    zone_resources = {str(each["name"]) for listed in resources.values() for each in listed}
    seen = seen_pods(snapshot.pods.values(), specs, rule)
    metadata, vectors = Encoded("", {})
    # Under any other policy a container may span zones, and the scheduler does not read the placement.
    if node.policies.topology_manager_policy == "single-numa-node":
        metadata, vectors = encode(placement(seen, zone_resources), resources.keys())
    attributes = {
        "topologyManagerPolicy": node.policies.topology_manager_policy,
        "topologyManagerScope": node.policies.topology_manager_scope,
        "topologyManagerMaxNUMANodes": dict(node.policies.topology_manager_options or ()).get(
            "max-allowable-numa-nodes"
        ),
        "nodeTopologyPodsFingerprint": fingerprint(counted_pods(seen, rule.method, zone_resources)),
        "nodeTopologyPodsFingerprintMethod": rule.method_attribute,
        METADATA: metadata,
    }
    return {
        "apiVersion": API_VERSION,
        "kind": "NodeResourceTopology",
        "metadata": {"name": node_name},
        "attributes": _attributes(attributes),
        "zones": [_zone(each, resources[each.id], vectors.get(each.id)) for each in node.topology.numa_nodes],
    }


def _attributes(values: Mapping[str, str | None]) -> list[Json]:
    return [{"name": name, "value": value} for name, value in values.items() if value]


def _zone(node: NumaNode, resources: list[Json], vector: str | None) -> Json:
    zone: Json = {
        "name": f"node-{node.id}",
        "type": "Node",
        "costs": [{"name": f"node-{other}", "value": distance} for other, distance in node.distances],
        "attributes": _attributes({VECTOR: vector}),
        "resources": resources,
    }
    # Go clients drop empty lists, which would make their copy of the object differ from ours.
    return {key: value for key, value in zone.items() if value}


def _cpus_and_memory(node: NumaNode, availability: Availability) -> Iterator[Json]:
    capacity = next(each for each in availability.numa_nodes if each.id == node.id)
    for amounts in (capacity.cpus, *capacity.memory):
        if amounts.allocatable is not None:
            # Where it is unknown how much is free, promise nothing.
            yield _resource(amounts.resource_name, _capacity(node, amounts), amounts.allocatable, amounts.free or 0)


def _capacity(node: NumaNode, amounts: Amounts) -> int:
    """As in a Node's status, that of "memory" includes the hugepages."""
    known = node.memory_bytes if amounts.resource_name == "memory" else amounts.capacity
    return max(known or 0, amounts.allocatable or 0)


def _devices(node: NumaNode, *known_allocatable_free: Devices) -> Iterator[Json]:
    # Kubelet does not align a device that only sysfs places, so the scheduler must not expect it to.
    capacity, usable, available = (
        Devices(tuple(group for group in each.groups if not group.looked_up)).counts(node.id)
        for each in known_allocatable_free
    )
    return (_resource(name, capacity[name], usable[name], available[name]) for name in sorted(capacity))


def _resource(name: str, capacity: int, allocatable: int, available: int) -> Json:
    return {"name": name, "capacity": str(capacity), "allocatable": str(allocatable), "available": str(available)}
