"""A node's cgroup tree, in any of the layouts that kubelet makes."""

import hashlib
import shutil
from dataclasses import dataclass
from pathlib import Path

from podresources_agent.core.model import Pod
from podresources_agent.simulator.files import put


@dataclass(frozen=True)
class Layout:
    version: int = 2
    driver: str = "systemd"
    # Kubelet's cgroupRoot, level by level. kind uses ("kubelet",).
    root: tuple[str, ...] = ()


class SimulatedCgroups:
    def __init__(self, mount: Path, layout: Layout) -> None:
        self._layout = layout
        self._top = mount if layout.version == 2 else mount / "cpuset"
        if layout.version == 2:
            put(mount / "cgroup.controllers", "cpuset cpu io memory\n")
        for tier in ("burstable", "besteffort"):
            self._path(tier).mkdir(parents=True, exist_ok=True)

    def pod_path(self, pod: Pod) -> Path:
        guaranteed = any(container.cpu_ids or container.memory for container in pod.containers)
        return self._path(*(() if guaranteed else ("burstable",)), f"pod{pod.uid}")

    def create(self, pod: Pod) -> None:
        self.pod_path(pod).mkdir(exist_ok=True)
        self._set_populated(pod, False)

    def start_containers(self, pod: Pod) -> None:
        for name in ("the sandbox", *pod.container_names):
            identifier = container_id(pod, name)
            folder = f"cri-containerd-{identifier}.scope" if self._layout.driver == "systemd" else identifier
            (self.pod_path(pod) / folder).mkdir(exist_ok=True)
        self._set_populated(pod, True)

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


def container_id(pod: Pod, name: str) -> str:
    return hashlib.sha256(f"{pod.uid}/{name}".encode()).hexdigest()
