{{/* Settings go in the environment, so that `doctor` under kubectl exec has the same ones as the daemon. */}}
{{- define "agent.env" -}}
{{- $v := .Values -}}
{{- $podsAPI := include "agent.podsAPI" . -}}
{{- $configz := $v.kubeletConfigz -}}
{{- $tls := $v.metrics.tls.enabled -}}
{{- $probePort := include "agent.probePort" . -}}
{{- /* A source whose mount is turned off fails for good, which is nothing to warn or alert about. */ -}}
{{- $sourcesOf := dict
  "kubeletRoot" "*_state"
  "podLogs" "pod-logs"
  "containerLogs" "container-logs"
  "cgroups" "*cgroups"
  "topology" "topology"
  "pci" "pci"
-}}
{{- $unmounted := list -}}
{{- range $mount, $sources := $sourcesOf -}}
{{- if not (get $v.mounts $mount) -}}
{{- $unmounted = append $unmounted $sources -}}
{{- end -}}
{{- end -}}
{{- $forwardPort := include "agent.forwardPort" . -}}
{{- $own := dict
  "socket" "/run/podresources-agent/kubelet.sock"
  "socket-mode" $v.socket.mode
  "socket-group" $v.socket.group
  "metrics-address" (ternary (printf "[$(POD_IP)]:%d" (int $v.metrics.port)) "" $v.metrics.enabled)
  "metrics-tls-cert-file" (and $tls "/etc/podresources-agent/tls/tls.crt")
  "metrics-tls-key-file" (and $tls "/etc/podresources-agent/tls/tls.key")
  "metrics-tls-client-ca-file" (and $tls (include "agent.clientCA" .) "/etc/podresources-agent/tls/client-ca.crt")
  "probe-address" (and $probePort (printf "[$(POD_IP)]:%s" $probePort))
  "forward-address" (and $forwardPort (print "127.0.0.1:" $forwardPort))
  "node-name" "$(NODE_NAME)"
  "host-root" "/host"
  "proc-root" "/proc"
  "irq-root" "/sys/kernel/irq"
  "kubelet-root" (print "/host" $v.kubelet.root)
  "device-plugins-dir" (print "/host" $v.kubelet.devicePlugins)
  "pod-logs-dir" (print "/host" $v.kubelet.podLogs)
  "optional-sources" $unmounted
  "pods-api" (ternary "false" "" (not $podsAPI))
  "pod-metadata" (include "agent.podMetadata" .)
  "labels" $v.podMetadata.labels
  "dra-inventory" $v.draInventory.enabled
  "kubelet-configz" $configz.enabled
  "kubelet-address" (and $configz.enabled (printf "[$(HOST_IP)]:%d" (int $configz.port)))
  "kubelet-ca" (and $configz.enabled $configz.caFile "/host/kubelet-ca.crt")
  "state-dir" (and $v.history.enabled "/var/lib/podresources-agent")
  "publish-topology" $v.nodeResourceTopology.enabled
-}}
{{- range $name, $_ := $v.settings -}}
{{- if hasKey $own $name -}}
{{- fail (printf "settings.%s is set by the chart: use the value for it in values.yaml" $name) -}}
{{- end -}}
{{- end -}}
- name: NODE_NAME
  valueFrom:
    fieldRef:
      fieldPath: spec.nodeName
- name: POD_IP
  valueFrom:
    fieldRef:
      fieldPath: status.podIP
{{- /* The image's launcher keeps the commands under kubectl exec within this limit. */}}
- name: PODRESOURCES_MEMORY_LIMIT
  valueFrom:
    resourceFieldRef:
      resource: limits.memory
{{- if $configz.enabled }}
- name: HOST_IP
  valueFrom:
    fieldRef:
      fieldPath: status.hostIP
{{- end }}
{{- range $settings := list $own $v.settings }}
{{- range $name, $value := $settings }}
{{- /* An empty metrics-address is not its default: it turns metrics off. An empty forward-address overrides a file. */}}
{{- if or $value (hasKey ($v.settings | default dict) $name) (eq $name "metrics-address") (and $v.hostNetwork (eq $name "forward-address")) }}
- name: PODRESOURCES_AGENT_{{ $name | upper | replace "-" "_" }}
  {{- /* toJson, since a large number would otherwise be printed with an exponent. */}}
  value: {{ kindIs "slice" $value | ternary (join "," $value) (kindIs "string" $value | ternary $value (toJson $value)) | quote }}
{{- end }}
{{- end }}
{{- end }}
{{- end -}}
