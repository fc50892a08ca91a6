"""Where a container's cgroup disagrees with the assignments, for longer than kubelet takes to apply them."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from podresources_agent.core.details import Drift, Enforced
from podresources_agent.core.model import Container, Pod
from podresources_agent.core.waits import Waits


class Finding(NamedTuple):
    follows_pool: bool = False
    drift: Drift | None = None


_NOTHING = Finding()


class DriftJudge:
    """Judges the containers of one read."""

    def __init__(self, pods: Iterable[Pod], pools: Collection[tuple[int, ...]], waits: Waits, grace: float) -> None:
        """`pools` are the sets of CPUs that pass for the shared pool just now. There are none if it is unknown."""
        self._exclusive = frozenset().union(*(pod.items for pod in pods))
        self._pools = pools
        self._waits = waits
        self._grace = grace
        self._by_cpuset: dict[tuple[int, ...], Finding] = {(): _NOTHING}

    def judge(self, pod: Pod, cgroups: Mapping[str, Enforced]) -> dict[str, Finding]:
        """By container, for those that have a cgroup."""
        findings = {}
        for container in pod.all_containers:
            if (enforced := cgroups.get(container.name)) is None:
                continue
            if container.cpu_ids or pod.cpu_ids:
                finding = self._judge_pinned(pod, container, enforced.cpu_ids)
            else:
                finding = self._by_cpuset.get(enforced.cpu_ids) or self._judge_shared(enforced.cpu_ids)
            if container.memory and self._memory_differs(pod, container, enforced.memory_nodes):
                finding = finding._replace(drift=replace(finding.drift or Drift(), memory_nodes_differ=True))
            findings[container.name] = finding
        return findings

    def _judge_pinned(self, pod: Pod, container: Container, cpus: tuple[int, ...]) -> Finding:
        if not cpus or cpus == container.cpu_ids:
            return _NOTHING
        # One without CPUs of its own shares those of the pod that no container has to itself.
        allowed = container.cpu_ids or set(pod.cpu_ids).difference(*(other.cpu_ids for other in pod.containers))
        extra, missing = set(cpus).difference(allowed), set(container.cpu_ids).difference(cpus)
        if (extra or missing) and self._has_lasted(pod.uid, container.name, container.cpu_ids):
            return Finding(drift=Drift(tuple(sorted(extra)), tuple(sorted(missing))))
        return _NOTHING

    def _judge_shared(self, cpus: tuple[int, ...]) -> Finding:
        # Kubelet updates these cgroups only every ten seconds, so one that lags still follows the pool. The waits
        # belong to the cpuset and not to a container: on a busy node a container can be behind at every read.
        taken = tuple(cpu for cpu in cpus if cpu in self._exclusive)
        is_drift = bool(taken) and self._has_lasted("taken", cpus)
        is_astray = bool(self._pools) and cpus not in self._pools and self._has_lasted("astray", cpus)
        finding = self._by_cpuset[cpus] = Finding(not (is_drift or is_astray), Drift(taken) if is_drift else None)
        return finding

    def _memory_differs(self, pod: Pod, container: Container, nodes: tuple[int, ...]) -> bool:
        pinned = {node for block in container.memory for node in block.numa_nodes}
        return bool(pinned and nodes) and pinned != set(nodes) and self._has_lasted(pod.uid, container.name, "memory")

    def _has_lasted(self, *condition: object) -> bool:
        return self._waits.has_lasted(condition, self._grace)
