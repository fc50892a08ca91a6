"""Kubelet's own view of its pods, from its Pods API, for as long as that has a socket.

A node without the socket is a healthy node: it has no view, and no problem is reported.
"""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from grpc import StatusCode

from podresources_agent.logs import Problems, Source, cause_type_of
from podresources_agent.model.api_pod import ApiView
from podresources_agent.model.causes import CauseType
from podresources_agent.model.text import printable
from podresources_agent.settings.schema import Settings
from podresources_agent.sockets import connect_error, explain
from podresources_agent.sources.kubelet.client import KubeletError
from podresources_agent.sync.rejections import Rejections

if TYPE_CHECKING:
    from podresources_agent.sources.kubelet.pod_objects import KubeletPods
    from podresources_agent.sources.kubelet.pods_api import PodsApiWatch

PODS_API = Source(
    "pods-api",
    "pods' labels, owners, resizes and requested classes are stale or unknown, unless pod-metadata is on",
    optional=True,
)

_SOCKET = "pods-api/pods-api.sock"
_RETRY_SECONDS = 0.25


class PodsApiSource:
    def __init__(
        self, settings: Settings, problems: Problems, rejections: Rejections, on_change: Callable[[], None]
    ) -> None:
        self._settings = settings
        self._problems = problems
        self._rejections = rejections
        self._on_change = on_change
        # This is None until the Pods API has answered, and again once kubelet has gone on running without it.
        self.view: ApiView | None = None
        self._socket = Path()
        self._watch: PodsApiWatch | None = None
        self._found = asyncio.Event()
        # This is clear while an attempt to connect has no outcome yet.
        self.has_tried = asyncio.Event()
        self.has_tried.set()
        self._connection = 0
        # A kubelet that has the socket but not the service is not asked again until it restarts.
        self._may_serve = True
        self._absent_since: float | None = None

    def follow(self, root: Path, connection: int | None, *, is_poll: bool) -> None:
        """Every read calls this, with the number of its connection to the pod-resources socket if it has one."""
        if connection is None:
            self._absent_since = None
        elif self._watch:
            if is_poll:
                self._watch.poll()
        elif self._settings.pods_api and (connection != self._connection or self.view or (is_poll and self._may_serve)):
            self._connection, self._socket, self._may_serve = connection, root / _SOCKET, True
            self._look()

    async def run(self) -> None:
        while True:
            await self._found.wait()
            # The import is here so that a node without the socket does not carry the code.
            from podresources_agent.sources.kubelet.pods_api import PodsApiWatch

            labels = self._settings.labels or ()
            self._watch = PodsApiWatch(self._socket, self._settings.kubelet_timeout, labels, self._update)
            self._ended(await self._watch.run())
            self.has_tried.set()
            await asyncio.sleep(_RETRY_SECONDS)
            self._watch = None
            self._found.clear()

    def _look(self) -> None:
        if (error := connect_error(self._socket)) is None:
            self.has_tried.clear()
            self._found.set()
        elif isinstance(error, FileNotFoundError | NotADirectoryError | ConnectionRefusedError):
            # A kubelet that was killed leaves its socket behind, and the next one may have the feature gate off.
            self._absent(f"cannot connect to {self._socket}: {explain(error)}")
        else:
            self._fail(f"cannot connect to {self._socket}: {explain(error)}", cause_type_of(error))

    def _update(self, pods: "KubeletPods", is_event: bool) -> None:
        self._rejections.see(PODS_API.name, pods.rejected(), self.view.pods if self.view else {})
        before, self.view, self._absent_since = self.view, ApiView(pods.unfinished(), None), None
        self._problems.clear(PODS_API)
        self.has_tried.set()
        if is_event or self.view != before:
            self._on_change()

    def _ended(self, error: KubeletError) -> None:
        if error.code is StatusCode.UNIMPLEMENTED:
            self._may_serve = False
            self._absent(f"{self._socket} does not serve v1alpha1.Pods")
        elif error.code is StatusCode.FAILED_PRECONDITION or error.cause_type is CauseType.UNREACHABLE:
            # Both are part of every restart of kubelet, so they are no cause for a warning.
            self._fail(error.describe(), CauseType.NOT_FOUND)
        else:
            self._fail(error.describe(), error.cause_type)

    def _absent(self, cause: str) -> None:
        self._absent_since = self._absent_since or time.monotonic()
        if self.view and time.monotonic() < self._absent_since + self._settings.restart_grace:
            self._fail(cause, CauseType.NOT_FOUND)
            return
        if PODS_API in self._problems.current:
            self._problems.clear(PODS_API)
        self.view = None

    def _fail(self, cause: str, cause_type: CauseType) -> None:
        self._problems.report(PODS_API, cause, cause_type)
        # Each new wording of the problem would be an event, so the view keeps the first.
        if self.view and not self.view.problem:
            self.view = replace(self.view, problem=printable(f"kubelet's Pods API: {cause}"), cause_type=cause_type)
            self._on_change()
