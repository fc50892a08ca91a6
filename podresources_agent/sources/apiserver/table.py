"""Holds the node's pods as the API server last reported them."""

from collections.abc import Iterable
from typing import NamedTuple

from podresources_agent.logs import log
from podresources_agent.model.api_pod import ApiPod, ApiView
from podresources_agent.model.causes import CauseType
from podresources_agent.model.json_fields import find
from podresources_agent.model.labels import LabelFilter
from podresources_agent.sources.apiserver.pods import outline_of, parse_pod


class _Entry(NamedTuple):
    pod: ApiPod
    is_malformed: bool = False


class PodTable:
    kind, plural = "Pod", "pods"
    paths: tuple[str, ...] = ("/api/v1/pods",)

    def __init__(self, label_filter: LabelFilter) -> None:
        self._label_filter = label_filter
        # The key is the object's own UID, since a static pod's mirrors share its node UID.
        self._pods: dict[str, _Entry] = {}

    def replace(self, pods: Iterable[object]) -> None:
        self._pods = dict(map(self._entry, pods))

    def put(self, pod: object) -> None:
        self._pods.update([self._entry(pod)])

    def remove(self, pod: object) -> None:
        self._pods.pop(find(pod, str, "metadata", "uid"), None)

    def view(self, problem: str | None, cause_type: CauseType) -> ApiView:
        """Anyone can write the annotation of a mirror pod, so a mirror never displaces an ordinary pod."""
        entries = sorted(self._pods.values(), key=lambda entry: not entry.pod.is_static)
        pods = {pod.uid: pod for pod, is_malformed in entries if not is_malformed}
        return ApiView(pods, problem, cause_type, tuple(pod for pod, is_malformed in entries if is_malformed))

    def _entry(self, pod: object) -> tuple[str, _Entry]:
        uid = find(pod, str, "metadata", "uid")
        try:
            return uid, _Entry(parse_pod(pod, self._label_filter))
        except ValueError as error:
            outline = outline_of(pod)
            if uid not in self._pods or not self._pods[uid].is_malformed:
                log.warning(
                    "ignoring what the API server says about pod %s/%s: %s", outline.namespace, outline.name, error
                )
            return uid, _Entry(outline, is_malformed=True)
