{{- if and .Values.rbac.create (include "agent.usesToken" .) -}}
{{- $name := printf "%s:%s" (include "agent.namespace" .) (include "agent.name" .) -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $name }}
  {{- include "agent.marks" (dict "root" .) | nindent 2 }}
rules:
  {{- if include "agent.podMetadata" . }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  {{- end }}
  {{- if .Values.draInventory.enabled }}
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, watch]
  # The agent gets the claims of its node's pods by name. RBAC cannot limit that to one node.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get]
  {{- end }}
  {{- if .Values.kubeletConfigz.enabled }}
  # Kubelet would also accept nodes/proxy, but that can run commands in every pod.
  - apiGroups: [""]
    resources: [nodes/configz]
    verbs: [get]
  {{- end }}
  {{- if .Values.nodeResourceTopology.enabled }}
  # The NodeResourceTopology's owner reference needs the Node's UID.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  - apiGroups: [topology.node.k8s.io]
    resources: [noderesourcetopologies]
    verbs: [get, create, update]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ quote $name }}
  {{- include "agent.marks" (dict "root" .) | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ quote $name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "agent.serviceAccount" . | quote }}
    namespace: {{ include "agent.namespace" . | quote }}
{{- end }}
