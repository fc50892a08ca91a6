"""A pod's life on a node, step by step, in the order in which a real kubelet takes the steps."""

import shutil
from pathlib import Path

from podresources_agent.core.model import Pod
from podresources_agent.simulator.cgroups import Layout, SimulatedCgroups
from podresources_agent.simulator.checkpoints import write_checkpoints
from podresources_agent.simulator.kubelet import SimulatedKubelet


class SimulatedNode:
    """Lives below `root`, which is what to give the daemon as --host-root."""

    def __init__(self, root: Path, layout: Layout | None = None, kubelet_root: str = "var/lib/kubelet") -> None:
        self.root = root
        self.kubelet_root = root / kubelet_root
        self.device_plugins = root / "var/lib/kubelet/device-plugins"
        self.pod_logs = root / "var/log/pods"
        self.kubelet = SimulatedKubelet(self.kubelet_root / "pod-resources/kubelet.sock")
        self.cgroups = SimulatedCgroups(root / "sys/fs/cgroup", layout or Layout())
        self._checkpointed: dict[str, Pod] = {}
        self.pod_logs.mkdir(parents=True, exist_ok=True)
        write_checkpoints(self.kubelet_root, self.device_plugins, [])

    def run(self, pod: Pod) -> None:
        self.admit(pod)
        self.make_log_folder(pod)
        self.cgroups.start_containers(pod)

    def admit(self, pod: Pod) -> None:
        """As far as a pod gets that waits for a volume."""
        self.list(pod)
        self.checkpoint(pod)
        self.cgroups.create(pod)
        (self.kubelet_root / "pods" / pod.uid).mkdir(parents=True, exist_ok=True)

    def delete(self, pod: Pod) -> None:
        """Gracefully. The log folder and the checkpoint entries stay behind, as they do on a real node."""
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

    def checkpoint(self, pod: Pod) -> None:
        """Record the pod. Only now does kubelet drop the entries of pods that have ended."""
        listed = {other.uid for other in self.kubelet.pods}
        self._checkpointed = {uid: other for uid, other in self._checkpointed.items() if uid in listed}
        self._checkpointed[pod.uid] = pod
        write_checkpoints(self.kubelet_root, self.device_plugins, self._checkpointed.values())

    def make_log_folder(self, pod: Pod) -> None:
        for container in pod.containers:
            (self.log_folder(pod) / container.name).mkdir(parents=True, exist_ok=True)

    def log_folder(self, pod: Pod) -> Path:
        return self.pod_logs / f"{pod.namespace}_{pod.name}_{pod.uid}"
