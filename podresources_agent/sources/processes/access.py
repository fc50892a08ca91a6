"""Finds the containers whose mounts and capabilities show that they can reach a GPU.

The device cgroup decides that, and under cgroup v2 it cannot be read without a capability. So this looks for the two
setups that come with its permission, and that a pod's volumes cannot imitate. A hostPath volume with a device node
does not come with that permission.
"""

import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from podresources_agent.model.pci import pci_address
from podresources_agent.model.processes import DeviceAccess
from podresources_agent.procfs.cgroup import Memberships, sees_node
from podresources_agent.procfs.stat import read_stat, task_ids
from podresources_agent.sources.files import read_bytes, read_text

# A line of mountinfo begins with two IDs, the device, the root of the mount in that device, and the mount point.
# A container that has the node's root as a volume has thousands of lines, so only those that matter are taken apart.
_MOUNT = re.compile(
    rb"^\d+ \d+ ([^ ]+ [^ ]+) (/|/proc|/proc/sys|/dev/nvidia\d+|/proc/driver/nvidia/gpus/[\w:.]+) ", re.MULTILINE
)
_GPUS = "/proc/driver/nvidia/gpus/"
_BOUNDING_SET = re.compile(rb"^CapBnd:\t([0-9a-f]+)$", re.MULTILINE)
_SYS_ADMIN_AND_MKNOD = 1 << 21 | 1 << 27


def read_access(proc_root: Path) -> list[DeviceAccess] | None:
    """Returns None if the node's processes are out of sight. Containers that show nothing are left out."""
    if not sees_node(proc_root):
        return None
    try:
        node_root, node_users = _mounts(f"{proc_root}/1").get("/"), _users(f"{proc_root}/1")
    except (OSError, ValueError):
        return None
    memberships, containers = Memberships(proc_root), defaultdict(list)
    for process in (f"{proc_root}/{pid}" for pid in task_ids(str(proc_root))):
        if (stat := read_stat(process)) and not stat.is_kernel:
            uid, container_id, _ = memberships.of(process)
            if uid and container_id:
                containers[uid, container_id].append((stat.started, process, stat.is_fork))
    found = []
    for (uid, container_id), processes in containers.items():
        for _, process, is_fork in sorted(processes):
            with suppress(OSError, ValueError):  # If the process has ended, the next oldest will do.
                # While the runtime sets a container up, its processes look privileged. The first of them has the
                # node's root, and the others are forks that have not yet run the container's command.
                if is_fork or (mounts := _mounts(process)).get("/") in (node_root, None):
                    continue
                # The runtime makes /proc/sys read-only unless a container is privileged, or has a user namespace.
                is_unmasked = "/proc" in mounts and "/proc/sys" not in mounts
                is_privileged = is_unmasked and _is_capable(process) and _users(process) == node_users
                # Runc refuses a volume below /proc, so only the hook can have mounted a GPU's directory there.
                addresses = frozenset(filter(None, (pci_address(each.removeprefix(_GPUS)) for each in mounts)))
                nodes = frozenset(each for each in mounts if addresses and each.startswith("/dev/"))
                if is_privileged or nodes:
                    found.append(DeviceAccess(uid, container_id, is_privileged, nodes, addresses))
                break
    return found


def _mounts(process: str) -> dict[str, bytes]:
    return {point.decode(): source for source, point in _MOUNT.findall(read_bytes(f"{process}/mountinfo"))}


def _is_capable(process: str) -> bool:
    """The bounding set tells, since a privileged container that does not run as root has no effective capability."""
    match = _BOUNDING_SET.search(read_bytes(f"{process}/status"))
    return match is not None and int(match[1], 16) & _SYS_ADMIN_AND_MKNOD == _SYS_ADMIN_AND_MKNOD


def _users(process: str) -> str:
    try:
        return read_text(f"{process}/uid_map")
    except FileNotFoundError:
        return ""  # The kernel has no user namespaces.
