"""What is published about the node: its policies, what is allocatable, and what is free."""

from collections.abc import Iterable
from dataclasses import replace

from podresources_agent.enrich.capacity import Accounts
from podresources_agent.enrich.device_health import DeviceHealth
from podresources_agent.enrich.locality import locate
from podresources_agent.enrich.policies_in_force import policies_in_force
from podresources_agent.hardware.survey import Hardware
from podresources_agent.model.capacity import Allocatable, Held
from podresources_agent.model.devices import NO_DEVICES, Devices
from podresources_agent.model.facts import Facts, Tracking
from podresources_agent.model.node_state import NodeState
from podresources_agent.model.pods import TrackedPod
from podresources_agent.model.policies import Policies


class NodeDescriber:
    def __init__(self, overrides: Policies) -> None:
        self._overrides = overrides
        # The allocatable resources are located anew only when they or the hardware change.
        self._reported: tuple[Allocatable, Hardware] | None = None
        self._located = Allocatable()
        self._accounts: Accounts | None = None
        self.health = DeviceHealth()

    def describe(
        self, now: float, facts: Facts, tracking: Tracking, holders: Iterable[TrackedPod], hardware: Hardware
    ) -> NodeState:
        """This brings `health` up to date too."""
        topology, checkpoints, reported = facts.machine.topology, facts.checkpoints, facts.allocatable.value
        policies = policies_in_force(self._overrides, facts.machine.configured, checkpoints, reported, topology)
        if reported is None:
            return NodeState(topology, policies, allocatable_is_stale=facts.allocatable.is_stale)
        if self._reported != (reported, hardware):
            self._reported = reported, hardware
            self._located = replace(reported, devices=locate(reported.devices, hardware))
        if self._accounts is None or self._accounts.basis != (self._located, topology, policies):
            self._accounts = Accounts(self._located, topology, policies)
        self._accounts.follow(tracking.held)
        absent = _absent(self._located.devices, self._accounts, tracking.held, holders)
        self.health.update(now, facts.allocatable, absent, tracking.complete)
        return NodeState(
            topology,
            policies,
            allocatable=self._located,
            availability=self._accounts.availability(locate(absent, hardware), checkpoints),
            withdrawn_devices=self.health.withdrawn,
            unallocatable_devices=self.health.confirmed,
            allocatable_is_stale=facts.allocatable.is_stale,
        )


def _absent(allocatable: Devices, accounts: Accounts, held: Held, holders: Iterable[TrackedPod]) -> Devices:
    """The held devices that are not allocatable. Counting shows whether there are any."""
    if len(held.items) <= len(accounts.held_cpus) + len(allocatable) - len(accounts.free_devices):
        return NO_DEVICES
    missing = held.items.difference(allocatable.keys(), accounts.held_cpus)
    concerned = (pod for pod in holders if pod.conflict or not missing.isdisjoint(pod.items))
    containers = (container for pod in concerned for container in (*pod.all_containers, *pod.withheld))
    return Devices.merged(group for each in containers for group in each.devices.among(missing).groups)


def possible_pools(node: NodeState, facts: Facts, held: Held) -> list[tuple[int, ...]]:
    """The shared pool as kubelet has it and as it will be. Failing both, it with and without the reserved CPUs."""
    available = node.availability
    pools = [facts.checkpoints.shared_cpu_ids, available.shared_cpu_ids if available else None]
    if not any(pools) and node.topology.online_cpu_ids:
        unheld = tuple(cpu for cpu in node.topology.online_cpu_ids if cpu not in held.items)
        pools = [unheld, available.total.free_cpu_ids if available else None]
    return [pool for pool in pools if pool]
