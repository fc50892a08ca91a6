"""Decides which of kubelet's two calls a file event or a poll leads to.

File events tell of nearly every change, so while they work, a poll is only the check behind them. It then repeats a
call as often as the size of the reply allows, and at least as often as the slow poll.
"""

import asyncio
import os
from collections.abc import Collection

from podresources_agent.model.evidence import Listing
from podresources_agent.settings.schema import Settings
from podresources_agent.sources.checkpoints.reader import DEVICE_CHECKPOINT
from podresources_agent.sources.file_events import FileEvents
from podresources_agent.sources.kubelet.client import Reply
from podresources_agent.sync.allocatable import AllocatableReader
from podresources_agent.sync.pipeline import Pipeline
from podresources_agent.sync.schedule import PODS_FIRST_SECONDS, LastCall, Schedule


class Triggers:
    def __init__(
        self,
        settings: Settings,
        events: FileEvents,
        schedule: Schedule,
        pipeline: Pipeline,
        allocatable: AllocatableReader,
    ) -> None:
        self._events, self._schedule, self._pipeline, self._allocatable = events, schedule, pipeline, allocatable
        # The relay's stale replies are those of the last calls, so they must be young when kubelet goes.
        self._may_stretch = settings.poll_interval is None and not settings.relay_stale_age
        self._device_plugins = str(settings.device_plugins)
        self._has_device_events = False

    def on_file_events(self, directories: Collection[str], *, is_complete: bool) -> None:
        self._allocatable.expect_change()
        # Kubelet also rewrites the device checkpoint when a device's health changes, which concerns no pod's entry.
        names = self._events.pending.get(self._device_plugins)
        is_only_devices = set(directories) == {self._device_plugins} and names == {DEVICE_CHECKPOINT}
        if is_only_devices and is_complete and not self._pipeline.read_checkpoints():
            self._allocatable.ask()
        else:
            self._has_device_events |= self._device_plugins in directories
            self._schedule.hint()

    def can_skip_list(self, last: Reply, connection: int) -> bool:
        """Whether a poll can do without List, because its reply is large and nothing suggests a change."""
        return (
            last.connection == connection
            and LastCall(last.asked_at, len(last.data)).expires_at() >= self._schedule.next_poll_at
            and self._relies_on_file_events()
            and self._pipeline.is_at_rest()
        )

    def after_list(self, listing: Listing, *, is_poll: bool) -> None:
        """Ask for the allocatable resources too, if they are due."""
        if listing.changes:
            self._allocatable.expect_change()
        if is_poll and not self._relies_on_file_events():
            self._allocatable.ask()
        elif self._has_device_events:
            asyncio.get_running_loop().call_later(PODS_FIRST_SECONDS, self._allocatable.ask)
        elif is_poll:
            self._allocatable.ask_if_due_before(self._schedule.next_poll_at)
        self._has_device_events = False

    def _relies_on_file_events(self) -> bool:
        """A directory without kubelet's files is an empty mount or the wrong one, and its silence proves nothing."""
        events, directory = self._events, self._device_plugins
        is_watched = self._may_stretch and events.is_working and events.is_watching(directory)
        return is_watched and any(os.path.exists(f"{directory}/{name}") for name in (DEVICE_CHECKPOINT, "kubelet.sock"))
