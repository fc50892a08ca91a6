"""The daemon's own pipeline, on real files and real inotify, but on a clock that the test turns."""

import asyncio
from dataclasses import replace
from typing import ClassVar

from podresources_agent.logs import Problems
from podresources_agent.model.evidence import Listing, changed_keys
from podresources_agent.model.facts import AllocatableReport
from podresources_agent.settings.schema import Settings
from podresources_agent.sources.file_events import FileEvents
from podresources_agent.sources.kubelet.replies import AllocatableParser, ListParser
from podresources_agent.store.store import Store
from podresources_agent.sync.pipeline import Pipeline


class Stepper:
    _open: ClassVar = []

    def __init__(self, root, **settings):
        self.settings = Settings(host_root=root, **{"node_name": "node-a"} | settings)
        self.problems = Problems()
        self.events = FileEvents(self.problems)
        if self.settings.file_events:
            self._open.append((self.events, loop := asyncio.new_event_loop()))
            self.events.start(loop, lambda directories: None)
        self.pipeline = Pipeline(self.settings, self.events, self.problems)
        self.store = Store(1, 100, 1 << 20)
        self._parser, self._allocatable_parser = ListParser(), AllocatableParser()
        self._allocatable, self._poll_at = AllocatableReport(), 0
        self.tracking = self.deadline = None

    @classmethod
    def close_all(cls):
        while cls._open:
            events, loop = cls._open.pop()
            events.close()
            loop.close()

    @property
    def pods(self):
        return self.store.snapshot.pods

    def step(
        self, now, reply, connection, allocatable=None, api_server=None, pods_api=None, inventory=None, claims=None
    ):
        """One read, and its events. `reply` and `allocatable` are kubelet's bytes, or None if it gave none."""
        if is_poll := now >= self._poll_at:
            self._poll_at = now + self.settings.poll_seconds
        self.events.drain()
        root = self.settings.host_root / "var/lib/kubelet"
        self.pipeline.read_files(root, connection, api_server, pods_api, is_poll=is_poll)
        self.pipeline.read_checkpoints()
        listing = None if reply is None else Listing(self._parser.parse(reply), connection)
        self.tracking = tracking = self.pipeline.track(now, listing, inventory)
        if allocatable is not None and tracking.complete:
            value = self._allocatable_parser.parse(allocatable)
            self._allocatable = AllocatableReport(value, False, connection, tracking.held.items)
        changes, node, deadline = self.pipeline.describe(now, self._allocatable, claims or {})
        self.deadline = min(filter(None, (deadline, tracking.deadline)), default=None)
        return self.store.commit(changes, node, stale=not tracking.complete)


def since(before, evidence):
    """The evidence as a reader gives it whose last read was `before`."""

    def maps(each):
        sets = (dict.fromkeys(uids or (), True) for uids in (each.ran_since_boot, each.pod_directories))
        files = (each.checkpoints.allocations, each.checkpoints.admitted)
        return each.cgroups or {}, each.log_directories or {}, each.api_pods, *files, *sets

    return replace(evidence, changed=set().union(*map(changed_keys, maps(before), maps(evidence))))
