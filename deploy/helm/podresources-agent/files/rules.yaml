# Prometheus rules for podresources-agent. They expect a scrape with honor_labels: true.
groups:
  - name: podresources-agent.rules
    rules:
      # One series for each pod and physical device, however many containers or replicas it has of it.
      # A pod that only watches a device, with admin access, has no share of it.
      - record: pod_device:podresources_device_info:max
        expr: max by (node, namespace, pod, base_device) (podresources_device_info{admin_access=""})
      # The same, with a value that adds up to 1 over the pods that share the device.
      - record: pod_device:podresources_device_share:ratio
        expr: |
          pod_device:podresources_device_info:max
          / on (node, base_device) group_left ()
          count by (node, base_device) (pod_device:podresources_device_info:max)
      # The same two with the resource, so that a sum need not mix GPUs with NICs.
      - record: pod_resource_device:podresources_device_info:max
        expr: max by (node, namespace, pod, resource, base_device) (podresources_device_info{admin_access=""})
      - record: pod_resource_device:podresources_device_share:ratio
        expr: |
          pod_resource_device:podresources_device_info:max
          / on (node, resource, base_device) group_left ()
          count by (node, resource, base_device) (pod_resource_device:podresources_device_info:max)

  - name: podresources-agent.health
    rules:
      - alert: PodResourcesAgentDown
        expr: up{job=~".*podresources-agent.*"} == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The agent at {{ $labels.instance }} cannot be scraped.
          description: >-
            Check that the agent's pod is running, and that no NetworkPolicy or TLS setting keeps Prometheus out.
      - alert: PodResourcesAgentStale
        expr: max by (node) (podresources_agent_stale) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Kubelet on {{ $labels.node }} is down or does not list every running pod, so the agent's answers are stale.
          description: >-
            Check that kubelet is running and can reach the API server. The agent's log names the cause.
      - alert: PodResourcesAgentSyncErrors
        expr: |
          sum by (node) (rate(podresources_agent_syncs_total{result="failed"}[5m]))
          / sum by (node) (rate(podresources_agent_syncs_total[5m])) > 0.1
          and sum by (node) (rate(podresources_agent_syncs_total{result="complete"}[5m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: More than a tenth of the agent's calls to kubelet on {{ $labels.node }} fail.
          description: >-
            The agent's log names the error. Look for an overloaded kubelet, or another client that uses up its rate
            limit.
      - alert: PodResourcesAgentSourceFailing
        # A call that was under way when kubelet went down stays failed until it is back. That is one outage.
        expr: |
          max by (node, source) (podresources_agent_source_failing{optional="false"}) == 1
          unless on (node, source) (
            podresources_agent_source_failing{source=~"kubelet|kubelet-allocatable|kubelet-configz"}
            and on (node) podresources_agent_source_failing{source="kubelet"} == 1
          )
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The agent on {{ $labels.node }} cannot use {{ $labels.source }}.
          description: >-
            The agent's log says why, and which answers are affected.
            `kubectl podresources doctor --node {{ $labels.node }}` gives the fix.
      - alert: PodResourcesAgentWatchersFallingBehind
        expr: sum by (node) (increase(podresources_agent_watches_expired_total{reason="fell_behind"}[15m])) > 0
        labels:
          severity: info
        annotations:
          summary: A Watch client on {{ $labels.node }} read events too slowly, and has to list again.
          description: >-
            Make the client faster, or raise the agent's settings history-size and history-bytes.
      - alert: PodResourcesAgentUnknownUIDs
        expr: max by (node) (podresources_agent_pods_without_uid) > 0
        for: 15m
        labels:
          severity: info
        annotations:
          summary: The agent on {{ $labels.node }} serves pods without a UID.
          description: >-
            The agent finds UIDs in the node's cgroups and in /var/log/pods.
            `kubectl podresources doctor --node {{ $labels.node }}` shows whether it can read them.

  - name: podresources-agent.pods
    rules:
      # Under the policy none, nobody has asked for alignment.
      - alert: PodResourcesPodMisaligned
        expr: |
          max by (node, namespace, pod) (podresources_pod_misaligned) == 1
          and on (node) podresources_node_info{topology_manager_policy=~"best-effort|restricted|single-numa-node"}
        for: 15m
        labels:
          severity: info
        annotations:
          summary: The CPUs, memory and devices of {{ $labels.namespace }}/{{ $labels.pod }} are not local to one NUMA node.
          description: >-
            `kubectl podresources check {{ $labels.namespace }}/{{ $labels.pod }}` shows where each of them is.
      - alert: PodResourcesContainerDrifted
        expr: max by (node, namespace, pod, container) (podresources_container_drifted) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The cpuset of {{ $labels.container }} in {{ $labels.namespace }}/{{ $labels.pod }} is not what kubelet assigned.
          description: >-
            Another program may have changed the container's cgroup.
            `kubectl podresources check {{ $labels.namespace }}/{{ $labels.pod }}` shows the difference.
      # The agent applies the thresholds. A cause that comes and goes must not start the wait again at each scrape.
      - alert: PodResourcesInterference
        expr: max by (node, namespace, pod, container, cause) (max_over_time(podresources_interference[2m])) == 1
        for: 15m
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} has exclusive CPUs, but is slowed by {{ $labels.cause }}."
          description: "`kubectl podresources check {{ $labels.namespace }}/{{ $labels.pod }}` gives the figures and the usual fix."
      - alert: PodResourcesNarrowPcieLink
        expr: max by (node, link) (podresources_pcie_link_lanes < podresources_pcie_link_possible_lanes)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The PCIe link of {{ $labels.link }} on {{ $labels.node }} runs at x{{ $value }}, although both its ends allow more.
          description: >-
            `kubectl podresources check -A --node {{ $labels.node }}` names the pods whose devices use the link, and
            the usual fix.
      - alert: PodResourcesHeldDeviceUnallocatable
        expr: max by (node, namespace, pod, resource, device) (podresources_device_unallocatable) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} holds {{ $labels.device }}, which is unhealthy or has lost its plugin."
          description: >-
            Check the device plugin's pod and its log on node {{ $labels.node }}. If the device is faulty, delete the
            pod that holds it.
      - alert: PodResourcesHeldDraDeviceUnhealthy
        expr: |
          max by (node, namespace, pod, resource, device) (podresources_device_info{admin_access=""})
          and on (node, resource, device) podresources_dra_device_healthy == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} holds {{ $labels.device }}, which its driver reports as unhealthy."
          description: >-
            Check the log of the DRA driver {{ $labels.resource }} on node {{ $labels.node }}.
      - alert: PodResourcesDevicesUnallocatable
        expr: max by (node, resource) (podresources_node_unallocatable_devices) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Node {{ $labels.node }} has {{ $value }} {{ $labels.resource }} that are unhealthy or have lost their plugin.
          description: >-
            Check the device plugin's pod and its log. If the devices were removed on purpose, restart the agent's pod
            on that node.
      - alert: PodResourcesContested
        expr: max by (node, namespace, pod) (podresources_device_contested or podresources_cpuset_contested) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} has a device or an exclusive CPU that another pod has too."
          description: >-
            Kubelet may have assigned it twice, a device plugin and a DRA driver may offer the same hardware, or a
            deleted pod may still be running. `kubectl podresources check --node {{ $labels.node }}` names the other
            pod.
      # A pod that was deleted by force lingers for as long as it takes to stop, which is usually 30 seconds at most.
      - alert: PodResourcesDeviceLingering
        expr: max by (node, namespace, pod, uid) (podresources_device_lingering) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Kubelet no longer lists {{ $labels.namespace }}/{{ $labels.pod }}, but its processes still have devices or exclusive CPUs.
          description: >-
            Kubelet may give them to another pod. `kubectl podresources check --node {{ $labels.node }}` says what the pod
            still has. On the node, `ps -eo pid,stat,wchan,cgroup:200,comm` shows its processes by the pod's UID. Those in
            state D are stuck in the kernel and cannot be killed: if they stay, drain the node and restart it.
      - alert: PodResourcesResizeStuck
        expr: max by (node, namespace, pod) (podresources_pod_resize_state{state!="none"}) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The in-place resize of {{ $labels.namespace }}/{{ $labels.pod }} has not completed.
          description: >-
            The conditions PodResizePending and PodResizeInProgress in
            `kubectl get pod -n {{ $labels.namespace }} {{ $labels.pod }} -o yaml` say why.
      - alert: PodResourcesClassMissing
        expr: max by (node, namespace, pod, container, resource) (podresources_container_class_missing) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.node }} lacks the {{ $labels.resource }} class that {{ $labels.namespace }}/{{ $labels.pod }} asks for."
          description: >-
            Define the class in the container runtime's configuration on that node, or correct the pod's annotation.
