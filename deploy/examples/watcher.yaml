# A monitoring agent that follows Watch. It borrows our image for the Python client, and needs neither root nor RBAC.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: podresources-watcher
  namespace: kube-system
spec:
  selector:
    matchLabels: {app: podresources-watcher}
  template:
    metadata:
      labels: {app: podresources-watcher}
    spec:
      automountServiceAccountToken: false
      # Nodes with devices are often tainted.
      tolerations: [{operator: Exists}]
      terminationGracePeriodSeconds: 1
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        # The socket's group: the chart's socket.group.
        supplementalGroups: [0]
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: watcher
          # Set this to where you pushed the image.
          image: registry.invalid/podresources-agent:0.3.0
          command:
            - python
            - -uc
            - |
              from podresources_agent.client import Client

              for event in Client().informer(exclusive_only=True):
                  if event.HasField("pod"):
                      devices = [device.id for container in event.pod.containers for device in container.devices]
                      print(event.Action.Name(event.action), event.pod.namespace, event.pod.name, event.uid, *devices)
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: socket, mountPath: /run/podresources-agent, readOnly: true}
      volumes:
        # The directory, since the socket is a new file after every restart of the daemon.
        - name: socket
          hostPath: {path: /run/podresources-agent, type: DirectoryOrCreate}
