{{/*
Refuses the combinations of values that would install and then not do what they say. Each row is a condition, and the
message for when it holds. Combinations that are harmless but have no effect get a warning in NOTES.txt instead.
*/}}
{{- define "agent.checkValues" -}}
{{- $v := .Values -}}
{{- $tls := $v.metrics.tls -}}
{{- $clientCA := include "agent.clientCA" . -}}
{{- $scrape := $v.podMonitor.tlsConfig | default dict -}}
{{- $scrapesTLS := and $v.podMonitor.enabled $tls.enabled -}}
{{- $context := mergeOverwrite (deepCopy ($v.podSecurityContext | default dict)) (deepCopy ($v.securityContext | default dict)) -}}
{{- $forwardPort := include "agent.forwardPort" . -}}
{{- $forwardRole := include "agent.forwardRole" . -}}
{{- $rows := list
  (list (eq (toString $v.enabled) "false")
    (printf "enabled is false, but nothing acts on it: give the dependency `condition: %s.enabled` in the parent's Chart.yaml" .Chart.Name))
  (list (pick ($v.commonLabels | default dict) "app.kubernetes.io/name" "app.kubernetes.io/instance")
    "commonLabels cannot set app.kubernetes.io/name or app.kubernetes.io/instance, which select the pods")
  (list (and (not $v.serviceAccount.create) (not $v.serviceAccount.name))
    "serviceAccount.name is required when serviceAccount.create is false")
  (list (and (not $v.serviceAccount.create) $v.serviceAccount.annotations)
    "serviceAccount.annotations needs serviceAccount.create")
  (list (or $context.runAsUser $context.runAsNonRoot)
    "the security contexts must keep runAsUser 0 and leave runAsNonRoot off, since only root can open kubelet's socket")
  (list (and $v.podMetadata.labels (not (include "agent.podMetadata" .)) (not (include "agent.podsAPI" .)))
    "podMetadata.labels needs podMetadata.enabled or podsAPI.enabled")
  (list (and (eq (get ($v.settings | default dict) "fingerprint-finished-pods" | toString) "true") (not (include "agent.podMetadata" .)))
    "settings.fingerprint-finished-pods needs podMetadata.enabled or nodeResourceTopology.enabled")
  (list (hasKey ($v.settings | default dict) "namespace")
    "settings.namespace does not exist, because the daemon serves the pods of all namespaces. To move the chart's objects, use namespaceOverride")

  (list (and (not $v.metrics.enabled) (or $v.podMonitor.enabled $v.prometheusRule.enabled $v.dashboard.enabled $tls.enabled))
    "podMonitor, prometheusRule, dashboard and metrics.tls need metrics.enabled")
  (list (and $v.metrics.enabled (eq (include "agent.probePort" .) (toString (int $v.metrics.port))))
    "probes.port must differ from metrics.port")
  (list (and $tls.enabled (not $tls.secretName))
    "metrics.tls.enabled needs metrics.tls.secretName")
  (list (and (not $tls.enabled) (or $tls.secretName $clientCA $scrape))
    "metrics.tls.secretName, metrics.tls.clientCA and podMonitor.tlsConfig need metrics.tls.enabled")
  (list (and $tls.clientCA.secretName $tls.clientCA.configMapName)
    "metrics.tls.clientCA takes a secretName or a configMapName, not both")
  (list (and $scrapesTLS (not $scrape.serverName) (not $scrape.insecureSkipVerify))
    "podMonitor.tlsConfig needs the certificate's name as serverName, since Prometheus scrapes each pod by its address")
  (list (pick $scrape "caFile" "certFile" "keyFile")
    "podMonitor.tlsConfig cannot name files, since a PodMonitor has no such fields: use ca, cert and keySecret")
  (list (and $scrapesTLS $clientCA (not (and $scrape.cert $scrape.keySecret)))
    "metrics.tls.clientCA would refuse the scrapes: set cert and keySecret in podMonitor.tlsConfig")
  (list (and $v.podMonitor.scrapeTimeout (gt (include "agent.milliseconds" $v.podMonitor.scrapeTimeout | int) (include "agent.milliseconds" $v.podMonitor.interval | int)))
    "podMonitor.scrapeTimeout must not exceed podMonitor.interval, or the Prometheus Operator ignores the PodMonitor")

  (list (and $forwardPort $v.hostNetwork)
    "forwarding.enabled cannot be used with hostNetwork: every process on the node could reach the port, which has no authentication")
  (list (and $forwardPort (ne .Chart.Name "podresources-agent"))
    "forwarding.enabled cannot be used with an alias for this chart, since the kubectl plugin finds the pods by the chart's name")
  (list (and $forwardPort (has $forwardPort (list (toString (int $v.metrics.port)) (include "agent.probePort" .))))
    "forwarding.port must differ from metrics.port and probes.port")
  (list (and $forwardRole (not (and $forwardPort $v.rbac.create)))
    "forwarding.role needs forwarding.enabled and rbac.create")
  (list (and $forwardRole (ne (include "agent.namespace" .) "podresources-agent") (not (($v.forwarding).role).allowSharedNamespace))
    (printf "forwarding.role would reach the loopback of every pod in %s, and of the node through any pod with hostNetwork: install into the namespace podresources-agent, or accept that with forwarding.role.allowSharedNamespace" (include "agent.namespace" .)))

  (list (and $v.networkPolicy.enabled $v.podMonitor.enabled (not $v.networkPolicy.metricsFrom))
    "networkPolicy would block the scrapes of podMonitor: name Prometheus in networkPolicy.metricsFrom")
  (list (and $v.networkPolicy.enabled $v.networkPolicy.metricsFrom (not $v.metrics.enabled))
    "networkPolicy.metricsFrom needs metrics.enabled")
  (list (and $v.networkPolicy.enabled $v.hostNetwork)
    "a NetworkPolicy does not apply to pods with hostNetwork: turn one of them off, and guard the port with metrics.tls")
-}}
{{- range $v.extraEnv -}}
{{- $rows = append $rows (list (hasPrefix "PODRESOURCES_AGENT_" .name) (printf "extraEnv: give %s under settings" .name)) -}}
{{- end -}}
{{- $extraVolumes := list -}}
{{- range $v.extraVolumes -}}
{{- $extraVolumes = append $extraVolumes .name -}}
{{- $rows = append $rows (list .hostPath (printf "extraVolumes: %s is a hostPath; use mounts.extraFolders or mounts.extraFiles, which are checked and read-only" .name)) -}}
{{- end -}}
{{- /* A second mount of one of the chart's own volumes would be writable, and would have no masks. */ -}}
{{- range $v.extraVolumeMounts -}}
{{- $rows = append $rows (list (not (has .name $extraVolumes)) (printf "extraVolumeMounts: %s is not in extraVolumes" .name)) -}}
{{- end -}}
{{- $masked := printf "%s %s" (include "agent.maskedFolders" .) (include "agent.maskedFiles" .) | splitList " " -}}
{{- range $name, $path := $v.settings -}}
{{- $below := toString $path | trimPrefix (printf "/host%s/" $v.kubelet.root) -}}
{{- $isMasked := and $v.mounts.kubeletRoot (ne $below (toString $path)) (has (splitList "/" $below | first) $masked) -}}
{{- $rows = append $rows (list $isMasked (printf "settings.%s names %v, which is masked: give the pod a copy with extraVolumes" $name $path)) -}}
{{- end -}}
{{- range $rows -}}
{{- if first . -}}
{{- fail (last .) -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{/* Takes a Prometheus duration, such as 1m30s. */}}
{{- define "agent.milliseconds" -}}
{{- $total := 0 -}}
{{- range regexFindAll "[0-9]+[a-z]+" . -1 -}}
{{- $total = add $total (mul (regexFind "[0-9]+" . | atoi) (get (dict "ms" 1 "s" 1000 "m" 60000 "h" 3600000) (regexFind "[a-z]+" .))) -}}
{{- end -}}
{{- $total -}}
{{- end -}}
