{{/* Values that render, but may not do what their author thinks. The rows are like those of agent.checkValues. */}}
{{- define "agent.warnings" -}}
{{- $v := .Values -}}
{{- $settings := $v.settings | default dict -}}
{{- $rows := list
  (list (and $v.networkPolicy.metricsFrom (not $v.networkPolicy.enabled))
    "networkPolicy.metricsFrom restricts nothing without networkPolicy.enabled.")
  (list (and $v.networkPolicy.enabled $v.metrics.enabled (not $v.networkPolicy.metricsFrom))
    "networkPolicy.metricsFrom is empty, so no pod can scrape the metrics. Add Prometheus to it.")
  (list (and $v.hostNetwork $v.metrics.enabled (not (include "agent.clientCA" .)))
    "With hostNetwork, anyone who can reach a node can read its metrics. To require a client certificate, set metrics.tls.clientCA.")
  (list (and $v.podMonitor.enabled $v.metrics.tls.enabled (not ($v.podMonitor.tlsConfig).ca) (not ($v.podMonitor.tlsConfig).insecureSkipVerify))
    "podMonitor.tlsConfig has no ca, so the scrapes fail unless Prometheus already trusts the certificate's signer.")
  (list (and $v.kubeletConfigz.caFile (not $v.kubeletConfigz.enabled))
    "kubeletConfigz.caFile has no effect without kubeletConfigz.enabled.")
  (list (and (pick $settings "state-max-age" "state-max-size") (not $v.history.enabled))
    "The settings state-max-age and state-max-size have no effect while history.enabled is false.")
  (list (and (or $v.kubelet.maskedFolders $v.kubelet.maskedFiles) (not $v.mounts.kubeletRoot))
    "kubelet.maskedFolders and kubelet.maskedFiles have no effect without mounts.kubeletRoot.")
  (list (pick ($v.podLabels | default dict) "app.kubernetes.io/name" "app.kubernetes.io/instance")
    "podLabels cannot change app.kubernetes.io/name or app.kubernetes.io/instance, which select the pods.")
  (list (and $v.podMetadata.labels (not (include "agent.podMetadata" .)) (not ($v.podsAPI).enabled))
    "Without podMetadata.enabled, podMetadata.labels has no effect where kubelet lacks the Pods API. If every kubelet has it, set podsAPI.enabled.")
  (list (not (include "agent.hasUIDs" .))
    "Without mounts.podLogs or podMetadata, many pods will have no UID. If every kubelet has the Pods API, set podsAPI.enabled.")
  (list (and $v.nodeResourceTopology.enabled (not $v.mounts.topology) (not $v.mounts.pci))
    "nodeResourceTopology cannot be published without mounts.topology.")
  (list (and $v.nodeResourceTopology.enabled (not (and $v.mounts.kubeletRoot $v.mounts.devicePlugins)))
    "Without mounts.kubeletRoot and mounts.devicePlugins, the NodeResourceTopology wrongly counts CPUs and devices as available when only init containers hold them.")
  (list (and $v.resctrl.enabled (not $v.mounts.cgroups))
    "resctrl cannot tell a container's class without mounts.cgroups.")
  (list (and (not $v.rbac.create) (or (include "agent.usesToken" .) $v.securityContextConstraints.create))
    "rbac.create is false, so grant the service account what docs/security.md lists for the options that are on.")
-}}
{{- $mounted := list -}}
{{- range (include "agent.mounts" . | fromYaml).mounts -}}
{{- $mounted = append $mounted (.at | default (print "/host" .path)) -}}
{{- end -}}
{{- range $v.extraVolumeMounts -}}
{{- $mounted = append $mounted .mountPath -}}
{{- end -}}
{{- range $name, $path := $settings -}}
{{- $isUnseen := and (hasPrefix "/" (toString $path)) (not (include "agent.overlap" (list $path $mounted))) -}}
{{- $rows = append $rows (list $isUnseen (printf "settings.%s names %v, which is not mounted. Mount it with mounts.extraFolders, mounts.extraFiles or extraVolumes." $name $path)) -}}
{{- end -}}
{{- range $rows }}
{{- if first . }}
WARNING: {{ last . }}
{{- end }}
{{- end }}
{{- end -}}
