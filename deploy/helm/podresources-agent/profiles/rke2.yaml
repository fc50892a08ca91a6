# Policies that are set by kubelet-arg are in no file of kubelet's, so ask kubelet. The cluster's CA signs its
# certificate. Before Kubernetes 1.33, turn kubeletConfigz off.
kubeletConfigz:
  enabled: true
mounts:
  # The agent uses kubelet's drop-in files until kubelet answers. Do not mount their parent, which has the node's keys.
  optionalFolders: [/var/lib/rancher/rke2/agent/etc/kubelet.conf.d]
# RKE2's RPM packages turn SELinux on. On nodes without SELinux, these options have no effect.
seLinuxOptions:
  type: spc_t
