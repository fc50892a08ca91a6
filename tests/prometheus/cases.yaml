rule_files:
  - ../../deploy/helm/podresources-agent/files/rules.yaml
evaluation_interval: 1m
tests:
  - name: GPU-a has two pods, one with it in two containers, and the exporter repeats it for each
    interval: 1m
    input_series:
      - series: podresources_device_info{node="a", namespace="ml", pod="train", container="main", device="GPU-a::0", base_device="GPU-a"}
        values: 1x10
      - series: podresources_device_info{node="a", namespace="ml", pod="train", container="side", device="GPU-a::1", base_device="GPU-a"}
        values: 1x10
      - series: podresources_device_info{node="a", namespace="web", pod="infer", container="main", device="GPU-a::2", base_device="GPU-a"}
        values: 1x10
      - series: podresources_device_info{node="a", namespace="ml", pod="solo", container="main", device="GPU-b", base_device="GPU-b"}
        values: 1x10
      - series: DCGM_FI_DEV_GPU_UTIL{UUID="GPU-a", device="nvidia0", pod="train"}
        values: 80x10
      - series: DCGM_FI_DEV_GPU_UTIL{UUID="GPU-a", device="nvidia0", pod="infer"}
        values: 80x10
      - series: DCGM_FI_DEV_GPU_UTIL{UUID="GPU-b", device="nvidia1", pod="exporter"}
        values: 30x10
      - series: DCGM_FI_DEV_GPU_UTIL{UUID="GPU-idle", device="nvidia2", pod="exporter"}
        values: 0x10
      - series: DCGM_FI_DEV_POWER_USAGE{UUID="GPU-a", device="nvidia0", pod="train"}
        values: 300x10
      - series: DCGM_FI_DEV_POWER_USAGE{UUID="GPU-a", device="nvidia0", pod="infer"}
        values: 300x10
      - series: DCGM_FI_DEV_POWER_USAGE{UUID="GPU-b", device="nvidia1", pod="exporter"}
        values: 100x10
      - series: DCGM_FI_DEV_POWER_USAGE{UUID="GPU-idle", device="nvidia2", pod="exporter"}
        values: 50x10
    promql_expr_test:
      - expr: |
          max by (node, namespace, pod) (podresources_device_info{base_device="GPU-a", admin_access=""})
        eval_time: 10m
        exp_samples:
          - {labels: '{node="a", namespace="ml", pod="train"}', value: 1}
          - {labels: '{node="a", namespace="web", pod="infer"}', value: 1}
      - expr: |
          max by (node, namespace, pod, base_device) (podresources_device_info{admin_access=""})
          * on (base_device) group_left ()
          max by (base_device) (label_replace(DCGM_FI_DEV_GPU_UTIL, "base_device", "$1", "UUID", "(.+)"))
        eval_time: 10m
        exp_samples:
          - {labels: '{node="a", namespace="ml", pod="train", base_device="GPU-a"}', value: 80}
          - {labels: '{node="a", namespace="web", pod="infer", base_device="GPU-a"}', value: 80}
          - {labels: '{node="a", namespace="ml", pod="solo", base_device="GPU-b"}', value: 30}
      - expr: |
          sum by (namespace) (
            pod_device:podresources_device_share:ratio
            * on (base_device) group_left ()
            max by (base_device) (label_replace(DCGM_FI_DEV_POWER_USAGE, "base_device", "$1", "UUID", "(.+)"))
          )
        eval_time: 10m
        exp_samples:
          - {labels: '{namespace="ml"}', value: 250}
          - {labels: '{namespace="web"}', value: 150}
      - expr: |
          pod_device:podresources_device_info:max
        eval_time: 10m
        exp_samples:
          - {labels: 'pod_device:podresources_device_info:max{node="a", namespace="ml", pod="train", base_device="GPU-a"}', value: 1}
          - {labels: 'pod_device:podresources_device_info:max{node="a", namespace="web", pod="infer", base_device="GPU-a"}', value: 1}
          - {labels: 'pod_device:podresources_device_info:max{node="a", namespace="ml", pod="solo", base_device="GPU-b"}', value: 1}
      - expr: |
          pod_device:podresources_device_share:ratio
        eval_time: 10m
        exp_samples:
          - {labels: 'pod_device:podresources_device_share:ratio{node="a", namespace="ml", pod="train", base_device="GPU-a"}', value: 0.5}
          - {labels: 'pod_device:podresources_device_share:ratio{node="a", namespace="web", pod="infer", base_device="GPU-a"}', value: 0.5}
          - {labels: 'pod_device:podresources_device_share:ratio{node="a", namespace="ml", pod="solo", base_device="GPU-b"}', value: 1}

  - name: A GPU that two pods share and a NIC have the same ID
    interval: 1m
    input_series:
      - series: podresources_device_info{node="a", namespace="ml", pod="x", resource="gpu", device="0::0", base_device="0"}
        values: 1x10
      - series: podresources_device_info{node="a", namespace="ml", pod="y", resource="gpu", device="0::1", base_device="0"}
        values: 1x10
      - series: podresources_device_info{node="a", namespace="ml", pod="x", resource="nic", device="0", base_device="0"}
        values: 1x10
      - series: kube_pod_labels{namespace="ml", pod="x", label_team="vision", instance="one"}
        values: 1x10
      - series: kube_pod_labels{namespace="ml", pod="x", label_team="vision", instance="replica"}
        values: 1x10
      - series: kube_pod_labels{namespace="ml", pod="y"}
        values: 1x10
    promql_expr_test:
      - expr: |
          sum by (label_team, resource) (
            pod_resource_device:podresources_device_share:ratio
            * on (namespace, pod) group_left (label_team)
            max by (namespace, pod, label_team) (kube_pod_labels)
          )
        eval_time: 10m
        exp_samples:
          - {labels: '{label_team="vision", resource="gpu"}', value: 0.5}
          - {labels: '{label_team="vision", resource="nic"}', value: 1}
          - {labels: '{resource="gpu"}', value: 0.5}
      - expr: |
          pod_resource_device:podresources_device_info:max
        eval_time: 10m
        exp_samples:
          - {labels: 'pod_resource_device:podresources_device_info:max{node="a", namespace="ml", pod="x", resource="gpu", base_device="0"}', value: 1}
          - {labels: 'pod_resource_device:podresources_device_info:max{node="a", namespace="ml", pod="y", resource="gpu", base_device="0"}', value: 1}
          - {labels: 'pod_resource_device:podresources_device_info:max{node="a", namespace="ml", pod="x", resource="nic", base_device="0"}', value: 1}
      - expr: |
          pod_resource_device:podresources_device_share:ratio
        eval_time: 10m
        exp_samples:
          - {labels: 'pod_resource_device:podresources_device_share:ratio{node="a", namespace="ml", pod="x", resource="gpu", base_device="0"}', value: 0.5}
          - {labels: 'pod_resource_device:podresources_device_share:ratio{node="a", namespace="ml", pod="y", resource="gpu", base_device="0"}', value: 0.5}
          - {labels: 'pod_resource_device:podresources_device_share:ratio{node="a", namespace="ml", pod="x", resource="nic", base_device="0"}', value: 1}

  - name: Two pods share a DRA GPU, and two more have MIG devices of another
    interval: 1m
    input_series:
      - series: podresources_device_info{node="a", namespace="one", pod="one", container="main", resource="gpu.nvidia.com", device="a/gpu-0", base_device="GPU-a", claim="own"}
        values: 1x10
      - series: podresources_device_info{node="a", namespace="one", pod="one", container="side", resource="gpu.nvidia.com", device="a/gpu-0", base_device="GPU-a", claim="own"}
        values: 1x10
      - series: podresources_device_info{node="a", namespace="two", pod="two", container="main", resource="gpu.nvidia.com", device="a/gpu-0", base_device="GPU-a", claim="own"}
        values: 1x10
      - series: podresources_device_info{node="a", namespace="left", pod="left", container="main", resource="gpu.nvidia.com", device="a/gpu-1-mig-3g40gb-9-0", base_device="GPU-b", claim="own"}
        values: 1x10
      - series: podresources_device_info{node="a", namespace="right", pod="right", container="main", resource="gpu.nvidia.com", device="a/gpu-1-mig-3g40gb-9-4", base_device="GPU-b", claim="own"}
        values: 1x10
      - series: DCGM_FI_PROF_GR_ENGINE_ACTIVE{UUID="GPU-a", device="nvidia0", pod="one", dra_driver_name="gpu.nvidia.com", dra_pool_name="a", dra_device_name="gpu-0"}
        values: 0.5x10
      - series: DCGM_FI_PROF_GR_ENGINE_ACTIVE{UUID="GPU-a", device="nvidia0", pod="two", dra_driver_name="gpu.nvidia.com", dra_pool_name="a", dra_device_name="gpu-0"}
        values: 0.5x10
      - series: DCGM_FI_PROF_GR_ENGINE_ACTIVE{UUID="GPU-z", device="nvidia0", pod="far", dra_driver_name="gpu.nvidia.com", dra_pool_name="b", dra_device_name="gpu-0"}
        values: 1x10
      - series: DCGM_FI_PROF_GR_ENGINE_ACTIVE{UUID="GPU-b", GPU_I_ID="1", device="nvidia0", pod="left", dra_driver_name="gpu.nvidia.com", dra_pool_name="a", dra_device_name="gpu-1-mig-3g40gb-9-0"}
        values: 0.25x10
      - series: DCGM_FI_PROF_GR_ENGINE_ACTIVE{UUID="GPU-b", GPU_I_ID="2", device="nvidia0", pod="right", dra_driver_name="gpu.nvidia.com", dra_pool_name="a", dra_device_name="gpu-1-mig-3g40gb-9-4"}
        values: 0.75x10
      - series: DCGM_FI_DEV_GPU_UTIL{UUID="GPU-a", device="nvidia0", pod="one", dra_driver_name="gpu.nvidia.com", dra_pool_name="a", dra_device_name="gpu-0"}
        values: 80x10
      - series: DCGM_FI_DEV_POWER_USAGE{UUID="GPU-a", device="nvidia0", pod="one", dra_driver_name="gpu.nvidia.com", dra_pool_name="a", dra_device_name="gpu-0"}
        values: 300x10
      - series: DCGM_FI_DEV_POWER_USAGE{UUID="GPU-b", GPU_I_ID="1", device="nvidia0", pod="left", dra_driver_name="gpu.nvidia.com", dra_pool_name="a", dra_device_name="gpu-1-mig-3g40gb-9-0"}
        values: 200x10
      - series: DCGM_FI_DEV_POWER_USAGE{UUID="GPU-b", GPU_I_ID="2", device="nvidia0", pod="right", dra_driver_name="gpu.nvidia.com", dra_pool_name="a", dra_device_name="gpu-1-mig-3g40gb-9-4"}
        values: 200x10
      - series: podresources_dra_device_healthy{node="a", resource="gpu.nvidia.com", device="a/gpu-1-mig-3g40gb-9-0"}
        values: 0x10
      - series: podresources_dra_device_healthy{node="a", resource="gpu.nvidia.com", device="a/gpu-0"}
        values: 1x10
      - series: podresources_dra_device_healthy{node="a", resource="gpu.nvidia.com", device="a/gpu-7"}
        values: 0x10
    promql_expr_test:
      - expr: |
          max by (node, namespace, pod, resource, device) (podresources_device_info{claim!="", admin_access=""})
          * on (resource, device) group_left ()
          max by (resource, device) (
            label_replace(
              label_join(DCGM_FI_PROF_GR_ENGINE_ACTIVE, "device", "/", "dra_pool_name", "dra_device_name"),
              "resource", "$1", "dra_driver_name", "(.+)"
            )
          )
        eval_time: 10m
        exp_samples:
          - {labels: '{node="a", namespace="one", pod="one", resource="gpu.nvidia.com", device="a/gpu-0"}', value: 0.5}
          - {labels: '{node="a", namespace="two", pod="two", resource="gpu.nvidia.com", device="a/gpu-0"}', value: 0.5}
          - {labels: '{node="a", namespace="left", pod="left", resource="gpu.nvidia.com", device="a/gpu-1-mig-3g40gb-9-0"}', value: 0.25}
          - {labels: '{node="a", namespace="right", pod="right", resource="gpu.nvidia.com", device="a/gpu-1-mig-3g40gb-9-4"}', value: 0.75}
      - expr: |
          max by (node, namespace, pod, base_device) (podresources_device_info{admin_access=""})
          * on (base_device) group_left ()
          max by (base_device) (label_replace(DCGM_FI_DEV_GPU_UTIL, "base_device", "$1", "UUID", "(.+)"))
        eval_time: 10m
        exp_samples:
          - {labels: '{node="a", namespace="one", pod="one", base_device="GPU-a"}', value: 80}
          - {labels: '{node="a", namespace="two", pod="two", base_device="GPU-a"}', value: 80}
      - expr: |
          sum by (namespace) (
            pod_device:podresources_device_share:ratio
            * on (base_device) group_left ()
            max by (base_device) (label_replace(DCGM_FI_DEV_POWER_USAGE, "base_device", "$1", "UUID", "(.+)"))
          )
        eval_time: 10m
        exp_samples:
          - {labels: '{namespace="one"}', value: 150}
          - {labels: '{namespace="two"}', value: 150}
          - {labels: '{namespace="left"}', value: 100}
          - {labels: '{namespace="right"}', value: 100}
    alert_rule_test:
      - {alertname: PodResourcesHeldDraDeviceUnhealthy, eval_time: 4m}
      - alertname: PodResourcesHeldDraDeviceUnhealthy
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, namespace: left, pod: left, resource: gpu.nvidia.com, device: a/gpu-1-mig-3g40gb-9-0}
            exp_annotations:
              summary: left/left holds a/gpu-1-mig-3g40gb-9-0, which its driver reports as unhealthy.
              description: >-
                Check the log of the DRA driver gpu.nvidia.com on node a.

  - name: Two nodes have one PCI address, and a pod has it in two containers
    interval: 1m
    input_series:
      - series: podresources_device_info{node="a", namespace="net", pod="one", container="init", device="0000:3b:02.4", base_device="0000:3b:02.4"}
        values: 1x10
      - series: podresources_device_info{node="a", namespace="net", pod="one", container="main", device="0000:3b:02.4", base_device="0000:3b:02.4"}
        values: 1x10
      - series: podresources_device_info{node="a", namespace="net", pod="one", container="main", device="0000:3b:02.5", base_device="0000:3b:02.5"}
        values: 1x10
      - series: podresources_device_info{node="b", namespace="net", pod="two", container="main", device="0000:3b:02.4", base_device="0000:3b:02.4"}
        values: 1x10
      - series: sriov_vf_rx_bytes{node="a", pf="ens1", vf="4", pciAddr="0000:3b:02.4", numa_node="0"}
        values: 0+60x10
      - series: sriov_vf_rx_bytes{node="a", pf="ens1", vf="5", pciAddr="0000:3b:02.5", numa_node="0"}
        values: 0+120x10
      - series: sriov_vf_rx_bytes{node="b", pf="ens1", vf="4", pciAddr="0000:3b:02.4", numa_node="0"}
        values: 0+960x10
    promql_expr_test:
      - expr: |
          sum by (namespace, pod) (
            max by (node, namespace, pod, base_device) (podresources_device_info)
            * on (node, base_device) group_left ()
            max by (node, base_device) (label_replace(rate(sriov_vf_rx_bytes[5m]), "base_device", "$1", "pciAddr", "(.+)"))
          )
        eval_time: 10m
        exp_samples:
          - {labels: '{namespace="net", pod="one"}', value: 3}
          - {labels: '{namespace="net", pod="two"}', value: 16}

  - name: Only one NUMA node has both CPUs and a GPU
    interval: 1m
    input_series:
      - series: podresources_numa_free_cpus{node="a", numa_node="0"}
        values: 8x10
      - series: podresources_numa_free_devices{node="a", numa_node="0", resource="nvidia.com/gpu"}
        values: 0x10
      - series: podresources_numa_free_cpus{node="a", numa_node="1"}
        values: 4x10
      - series: podresources_numa_free_devices{node="a", numa_node="1", resource="nvidia.com/gpu"}
        values: 1x10
      - series: podresources_numa_free_cpus{node="a", numa_node="2"}
        values: 2x10
      - series: podresources_numa_free_devices{node="a", numa_node="2", resource="nvidia.com/gpu"}
        values: 2x10
    promql_expr_test:
      - expr: |
          max by (node, numa_node) (podresources_numa_free_cpus) >= 4
          and on (node, numa_node) podresources_numa_free_devices{resource="nvidia.com/gpu"} >= 1
        eval_time: 10m
        exp_samples:
          - {labels: '{node="a", numa_node="1"}', value: 4}

  - name: Of three NUMA nodes with free memory, one is bound to itself alone, and two are bound together
    interval: 1m
    input_series:
      - series: podresources_numa_free_bytes{node="a", numa_node="0", resource="memory"}
        values: 100x10
      - series: podresources_numa_free_bytes{node="a", numa_node="1", resource="memory"}
        values: 200x10
      - series: podresources_numa_free_bytes{node="a", numa_node="2", resource="memory"}
        values: 300x10
      - series: podresources_numa_memory_group_nodes{node="a", numa_node="0", numa_nodes="0"}
        values: 1x10
      - series: podresources_numa_memory_group_nodes{node="a", numa_node="1", numa_nodes="1-2"}
        values: 2x10
      - series: podresources_numa_memory_group_nodes{node="a", numa_node="2", numa_nodes="1-2"}
        values: 2x10
    promql_expr_test:
      - expr: |
          max by (node, numa_node, resource) (podresources_numa_free_bytes)
          and on (node, numa_node) podresources_numa_memory_group_nodes == 1
        eval_time: 10m
        exp_samples:
          - {labels: '{node="a", numa_node="0", resource="memory"}', value: 100}

  - name: A tenth of the deliveries take over a second
    interval: 1m
    input_series:
      - series: podresources_agent_watch_delivery_seconds_bucket{node="a", le="0.5"}
        values: 0+30x10
      - series: podresources_agent_watch_delivery_seconds_bucket{node="a", le="1.0"}
        values: 0+54x10
      - series: podresources_agent_watch_delivery_seconds_bucket{node="a", le="+Inf"}
        values: 0+60x10
    promql_expr_test:
      - expr: |
          histogram_quantile(0.99, sum by (node, le) (rate(podresources_agent_watch_delivery_seconds_bucket[5m])))
        eval_time: 10m
        exp_samples:
          - {labels: '{node="a"}', value: 1}

  - name: Only our targets count
    interval: 1m
    input_series:
      - series: up{job="podresources-agent", instance="a:9480"}
        values: 0x20
      - series: up{job="podresources-agent", instance="b:9480"}
        values: 1x20
      - series: up{job="other", instance="a:80"}
        values: 0x20
    alert_rule_test:
      - {alertname: PodResourcesAgentDown, eval_time: 9m}
      - alertname: PodResourcesAgentDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: podresources-agent, instance: "a:9480"}
            exp_annotations:
              summary: The agent at a:9480 cannot be scraped.
              description: >-
                Check that the agent's pod is running, and that no NetworkPolicy or TLS setting keeps Prometheus out.

  - name: A restart of kubelet is no alert
    interval: 1m
    input_series:
      - series: podresources_agent_stale{node="a"}
        values: 1x20
      - series: podresources_agent_stale{node="b"}
        values: 0 0 0 0 0 1 1 0
    alert_rule_test:
      - {alertname: PodResourcesAgentStale, eval_time: 4m}
      - alertname: PodResourcesAgentStale
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations:
              summary: Kubelet on a is down or does not list every running pod, so the agent's answers are stale.
              description: >-
                Check that kubelet is running and can reach the API server. The agent's log names the cause.

  - name: Kubelet is flaky on a, down on b and nearly sound on c
    interval: 1m
    input_series:
      - series: podresources_agent_syncs_total{node="a", result="complete"}
        values: 0+40x20
      - series: podresources_agent_syncs_total{node="a", result="failed"}
        values: 0+20x20
      - series: podresources_agent_syncs_total{node="b", result="complete"}
        values: 0+0x20
      - series: podresources_agent_syncs_total{node="b", result="failed"}
        values: 0+60x20
      - series: podresources_agent_syncs_total{node="c", result="complete"}
        values: 0+59x20
      - series: podresources_agent_syncs_total{node="c", result="failed"}
        values: 0+1x20
    alert_rule_test:
      - {alertname: PodResourcesAgentSyncErrors, eval_time: 10m}
      - alertname: PodResourcesAgentSyncErrors
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations:
              summary: More than a tenth of the agent's calls to kubelet on a fail.
              description: >-
                The agent's log names the error. Look for an overloaded kubelet, or another client that uses up its rate
                limit.

  - name: Optional sources and kubelet are left out
    interval: 1m
    input_series:
      - series: podresources_agent_source_failing{node="a", source="api-server", optional="false"}
        values: 1x20
      - series: podresources_agent_source_failing{node="a", source="kubelet", optional="false"}
        values: 1x20
      - series: podresources_agent_source_failing{node="a", source="resctrl", optional="true"}
        values: 1x20
    alert_rule_test:
      - {alertname: PodResourcesAgentSourceFailing, eval_time: 14m}
      - alertname: PodResourcesAgentSourceFailing
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, source: api-server}
            exp_annotations:
              summary: The agent on a cannot use api-server.
              description: >-
                The agent's log says why, and which answers are affected. `kubectl podresources doctor --node a` gives the
                fix.

  - name: A call that failed because kubelet went down raises no second alert
    interval: 1m
    input_series:
      - series: podresources_agent_source_failing{node="a", source="kubelet", optional="false"}
        values: 1x20
      - series: podresources_agent_source_failing{node="a", source="kubelet-allocatable", optional="false"}
        values: 1x20
      - series: podresources_agent_source_failing{node="a", source="kubelet-configz", optional="false"}
        values: 1x20
      - series: podresources_agent_source_failing{node="b", source="kubelet-allocatable", optional="false"}
        values: 1x20
    alert_rule_test:
      - alertname: PodResourcesAgentSourceFailing
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, node: b, source: kubelet-allocatable}
            exp_annotations:
              summary: The agent on b cannot use kubelet-allocatable.
              description: >-
                The agent's log says why, and which answers are affected. `kubectl podresources doctor --node b` gives the
                fix.

  - name: Refusals are routine after a restart
    interval: 1m
    input_series:
      - series: podresources_agent_watches_expired_total{node="a", reason="fell_behind"}
        values: 0x5 1x30
      - series: podresources_agent_watches_expired_total{node="b", reason="refused"}
        values: 0+1x35
    alert_rule_test:
      - {alertname: PodResourcesAgentWatchersFallingBehind, eval_time: 30m}
      - alertname: PodResourcesAgentWatchersFallingBehind
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: info, node: a}
            exp_annotations:
              summary: A Watch client on a read events too slowly, and has to list again.
              description: >-
                Make the client faster, or raise the agent's settings history-size and history-bytes.

  - name: Pods without a UID
    interval: 1m
    input_series:
      - series: podresources_agent_pods_without_uid{node="a"}
        values: 2x20
      - series: podresources_agent_pods_without_uid{node="b"}
        values: 0x20
    alert_rule_test:
      - {alertname: PodResourcesAgentUnknownUIDs, eval_time: 14m}
      - alertname: PodResourcesAgentUnknownUIDs
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: info, node: a}
            exp_annotations:
              summary: The agent on a serves pods without a UID.
              description: >-
                The agent finds UIDs in the node's cgroups and in /var/log/pods. `kubectl podresources doctor --node a`
                shows whether it can read them.

  - name: Misalignment counts only under a policy
    interval: 1m
    input_series:
      - series: podresources_pod_misaligned{node="a", namespace="ml", pod="train"}
        values: 1x20
      - series: podresources_pod_misaligned{node="a", namespace="ml", pod="fine"}
        values: 0x20
      - series: podresources_pod_misaligned{node="b", namespace="ml", pod="free"}
        values: 1x20
      - series: podresources_node_info{node="a", topology_manager_policy="best-effort"}
        values: 1x20
      - series: podresources_node_info{node="b", topology_manager_policy="none"}
        values: 1x20
    alert_rule_test:
      - {alertname: PodResourcesPodMisaligned, eval_time: 14m}
      - alertname: PodResourcesPodMisaligned
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: info, node: a, namespace: ml, pod: train}
            exp_annotations:
              summary: The CPUs, memory and devices of ml/train are not local to one NUMA node.
              description: >-
                `kubectl podresources check ml/train` shows where each of them is.

  - name: Drift
    interval: 1m
    input_series:
      - series: podresources_container_drifted{node="a", namespace="ml", pod="train", container="main"}
        values: 1x10
      - series: podresources_container_drifted{node="a", namespace="ml", pod="train", container="side"}
        values: 0x10
    alert_rule_test:
      - {alertname: PodResourcesContainerDrifted, eval_time: 4m}
      - alertname: PodResourcesContainerDrifted
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, namespace: ml, pod: train, container: main}
            exp_annotations:
              summary: The cpuset of main in ml/train is not what kubelet assigned.
              description: >-
                Another program may have changed the container's cgroup. `kubectl podresources check ml/train` shows the
                difference.

  - name: A device in two containers is one alert
    interval: 1m
    input_series:
      - series: podresources_device_unallocatable{node="a", namespace="ml", pod="train", container="init", resource="nvidia.com/gpu", device="GPU-a"}
        values: 1x10
      - series: podresources_device_unallocatable{node="a", namespace="ml", pod="train", container="main", resource="nvidia.com/gpu", device="GPU-a"}
        values: 1x10
    alert_rule_test:
      - {alertname: PodResourcesHeldDeviceUnallocatable, eval_time: 4m}
      - alertname: PodResourcesHeldDeviceUnallocatable
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, namespace: ml, pod: train, resource: nvidia.com/gpu, device: GPU-a}
            exp_annotations:
              summary: ml/train holds GPU-a, which is unhealthy or has lost its plugin.
              description: >-
                Check the device plugin's pod and its log on node a. If the device is faulty, delete the pod that holds
                it.

  - name: An idle device is lost, and a pod contests both a device and CPUs
    interval: 1m
    input_series:
      - series: podresources_node_unallocatable_devices{node="a", resource="nvidia.com/gpu"}
        values: 2x20
      - series: podresources_node_unallocatable_devices{node="b", resource="nvidia.com/gpu"}
        values: 0x20
      - series: podresources_device_contested{node="a", namespace="ml", pod="train", device="GPU-a", confirmed="true"}
        values: 1x10
      - series: podresources_cpuset_contested{node="a", namespace="ml", pod="train", cpus="2", confirmed="false"}
        values: 1x10
    alert_rule_test:
      - {alertname: PodResourcesDevicesUnallocatable, eval_time: 14m}
      - alertname: PodResourcesDevicesUnallocatable
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, resource: nvidia.com/gpu}
            exp_annotations:
              summary: Node a has 2 nvidia.com/gpu that are unhealthy or have lost their plugin.
              description: >-
                Check the device plugin's pod and its log. If the devices were removed on purpose, restart the agent's pod
                on that node.
      - {alertname: PodResourcesContested, eval_time: 4m}
      - alertname: PodResourcesContested
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, namespace: ml, pod: train}
            exp_annotations:
              summary: ml/train has a device or an exclusive CPU that another pod has too.
              description: >-
                Kubelet may have assigned it twice, a device plugin and a DRA driver may offer the same hardware, or a
                deleted pod may still be running. `kubectl podresources check --node a` names the other pod.

  - name: One pod lingers on a GPU and CPUs, and another only takes a while to stop
    interval: 1m
    input_series:
      - series: podresources_device_lingering{node="a", namespace="ml", pod="train", uid="u1", container="main", resource="nvidia.com/gpu", device="GPU-a"}
        values: 1x10 stale
      - series: podresources_device_lingering{node="a", namespace="ml", pod="train", uid="u1", container="side", resource="cpu", device="2-3"}
        values: 1x10 stale
      - series: podresources_device_lingering{node="a", namespace="ml", pod="slow", uid="u2", container="main", resource="nvidia.com/gpu", device="GPU-b"}
        values: 1x1 stale
    alert_rule_test:
      - {alertname: PodResourcesDeviceLingering, eval_time: 4m}
      - alertname: PodResourcesDeviceLingering
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, namespace: ml, pod: train, uid: u1}
            exp_annotations:
              summary: Kubelet no longer lists ml/train, but its processes still have devices or exclusive CPUs.
              description: >-
                Kubelet may give them to another pod. `kubectl podresources check --node a` says what the pod
                still has. On the node, `ps -eo pid,stat,wchan,cgroup:200,comm` shows its processes by the pod's UID. Those in
                state D are stuck in the kernel and cannot be killed: if they stay, drain the node and restart it.
      - {alertname: PodResourcesDeviceLingering, eval_time: 12m}

  - name: A resize that goes from one state to another is still stuck
    interval: 1m
    input_series:
      - series: podresources_pod_resize_state{node="a", namespace="ml", pod="train", state="deferred"}
        values: 1x9 stale
      - series: podresources_pod_resize_state{node="a", namespace="ml", pod="train", state="failed"}
        values: _x10 1x10
      - series: podresources_pod_resize_state{node="a", namespace="ml", pod="fine", state="none"}
        values: 1x20
    alert_rule_test:
      - {alertname: PodResourcesResizeStuck, eval_time: 14m}
      - alertname: PodResourcesResizeStuck
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, namespace: ml, pod: train}
            exp_annotations:
              summary: The in-place resize of ml/train has not completed.
              description: >-
                The conditions PodResizePending and PodResizeInProgress in `kubectl get pod -n ml train -o yaml` say why.

  - name: A missing class
    interval: 1m
    input_series:
      - series: podresources_container_class_missing{node="a", namespace="ml", pod="train", container="main", resource="rdt"}
        values: 1x10
    alert_rule_test:
      - {alertname: PodResourcesClassMissing, eval_time: 4m}
      - alertname: PodResourcesClassMissing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, namespace: ml, pod: train, container: main, resource: rdt}
            exp_annotations:
              summary: a lacks the rdt class that ml/train asks for.
              description: >-
                Define the class in the container runtime's configuration on that node, or correct the pod's annotation.

  - name: Interfaces have the same names on every node, and an RDMA device has several ports
    interval: 1m
    input_series:
      - series: podresources_device_interface_info{node="a", namespace="ml", pod="one", type="rdma", interface="mlx5_0"}
        values: 1x10
      - series: podresources_device_interface_info{node="a", namespace="ml", pod="one", type="net", interface="ens1"}
        values: 1x10
      - series: node_infiniband_port_data_received_bytes_total{node="a", device="mlx5_0", port="1"}
        values: 0+60x10
      - series: node_infiniband_port_data_received_bytes_total{node="a", device="mlx5_0", port="2"}
        values: 0+120x10
      - series: node_infiniband_port_data_received_bytes_total{node="b", device="mlx5_0", port="1"}
        values: 0+960x10
      - series: node_network_receive_bytes_total{node="a", device="ens1"}
        values: 0+240x10
      - series: node_network_receive_bytes_total{node="b", device="ens1"}
        values: 0+960x10
    promql_expr_test:
      - expr: |
          sum by (namespace, pod) (
            max by (node, namespace, pod, interface) (podresources_device_interface_info{type="rdma"})
            * on (node, interface) group_left ()
            sum by (node, interface) (
              label_replace(rate(node_infiniband_port_data_received_bytes_total[5m]), "interface", "$1", "device", "(.+)")
            )
          )
        eval_time: 10m
        exp_samples:
          - {labels: '{namespace="ml", pod="one"}', value: 3}
      - expr: |
          sum by (namespace, pod) (
            max by (node, namespace, pod, interface) (podresources_device_interface_info{type="net"})
            * on (node, interface) group_left ()
            max by (node, interface) (label_replace(rate(node_network_receive_bytes_total[5m]), "interface", "$1", "device", "(.+)"))
          )
        eval_time: 10m
        exp_samples:
          - {labels: '{namespace="ml", pod="one"}', value: 4}

  - name: Interference that comes and goes fires, and one burst does not
    interval: 30s
    input_series:
      - series: podresources_interference{node="a", namespace="ml", pod="train", container="main", cause="steal"}
        values: 1 stale _ 1 stale _ 1 stale _ 1 stale _ 1 stale _ 1 stale _ 1 stale _ 1 stale _ 1 stale _ 1 stale _ 1 stale _ 1 stale _ 1 stale _ 1 stale _
      - series: podresources_interference{node="a", namespace="ml", pod="train", container="main", cause="waiting"}
        values: 1x10 stale
    alert_rule_test:
      - {alertname: PodResourcesInterference, eval_time: 14m}
      - alertname: PodResourcesInterference
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: info, node: a, namespace: ml, pod: train, container: main, cause: steal}
            exp_annotations:
              summary: ml/train has exclusive CPUs, but is slowed by steal.
              description: "`kubectl podresources check ml/train` gives the figures and the usual fix."

  - name: A narrow link
    interval: 1m
    input_series:
      - series: podresources_pcie_link_lanes{node="a", link="0000:41:00.0"}
        values: 8x20
      - series: podresources_pcie_link_possible_lanes{node="a", link="0000:41:00.0"}
        values: 16x20
      - series: podresources_pcie_link_lanes{node="a", link="0000:42:00.0"}
        values: 8x20
      - series: podresources_pcie_link_possible_lanes{node="a", link="0000:42:00.0"}
        values: 8x20
    alert_rule_test:
      - {alertname: PodResourcesNarrowPcieLink, eval_time: 14m}
      - alertname: PodResourcesNarrowPcieLink
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, link: "0000:41:00.0"}
            exp_annotations:
              summary: The PCIe link of 0000:41:00.0 on a runs at x8, although both its ends allow more.
              description: >-
                `kubectl podresources check -A --node a` names the pods whose devices use the link, and the usual fix.
