"""Which calls a poll makes. The real loop runs here in the test's process, so that its intervals can be short."""

import asyncio
import shutil
import threading
from collections import Counter

import pytest

from podresources_agent.logs import Problems
from podresources_agent.model.capacity import Allocatable
from podresources_agent.model.devices import Devices
from podresources_agent.model.methods import GET_ALLOCATABLE, LIST
from podresources_agent.settings.schema import Settings
from podresources_agent.simulator.sysfs import two_socket_machine
from podresources_agent.sources.kubelet.client import KubeletClient
from podresources_agent.sync import schedule
from podresources_agent.sync.feed import Feed
from podresources_agent.sync.loop import SyncLoop
from tests.support.kubelet import restart
from tests.support.pods import gpu, pod
from tests.support.waiting import TIMEOUT

POLL_SECONDS = 0.06


class QuickSettings(Settings):
    poll_seconds = POLL_SECONDS


class Daemon:
    def __init__(self, node, settings):
        self.node, self.feed = node, Feed(settings)
        self.kubelet = KubeletClient(list(settings.kubelet_roots), settings.kubelet_timeout)
        self.loop = SyncLoop(settings, self.kubelet, self.feed, Problems())

    async def until(self, condition):
        while not condition():
            await self.loop.next_wake_up(TIMEOUT)

    async def calls_in(self, polls):
        before = len(self.node.kubelet.calls)
        for _ in range(polls):
            await self.loop.next_wake_up(TIMEOUT)
        return Counter(method for method, _ in self.node.kubelet.calls[before:])

    async def settle(self, method):
        """Returns once the calls that follow a change are over, which takes less than twelve polls."""
        while (await self.calls_in(12))[method]:
            pass

    @property
    def device_count(self):
        return len(self.feed.snapshot.node.allocatable.devices)


@pytest.fixture
def running(node):
    node.install(two_socket_machine(), [gpu(0), gpu(1)])
    node.run(running := pod("a", gpus=[0]))
    return running


@pytest.fixture
def run(node, running):
    async def main(test, settings):
        daemon = Daemon(node, QuickSettings(host_root=node.root, **settings))
        task = asyncio.create_task(daemon.loop.run())
        try:
            async with asyncio.timeout(TIMEOUT):
                await daemon.until(lambda: daemon.feed.snapshot.pods)
                await test(daemon)
        finally:
            task.cancel()
            await asyncio.wait([task])
            await daemon.kubelet.close()

    return lambda test, **settings: asyncio.run(main(test, settings))


@pytest.fixture
def large_replies(monkeypatch):
    monkeypatch.setattr(schedule, "_BYTES_PER_SECOND", 1)


def lose_a_device(node):
    """As when a plugin dies: kubelet's reply changes, and none of its files do."""
    node.kubelet.allocatable = Allocatable(node.kubelet.allocatable.cpu_ids, Devices.of([gpu(0)]))


def test_an_idle_node_is_only_listed_until_the_slow_poll(node, run, monkeypatch):
    async def test(daemon):
        await daemon.settle(GET_ALLOCATABLE)
        lose_a_device(node)
        assert await daemon.calls_in(5) == {LIST: 5}
        monkeypatch.setattr(schedule, "SLOW_POLL_SECONDS", 0.5)
        await daemon.until(lambda: daemon.device_count == 1)

    run(test)


def test_the_end_of_a_container_may_be_that_of_a_plugin(node, running, run):
    async def test(daemon):
        await daemon.settle(GET_ALLOCATABLE)
        lose_a_device(node)
        node.cgroups.stop_containers(running)
        await daemon.until(lambda: daemon.device_count == 1)

    node.enforce(running)
    run(test)


@pytest.mark.parametrize(
    "case", ["poll-interval", "relay-stale-age", "no file events", "no directory", "an empty directory"]
)
def test_every_poll_asks_for_everything_unless_file_events_are_relied_on(node, run, large_replies, case):
    async def test(daemon):
        await daemon.calls_in(12)
        calls = await daemon.calls_in(8)
        assert calls[LIST] == 8
        assert calls[GET_ALLOCATABLE] >= 4

    if "directory" in case:
        shutil.rmtree(node.device_plugins)
    if case == "an empty directory":
        node.device_plugins.mkdir()
    settings = {"poll-interval": {"poll_interval": POLL_SECONDS}, "relay-stale-age": {"relay_stale_age": 10}}
    run(test, file_events=case != "no file events", **settings.get(case, {}))


def test_a_large_list_waits_for_a_reason(node, running, run, large_replies, monkeypatch):
    async def test(daemon):
        await daemon.settle(LIST)
        asked_at = daemon.loop.last_read.outcome.asked_at
        assert (await daemon.loop.next_read()).outcome.asked_at > asked_at

        node.run(other := pod("b"))
        await daemon.until(lambda: len(daemon.feed.snapshot.pods) == 2)
        await daemon.settle(LIST)
        await asyncio.to_thread(restart, node.kubelet, running, other)
        await daemon.until(lambda: getattr(daemon.loop.last_read.outcome, "connection", 0) > 1)

        monkeypatch.setattr(schedule, "SLOW_POLL_SECONDS", 0.5)
        node.unlist(other)
        await daemon.until(lambda: len(daemon.feed.snapshot.pods) == 1)

    run(test)


def test_without_cgroups_even_a_large_list_is_polled(node, run, large_replies):
    async def test(daemon):
        await daemon.settle(GET_ALLOCATABLE)
        assert await daemon.calls_in(5) == {LIST: 5}

    run(test, cgroup_root=node.root / "nowhere", admission_timeout=0.1, restart_grace=0.1)


def freeze(daemon):
    daemon.feed.clock.ticked_at -= 10
    daemon.feed.tick()
    assert daemon.feed.recorder.gap


def test_a_gap_is_a_reason_for_a_large_list(run, large_replies):
    async def test(daemon):
        await daemon.settle(LIST)
        syncs = sum(daemon.loop.results.values())
        freeze(daemon)
        assert (await daemon.calls_in(5))[LIST] == 1
        assert not daemon.feed.recorder.gap
        assert sum(daemon.loop.results.values()) == syncs + 1

    run(test)


def test_a_gap_does_not_end_before_kubelet_has_listed_the_pods_again(node, run):
    async def test(daemon):
        usual, asked, released = node.kubelet.answers[LIST], threading.Event(), threading.Event()
        await daemon.settle(GET_ALLOCATABLE)
        freeze(daemon)
        node.kubelet.answers[LIST] = lambda request: asked.set() or (released.wait(TIMEOUT) and usual(request))
        await asyncio.to_thread(asked.wait, TIMEOUT)
        lose_a_device(node)
        await daemon.loop.allocatable.read_now()
        gap = daemon.feed.recorder.gap
        released.set()
        assert daemon.device_count == 1
        assert gap
        await daemon.until(lambda: not daemon.feed.recorder.gap)

    run(test)
