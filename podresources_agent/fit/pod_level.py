"""Models what the PodLevelResourceManagers feature gate adds: CPUs and memory that the pod as a whole gets."""

from collections.abc import Sequence
from dataclasses import replace

from podresources_agent.fit.errors import RejectionError
from podresources_agent.fit.needs import Need, Pinning, container_needs
from podresources_agent.fit.spec import PodSpec, Role
from podresources_agent.model.rejections import EMPTY_POOL_ERROR, TOPOLOGY_ERROR

GATE = "PodLevelResourceManagers"


def budget_and_needs(pod: PodSpec, pinning: Pinning) -> tuple[Need, list[Need]]:
    """Applies under pod scope. Containers get CPUs or memory of their own only out of what the pod gets."""
    requests = {name: amount for name, amount in pod.requests.items() if amount and pod.is_guaranteed}
    budget = pinning.need("", Role.APP, requests, {})
    if budget.fractional_memory:
        budget = replace(budget, memory={}, fractional_memory=())
    needs = container_needs(pod, replace(pinning, cpus=bool(budget.cpus), memory=bool(budget.memory)))
    return budget, needs


def check_shared_pool(budget: Need, needs: Sequence[Need], policy: str) -> None:
    """The containers with nothing of their own share the rest of the pod's, so there must be a rest."""
    reason = EMPTY_POOL_ERROR if policy == "best-effort" else TOPOLOGY_ERROR
    for resource, total in {**({"cpu": budget.cpus} if budget.cpus else {}), **budget.memory}.items():
        taken, sharers = 0, []
        for need in needs:
            if resource in need.fractional_memory:
                fault = (
                    f"has {need.container} with {resource} that is not a whole number of bytes, which kubelet "
                    "cannot pin"
                )
                raise RejectionError(reason, fault, resource, is_inherent=True)
            shares = not (need.cpus if resource == "cpu" else need.memory)
            if shares and (need.role is not Role.INIT or taken >= total):
                sharers.append(need.container)
            if need.role is not Role.INIT:
                taken += need.cpus if resource == "cpu" else need.memory.get(resource, 0)
        if sharers and taken >= total:
            fault = f"gives all its {resource} to Guaranteed containers, which leaves none for {', '.join(sharers)}"
            raise RejectionError(reason, fault, resource, is_inherent=True)
