"""A bare grpc.aio server to compare with: `baseline.py SOCKET [KUBELET SECONDS]`. It imports nothing of ours."""

import asyncio
import sys

import grpc


async def poll(kubelet, seconds):
    """Makes the daemon's List, and does nothing with the replies."""
    channel = grpc.aio.insecure_channel(f"unix:{kubelet}", [("grpc.http2.bdp_probe", 0)])
    while True:
        await channel.unary_unary("/v1.PodResourcesLister/List")(b"", timeout=5)
        await asyncio.sleep(float(seconds))


async def serve(socket, *polling):
    constant, published = b"", asyncio.Event()

    async def put(request, context):
        """Sets the constant, and sends it to every watcher."""
        nonlocal constant, published
        constant, waiting, published = request, published, asyncio.Event()
        waiting.set()
        return b""

    async def get(request, context):
        return constant

    async def watch(request, context):
        await context.send_initial_metadata([])
        while True:
            await published.wait()
            await context.write(constant)

    methods = {
        "Put": grpc.unary_unary_rpc_method_handler(put),
        "Get": grpc.unary_unary_rpc_method_handler(get),
        "Watch": grpc.unary_stream_rpc_method_handler(watch),
    }
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("Bare", methods)])
    server.add_insecure_port(f"unix:{socket}")
    await server.start()
    await (poll(*polling) if polling else server.wait_for_termination())


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[1:]))
