"""The fix for a problem follows from its source and the type of its cause, never from its text."""

from podresources_agent.model.causes import CauseType
from podresources_agent.settings.schema import Settings

_POLICY_FLAGS = "kubelet's policies as flags, such as --topology-manager-policy and --topology-manager-scope"
_API_SERVER_FIXES = {
    CauseType.UNREACHABLE: "check the API server's address, and that no NetworkPolicy or firewall blocks it",
    CauseType.TIMEOUT: "check that the API server is healthy, and that no NetworkPolicy or firewall drops its traffic",
    CauseType.TLS_FAILED: "check the API server's address, and the certificates of the kubeconfig or service account",
    CauseType.UNAUTHENTICATED: "set automountServiceAccountToken to true, or set --kubeconfig to a valid file",
}
_RBAC = "use RBAC to bind the service account to a ClusterRole that allows"
_FIXES_BY_TYPE = {
    "kubelet": {
        CauseType.TIMEOUT: "check that kubelet is healthy, or raise --kubelet-timeout",
        CauseType.WRONG_SOCKET: "set --kubelet-socket to pod-resources/kubelet.sock in kubelet's root directory",
        CauseType.RATE_LIMITED: "point kubelet's other pod-resources clients at the agent's socket",
    },
    "api-server": _API_SERVER_FIXES | {CauseType.FORBIDDEN: f"{_RBAC} list and watch on pods"},
    "dra-inventory": {
        **_API_SERVER_FIXES,
        CauseType.FORBIDDEN: f"{_RBAC} list and watch on resourceslices",
        CauseType.NOT_FOUND: "upgrade to Kubernetes 1.34, or enable DynamicResourceAllocation and its API group",
    },
    "dra-claims": _API_SERVER_FIXES | {CauseType.FORBIDDEN: f"{_RBAC} get on resourceclaims"},
    "kubelet-configz": {
        CauseType.TLS_FAILED: "set --kubelet-ca, or the chart's kubeletConfigz.caFile, to the CA of kubelet's serving "
        "certificate; if that certificate is self-signed, use /var/lib/kubelet/pki/kubelet.crt",
        CauseType.UNAUTHENTICATED: "turn on kubelet's webhook authentication, and give the agent a token or kubeconfig",
        CauseType.FORBIDDEN: f"{_RBAC} get on nodes/configz; before 1.33, mount kubelet's files instead",
    },
    "publish-topology": {
        **_API_SERVER_FIXES,
        CauseType.FORBIDDEN: f"{_RBAC} get on nodes, and get, create and update on noderesourcetopologies",
        CauseType.CRD_MISSING: "install the NodeResourceTopology CRD, with the version v1alpha2",
        CauseType.NODE_MISSING: "set --node-name to the name that 'kubectl get nodes' shows",
    },
}
_FIXES_BY_TYPE["kubelet-allocatable"] = _FIXES_BY_TYPE["kubelet"]


def fix_for(source: str, cause_type: CauseType, settings: Settings | None) -> str:
    """The settings of another node's agent are unknown."""
    general = _general_fix(source, settings)
    if cause_type is CauseType.PERMISSION_DENIED:
        return f"run as root (runAsUser: 0), with an SELinux type that has access, such as spc_t; otherwise {general}"
    return _FIXES_BY_TYPE.get(source, {}).get(cause_type, general)


def _general_fix(source: str, settings: Settings | None) -> str:
    def mount(directories: str, setting: str) -> str:
        root = settings.host_root if settings else "the agent's --host-root"
        return f"mount the node's {directories} below {root}, read-only, or set --{setting}"

    if source == "dra_health_state":
        return "enable kubelet's ResourceHealthStatus feature gate, with a DRA driver that reports health"
    if source.endswith("_state"):
        return f"{mount('/var/lib/kubelet', 'kubelet-root')}; mount empty directories over its credentials"
    if source.startswith("reply-size"):
        return "filter by namespace or resource, or raise the client's limit on received messages"
    # No fix mounts all of /sys or /proc, because a read-only mount leaves the mounts below it writable.
    cgroups = mount("/sys/fs/cgroup (with cgroup v1, each hierarchy separately)", "cgroup-root")
    return {
        "kubelet": f"check that kubelet is running; {mount('/var/lib/kubelet/pod-resources', 'kubelet-socket')}",
        "kubelet-allocatable": "see kubelet's log; this call needs the KubeletPodResourcesGetAllocatable feature gate",
        "kubelet-pods": "wait for --restart-grace; if the problem stays, check that kubelet reaches the API server",
        "pods-api": "wait until kubelet has started and reached the API server, or set --pods-api=false",
        "kubelet-config": "set --kubelet-configz=true; or mount kubelet's configuration file and drop-ins, and set "
        f"--kubelet-config to the file's path; or give {_POLICY_FLAGS}",
        "kubelet-configz": "check --kubelet-address, that no NetworkPolicy or firewall blocks it, and that kubelet has "
        "enableDebuggingHandlers on",
        "kubelet_internal_checkpoint": mount("/var/lib/kubelet/device-plugins", "device-plugins-dir"),
        "cgroups": cgroups,
        "container-cgroups": f"enable the missing cgroup controllers; {cgroups}",
        "pod-logs": mount("/var/log/pods", "pod-logs-dir"),
        "container-logs": mount("/var/log/containers", "container-logs-dir"),
        "topology": mount("/sys/devices/system and /sys/kernel/mm", "sys-root"),
        "pci": mount("/sys/bus/pci, /sys/class and /sys/devices", "sys-root"),
        "nvidia-driver": "see whether nvidia-smi shows the GPU, and look for Xid messages in the kernel's log",
        "dra-inventory": "check that the API server is healthy, and that the agent's credentials point at it",
        "dra-claims": "check that the API server is healthy, and see 'kubectl get resourceclaims -A -o yaml'",
        "dra-slices": "see 'kubectl get resourceslices -o yaml' and the DRA driver's log",
        "resctrl": mount("/sys/fs/resctrl", "resctrl-root"),
        "resctrl-tasks": "run with hostPID, and set --proc-root=/proc",
        "blockio-config": "mount the container runtime's block I/O configuration at the path of --blockio-config",
        "file-events": "raise the fs.inotify sysctls, or set --file-events=false",
        "state-dir": "give --state-dir a writable directory of its own, with free space; if history.db cannot be used, "
        "move history.db* away",
        "metrics": "set --metrics-address to a free port",
        "metrics-tls": "give the --metrics-tls flags a PEM certificate, its unencrypted key, and the clients' CAs",
        "api-server": "check that the API server is healthy, and that --kubeconfig or the service account points at it",
        "publish-topology": "see the daemon's log, and check that the API server serves NodeResourceTopology objects",
    }.get(source, "see the daemon's log")
