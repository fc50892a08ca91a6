"""Holds the node's pods as the API server last reported them."""

from collections.abc import Iterable

from podresources_agent.logs import log
from podresources_agent.model.api_pod import ApiPod, ApiView
from podresources_agent.model.causes import CauseType
from podresources_agent.model.json_fields import find
from podresources_agent.model.labels import LabelFilter
from podresources_agent.sources.apiserver.pods import parse_pod


class PodTable:
    kind, plural = "Pod", "pods"
    paths: tuple[str, ...] = ("/api/v1/pods",)

    def __init__(self, label_filter: LabelFilter) -> None:
        self._label_filter = label_filter
        # The key is the object's own UID, since a static pod's mirrors share its node UID. A malformed pod is None.
        self._pods: dict[str, ApiPod | None] = {}

    def replace(self, pods: Iterable[object]) -> None:
        self._pods = dict(map(self._entry, pods))

    def put(self, pod: object) -> None:
        self._pods.update([self._entry(pod)])

    def remove(self, pod: object) -> None:
        self._pods.pop(find(pod, str, "metadata", "uid"), None)

    def view(self, problem: str | None, cause_type: CauseType) -> ApiView:
        """Anyone can write the annotation of a mirror pod, so a mirror never displaces an ordinary pod."""
        pods = sorted(filter(None, self._pods.values()), key=lambda pod: not pod.is_static)
        return ApiView({pod.uid: pod for pod in pods}, problem, cause_type)

    def _entry(self, pod: object) -> tuple[str, ApiPod | None]:
        uid = find(pod, str, "metadata", "uid")
        try:
            return uid, parse_pod(pod, self._label_filter)
        except ValueError as error:
            if uid not in self._pods or self._pods[uid] is not None:
                namespace, name = (find(pod, str, "metadata", key) for key in ("namespace", "name"))
                log.warning("ignoring what the API server says about pod %s/%s: %s", namespace, name, error)
            return uid, None
