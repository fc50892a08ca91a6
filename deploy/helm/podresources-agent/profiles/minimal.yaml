# Of kubelet's files, mounts only the pod-resources socket, so no logs, plugin sockets or Secrets are exposed.
# Pods then have a UID only with podMetadata or podsAPI.
mounts:
  kubeletRoot: false
  devicePlugins: false
  podLogs: false
  pci: false
