"""One connection to kubelet's Pods API.

The stream tells only which pod to ask about, because its events cannot be taken at their word:

- Kubelet sends one when a pod's status changes, so a change of labels has none.
- The spec in it has the resources that kubelet has allocated. Only GetPod and ListPods have the desired ones.
- A force-deleted pod goes on having events after a namesake has replaced it, and a rejected pod is never DELETED.

All calls are made in turn by one task, so an older answer never overwrites a newer one.
"""

import asyncio
from collections.abc import Callable, Iterable
from pathlib import Path

from google.protobuf.message import DecodeError
from grpc import StatusCode

from podresources_agent.api import kubelet_pods_pb2 as pb
from podresources_agent.model.causes import CauseType
from podresources_agent.model.methods import GET_POD, LIST_PODS, WATCH_PODS
from podresources_agent.sources.kubelet.client import KubeletClient, KubeletError, KubeletUnavailableError
from podresources_agent.sources.kubelet.pod_objects import KubeletPods, uid_of

_POLLS_PER_LIST = 12
# Beyond this many pods, one list costs less of kubelet's rate limit than a call for each.
_MAX_GETS = 4
_REOPEN_SECONDS = 0.1


class PodsApiWatch:
    def __init__(
        self, socket: Path, timeout: float, labels: Iterable[str], on_update: Callable[[KubeletPods, bool], None]
    ) -> None:
        """`on_update` is called with the pods, and with whether an event was the cause."""
        self._socket = socket
        self._timeout = timeout
        self._client = KubeletClient([socket], timeout)
        self._pods = KubeletPods(labels)
        self._on_update = on_update
        self._due = asyncio.Event()
        self._uids: set[str] = set()
        self._must_list, self._polls = False, 0

    def poll(self) -> None:
        self._polls += 1
        self._must_list |= self._polls % _POLLS_PER_LIST == 0
        if self._must_list or not self._client.is_connected:
            self._due.set()

    async def run(self) -> KubeletError:
        """Keeps the pods up to date for as long as it can, and returns what ended that."""
        tasks = [asyncio.create_task(self._listen()), asyncio.create_task(self._ask())]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
            return KubeletUnavailableError(f"{self._socket} was replaced")
        except KubeletError as error:
            return error
        except DecodeError:
            return KubeletUnavailableError(f"{self._socket} sent a reply that cannot be decoded", CauseType.OTHER)
        except TimeoutError:
            cause = f"no answer from {self._socket} within {self._timeout:g}s"
            return KubeletUnavailableError(cause, CauseType.TIMEOUT)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await self._client.close()

    async def _listen(self) -> None:
        while True:
            is_synced = False
            try:
                async with asyncio.timeout(self._timeout) as timeout:
                    async for kind, uid in self._client.stream(WATCH_PODS, _summary):
                        if kind == pb.WatchPodsEvent.INITIAL_SYNC_COMPLETE:
                            is_synced = self._must_list = True
                            timeout.reschedule(None)
                            self._due.set()
                        elif is_synced:
                            self._uids.add(uid)
                            self._due.set()
                raise KubeletUnavailableError(f"{self._socket} ended the watch")
            except KubeletError as error:
                # Kubelet drops a watcher that is 100 events behind. The list that follows makes up for them.
                if not is_synced or error.code is not StatusCode.RESOURCE_EXHAUSTED:
                    raise
            await asyncio.sleep(_REOPEN_SECONDS)

    async def _ask(self) -> None:
        """This returns when the socket has been replaced."""
        while True:
            await self._due.wait()
            self._due.clear()
            self._client.connect()
            if self._client.connection != 1:
                return
            uids, self._uids = self._uids, set()
            if self._must_list or len(uids) > _MAX_GETS or "" in uids:
                self._must_list = False
                await self._list()
            elif uids:
                for uid in uids:
                    await self._get(uid)
            else:
                continue
            self._on_update(self._pods, bool(uids))

    async def _list(self) -> None:
        reply = await self._client.call(LIST_PODS, over=1)
        self._pods.replace(pb.ListPodsResponse.FromString(reply.data).pods)

    async def _get(self, uid: str) -> None:
        try:
            reply = await self._client.call(GET_POD, pb.GetPodRequest(pod_uid=uid).SerializeToString(), over=1)
        except KubeletError as error:
            if error.code is not StatusCode.NOT_FOUND:
                raise
            self._pods.remove(uid)
        else:
            self._pods.put(pb.GetPodResponse.FromString(reply.data).pod)


def _summary(data: bytes) -> tuple[int, str]:
    """An event's type and UID. An event that cannot be decoded may be about any pod, and so has no UID."""
    try:
        event = pb.WatchPodsEvent.FromString(data)
    except DecodeError:
        return pb.WatchPodsEvent.UNSPECIFIED, ""
    return event.type, uid_of(event.pod)
