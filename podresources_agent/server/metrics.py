"""Prometheus metrics, read from the store at scrape time so that no series outlives its pod."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from podresources_agent.core.cpulist import format_cpu_list
from podresources_agent.core.store import Snapshot
from podresources_agent.kubelet.client import KubeletClient
from podresources_agent.sync.feed import Feed

_HOLDER = ("node", "namespace", "pod", "uid", "container")


class AgentCollector(Collector):
    """Runs on the HTTP server's threads, so it takes one snapshot and copies whatever else it reads."""

    def __init__(self, node: str, feed: Feed, kubelet: KubeletClient) -> None:
        self._node = node
        self._feed = feed
        self._kubelet = kubelet

    def collect(self) -> Iterator[Metric]:
        snapshot = self._feed.snapshot
        yield from self._assignments(snapshot)
        stale = GaugeMetricFamily("podresources_agent_stale", "1 while kubelet is down or incomplete.", labels=["node"])
        stale.add_metric([self._node], int(snapshot.stale))
        yield stale
        calls = CounterMetricFamily(
            "podresources_agent_kubelet_calls", "Calls made to kubelet.", labels=["node", "method", "code"]
        )
        for labels, count in dict(self._kubelet.calls).items():
            calls.add_metric([self._node, *labels], count)
        yield calls

    def _assignments(self, snapshot: Snapshot) -> Iterator[Metric]:
        devices = GaugeMetricFamily(
            "podresources_device_info", "A device and its holder.", labels=[*_HOLDER, "resource", "device"]
        )
        cpus = GaugeMetricFamily(
            "podresources_cpuset_info", "A set of exclusive CPUs and its holder.", labels=[*_HOLDER, "cpus"]
        )
        for pod in snapshot.pods.values():
            labels = [self._node, pod.namespace, pod.name, pod.uid]
            if pod.cpu_ids:
                cpus.add_metric([*labels, "", format_cpu_list(pod.cpu_ids)], 1)
            for container in pod.all_containers:
                if container.cpu_ids:
                    cpus.add_metric([*labels, container.name, format_cpu_list(container.cpu_ids)], 1)
                for device in container.devices:
                    devices.add_metric([*labels, container.name, device.resource_name, device.id], 1)
        yield from (devices, cpus)
