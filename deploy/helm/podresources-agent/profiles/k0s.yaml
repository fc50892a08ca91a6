kubelet:
  root: /var/lib/k0s/kubelet
mounts:
  # Kubelet's configuration. Leave it out on a k0s that has no such folder.
  extraFolders: [/run/k0s/kubelet]
