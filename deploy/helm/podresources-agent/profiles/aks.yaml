mounts:
  # This directory has kubelet's flags and kubeletconfig.json. Some nodes lack that file, so it cannot be mounted by itself.
  extraFolders: [/etc/default]
networkPolicy:
  apiServer:
    # AKS can give pods the API server's name in place of its address.
    dns: true
# Virtual nodes run no DaemonSets.
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: type, operator: NotIn, values: [virtual-kubelet]}
