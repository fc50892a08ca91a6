"""Adds to a pod the others that have its hardware by another route, or that linger on what it was given."""

from collections import defaultdict
from dataclasses import replace

from podresources_agent.hardware.occupancy import Occupancy, Occupant
from podresources_agent.model.devices import Devices
from podresources_agent.model.pods import Pod, Rival, RivalRoute


def with_rivals(pod: Pod, occupancy: Occupancy) -> Pod:
    shared = defaultdict[Occupant, set[object]](set)
    for them, allotment, items in occupancy.rivals(Occupant(pod.key, pod.uid)):
        shared[them].update(items if allotment.cpu_ids else ((allotment.resource_name, each) for each in items))
    if not shared:
        return pod
    claimed = {device.key: device for claim in pod.all_claims for device in claim.all_devices}

    def rival(them: Occupant, items: set[object]) -> Rival:
        return Rival(
            *(*them.pod, them.uid),
            cpu_ids=tuple(sorted(item for item in items if isinstance(item, int))),
            devices=Devices.of({device for each in pod.all_containers for device in each.devices.among(items)}),
            claim_devices=tuple(claimed[key] for key in sorted(claimed) if (key.driver, key.id) in items),
            route=RivalRoute.LINGERING if them.lingers else RivalRoute.HARDWARE,
        )

    return replace(pod, rivals=(*pod.rivals, *(rival(*pair) for pair in shared.items())))
