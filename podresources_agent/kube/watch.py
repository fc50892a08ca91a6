"""Lists and watches the objects of one node.

A watch lasts five to ten minutes, as those of Kubernetes' own clients do. The server sends a bookmark about once a
minute, but does not promise to, and load balancers cut quiet connections. So a watch that is cut or silent is no
problem yet: a short watch follows, and only its failure is reported.
"""

import asyncio
import random
import time
from collections.abc import Callable, Iterable
from contextlib import aclosing, suppress
from http import HTTPStatus
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from podresources_agent.kube.backoff import Backoff
from podresources_agent.kube.client import TIMEOUT_SECONDS, ApiClient
from podresources_agent.kube.errors import ApiError, BadReplyError, as_api_error
from podresources_agent.kube.failures import MAX_RETRY_AFTER_SECONDS
from podresources_agent.kube.threads import on_thread
from podresources_agent.model.causes import CauseType
from podresources_agent.model.json_fields import find
from podresources_agent.model.text import printable

V = TypeVar("V")
V_co = TypeVar("V_co", covariant=True)

# A watch lasts between WATCH_SECONDS and twice that, unless it is silent for SILENCE_SECONDS.
WATCH_SECONDS, SILENCE_SECONDS = 300, 90.0
# No watch that we ask for is shorter than a second, so one that ends before this was cut off.
_SHORTEST_WATCH_SECONDS = 0.5


class Table(Protocol[V_co]):
    """Holds the parsed objects of one kind. Its methods are called one at a time, usually on a thread."""

    kind: str
    plural: str
    # The server has the objects at one of these paths. The first is preferred.
    paths: tuple[str, ...]

    def replace(self, items: Iterable[object], /) -> None: ...
    def put(self, item: object, /) -> None: ...
    def remove(self, item: object, /) -> None: ...
    def view(self, problem: str | None, cause_type: CauseType) -> V_co: ...


class Watcher(Generic[V]):
    """Calls `on_update` whenever the table's view has changed."""

    def __init__(
        self, kubeconfig: Path | None, node: str, table: Table[V], on_update: Callable[[V], object] = lambda _: None
    ) -> None:
        if not node:
            raise ValueError("the node's name is empty")  # That would select every pod that has no node yet.
        self._selector = {"fieldSelector": f"spec.nodeName={node}"}
        self._client = ApiClient.for_daemon(kubeconfig)
        self._table, self._path = table, table.paths[0]
        self._on_update = on_update
        self._backoff = Backoff()
        # For a list, the version means "no older than this". Unlike a list of the latest state, that is served from the
        # API server's cache in every release, rather than by reading all objects of the cluster from etcd.
        self._version = "0"
        self._must_list = True
        # This counts the consecutive watches that could not resume from our version.
        self._lost_watches = 0
        self._was_cut = False
        self._error: ApiError | None = None
        self._view: V | None = None

    async def run(self) -> None:
        """Watches until it is cancelled."""
        async with self._client:
            while True:
                try:
                    await (self._list() if self._must_list else self._watch())
                except Exception as failure:
                    self._must_list |= not isinstance(failure, ApiError)  # A bug may have damaged the table.
                    self._error = as_api_error(failure, str(self._error))
                    # The failure may be a lack of threads, or a bug that building the view runs into again.
                    with suppress(Exception):
                        self._show(self._current_view())
                    await self._pause(self._error)

    async def try_once(self) -> V:
        """Lists, and watches for a second. Raises ApiError if either fails."""
        async with self._client:
            await self._list()
            await self._follow(1)
        return self._table.view(None, CauseType.OTHER)

    async def _list(self) -> None:
        """Each list looks for the API version anew, because an upgrade of the cluster adds some and removes others."""
        table, query = self._table, self._selector | {"resourceVersion": self._version}
        try:
            found = await self._client.first_found(table.paths, query)
        except ApiError as error:
            # A gateway timeout is the answer to a version from the future, as after etcd was restored from a backup.
            if error.status in (HTTPStatus.GONE, HTTPStatus.GATEWAY_TIMEOUT):
                self._version = ""
            raise
        if not found:
            problem = (
                f"the server does not serve {table.plural} in any API version that the agent knows (404 Not Found)"
            )
            raise ApiError(problem, CauseType.NOT_FOUND)
        self._path, reply = found
        items, version = reply.get("items") or [], find(reply, str, "metadata", "resourceVersion")
        if reply.get("kind") != f"{table.kind}List" or not isinstance(items, list) or not version:
            raise BadReplyError(f"the server's reply is not a list of {table.plural}")
        await on_thread(table.replace, items)
        self._version, self._must_list = version, False
        # If every watch fails, a successful list does not show that the server has recovered.
        if self._lost_watches <= 1:
            self._error = None
        await self._publish()

    async def _watch(self) -> None:
        # The server accepts a watch before it knows whether it can serve it. After a failure, only a short watch
        # that runs to its end shows that we have caught up.
        in_doubt = self._error or self._was_cut or self._lost_watches
        began_at = time.monotonic()
        try:
            await self._follow(1 if in_doubt else random.randrange(WATCH_SECONDS, 2 * WATCH_SECONDS))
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
            await self._pause(error)
            return
        if time.monotonic() - began_at < _SHORTEST_WATCH_SECONDS:
            raise ApiError("the server ended the watch as soon as it began")
        self._lost_watches, self._was_cut, self._error = 0, False, None
        self._backoff.reset()
        await self._publish()

    async def _follow(self, seconds: int) -> None:
        query = {"resourceVersion": self._version, "allowWatchBookmarks": "true", "timeoutSeconds": str(seconds)}
        timeout = min(seconds + TIMEOUT_SECONDS, SILENCE_SECONDS)
        async with aclosing(self._client.watch(self._path, self._selector | query, timeout)) as events:
            async for event in events:
                kind, subject = event.get("type"), event.get("object")
                if kind in ("ADDED", "MODIFIED", "DELETED"):
                    await on_thread(self._table.remove if kind == "DELETED" else self._table.put, subject)
                    await self._publish()
                elif kind == "ERROR":
                    raise _broken_off(subject)
                elif kind != "BOOKMARK":
                    raise BadReplyError("the server sent an event of an unknown type")
                self._version = find(subject, str, "metadata", "resourceVersion") or self._version

    async def _pause(self, error: ApiError) -> None:
        await asyncio.sleep((error.retry_after or 0) + self._backoff.delay())

    async def _publish(self) -> None:
        self._show(await on_thread(self._current_view))

    def _current_view(self) -> V:
        if self._error:
            return self._table.view(printable(str(self._error)), self._error.cause_type)
        return self._table.view(None, CauseType.OTHER)

    def _show(self, view: V) -> None:
        if view != self._view:
            self._on_update(view)
            self._view = view


def _broken_off(status: object) -> ApiError:
    code = find(status, int, "code")
    message = f"the server broke off the watch with error {code or '?'}"
    pause = min(max(0, find(status, int, "details", "retryAfterSeconds")), MAX_RETRY_AFTER_SECONDS)
    # A busy server has not lost our version, and a list would only add to its load.
    if code == HTTPStatus.TOO_MANY_REQUESTS:
        return ApiError(message, status=code, retry_after=pause)
    return BadReplyError(message, retry_after=pause)
