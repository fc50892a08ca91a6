"""The scheduler's rules, on the JSON of pods and Nodes: which nodes a pod may use, and what it counts for there."""

from collections.abc import Iterator, Mapping
from fractions import Fraction
from functools import lru_cache
from typing import Any

from podresources_agent.fit.inquiry import DEVICE_CLASS
from podresources_agent.fit.spec import Role, is_extended, parse_spec
from podresources_agent.fit.totals import in_units, requests_of, total_requests
from podresources_agent.model.json_fields import find
from podresources_agent.model.quantity import parse_exact

Json = Mapping[str, Any]

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
_PRESSURES = ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")
# The DaemonSet controller gives these to its pods.
_OF_DAEMONS = [{"key": f"node.kubernetes.io/{name}", "operator": "Exists"} for name in _PRESSURES]
_OF_DAEMONS += [
    {"key": f"node.kubernetes.io/{name}", "operator": "Exists", "effect": "NoExecute"}
    for name in ("not-ready", "unreachable")
]

# Nearly all pods use the same few quantities.
_quantity = lru_cache(maxsize=1024)(parse_exact)


def exclusion(spec: Json, node: Json, *, is_daemon: bool = False) -> str:
    """Says why the pod cannot go to this node whatever is free there. It is empty if the pod can."""
    name, labels = find(node, str, "metadata", "name"), find(node, dict, "metadata", "labels")
    if (named := find(spec, str, "nodeName")) not in ("", name):
        return "the pod names another node"
    for key, value in find(spec, dict, "nodeSelector").items():
        if labels.get(key) != (value or ""):
            return f"the node lacks the label {key}={value or ''} of the pod's nodeSelector"
    if (terms := node_terms(spec)) and not any(_matches(term, labels, name) for term in terms):
        return "the node does not match the pod's node affinity"
    # A pod that names its node bypasses the scheduler, and kubelet minds only NoExecute.
    # The DaemonSet controller checks the taints before any toleration is added for a device.
    for taint in _untolerated(spec, node, is_daemon=is_daemon):
        if (taint["effect"] == "NoExecute" or not named) and (is_daemon or not _is_for_device(taint, spec)):
            return (
                "the node is cordoned" if taint is _CORDON else f"the pod does not tolerate the taint {_spell(taint)}"
            )
    return ""


def node_terms(spec: Json) -> list[Any]:
    return find(spec, list, "affinity", "nodeAffinity", _REQUIRED, "nodeSelectorTerms")


def assumed_tolerations(spec: Json, node: Json) -> list[str]:
    """The ExtendedResourceToleration admission plugin, which GKE and EKS run, adds these. We cannot see if it is on."""
    return [taint["key"] for taint in _untolerated(spec, node, is_daemon=False) if _is_for_device(taint, spec)]


def _is_for_device(taint: Json, spec: Json) -> bool:
    return (
        taint["effect"] == "NoSchedule" and is_extended(taint["key"]) and taint["key"] in requests_of(parse_spec(spec))
    )


def _untolerated(spec: Json, node: Json, *, is_daemon: bool) -> Iterator[Json]:
    tolerations = [*find(spec, list, "tolerations"), *(_OF_DAEMONS if is_daemon else ())]
    for taint in [
        *([_CORDON] if find(node, bool, "spec", "unschedulable") else ()),
        *find(node, list, "spec", "taints"),
    ]:
        if taint["effect"] != "PreferNoSchedule" and not any(_tolerates(each, taint) for each in tolerations):
            yield taint


def _tolerates(toleration: object, taint: Json) -> bool:
    key, operator, value, effect = (find(toleration, str, name) for name in ("key", "operator", "value", "effect"))
    if key not in ("", taint["key"]) or effect not in ("", taint["effect"]):
        return False
    return operator == "Exists" or _compares(operator or "Equal", taint.get("value", ""), [value])


def _matches(term: object, labels: Json, name: str) -> bool:
    """An empty term matches no node."""
    parts = (("matchExpressions", labels), ("matchFields", {"metadata.name": name}))
    checks = [(each, values) for key, values in parts for each in find(term, list, key)]
    return bool(checks) and all(
        _compares(find(each, str, "operator"), values.get(find(each, str, "key")), find(each, list, "values"))
        for each, values in checks
    )


def _compares(operator: str, actual: str | None, values: list[Any]) -> bool:
    if operator in ("Gt", "Lt"):
        try:
            return (int(actual or "") - int(values[0])) * (1 if operator == "Gt" else -1) > 0
        except (ValueError, TypeError, IndexError):
            return False
    is_in = actual is not None and actual in values
    outcomes = {"In": is_in, "Equal": is_in, "NotIn": not is_in, "Exists": actual is not None}
    return outcomes.get(operator, operator == "DoesNotExist" and actual is None)


def _spell(taint: Json) -> str:
    return f"{taint['key']}{'=' + taint['value'] if taint.get('value') else ''}:{taint['effect']}"


def left_out(spec: Json, *, knows_nodes: bool) -> list[str]:
    """Names what this pod has that can keep it off a node, and that is not applied."""
    containers = [*find(spec, list, "initContainers"), *find(spec, list, "containers")]
    ports = [port for each in containers for port in find(each, list, "ports")]
    spreads, volumes = find(spec, list, "topologySpreadConstraints"), find(spec, list, "volumes")
    pod, is_on_host = parse_spec(spec), str(spec.get("hostNetwork")).lower() == "true"
    has = {
        "its node selector": not knows_nodes and spec.get("nodeSelector"),
        "node affinity": not knows_nodes and node_terms(spec),
        "pod affinity": find(spec, list, "affinity", "podAffinity", _REQUIRED),
        "pod anti-affinity": find(spec, list, "affinity", "podAntiAffinity", _REQUIRED),
        "topology spread": any(find(each, str, "whenUnsatisfiable") != "ScheduleAnyway" for each in spreads),
        "host ports": any(
            is_on_host or str(port.get("hostPort") or 0) != "0" for port in ports if isinstance(port, dict)
        ),
        "persistent volumes": any(
            find(v, dict, key) for v in volumes for key in ("persistentVolumeClaim", "ephemeral")
        ),
        "DRA devices": pod.claims or any(name.startswith(DEVICE_CLASS) for name in requests_of(pod)),
        "its RuntimeClass": spec.get("runtimeClassName") and not pod.overhead,
        "preemption": spec.get("priorityClassName"),
        "scheduling gates": spec.get("schedulingGates"),
        "its own scheduler": find(spec, str, "schedulerName") not in ("", "default-scheduler"),
    }
    return [name for name, value in has.items() if value]


def allocatable_of(node: Json) -> dict[str, int]:
    return {name: in_units(name, amount) for name, amount in _amounts(node, "status", "allocatable").items()}


def bound_requests(pod: Json) -> dict[str, int]:
    """During a resize the scheduler counts the larger of the old and the new, unless the new is infeasible."""
    spec, status = pod["spec"], find(pod, dict, "status")
    statuses = [*find(status, list, "initContainerStatuses"), *find(status, list, "containerStatuses")]
    by_name = {each["name"]: each for each in statuses}
    is_infeasible = any(each.get("reason") == "Infeasible" for each in find(status, list, "conditions"))

    def requests(container: Json) -> dict[str, Fraction]:
        state, wanted = by_name.get(container["name"]), _amounts(container, "resources", "requests")
        actual = [_amounts(state, "resources", "requests"), _amounts(state, "allocatedResources")]
        every = actual if is_infeasible and any(actual) else [wanted, *actual]
        return {name: max(each.get(name, Fraction()) for each in every) for each in every for name in each}

    first = [
        (Role.SIDECAR if c.get("restartPolicy") == "Always" else Role.INIT, c)
        for c in find(spec, list, "initContainers")
    ]
    containers = [*first, *((Role.APP, each) for each in find(spec, list, "containers"))]
    pod_level, overhead = _amounts(spec, "resources", "requests"), _amounts(spec, "overhead")
    return total_requests([(role, requests(each)) for role, each in containers], pod_level, overhead)


def _amounts(value: object, *keys: str) -> dict[str, Fraction]:
    return {name: _quantity(str(text)) for name, text in find(value, dict, *keys).items()}
