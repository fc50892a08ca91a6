"""Which mount or setting mends each source."""

from podresources_agent.settings.schema import Settings

_FLAGS = "kubelet's policies as flags, such as --topology-manager-policy and --topology-manager-scope"


def remedy(source: str, cause: str, settings: Settings) -> str:
    def mount(folders: str, setting: str) -> str:
        return f"mount the node's {folders} below {settings.host_root}, read-only, or set --{setting}"

    # Never /sys or /proc whole: a read-only mount leaves the mounts below it writable.
    cgroups = mount("/sys/fs/cgroup (under v1, each hierarchy by itself)", "cgroup-root")
    checkpoint = f"{mount('/var/lib/kubelet', 'kubelet-root')}; mount empty folders over its credentials"
    if source.endswith("_state"):
        fix = checkpoint
    elif source.startswith("reply-size"):
        fix = "filter by namespace or resource, or raise the client's limit on received messages"
    else:
        fix = {
            "kubelet": f"check that kubelet runs; {mount('/var/lib/kubelet/pod-resources', 'kubelet-socket')}",
            "kubelet-allocatable": "see kubelet's log: this call needs its KubeletPodResourcesGetAllocatable feature",
            "kubelet-pods": "wait for --restart-grace; if it lasts, check that kubelet reaches the API server",
            "kubelet-config": f"mount kubelet's configuration file and set --kubelet-config, or give {_FLAGS}",
            "kubelet_internal_checkpoint": mount("/var/lib/kubelet/device-plugins", "device-plugins-dir"),
            "cgroups": cgroups,
            "container-cgroups": f"enable the missing controllers; {cgroups}",
            "pod-logs": mount("/var/log/pods", "pod-logs-dir"),
            "container-logs": mount("/var/log/containers", "container-logs-dir"),
            "topology": mount("/sys/devices/system and /sys/kernel/mm", "sys-root"),
            "pci": mount("/sys/bus/pci and /sys/devices", "sys-root"),
            "resctrl": mount("/sys/fs/resctrl", "resctrl-root"),
            "resctrl-tasks": "run with hostPID, and set --proc-root=/proc",
            "blockio-config": "mount the runtime's file of block I/O classes where --blockio-config says",
            "file-events": "raise the fs.inotify sysctls, or set --file-events=false",
            "metrics": "set --metrics-address to a free port",
            "publish-topology": "install the CRD, and allow what the cause names on noderesourcetopologies and nodes",
            "api-server": _api_remedy(cause),
        }.get(source, "see the daemon's log")
    if "permission denied" in cause:
        return f"run as root (runAsUser: 0), and under SELinux with a type that may read it, such as spc_t; else {fix}"
    return fix


def _api_remedy(cause: str) -> str:
    if "403" in cause:
        return "RBAC: bind the service account to a ClusterRole that allows list and watch on pods"
    if "401" in cause or "cannot use" in cause:
        return "mount the service account's token (automountServiceAccountToken), or set --kubeconfig to a valid file"
    return "check the server's address and certificate, and any network policy on the way to it"
