# MicroK8s configures kubelet by flags, so repeat any Topology Manager flags under `settings`.
kubelet:
  root: /var/snap/microk8s/common/var/lib/kubelet
mounts:
  # Kubelet runs inside kubelite, and has no command line of its own.
  kubeletCommandLine: false
networkPolicy:
  apiServer:
    ports: [443, 16443]
