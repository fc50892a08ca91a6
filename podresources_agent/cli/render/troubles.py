"""What is wrong with the CPUs and devices that a pod holds: another pod has them too, or they are unhealthy."""

from collections.abc import Iterator, Sequence

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.render import dra, words
from podresources_agent.model.cpulist import format_cpu_list

# A sentence has room for four GPU UUIDs.
IDS_WIDTH = 170
_BRIEF_WIDTH = 24
_UNALLOCATABLE = "unallocatable: unhealthy, or withdrawn by the device plugin"
_RIVALRIES = {
    pb.Rival.KUBELET: "kubelet also lists {pod} with {names}",
    pb.Rival.HARDWARE: "{pod} was also given the hardware behind {names}, and it was not meant to be shared",
    pb.Rival.LINGERING: "{pod} lingers on {names}: kubelet has released that pod, but its processes still run",
}


def sentences(pod: pb.Pod, *, every_id: bool = False) -> Iterator[str]:
    for rival in pod.rivals:
        names = [named(rival.cpu_ids, rival.devices, every_id=every_id), *words.dra_names(rival.claim_devices)]
        yield _RIVALRIES[rival.route].format(pod=words.name(rival), names=", ".join(filter(None, names)))
    yield from unallocatable(words.unhealthy_devices(pod), every_id=every_id, end="")
    yield from dra.unhealthy(words.dra_devices(pod), every_id=every_id)


def unallocatable(devices: Sequence[pb.Device], *, every_id: bool = False, end: str = ".") -> Iterator[str]:
    for resource, indexes in words.by_resource(devices):
        ids = [devices[index].id for index in indexes]
        shown = ",".join(ids) if every_id else words.abridged(ids, IDS_WIDTH)
        yield f"{resource} {shown} {'is' if len(ids) == 1 else 'are'} {_UNALLOCATABLE}{end}"


def brief(pod: pb.Pod) -> dict[str, str]:
    """Map "contested" and "unhealthy" to the CPUs and devices that they apply to, if any."""
    # An older daemon sends no rivals.
    sides: list[pb.Conflict | pb.Rival] = [pod.conflict, *pod.rivals]
    cpus = format_cpu_list({cpu for side in sides for cpu in side.cpu_ids})
    claimed = words.dra_names(words.unhealthy_dra_devices(words.dra_devices(pod)), lambda device: device.name)
    twice = sorted({device.name for rival in pod.rivals for device in rival.claim_devices})
    names = {
        "contested": [*([f"cpu{cpus}"] if cpus else []), *words.device_ids(*(side.devices for side in sides)), *twice],
        "unhealthy": [*words.device_ids(words.unhealthy_devices(pod)), *claimed],
    }
    return {trouble: words.abridged(ids, _BRIEF_WIDTH) for trouble, ids in names.items() if ids}


def named(cpu_ids: Sequence[int], devices: Sequence[pb.Device], *, every_id: bool) -> str:
    names = [f"cpu {format_cpu_list(cpu_ids)}"] if cpu_ids else []
    if every_id or len(devices) <= words.MOST_IDS:
        names += [f"{device.resource_name} {device.id}" for device in devices]
    else:
        names.append(words.count(len(devices), "device"))
    return ", ".join(names)
