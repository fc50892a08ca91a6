"""A node's cgroup tree, as kubelet makes it under cgroup v2 with the systemd driver."""

import hashlib
import shutil
from pathlib import Path

from podresources_agent.model.cpulist import format_cpu_list
from podresources_agent.model.details import Enforced
from podresources_agent.model.pods import Pod
from podresources_agent.simulator.files import put


class SimulatedCgroups:
    def __init__(self, mount: Path) -> None:
        self._top = mount
        self._mount_controllers()
        for tier in ("burstable", "besteffort"):
            self._path("kubepods", tier).mkdir(parents=True, exist_ok=True)

    def pod_path(self, pod: Pod) -> Path:
        guaranteed = pod.cpu_ids or pod.memory or any(each.cpu_ids or each.memory for each in pod.containers)
        return self._path("kubepods", *(() if guaranteed else ("burstable",)), f"pod{pod.uid}")

    def create(self, pod: Pod) -> None:
        self.pod_path(pod).mkdir(exist_ok=True)
        self._set_populated(pod, False)

    def start_containers(self, pod: Pod) -> None:
        for name in ("the sandbox", *pod.container_names):
            self.container_path(pod, name).mkdir(exist_ok=True)
        self._set_populated(pod, True)

    def container_path(self, pod: Pod, name: str, restart_count: int = 0) -> Path:
        return self.pod_path(pod) / f"cri-containerd-{container_id(pod, name, restart_count)}.scope"

    def enforce(self, directory: Path, enforced: Enforced) -> None:
        """Write a container's cgroup."""
        quota = enforced.cpu_limit_millis and enforced.cpu_limit_millis * 100
        put(directory / "cpuset.cpus.effective", f"{format_cpu_list(enforced.cpu_ids)}\n")
        put(directory / "cpuset.mems.effective", f"{format_cpu_list(enforced.memory_nodes)}\n")
        put(directory / "cpu.max", f"{quota or 'max'} 100000\n")
        put(directory / "memory.max", f"{enforced.memory_limit_bytes or 'max'}\n")

    def stop_containers(self, pod: Pod) -> None:
        self._set_populated(pod, False)
        for child in self.pod_path(pod).iterdir():
            if child.is_dir():
                shutil.rmtree(child)

    def remove(self, pod: Pod) -> None:
        shutil.rmtree(self.pod_path(pod))

    def _mount_controllers(self) -> None:
        put(self._top / "cgroup.controllers", "cpuset cpu io memory\n")

    def _set_populated(self, pod: Pod, populated: bool) -> None:
        put(self.pod_path(pod) / "cgroup.events", f"populated {int(populated)}\nfrozen 0\n")

    def _path(self, *levels: str) -> Path:
        escaped = [level.replace("-", "_") for level in levels]
        return self._top.joinpath(*("-".join(escaped[: depth + 1]) + ".slice" for depth in range(len(escaped))))


def container_id(pod: Pod, name: str, restart_count: int = 0) -> str:
    return hashlib.sha256(f"{pod.uid}/{name}/{restart_count}".encode()).hexdigest()
