# Points dcgm-exporter at the agent's socket:
#   kubectl -n NAMESPACE patch daemonset NAME --patch-file dcgm-exporter.yaml
# Check the container's name first. If a chart or an operator owns the DaemonSet, make the same change there.
spec:
  template:
    spec:
      containers:
        - name: exporter
          env:
            - {name: DCGM_POD_RESOURCES_KUBELET_SOCKET, value: /run/podresources-agent/kubelet.sock}
          volumeMounts:
            - {name: podresources-agent, mountPath: /run/podresources-agent, readOnly: true}
      volumes:
        - name: podresources-agent
          hostPath: {path: /run/podresources-agent, type: DirectoryOrCreate}
