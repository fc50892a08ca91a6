"""The cgroups in a pod, and how kubelet and the runtimes name them."""

import re
from dataclasses import dataclass

POD_CGROUP = re.compile(
    r"pod(?P<plain>[\w.-]+)(?<!\.slice)|.*kubepods(-burstable|-besteffort)?-pod(?P<slice>[\w.]+)\.slice", re.ASCII
)
# Containerd, CRI-O and cri-dockerd use these names, under either cgroup driver. A sandbox is named like a container.
# CRI-O's monitor, "crio-conmon-ID", does not match.
CONTAINER_CGROUP = re.compile(r"(?:cri-containerd-|crio-|docker-)?([0-9a-f]{64})(?:\.scope)?")


@dataclass(frozen=True, slots=True)
class Cgroup:
    """One cgroup in a pod's cgroup. agent.proto describes each field, and `path` as `Container.cgroup_path`."""

    container: str
    container_id: str
    path: str
    id: int = 0
    other_ids: tuple[int, ...] = ()
