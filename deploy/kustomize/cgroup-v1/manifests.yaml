# Written by `make manifests`, from the chart. Change it with patches in kustomization.yaml.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "podresources-agent"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: podresources-agent
    app.kubernetes.io/name: podresources-agent
    app.kubernetes.io/version: 0.3.0
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: "podresources-agent"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: podresources-agent
    app.kubernetes.io/name: podresources-agent
    app.kubernetes.io/version: 0.3.0
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: podresources-agent
      app.kubernetes.io/instance: "podresources-agent"
  minReadySeconds: 0
  revisionHistoryLimit: 10
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # Two daemons cannot share the socket.
      maxSurge: 0
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: podresources-agent
        app.kubernetes.io/name: podresources-agent
        app.kubernetes.io/version: 0.3.0
      annotations:
        kubectl.kubernetes.io/default-container: agent
    spec:
      serviceAccountName: "podresources-agent"
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      priorityClassName: system-node-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
      - operator: Exists
      securityContext:
        runAsGroup: 0
        runAsUser: 0
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        - name: masks
          image: "registry.invalid/podresources-agent:0.3.0"
          imagePullPolicy: IfNotPresent
          workingDir: /masks
          command:
            - sh
            - -euc
            - |
              for name; do
                if [ -d "$KUBELET_ROOT/$name" ] && [ -n "$(ls -A "$KUBELET_ROOT/$name")" ]; then
                  echo "$name is a directory: add it to kubelet.maskedFolders" >&2
                  exit 1
                fi
                rm -f "$name"
                if [ -f "$KUBELET_ROOT/$name" ]; then ln -s "$KUBELET_ROOT/$name" "$name"; else : >"$name"; fi
              done
            - masks
          args: ["kubeconfig","bootstrap-kubeconfig","kubeconfig-real","kubeconfig-bootstrap","config.json",".dockercfg","credential-provider-config.yaml"]
          env:
            - {name: KUBELET_ROOT, value: "/host/var/lib/kubelet"}
          resources:
            limits:
              cpu: "1"
              memory: 256Mi
            requests:
              cpu: 30m
              memory: 96Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            privileged: false
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: mask-links, mountPath: /masks}
            - name: kubelet
              mountPath: "/host/var/lib/kubelet"
              readOnly: true
              mountPropagation: HostToContainer
            - name: mask-pods
              mountPath: "/host/var/lib/kubelet/pods"
              readOnly: true
            - name: mask-plugins
              mountPath: "/host/var/lib/kubelet/plugins"
              readOnly: true
            - name: mask-plugins-registry
              mountPath: "/host/var/lib/kubelet/plugins_registry"
              readOnly: true
            - name: mask-folder-3
              mountPath: "/host/var/lib/kubelet/pki"
              readOnly: true
            - name: mask-folder-4
              mountPath: "/host/var/lib/kubelet/checkpoints"
              readOnly: true
            - name: mask-folder-5
              mountPath: "/host/var/lib/kubelet/pod-checkpoints"
              readOnly: true
            - name: mask-folder-6
              mountPath: "/host/var/lib/kubelet/image_manager"
              readOnly: true
      containers:
        - name: agent
          image: "registry.invalid/podresources-agent:0.3.0"
          imagePullPolicy: IfNotPresent
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            - name: PODRESOURCES_MEMORY_LIMIT
              valueFrom:
                resourceFieldRef:
                  resource: limits.memory
            - name: PODRESOURCES_AGENT_DEVICE_PLUGINS_DIR
              value: "/host/var/lib/kubelet/device-plugins"
            - name: PODRESOURCES_AGENT_HOST_ROOT
              value: "/host"
            - name: PODRESOURCES_AGENT_IRQ_ROOT
              value: "/sys/kernel/irq"
            - name: PODRESOURCES_AGENT_KUBELET_ROOT
              value: "/host/var/lib/kubelet"
            - name: PODRESOURCES_AGENT_METRICS_ADDRESS
              value: "[$(POD_IP)]:9480"
            - name: PODRESOURCES_AGENT_NODE_NAME
              value: "$(NODE_NAME)"
            - name: PODRESOURCES_AGENT_POD_LOGS_DIR
              value: "/host/var/log/pods"
            - name: PODRESOURCES_AGENT_PROC_ROOT
              value: "/proc"
            - name: PODRESOURCES_AGENT_SOCKET
              value: "/run/podresources-agent/kubelet.sock"
            - name: PODRESOURCES_AGENT_SOCKET_MODE
              value: "0660"
            - name: PODRESOURCES_AGENT_STATE_DIR
              value: "/var/lib/podresources-agent"
          ports:
            - name: metrics
              containerPort: 9480
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            failureThreshold: 90
            periodSeconds: 2
            timeoutSeconds: 5
          resources:
            limits:
              cpu: "1"
              memory: 256Mi
            requests:
              cpu: 30m
              memory: 96Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            privileged: false
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: socket
              mountPath: "/run/podresources-agent"
            - name: history
              mountPath: "/var/lib/podresources-agent"
            - name: kubelet
              mountPath: "/host/var/lib/kubelet"
              readOnly: true
              mountPropagation: HostToContainer
            - name: mask-pods
              mountPath: "/host/var/lib/kubelet/pods"
              readOnly: true
            - name: mask-plugins
              mountPath: "/host/var/lib/kubelet/plugins"
              readOnly: true
            - name: mask-plugins-registry
              mountPath: "/host/var/lib/kubelet/plugins_registry"
              readOnly: true
            - name: mask-folder-3
              mountPath: "/host/var/lib/kubelet/pki"
              readOnly: true
            - name: mask-folder-4
              mountPath: "/host/var/lib/kubelet/checkpoints"
              readOnly: true
            - name: mask-folder-5
              mountPath: "/host/var/lib/kubelet/pod-checkpoints"
              readOnly: true
            - name: mask-folder-6
              mountPath: "/host/var/lib/kubelet/image_manager"
              readOnly: true
            - name: mask-links
              mountPath: "/masks/var/lib/kubelet"
              readOnly: true
            - name: mask-file-0
              mountPath: "/masks/var/lib/kubelet/kubeconfig"
              readOnly: true
            - name: mask-file-1
              mountPath: "/masks/var/lib/kubelet/bootstrap-kubeconfig"
              readOnly: true
            - name: mask-file-2
              mountPath: "/masks/var/lib/kubelet/kubeconfig-real"
              readOnly: true
            - name: mask-file-3
              mountPath: "/masks/var/lib/kubelet/kubeconfig-bootstrap"
              readOnly: true
            - name: mask-file-4
              mountPath: "/masks/var/lib/kubelet/config.json"
              readOnly: true
            - name: mask-file-5
              mountPath: "/masks/var/lib/kubelet/.dockercfg"
              readOnly: true
            - name: mask-file-6
              mountPath: "/masks/var/lib/kubelet/credential-provider-config.yaml"
              readOnly: true
            - name: kubelet-cmdline
              mountPath: "/host/kubelet-cmdline"
              subPath: cmdline
              readOnly: true
            - name: pod-logs
              mountPath: "/host/var/log/pods"
              readOnly: true
            - name: container-logs
              mountPath: "/host/var/log/containers"
              readOnly: true
            - name: cgroup-v1-cpuset
              mountPath: "/host/sys/fs/cgroup/cpuset"
              readOnly: true
            - name: cgroup-v1-cpu
              mountPath: "/host/sys/fs/cgroup/cpu"
              readOnly: true
            - name: cgroup-v1-memory
              mountPath: "/host/sys/fs/cgroup/memory"
              readOnly: true
            - name: cgroup-v1-blkio
              mountPath: "/host/sys/fs/cgroup/blkio"
              readOnly: true
            - name: cgroup-v1-pids
              mountPath: "/host/sys/fs/cgroup/pids"
              readOnly: true
            - name: sys-pci
              mountPath: "/host/sys/bus/pci"
              readOnly: true
            - name: sys-class
              mountPath: "/host/sys/class"
              readOnly: true
            - name: sys-devices
              mountPath: "/host/sys/devices"
              readOnly: true
            - name: sys-mm
              mountPath: "/host/sys/kernel/mm"
              readOnly: true
      volumes:
        - name: socket
          hostPath: {path: "/run/podresources-agent", type: DirectoryOrCreate}
        - name: history
          hostPath: {path: "/var/lib/kubelet/podresources-agent-history", type: DirectoryOrCreate}
        - name: kubelet
          hostPath: {path: "/var/lib/kubelet", type: Directory}
        - name: mask-pods
          emptyDir: {}
        - name: mask-plugins
          emptyDir: {}
        - name: mask-plugins-registry
          emptyDir: {}
        - name: mask-folder-3
          hostPath: {path: "/var/lib/kubelet/pki/.podresources-agent-mask", type: DirectoryOrCreate}
        - name: mask-folder-4
          hostPath: {path: "/var/lib/kubelet/checkpoints/.podresources-agent-mask", type: DirectoryOrCreate}
        - name: mask-folder-5
          hostPath: {path: "/var/lib/kubelet/pod-checkpoints/.podresources-agent-mask", type: DirectoryOrCreate}
        - name: mask-folder-6
          hostPath: {path: "/var/lib/kubelet/image_manager/.podresources-agent-mask", type: DirectoryOrCreate}
        - name: mask-links
          emptyDir: {}
        - name: mask-file-0
          hostPath: {path: "/dev/null", type: CharDevice}
        - name: mask-file-1
          hostPath: {path: "/dev/null", type: CharDevice}
        - name: mask-file-2
          hostPath: {path: "/dev/null", type: CharDevice}
        - name: mask-file-3
          hostPath: {path: "/dev/null", type: CharDevice}
        - name: mask-file-4
          hostPath: {path: "/dev/null", type: CharDevice}
        - name: mask-file-5
          hostPath: {path: "/dev/null", type: CharDevice}
        - name: mask-file-6
          hostPath: {path: "/dev/null", type: CharDevice}
        - name: kubelet-cmdline
          hostPath: {path: "/proc/self", type: Directory}
        - name: pod-logs
          hostPath: {path: "/var/log/pods", type: Directory}
        - name: container-logs
          hostPath: {path: "/var/log/containers", type: Directory}
        - name: cgroup-v1-cpuset
          hostPath: {path: "/sys/fs/cgroup/cpuset", type: Directory}
        - name: cgroup-v1-cpu
          hostPath: {path: "/sys/fs/cgroup/cpu", type: Directory}
        - name: cgroup-v1-memory
          hostPath: {path: "/sys/fs/cgroup/memory", type: Directory}
        - name: cgroup-v1-blkio
          hostPath: {path: "/sys/fs/cgroup/blkio", type: Directory}
        - name: cgroup-v1-pids
          hostPath: {path: "/sys/fs/cgroup/pids", type: Directory}
        - name: sys-pci
          hostPath: {path: "/sys/bus/pci", type: Directory}
        - name: sys-class
          hostPath: {path: "/sys/class", type: Directory}
        - name: sys-devices
          hostPath: {path: "/sys/devices", type: Directory}
        - name: sys-mm
          hostPath: {path: "/sys/kernel/mm", type: Directory}
