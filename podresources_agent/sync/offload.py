"""Keeps work on a very large node from stalling every other call."""

import asyncio
import time
from collections.abc import Callable
from typing import TypeVar

from podresources_agent.tuning import quick_turns

T = TypeVar("T")

# Handling this many devices takes some tens of milliseconds.
MANY_DEVICES = 10_000
# Kubelet's replies take about this much for each device.
BYTES_PER_DEVICE = 60
_LONG_STEP_SECONDS = 0.2


async def give_way(since: float) -> None:
    """After a long step on the event loop, this pauses for long enough that the calls which queued up can finish."""
    if time.monotonic() - since > _LONG_STEP_SECONDS:
        await asyncio.sleep(_LONG_STEP_SECONDS / 10)


async def offload(devices: int, work: Callable[[], T]) -> T:
    """Handing over to a thread costs more than the usual work, so only work on many devices goes there."""
    return await asyncio.to_thread(quick_turns()(work)) if devices > MANY_DEVICES else work()
