{{/* Refuses the likely mistakes in the paths that values name. It cannot know every node's secrets. */}}
{{- define "agent.checkPaths" -}}
{{- $v := .Values -}}
{{- /* These have writable mounts below them, credentials, or a runtime's socket. */ -}}
{{- $unsafe := list "/proc" "/dev" "/sys/fs/cgroup" "/etc/kubernetes/pki" -}}
{{- $unsafe = concat $unsafe (list "/run/containerd" "/run/crio" "/run/k0s/containerd" "/run/k3s/containerd") -}}
{{- range printf "pods-api %s %s" (include "agent.maskedFolders" .) (include "agent.maskedFiles" .) | splitList " " -}}
{{- $unsafe = append $unsafe (print $v.kubelet.root "/" .) -}}
{{- end -}}

{{- range $path := concat $v.mounts.extraFolders $v.mounts.extraFiles ($v.mounts.optionalFolders | default list) -}}
{{- with include "agent.overlap" (list $path $unsafe) -}}
{{- fail (printf "mounts: %s would expose %s; name a narrower directory, or one file in extraFiles" $path .) -}}
{{- end -}}
{{- end -}}

{{- /* The .pem files in kubelet's pki directory have its keys in them. */ -}}
{{- if and $v.kubeletConfigz.caFile (not (hasSuffix ".crt" $v.kubeletConfigz.caFile)) -}}
{{- fail "kubeletConfigz.caFile must end in .crt, since other files may hold a private key" -}}
{{- end -}}

{{- /* The daemon refuses kubelet's own socket paths, but cannot recognize them behind a mount. */ -}}
{{- $taken := concat $unsafe (list (print $v.kubelet.root "/pod-resources") $v.kubelet.devicePlugins $v.kubelet.podLogs) -}}
{{- with include "agent.overlap" (list $v.socket.folder $taken) -}}
{{- fail (printf "socket.folder is mounted writable, and overlaps %s; give it a directory of its own" .) -}}
{{- end -}}
{{- /* Clients mount the socket's directory, and must not get the history with it. */ -}}
{{- $taken = append $taken $v.socket.folder -}}
{{- $history := include "agent.historyDirectory" . -}}
{{- if ne $history (include "agent.historyInKubeletRoot" .) -}}
{{- $taken = append $taken $v.kubelet.root -}}
{{- end -}}
{{- with and $history (include "agent.overlap" (list $history $taken)) -}}
{{- fail (printf "history.directory is mounted writable, and overlaps %s; give it a directory of its own" .) -}}
{{- end -}}
{{- end -}}

{{/*
The node's directory for the history, or nothing if history is kept in memory only.

A pod cannot start if one of its hostPaths cannot be created, and Kubernetes has no optional hostPath. So the default is
in kubelet's root, which is writable wherever kubelet runs. `enabled: true` keeps the directory that it had in 0.2.0.
*/}}
{{- define "agent.historyDirectory" -}}
{{- $history := .Values.history -}}
{{- if eq (toString $history.enabled) "auto" -}}
{{- $history.directory | default (include "agent.historyInKubeletRoot" .) -}}
{{- else if $history.enabled -}}
{{- $history.directory | default "/var/lib/podresources-agent" -}}
{{- end -}}
{{- end -}}

{{- define "agent.historyInKubeletRoot" -}}
{{ .Values.kubelet.root }}/podresources-agent-history
{{- end -}}

{{/* Takes a list: a path, and other paths. Gives the first of those that is at, above or below it. */}}
{{- define "agent.overlap" -}}
{{- $path := regexReplaceAll "^/var/run/" (print (first .) "/") "/run/" -}}
{{- $found := "" -}}
{{- range last . -}}
{{- if or (hasPrefix $path (print . "/")) (hasPrefix (print . "/") $path) -}}
{{- $found = $found | default . -}}
{{- end -}}
{{- end -}}
{{- $found -}}
{{- end -}}
