mounts:
  # Kubelet's root has the cluster's pull secret, which the Machine Config Operator replaces while pods run. A mask
  # would not hide the new file, so kubelet's root is not mounted.
  kubeletRoot: false
  # On OpenShift this is kubelet's configuration, and not a kubeconfig.
  extraFiles: [/etc/kubernetes/kubelet.conf]
  optionalFolders: [/etc/openshift/kubelet.conf.d]
settings:
  # No flag in kubelet's unit sets a policy, so one that these files leave out has its default.
  kubelet-config: /host/etc/kubernetes/kubelet.conf
# The usual container_t may not connect to kubelet's socket, or read the node's files.
seLinuxOptions:
  type: spc_t
securityContextConstraints:
  create: true
