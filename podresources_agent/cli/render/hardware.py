"""What the renderers say where the hardware is not as kubelet has it: lingering pods, and devices in use elsewhere."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.render import troubles, words

Reply = pb.GetAllocatableResourcesResponse

LINGERING_FIX = (
    "Look on the node for the pod's processes, which may hang in a driver. If they cannot be killed, drain the node"
)
UNRECORDED = "the pod's CPUs and devices (which ones is not on record)"


def lingering_pods(holdings: Iterable[pb.Holding]) -> dict[tuple[str, str, str], str]:
    """Say what each lingering pod still has, which is blank if unknown. A key has its namespace, name and UID."""
    ids = defaultdict[tuple[str, str, str], dict[str, dict[str, None]]](dict)
    for each in (each for each in holdings if each.lingering and not each.HasField("until")):
        ids[each.namespace, each.name, each.uid].setdefault(each.resource_name, {})[each.id] = None
    return {
        pod: ", ".join(
            f"{resource} {words.abridged(list(each), troubles.IDS_WIDTH)}" for resource, each in held.items()
        )
        for pod, held in ids.items()
    }


def lingering(holdings: Iterable[pb.Holding]) -> Iterator[str]:
    for (namespace, name, _), held in lingering_pods(holdings).items():
        released = held.strip() or UNRECORDED
        yield f"{namespace}/{name} lingers: kubelet has released {released}, but the pod's processes still run."


def is_in_doubt(amounts: pb.Amounts) -> bool:
    """Whether a pod may have the hardware behind IDs that kubelet takes to be free."""
    return bool(amounts.free) and amounts.HasField("physical") and not amounts.HasField("free_physical")


def doubts(reply: Reply) -> Iterator[str]:
    amounts = (each for capacity in (*reply.numa_nodes, reply.total) for each in capacity.devices)
    if names := ", ".join(sorted({each.resource_name for each in amounts if is_in_doubt(each)})):
        yield (
            f"The free count of {names} is an upper bound: a pod has hardware that the agent cannot identify. Run "
            "'who DEVICE' to see which pod."
        )


def occupied(reply: Reply) -> Iterator[str]:
    yield from (*doubts(reply), *lingering(reply.lingering))
    if reply.occupied_cpu_ids or reply.occupied_devices:
        names = troubles.named(reply.occupied_cpu_ids, reply.occupied_devices, every_id=False)
        yield (
            f"Kubelet may hand out {names}, but a pod already uses that hardware, so it is not counted as free. Run "
            "'who' with the CPU or device to see which pod."
        )


def count_as_the_hardware_is(reply: Reply) -> Reply:
    """Change kubelet's accounts in `reply`, so that what is free is what no pod really has."""
    cpus, gone = set(reply.occupied_cpu_ids), {(each.resource_name, each.id) for each in reply.occupied_devices}
    if gone or reply.vacant_devices:
        free = [*(each for each in reply.free_devices if (each.resource_name, each.id) not in gone)]
        free = sorted([*free, *reply.vacant_devices], key=lambda each: (each.resource_name, each.id))
        del reply.free_devices[:]
        reply.free_devices.extend(free)
    reply.free_cpu_ids[:] = [cpu for cpu in reply.free_cpu_ids if cpu not in cpus]
    for capacity in (*reply.numa_nodes, reply.total):
        node = capacity.id if capacity.HasField("id") else None
        taken = Counter(each.resource_name for each in reply.occupied_devices if node in (None, *each.numa_nodes))
        taken.subtract(each.resource_name for each in reply.vacant_devices if node in (None, *each.numa_nodes))
        if count := len(cpus.intersection(capacity.free_cpu_ids)):
            taken["cpu"], capacity.free_cpu_ids[:] = count, [cpu for cpu in capacity.free_cpu_ids if cpu not in cpus]
            capacity.ClearField("free_cores")
        for amounts in (each for each in (capacity.cpus, *capacity.devices) if taken[each.resource_name]):
            amounts.free -= taken[amounts.resource_name]
            amounts.held += taken[amounts.resource_name]
    return reply
