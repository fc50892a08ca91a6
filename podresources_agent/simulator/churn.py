"""The demo's workload: pods come and go on a node with two sockets, nine GPUs, and four NICs that use DRA."""

import itertools
import random
import shutil
import uuid
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from podresources_agent.model.devices import Device, Devices
from podresources_agent.model.dra import Health
from podresources_agent.model.pods import Claim, ClaimDevice, Container, Memory, Pod
from podresources_agent.simulator.cgroups import SimulatedCgroups
from podresources_agent.simulator.node import SimulatedNode
from podresources_agent.simulator.sysfs import two_socket_machine, write_sysfs

_GIB = 1 << 30
_NUMA_NODES = (0, 1)
_CPUS_PER_NODE = 32
_GPUS = tuple(Device("nvidia.com/gpu", f"GPU-{index}", (index // 4,)) for index in range(8))
# The ninth GPU is shared by time slicing.
_SLICES = tuple(Device("nvidia.com/gpu.shared", f"GPU-8::{index}", (1,)) for index in range(4))
# These are PCI addresses with their NUMA nodes.
_NIC_PLACES = {"0000:1a:00.0": 0, "0000:1b:00.0": 0, "0000:9a:00.0": 1, "0000:9b:00.0": 1}
_NIC_DRIVER, _NIC_POOL = "nic.example.com", "demo"
_NICS = {address: ClaimDevice(_NIC_DRIVER, _NIC_POOL, f"nic-{index}") for index, address in enumerate(_NIC_PLACES)}

RESOURCE_SLICE = {
    "metadata": {"name": "nics"},
    "spec": {
        "driver": _NIC_DRIVER,
        "pool": {"name": _NIC_POOL, "generation": 1, "resourceSliceCount": 1},
        "devices": [
            {"name": nic.name, "attributes": {"resource.kubernetes.io/pciBusID": {"string": address}}}
            for address, nic in _NICS.items()
        ],
    },
}


class Churn:
    def __init__(self, root: Path) -> None:
        self._node = node = SimulatedNode(root, root / "var/lib/kubelet", SimulatedCgroups(root / "sys/fs/cgroup"))
        self._numbers = itertools.count()
        self._jobs: list[Pod] = []
        machine = two_socket_machine(cores_per_socket=_CPUS_PER_NODE // 2, memory_bytes=128 * _GIB)
        write_sysfs(root, machine, _NIC_PLACES)
        node.configure(machine, _GPUS + _SLICES, scope="container")
        node.report_dra_health({nic.key: Health(nic.name != "nic-3") for nic in _NICS.values()})
        self._start(_pod("kube-system", "kube-proxy-x7k2p", Container("kube-proxy")))
        self._database = _pod("shop", "db-0", Container("postgres", (2, 3), memory=(Memory("memory", 8 * _GIB, (0,)),)))
        self._start(self._database)
        for user, gpu in zip(("ada", "lin"), _SLICES, strict=False):
            self._start(_pod("lab", f"notebook-{user}", Container("jupyter", devices=Devices.of([gpu]))))
        node.kubelet.start()

    def close(self) -> None:
        self._node.kubelet.stop()

    def resource_claim(self, namespace: str, name: str) -> object:
        """The claim as the API server has it, or None."""
        for pod, claim in ((job, claim) for job in self._jobs for claim in job.all_claims):
            if (claim.namespace, claim.name) == (namespace, name):
                results = [
                    {"request": "nic", "driver": d.driver, "pool": d.pool, "device": d.name} for d in claim.devices
                ]
                users = [{"resource": "pods", "name": pod.name, "uid": pod.uid}]
                status = {"allocation": {"devices": {"results": results}}, "reservedFor": users}
                return {"kind": "ResourceClaim", "metadata": {"namespace": namespace, "name": name}, "status": status}
        return None

    def steps(self) -> Iterator[tuple[str, Callable[[], None]]]:
        """What happens next, in words, and the function that makes it happen."""
        kubelet = self._node.kubelet
        while True:
            for _ in range(3):
                if job := self._place_job():
                    self._jobs.append(job)
                    yield f"{job.key} starts", partial(self._start, job)
            while len(self._jobs) > 2:
                job = self._jobs.pop(random.randrange(len(self._jobs)))
                yield f"{job.key} ends", partial(self._end, job)
            yield (
                f"{self._database.key} is replaced by a namesake; kubelet's reply stays the same",
                self._replace_database,
            )
            pods = kubelet.pods
            yield "kubelet restarts, and lists no pods", self._restart_kubelet
            yield "kubelet lists every pod again", partial(setattr, kubelet, "pods", pods)

    def _start(self, pod: Pod) -> None:
        self._node.run(pod)
        for running in self._node.kubelet.pods:
            for container in running.containers:
                self._node.write_container(running, container.name, self._node.enforced(container))

    def _end(self, pod: Pod) -> None:
        self._node.delete(pod)
        for link in self._node.container_logs.iterdir():
            if link.readlink().is_relative_to(self._node.log_directory(pod)):
                link.unlink()
        shutil.rmtree(self._node.log_directory(pod))

    def _replace_database(self) -> None:
        old, self._database = self._database, replace(self._database, uid=str(uuid.uuid4()))
        self._start(self._database)
        self._end(old)

    def _restart_kubelet(self) -> None:
        self._node.kubelet.stop()
        self._node.kubelet.pods = ()
        self._node.kubelet.start()

    def _place_job(self) -> Pod | None:
        held = {item for pod in self._node.kubelet.pods for item in pod.items}
        count = random.choice((1, 2))
        for numa_node in random.sample(_NUMA_NODES, len(_NUMA_NODES)):
            gpus = [gpu for gpu in _GPUS if gpu.numa_nodes == (numa_node,) and gpu.key not in held]
            allocatable = self._node.kubelet.allocatable.cpu_ids
            cpus = [cpu for cpu in allocatable if cpu // _CPUS_PER_NODE == numa_node and cpu not in held]
            if len(gpus) >= count:
                memory = Memory("memory", count * 16 * _GIB, (numa_node,))
                name = f"train-{next(self._numbers)}"
                main = Container("main", tuple(cpus[: 4 * count]), Devices.of(gpus[:count]), (memory,))
                return _pod("ml", name, replace(main, claims=self._claim_nic(name)))
        return None

    def _claim_nic(self, job: str) -> tuple[Claim, ...]:
        """Like the scheduler, this takes the first free device, whatever its NUMA node and health."""
        taken = {nic for pod in self._jobs for claim in pod.containers[0].claims for nic in claim.devices}
        free = [nic for nic in _NICS.values() if nic not in taken]
        return (Claim("ml", f"{job}-nic", (free[0],)),) if free else ()


def _pod(namespace: str, name: str, container: Container) -> Pod:
    return Pod(namespace, name, (container,), uid=str(uuid.uuid4()))
