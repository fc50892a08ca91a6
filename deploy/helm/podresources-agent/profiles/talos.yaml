# Set policies in machine.kubelet.extraConfig, which ends up in this file. Those in extraArgs are out of sight.
mounts:
  # Kubelet runs in a container, where this mount has not been tried.
  kubeletCommandLine: false
  # Not /etc/kubernetes, which has kubelet's bootstrap token.
  extraFiles: [/etc/kubernetes/kubelet.yaml]
