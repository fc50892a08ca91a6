"""A node's cgroup tree, in any of the layouts that kubelet makes."""

import hashlib
import shutil
from dataclasses import dataclass
from pathlib import Path

from podresources_agent.model.cpulist import format_cpu_list
from podresources_agent.model.details import Enforced
from podresources_agent.model.pods import Pod
from podresources_agent.simulator.files import put


@dataclass(frozen=True)
class CgroupLayout:
    version: int = 2
    driver: str = "systemd"
    # Kubelet's cgroupRoot, level by level. kind uses ("kubelet",).
    root: tuple[str, ...] = ()


class SimulatedCgroups:
    def __init__(self, mount: Path, layout: CgroupLayout) -> None:
        self._layout = layout
        self._top = mount if layout.version == 2 else mount / "cpuset"
        if layout.version == 2:
            put(mount / "cgroup.controllers", "cpuset cpu io memory\n")
        else:
            for controller in ("cpu", "memory"):
                (mount / controller).mkdir(parents=True, exist_ok=True)
        for tier in ("burstable", "besteffort"):
            self._path(tier).mkdir(parents=True, exist_ok=True)

    def pod_path(self, pod: Pod) -> Path:
        guaranteed = pod.cpu_ids or pod.memory or any(each.cpu_ids or each.memory for each in pod.containers)
        return self._path(*(() if guaranteed else ("burstable",)), f"pod{pod.uid}")

    def create(self, pod: Pod) -> None:
        self.pod_path(pod).mkdir(exist_ok=True)
        self._set_populated(pod, False)

    def start_containers(self, pod: Pod) -> None:
        for name in ("the sandbox", *pod.container_names):
            self.container_path(pod, name).mkdir(exist_ok=True)
        self._set_populated(pod, True)

    def container_path(self, pod: Pod, name: str, restart_count: int = 0) -> Path:
        identifier = container_id(pod, name, restart_count)
        return self.pod_path(pod) / (
            f"cri-containerd-{identifier}.scope" if self._layout.driver == "systemd" else identifier
        )

    def enforce(self, directory: Path, enforced: Enforced) -> None:
        """Write a container's cgroup."""
        cpus, nodes = format_cpu_list(enforced.cpu_ids), format_cpu_list(enforced.memory_nodes)
        quota, memory = enforced.cpu_limit_millis and enforced.cpu_limit_millis * 100, enforced.memory_limit_bytes
        if self._layout.version == 2:
            files = {
                directory / "cpuset.cpus.effective": cpus,
                directory / "cpuset.mems.effective": nodes,
                directory / "cpu.max": f"{quota or 'max'} 100000",
                directory / "memory.max": memory or "max",
            }
        else:
            cpu_directory, memory_directory = (
                self._top.with_name(n) / directory.relative_to(self._top) for n in ("cpu", "memory")
            )
            files = {
                cpu_directory / "cpu.cfs_quota_us": quota or -1,
                cpu_directory / "cpu.cfs_period_us": 100000,
                memory_directory / "memory.limit_in_bytes": memory or 9223372036854771712,
                directory / "cpuset.effective_cpus": cpus,
                directory / "cpuset.effective_mems": nodes,
            }
        for path, value in files.items():
            put(path, f"{value}\n")

    def stop_containers(self, pod: Pod) -> None:
        self._set_populated(pod, False)
        for child in self.pod_path(pod).iterdir():
            if child.is_dir():
                shutil.rmtree(child)

    def remove(self, pod: Pod) -> None:
        shutil.rmtree(self.pod_path(pod))

    def _set_populated(self, pod: Pod, populated: bool) -> None:
        if self._layout.version == 2:
            put(self.pod_path(pod) / "cgroup.events", f"populated {int(populated)}\nfrozen 0\n")

    def _path(self, *below_kubepods: str) -> Path:
        levels = [*self._layout.root, "kubepods", *below_kubepods]
        if self._layout.driver == "systemd":
            escaped = [level.replace("-", "_") for level in levels]
            levels = ["-".join(escaped[: depth + 1]) + ".slice" for depth in range(len(escaped))]
        return self._top.joinpath(*levels)


def container_id(pod: Pod, name: str, restart_count: int = 0) -> str:
    return hashlib.sha256(f"{pod.uid}/{name}/{restart_count}".encode()).hexdigest()
