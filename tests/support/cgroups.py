"""A node's cgroup tree, in any of the layouts that kubelet makes."""

from dataclasses import dataclass

from podresources_agent.model.cpulist import format_cpu_list
from podresources_agent.simulator.cgroups import SimulatedCgroups, container_id
from podresources_agent.simulator.files import put


@dataclass(frozen=True)
class CgroupLayout:
    version: int = 2
    driver: str = "systemd"
    # This is kubelet's cgroupRoot, level by level. kind uses ("kubelet",).
    root: tuple[str, ...] = ()


class LaidOutCgroups(SimulatedCgroups):
    def __init__(self, mount, layout):
        self._layout, self._mount = layout, mount
        super().__init__(mount if layout.version == 2 else mount / "cpuset")

    def start_containers(self, pod):
        """A container gets its cgroup when a test writes it, since each new cgroup is a MODIFIED event."""
        if self._layout.version == 1:
            (self.pod_path(pod) / "processes").mkdir(exist_ok=True)  # Under v1, a child shows that the pod runs.
        self._set_populated(pod, True)

    def container_path(self, pod, name, restart_count=0):
        if self._layout.driver == "systemd":
            return super().container_path(pod, name, restart_count)
        return self.pod_path(pod) / container_id(pod, name, restart_count)

    def enforce(self, directory, enforced):
        if self._layout.version == 2:
            super().enforce(directory, enforced)
            return
        cpu, memory = (self._mount / name / directory.relative_to(self._top) for name in ("cpu", "memory"))
        files = {
            cpu / "cpu.cfs_quota_us": (enforced.cpu_limit_millis or 0) * 100 or -1,
            cpu / "cpu.cfs_period_us": 100000,
            memory / "memory.limit_in_bytes": enforced.memory_limit_bytes or 9223372036854771712,
            directory / "cpuset.effective_cpus": format_cpu_list(enforced.cpu_ids),
            directory / "cpuset.effective_mems": format_cpu_list(enforced.memory_nodes),
        }
        for path, value in files.items():
            put(path, f"{value}\n")

    def _mount_controllers(self):
        if self._layout.version == 2:
            super()._mount_controllers()
            return
        for controller in ("cpu", "memory"):
            (self._mount / controller).mkdir(parents=True, exist_ok=True)

    def _set_populated(self, pod, populated):
        if self._layout.version == 2:
            super()._set_populated(pod, populated)

    def _path(self, *levels):
        levels = (*self._layout.root, *levels)
        return super()._path(*levels) if self._layout.driver == "systemd" else self._top.joinpath(*levels)
