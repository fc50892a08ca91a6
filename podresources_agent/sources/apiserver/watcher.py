"""Lists and watches this node's objects on a separate thread, so that a slow API server delays nothing else."""

import asyncio
import random
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import closing
from http import HTTPStatus
from pathlib import Path
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from podresources_agent.logs import log
from podresources_agent.model.api_pod import ApiView
from podresources_agent.model.causes import CauseType
from podresources_agent.model.dra import Inventory
from podresources_agent.model.json_fields import find
from podresources_agent.model.labels import LabelFilter
from podresources_agent.sources.apiserver.attributes import AttributeMap
from podresources_agent.sources.apiserver.connection import Connection
from podresources_agent.sources.apiserver.errors import ApiError, BadReplyError
from podresources_agent.sources.apiserver.slices import SliceTable
from podresources_agent.sources.apiserver.table import PodTable

V = TypeVar("V", ApiView, Inventory)

# No watch that we ask for is shorter than a second, so one that ends before this was cut off.
_SHORTEST_WATCH_SECONDS = 0.5


class Resource(NamedTuple):
    kind: str
    plural: str
    # The server has the resource at one of these paths. The first is preferred.
    paths: tuple[str, ...]


class Table(Protocol):
    def replace(self, items: Iterable[object], /) -> None: ...
    def put(self, item: object, /) -> None: ...
    def remove(self, item: object, /) -> None: ...


class Watcher(ABC, Generic[V]):
    """Calls `on_update`, on its own thread, whenever `view` has changed.

    A watch lasts between `watch_seconds` and twice that, as those of Kubernetes' own clients do. The server sends a
    bookmark about once a minute, but does not promise to, and load balancers cut quiet connections. So a watch that is
    cut, or silent for `silence_seconds`, is no problem yet: a short watch follows, and only its failure is one.

    Delays between retries double from `min_backoff` to `max_backoff` seconds, less a random part of up to half. They
    come on top of any that the server asks for.
    """

    def __init__(
        self,
        node_name: str,
        kubeconfig: Path | None,
        resource: Resource,
        table: Table,
        view: V,
        on_update: Callable[[V], object],
        *,
        watch_seconds: int = 300,
        silence_seconds: float = 90.0,
        timeout: float = 10.0,
        min_backoff: float = 0.5,
        max_backoff: float = 15.0,
    ) -> None:
        if not node_name:
            raise ValueError("the node's name is empty")  # That would select every pod that has no node yet.
        self._selector = {"fieldSelector": f"spec.nodeName={node_name}"}
        self._connection = Connection(kubeconfig)
        self._resource, self._path = resource, resource.paths[0]
        self._table = table
        self._on_update: Callable[[V], object] = on_update
        self._watch_seconds = watch_seconds
        self._silence_seconds = silence_seconds
        self._timeout = timeout
        self._min_backoff = self._backoff = min_backoff
        self._max_backoff = max_backoff
        # For a list, the version means "no older than this". Unlike a list of the latest state, that is served from the
        # API server's cache in every release, rather than by reading all objects of the cluster from etcd.
        self._version = "0"
        self._must_list = True
        # This counts the consecutive watches that could not resume from our version.
        self._lost_watches = 0
        self._was_cut = False
        self._stopping = threading.Event()
        self.view: V = view

    @abstractmethod
    def _view(self, problem: str | None, cause_type: CauseType) -> V: ...

    def start(self) -> None:
        threading.Thread(target=self._run, name="apiserver", daemon=True).start()

    def stop(self) -> None:
        """Returns at once. The thread ends with its next read, and begins no more calls to `on_update`."""
        self._stopping.set()

    async def run(self) -> None:
        """Watches until it is cancelled."""
        self.start()
        try:
            await asyncio.get_running_loop().create_future()
        finally:
            self.stop()

    def try_once(self) -> V:
        """Lists, and watches for a second, on the caller's thread. Raises ApiError if either fails."""
        with closing(self._connection):
            self._list()
            self._follow(1)
        return self.view

    def _run(self) -> None:
        with closing(self._connection):
            while not self._stopping.is_set():
                try:
                    if self._must_list:
                        self._list()
                    else:
                        self._watch()
                except ApiError as error:
                    self._back_off(str(error), error.cause_type, error.retry_after)
                except Exception as error:  # Ending here would leave an old view that passes for fresh.
                    problem = f"internal error: {type(error).__name__}"
                    if problem != self.view.problem:
                        log.exception("watching the API server failed")
                    self._must_list = True
                    self._back_off(problem, CauseType.OTHER)

    def _list(self) -> None:
        query = self._selector | {"resourceVersion": self._version}
        try:
            reply = self._get_list(query)
        except ApiError as error:
            # A gateway timeout is the answer to a version from the future, as after etcd was restored from a backup.
            if error.status in (HTTPStatus.GONE, HTTPStatus.GATEWAY_TIMEOUT):
                self._version = ""
            raise
        items, version = reply.get("items") or [], find(reply, str, "metadata", "resourceVersion")
        if reply.get("kind") != f"{self._resource.kind}List" or not isinstance(items, list) or not version:
            raise BadReplyError(f"the server's reply is not a list of {self._resource.plural}")
        self._table.replace(items)
        self._version, self._must_list = version, False
        # If every watch fails, a successful list does not show that the server has recovered.
        self._publish(self.view.problem if self._lost_watches > 1 else None, self.view.cause_type)

    def _get_list(self, query: dict[str, str]) -> dict[str, object]:
        """Each list looks for the API version anew, because an upgrade of the cluster adds some and removes others."""
        for path in self._resource.paths:
            self._path = path
            try:
                return self._connection.request("GET", path, query, timeout=self._timeout)
            except ApiError as error:
                if error.status != HTTPStatus.NOT_FOUND or len(self._resource.paths) == 1:
                    raise
        problem = f"the server has {self._resource.plural} in no API version that the agent knows (404 Not Found)"
        raise ApiError(problem, HTTPStatus.NOT_FOUND, CauseType.NOT_FOUND)

    def _watch(self) -> None:
        # The server accepts a watch before it knows whether it can serve it. After a failure, only a short watch
        # that runs to its end shows that we have caught up.
        in_doubt = self.view.problem or self._was_cut or self._lost_watches
        seconds = 1 if in_doubt else random.randrange(self._watch_seconds, 2 * self._watch_seconds)
        began_at = time.monotonic()
        try:
            self._follow(seconds)
        except ApiError as error:
            if error.status in (HTTPStatus.GONE, HTTPStatus.NOT_FOUND) or isinstance(error, BadReplyError):
                self._must_list = True
                self._lost_watches += 1
                # One expired watch is routine, because the server keeps only minutes of history.
                is_routine = self._lost_watches == 1
            else:
                self._was_cut = True
                has_run = time.monotonic() - began_at >= _SHORTEST_WATCH_SECONDS
                is_routine = has_run and not in_doubt and error.status is None
            if not is_routine:
                raise
            self._wait(error.retry_after)
            return
        if time.monotonic() - began_at < _SHORTEST_WATCH_SECONDS:
            raise ApiError("the server ended the watch at once")
        self._lost_watches, self._was_cut, self._backoff = 0, False, self._min_backoff
        self._publish(None)

    def _follow(self, seconds: int) -> None:
        query = {"resourceVersion": self._version, "allowWatchBookmarks": "true", "timeoutSeconds": str(seconds)}
        timeout = min(seconds + self._timeout, self._silence_seconds)
        with closing(self._connection.watch(self._path, self._selector | query, timeout)) as events:
            for event in events:
                if self._stopping.is_set():
                    return
                self._apply(event.get("type"), event.get("object"))

    def _apply(self, kind: object, subject: object) -> None:
        if kind in ("ADDED", "MODIFIED"):
            self._table.put(subject)
        elif kind == "DELETED":
            self._table.remove(subject)
        elif kind == "ERROR":
            raise _broken_off(subject)
        elif kind != "BOOKMARK":
            raise BadReplyError("the server sent an event of an unknown type")
        self._version = find(subject, str, "metadata", "resourceVersion") or self._version
        self._publish(self.view.problem, self.view.cause_type)

    def _back_off(self, problem: str, cause_type: CauseType, retry_after: float = 0.0) -> None:
        self._publish(problem, cause_type)
        self._wait(retry_after)
        self._backoff = min(self._backoff * 2, self._max_backoff)

    def _wait(self, retry_after: float) -> None:
        self._stopping.wait(retry_after + self._backoff * random.uniform(0.5, 1))

    def _publish(self, problem: str | None, cause_type: CauseType = CauseType.OTHER) -> None:
        view = self._view(problem, cause_type if problem else CauseType.OTHER)
        if view == self.view or self._stopping.is_set():
            return
        self.view = view
        try:
            self._on_update(view)
        except Exception:
            if not self._stopping.is_set():  # At shutdown, the receiver may be gone first.
                log.exception("handing over the API server's %s failed", self._resource.plural)


class PodWatcher(Watcher[ApiView]):
    def __init__(
        self,
        node_name: str,
        kubeconfig: Path | None,
        label_allow_list: Iterable[str],
        on_update: Callable[[ApiView], object],
        **timing: Any,
    ) -> None:
        self._pods = PodTable(LabelFilter(label_allow_list))
        resource = Resource("Pod", "pods", ("/api/v1/pods",))
        super().__init__(node_name, kubeconfig, resource, self._pods, ApiView(), on_update, **timing)

    def _view(self, problem: str | None, cause_type: CauseType) -> ApiView:
        return ApiView(self._pods.by_node_uid(), problem, cause_type)


class SliceWatcher(Watcher[Inventory]):
    def __init__(
        self,
        node_name: str,
        kubeconfig: Path | None,
        attributes: Iterable[tuple[str, str]],
        on_update: Callable[[Inventory], object],
    ) -> None:
        self._slices = SliceTable(AttributeMap(attributes))
        paths = tuple(f"/apis/resource.k8s.io/{version}/resourceslices" for version in ("v1", "v1beta2", "v1beta1"))
        resource = Resource("ResourceSlice", "ResourceSlices", paths)
        super().__init__(node_name, kubeconfig, resource, self._slices, Inventory(), on_update)

    def _view(self, problem: str | None, cause_type: CauseType) -> Inventory:
        return Inventory(self._slices.pools(), problem, cause_type)


def _broken_off(status: object) -> ApiError:
    code = find(status, int, "code")
    message = f"the server broke off the watch with error {code or '?'}"
    # A busy server has not lost our version, and a list would only add to its load.
    error = ApiError(message, code) if code == HTTPStatus.TOO_MANY_REQUESTS else BadReplyError(message)
    return error.with_retry_after(max(0, find(status, int, "details", "retryAfterSeconds")))
