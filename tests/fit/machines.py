"""Nodes and pods for the model alone, without a daemon."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from podresources_agent.enrich.capacity import Accounts
from podresources_agent.fit.inquiry import predict
from podresources_agent.fit.plans import Host
from podresources_agent.fit.remedy import find_remedy
from podresources_agent.fit.room import MAX_WORK, Filling
from podresources_agent.fit.shares import shares_of
from podresources_agent.fit.spec import parse_spec
from podresources_agent.fit.totals import BoundPod, Controller, node_totals
from podresources_agent.fit.work import Allowance
from podresources_agent.model.capacity import Allocatable, Held
from podresources_agent.model.cpulist import ids_in_mask
from podresources_agent.model.devices import NO_DEVICES, Device, Devices
from podresources_agent.model.evidence import Checkpoints
from podresources_agent.model.node_state import NodeState
from podresources_agent.model.pods import Container, Memory, Pod, PodName
from podresources_agent.model.policies import Policies
from podresources_agent.model.topology import CpuGroup, NumaNode, Topology

GI = 1 << 30
GPU = "example.com/gpu"
READABLE = Checkpoints(admitted={"uid": frozenset()}, has_cpus=True, has_memory=True, has_devices=True)
STATIC = Policies("single-numa-node", "container", (), "static", (), "Static", (0,), feature_gates=())


def topology(nodes=2, cpus=4, memory=4 * GI, distance=lambda one, other: 20):
    """Two sockets, and `cpus` on each node in cores of two."""
    everything = tuple(range(nodes * cpus))
    half = len(everything) // 2

    def numa_node(n):
        distances = tuple((other, 10 if other == n else distance(*sorted((n, other)))) for other in range(nodes))
        return NumaNode(n, everything[n * cpus : (n + 1) * cpus], memory, (), distances)

    return Topology(
        numa_nodes=tuple(map(numa_node, range(nodes))),
        sockets=(CpuGroup(0, everything[:half]), CpuGroup(1, everything[half:])),
        cores=tuple(CpuGroup(cpu // 2, (cpu, cpu + 1)) for cpu in everything[::2]),
        online_cpu_ids=everything,
    )


def devices(*nodes, resource=GPU):
    """One on each of these nodes, or sets of nodes."""
    return tuple(Device(resource, f"{i}", n if isinstance(n, tuple) else (n,)) for i, n in enumerate(nodes))


TWO_EACH = devices(0, 0, 1, 1)


def node(layout=None, gpus=TWO_EACH, held=(), memory=(), withdrawn=(), checkpoints=READABLE, stale=False, **policies):
    """CPU 0 is reserved. `held` has CPUs and devices, and `memory` has (GiB, nodes) that are pinned."""
    layout, policies = layout or topology(), replace(STATIC, **policies)
    pools = [
        Memory(kind, size, (n.id,))
        for n in layout.numa_nodes
        for kind, size in (("memory", 4 * GI), ("hugepages-1Gi", GI))
    ]
    allocatable = Allocatable(
        layout.online_cpu_ids[1:] if policies.cpu_manager_policy == "static" else (),
        Devices.of(gpus),
        tuple(pools) if policies.memory_manager_policy == "Static" else (),
    )
    items = frozenset(item if isinstance(item, int) else item.key for item in held)
    taken = Held(items, tuple(Memory("memory", size * GI, nodes) for size, nodes in memory))
    (accounts := Accounts(allocatable, layout, policies)).follow(taken)
    availability = accounts.availability(NO_DEVICES, checkpoints)
    state = NodeState(layout, policies, allocatable, availability, (), Devices.of(withdrawn))
    return state, stale, checkpoints


def wants(cpu="100m", memory="1Mi", gpu=None, huge=None, **fields):
    limits = {"cpu": cpu, "memory": memory, GPU: gpu, "hugepages-1Gi": huge, **fields.pop("limits", {})}
    return {"resources": {"limits": {name: value for name, value in limits.items() if value is not None}}, **fields}


def sidecar(**amounts):
    return wants(restartPolicy="Always", **amounts)


def spec(*containers, init=()):
    """Containers are named a, b, c, and init containers i, j, k."""
    return {
        "containers": [{"name": chr(ord("a") + index), **each} for index, each in enumerate(containers)],
        "initContainers": [{"name": chr(ord("i") + index), **each} for index, each in enumerate(init)],
    }


def ask(node, pod, policy="", scope=""):
    return finish(predict(parse_spec(pod), Host(*node, policy, scope)))


def finish(steps):
    try:
        while True:
            next(steps)
    except StopIteration as end:
        return end.value


def places(prediction):
    """Such as "a:0 b:01 c:0?1?", where ? marks a node that is left to chance."""
    assert prediction.decision.name == "ADMITTED", prediction.explanation

    def text(nodes):
        return "".join(f"{n}{'' if nodes.certain >> n & 1 else '?'}" for n in ids_in_mask(nodes.possible))

    return " ".join(f"{container.name}:{text(container.nodes)}" for container in prediction.containers)


def rejection(prediction, reason="TopologyAffinityError"):
    assert (prediction.decision.name, prediction.kubelet_reason) == ("REJECTED", reason), prediction
    return prediction.explanation


def doubt(prediction):
    assert prediction.decision.name == "CANNOT_TELL", prediction
    return prediction.explanation


def superchip(chips, memory=4 * GI, cpus=8):
    """Grace Hopper has one chip and 9 NUMA nodes. GB200 has two, with 34. The others are a GPU's, and have no CPUs."""
    count = {1: 9, 2: 34}[chips]
    sockets = tuple(CpuGroup(n, tuple(range(n * cpus, (n + 1) * cpus))) for n in range(chips))
    distances = [
        tuple((other, 10 if other == n else 40 if max(n, other) < chips else 80) for other in range(count))
        for n in range(count)
    ]
    return Topology(
        numa_nodes=tuple(
            NumaNode(n, sockets[n].cpu_ids if n < chips else (), memory, (), distances[n]) for n in range(count)
        ),
        sockets=sockets,
        cores=tuple(CpuGroup(cpu, (cpu,)) for cpu in range(chips * cpus)),
        online_cpu_ids=tuple(range(chips * cpus)),
    )


class Resident(NamedTuple):
    """`memory` has (GiB, nodes). `millis` is what the pod requests besides its exclusive CPUs."""

    name: str
    cpus: tuple = ()
    gpus: tuple = ()
    memory: tuple = ()
    millis: int = 0
    controller: str = "WORKLOAD"

    def published(self):
        memory = tuple(Memory("memory", size * GI, nodes) for size, nodes in self.memory)
        return Pod("ns", self.name, (Container("main", self.cpus, Devices.of(self.gpus), memory),))

    def bound(self):
        requests = {"pods": 1, "cpu": 1000 * len(self.cpus) + self.millis, GPU: len(self.gpus)}
        return BoundPod(requests | {"memory": GI * sum(size for size, _ in self.memory)}, Controller[self.controller])


class Crowded:
    """A node with these residents. `allocatable` is what the API server says, and the rest is as for `node`."""

    def __init__(self, *residents, allocatable=(), policy="", scope="", **fields):
        held = [item for each in residents for item in (*each.cpus, *each.gpus)]
        blocks, reserved = [block for each in residents for block in each.memory], Counter()
        for size, nodes in blocks:
            reserved["memory", nodes[0]] += size * GI
        checkpoints = replace(READABLE, reserved_memory=reserved)
        self.host = Host(*node(held=held, memory=blocks, checkpoints=checkpoints, **fields), policy, scope)
        self.pods = [each.published() for each in residents]
        bound = {PodName("ns", each.name): each.bound() for each in residents}
        self.totals = node_totals(self.host, self.pods, dict(allocatable), bound)

    def filling(self, pod, before=()):
        earlier = [(parse_spec(each), count) for each, count in before]
        return Filling(parse_spec(pod), earlier, self.host, self.totals, shares_of(self.pods, self.host))

    def room(self, pod, wanted=10, without=(), before=()):
        gone = [PodName("ns", name) for name in without]
        return finish(self.filling(pod, before).count(wanted, gone, Allowance(MAX_WORK)))

    def remedy(self, pod, wanted=10, before=()):
        found = finish(find_remedy(self.filling(pod, before), self.room(pod, wanted, before=before), wanted, ()))
        return found._replace(pods=[each.name for each in found.pods])
