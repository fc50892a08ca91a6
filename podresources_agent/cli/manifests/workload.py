"""Defines a pod that a manifest would run, and checks its spec."""

import re
from collections.abc import Iterator
from copy import deepcopy
from typing import NamedTuple, TypeAlias

from podresources_agent.fit.spec import parse_spec
from podresources_agent.yaml_documents import Value

Spec: TypeAlias = dict[str, Value]

# Kubernetes reads such a number as octal unless it is quoted, and the parser does not keep quotes.
_OCTAL = re.compile(r"\+?0+[1-7][0-7]+")

_PLACEMENT = (
    "affinity",
    "nodeSelector",
    "priorityClassName",
    "schedulerName",
    "tolerations",
    "topologySpreadConstraints",
)


class Workload(NamedTuple):
    # An example is "Deployment/web".
    title: str
    # The pod has one of these specs, and most likely the first. There are none if too little is known of it.
    specs: tuple[Spec, ...] = ()
    # This names what decides between the specs.
    depends_on: tuple[str, ...] = ()
    # This says why the pod cannot be called admitted, whatever becomes of its specs.
    doubt: str = ""
    notes: tuple[str, ...] = ()
    # The pod is of no use on a node that does not pin its CPUs.
    needs_pinned_cpus: bool = False
    # This is the whole object, if it is a Pod.
    pod: Spec | None = None
    # This many copies run at one time.
    replicas: int = 1
    # These are the object's own. The kind is empty for a custom resource, and the namespace if the manifest has none.
    kind: str = ""
    name: str = ""
    namespace: str = ""
    # This has the matchLabels of its selector.
    selector: str = ""
    # It does not need room at the same time as the other pods of its file.
    is_alone: bool = False

    @property
    def is_per_node(self) -> bool:
        return self.kind == "DaemonSet"

    def spec(self, variant: int = 0) -> Spec:
        return self.specs[variant % len(self.specs)]

    def or_else(self, specs: list[Spec], depends_on: str, note: str = "") -> "Workload":
        return self._replace(
            specs=(*self.specs, *specs),
            depends_on=(*self.depends_on, depends_on),
            notes=(*self.notes, note) if note else self.notes,
        )


def workload_of(title: str, spec: Value, path: str) -> Workload:
    """A ValueError names the field at fault, below `path`."""
    try:
        if not isinstance(spec, dict):
            raise ValueError("expected a pod's spec")
        pod = parse_spec(spec)
        texts = [text for amounts in _amounts(spec) for text in amounts.values()]
        if octal := next((text for text in texts if _OCTAL.fullmatch(str(text))), None):
            raise ValueError(f"{octal} is octal in YAML unless it is quoted; drop the zero")
        workload = Workload(title, (spec,))
        if None in texts:
            note = "A resource without a value is zero to the API server, but client-side kubectl apply drops it."
            workload = workload.or_else([_without_empty(spec)], "whether a resource without a value is dropped", note)
        if spec.get("resources") is not None and not pod.has_pod_level_resources and pod.is_guaranteed:
            note = "Empty pod-level resources make a pod BestEffort in Kubernetes 1.34 to 1.36. Remove them."
            unpinned = Workload(title, tuple(map(_unpinned, workload.specs)), workload.depends_on, notes=workload.notes)
            workload = unpinned.or_else(list(workload.specs), "the API server's version", note)
    except ValueError as error:
        raise ValueError(f"in {path}: {error}") from None
    return workload


def placement_of(*owners: Spec) -> Spec:
    """Operators copy these fields to their pods. The first owner that has one decides."""
    return {key: each[key] for each in reversed(owners) for key in _PLACEMENT if each.get(key)}


def _without_empty(spec: Spec) -> Spec:
    spec = deepcopy(spec)
    for amounts in _amounts(spec):
        for name in [name for name, text in amounts.items() if text is None]:
            del amounts[name]
    parse_spec(spec)
    return spec


def _unpinned(spec: Spec) -> Spec:
    """A container without limits keeps a pod from being Guaranteed, and so does one that requests no CPU."""
    first, *others = maps_at(spec, "containers")
    requests = {**map_at(first, "resources.requests"), "cpu": "0"}
    return {
        **spec,
        "containers": [{**first, "resources": {**map_at(first, "resources"), "requests": requests}}, *others],
    }


def _amounts(spec: Spec) -> Iterator[Spec]:
    for owner in (spec, *maps_at(spec, "initContainers"), *maps_at(spec, "containers")):
        yield from (map_at(owner, "resources.requests"), map_at(owner, "resources.limits"))


def at(value: Value, path: str) -> Value:
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def map_at(value: Value, path: str) -> Spec:
    if not isinstance(found := at(value, path), dict | None):
        raise ValueError(f"{path}: expected a map")
    return {} if found is None else found


def maps_at(value: Value, path: str) -> list[Spec]:
    found = at(value, path) or []
    maps = [each for each in found if isinstance(each, dict)]
    if not isinstance(found, list) or len(maps) < len(found):
        raise ValueError(f"{path}: expected a list of maps")
    return maps


def support_container(name: str, memory: int) -> Spec:
    """Stands for a container that an operator adds: Guaranteed, but with too little CPU to have any pinned."""
    return {"name": name, "resources": {"limits": {"cpu": "100m", "memory": str(memory)}}}
