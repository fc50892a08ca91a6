# Policies that are set by kubelet-arg are in no file of kubelet's, so ask kubelet. The cluster's CA signs its
# certificate. Before 1.33, turn this off.
kubeletConfigz:
  enabled: true
mounts:
  # Kubelet runs inside k3s, and has no command line of its own.
  kubeletCommandLine: false
  # The drop-ins stand in until kubelet answers. Not the agent directory above them, which has the node's keys.
  optionalFolders: [/var/lib/rancher/k3s/agent/etc/kubelet.conf.d]
