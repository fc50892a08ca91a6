"""Runs one of the daemon's tasks beside a test that is not async."""

import asyncio
import threading
from contextlib import contextmanager, suppress


@contextmanager
def in_background(coroutine):
    """Yields the loop that runs the coroutine. At the end it is cancelled, and has to stop within seconds."""

    def run():
        with suppress(asyncio.CancelledError):
            loop.run_until_complete(task)

    loop = asyncio.new_event_loop()
    task = loop.create_task(coroutine)
    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield loop
    finally:
        loop.call_soon_threadsafe(task.cancel)
        thread.join(5)
        assert task.cancelled()
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()
