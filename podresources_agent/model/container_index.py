"""Finds a pod by a container ID or a cgroup ID, even for a few minutes after the container has ended.

The daemon, the informer and the reader of a snapshot all use this index, so it takes both our own pods and protobuf's.
"""

import re
from bisect import bisect_left, insort
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

REMEMBER_SECONDS = 300
MOST_ENDED = 1000
_CONTAINER_ID = re.compile(r"(?:[a-z0-9-]+://)?([0-9a-f]{1,64})")


class _Cgroup(Protocol):
    @property
    def container(self) -> str: ...
    @property
    def container_id(self) -> str: ...
    @property
    def id(self) -> int: ...
    @property
    def other_ids(self) -> Sequence[int]: ...


class _Pod(Protocol):
    @property
    def namespace(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def uid(self) -> str: ...
    @property
    def cgroups(self) -> Sequence[_Cgroup]: ...


T = TypeVar("T")


@dataclass(slots=True, eq=False)
class _Life(Generic[T]):
    """One pod from its start to its end. A later pod with the same name, or even the same UID, has another."""

    value: T
    uid: str
    running: "dict[str | int, IdMatch[T]]"
    has_ended: bool = False


@dataclass(slots=True, eq=False)
class IdMatch(Generic[T]):
    """What one ID leads to."""

    _life: _Life[T]
    container: str = ""
    container_id: str = ""
    # The pod no longer has this ID, which is only remembered.
    _is_gone: bool = False

    @property
    def value(self) -> T:
        return self._life.value

    def fields(self) -> dict[str, Any]:
        """Return the fields of a GetResponse that describe the match."""
        return {
            "container": self.container,
            "container_id": self.container_id,
            "ended": self._is_gone or self._life.has_ended,
            "pod_ended": self._life.has_ended,
        }


def bare_container_id(text: str) -> str:
    """Return the ID without the runtime's prefix. Raises ValueError."""
    if not (match := _CONTAINER_ID.fullmatch(text.lower())):
        raise ValueError(f"expected a container ID of up to 64 hexadecimal digits, got {text[:100]!r}")
    return match[1]


class ContainerIndex(Generic[T]):
    """Each pod is put with a value, which a match returns. Times are seconds on any monotonic clock."""

    def __init__(self) -> None:
        self._lives: dict[tuple[str, str], _Life[T]] = {}
        self._by_uid: dict[str, _Life[T]] = {}
        # These ended pods still have processes, so their IDs do not expire yet. The keys are UIDs.
        self._lingering: dict[str, _Life[T]] = {}
        # A string is a container ID, and a number is a cgroup ID.
        self._matches: dict[str | int, IdMatch[T]] = {}
        self._sorted_ids: list[str] = []
        # This has the time at which each remembered ID went, oldest first.
        self._gone: dict[str | int, float] = {}

    def put(self, pod: _Pod, value: T, now: float = 0.0) -> None:
        """Add or update a pod. The containers that it no longer has are remembered as ended."""
        name = pod.namespace, pod.name
        if name in self._lives and self._lives[name].uid not in ("", pod.uid):
            self.end(pod, now)
        life = self._lives.setdefault(name, _Life(value, pod.uid, {}))
        before, life.value, life.uid, life.running = life.running, value, pod.uid, {}
        if pod.uid:
            self._by_uid[pod.uid] = life
        for cgroup in pod.cgroups:
            keys: tuple[str | int, ...] = cgroup.container_id, cgroup.id, *cgroup.other_ids
            for key in filter(None, keys):
                if isinstance(key, str) and key not in self._matches:
                    insort(self._sorted_ids, key)
                self._gone.pop(key, None)
                life.running[key] = self._matches[key] = IdMatch(life, cgroup.container, cgroup.container_id)
        gone = {key: match for key, match in before.items() if key not in life.running}
        self._retire(gone, now)
        # A running container can remove any number of its own cgroups, which must not crowd out the ended containers.
        self._forget([key for key, match in gone.items() if match.container_id in life.running and key in self._gone])

    def end(self, pod: _Pod, now: float, *, remember: bool = True, lingers: bool = False) -> None:
        """Remove the pod of this name. Pass `remember=False` if the pod may still be running.

        The IDs of a pod that `lingers` are kept until `keep_lingering` leaves the pod out.
        """
        if life := self._lives.pop((pod.namespace, pod.name), None):
            if self._by_uid.get(life.uid) is life:
                del self._by_uid[life.uid]
            life.has_ended = remember
            if lingers:
                self._lingering[life.uid] = life
                return
            before, life.running = life.running, {}
            self._retire(before, now)
            if not remember:
                self._forget([key for key in self._gone if self._matches[key]._life is life])

    def keep_lingering(self, uids: Container[str], now: float) -> None:
        """The IDs of all other lingering pods begin to expire."""
        for life in [self._lingering.pop(uid) for uid in list(self._lingering) if uid not in uids]:
            before, life.running = life.running, {}
            self._retire(before, now)

    def find_lingering(self, uid: str) -> IdMatch[T] | None:
        return IdMatch(self._lingering[uid]) if uid in self._lingering else None

    def forget_ended_cgroup_ids(self) -> None:
        """The kernel never reuses a cgroup ID until the node reboots, so call this if it may have rebooted."""
        self._forget([key for key in self._gone if isinstance(key, int)])

    def find(self, *, container_id: str = "", cgroup_id: int = 0, uid: str = "", now: float = 0.0) -> IdMatch[T] | None:
        """Give one ID. Raises ValueError if a container ID is malformed, or is the beginning of several."""
        if uid:
            return IdMatch(self._by_uid[uid]) if uid in self._by_uid else None
        self._expire(now)
        if not container_id:
            return self._matches.get(cgroup_id)
        start = bisect_left(self._sorted_ids, prefix := bare_container_id(container_id))
        ids = [each for each in self._sorted_ids[start : start + 2] if each.startswith(prefix)]
        if len(ids) > 1:
            raise ValueError(f"several containers have an ID that begins with {prefix}: give more of the ID")
        return self._matches[ids[0]] if ids else None

    def _retire(self, matches: dict[str | int, IdMatch[T]], now: float) -> None:
        for key, match in matches.items():
            if self._matches.get(key) is match:  # Otherwise a later container has the ID.
                match._is_gone, self._gone[key] = True, now
        self._expire(now)

    def _expire(self, now: float) -> None:
        while self._gone:
            key, gone_at = next(iter(self._gone.items()))
            # A container usually has two IDs: its own, and that of its cgroup.
            if now - gone_at < REMEMBER_SECONDS and len(self._gone) <= 2 * MOST_ENDED:
                break
            self._forget([key])

    def _forget(self, keys: Iterable[str | int]) -> None:
        for key in keys:
            del self._gone[key], self._matches[key]
            if isinstance(key, str):
                del self._sorted_ids[bisect_left(self._sorted_ids, key)]


def check_keys(uid: str, namespace: str, name: str, container_id: str, cgroup_id: int) -> None:
    """Raise ValueError unless these fields of a GetRequest name a pod in exactly one way."""
    if sum(map(bool, (uid, name, container_id, cgroup_id))) != 1 or bool(namespace) != bool(name):
        raise ValueError("give exactly one of these: a UID, a namespace and a name, a container ID, or a cgroup ID")
    if container_id:
        bare_container_id(container_id)


def absence(pod: str, container_id: str, cgroup_id: int, *, stale: bool) -> str:
    """Return the message for a pod or an ID that was not found."""
    where = "in the last known state, which is stale" if stale else "on this node"
    if pod:
        return f"no pod {pod} {where}"
    what = f"container ID {container_id}" if container_id else f"cgroup ID {cgroup_id}"
    return f"no pod has the {what} {where}. An ended container is remembered for {REMEMBER_SECONDS // 60} minutes"
