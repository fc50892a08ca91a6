# Points resource-topology-exporter at the agent's socket:
#   kubectl -n NAMESPACE patch daemonset NAME --type json --patch-file resource-topology-exporter.yaml
# An operator undoes patches.

# Of two such flags, the last counts.
- op: add
  path: /spec/template/spec/containers/0/args/-
  value: --podresources-socket=unix:///run/podresources-agent/kubelet.sock
- op: add
  path: /spec/template/spec/containers/0/volumeMounts/-
  value: {name: podresources-agent, mountPath: /run/podresources-agent, readOnly: true}
- op: add
  path: /spec/template/spec/volumes/-
  value:
    name: podresources-agent
    hostPath: {path: /run/podresources-agent, type: DirectoryOrCreate}
