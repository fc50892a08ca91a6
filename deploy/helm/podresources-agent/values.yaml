# Only for a parent chart, whose dependency can name this value as its `condition`.
enabled: true

global:
  # Replaces the registry in image.repository, or is put in front of a repository that has no registry.
  imageRegistry: ""
  # Secrets to add to image.pullSecrets. Each is a name, or {name: ...}.
  imagePullSecrets: []

# These change the objects' names and namespace. They never change the pods' selector.
nameOverride: ""
fullnameOverride: ""
namespaceOverride: ""

# Labels and annotations for every object of the chart, and for the pods.
commonLabels: {}
commonAnnotations: {}

image:
  # Required. No image is published: build the Dockerfile and push it to a registry of yours.
  repository: ""
  # Defaults to the chart's appVersion.
  tag: ""
  # A digest, such as sha256:..., is used in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

serviceAccount:
  create: true
  # Defaults to the DaemonSet's name. Required if `create` is false.
  name: ""
  annotations: {}

rbac:
  # Creates the roles and bindings that the enabled options need. The default options need none.
  create: true

# The daemon's settings, such as {log-format: json}. `podresources-agent serve --help` lists them.
# The chart refuses a setting that one of its own values controls.
settings: {}

socket:
  # The directory on the node for the agent's socket, kubelet.sock. Clients mount it, so keep nothing else there.
  folder: /run/podresources-agent
  mode: "0660"
  # The socket's numeric group, for clients that are not root.
  group: 0

kubelet:
  # Kubelet's --root-dir.
  root: /var/lib/kubelet
  # Kubelet uses this path for device plugins even when it has another root directory.
  devicePlugins: /var/lib/kubelet/device-plugins
  podLogs: /var/log/pods
  # The chart hides the usual credentials in kubelet's root from the container. Name further directories and files to
  # hide here. They need not exist, but a missing directory is created on the node.
  maskedFolders: []
  maskedFiles: []

# The nodes' cgroup version, 1 or 2. The pod does not start on a node with the other version.
cgroupVersion: 2

# What the daemon may read on the node. docs/security.md says what each mount is for, and what it exposes.
mounts:
  # Kubelet's root directory, for its checkpoints and configuration. If false, only its pod-resources directory is mounted.
  kubeletRoot: true
  # Kubelet's /proc/PID/cmdline, which shows whether a flag sets a policy that kubelet's configuration files leave out.
  # It is mounted only together with kubeletRoot.
  kubeletCommandLine: true
  devicePlugins: true
  podLogs: true
  containerLogs: true
  cgroups: true
  topology: true
  # /sys/bus/pci, /sys/class and /sys/devices, which say where a device is and which hardware a device node stands for.
  pci: true
  # More of the node's directories and files, mounted read-only below /host. Each must exist on every node.
  extraFolders: []
  # Single files, such as a kubelet configuration whose directory also has credentials.
  # If such a file is replaced on the node, restart the agent's pod.
  extraFiles: []
  # Like extraFolders, but created on a node that lacks them. Use this for kubelet's drop-in directory.
  optionalFolders: []

# Reads pods' UIDs, labels, owners, desired resources and resize states from kubelet's Pods API, where kubelet has one.
# It needs no RBAC, but lets the container read the specs of its node's pods.
# podsAPI.enabled defaults to the value of mounts.kubeletRoot.
podsAPI: {}

# Reads the same facts from the API server, which works with any kubelet. Grants list and watch on all pods.
# nodeResourceTopology also turns podMetadata on, unless settings.fingerprint-finished-pods is false.
podMetadata:
  enabled: false
  # The pod labels to serve, whether they come from the API server or the Pods API. A * matches any text.
  labels: []

# Reads the node's DRA devices from the API server, to report their NUMA nodes, the free ones, and each claim's devices.
# Grants list and watch on all ResourceSlices, and get on all ResourceClaims.
draInventory:
  enabled: false

# Asks kubelet itself for its policies, whatever files and flags they come from. Needs kubelet 1.33 or later.
# Grants get on nodes/configz.
kubeletConfigz:
  enabled: false
  port: 10250
  # A file on the node with the CA of kubelet's serving certificate. The default is the cluster's CA.
  # If kubelet signs its own certificate, as it does by default under kubeadm, use /var/lib/kubelet/pki/kubelet.crt.
  caFile: ""

# Records which pod held what in a directory on the node, so that `usage`, `who` and `why` can look back past a restart
# of the agent. The settings state-max-age and state-max-size limit how much is kept.
history:
  # auto: in the directory podresources-agent-history in kubelet's root, which is writable on every node.
  # true: in /var/lib/podresources-agent, which is outside kubelet's root.
  # false: in memory only.
  enabled: auto
  # Replaces the directory that `enabled` picks. The pod does not start on a node that lacks it and cannot create it.
  # History that is already on the nodes does not move when either value changes.
  directory: ""

# Publishes each node's NodeResourceTopology. Its CRD must be installed.
# Turns podMetadata on too, since the scheduler counts finished pods: see docs/node-resource-topology.md.
nodeResourceTopology:
  enabled: false

# Gives the pod the node's PID namespace, and no capability. `check` then names the processes that take a pinned
# container's CPU time, and `who` names the containers that can reach a GPU without holding it.
# docs/security.md says what that exposes.
hostPID: false

# Reports containers' RDT classes. Mounts /sys/fs/resctrl, which must exist on every node.
resctrl:
  enabled: false
  # With resctrl.enabled, also turns hostPID on. Without the node's PID namespace, the agent cannot tell which class a
  # container is really in.
  hostPID: true

# Lets `kubectl podresources` reach the agents by port forwarding. The agent listens only on the pod's loopback address.
forwarding:
  enabled: false
  port: 9482
  # Roles with just the rights that the plugin needs. Any subjects turn `create` on.
  role:
    create: false
    # Such as [{kind: Group, name: gpu-operators}].
    subjects: []
    # The role allows port forwarding to every pod in the agents' namespace. The chart therefore refuses to create it in
    # a namespace other than podresources-agent, unless this is true.
    allowSharedNamespace: false

metrics:
  enabled: true
  port: 9480
  tls:
    enabled: false
    # A Secret with tls.crt and tls.key, in the pods' namespace.
    secretName: ""
    # To require client certificates, name the Secret or the ConfigMap that has their CA.
    clientCA:
      secretName: ""
      configMapName: ""
      key: ca.crt

probes:
  # A separate HTTP port for the probes. By default they use the metrics port, or 9481 if metrics are off or use TLS.
  port: null
  startup: {periodSeconds: 2, timeoutSeconds: 5, failureThreshold: 90}
  liveness: {periodSeconds: 20, timeoutSeconds: 5}
  readiness: {periodSeconds: 10, timeoutSeconds: 5}

# podMonitor and prometheusRule need the Prometheus Operator.
podMonitor:
  enabled: false
  interval: 30s
  scrapeTimeout: ""
  labels: {}
  # These run after the chart's own relabelings, which add `node` and drop the labels that name the agent's pod.
  relabelings: []
  metricRelabelings: []
  # Required with metrics.tls: `ca` and `serverName`, and for a client certificate `cert` and `keySecret`.
  tlsConfig: {}
prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

# Denies all traffic except scrapes and, if an enabled option needs them, connections to the API server and kubelet.
networkPolicy:
  enabled: false
  # The NetworkPolicy peers that may scrape the metrics. An empty list allows no pod, so podMonitor needs an entry.
  metricsFrom: []
  apiServer:
    # The API server as NetworkPolicy peers, such as an ipBlock. An empty list allows any address.
    to: []
    ports: [443, 6443]
    # Also allows DNS, for clusters that give pods the API server's name and not its address.
    dns: false

# Lets the agent run before the pod network is up. The metrics and probe ports are then open on the node, and no
# NetworkPolicy applies to the pod.
hostNetwork: false
# Defaults to ClusterFirst, or with hostNetwork to ClusterFirstWithHostNet.
dnsPolicy: ""
dnsConfig: {}

podSecurityContext:
  # Kubelet's socket and files belong to root, so the chart refuses any other user.
  runAsUser: 0
  runAsGroup: 0
  seccompProfile:
    type: RuntimeDefault
securityContext:
  privileged: false
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
# Short for podSecurityContext.seLinuxOptions. Nodes that enforce SELinux need a type such as spc_t.
seLinuxOptions: {}

# For OpenShift: SecurityContextConstraints that allow just what the values ask for, and the
# service account's right to use them.
securityContextConstraints:
  create: false

# The limits are enough for a node with 80,000 devices. docs/install.md has the sizes for larger nodes.
# Commands under kubectl exec share the limits, and the oldest are ended when a new one needs their memory. A higher memory
# limit lets more run at once: see docs/tasks/kubectl-exec.md.
resources:
  requests:
    cpu: 30m
    memory: 96Mi
  limits:
    cpu: "1"
    memory: 256Mi

priorityClassName: system-node-critical
# Outside kube-system, adds a ResourceQuota for the priority class. GKE needs one to admit pods of a system class.
priorityClassQuota: false
# RollingUpdate or OnDelete.
updateStrategy: RollingUpdate
maxUnavailable: 10%
minReadySeconds: 0
revisionHistoryLimit: 10
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
affinity: {}
podLabels: {}
podAnnotations: {}

# Added to the container as they are. For the daemon's settings use `settings`, and for the node's files `mounts`.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
