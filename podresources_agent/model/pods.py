"""A pod at each stage, from kubelet's reply to the store.

    ListedPod    what kubelet lists under a name
    Allocation   what kubelet's checkpoints record under a UID
    TrackedPod   the two together, once they are believed
    Pod          a tracked pod with all that follows from it, as it is published

Tuples are sorted, so that equal contents compare equal however kubelet shuffled them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from podresources_agent.model.api_pod import Owner, Resize, ResizePolicy
from podresources_agent.model.cgroups import Cgroup
from podresources_agent.model.classes import ResourceClass
from podresources_agent.model.details import Alignment, Drift, Enforced
from podresources_agent.model.devices import NO_DEVICES, DeviceKey, Devices
from podresources_agent.model.dra import NO_TRAITS, UNKNOWN_HEALTH, DraKey, Health, Traits
from podresources_agent.model.hardware import UNKNOWN_BACKING, Backing, Grant
from podresources_agent.model.resources import Resources

# Something that only one pod can hold: a CPU, by its number, or a device-plugin device.
Item = int | DeviceKey
NO_ITEMS = frozenset[Item]()

# This stands for the pod as a whole, where a container's name is expected.
POD_LEVEL = ""


class PodName(NamedTuple):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass(frozen=True, slots=True, order=True)
class Memory:
    type: str
    size_bytes: int
    numa_nodes: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True, order=True)
class ClaimDevice:
    driver: str
    pool: str
    name: str
    share_id: str = ""
    # Only kubelet's checkpoint says which of the claim's requests the device is for.
    requests: tuple[str, ...] = ()
    # These three are set only in a published pod.
    traits: Traits = NO_TRAITS
    health: Health = UNKNOWN_HEALTH
    backing: Backing = UNKNOWN_BACKING

    @property
    def key(self) -> DraKey:
        return DraKey(self.driver, self.pool, self.name)

    @property
    def identity(self) -> tuple[str, str, str, str]:
        return self.driver, self.pool, self.name, self.share_id


@dataclass(frozen=True, slots=True, order=True)
class Claim:
    namespace: str
    name: str
    devices: tuple[ClaimDevice, ...] = ()
    cdi_devices: tuple[str, ...] = ()
    # Kubelet's checkpoint has these: the drivers that devices were allocated from, and that have named none.
    unnamed_drivers: tuple[str, ...] = ()
    # The rest is set only in a published pod, where `devices` are narrowed to the requests that the container names.
    requests: tuple[str, ...] = ()
    other_devices: tuple[ClaimDevice, ...] = ()
    is_the_containers: bool = False
    # There is reason to think that the container has only some of `devices`, and it is unknown which.
    may_be_split: bool = False

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def all_devices(self) -> tuple[ClaimDevice, ...]:
        return self.devices + self.other_devices

    @property
    def assignment(self) -> object:
        own, others = ([device.identity for device in each] for each in (self.devices, self.other_devices))
        return self.namespace, self.name, own, others, self.cdi_devices


@dataclass(frozen=True)
class Assignment:
    """What kubelet has given one container."""

    name: str
    cpu_ids: tuple[int, ...] = ()
    devices: Devices = NO_DEVICES
    memory: tuple[Memory, ...] = ()
    claims: tuple[Claim, ...] = ()
    # Only kubelet's checkpoint has the plugins' replies.
    grants: tuple[Grant, ...] = field(default=(), kw_only=True)

    @cached_property
    def items(self) -> frozenset[Item]:
        return union([frozenset(self.cpu_ids), self.devices.key_set])

    def without(self, items: frozenset[Item]) -> "Assignment":
        cpus = tuple(cpu for cpu in self.cpu_ids if cpu not in items)
        return replace(self, cpu_ids=cpus, devices=self.devices.without(items))


@dataclass(frozen=True)
class Container(Assignment):
    cpu_numa_nodes: tuple[int, ...] = ()
    alignment: Alignment | None = None
    enforced: Enforced | None = None
    drift: Drift | None = None
    desired: Resources | None = None
    allocated: Resources | None = None
    cpu_resize_policy: ResizePolicy | None = None
    memory_resize_policy: ResizePolicy | None = None
    classes: tuple[ResourceClass, ...] = ()
    # This is one of the pod's `cgroups`. The event log measures a pod by its repr, and should count it once.
    cgroup: Cgroup | None = field(default=None, repr=False)


class Holder:
    """What the types for a pod have in common. Pod-level CPUs and memory include those of the containers."""

    containers: tuple[Assignment, ...]
    cpu_ids: tuple[int, ...]
    memory: tuple[Memory, ...]

    @property
    def all_containers(self) -> Sequence[Assignment]:
        return self.containers

    @property
    def pinned_memory(self) -> tuple[Memory, ...]:
        return self.memory or tuple([block for container in self.containers for block in container.memory])

    @property
    def container_names(self) -> frozenset[str]:
        return frozenset([container.name for container in self.containers])

    @property
    def has_claims(self) -> bool:
        return any(container.claims for container in self.containers)

    @cached_property
    def items(self) -> frozenset[Item]:
        return union(list(self.items_by_container().values()))

    def items_by_container(self) -> dict[str, frozenset[Item]]:
        return {POD_LEVEL: frozenset(self.cpu_ids)} | {each.name: each.items for each in self.all_containers}


@dataclass(frozen=True)
class Allocation(Holder):
    containers: tuple[Assignment, ...] = ()
    cpu_ids: tuple[int, ...] = ()
    memory: tuple[Memory, ...] = ()
    # The DRA checkpoint names no containers.
    claims: tuple[Claim, ...] = ()

    @property
    def grants(self) -> tuple[Grant, ...]:
        return tuple([grant for container in self.containers for grant in container.grants])

    def init_memory(self, pod: Holder) -> tuple[Memory, ...]:
        """An init container has memory of its own until the next container starts, unless the pod as a whole has it."""
        others = () if pod.memory else (each for each in self.containers if each.name not in pod.container_names)
        return tuple([block for container in others for block in container.memory])

    def shared_with(self, pod: Holder) -> frozenset[Item]:
        """The CPUs and devices that this and the pod give to a container of the same name."""
        ours = self.items_by_container()
        return union([items & ours.get(name, NO_ITEMS) for name, items in pod.items_by_container().items()])


@dataclass(frozen=True)
class ListedPod(Holder):
    namespace: str
    name: str
    containers: tuple[Assignment, ...] = ()
    cpu_ids: tuple[int, ...] = ()
    memory: tuple[Memory, ...] = ()

    @property
    def key(self) -> PodName:
        return PodName(self.namespace, self.name)


@dataclass(frozen=True, slots=True)
class Conflict:
    """What kubelet lists for a pod, but the node's files do not confirm against another pod."""

    cpu_ids: tuple[int, ...]
    devices: Devices
    # These are the same CPUs and devices by container, with the pod's own CPUs under POD_LEVEL.
    containers: tuple[Assignment, ...] = ()


class RivalRoute(Enum):
    KUBELET = auto()
    HARDWARE = auto()
    LINGERING = auto()


@dataclass(frozen=True, slots=True)
class Rival:
    """Another pod that has these CPUs and devices of this one."""

    namespace: str
    name: str
    uid: str
    cpu_ids: tuple[int, ...]
    devices: Devices
    claim_devices: tuple[ClaimDevice, ...] = ()
    route: RivalRoute = RivalRoute.KUBELET


@dataclass(frozen=True)
class TrackedPod(ListedPod):
    uid: str = ""
    # These hold CPUs or devices that only the checkpoints show.
    unlisted_containers: tuple[Assignment, ...] = ()
    conflict: Conflict | None = None
    rivals: tuple[Rival, ...] = ()

    @property
    def all_containers(self) -> Sequence[Assignment]:
        return self.containers + self.unlisted_containers

    @property
    def withheld(self) -> tuple[Assignment, ...]:
        return self.conflict.containers if self.conflict else ()

    @property
    def assignment(self) -> object:
        """The part of a pod that changes only through DELETED and ADDED. A device's NUMA node is no part of it."""
        containers = [
            (c.name, c.cpu_ids, c.devices.ids_by_resource(), c.memory, [claim.assignment for claim in c.claims])
            for c in self.all_containers
        ]
        return containers, len(self.containers), self.cpu_ids, self.memory


@dataclass(frozen=True)
class Pod(TrackedPod):
    containers: tuple[Container, ...] = ()
    unlisted_containers: tuple[Container, ...] = ()
    # Only the checkpoint has these, because no listed container names them.
    unlisted_claims: tuple[Claim, ...] = ()
    cpu_numa_nodes: tuple[int, ...] = ()
    alignment: Alignment | None = None
    qos_class: str = ""
    labels: tuple[tuple[str, str], ...] = ()
    owner: Owner | None = None
    desired: Resources | None = None
    allocated: Resources | None = None
    resize: Resize | None = None
    classes: tuple[ResourceClass, ...] = ()
    cgroups: tuple[Cgroup, ...] = ()

    @property
    def all_containers(self) -> Sequence[Container]:
        return self.containers + self.unlisted_containers

    @property
    def has_claims(self) -> bool:
        return bool(self.unlisted_claims) or super().has_claims

    @property
    def all_claims(self) -> list[Claim]:
        return [*(claim for container in self.containers for claim in container.claims), *self.unlisted_claims]

    @property
    def spare_claims(self) -> tuple[Claim, ...]:
        """The pod as a whole holds these: its claims, each cut down to the devices that no container has."""
        claims = [claim for container in self.containers for claim in container.claims]
        used = {(claim.name, device.identity) for claim in claims for device in claim.devices}
        spare = {c.name: (c, tuple(d for d in c.other_devices if (c.name, d.identity) not in used)) for c in claims}
        cut = (Claim(c.namespace, c.name, devices, c.cdi_devices) for c, devices in spare.values() if devices)
        return *cut, *self.unlisted_claims


def union(sets: Sequence[frozenset[Item]]) -> frozenset[Item]:
    """A set of thousands of devices is shared rather than copied where that is possible."""
    sets = [each for each in sets if each] or [NO_ITEMS]
    return sets[0] if len(sets) == 1 else NO_ITEMS.union(*sets)
