"""The demo's node, with the variations that only tests need."""

from dataclasses import replace

from podresources_agent.simulator.checkpoints import with_shared_pool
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
