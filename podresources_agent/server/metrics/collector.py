"""Collects the metrics of one scrape: the published state, and the daemon's own health."""

import asyncio
import platform
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from wsgiref.types import WSGIApplication

from prometheus_client import CollectorRegistry, ProcessCollector, disable_created_metrics, make_wsgi_app
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from podresources_agent import __version__
from podresources_agent.logs import Problems
from podresources_agent.nrt.export import TopologyExport
from podresources_agent.server.metrics.dra import dra_metrics
from podresources_agent.server.metrics.families import Families
from podresources_agent.server.metrics.holdings import holding_metrics
from podresources_agent.server.metrics.interference import InterferenceMetrics
from podresources_agent.server.metrics.node import node_metrics
from podresources_agent.server.metrics.pcie import pcie_metrics
from podresources_agent.server.metrics.pods import container_metrics, pod_metrics
from podresources_agent.server.metrics.usage import usage_metrics
from podresources_agent.server.pcie import PcieSurvey
from podresources_agent.server.watch import Watches
from podresources_agent.settings.schema import Settings
from podresources_agent.sources.activity.reader import ActivityReader
from podresources_agent.sources.kubelet.client import KubeletClient
from podresources_agent.store.store import Snapshot
from podresources_agent.sync.feed import Feed
from podresources_agent.sync.loop import SyncLoop
from podresources_agent.tuning import quick_turns


@dataclass(eq=False)
class AgentCollector(Collector):
    """Runs on the HTTP server's threads, so it takes one snapshot and copies whatever else it reads."""

    settings: Settings
    feed: Feed
    kubelet: KubeletClient
    loop: SyncLoop
    watches: Watches
    export: TopologyExport
    problems: Problems
    event_loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)

    def __post_init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._families = families = Families(self.settings.node)
        self._interference = InterferenceMetrics(ActivityReader(self.settings, self.loop.cgroup_of))
        self.loop.observe_duration = families.histogram(
            "agent_sync_duration_seconds", "Time that the agent takes to read kubelet and the node's files."
        )
        self.watches.observe_delay = families.histogram(
            "agent_watch_delivery_seconds", "Time from when Watch events are published until a stream has taken them."
        )

    def application(self) -> WSGIApplication:
        """Answers scrapes with these metrics and those of the process."""
        registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        # A scrape of a large node takes long enough to hold up events.
        return quick_turns()(make_wsgi_app(registry))

    def collect(self) -> Iterator[Metric]:
        families, snapshot = self._families, self.feed.snapshot
        pods = [snapshot.pods[name] for name in sorted(snapshot.pods)]
        yield from holding_metrics(families, pods, snapshot.node)
        yield from pod_metrics(families, pods)
        yield from container_metrics(families, pods)
        yield from self._interference.collect(families, snapshot)
        yield from pcie_metrics(families, pods, PcieSurvey(snapshot, self.loop.hardware, self.settings.sysfs))
        yield from node_metrics(families, snapshot.node)
        yield from dra_metrics(families, pods, snapshot.node.dra)
        yield from usage_metrics(families, *self.feed.held_seconds())
        yield families.info(
            "agent_collected_label_info",
            "1 for each pattern of pod labels that the agent collects.",
            ("pattern",),
            ((pattern,) for pattern in self.settings.labels or () if self.loop.has_metadata),
        )
        yield families.counter(
            "rejected_pods",
            "Pods that kubelet refused to admit. Needs pod-metadata or kubelet's Pods API.",
            ("reason",),
            (
                ((reason,), count)
                for reason, count in self.loop.rejections.counts.items()
                if self.loop.has_metadata or count
            ),
        )
        yield from self._state(families, snapshot)
        yield from self._syncs(families)
        yield from self._clients(families)
        for histogram in families.histograms:
            yield from histogram.collect()

    def _state(self, families: Families, snapshot: Snapshot) -> Iterator[Metric]:
        versions = __version__, platform.python_version()
        yield families.info(
            "agent_build_info",
            "Always 1. The labels give the versions of the agent and of Python.",
            ("version", "python_version"),
            [versions],
        )
        yield families.value(
            "agent_tasks",
            "Unfinished asyncio tasks in the agent. Steady growth is a leak.",
            len(asyncio.all_tasks(self.event_loop)),
        )
        yield families.value(
            "agent_ready", "1 once the agent has read kubelet for the first time and answers calls.", self.feed.ready
        )
        yield families.value(
            "agent_stale",
            "1 while the agent's answers may be out of date, because kubelet is down or does not list every running "
            "pod yet.",
            snapshot.stale,
        )
        yield families.value(
            "agent_metadata_stale",
            "1 while pods' labels, owners and resizes may be out of date, because neither the API server nor "
            "kubelet's Pods API can be read.",
            bool(snapshot.metadata_problem or not self.feed.ready) if self.loop.has_metadata else None,
        )
        yield families.info(
            "agent_source_failing",
            "1 for each source of data that the agent cannot use. Healthy nodes may lack an optional source.",
            ("source", "optional"),
            ((source.name, str(source.optional).lower()) for source in self.problems.current.copy()),
        )
        pods = snapshot.pods.values()
        yield families.value("agent_pods_without_uid", "Pods whose UID is unknown.", sum(not pod.uid for pod in pods))
        yield families.value(
            "agent_conflicting_pods",
            "Pods that kubelet lists with another pod's CPUs or devices.",
            sum(pod.conflict is not None for pod in pods),
        )

    def _syncs(self, families: Families) -> Iterator[Metric]:
        loop, reply = self.loop, self.loop.last_complete_reply
        yield families.counter(
            "agent_kubelet_calls", "Calls made to kubelet.", ("method", "code"), dict(self.kubelet.calls).items()
        )
        yield families.counter(
            "agent_syncs",
            "Attempts to read kubelet and the node's files, by result.",
            ("result",),
            (((result,), n) for result, n in loop.results.items()),
        )
        yield families.value(
            "agent_last_sync_timestamp_seconds",
            "When kubelet last listed every pod.",
            time.time() - (time.monotonic() - reply.asked_at) if reply else None,
        )

    def _clients(self, families: Families) -> Iterator[Metric]:
        watches = self.watches
        yield families.value("agent_watchers", "Open Watch streams.", watches.count)
        yield families.counter(
            "agent_watches_expired",
            "Watch calls that ended with OUT_OF_RANGE, which makes the client list again.",
            ("reason",),
            [(("refused",), watches.refused), (("fell_behind",), watches.fell_behind)],
        )
        yield families.counter(
            "agent_topology_writes",
            "Writes of the NodeResourceTopology that the API server accepted.",
            (),
            [((), self.export.writes if self.settings.publish_topology else None)],
        )
