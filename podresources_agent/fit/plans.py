"""Decides what kubelet's managers would be asked for on behalf of one pod."""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

from podresources_agent.fit.errors import CannotTellError
from podresources_agent.fit.needs import Need, Pinning, container_needs
from podresources_agent.fit.pod_level import GATE, budget_and_needs
from podresources_agent.fit.spec import PodSpec
from podresources_agent.model.booleans import parse_bool
from podresources_agent.model.capacity import Management
from podresources_agent.model.evidence import Checkpoints
from podresources_agent.model.node_state import NodeState
from podresources_agent.model.policies import TOPOLOGY_POLICIES, TOPOLOGY_SCOPES


class Regime(NamedTuple):
    """The Topology Manager's policy and scope. The policy none ignores the scope."""

    policy: str
    scope: str

    @property
    def is_by_pod(self) -> bool:
        return self.policy != "none" and self.scope == "pod"

    @property
    def is_strict(self) -> bool:
        return self.policy in ("restricted", "single-numa-node")


class Host(NamedTuple):
    """The node that a pod is judged on. `policy` and `scope` stand in for the node's own."""

    node: NodeState
    stale: bool
    checkpoints: Checkpoints
    policy: str = ""
    scope: str = ""

    @property
    def known_regime(self) -> Regime:
        """What is unknown is empty."""
        policies = self.node.policies
        return Regime(
            self.policy or policies.topology_manager_policy or "", self.scope or policies.topology_manager_scope or ""
        )

    @property
    def unknown_setting(self) -> str:
        return "scope" if self.known_regime.policy else "policy"

    @property
    def regimes(self) -> list[Regime]:
        """Every one that the node may run."""
        policy, scope = self.known_regime
        pairs = product([policy] if policy else TOPOLOGY_POLICIES, [scope] if scope else TOPOLOGY_SCOPES)
        return list(dict.fromkeys(Regime(one, scope if one == "none" else other) for one, other in pairs))


class Plan(NamedTuple):
    needs: list[Need]
    # If there is a budget, the pod as a whole gets that, and its containers get parts of it.
    budget: Need | None
    notes: list[str]

    @property
    def everything(self) -> list[Need]:
        return [*self.needs, self.budget] if self.budget else self.needs

    @property
    def is_empty(self) -> bool:
        return all(need.is_empty for need in self.everything)


def plan_of(pod: PodSpec, host: Host, regime: Regime) -> Plan:
    node, notes = host.node, []
    if host.stale or node.allocatable_is_stale or node.allocatable is None or node.availability is None:
        raise CannotTellError("kubelet is down or restarting, or does not say what is allocatable")
    if node.policies.is_stale:
        raise CannotTellError("kubelet has restarted, and the agent has not yet read its policies from /configz")
    pinning = Pinning(
        node.availability.cpu_management is not Management.NOT_MANAGED,
        node.availability.memory_management is not Management.NOT_MANAGED,
        host.checkpoints.device_resources | {each.resource_name for each in node.availability.total.devices},
    )
    pins = pinning.cpus or pinning.memory
    requested = {*pod.requests, *(name for container in pod.containers for name in container.requests)}
    if pins and not pod.is_guaranteed and requested & {"cpu", "memory"}:
        notes.append("The pod is not Guaranteed, so its CPUs and memory are not pinned.")
    if not pod.has_pod_level_resources:
        return Plan(container_needs(pod, pinning), None, notes)

    gates = {name: parse_bool(value) for name, value in node.policies.feature_gates or ()}
    if gates.get(GATE) or (gates.get(GATE) is None and gates.get("AllAlpha")):
        budget, needs = budget_and_needs(pod, pinning) if regime.is_by_pod else (None, container_needs(pod, pinning))
        return Plan(needs, budget, notes)
    if gates.get("PodLevelResources") is False:
        raise CannotTellError("the pod has pod-level resources, and kubelet's feature gate PodLevelResources is off")
    if pins and pod.is_guaranteed:
        if node.policies.feature_gates is None:
            why = node.policies.findings()["feature_gates"].detail
            unknown = f"the pod has pod-level resources, and it is unknown whether {GATE} is on"
            raise CannotTellError(f"{unknown}: {why}" if why else unknown)
        notes.append(f"Without {GATE}, nothing is pinned for a pod with pod-level resources.")
    if pins and all(container.is_guaranteed for container in pod.containers):
        notes.append("This assumes Kubernetes 1.34 or later. Older versions ignore pod-level resources.")
    return Plan(container_needs(pod, replace(pinning, cpus=False, memory=False)), None, notes)
