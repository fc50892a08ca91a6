{{/*
Every mount, once, for both volumes and volumeMounts. Each has a `name` and a `path` on the node, and is mounted
read-only at that path below /host, unless it says `at` or `writable`. Without a `path` it is its `volume`, or else an
empty directory.

A read-only mount leaves the mounts below it writable. So no directory that has any is listed here, but for kubelet's
root, where they are masked.
*/}}
{{- define "agent.mounts" -}}
{{- $v := .Values -}}
{{- $podsAPI := include "agent.podsAPI" . -}}
{{- $root := $v.kubelet.root -}}
{{- $pluginsInRoot := and $v.mounts.kubeletRoot (eq $v.kubelet.devicePlugins (print $root "/device-plugins")) -}}
{{- include "agent.checkPaths" . -}}
mounts:
- {name: socket, path: {{ quote $v.socket.folder }}, type: DirectoryOrCreate, at: /run/podresources-agent, writable: true}
{{- with include "agent.historyDirectory" . }}
- {name: history, path: {{ quote . }}, type: DirectoryOrCreate, at: /var/lib/podresources-agent, writable: true}
{{- end }}

{{- if $v.mounts.kubeletRoot }}
{{- /* Without propagation, our copies of other pods' volume mounts would outlive those pods. */}}
- {name: kubelet, path: {{ quote $root }}, propagation: HostToContainer}
{{- $always := list "pods" "plugins" "plugins_registry" }}
{{- $sometimes := include "agent.maskedFolders" . | splitList " " }}
{{- /* Unmasked, the Pods API needs no mount of its own, and appears whenever kubelet makes it. */}}
{{- if not $podsAPI }}
{{- $sometimes = append $sometimes "pods-api" }}
{{- end }}
{{- if and $pluginsInRoot (not $v.mounts.devicePlugins) }}
{{- $always = append $always "device-plugins" }}
{{- else if not $v.mounts.devicePlugins }}
{{- /* It is there all the same where /var/lib/kubelet is a link to the root, as on MicroK8s. */}}
{{- $sometimes = append $sometimes "device-plugins" }}
{{- end }}
{{- range $always }}
- {name: mask-{{ replace "_" "-" . }}, at: "/host{{ $root }}/{{ . }}"}
{{- end }}
{{- /*
Not every kubelet has these, and nothing can be mounted on a directory that a read-only mount lacks. Masking each with
an empty directory inside it has kubelet make both, so the mask also holds once an upgrade puts the directory to use.
*/}}
{{- range $i, $directory := uniq $sometimes }}
{{- if not (has $directory $always) }}
- {name: mask-folder-{{ $i }}, path: "{{ $root }}/{{ $directory }}/.podresources-agent-mask", type: DirectoryOrCreate, at: "/host{{ $root }}/{{ $directory }}"}
{{- end }}
{{- end }}
{{- /* See agent.masksContainer. Runtimes mount shallower paths first, so these are as deep as the files that they mask. */}}
- {name: mask-links, at: "/masks{{ $root }}"}
{{- range $i, $file := include "agent.maskedFiles" . | splitList " " }}
- {name: mask-file-{{ $i }}, path: /dev/null, type: CharDevice, at: "/masks{{ $root }}/{{ $file }}"}
{{- end }}
{{- if $v.mounts.kubeletCommandLine }}
{{- /* Kubelet resolves a subPath itself, so "self" is kubelet. The container gets that one file, and no more of /proc. */}}
- {name: kubelet-cmdline, path: /proc/self, subPath: cmdline, at: /host/kubelet-cmdline}
{{- end }}
{{- else }}
- {name: pod-resources, path: "{{ $root }}/pod-resources"}
{{- if $podsAPI }}
{{- /* On a node without the Pods API, this leaves an empty directory, which a later kubelet puts to use. */}}
- {name: pods-api, path: "{{ $root }}/pods-api", type: DirectoryOrCreate}
{{- end }}
{{- end }}

{{- if and $v.mounts.devicePlugins (not $pluginsInRoot) }}
- {name: device-plugins, path: {{ quote $v.kubelet.devicePlugins }}}
{{- end }}
{{- if $v.mounts.podLogs }}
- {name: pod-logs, path: {{ quote $v.kubelet.podLogs }}}
{{- end }}
{{- if $v.mounts.containerLogs }}
- {name: container-logs, path: /var/log/containers}
{{- end }}

{{- if and $v.mounts.cgroups (eq (int $v.cgroupVersion) 2) }}
- {name: cgroup, path: /sys/fs/cgroup}
{{- /* Under cgroup v1, /sys/fs/cgroup would expose every hierarchy writable. Only v2 has this file, so the pod does not start on a v1 node. */}}
- {name: needs-cgroup-v2, path: /sys/fs/cgroup/cgroup.controllers, type: File, at: /host/needs-cgroup-v2}
{{- else if $v.mounts.cgroups }}
{{- /* Where the hierarchy is cpu,cpuacct, cpu is a link to it. Only pids shows whether a pod still has processes. */}}
{{- range list "cpuset" "cpu" "memory" "blkio" "pids" }}
- {name: cgroup-v1-{{ . }}, path: /sys/fs/cgroup/{{ . }}}
{{- end }}
{{- end }}

{{- if $v.mounts.pci }}
{{- /* The entries of the first two are links to anywhere in the third. A device node is found by its name in /sys/class. */}}
- {name: sys-pci, path: /sys/bus/pci}
- {name: sys-class, path: /sys/class}
- {name: sys-devices, path: /sys/devices}
{{- else if $v.mounts.topology }}
{{- /* The parent of cpu and node is mounted, because a kernel without NUMA has no node directory. */}}
- {name: sys-system, path: /sys/devices/system}
{{- end }}
{{- if $v.mounts.topology }}
- {name: sys-mm, path: /sys/kernel/mm}
{{- end }}
{{- if $v.resctrl.enabled }}
- {name: resctrl, path: /sys/fs/resctrl}
{{- end }}

{{- if and $v.kubeletConfigz.enabled $v.kubeletConfigz.caFile }}
- {name: kubelet-ca, path: {{ quote $v.kubeletConfigz.caFile }}, type: File, at: /host/kubelet-ca.crt}
{{- end }}

{{- if $v.metrics.tls.enabled }}
{{- $ca := $v.metrics.tls.clientCA }}
{{- /* Only the named keys are mounted, since a CA's Secret can also hold its private key. */}}
- name: metrics-tls
  at: /etc/podresources-agent/tls
  volume:
    projected:
      defaultMode: 256 # 0400
      sources:
        - secret: {name: {{ quote $v.metrics.tls.secretName }}, items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]}
        {{- with include "agent.clientCA" . }}
        - {{ empty $ca.secretName | ternary "configMap" "secret" }}: {name: {{ quote . }}, items: [{key: {{ quote $ca.key }}, path: client-ca.crt}]}
        {{- end }}
{{- end }}

{{- range $i, $directory := $v.mounts.extraFolders }}
- {name: extra-{{ $i }}, path: {{ quote $directory }}}
{{- end }}
{{- range $i, $directory := $v.mounts.optionalFolders }}
- {name: optional-{{ $i }}, path: {{ quote $directory }}, type: DirectoryOrCreate}
{{- end }}
{{- range $i, $file := $v.mounts.extraFiles }}
- {name: extra-file-{{ $i }}, path: {{ quote $file }}, type: File}
{{- end }}
{{- end -}}

{{/* Takes one of the mounts. */}}
{{- define "agent.volumeMount" -}}
- name: {{ .name }}
  mountPath: {{ .at | default (print "/host" .path) | quote }}
  {{- with .subPath }}
  subPath: {{ . }}
  {{- end }}
  {{- if not .writable }}
  readOnly: true
  {{- end }}
  {{- with .propagation }}
  mountPropagation: {{ . }}
  {{- end }}
{{- end -}}
