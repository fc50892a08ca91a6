"""Puts the parts together and runs them as one: if any of them fails, the process ends."""

import asyncio
import signal
from contextlib import AsyncExitStack

from podresources_agent import __version__
from podresources_agent.history.keeper import Keeper
from podresources_agent.logs import Problems, log
from podresources_agent.nrt.export import TopologyExport
from podresources_agent.server.listener import Listener
from podresources_agent.server.relay import Relay
from podresources_agent.server.service import AgentService
from podresources_agent.server.watch import Watches
from podresources_agent.settings.schema import Settings
from podresources_agent.sources.kubelet.client import KubeletClient
from podresources_agent.sync.feed import Feed
from podresources_agent.sync.loop import SyncLoop
from podresources_agent.tuning import tune_process


async def serve(settings: Settings) -> None:
    """Run until SIGTERM or SIGINT. Raises ListenError if the socket, an address or a certificate cannot be had."""
    stopping = asyncio.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(signal_number, stopping.set)

    tune_process()

    problems = Problems(settings.optional_sources or ())
    feed = Feed(settings)
    kubelet = KubeletClient(list(settings.kubelet_roots), settings.kubelet_timeout)
    loop = SyncLoop(settings, kubelet, feed, problems)
    watches = Watches(feed, settings.bookmark_interval, settings.max_watchers)
    export = TopologyExport(settings, feed, loop, problems)
    keeper = Keeper(settings, feed.recorder, feed.clock, problems)
    service = AgentService(settings, feed, loop, watches, export, problems, keeper)
    relay = Relay(settings, kubelet, loop, problems)
    listener = Listener(settings, service.handler(), relay.handlers(), feed, watches)

    async with AsyncExitStack() as stack:
        stack.push_async_callback(kubelet.close)
        stack.push_async_callback(listener.stop)
        await listener.start()
        if settings.probe_address or settings.metrics_address:
            # It is imported here so that a daemon without HTTP does not carry the libraries.
            from podresources_agent.server.endpoints import serve_endpoints

            stack.enter_context(serve_endpoints(settings, feed, kubelet, loop, watches, export, problems))
        log.info("podresources-agent %s on node %s", __version__, settings.node)
        await stack.enter_async_context(keeper)
        stack.callback(feed.tick)  # The history reaches up to the stop.

        jobs = [
            stopping.wait(),
            loop.run(),
            keeper.run(feed.tick, loop.next_wake_up),
            relay.crowd.run(),
            listener.report_health(),
            listener.guard_socket(loop.next_wake_up),
        ]
        if settings.publish_topology:
            jobs.append(export.publish())
        done, running = await asyncio.wait(map(asyncio.create_task, jobs), return_when=asyncio.FIRST_COMPLETED)
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
        for task in done:
            task.result()
        log.info("shutting down")
