"""Decides what can be asked of the model about one pod, and what the prediction leaves out."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

from podresources_agent.fit.admission import Admissions
from podresources_agent.fit.errors import CannotTellError
from podresources_agent.fit.kubelets import MAX_NODES_OPTION, MOST_NODES_TO_ENUMERATE, possible_kubelets
from podresources_agent.fit.managers import Managers
from podresources_agent.fit.needs import Need, Pinning, container_needs, pod_need
from podresources_agent.fit.pod_level import GATE, budget_and_needs
from podresources_agent.fit.prediction import NOT_EVALUATED, ContainerFit, Decision, NumaRange, Prediction
from podresources_agent.fit.spec import PodSpec, is_extended
from podresources_agent.model.booleans import parse_bool
from podresources_agent.model.capacity import Management
from podresources_agent.model.evidence import Checkpoints
from podresources_agent.model.node_state import NodeState
from podresources_agent.model.policies import TOPOLOGY_POLICIES, TOPOLOGY_SCOPES

# Every DeviceClass can be requested as an extended resource with this prefix.
_DEVICE_CLASS = "deviceclass.resource.kubernetes.io/"
_DEFAULT_MAX_NODES = 8
_UNDER_EVERY_POLICY = "The Topology Manager's policy is unknown, but the verdict is the same under every policy."
_LATE_DEVICES = "Kubelet 1.36 hands out its devices only when its containers are created. Another pod may be first."


class Inquiry:
    """Run `steps` to its end, and then read `prediction`. `policy` and `scope` stand in for the node's own."""

    prediction: Prediction

    def __init__(
        self, pod: PodSpec, node: NodeState, stale: bool, checkpoints: Checkpoints, policy: str = "", scope: str = ""
    ) -> None:
        self._pod = pod
        self._node = node
        self._is_stale = stale or node.allocatable_is_stale
        self._checkpoints = checkpoints
        self._notes: list[str] = []
        self.policy = policy or node.policies.topology_manager_policy or ""
        self.scope = scope or node.policies.topology_manager_scope or ""

    def steps(self) -> Iterator[None]:
        """None is longer than it takes to align one container."""
        yield from self._simulate()
        is_untold = self.prediction.decision is Decision.CANNOT_TELL
        if is_untold and not self.policy and self._node.policies.seems_default:
            yield from self._try_every_policy()

    def _try_every_policy(self) -> Iterator[None]:
        """Most nodes run the default, and have nothing that proves it. What holds under every policy needs no proof."""
        scopes = [self.scope] if self.scope else TOPOLOGY_SCOPES
        agreed: Prediction | None = None
        for policy, scope in [("none", scopes[0]), *product(TOPOLOGY_POLICIES[1:], scopes)]:
            other = Inquiry(self._pod, self._node, self._is_stale, self._checkpoints, policy, scope)
            yield from other.steps()
            if not (agreed := (agreed or other.prediction).agreement(other.prediction)):
                return
        assert agreed
        is_told = agreed.decision is not Decision.CANNOT_TELL
        self.prediction = replace(agreed, notes=(_UNDER_EVERY_POLICY, *agreed.notes)) if is_told else agreed

    def _simulate(self) -> Iterator[None]:
        try:
            budget, needs = self._needs()
            everything = [*needs, budget] if budget else needs
            containers = tuple(ContainerFit(need.container, NumaRange(), ()) for need in needs)
            prediction = Prediction(Decision.ADMITTED, containers=containers)
            if not all(need.is_empty for need in everything):
                admissions = Admissions(needs, self.scope, budget)
                for kubelet in possible_kubelets(self._node, self._checkpoints, everything, self._known_policy()):
                    self._note_unseen_devices(needs, kubelet.managers)
                    self._note_many_nodes(kubelet.managers)
                    yield from admissions.explore(kubelet)
                prediction = admissions.prediction()
            if budget and prediction.decision is Decision.ADMITTED and any(any(n.devices.values()) for n in needs):
                self._notes.append(_LATE_DEVICES)
            self._consider_other_devices(needs, prediction)
        except CannotTellError as error:
            prediction = Prediction(Decision.CANNOT_TELL, str(error))
        self.prediction = replace(prediction, notes=(*prediction.notes, *dict.fromkeys(self._notes), NOT_EVALUATED))

    def _needs(self) -> tuple[Need | None, list[Need]]:
        """Returns what the pod as a whole gets, if anything, and what each container does."""
        node, pod = self._node, self._pod
        if self._is_stale or node.allocatable is None or node.availability is None:
            raise CannotTellError("kubelet is down or restarting, or does not say what is allocatable")
        if node.policies.is_stale:
            raise CannotTellError("kubelet's /configz has not yet said which policies it started with")
        pinning = Pinning(
            node.availability.cpu_management is not Management.NOT_MANAGED,
            node.availability.memory_management is not Management.NOT_MANAGED,
            self._checkpoints.device_resources | {each.resource_name for each in node.availability.total.devices},
        )
        pins = pinning.cpus or pinning.memory
        requested = {*pod.requests, *(name for container in pod.containers for name in container.requests)}
        if pins and not pod.is_guaranteed and requested & {"cpu", "memory"}:
            self._notes.append("The pod is not Guaranteed, so its CPUs and memory are not pinned.")
        if not pod.has_pod_level_resources:
            return None, container_needs(pod, pinning)
        if self._gate(GATE) or (self._gate(GATE) is None and self._gate("AllAlpha")):
            if self._known_policy() != "none" and self.scope == "pod":
                return budget_and_needs(pod, pinning)
            return None, container_needs(pod, pinning)
        if self._gate("PodLevelResources") is False:
            raise CannotTellError("it has pod-level resources, and kubelet's feature gate PodLevelResources is off")
        if pins and pod.is_guaranteed:
            if node.policies.feature_gates is None:
                why = node.policies.findings()["feature_gates"].detail
                unknown = f"it has pod-level resources, and it is unknown whether {GATE} is on"
                raise CannotTellError(f"{unknown}: {why}" if why else unknown)
            self._notes.append(f"Without {GATE}, nothing is pinned for a pod with pod-level resources.")
        if pins and all(container.is_guaranteed for container in pod.containers):
            self._notes.append("This assumes Kubernetes 1.34 or later. Older versions ignore pod-level resources.")
        return None, container_needs(pod, replace(pinning, cpus=False, memory=False))

    def _gate(self, name: str) -> bool | None:
        """Returns None unless kubelet's configuration is known to set this feature gate."""
        return parse_bool(dict(self._node.policies.feature_gates or ()).get(name, ""))

    def _known_policy(self) -> str:
        if not self.policy:
            raise CannotTellError("the Topology Manager's policy is unknown: say which to assume")
        if not self.scope and self.policy != "none":
            raise CannotTellError("the Topology Manager's scope is unknown: say which to assume")
        return self.policy

    def _note_unseen_devices(self, needs: Sequence[Need], managers: Managers) -> None:
        """Kubelet counts unhealthy devices when it works out the fewest nodes, and tells nobody of them."""
        for manager in managers.devices:
            if not manager.any_healthy:
                # Kubelet remembers a plugin for five minutes, but skips it for a pod that got DRA devices instead.
                self._notes.append(f"This assumes that DRA has not just taken over {manager.resource} from its plugin.")
            if self.policy not in ("best-effort", "restricted"):
                continue
            most = max(
                need.devices.get(manager.resource, 0) for need in ([pod_need(needs)] if self.scope == "pod" else needs)
            )
            if manager.hinted and manager.width(most) > 1 and most <= sum(lot.size for lot in manager.free):
                self._notes.append(
                    f"This assumes that no {manager.resource} has been unhealthy ever since the agent started."
                )

    def _note_many_nodes(self, managers: Managers) -> None:
        count, aligns = len(self._node.topology.numa_nodes), self.policy != "none"
        if aligns and count > _DEFAULT_MAX_NODES and self._node.policies.topology_manager_policy == "none":
            self._notes.append(f"Kubelet starts under this policy only if {MAX_NODES_OPTION} is {count} or more.")
        if count <= MOST_NODES_TO_ENUMERATE:
            return
        slow = f"through every set of the {count} NUMA nodes, which may never end"
        if aligns and any(manager.hinted for manager in managers.devices):
            self._notes.append(f"This assumes a late 1.35 or newer. For a device, an older kubelet goes {slow}.")
        if managers.memory:
            self._notes.append(f"To pin its memory, kubelet 1.36 or older goes {slow}.")

    def _consider_other_devices(self, needs: Sequence[Need], prediction: Prediction) -> None:
        """Devices that no plugin serves take no part in admission, so a rejection stands whatever becomes of them."""
        unserved = [
            name
            for container, need in zip(self._pod.containers, needs, strict=True)
            for name, count in container.limits.items()
            if count and is_extended(name) and name not in need.devices
        ]
        by_class = [name for name in unserved if name.startswith(_DEVICE_CLASS)]
        if requests := [*(f"claim {name}" for name in self._pod.claims), *dict.fromkeys(by_class)]:
            self._notes.append(
                f"The scheduler picks the DRA devices for {', '.join(requests)}. Whether it finds any is not "
                "evaluated, and kubelet does not align them."
            )
        if prediction.decision is Decision.ADMITTED and (unknown := [n for n in unserved if n not in by_class]):
            raise CannotTellError(
                f"kubelet lists no device of {unknown[0]}: the node has none, or DRA serves it and the scheduler "
                "picks the devices. All else would be admitted"
            )
