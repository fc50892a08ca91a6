"""Which policies kubelet runs with. What it is seen to do can show that the files that we read are not its own."""

import math
from collections.abc import Mapping

from podresources_agent.model.capacity import Allocatable
from podresources_agent.model.evidence import Checkpoints
from podresources_agent.model.policies import Basis, Finding, Policies, unknown
from podresources_agent.model.topology import Topology

_MANAGERS = {"cpu_manager_policy": "CPU", "memory_manager_policy": "memory"}
_WRITTEN = (Basis.FILE, Basis.FLAG)


def policies_in_force(
    overrides: Policies,
    configured: Policies,
    checkpoints: Checkpoints,
    allocatable: Allocatable | None,
    topology: Topology,
) -> Policies:
    """What we were told, else what kubelet says, else what it is seen to do, else what its configuration says."""
    allocatable = allocatable or Allocatable()
    policies = {
        "cpu_manager_policy": "static" if allocatable.cpu_ids else checkpoints.cpu_policy,
        "memory_manager_policy": "Static" if allocatable.memory else checkpoints.memory_policy,
    }
    seen = {name: policy for name, policy in policies.items() if policy}
    found = _believable(configured.findings(), seen)
    for name, policy in seen.items():
        if found[name].basis is not Basis.CONFIGZ or configured.is_stale:
            found[name] = Finding(policy, Basis.OBSERVED)
    listed = found["reserved_cpu_ids"]
    reserved = _reserved_cpus(listed.value, checkpoints, allocatable, topology)
    if reserved != listed.value:
        found["reserved_cpu_ids"] = (
            Finding(reserved, Basis.OBSERVED) if reserved else unknown("the configured CPUs are allocatable")
        )
        # Without a list, the static policy keeps back the reserved amount, rounded up to whole CPUs.
        millis = found["reserved_cpu_millis"].value
        if millis is not None and (listed.value or math.ceil(millis / 1000) != len(reserved or ())):
            found["reserved_cpu_millis"] = unknown("kubelet reserves other CPUs than the configured ones")
    if (most := found["max_pods"]).value is not None:
        found["max_pods"] = _within_pods_per_core(most, found["pods_per_core"], topology)
    if overrides.reserved_cpu_ids:
        found["reserved_cpu_millis"] = Finding(1000 * len(overrides.reserved_cpu_ids), Basis.AGENT_SETTING)
    for name, told in overrides.findings().items():
        if told.value is not None:
            found[name] = Finding(told.value, Basis.AGENT_SETTING)
    return Policies.of(found, is_stale=configured.is_stale)


def _within_pods_per_core(most: Finding, per_core: Finding, topology: Topology) -> Finding:
    """What kubelet calls a core here is a logical CPU."""
    if not per_core.value:
        return most
    if not topology.online_cpu_ids:
        return unknown("podsPerCore is set, and the number of CPUs is unknown")
    return most._replace(value=min(most.value, per_core.value * len(topology.online_cpu_ids)))


def _believable(found: dict[str, Finding], seen: Mapping[str, str]) -> dict[str, Finding]:
    wrong = [name for name, policy in seen.items() if found[name].value not in (None, policy)]
    if not wrong:
        return found
    why = (
        f"kubelet's {_MANAGERS[wrong[0]]} manager policy is {seen[wrong[0]]}, not {found[wrong[0]].value}, "
        "so kubelet has flags or files other than those that can be read"
    )
    # If all that the files state is borne out, they are in use, and something else adds to them.
    stated = [name for name in seen if found[name].basis in _WRITTEN]
    is_in_use = stated and set(stated).isdisjoint(wrong)

    def is_doubtful(finding: Finding) -> bool:
        is_like_default = finding.value in ("none", "container", ())
        return finding.basis is Basis.DEFAULT or (finding.basis in _WRITTEN and (is_like_default or not is_in_use))

    return {name: unknown(why) if is_doubtful(finding) else finding for name, finding in found.items()}


def _reserved_cpus(
    configured: tuple[int, ...] | None, checkpoints: Checkpoints, allocatable: Allocatable, topology: Topology
) -> tuple[int, ...] | None:
    if not allocatable.cpu_ids or (configured and set(configured).isdisjoint(allocatable.cpu_ids)):
        return configured
    # The pool comes first, since a CPU that came online after kubelet started is not allocatable either.
    for cpus in (checkpoints.shared_cpu_ids, topology.online_cpu_ids):
        if reserved := set(cpus or ()).difference(allocatable.cpu_ids):
            return tuple(sorted(reserved))
    return None
