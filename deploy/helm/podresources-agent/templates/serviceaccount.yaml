apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "agent.metadata" (list . dict) | nindent 2 }}
automountServiceAccountToken: false
