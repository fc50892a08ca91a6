"""What was free of each resource on each NUMA node at one moment, and which pods held the rest."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.history.moments import Moment, containers_of
from podresources_agent.model.cpulist import format_cpu_list

_MOST_IDS = 16


def stocks_of(moment: Moment, resources: Collection[str], pending: Sequence[pb.Pod]) -> list[pb.Stock]:
    """`pending` are the pods that were being admitted, as they were published afterwards."""
    amounts, node_of_cpu = moment.use.amounts, moment.node.topology.node_of_cpu
    pods = [*((pod, False) for pod in moment.pods), *((pod, True) for pod in pending)]
    stocks: list[pb.Stock] = []
    for capacity in (*amounts.numa_nodes, amounts.total):
        node = capacity.id if capacity.HasField("id") else None
        for each in (capacity.cpus, *capacity.memory, *capacity.devices):
            if each.resource_name not in resources or not each.HasField("allocatable"):
                continue
            parts = [stock.amounts for stock in stocks if stock.amounts.resource_name == each.resource_name]
            if node is None and parts and sum(part.allocatable for part in parts) >= each.allocatable:
                continue
            holders = list(_holders(pods, each, node, node_of_cpu))
            rest = max(0, each.held - sum(holder.amount for holder in holders))
            stocks.append(pb.Stock(numa_node=node, amounts=each, holders=holders, unattributed=rest))
    return stocks


def _holders(
    pods: Sequence[tuple[pb.Pod, bool]], amounts: pb.Amounts, node: int | None, node_of_cpu: Mapping[int, int]
) -> Iterator[pb.Stock.Holder]:
    left = amounts.held
    for pod, was_pending in pods:
        holder = _share(pod, amounts.resource_name, node, node_of_cpu)
        # A pod that was half admitted did not have all of its assignment yet.
        if holder.amount and not (was_pending and holder.amount > left and not holder.spans_nodes):
            holder.was_pending, left = was_pending, left - holder.amount
            yield holder


def _share(pod: pb.Pod, resource: str, node: int | None, node_of_cpu: Mapping[int, int]) -> pb.Stock.Holder:
    holder, containers = pb.Stock.Holder(namespace=pod.namespace, name=pod.name, uid=pod.uid), containers_of(pod)
    if resource == "cpu":
        cpus = {*pod.cpu_ids, *(cpu for each in containers for cpu in each.cpu_ids)}
        cpus = {cpu for cpu in cpus if node in (None, node_of_cpu.get(cpu))}
        holder.amount, holder.ids[:] = len(cpus), [format_cpu_list(cpus)]
    elif devices := [device for each in containers for device in each.devices if device.resource_name == resource]:
        ids = sorted({device.id for device in devices if node in (None, *device.numa_nodes)})
        holder.amount, holder.ids[:] = len(ids), ids[:_MOST_IDS]
    else:
        # Pod-level memory includes the containers' memory.
        for block in pod.memory or (block for each in pod.containers for block in each.memory):
            if block.type == resource and node in (None, *block.numa_nodes):
                holder.amount += block.size_bytes
                holder.spans_nodes |= node is not None and len(block.numa_nodes) > 1
    return holder
