"""Containers and processes for the tests of lookups."""

from podresources_agent.simulator.cgroups import container_id
from tests.support.procfs import show_node, write_task


def run_container(node, pod, name="main", restart_count=0):
    """Returns the container's ID, and its cgroup's path on the node and inode."""
    node.write_container(pod, name, node.enforced(pod.containers[0]), restart_count)
    directory = node.cgroups.container_path(pod, name, restart_count)
    path = str(directory).partition("/sys/fs/cgroup")[2].removeprefix("/cpuset")
    return container_id(pod, name, restart_count), path, directory.stat().st_ino


def node_proc(directory, monkeypatch, cgroups):
    """Gives clients the node's /proc, as seen from a pod, with a process for each PID in `cgroups`."""
    show_node(directory)
    for pid, path in cgroups.items():
        write_task(directory, pid, cgroup=f"0::/../../../..{path}")
    monkeypatch.setenv("HOST_PROC", str(directory))
