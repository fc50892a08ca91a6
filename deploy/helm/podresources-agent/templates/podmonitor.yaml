{{- if .Values.podMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "agent.metadata" (list . .Values.podMonitor.labels) | nindent 2 }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "agent.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .Values.podMonitor.interval }}
      # Our series name the pod that holds a resource. Without this, they would all name the agent's pod.
      honorLabels: true
      relabelings:
        # Nor should the agent's own names fill in where a series has none.
        - action: labeldrop
          regex: namespace|pod|container
        - sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: node
{{- end }}
