"""The demo's node, with the variations that only tests need."""

from dataclasses import replace

from podresources_agent.simulator.node import SimulatedNode
from tests.support.cgroups import CgroupLayout, LaidOutCgroups
from tests.support.sysfs import write_sysfs


class ScriptedNode(SimulatedNode):
    def __init__(self, root, layout=None, kubelet_root="var/lib/kubelet"):
        super().__init__(root, root / kubelet_root, LaidOutCgroups(root / "sys/fs/cgroup", layout or CgroupLayout()))
        # Kubelet 1.37 lists pod-level CPUs and memory, and 1.36 only records them.
        self.lists_pod_level = True

    def install(self, topology, devices=(), scope="container"):
        """Give the node hardware, and a kubelet with static policies that reserves the first core."""
        write_sysfs(self.root, topology, {})
        self.configure(topology, devices, scope)

    def enforce(self, pod, restart_count=0, **changes):
        """Make the pod's cgroups say what its assignment does, but for `changes` to the fields of Enforced."""
        for container in with_shared_pool(pod).containers:
            self.write_container(pod, container.name, replace(self.enforced(container), **changes), restart_count)

    def list(self, pod):
        super().list(pod if self.lists_pod_level else replace(with_shared_pool(pod), cpu_ids=(), memory=()))

    def empty_checkpoints(self):
        """Drop every pod from the checkpoints, even those that kubelet still lists."""
        self._checkpointed = {}
        self._write_checkpoints()

    def _checkpoint_files(self, pods):
        files = super()._checkpoint_files(pods)
        if any(pod.cpu_ids or pod.memory for pod in pods):
            pooled = super()._checkpoint_files(list(map(with_shared_pool, pods)))
            files |= {path: pooled[path] for path in files if path.name.endswith("_manager_state")}
        return files


def with_shared_pool(pod):
    """Kubelet records what is left of a pod's CPUs and memory for each container that has none of its own."""
    if not (pod.cpu_ids or pod.memory):
        return pod
    cpus = tuple(cpu for cpu in pod.cpu_ids if not any(cpu in container.cpu_ids for container in pod.containers))
    own = [block for container in pod.containers for block in container.memory]
    taken = {block.type: sum(each.size_bytes for each in own if each.type == block.type) for block in pod.memory}
    left = (replace(block, size_bytes=block.size_bytes - taken[block.type]) for block in pod.memory)
    memory = tuple(block for block in left if block.size_bytes > 0)
    containers = (replace(each, cpu_ids=each.cpu_ids or cpus, memory=each.memory or memory) for each in pod.containers)
    return replace(pod, containers=tuple(containers))
