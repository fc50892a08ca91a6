"""Looks up pods by PID for every client, and by any ID in pods that are at hand, without a call."""

import os
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.errors import AgentError, InvalidArgumentError, NotFoundError
from podresources_agent.model.container_index import ContainerIndex, absence, check_keys
from podresources_agent.procfs.cgroup import Memberships, is_in_own_cgroup, sees_node

Event = pb.WatchEvent
PROC_VARIABLE = "HOST_PROC"
NEEDS_SOCKET = (
    "a PID is looked up in this machine's /proc, so it works only with the agent's socket, and not through the API "
    "server or with a snapshot. Give the container ID instead, which is in /proc/PID/cgroup on the node"
)
_OWN_CGROUP = "/sys/fs/cgroup"
_OWN_PIDS = (
    ". This program sees only its own container's PIDs. To look up the node's PIDs, run it on the node or in a pod "
    "with hostPID"
)


def get_requests(request: pb.GetRequest, pid: int | None, *, is_local: bool) -> list[pb.GetRequest]:
    """Return the requests to try in turn, until one finds a pod. Only a PID can lead to more than one."""
    if pid is None:
        try:
            check_keys(request.uid, request.namespace, request.name, request.container_id, request.cgroup_id)
        except ValueError as error:
            raise InvalidArgumentError(str(error)) from None
        return [request]
    if request != pb.GetRequest(consistent=request.consistent):
        raise InvalidArgumentError("give a PID alone, without a name or another ID")
    if not is_local:
        raise InvalidArgumentError(NEEDS_SOCKET)
    return _process_requests(pid, request.consistent)


def failure(
    errors: list[AgentError],
    last: pb.GetRequest,
    pid: int | None,
    absent: str = "kubelet no longer lists or does not list yet",
) -> AgentError:
    """Return the error to raise when every request has failed. One unknown answer makes the whole answer unknown."""
    if unknown := [each for each in errors if not isinstance(each, NotFoundError)]:
        return unknown[0]
    if pid is None or not last.uid:
        return errors[-1]
    stale = any(isinstance(each, NotFoundError) and each.stale for each in errors)
    absent = "is not in the last known state" if stale else absent
    return NotFoundError(f"process {pid} is in the pod with UID {last.uid}, which {absent}", stale)


def _process_requests(pid: int, consistent: bool) -> list[pb.GetRequest]:
    proc = Path(os.environ.get(PROC_VARIABLE) or "/proc")
    task = f"{proc}/{pid:d}"
    cgroup = Memberships(proc).of(task)
    if requests := [pb.GetRequest(**key, consistent=consistent, allow_lingering=True) for key in cgroup.lookups()]:
        return requests
    hint = "" if sees_node(proc) else _OWN_PIDS
    if not os.path.exists(f"{task}/cgroup"):
        raise NotFoundError(f"there is no process {pid} in {proc}{hint or '. It may have ended'}")
    if not hint and is_in_own_cgroup(task):
        # A cgroup namespace hides the name of our own container's cgroup, but the runtime mounts that cgroup for us.
        with suppress(OSError):
            os.stat(f"{_OWN_CGROUP}/cgroup.type")  # The node's root cgroup lacks this file.
            return [pb.GetRequest(cgroup_id=os.stat(_OWN_CGROUP).st_ino, consistent=consistent)]
    if hint:
        raise NotFoundError(f"the cgroup of process {pid} names no pod{hint}")
    raise NotFoundError(f"process {pid} is in no pod" + f": it belongs to {cgroup.unit}" * bool(cgroup.unit))


class PodCache:
    """Answers Get from pods that are at hand. Any thread may call `get`."""

    def __init__(self, pods: Iterable[pb.Pod] = ()) -> None:
        self._index, self._lock = ContainerIndex[pb.Pod](), threading.Lock()
        # These pods were DELETED for a change of assignment or UID. They still run, and their ADDED is on its way.
        self._changing: dict[tuple[str, str], pb.Pod] = {}
        for pod in pods:
            self._index.put(pod, pod)

    def apply(self, event: Event) -> None:
        pod, now = event.pod, time.monotonic()
        with self._lock:
            if event.action == Event.BOOKMARK:
                while event.initial_events_end and self._changing:  # The ADDED was lost, and a new list lacks the pod.
                    self._index.end(self._changing.popitem()[1], now, remember=False)
                return
            if event.action != Event.DELETED:
                self._changing.pop((pod.namespace, pod.name), None)
                self._index.put(pod, pod, now)
            elif event.reason in (Event.ASSIGNMENT_CHANGED, Event.UID_LEARNT):
                self._changing[pod.namespace, pod.name] = pod
            else:
                self._index.end(pod, now, remember=event.reason == Event.POD_ENDED)
            if not event.resource_version:  # The event sums up a gap, in which the node may have rebooted.
                self._index.forget_ended_cgroup_ids()

    def get(self, request: pb.GetRequest, *, stale: bool) -> pb.GetResponse:
        """The request has a container ID, a cgroup ID or a UID. Raises NotFoundError and InvalidArgumentError."""
        container_id, cgroup_id, uid = request.container_id, request.cgroup_id, request.uid
        with self._lock:
            try:
                match = self._index.find(container_id=container_id, cgroup_id=cgroup_id, uid=uid, now=time.monotonic())
            except ValueError as error:
                raise InvalidArgumentError(str(error)) from None
            if match is None:
                raise NotFoundError(absence(uid, container_id, cgroup_id, stale=stale), stale)
            return pb.GetResponse(pod=match.value, stale=stale, **match.fields())
