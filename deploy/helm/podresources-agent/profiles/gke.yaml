# GKE Standard. Autopilot does not allow these host mounts.
mounts:
  # Do not mount all of /home/kubernetes, where kube-env has the node's bootstrap credentials.
  extraFiles: [/home/kubernetes/kubelet-config.yaml, /etc/default/kubelet]
settings:
  # The second file has kubelet's whole command line, so a policy that neither sets has its default.
  kubelet-config: /host/home/kubernetes/kubelet-config.yaml
priorityClassQuota: true
