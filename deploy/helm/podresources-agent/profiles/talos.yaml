# Set policies in machine.kubelet.extraConfig, which ends up in this file. The agent cannot see policies in extraArgs.
mounts:
  # Kubelet runs in a container, where this mount has not been tried.
  kubeletCommandLine: false
  # Do not mount all of /etc/kubernetes, which has kubelet's bootstrap token.
  extraFiles: [/etc/kubernetes/kubelet.yaml]
