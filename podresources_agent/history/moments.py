"""Puts stored states together into the node at one moment: as replies, or as the model of admission needs it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields
from functools import cached_property
from math import inf
from typing import Any

from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.history.enums import member
from podresources_agent.history.errors import HistoryUnavailableError, UnknownPastError
from podresources_agent.history.queries import Past
from podresources_agent.history.records import Cause
from podresources_agent.history.states import LAYOUT, OFFER, POD, USE
from podresources_agent.history.timeline import Instant, WallGap
from podresources_agent.messages.node import encode_devices, memory_group_messages
from podresources_agent.messages.pods import timestamp
from podresources_agent.model.capacity import Allocatable, Amounts, Availability, Capacity, Management
from podresources_agent.model.devices import DeviceGroup, Devices
from podresources_agent.model.evidence import Checkpoints
from podresources_agent.model.memory_groups import groups_in_force
from podresources_agent.model.node_state import NodeState
from podresources_agent.model.pods import Memory
from podresources_agent.model.policies import POLICY_NAMES, Basis, Finding, Policies
from podresources_agent.model.topology import CpuGroup, Hugepages, NumaNode, Topology
from podresources_agent.store.filters import Filter
from podresources_agent.store.store import Snapshot

_CAUSES = {
    Cause.AGENT_DOWN: "the agent was not running then",
    Cause.KUBELET_DOWN: "kubelet was down or restarting then",
    Cause.CLOCK_STEP: "the node's clock skipped that time",
    Cause.NOT_SAVED: "the agent could not save its history then",
}


def spell(time: float) -> str:
    return Timestamp(seconds=int(time)).ToJsonString()


def _unobserved(gap: WallGap) -> str:
    if gap.since == -inf:
        return f"that is before the agent's history, which begins at {spell(gap.until)}"
    if gap.cause is Cause.NO_HISTORY:
        return f"that is older than the states that the agent still has, which begin at {spell(gap.until)}"
    return f"{_CAUSES[gap.cause]}, from {spell(gap.since)} {'until now' if gap.is_open else f'to {spell(gap.until)}'}"


def containers_of(pod: pb.Pod) -> list[pb.Container]:
    return [*pod.containers, *pod.unlisted_containers]


class Moment:
    """Decoding can take seconds on a node with very many devices, so use it in the keeper's thread."""

    def __init__(self, time: float, parts: Mapping[str, Sequence[bytes]]) -> None:
        """`parts` has the states by kind. Raises UnknownPastError if a kind is missing."""
        if not all(map(parts.get, (LAYOUT, OFFER, USE))):
            raise UnknownPastError(
                f"the node's state at {spell(time)} is unknown: the agent has no record of that time"
            )
        self.time = time
        self.pods = sorted(map(pb.Pod.FromString, parts.get(POD, ())), key=lambda pod: (pod.namespace, pod.name))
        self.layout = pb.PastLayout.FromString(b"".join(parts[LAYOUT]))
        self.use = pb.PastUse.FromString(b"".join(parts[USE]))
        self._offer = pb.PastOffer.FromString(b"".join(parts[OFFER]))

    @classmethod
    def at(cls, past: Past, at: Instant) -> "Moment":
        """Raises UnknownPastError if the node's state at that time is unknown."""
        if gaps := past.gaps(at, at, "states"):
            raise UnknownPastError(f"the node's state at {spell(at.wall)} is unknown: {_unobserved(gaps[0])}")
        parts = defaultdict(list)
        for state in past.states(at.uptime, at.uptime):
            parts[state.kind].append(state.data)
        return cls(at.wall, parts)

    def list_reply(self, wanted: Filter) -> bytes:
        pods = (pod for pod in self.pods if matches(pod, wanted))
        reply = pb.ListResponse(pods=pods, metadata_problem=self.use.metadata_problem, at=timestamp(self.time))
        reply.lingering.extend(each for each in self.use.amounts.lingering if wanted.namespace in ("", each.namespace))
        return reply.SerializeToString()

    def topology_reply(self) -> bytes:
        reply = pb.GetTopologyResponse(at=timestamp(self.time))
        reply.MergeFrom(self.layout.topology)
        return reply.SerializeToString()

    def allocatable_reply(self) -> bytes:
        node = self.node
        if node.allocatable is None or node.availability is None:
            raise HistoryUnavailableError("kubelet had not said what is allocatable at that time")
        reply = pb.GetAllocatableResourcesResponse(at=timestamp(self.time))
        reply.MergeFrom(self._offer.allocatable)
        reply.MergeFrom(self.use.amounts)
        # A device that was not free comes a second time, with its state.
        dra: dict[tuple[str, str, str], pb.ClaimDevice] = {}
        for each in reply.dra_devices:
            dra.setdefault((each.driver, each.pool, each.name), each).state = each.state
        devices = [dra[key] for key in sorted(dra)]
        rest = pb.GetAllocatableResourcesResponse(
            dra_devices=devices,
            free_dra_devices=[each for each in devices if each.state == pb.ClaimDevice.FREE],
            memory_groups=memory_group_messages(node.availability),
            unlisted_holders=(
                pb.UnlistedHolder(namespace=pod.namespace, name=pod.name, uid=pod.uid, container=held)
                for pod in self.pods
                for held in pod.unlisted_containers
            ),
        )
        reply.ClearField("dra_devices")
        reply.MergeFrom(rest)
        reply.physical_devices.sort(key=lambda each: each.id)
        return b"".join([reply.SerializeToString(), *encode_devices(node, node.allocatable, node.availability)])

    @cached_property
    def node(self) -> NodeState:
        """It has no classes and no DRA devices, which admission does not depend on."""
        topology, policies = _topology(self.layout.topology), _policies(self.layout)
        if not self.use.HasField("amounts"):
            return NodeState(topology, policies)
        offer, amounts = self._offer, self.use.amounts
        memory = tuple(Memory(each.type, each.size_bytes, tuple(each.numa_nodes)) for each in offer.allocatable.memory)
        devices = _devices(offer.devices)
        held = {(d.resource_name, d.id) for pod in self.pods for each in containers_of(pod) for d in each.devices}
        held.update(_devices(self.use.unpublished_devices).keys())
        pinned = frozenset(tuple(nodes.ids) for nodes in self.use.memory_groups)
        available = Availability(
            _capacity(amounts.total),
            tuple(map(_capacity, amounts.numa_nodes)),
            devices.without(held),
            tuple(amounts.shared_cpu_ids),
            member(pb.Management, amounts.cpu_management, Management.MANAGEMENT_UNKNOWN),
            member(pb.Management, amounts.memory_management, Management.MANAGEMENT_UNKNOWN),
            amounts.free_is_upper_bound,
            pinned,
            groups_in_force(pinned, self._memory_cells),
        )
        return NodeState(
            topology,
            policies,
            Allocatable(tuple(offer.allocatable.cpu_ids), devices, memory, frozenset(offer.on_no_node)),
            available,
            withdrawn_devices=_devices(offer.withdrawn_devices),
            unallocatable_devices=_devices(offer.unallocatable_devices),
            allocatable_is_stale=amounts.stale,
        )

    @property
    def _memory_cells(self) -> dict[int, tuple[int, ...]]:
        return {node: tuple(cell.ids) for node, cell in self.use.memory_cells.items()}

    def for_model(self) -> tuple[Snapshot, Checkpoints]:
        use = self.use
        return Snapshot(0, stale=False, node=self.node), Checkpoints(
            # The model asks only whether there are any.
            admitted={"": frozenset()} if use.has_admitted else {},
            memory_cells=self._memory_cells,
            device_resources=frozenset(use.device_resources),
            has_cpus=use.has_cpus,
            has_memory=use.has_memory,
            has_devices=use.has_devices,
        )


def matches(pod: pb.Pod, wanted: Filter) -> bool:
    return wanted.accepts(pod.namespace, _resource_names(pod), bool(_claims(pod)))


def _resource_names(pod: pb.Pod) -> Iterator[str]:
    holders: list[pb.Pod | pb.Container] = [pod, *containers_of(pod)]
    yield from ("cpu" for each in holders if each.cpu_ids)
    yield from (block.type for each in holders for block in each.memory)
    for each in containers_of(pod):
        yield from (device.resource_name for device in each.devices)
    for claim in _claims(pod):
        yield from (*claim.unnamed_drivers, *(device.driver for device in (*claim.devices, *claim.other_devices)))


def _claims(pod: pb.Pod) -> list[pb.Claim]:
    return [*(claim for each in pod.containers for claim in each.claims), *pod.unlisted_claims]


def _optional(message: Message, field: str) -> Any:
    return getattr(message, field) if message.HasField(field) else None


def _devices(groups: Iterable[pb.PastOffer.Devices]) -> Devices:
    return Devices.of_groups(
        DeviceGroup(g.resource_name, tuple(g.ids), tuple(g.numa_nodes), g.looked_up, g.unallocatable) for g in groups
    )


def _capacity(capacity: pb.Capacity) -> Capacity:
    def amounts(each: pb.Amounts) -> Amounts:
        return Amounts(each.resource_name, *(_optional(each, field.name) for field in fields(Amounts)[1:]))

    return Capacity(
        _optional(capacity, "id"),
        amounts(capacity.cpus),
        tuple(capacity.free_cpu_ids),
        _optional(capacity, "free_cores"),
        tuple(map(amounts, capacity.memory)),
        tuple(map(amounts, capacity.devices)),
    )


def _topology(layout: pb.GetTopologyResponse) -> Topology:
    def groups(messages: Iterable[pb.CpuGroup]) -> tuple[CpuGroup, ...]:
        return tuple(CpuGroup(_optional(each, "id"), tuple(each.cpu_ids)) for each in messages)

    nodes = (
        NumaNode(
            node.id,
            tuple(node.cpu_ids),
            _optional(node, "memory_bytes"),
            tuple(Hugepages(pool.page_size_bytes, pool.count) for pool in node.hugepages),
            tuple(sorted(node.distances.items())),
            tuple(node.other_local_cpu_ids),
        )
        for node in layout.numa_nodes
    )
    return Topology(
        tuple(nodes),
        groups(layout.sockets),
        groups(layout.cores),
        groups(layout.last_level_caches),
        tuple(layout.online_cpu_ids) or None,
        tuple(layout.offline_cpu_ids),
        tuple(layout.isolated_cpu_ids),
    )


def _policies(layout: pb.PastLayout) -> Policies:
    def finding(name: str) -> Finding:
        owner = layout if name == "feature_gates" else layout.topology
        value, origin = getattr(owner, name), layout.topology.policy_origins.get(name, pb.PolicyOrigin())
        if isinstance(value, pb.PolicyOptions):
            value = tuple(sorted(value.values.items())) if _optional(owner, name) is not None else None
        else:
            value = (value if isinstance(value, str) else tuple(value)) or None
        return Finding(value, member(pb.PolicyOrigin.Basis, origin.basis, Basis.UNKNOWN), origin.detail)

    return Policies.of({name: finding(name) for name in POLICY_NAMES}, is_stale=layout.topology.stale)
