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
            - name: PODRESOURCES_AGENT_OPTIONAL_SOURCES
              value: "*_state,pci,pod-logs"
            - name: PODRESOURCES_AGENT_POD_LOGS_DIR
              value: "/host/var/log/pods"
            - name: PODRESOURCES_AGENT_PODS_API
              value: "false"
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
            - name: pod-resources
              mountPath: "/host/var/lib/kubelet/pod-resources"
              readOnly: true
            - name: container-logs
              mountPath: "/host/var/log/containers"
              readOnly: true
            - name: cgroup
              mountPath: "/host/sys/fs/cgroup"
              readOnly: true
            - name: needs-cgroup-v2
              mountPath: "/host/needs-cgroup-v2"
              readOnly: true
            - name: sys-system
              mountPath: "/host/sys/devices/system"
              readOnly: true
            - name: sys-mm
              mountPath: "/host/sys/kernel/mm"
              readOnly: true
      volumes:
        - name: socket
          hostPath: {path: "/run/podresources-agent", type: DirectoryOrCreate}
        - name: history
          hostPath: {path: "/var/lib/kubelet/podresources-agent-history", type: DirectoryOrCreate}
        - name: pod-resources
          hostPath: {path: "/var/lib/kubelet/pod-resources", type: Directory}
        - name: container-logs
          hostPath: {path: "/var/log/containers", type: Directory}
        - name: cgroup
          hostPath: {path: "/sys/fs/cgroup", type: Directory}
        - name: needs-cgroup-v2
          hostPath: {path: "/sys/fs/cgroup/cgroup.controllers", type: File}
        - name: sys-system
          hostPath: {path: "/sys/devices/system", type: Directory}
        - name: sys-mm
          hostPath: {path: "/sys/kernel/mm", type: Directory}
