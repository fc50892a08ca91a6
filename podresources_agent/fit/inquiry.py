"""Judges one pod under each policy that the node may run, and says what the prediction leaves out."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from podresources_agent.fit.admission import Admissions
from podresources_agent.fit.errors import CannotTellError
from podresources_agent.fit.kubelets import MAX_NODES_OPTION, MOST_NODES_TO_ENUMERATE, possible_kubelets
from podresources_agent.fit.managers import Managers
from podresources_agent.fit.needs import pod_need
from podresources_agent.fit.plans import Host, Plan, Regime, plan_of
from podresources_agent.fit.prediction import ContainerFit, Decision, NumaRange, Prediction
from podresources_agent.fit.shares import NOTHING, Share
from podresources_agent.fit.spec import PodSpec, is_extended
from podresources_agent.fit.work import Allowance, Steps
from podresources_agent.hardware.vendors import form_of

# Every DeviceClass can be requested as an extended resource with this prefix.
DEVICE_CLASS = "deviceclass.resource.kubernetes.io/"
MAX_WORK = 2500
_DEFAULT_MAX_NODES = 8
_LATE_DEVICES = (
    "Kubelet 1.36 allocates this pod's devices only when it creates the containers, so another pod may take them first."
)


def predict(pod: PodSpec, host: Host, gone: Share = NOTHING, counted: Collection[str] = ()) -> Steps[Prediction]:
    """`gone` is taken to be free. The scheduler is known to count the extended resources that are `counted`."""
    predictions = {}
    for regime in host.regimes:
        predictions[regime] = yield from _predict_under(regime, pod, host, gone, counted)
    first, *others = predictions.values()
    if not others:
        return first
    unknown = host.unknown_setting
    agreed: Prediction | None = first
    for other in others:
        agreed = agreed and agreed.agreement(other)
    if not agreed:
        doubt = f"the Topology Manager's {unknown} is unknown, and the verdict depends on it"
        return Prediction(Decision.CANNOT_TELL, doubt, by_regime=tuple(_merged(predictions)))
    note = f"The Topology Manager's {unknown} is unknown, but the verdict is the same under every {unknown}."
    return agreed if agreed.decision is Decision.CANNOT_TELL else replace(agreed, notes=(note, *agreed.notes))


def _merged(predictions: dict[Regime, Prediction]) -> Iterator[tuple[str, str, Prediction]]:
    """A policy that gives one verdict in both scopes comes once, without a scope."""
    for policy in dict.fromkeys(regime.policy for regime in predictions):
        by_scope = {regime.scope: each for regime, each in predictions.items() if regime.policy == policy}
        if len({(each.decision, each.kubelet_reason) for each in by_scope.values()}) == 1:
            by_scope = {"": next(iter(by_scope.values()))}
        yield from ((policy, scope, each) for scope, each in by_scope.items())


def _predict_under(
    regime: Regime, pod: PodSpec, host: Host, gone: Share, counted: Collection[str]
) -> Steps[Prediction]:
    notes = []
    try:
        plan = plan_of(pod, host, regime)
        notes += plan.notes
        containers = tuple(ContainerFit(need.container, NumaRange(), ()) for need in plan.needs)
        prediction = Prediction(Decision.ADMITTED, containers=containers)
        if not plan.is_empty:
            admissions = Admissions(plan, regime.scope, Allowance(MAX_WORK))
            for kubelet in possible_kubelets(host, [plan], regime.policy):
                notes += _unseen_devices(plan, regime, kubelet.managers)
                notes += _many_nodes(host, regime, kubelet.managers)
                yield from admissions.explore(kubelet._replace(managers=kubelet.managers.released(gone)))
            prediction = admissions.prediction()
        notes += _claims(pod)
        if prediction.decision is Decision.ADMITTED:
            notes += _plugins(plan, host)
            # Devices that no plugin serves take no part in admission, so a rejection stands without them.
            if doubt := unknown_resource(pod, plan, counted):
                raise CannotTellError(f"{doubt}. The pod's other resources fit")
    except CannotTellError as error:
        prediction = Prediction(Decision.CANNOT_TELL, str(error))
    return replace(prediction, notes=(*prediction.notes, *dict.fromkeys(notes)))


def unknown_resource(pod: PodSpec, plan: Plan, counted: Collection[str]) -> str:
    for container, need in zip(pod.containers, plan.needs, strict=True):
        for name, count in container.limits.items():
            if count and is_extended(name) and name not in (*need.devices, *counted) and DEVICE_CLASS not in name:
                return (
                    f"kubelet lists no device of {name}: the node has none, or DRA serves it and the scheduler "
                    "picks the devices"
                )
    return ""


def _claims(pod: PodSpec) -> Iterator[str]:
    limits = (limit for container in pod.containers for limit in container.limits.items())
    by_class = dict.fromkeys(name for name, count in limits if count and name.startswith(DEVICE_CLASS))
    if requests := [*(f"claim {name}" for name in pod.claims), *by_class]:
        yield (
            f"The scheduler picks the DRA devices for {', '.join(requests)}. Whether it finds any is not "
            "evaluated, and kubelet does not align them."
        )


def _plugins(plan: Plan, host: Host) -> Iterator[str]:
    """Kubelet calls a device plugin only after it has chosen the devices, and the plugin can still refuse."""
    if plan.budget and any(any(need.devices.values()) for need in plan.needs):
        yield _LATE_DEVICES
    for group in host.node.allocatable.devices.groups if host.node.allocatable else ():
        resource = group.resource_name
        most = max(need.devices.get(resource, 0) for need in plan.needs)
        if most > 1 and (replicas := form_of(resource, group.ids[0]).replicas) and replicas.may_refuse_several:
            yield (
                f"Warning: the device plugin may refuse this pod. Each {resource} is a replica of a shared GPU, a "
                f"container asks for {most}, and the plugin can be set to refuse more than one. Ask for 1: more "
                "replicas do not give a larger share."
            )


def _unseen_devices(plan: Plan, regime: Regime, managers: Managers) -> Iterator[str]:
    """Kubelet counts unhealthy devices when it works out the fewest nodes, and tells nobody of them."""
    needs = [pod_need(plan.needs)] if regime.is_by_pod else plan.needs
    for manager in managers.devices:
        if not manager.any_healthy:
            # Kubelet remembers a plugin for five minutes, but skips it for a pod that got DRA devices instead.
            yield f"This assumes that DRA has not just taken over {manager.resource} from its plugin."
        if regime.policy not in ("best-effort", "restricted"):
            continue
        most = max(need.devices.get(manager.resource, 0) for need in needs)
        if manager.hinted and manager.width(most) > 1 and most <= sum(lot.size for lot in manager.free):
            yield (
                f"This assumes that no {manager.resource} device has been unhealthy for the whole time since the "
                "agent started."
            )


def _many_nodes(host: Host, regime: Regime, managers: Managers) -> Iterator[str]:
    count, aligns = len(host.node.topology.numa_nodes), regime.policy != "none"
    if aligns and count > _DEFAULT_MAX_NODES and host.node.policies.topology_manager_policy == "none":
        yield f"Kubelet starts under this policy only if {MAX_NODES_OPTION} is {count} or more."
    if count <= MOST_NODES_TO_ENUMERATE:
        return
    slow = f"every combination of the {count} NUMA nodes, which may never finish"
    if aligns and any(manager.hinted for manager in managers.devices):
        yield (
            "This assumes a late patch release of kubelet 1.35, or newer. To align a device, an older kubelet "
            f"tries {slow}."
        )
    if managers.memory:
        yield f"To pin the pod's memory, kubelet 1.36 or older tries {slow}."
