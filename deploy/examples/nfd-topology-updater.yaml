# Points NFD's topology updater at the agent's socket, whether its chart or its kustomize overlay installed it:
#   kubectl -n NAMESPACE patch daemonset NAME --type json --patch-file nfd-topology-updater.yaml
# The chart's kubeletPodResourcesSockPath will not do: it mounts the socket file, which the agent replaces.

# Of two such flags, the last counts.
- op: add
  path: /spec/template/spec/containers/0/args/-
  value: -podresources-socket=/run/podresources-agent/kubelet.sock
- op: add
  path: /spec/template/spec/containers/0/volumeMounts/-
  value: {name: podresources-agent, mountPath: /run/podresources-agent, readOnly: true}
- op: add
  path: /spec/template/spec/volumes/-
  value:
    name: podresources-agent
    hostPath: {path: /run/podresources-agent, type: DirectoryOrCreate}
