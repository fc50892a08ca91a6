"""Defines every setting once. Flags, environment variables, the file's keys and `--help` all come from here."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from podresources_agent.model.cpulist import parse_cpu_list
from podresources_agent.model.policies import TOPOLOGY_POLICIES, TOPOLOGY_SCOPES, Options, Policies
from podresources_agent.settings import values

DEFAULT_METRICS_ADDRESS = "127.0.0.1:9480"
# These are kubelet's root directories under kubeadm, k0s, MicroK8s and old k3s.
_KUBELET_ROOTS = (
    "var/lib/kubelet",
    "var/lib/k0s/kubelet",
    "var/snap/microk8s/common/var/lib/kubelet",
    "var/lib/rancher/k3s/agent/kubelet",
)


@dataclass(frozen=True, slots=True)
class Spec:
    parse: Callable[[str], object]
    metavar: str
    # The default is written as a user would type it. None leaves the setting unset, and `help` says what that means.
    default: str | None
    help: str


def _setting(parse: Callable[[str], object], metavar: str, default: str | None, text: str) -> Any:
    spec = Spec(parse, metavar, default, text)
    return field(default=None if default is None else parse(default), metadata={"spec": spec})


def _path(text: str) -> Any:
    return _setting(values.path, "PATH", None, text)


def _override(parse: Callable[[str], object], metavar: str, what: str) -> Any:
    return _setting(
        parse, metavar, None, f"Kubelet's {what}. Set it only if the agent cannot detect it. Default: detected."
    )


def _duration(default: str, text: str) -> Any:
    return _setting(values.duration if default == "0s" else values.positive_duration, "DURATION", default, text)


@dataclass(frozen=True)
class Settings:
    socket: Path = _setting(
        values.socket_path, "PATH", values.DEFAULT_SOCKET, "Unix socket on which the agent serves gRPC."
    )
    socket_mode: int = _setting(values.file_mode, "MODE", "0660", "Permissions of the agent's socket, in octal.")
    socket_group: int | None = _setting(
        values.group, "GROUP", None, "Group of the agent's socket, by name or number. Default: the daemon's group."
    )
    metrics_address: values.Address | None = _setting(
        values.address,
        "HOST:PORT",
        DEFAULT_METRICS_ADDRESS,
        "Address for /metrics, /healthz and /readyz. An empty value turns it off.",
    )
    metrics_tls_cert_file: Path | None = _path(
        "PEM certificate chain for serving TLS on --metrics-address. Default: plain HTTP."
    )
    metrics_tls_key_file: Path | None = _path("Unencrypted PEM private key for --metrics-tls-cert-file. Default: none.")
    metrics_tls_client_ca_file: Path | None = _path(
        "PEM CA bundle. Clients of --metrics-address must present a certificate that one of these CAs signed. "
        "Default: clients need no certificate."
    )
    probe_address: values.Address | None = _setting(
        values.address,
        "HOST:PORT",
        None,
        "Extra address for only /healthz and /readyz, always over plain HTTP. Default: none.",
    )
    forward_address: values.Address | None = _setting(
        values.loopback_address,
        "HOST:PORT",
        None,
        "Loopback address on which to serve gRPC too, so that the kubectl plugin can reach the agent by port "
        "forwarding. It has no authentication. Default: none.",
    )
    health_grace: float = _duration(
        "10s",
        "/healthz fails when no attempt to read kubelet has ended for this long, plus --poll-interval, plus four "
        "times --kubelet-timeout.",
    )
    node_name: str | None = _setting(
        values.name, "NAME", None, "Name of this node. Default: $NODE_NAME, then the hostname."
    )

    host_root: Path = _setting(
        values.path,
        "PATH",
        "/",
        "Where the node's file system is mounted. The default paths of the node's files are under this directory. A "
        "path that you set is used as it is.",
    )
    kubelet_root: Path | None = _path(
        "Kubelet's root directory. Default: /var/lib/kubelet, or that of k0s, MicroK8s or k3s, whichever has a "
        "socket that answers."
    )
    kubelet_socket: Path | None = _setting(
        values.socket_path,
        "PATH",
        None,
        "Kubelet's pod-resources socket. Default: pod-resources/kubelet.sock under --kubelet-root.",
    )
    device_plugins_dir: Path | None = _path(
        "Kubelet's device plugin directory. Default: /var/lib/kubelet/device-plugins."
    )
    pod_logs_dir: Path | None = _path("Directory of the pods' logs. Default: /var/log/pods.")
    container_logs_dir: Path | None = _path("Directory of links to containers' logs. Default: /var/log/containers.")
    proc_root: Path | None = _path("Mount point of procfs. Default: /proc.")
    sys_root: Path | None = _path("Mount point of sysfs. Default: /sys.")
    cgroup_root: Path | None = _path("Mount point of the cgroups. Default: fs/cgroup under --sys-root.")
    irq_root: Path | None = _path("Directory of the kernel's interrupt counters. Default: kernel/irq under --sys-root.")
    kubelet_config: Path | None = _path(
        "Kubelet's configuration file. If you set this, the agent trusts that kubelet uses the file, and kubelet's "
        "defaults for whatever the file leaves out. Default: detected."
    )
    kubelet_config_dir: Path | None = _path("Kubelet's directory of configuration drop-ins. Default: detected.")
    resctrl_root: Path | None = _path("Mount point of resctrl. Default: fs/resctrl under --sys-root.")
    blockio_config: Path | None = _path("The container runtime's file of block I/O classes. Default: none.")
    optional_sources: tuple[str, ...] | None = _setting(
        values.source_patterns,
        "NAME,...",
        None,
        "Sources of data that you have left out on purpose, such as pod-logs, so that their absence raises no "
        "warning or alert. Use the names that 'doctor' shows. A * matches any text. Default: none.",
    )

    pods_api: bool = _setting(
        values.boolean,
        "BOOL",
        "true",
        "Read pods' labels, owners and resizes from kubelet's Pods API, if kubelet serves it.",
    )
    pod_metadata: bool | None = _setting(
        values.boolean,
        "BOOL",
        None,
        "Watch this node's pods on the API server, for their labels, owners, resizes and rejections. Default: true "
        "if --publish-topology and --fingerprint-finished-pods are both true.",
    )
    kubeconfig: Path | None = _path(
        "Kubeconfig file for the API server and kubelet's /configz. Default: the service account of the agent's pod."
    )
    labels: tuple[str, ...] | None = _setting(
        values.patterns,
        "NAME,...",
        None,
        "Keys of the pod labels to serve and record. A * matches any text. Needs --pod-metadata or kubelet's Pods "
        "API. Default: none.",
    )

    dra_inventory: bool = _setting(
        values.boolean,
        "BOOL",
        "false",
        "Read this node's ResourceSlices and ResourceClaims from the API server, to learn where DRA devices are and "
        "which are free.",
    )
    dra_attributes: tuple[tuple[str, str], ...] | None = _setting(
        values.attributes,
        "FIELD=DOMAIN/NAME,...",
        None,
        "ResourceSlice attributes to read for a DRA driver that the agent does not know. FIELD is numa_nodes, "
        "pci_address, pcie_root, uuid or parent_uuid. Default: none.",
    )
    dra_admin_claims: tuple[str, ...] | None = _setting(
        values.claim_patterns,
        "NAMESPACE/NAME,...",
        None,
        "ResourceClaims that have admin access, and so do not use up their devices. Needed only without "
        "--dra-inventory. A * matches any text. Default: none.",
    )

    publish_topology: bool = _setting(
        values.boolean, "BOOL", "false", "Write this node's NodeResourceTopology to the API server."
    )
    publish_interval: float = _duration("500ms", "Minimum time between writes of the NodeResourceTopology.")
    repair_interval: float = _duration(
        "1m", "How often to restore the NodeResourceTopology if someone has edited or deleted it."
    )
    fingerprint_method: str = _setting(
        values.one_of("with-exclusive-resources", "with-extended-resources", "all"),
        "METHOD",
        "all",
        "Which pods the NodeResourceTopology's fingerprint covers: with-exclusive-resources, with-extended-resources "
        "or all.",
    )
    fingerprint_finished_pods: bool = _setting(
        values.boolean,
        "BOOL",
        "true",
        "Include finished pods in the NodeResourceTopology's fingerprint, as the scheduler does by default. Needs "
        "--pod-metadata.",
    )

    kubelet_configz: bool = _setting(
        values.boolean,
        "BOOL",
        "false",
        "Read kubelet's policies from its /configz endpoint, rather than from its files.",
    )
    kubelet_address: values.Address = _setting(
        values.remote_address, "HOST:PORT", "127.0.0.1:10250", "Address of kubelet's HTTPS port, for /configz."
    )
    kubelet_ca: Path | None = _path(
        "CA file for kubelet's serving certificate, for /configz. Default: the cluster's CA."
    )

    topology_manager_policy: str | None = _override(
        values.one_of(*TOPOLOGY_POLICIES),
        "POLICY",
        "Topology Manager policy: none, best-effort, restricted or single-numa-node",
    )
    topology_manager_scope: str | None = _override(
        values.one_of(*TOPOLOGY_SCOPES), "SCOPE", "Topology Manager scope: container or pod"
    )
    topology_manager_policy_options: Options | None = _override(
        values.options, "NAME=VALUE,...", "Topology Manager policy options"
    )
    cpu_manager_policy: str | None = _override(
        values.one_of("none", "static"), "POLICY", "CPU Manager policy: none or static"
    )
    cpu_manager_policy_options: Options | None = _override(
        values.options, "NAME=VALUE,...", "CPU Manager policy options"
    )
    memory_manager_policy: str | None = _override(
        values.one_of("None", "Static"), "POLICY", "Memory Manager policy: None or Static"
    )
    reserved_cpus: tuple[int, ...] | None = _override(parse_cpu_list, "LIST", "list of reserved CPUs, such as 0-1,32")

    poll_interval: float | None = _setting(
        values.positive_duration,
        "DURATION",
        None,
        "How often to poll kubelet. Default: 1750ms, but up to 30s where kubelet's replies are large and file events "
        "report the changes.",
    )
    file_events: bool = _setting(
        values.boolean,
        "BOOL",
        "true",
        "Call kubelet as soon as inotify reports a change on the node, without waiting for a poll.",
    )
    kubelet_timeout: float = _duration("5s", "Timeout for each call to kubelet.")
    admission_timeout: float = _duration(
        "5s", "How long to wait for a new pod's UID before serving the pod without one."
    )
    restart_grace: float = _duration(
        "20s",
        "How long to wait for a restarted kubelet to list every running pod, once it has listed one that is not "
        "static. Answers are marked stale meanwhile.",
    )
    drift_grace: float = _duration(
        "30s", "How long a container's cpuset may differ from what kubelet assigned before that is reported as drift."
    )
    linger_grace: float = _duration(
        "5s",
        "How long a pod's processes may still run after kubelet stops listing the pod, before the pod is reported as "
        "lingering.",
    )

    history_size: int = _setting(
        values.positive_integer,
        "N",
        "10000",
        "How many recent Watch events to keep in memory. A client that falls further behind has to list again.",
    )
    history_bytes: int = _setting(values.size, "SIZE", "16Mi", "Approximate memory limit for the recent Watch events.")
    max_watchers: int = _setting(values.positive_integer, "N", "4096", "How many Watch streams may be open at once.")
    holder_history_size: int = _setting(
        values.positive_integer,
        "N",
        "10000",
        "How many past assignments to keep in memory while --state-dir is unset or unusable. The same limit applies "
        "to past states of the node and to rejected pods.",
    )
    state_dir: Path | None = _path(
        "Directory in which to save the history of assignments, so that it survives a restart. Default: none, and "
        "the history is only in memory."
    )
    state_max_age: float = _duration("100d", "How long to keep history in --state-dir.")
    state_max_size: int = _setting(values.state_size, "SIZE", "512Mi", "Size limit for the files in --state-dir.")
    bookmark_interval: float = _duration(
        "10s", "How often to send a BOOKMARK event on Watch streams that set allow_bookmarks."
    )
    relay_max_age: float = _duration(
        "0s",
        "Answer calls to kubelet's API (PodResourcesLister) on the agent's socket from a cached reply up to this "
        "old. With 0s, each call gets a fresh reply.",
    )
    relay_stale_age: float = _duration(
        "0s",
        "While kubelet is down or still starting, answer PodResourcesLister calls from its last complete reply, "
        "up to this old. With 0s, they fail with UNAVAILABLE.",
    )

    log_level: str = _setting(
        values.one_of("debug", "info", "warning", "error"), "LEVEL", "info", "Log level: debug, info, warning or error."
    )
    log_format: str = _setting(values.one_of("text", "json"), "FORMAT", "text", "Log format: text or json.")

    @property
    def poll_seconds(self) -> float:
        """The default leaves a quarter of a second for the read itself, so that a poll finds a change within 2 s."""
        return 1.75 if self.poll_interval is None else self.poll_interval

    @property
    def longest_silence(self) -> float:
        """The most time between two reads. Each has two calls, which can wait out the rate limit and then time out."""
        return self.poll_seconds + 4 * self.kubelet_timeout + self.health_grace

    @property
    def node(self) -> str:
        name = self.node_name or os.environ.get("NODE_NAME") or os.uname().nodename.lower()
        return os.fsencode(name).decode(errors="replace")  # Replies can carry only valid UTF-8.

    @property
    def kubelet_roots(self) -> dict[Path, Path]:
        """Maps each socket on which kubelet may listen, in the order to try them, to its root directory."""
        roots = [self.kubelet_root] if self.kubelet_root else [self.host_root / root for root in _KUBELET_ROOTS]
        by_socket = {root / "pod-resources/kubelet.sock": root for root in roots}
        if self.kubelet_socket:
            return {self.kubelet_socket: by_socket.get(self.kubelet_socket, roots[0])}
        return by_socket

    @property
    def device_plugins(self) -> Path:
        # Kubelet keeps this directory where it is, whatever its root.
        return self.device_plugins_dir or self.host_root / "var/lib/kubelet/device-plugins"

    @property
    def pod_logs(self) -> Path:
        return self.pod_logs_dir or self.host_root / "var/log/pods"

    @property
    def sysfs(self) -> Path:
        return self.sys_root or self.host_root / "sys"

    @property
    def cgroups(self) -> Path:
        return self.cgroup_root or self.sysfs / "fs/cgroup"

    @property
    def irqs(self) -> Path:
        return self.irq_root or self.sysfs / "kernel/irq"

    @property
    def container_logs(self) -> Path:
        return self.container_logs_dir or self.host_root / "var/log/containers"

    @property
    def procfs(self) -> Path:
        return self.proc_root or self.host_root / "proc"

    @property
    def resctrl(self) -> Path:
        return self.resctrl_root or self.sysfs / "fs/resctrl"

    @property
    def policy_overrides(self) -> Policies:
        return Policies(
            topology_manager_policy=self.topology_manager_policy,
            topology_manager_scope=self.topology_manager_scope,
            topology_manager_options=self.topology_manager_policy_options,
            cpu_manager_policy=self.cpu_manager_policy,
            cpu_manager_options=self.cpu_manager_policy_options,
            memory_manager_policy=self.memory_manager_policy,
            reserved_cpu_ids=self.reserved_cpus,
        )
