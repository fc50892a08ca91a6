{{- if .Values.podMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "agent.metadata" (dict "root" . "labels" .Values.podMonitor.labels) | nindent 2 }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "agent.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .Values.podMonitor.interval }}
      {{- with .Values.podMonitor.scrapeTimeout }}
      scrapeTimeout: {{ . }}
      {{- end }}
      {{- if .Values.metrics.tls.enabled }}
      scheme: https
      tlsConfig:
        {{- toYaml .Values.podMonitor.tlsConfig | nindent 8 }}
      {{- end }}
      # Our series name the pod that holds a resource. Without this, they would all name the agent's pod.
      honorLabels: true
      relabelings:
        # A series that names no pod must not get the names of the agent's pod either.
        - action: labeldrop
          regex: namespace|pod|container
        - sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: node
        {{- with .Values.podMonitor.relabelings }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.podMonitor.metricRelabelings }}
      metricRelabelings:
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
