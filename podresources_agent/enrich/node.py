"""What is published about the node: its policies, what is allocatable, and what is free."""

from collections.abc import Iterable
from dataclasses import replace

from podresources_agent.enrich.capacity import Accounts
from podresources_agent.enrich.device_health import DeviceHealth
from podresources_agent.enrich.locality import locate
from podresources_agent.enrich.policies_in_force import policies_in_force
from podresources_agent.hardware.survey import Hardware
from podresources_agent.model.capacity import Held
from podresources_agent.model.devices import NO_DEVICES, Devices
from podresources_agent.model.facts import Facts
from podresources_agent.model.node_state import NodeState
from podresources_agent.model.pods import TrackedPod
from podresources_agent.model.policies import Policies


def describe_node(
    now: float,
    facts: Facts,
    overrides: Policies,
    held: Held,
    holders: Iterable[TrackedPod],
    health: DeviceHealth,
    hardware: Hardware,
    is_complete: bool,
) -> NodeState:
    """Brings `health` up to date too."""
    topology, checkpoints, allocatable = facts.machine.topology, facts.checkpoints, facts.allocatable.value
    policies = policies_in_force(overrides, facts.machine.configured, checkpoints, allocatable, topology)
    node = NodeState(topology, policies, allocatable_is_stale=facts.allocatable.is_stale)
    if allocatable is None:
        return node
    located, absent = locate(allocatable.devices, hardware), NO_DEVICES
    free = located.without(held.items)
    if len(held.items) > len(held.cpu_ids) + len(located) - len(free):
        missing = held.items.difference(located.keys(), held.cpu_ids)
        concerned = (pod for pod in holders if pod.conflict or not missing.isdisjoint(pod.items))
        containers = (container for pod in concerned for container in (*pod.all_containers, *pod.withheld))
        absent = Devices.merged(group for each in containers for group in each.devices.among(missing).groups)
    health.update(now, facts.allocatable, absent, is_complete)
    allocatable = replace(allocatable, devices=located)
    accounts = Accounts(allocatable, held, free, locate(absent, hardware), topology, policies, checkpoints)
    return replace(
        node,
        allocatable=allocatable,
        availability=accounts.availability(),
        withdrawn_devices=health.withdrawn,
        unallocatable_devices=health.confirmed,
    )


def possible_pools(node: NodeState, facts: Facts, held: Held) -> list[tuple[int, ...]]:
    """The shared pool as kubelet has it and as it will be. Failing both, it with and without the reserved CPUs."""
    available = node.availability
    pools = [facts.checkpoints.shared_cpu_ids, available.shared_cpu_ids if available else None]
    if not any(pools) and node.topology.online_cpu_ids:
        unheld = tuple(cpu for cpu in node.topology.online_cpu_ids if cpu not in held.items)
        pools = [unheld, available.total.free_cpu_ids if available else None]
    return [pool for pool in pools if pool]
