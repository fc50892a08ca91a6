"""A pod's life on a node, step by step, in the order in which a real kubelet takes the steps."""

import json
import shutil
import time
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from podresources_agent.model.capacity import Allocatable
from podresources_agent.model.cpulist import format_cpu_list
from podresources_agent.model.details import Enforced
from podresources_agent.model.devices import Device, Devices
from podresources_agent.model.dra import DraKey, Health
from podresources_agent.model.pods import Container, Memory, Pod
from podresources_agent.model.topology import Topology
from podresources_agent.simulator.cgroups import SimulatedCgroups, container_id
from podresources_agent.simulator.checkpoints import admission_checkpoints, dra_checkpoint, dra_health_state
from podresources_agent.simulator.files import put
from podresources_agent.simulator.kubelet import SimulatedKubelet

_RESERVED_BYTES = 1 << 30


class SimulatedNode:
    """Lives below `root`, which is what to give the daemon as --host-root."""

    def __init__(self, root: Path, kubelet_root: Path, cgroups: SimulatedCgroups) -> None:
        self.root = root
        self.kubelet_root = kubelet_root
        self.device_plugins = root / "var/lib/kubelet/device-plugins"
        self.pod_logs = root / "var/log/pods"
        self.container_logs = root / "var/log/containers"
        self.kubelet = SimulatedKubelet(self.kubelet_root / "pod-resources/kubelet.sock")
        self.cgroups = cgroups
        self.replies: dict[tuple[str, str], bytes] = {}
        self._checkpointed: dict[str, Pod] = {}
        self.pod_logs.mkdir(parents=True, exist_ok=True)
        self.container_logs.mkdir(exist_ok=True)
        self.topology = Topology()
        self._write_checkpoints()

    def configure(self, topology: Topology, devices: Sequence[Device], scope: str) -> None:
        """Give kubelet this hardware and static policies, and reserve the first core."""
        self.topology = topology
        reserved = topology.cores[0].cpu_ids
        config = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "cpuManagerPolicy": "static",
            "memoryManagerPolicy": "Static",
            "topologyManagerPolicy": "single-numa-node",
            "topologyManagerScope": scope,
            "reservedSystemCPUs": format_cpu_list(reserved),
        }
        put(self.kubelet_root / "config.yaml", json.dumps(config))
        self.kubelet.allocatable = Allocatable(
            cpu_ids=tuple(cpu for cpu in topology.online_cpu_ids or () if cpu not in reserved),
            devices=Devices.of(devices),
            memory=tuple(
                Memory("memory", (n.memory_bytes or 0) - _RESERVED_BYTES, (n.id,)) for n in topology.numa_nodes
            ),
        )
        self._write_checkpoints()

    @property
    def shared_pool(self) -> tuple[int, ...]:
        held = {item for pod in self._checkpointed.values() for item in pod.items}
        return tuple(cpu for cpu in self.topology.online_cpu_ids or () if cpu not in held)

    def enforced(self, container: Container) -> Enforced:
        """Return what the container's cgroup says if it follows the assignment."""
        nodes = {node for block in container.memory for node in block.numa_nodes}
        everywhere = (node.id for node in self.topology.numa_nodes)
        return Enforced(container.cpu_ids or self.shared_pool, memory_nodes=tuple(nodes or everywhere))

    def write_container(self, pod: Pod, name: str, enforced: Enforced, restart_count: int = 0) -> None:
        """Write the container's cgroup, and the link to its log that gives its ID."""
        self.cgroups.enforce(self.cgroups.container_path(pod, name, restart_count), enforced)
        stem = f"{pod.name}_{pod.namespace}_{name}-{container_id(pod, name, restart_count)}"
        link = self.container_logs / f"{stem[:251]}.log"
        if not link.is_symlink():
            link.symlink_to(self.log_directory(pod) / name / f"{restart_count}.log")

    def run(self, pod: Pod) -> None:
        self.admit(pod)
        self.make_log_directory(pod)
        self.cgroups.start_containers(pod)

    def admit(self, pod: Pod) -> None:
        """As far as a pod gets that waits for a volume."""
        self.list(pod)
        self.checkpoint(pod)
        self.cgroups.create(pod)
        (self.kubelet_root / "pods" / pod.uid).mkdir(parents=True, exist_ok=True)

    def delete(self, pod: Pod) -> None:
        """Gracefully. The log directory and the checkpoint entries stay behind, as they do on a real node."""
        self.cgroups.stop_containers(pod)
        self.unlist(pod)
        self.clean_up(pod)

    def clean_up(self, pod: Pod) -> None:
        self.cgroups.remove(pod)
        shutil.rmtree(self.kubelet_root / "pods" / pod.uid, ignore_errors=True)

    def list(self, pod: Pod) -> None:
        """Put the pod in kubelet's reply, in the place of any namesake."""
        self.kubelet.pods = (*(other for other in self.kubelet.pods if other.key != pod.key), pod)

    def unlist(self, pod: Pod) -> None:
        self.kubelet.pods = tuple(other for other in self.kubelet.pods if other.uid != pod.uid)

    def checkpoint(self, *pods: Pod) -> None:
        """Record the pods. Only now does kubelet drop the entries of pods that have ended."""
        listed = {other.uid for other in self.kubelet.pods}
        self._checkpointed = {uid: other for uid, other in self._checkpointed.items() if uid in listed}
        self._checkpointed.update((pod.uid, pod) for pod in pods)
        self._write_checkpoints()

    def _write_checkpoints(self) -> None:
        for path, text in self._checkpoint_files(self._checkpointed.values()).items():
            put(path, text)

    def _checkpoint_files(self, pods: Collection[Pod]) -> dict[Path, str]:
        contents = pods, self.shared_pool, self.kubelet.allocatable, self.replies
        files = admission_checkpoints(self.kubelet_root, self.device_plugins, *contents)
        return files | {self.kubelet_root / "dra_manager_state": dra_checkpoint(pods)}

    def report_dra_health(self, reports: Mapping[DraKey, Health], timeout_seconds: float = 0) -> None:
        """Replaces all reports, and registers their drivers. Kubelet writes this file only when a report changes."""
        for driver in {key.driver for key in reports}:
            put(self.dra_socket(driver), "")
        put(self.kubelet_root / "dra_health_state", dra_health_state(reports, time.time(), timeout_seconds))

    def dra_socket(self, driver: str) -> Path:
        return self.kubelet_root / "plugins_registry" / f"{driver}-reg.sock"

    def make_log_directory(self, pod: Pod) -> None:
        for container in pod.containers:
            (self.log_directory(pod) / container.name).mkdir(parents=True, exist_ok=True)

    def log_directory(self, pod: Pod) -> Path:
        return self.pod_logs / f"{pod.namespace}_{pod.name}_{pod.uid}"
