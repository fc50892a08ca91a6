"""Simulates a pod's admission along every path that kubelet could take, and reports what the paths have in common."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce

from podresources_agent.fit.errors import CannotTellError, RejectionError
from podresources_agent.fit.explain import misalignment
from podresources_agent.fit.hints import Affinity, TopologyManager
from podresources_agent.fit.kubelets import Kubelet
from podresources_agent.fit.managers import Managers
from podresources_agent.fit.needs import Need, pod_need
from podresources_agent.fit.plans import Plan
from podresources_agent.fit.pod_level import check_shared_pool
from podresources_agent.fit.prediction import ContainerFit, Decision, NumaRange, Prediction, ResourceFit
from podresources_agent.fit.spec import Role
from podresources_agent.fit.work import Allowance
from podresources_agent.model.cpulist import format_cpu_list
from podresources_agent.model.rejections import TOPOLOGY_ERROR


class Admissions:
    """Call `explore` for each kubelet that the node might run, and then `prediction`."""

    def __init__(self, plan: Plan, scope: str, allowance: Allowance, *, is_followed: bool = False) -> None:
        """If the pod `is_followed` by others, it matters which devices it leaves to them."""
        self._needs, self._budget = plan.needs, plan.budget
        self._scope = scope
        self._spend = allowance.spend
        self._is_followed = is_followed
        # These are the states in which the pod has been admitted.
        self.ends: list[Managers] = []
        # The keys are the explanations.
        self._rejections: dict[str, RejectionError] = {}
        # This names the first unknown that allowed both admission and rejection.
        self._undecided_by = ""
        self._fits: dict[str, ContainerFit] = {}
        # For each container or the pod, this says why best-effort cannot align it. The text is empty where it can.
        self._compromises: dict[str, set[str]] = {}
        self._stolen_cpus: set[int] = set()

    def explore(self, kubelet: Kubelet) -> Iterator[None]:
        """Yields after every small piece of work, so that the caller's event loop can run."""
        yield from self._admit(kubelet.topology, kubelet.managers)
        if self.ends and self._rejections and not self._undecided_by:
            self._undecided_by = " and ".join(kubelet.unknowns) or "which devices kubelet happens to pick"

    def prediction(self) -> Prediction:
        if not (rejection := self.rejection()):
            unaligned = [(who, *whys) for who, whys in self._compromises.items() if len(whys) == 1 and all(whys)]
            notes = [f"The pod is admitted without being aligned, since {who} {why}." for who, why in unaligned]
            if self._stolen_cpus:
                stolen = format_cpu_list(sorted(self._stolen_cpus))
                notes.append(
                    f"Kubelet would give the pod CPUs that are reserved or held ({stolen}), "
                    "because kubelet assumes that all cores, and all sockets, have the same number of CPUs."
                )
            containers = tuple(fit for name, fit in self._fits.items() if name)
            whole = self._fits[""].resources if self._budget else ()
            return Prediction(Decision.ADMITTED, containers=containers, notes=tuple(notes), pod_resources=whole)
        if self.ends:
            first = next(iter(self._rejections))
            raise CannotTellError(f"it depends on {self._undecided_by}. It may be admitted, or rejected since {first}")
        return rejection

    def rejection(self) -> Prediction | None:
        """What the paths that end in a rejection have in common, if there are any."""
        if not self._rejections:
            return None
        first, errors = next(iter(self._rejections)), self._rejections.values()
        reasons = {error.kubelet_reason for error in errors}
        return Prediction(
            Decision.REJECTED,
            first if len(errors) == 1 else f"{first}; every other placement that kubelet might choose fails too",
            reasons.pop() if len(reasons) == 1 else "",
            tuple(sorted({resource for error in errors for resource in error.resources})),
            is_inherent=all(error.is_inherent for error in errors),
        )

    def _admit(self, topology: TopologyManager, start: Managers) -> Iterator[None]:
        by_container = topology.policy != "none" and self._scope == "container"
        affinity = Affinity()
        if topology.policy != "none" and not by_container:
            yield
            try:
                affinity, start = self._align_pod(topology, start)
            except RejectionError as error:
                self._rejections[f"the pod {error}"] = error
                return

        states = [start]
        for index, need in enumerate(self._needs):
            later = {name for each in self._needs[index + 1 :] for name in each.devices} if by_container else set()
            later.update(need.devices if self._is_followed and topology.policy != "none" else ())
            reached: dict[Managers, None] = {}
            for state in states:
                yield
                try:
                    affinity = self._align(topology, state, need) if by_container else affinity
                    for after, resources in state.allocate(need, affinity, later):
                        self._spend(1)
                        self._record(need.container, resources)
                        reached[after] = None
                        yield
                except RejectionError as error:
                    if self._budget:
                        # Such a pod gets its devices only when it starts, so it fails on the node's total instead.
                        error.kubelet_reason = ""
                    self._rejections[f"{_subject(need)} {error}{self._after(index, error)}"] = error
            states = list(reached)
        self.ends += states
        self._stolen_cpus.update(*(state.cpus.stolen for state in states if state.cpus))

    def _align_pod(self, topology: TopologyManager, start: Managers) -> tuple[Affinity, Managers]:
        whole = pod_need(self._needs, with_all_memory=bool(start.memory and start.memory.counts_all_types))
        if not self._budget:
            return self._align(topology, start, whole), start
        try:
            check_shared_pool(self._budget, self._needs, topology.policy)
        except RejectionError as error:
            if topology.policy == "best-effort" and start.cpus and "cpu" not in error.resources:
                start.cpus.allocate(self._budget, Affinity())  # The CPU manager runs first, and may fail first.
            raise
        affinity = self._align(topology, start, replace(self._budget, devices=whole.devices))
        after, resources = next(start.allocate(self._budget, affinity, ()))
        self._record("", resources)
        return affinity, after

    def _align(self, topology: TopologyManager, state: Managers, need: Need) -> Affinity:
        hints = state.hints(need)
        affinity = topology.merge(hints)
        self._spend(1 + sum(len(each.tried) for each in hints) // 10)
        why, resources = ("", []) if affinity.preferred else misalignment(hints, topology)
        if why and not topology.admits(affinity):
            raise RejectionError(TOPOLOGY_ERROR, why, *resources)
        self._compromises.setdefault(_subject(need), set()).add(why)
        return affinity

    def _record(self, container: str, resources: Sequence[ResourceFit]) -> None:
        nodes = reduce(NumaRange.both, (fit.nodes for fit in resources), NumaRange())
        found, earlier = ContainerFit(container, nodes, tuple(resources)), self._fits.get(container)
        self._fits[container] = found.either(earlier) if earlier else found

    def _after(self, index: int, error: RejectionError) -> str:
        """Names the containers placed earlier. Without them, the amounts would seem to contradict what is free."""
        earlier = [
            need.container
            for need in self._needs[:index]
            if any(fit.resource in error.resources for fit in self._fits[need.container].resources)
        ]
        return f" (after placing {', '.join(earlier)})" if earlier and not error.is_inherent else ""


def _subject(need: Need) -> str:
    kind = {Role.INIT: "init container", Role.SIDECAR: "sidecar", Role.APP: "container"}[need.role]
    return f"{kind} {need.container}" if need.container else "the pod"
