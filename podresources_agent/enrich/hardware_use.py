"""Keeps the model of the hardware, and who occupies it, in step with the published and the lingering pods."""

from collections.abc import Container, Mapping
from dataclasses import replace

from podresources_agent.hardware.free import hardware_use
from podresources_agent.hardware.occupancy import Occupancy, Occupant
from podresources_agent.hardware.surveyor import Surveyor
from podresources_agent.model.allotments import Lingerer, allotments_of
from podresources_agent.model.devices import NO_DEVICES
from podresources_agent.model.dra import DeviceState, DraKey, Pools
from podresources_agent.model.facts import Facts
from podresources_agent.model.node_state import NodeState
from podresources_agent.model.pods import Pod, PodName

_NO_POOLS = Pools()


class HardwareInUse:
    def __init__(self) -> None:
        self._surveyor = Surveyor()
        self._lingerers: dict[Occupant, Lingerer] = {}
        self._inputs: object = None
        self._node = NodeState()
        self.hardware, self.occupancy = self._surveyor.hardware, Occupancy()
        # These are the DRA devices whose hardware a pod has, although no listed pod has claimed them.
        self.dra_states: Mapping[DraKey, DeviceState] = {}
        # The rivals of these pods may have changed. The caller empties it.
        self.affected: set[Occupant] = set()

    def survey(self, facts: Facts, claimed: Container[str | DraKey]) -> bool:
        """Return whether every pod that has devices must be described again."""
        allocatable, inventory = facts.allocatable.value, facts.dra.inventory
        offered = allocatable.devices if allocatable else NO_DEVICES, inventory.pools if inventory else _NO_POOLS
        has_changed = self._surveyor.update(facts.hardware, *offered, self.occupancy, claimed)
        self.hardware = self._surveyor.hardware
        return has_changed

    def put(self, pod: Pod, unread_claims: Container[str] = ()) -> None:
        """A claim counts once its ResourceClaim has been asked for, since that may show it to have admin access."""
        held = (each for _, each in allotments_of(pod) if f"{pod.namespace}/{each.claim}" not in unread_claims)
        self.affected |= self.occupancy.put(Occupant(pod.key, pod.uid), held, self.hardware)

    def remove(self, name: PodName, uid: str) -> None:
        self.affected |= self.occupancy.put(Occupant(name, uid), (), self.hardware)

    def set_lingering(self, lingerers: tuple[Lingerer, ...]) -> None:
        old, self._lingerers = self._lingerers, {Occupant(each.pod, each.uid, lingers=True): each for each in lingerers}
        for who in old.keys() | self._lingerers.keys():
            held = [allotment for _, allotment in self._lingerers[who].allotments] if who in self._lingerers else []
            self.affected |= self.occupancy.put(who, held, self.hardware)

    def add_to(self, node: NodeState) -> NodeState:
        """`node` has kubelet's accounts. This returns the same object for as long as nothing changes."""
        occupancy, available, surveyor = self.occupancy, node.availability, self._surveyor
        if (inputs := (node, surveyor.counts, occupancy.revision)) != self._inputs:
            self._inputs, in_use = inputs, occupancy.offers_in_use()
            self.dra_states = {offer.name: state for offer, state in in_use.items() if isinstance(offer.name, DraKey)}
            self._node = replace(
                node,
                availability=available and surveyor.counts.add_to(available, occupancy),
                physical_devices=surveyor.devices,
                use=hardware_use(
                    tuple(self._lingerers.values()), available, occupancy, self.hardware, surveyor.allocatable
                ),
            )
        return self._node
