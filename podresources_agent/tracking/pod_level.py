"""Pod-level CPUs and memory, which kubelet 1.36 has only in its checkpoints.

It lists no such thing for the pod. Instead, it lists the pod's shared pool for each container in that pool, as if it
were that container's alone. This turns such a pod into what kubelet 1.37 would list.
"""

from dataclasses import replace

from podresources_agent.model.evidence import Checkpoints
from podresources_agent.model.pods import Assignment, ListedPod, TrackedPod
from podresources_agent.model.resources import Resources


def with_pod_level(pod: ListedPod, uid: str, checkpoints: Checkpoints, published: TrackedPod | None) -> ListedPod:
    whole = checkpoints.allocations.get(uid)
    if pod.cpu_ids or pod.memory or not whole or not (whole.cpu_ids or whole.memory):
        return pod
    requested = (checkpoints.allocated or {}).get(uid, {})
    before = {each.name: each for each in published.containers} if published and published.uid == uid else {}

    def own_part(container: Assignment) -> Assignment:
        if container.name in requested:
            has_cpus, has_memory = _gets_its_own(requested[container.name])
        else:
            # An unreadable checkpoint changes nothing that is known already.
            known = before.get(container.name, container)
            has_cpus, has_memory = bool(known.cpu_ids), bool(known.memory)
        cpu_ids = container.cpu_ids if has_cpus or not whole.cpu_ids else ()
        return replace(container, cpu_ids=cpu_ids, memory=container.memory if has_memory or not whole.memory else ())

    return replace(pod, containers=tuple(map(own_part, pod.containers)), cpu_ids=whole.cpu_ids, memory=whole.memory)


def _gets_its_own(asked: Resources) -> tuple[bool, bool]:
    """Whether kubelet sets CPUs, and memory, aside for a container that asks for this."""
    millis, size = asked.cpu_request_millis, asked.memory_request_bytes
    if not millis or not size or (millis, size) != (asked.cpu_limit_millis, asked.memory_limit_bytes):
        return False, False
    return millis % 1000 == 0, True
