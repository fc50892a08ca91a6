"""MeasureInterference. The reads run in a thread, so that they hold up no event."""

import asyncio
from collections.abc import Sequence

from grpc import StatusCode

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.interference.judge import judge
from podresources_agent.interference.pinned import find_pinned
from podresources_agent.interference.processes import neighbours, suspect_cpus
from podresources_agent.messages.interference import interference_message
from podresources_agent.model.activity import Pinned
from podresources_agent.model.interference import LONGEST_MEASUREMENT, SHORTEST_MEASUREMENT
from podresources_agent.server.handlers import RefusalError
from podresources_agent.settings.schema import Settings
from podresources_agent.sources.activity.reader import ActivityReader, CounterSample
from podresources_agent.sources.processes.threads import busy_threads, sees_node
from podresources_agent.store.store import Snapshot
from podresources_agent.sync.feed import Feed
from podresources_agent.sync.loop import SyncLoop
from podresources_agent.tuning import quick_turns

# Each keeps a sample, which on a large node takes a few MiB.
_MOST_AT_ONCE = 8
# The threads on a disturbed CPU are watched for this long, after the measurement.
_SECOND_LOOK_SECONDS = 0.3


class Measurements:
    def __init__(self, settings: Settings, feed: Feed, loop: SyncLoop) -> None:
        self._feed = feed
        self._procfs = settings.procfs
        self._reader = ActivityReader(settings, loop.cgroup_of)
        self._room = asyncio.Semaphore(_MOST_AT_ONCE)

    async def measure(self, request: pb.MeasureInterferenceRequest) -> bytes:
        if not SHORTEST_MEASUREMENT <= (seconds := request.seconds or 1) <= LONGEST_MEASUREMENT:
            limits = f"from {SHORTEST_MEASUREMENT} to {LONGEST_MEASUREMENT}"
            raise RefusalError(StatusCode.INVALID_ARGUMENT, f"seconds: expected a number {limits}, got {seconds:g}")
        if self._room.locked():
            raise RefusalError(
                StatusCode.RESOURCE_EXHAUSTED,
                f"{_MOST_AT_ONCE} measurements are already under way; try again when one has ended",
            )
        async with self._room:
            containers: Sequence[pb.Interference] = ()
            if before := await asyncio.to_thread(self._begin, request):
                await asyncio.sleep(seconds)
                containers = await asyncio.to_thread(self._end, request, before)
        stale = self._feed.snapshot.stale
        return pb.MeasureInterferenceResponse(containers=containers, stale=stale).SerializeToString()

    @quick_turns()
    def _begin(self, request: pb.MeasureInterferenceRequest) -> CounterSample | None:
        wanted = _wanted(request, _everyone(self._feed.snapshot))
        return self._reader.first_sample(wanted) if wanted else None

    @quick_turns()
    def _end(self, request: pb.MeasureInterferenceRequest, before: CounterSample) -> list[pb.Interference]:
        everyone = _everyone(snapshot := self._feed.snapshot)
        if not (wanted := _wanted(request, everyone)):
            return []
        activity = self._reader.between(before, self._reader.next_sample(wanted))
        results, sees_processes = list(judge(activity, everyone, snapshot.node)), sees_node(self._procfs)
        if sees_processes and (cpus := {cpu for each in results for cpu in suspect_cpus(each)}):
            threads = busy_threads(self._procfs, cpus, _SECOND_LOOK_SECONDS)
            pods = {pod.uid: name for name, pod in snapshot.pods.items() if pod.uid}
            for each in results:
                each.processes = neighbours(each, threads, pods)
        return [interference_message(each, self._reader.irqs.name, sees_processes=sees_processes) for each in results]


def _everyone(snapshot: Snapshot) -> list[Pinned]:
    return find_pinned(snapshot.pods.values(), snapshot.node.topology)


def _wanted(request: pb.MeasureInterferenceRequest, everyone: list[Pinned]) -> list[Pinned]:
    in_namespace = (each for each in everyone if request.namespace in ("", each.pod.namespace))
    return [each for each in in_namespace if request.name in ("", each.pod.name, each.uid)]
