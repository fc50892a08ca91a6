"""What is published about the node itself."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from podresources_agent.model.allotments import Lingerer
from podresources_agent.model.capacity import Allocatable, Availability
from podresources_agent.model.classes import ClassResource
from podresources_agent.model.devices import NO_DEVICES, Devices
from podresources_agent.model.dra import DraAvailability
from podresources_agent.model.hardware import PhysicalDevice
from podresources_agent.model.policies import Policies
from podresources_agent.model.topology import Topology


class HardwareUse(NamedTuple):
    """Where the use of the hardware is not what kubelet's accounts say. agent.proto describes the fields."""

    lingering: tuple[Lingerer, ...] = ()
    occupied_cpu_ids: tuple[int, ...] = ()
    occupied_devices: Devices = NO_DEVICES
    vacant_devices: Devices = NO_DEVICES
    # These physical devices are known only because a pod has them.
    more_devices: tuple[PhysicalDevice, ...] = ()


@dataclass(frozen=True, slots=True)
class NodeState:
    topology: Topology = field(default_factory=Topology)
    policies: Policies = field(default_factory=Policies)
    # Both are None until kubelet has said what is allocatable.
    allocatable: Allocatable | None = None
    availability: Availability | None = None
    class_resources: tuple[ClassResource, ...] = ()
    # These devices were allocatable or are held, and are not allocatable now.
    withdrawn_devices: Devices = NO_DEVICES
    # These are the withdrawn devices, but for those whose plugin may yet register with a restarted kubelet.
    unallocatable_devices: Devices = NO_DEVICES
    # Kubelet's latest GetAllocatableResources failed.
    allocatable_is_stale: bool = False
    # It is None unless the DRA inventory is turned on.
    dra: DraAvailability | None = None
    physical_devices: tuple[PhysicalDevice, ...] = ()
    use: HardwareUse = HardwareUse()  # noqa: RUF009 (It is a tuple.)

    def differs_only_in_use(self, other: "NodeState") -> bool:
        """Whether pods that come and go could account for the difference."""
        in_use_aside = replace(
            self, availability=other.availability, class_resources=other.class_resources, use=other.use
        )
        if self.dra and other.dra and self.dra.offer == other.dra.offer:
            in_use_aside = replace(in_use_aside, dra=other.dra)
        return in_use_aside == other and self._offered_classes() == other._offered_classes()

    def _offered_classes(self) -> object:
        return [
            (resource.resource_name, resource.max_classes, [(each.name, each.schemata) for each in resource.classes])
            for resource in self.class_resources
        ]
