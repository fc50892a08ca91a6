# EKS on Amazon Linux 2023. On Bottlerocket or Amazon Linux 2 these files are missing, and the pod does not start.
mounts:
  # Only single files are mounted, because Bottlerocket keeps its kubeconfigs in the same directory.
  extraFiles: [/etc/kubernetes/kubelet/config.json, /etc/eks/kubelet/environment]
  optionalFolders: [/etc/kubernetes/kubelet/config.json.d]
settings:
  # The environment file has kubelet's whole command line, so a policy that nothing here sets has its default.
  kubelet-config: /host/etc/kubernetes/kubelet/config.json
# Fargate runs no DaemonSets, and Auto Mode's nodes run Bottlerocket.
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate, auto]}
