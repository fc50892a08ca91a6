"""Replies as bytes. An event is encoded once for all watchers, and a pod once for all Lists."""

from functools import lru_cache, partial

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.messages.pods import event_message, lingering_messages, pod_message
from podresources_agent.model.pods import Pod, PodName
from podresources_agent.store.events import Event
from podresources_agent.store.filters import Filter
from podresources_agent.store.store import Snapshot
from podresources_agent.sync.offload import offload

_FILTERS_KEPT = 8
# A larger reply is joined anew for each call, which costs less than sending it does.
_LARGEST_KEPT = 2 << 20
# Few events are remembered of pods whose messages have more devices than this.
_LARGE = 1000


async def encode_event(event: Event) -> bytes:
    weight = _weight(event.pod) if event.pod else 0
    return await offload(weight, partial(_encode_large if weight > _LARGE else _encode_small, event))


def _encode(event: Event) -> bytes:
    return event_message(event).SerializeToString()


# Watchers that keep up are within one commit of each other.
_encode_small, _encode_large = lru_cache(maxsize=256)(_encode), lru_cache(maxsize=2)(_encode)


def select(snapshot: Snapshot, pod_filter: Filter) -> list[PodName]:
    return sorted(name for name, pod in snapshot.pods.items() if pod_filter.matches(pod))


class ListEncoder:
    def __init__(self) -> None:
        self._version: int | None = None
        self._replies: dict[Filter, bytes] = {}
        # By the pod's version, which no other pod has.
        self._pods: dict[int, bytes] = {}

    async def encode(self, snapshot: Snapshot, pod_filter: Filter) -> bytes:
        if snapshot.version != self._version:
            self._version, self._replies = snapshot.version, {}
            self._pods = {v: self._pods[v] for v in snapshot.pod_versions.values() if v in self._pods}
        replies = self._replies
        if (reply := replies.get(pod_filter)) is None:
            # Protobuf messages merge when their bytes are joined.
            parts = [await self._pod(snapshot, name) for name in select(snapshot, pod_filter)]
            rest = pb.ListResponse(
                resource_version=snapshot.version,
                stale=snapshot.stale,
                metadata_problem=snapshot.metadata_problem,
                lingering=lingering_messages(snapshot.node.use.lingering, pod_filter.namespace),
            )
            if len(replies) >= _FILTERS_KEPT:
                replies.clear()
            if len(reply := b"".join([*parts, rest.SerializeToString()])) <= _LARGEST_KEPT:
                replies[pod_filter] = reply
        return reply

    async def _pod(self, snapshot: Snapshot, name: PodName) -> bytes:
        version, pod = snapshot.pod_versions[name], snapshot.pods[name]
        if (encoded := self._pods.get(version)) is None:
            encoded = await offload(
                _weight(pod),
                lambda: pb.ListResponse(pods=[pod_message(pod, version, snapshot.tenures[name])]).SerializeToString(),
            )
            self._pods[version] = encoded
        return encoded


def _weight(pod: Pod) -> int:
    """A device can come three times in a pod's message: in its container, and in two alignments."""
    return 3 * sum([len(container.devices) for container in pod.containers])
