{{- if include "agent.forwardRole" . -}}
{{- $name := printf "%s:%s:reader" (include "agent.namespace" .) (include "agent.name" .) -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $name }}
  {{- include "agent.marks" (dict "root" .) | nindent 2 }}
rules:
  # The plugin lists the nodes so that it can report a node that has no agent.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
  # These tell fit whether DRA serves an extended resource that a node lacks.
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "agent.metadata" (dict "root" . "name" $name) | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  # A WebSocket is a GET. From Kubernetes 1.35 on, it needs create as well.
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
{{- with .Values.forwarding.role.subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ quote $name }}
  {{- include "agent.marks" (dict "root" $) | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ quote $name }}
subjects:
  {{- toYaml . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "agent.metadata" (dict "root" $ "name" $name) | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ quote $name }}
subjects:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
