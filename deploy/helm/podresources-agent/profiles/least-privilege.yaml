# Mounts neither pod logs nor device plugins' sockets. docs/security.md says what is lost.
mounts:
  podLogs: false
  containerLogs: false
  devicePlugins: false
# UIDs and container IDs come from the API server instead. Where every kubelet has the Pods API, which is on by
# default from 1.37, turn this off and podsAPI.enabled on: the pod then needs no token and no RBAC.
podMetadata:
  enabled: true
