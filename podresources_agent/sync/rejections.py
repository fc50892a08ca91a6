"""Logs, counts and hands on each rejection once, however often and by whichever source it is reported."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from podresources_agent.logs import log
from podresources_agent.model.api_pod import ApiPod
from podresources_agent.model.rejections import ALLOCATION_REASONS

# A rejection is remembered for as long as a source reports it. So are this many more, since one source can lag.
_RECENT = 1000
_OTHER = "Other"

# A static pod keeps its UID, and so can be rejected again.
_Key = tuple[str, float | None]


class Rejections:
    def __init__(self, on_rejection: Callable[[ApiPod], None]) -> None:
        self._on_rejection = on_rejection
        # Kubelet's other reasons can name any resource, so they are counted together.
        self.counts = Counter(dict.fromkeys((*ALLOCATION_REASONS, _OTHER), 0))
        self._started = int(time.time())
        self._reported: dict[str, set[_Key]] = {}
        self._recent: dict[_Key, None] = {}

    def see(self, source: str, pods: Iterable[ApiPod], before: Mapping[str, ApiPod]) -> None:
        """`pods` include all the rejected ones that the source has now, and `before` is its previous view."""
        rejected = {(pod.uid, pod.rejection.time): pod for pod in pods if pod.rejection}
        for key, pod in rejected.items():
            if key in self._recent or any(key in keys for keys in self._reported.values()):
                continue
            self._recent[key] = None
            if len(self._recent) > _RECENT:
                del self._recent[next(iter(self._recent))]
            # An earlier run of the agent may have counted it.
            self._announce(pod, is_old=source not in self._reported and (key[1] or 0) < self._started)
            self._on_rejection(_with_past(pod, before.get(pod.uid)))
        self._reported[source] = set(rejected)

    def _announce(self, pod: ApiPod, *, is_old: bool) -> None:
        assert pod.rejection
        reason, message, *_ = pod.rejection
        when = " before the agent started" if is_old else ""
        log.info(
            "kubelet rejected %s/%s (uid %s) with %s%s: %s", pod.namespace, pod.name, pod.uid, reason, when, message
        )
        if not is_old:
            self.counts[reason if reason in ALLOCATION_REASONS else _OTHER] += 1


def _with_past(pod: ApiPod, earlier: ApiPod | None) -> ApiPod:
    """A status need not keep a container's ID, but the agent may have seen the pod admitted."""
    if pod.rejection and earlier and earlier.acknowledged and not earlier.finished:
        return replace(pod, rejection=pod.rejection._replace(has_run=True))
    return pod
