import asyncio

import grpc
import pytest

from podresources_agent.server.listener import Listener
from podresources_agent.server.watch import Watches
from podresources_agent.settings.schema import Settings
from podresources_agent.sockets import grpc_target
from podresources_agent.sync.feed import Feed


def test_a_stop_waits_for_a_call_that_has_sent_its_status_but_not_yet_returned(root):
    """Otherwise the end of the event loop cancels the call, and gRPC logs a traceback."""
    settings, returned = Settings(socket=root / "agent.sock", host_root=root), []

    async def refuse(request, context):
        try:
            await context.abort(grpc.StatusCode.UNAVAILABLE)
        finally:
            await asyncio.sleep(0.1)
            returned.append(True)

    async def call_and_stop():
        feed = Feed(settings)
        ours = grpc.method_handlers_generic_handler("Slow", {"Refuse": grpc.unary_unary_rpc_method_handler(refuse)})
        listener = Listener(settings, ours, [], feed, Watches(feed, settings.bookmark_interval, settings.max_watchers))
        await listener.start()
        async with grpc.aio.insecure_channel(grpc_target(settings.socket)) as channel:
            with pytest.raises(grpc.RpcError):
                await channel.unary_unary("/Slow/Refuse")(b"")
        await listener.stop()

    asyncio.run(call_and_stop())
    assert returned
