"""This node's NodeResourceTopology: what it is just now, and when its publisher has to look again."""

from typing import TYPE_CHECKING

from podresources_agent.logs import Problems, log
from podresources_agent.model.api_pod import ApiView
from podresources_agent.nrt.counted_pods import Rule, Specs
from podresources_agent.nrt.resource_topology import Json, resource_topology
from podresources_agent.settings.schema import Settings
from podresources_agent.store.events import Event
from podresources_agent.store.store import Snapshot
from podresources_agent.sync.feed import Feed
from podresources_agent.sync.loop import SyncLoop

if TYPE_CHECKING:
    from podresources_agent.nrt.publisher import TopologyPublisher


class TopologyExport:
    def __init__(self, settings: Settings, feed: Feed, sync_loop: SyncLoop, problems: Problems) -> None:
        self._settings = settings
        self._feed = feed
        self._sync_loop = sync_loop
        self._problems = problems
        self._rule = Rule(settings.fingerprint_method, settings.fingerprint_finished_pods)
        self._publisher: TopologyPublisher | None = None

    @property
    def writes(self) -> int:
        return self._publisher.writes if self._publisher else 0

    def current(self) -> Json:
        """Any thread may call this. It raises StaleError or NoZonesError."""
        return resource_topology(self._settings.node, self._feed.snapshot, Specs.of(*self._views()), self._rule)

    async def publish(self) -> None:
        """This runs until it is cancelled."""
        # The import is here so that a daemon that never contacts the API server does not carry the code.
        from podresources_agent.nrt.publisher import TopologyPublisher

        if self._rule.counts_finished and not self._settings.pod_metadata:
            log.warning(
                "pod-metadata is off, so the NodeResourceTopology's fingerprint lacks finished pods. With the default "
                "informerMode, the scheduler stops updating its cache of this node while a finished pod exists. "
                "Turn pod-metadata on, or use informerMode: Shared and set fingerprint-finished-pods to false"
            )
        self._publisher = publisher = TopologyPublisher(self._settings, self.current, self._problems)
        # Without the API server's pods, the first write could replace a right fingerprint with a wrong one.
        await self._sync_loop.api_server.has_tried.wait()
        seen = self._views()

        def wake_if_changed(before: Snapshot, events: list[Event]) -> None:
            # A pod that starts to run, or a finished one that is deleted, changes a view and is no event.
            nonlocal seen
            previous, seen = seen, self._views()
            if events or previous != seen:
                publisher.wake()

        self._feed.on_commit.append(wake_if_changed)
        await publisher.run()

    def _views(self) -> tuple[ApiView | None, ApiView | None]:
        return self._sync_loop.api_server.view, self._sync_loop.pods_api.view
