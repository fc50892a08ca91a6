# Points resource-topology-exporter at the agent's socket:
#   kubectl -n NAMESPACE patch daemonset NAME --patch-file resource-topology-exporter.yaml
# Check the container's name first. If a chart or an operator owns the DaemonSet, make the same change there.
# A patch replaces the whole of `args`, so add the arguments that it has now.
spec:
  template:
    spec:
      containers:
        - name: resource-topology-exporter
          args:
            - --podresources-socket=unix:///run/podresources-agent/kubelet.sock
          volumeMounts:
            - {name: podresources-agent, mountPath: /run/podresources-agent, readOnly: true}
      volumes:
        - name: podresources-agent
          hostPath: {path: /run/podresources-agent, type: DirectoryOrCreate}
