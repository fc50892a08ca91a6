"""Where a container's cgroup disagrees with the assignments, for longer than kubelet takes to apply them."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from podresources_agent.core.details import Drift, Enforced
from podresources_agent.core.model import Container, Pod
from podresources_agent.core.waits import Waits


class DriftJudge:
    """Judges the containers of one read."""

    def __init__(self, pods: Iterable[Pod], pools: Collection[tuple[int, ...]], waits: Waits, grace: float) -> None:
        """`pools` are the sets of CPUs that pass for the shared pool just now. There are none if it is unknown."""
        self._exclusive = {item for pod in pods for item in pod.items if isinstance(item, int)}
        self._pools = pools
        self._waits = waits
        self._grace = grace

    def judge(self, pod: Pod, container: Container, enforced: Enforced) -> tuple[Enforced, Drift | None]:
        """What to publish of a cgroup, and its drift."""
        who = (pod.uid, container.name)
        extra: set[int] = set()
        missing: set[int] = set()
        if container.cpu_ids or pod.cpu_ids:
            if enforced.cpu_ids:
                extra = set(enforced.cpu_ids).difference(container.cpu_ids or _pod_pool(pod))
                missing = set(container.cpu_ids).difference(enforced.cpu_ids)
            if (extra or missing) and not self._has_lasted(who, "cpus", container.cpu_ids):
                extra = missing = set()
        elif enforced.cpu_ids:
            enforced, extra = self._judge_shared(who, enforced)
        pinned = {node for block in container.memory for node in block.numa_nodes}
        differs = bool(pinned and enforced.memory_nodes) and pinned != set(enforced.memory_nodes)
        differs = differs and self._has_lasted(who, "memory")
        if not (extra or missing or differs):
            return enforced, None
        return enforced, Drift(tuple(sorted(extra)), tuple(sorted(missing)), differs)

    def _judge_shared(self, who: tuple[str, str], enforced: Enforced) -> tuple[Enforced, set[int]]:
        # Kubelet updates these cgroups only every ten seconds, so one that lags still follows the pool. Each
        # update starts the waits over: on a busy node a container can be behind at every read.
        cpus = enforced.cpu_ids
        taken = self._exclusive.intersection(cpus)
        is_drift = bool(taken) and self._has_lasted(who, "taken", cpus)
        is_astray = bool(self._pools) and cpus not in self._pools and self._has_lasted(who, "astray", cpus)
        if is_drift or is_astray:
            return enforced, taken if is_drift else set()
        return replace(enforced, cpu_ids=(), shared_pool=True), set()

    def _has_lasted(self, *condition: object) -> bool:
        return self._waits.has_lasted(condition, self._grace)


def _pod_pool(pod: Pod) -> set[int]:
    """The pod's CPUs that none of its containers has to itself."""
    return set(pod.cpu_ids).difference(*(container.cpu_ids for container in pod.containers))
