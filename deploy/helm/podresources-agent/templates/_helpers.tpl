{{- define "agent.name" -}}
{{- $name := .Values.nameOverride | default .Chart.Name -}}
{{- $full := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) -}}
{{- .Values.fullnameOverride | default $full | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "agent.namespace" -}}
{{- .Values.namespaceOverride | default .Release.Namespace -}}
{{- end -}}

{{- define "agent.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (include "agent.name" .) -}}
{{- end -}}

{{/* The name of the SecurityContextConstraints, which have no namespace. */}}
{{- define "agent.constraints" -}}
{{ include "agent.namespace" . }}.{{ include "agent.name" . }}
{{- end -}}

{{/* No value changes these labels: a DaemonSet's selector is immutable, and the kubectl plugin finds pods by the name label. */}}
{{- define "agent.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/*
An object's labels and annotations. Takes a dict: `root` is the root context, and `labels` and `annotations` are the
object's own, which win over the common ones.
*/}}
{{- define "agent.marks" -}}
{{- $root := .root -}}
{{- $standard := dict "app.kubernetes.io/version" $root.Chart.AppVersion -}}
{{- /* On pods, these would restart every agent for a new chart that changes nothing else. */ -}}
{{- if not .isPod -}}
{{- $_ := set $standard "app.kubernetes.io/managed-by" $root.Release.Service -}}
{{- $_ = set $standard "helm.sh/chart" (printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_") -}}
{{- end -}}
{{- /* Only the pods must keep the selector's labels. A Prometheus may pick its PodMonitors by the same keys. */ -}}
{{- $selector := include "agent.selector" $root | fromYaml -}}
labels:
  {{- merge dict (ternary $selector dict (not (empty .isPod))) (.labels | default dict) $selector ($root.Values.commonLabels | default dict) $standard | toYaml | nindent 2 }}
{{- with merge dict (.annotations | default dict) ($root.Values.commonAnnotations | default dict) }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end -}}

{{/* The metadata of an object in the pods' namespace. Takes the dict of agent.marks, with an optional `name`. */}}
{{- define "agent.metadata" -}}
name: {{ .name | default (include "agent.name" .root) | quote }}
namespace: {{ include "agent.namespace" .root | quote }}
{{ include "agent.marks" . }}
{{- end -}}

{{- define "agent.image" -}}
{{- $repository := required "set image.repository to where you pushed the image: see docs/install.md" .Values.image.repository -}}
{{- with (.Values.global).imageRegistry -}}
{{- /* As in a container runtime, the first part of the name is a registry only if it has a dot or a port, or is localhost. */ -}}
{{- $repository = printf "%s/%s" (trimSuffix "/" .) (regexReplaceAll "^([^/]*[.:][^/]*|localhost)/" $repository "") -}}
{{- end -}}
{{- if .Values.image.digest -}}
{{ $repository }}@{{ .Values.image.digest }}
{{- else -}}
{{ $repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end -}}
{{- end -}}

{{/*
Empty unless the agent watches its node's pods on the API server. The scheduler counts finished pods in the
NodeResourceTopology's fingerprint, and no other source knows them.
*/}}
{{- define "agent.podMetadata" -}}
{{- $finished := get (.Values.settings | default dict) "fingerprint-finished-pods" | toString | lower -}}
{{- $skipsFinished := has $finished (list "false" "f" "no" "off" "0") -}}
{{- if or .Values.podMetadata.enabled (and .Values.nodeResourceTopology.enabled (not $skipsFinished)) }}true{{ end -}}
{{- end -}}

{{/* Empty unless an option needs the API server. */}}
{{- define "agent.usesApi" -}}
{{- if or .Values.podMetadata.enabled .Values.draInventory.enabled .Values.nodeResourceTopology.enabled }}true{{ end -}}
{{- end -}}

{{/* Empty unless an option needs the service account's token. */}}
{{- define "agent.usesToken" -}}
{{- if or (include "agent.usesApi" .) .Values.kubeletConfigz.enabled }}true{{ end -}}
{{- end -}}

{{/* Empty unless the pod has the node's PID namespace. */}}
{{- define "agent.hostPID" -}}
{{- if or .Values.hostPID (and .Values.resctrl.enabled .Values.resctrl.hostPID) }}true{{ end -}}
{{- end -}}

{{/* Empty if the Pods API is off. It exposes pod specs, so without mounts.kubeletRoot it is off by default. */}}
{{- define "agent.podsAPI" -}}
{{- if dig "enabled" .Values.mounts.kubeletRoot (.Values.podsAPI | default dict) }}true{{ end -}}
{{- end -}}

{{/*
Empty unless some source gives every pod's name with its UID. Many kubelets lack the Pods API, so it counts only if the
values turn it on themselves.
*/}}
{{- define "agent.hasUIDs" -}}
{{- if or .Values.mounts.podLogs (include "agent.podMetadata" .) (.Values.podsAPI).enabled }}true{{ end -}}
{{- end -}}

{{/* Empty while the probes share the metrics port. Kubelet has no client certificate, so they never share TLS. */}}
{{- define "agent.probePort" -}}
{{- with (.Values.probes).port -}}
{{- int . -}}
{{- else -}}
{{- if or (not .Values.metrics.enabled) .Values.metrics.tls.enabled }}9481{{ end -}}
{{- end -}}
{{- end -}}

{{/* Empty unless scrapers need a client certificate. */}}
{{- define "agent.clientCA" -}}
{{- or .Values.metrics.tls.clientCA.secretName .Values.metrics.tls.clientCA.configMapName "" -}}
{{- end -}}

{{- define "agent.podSecurityContext" -}}
{{- $context := deepCopy (.Values.podSecurityContext | default dict) -}}
{{- with .Values.socket.group -}}
{{- $_ := set $context "supplementalGroups" (append ($context.supplementalGroups | default list) . | uniq) -}}
{{- end -}}
{{- with .Values.seLinuxOptions -}}
{{- $_ := set $context "seLinuxOptions" (merge ($context.seLinuxOptions | default dict) .) -}}
{{- end -}}
{{- toYaml $context -}}
{{- end -}}
