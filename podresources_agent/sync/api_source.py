"""The API server's view of this node's pods."""

import asyncio
from collections.abc import Callable

from podresources_agent.logs import Problems, Source
from podresources_agent.model.api_pod import ApiView
from podresources_agent.model.labels import LabelFilter
from podresources_agent.settings.schema import Settings
from podresources_agent.sync.rejections import Rejections

API_SERVER = Source("api-server", "labels, owners, desired resources, resize states and requested classes are stale")


class ApiSource:
    def __init__(
        self, settings: Settings, problems: Problems, rejections: Rejections, on_change: Callable[[], None]
    ) -> None:
        self._settings = settings
        self._problems = problems
        self._rejections = rejections
        self._on_change = on_change
        self.view = ApiView() if settings.pod_metadata else None
        # This is clear while the first attempt to list the pods has no outcome yet.
        self.has_tried = asyncio.Event()

    async def run(self) -> None:
        if not self._settings.pod_metadata:
            self.has_tried.set()
            return
        # The import is here so that a daemon that never contacts the API server does not carry the code.
        from podresources_agent.kube.watch import Watcher
        from podresources_agent.sources.apiserver.table import PodTable

        table = PodTable(LabelFilter(self._settings.labels or ()))
        await Watcher(self._settings.kubeconfig, self._settings.node, table, self._update).run()

    def _update(self, view: ApiView) -> None:
        if view.problem:
            self._problems.report(API_SERVER, view.problem, view.cause_type)
        else:
            self._problems.clear(API_SERVER)
            self._rejections.see(API_SERVER.name, view.pods.values(), self.view.pods if self.view else {})
        self.view = view
        self.has_tried.set()
        self._on_change()
