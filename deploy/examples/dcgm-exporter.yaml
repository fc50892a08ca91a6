# Points dcgm-exporter at the agent's socket:
#   kubectl -n NAMESPACE patch daemonset NAME --type json --patch-file dcgm-exporter.yaml
# It goes by position, since the chart, the plain manifest and the GPU Operator each name the container differently.
# With the chart, the value kubeletPath=/run/podresources-agent does the same. An operator undoes patches.
- op: add
  path: /spec/template/spec/containers/0/env/-
  value: {name: DCGM_POD_RESOURCES_KUBELET_SOCKET, value: /run/podresources-agent/kubelet.sock}
- op: add
  path: /spec/template/spec/containers/0/volumeMounts/-
  value: {name: podresources-agent, mountPath: /run/podresources-agent, readOnly: true}
- op: add
  path: /spec/template/spec/volumes/-
  value:
    name: podresources-agent
    hostPath: {path: /run/podresources-agent, type: DirectoryOrCreate}
