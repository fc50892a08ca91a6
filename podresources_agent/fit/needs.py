"""Works out what each container, or the pod as a whole, requests from the managers."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from podresources_agent.fit.spec import HUGEPAGES, ContainerSpec, PodSpec, Quantities, Role, peak


@dataclass(frozen=True, slots=True)
class Need:
    # The name is empty for the pod as a whole.
    container: str
    role: Role
    cpus: int
    # Memory is in bytes by type, and devices are by resource. An explicit zero affects alignment, so it is kept.
    memory: Mapping[str, int]
    devices: Mapping[str, int]
    # The request for these types has a fraction of a byte, as 1.1Gi does. The memory manager rejects that.
    fractional_memory: tuple[str, ...] = ()
    # The pod is Guaranteed by its pod-level resources, and the memory manager is asked for nothing for this container.
    is_unpinned_among_pinned: bool = False

    @property
    def pins_memory(self) -> bool:
        return bool(self.memory) or self.is_unpinned_among_pinned

    @property
    def is_empty(self) -> bool:
        return not (self.cpus or self.pins_memory or self.devices)


@dataclass(frozen=True, slots=True)
class Pinning:
    """Says what the node's managers would pin for a Guaranteed pod."""

    cpus: bool
    memory: bool
    plugins: Collection[str]

    def need(self, container: str, role: Role, requests: Quantities, limits: Quantities) -> Need:
        cpus = requests.get("cpu", 0)
        memory = {
            name: size
            for name, size in requests.items()
            if self.memory and (name == "memory" or name.startswith(HUGEPAGES))
        }
        return Need(
            container,
            role,
            int(cpus) if self.cpus and cpus.denominator == 1 else 0,
            {name: int(memory[name]) for name in sorted(memory, key=lambda name: (name != "memory", name))},
            {name: int(count) for name, count in sorted(limits.items()) if name in self.plugins},
            tuple(name for name, size in memory.items() if size.denominator > 1),
        )


def container_needs(pod: PodSpec, pinning: Pinning) -> list[Need]:
    is_guaranteed = pod.is_guaranteed

    def need(container: ContainerSpec) -> Need:
        is_pinned = is_guaranteed and container.is_guaranteed
        made = pinning.need(container.name, container.role, container.requests if is_pinned else {}, container.limits)
        return replace(made, is_unpinned_among_pinned=pinning.memory and is_guaranteed and not is_pinned)

    return [need(container) for container in pod.containers]


def pod_need(needs: Sequence[Need], *, with_all_memory: bool = False) -> Need:
    """Returns the most that the pod's containers need at any one time."""

    def peaks(names: Iterable[str], amounts: Callable[[Need], Mapping[str, int]]) -> dict[str, int]:
        return {name: peak((need.role, amounts(need).get(name, 0)) for need in needs) for name in dict.fromkeys(names)}

    # Before 1.38, the memory manager overlooks a type that no app container wants.
    counted = [need for need in needs if with_all_memory or need.role is Role.APP]
    return Need(
        "",
        Role.APP,
        peak((need.role, need.cpus) for need in needs),
        peaks((name for need in counted for name in need.memory), lambda need: need.memory),
        peaks(sorted(name for need in needs for name in need.devices), lambda need: need.devices),
        tuple(name for need in needs for name in need.fractional_memory),
    )
