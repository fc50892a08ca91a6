# Policies that are set by kubelet-arg are in no file of kubelet's, so ask kubelet. The cluster's CA signs its
# certificate. Before Kubernetes 1.33, turn kubeletConfigz off.
kubeletConfigz:
  enabled: true
mounts:
  # Kubelet runs inside k3s, and has no command line of its own.
  kubeletCommandLine: false
  # The agent uses kubelet's drop-in files until kubelet answers. Do not mount their parent, which has the node's keys.
  optionalFolders: [/var/lib/rancher/k3s/agent/etc/kubelet.conf.d]
