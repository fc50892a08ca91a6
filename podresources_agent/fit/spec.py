"""Validates and defaults the resources in a pod's spec, as the API server would."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from enum import Enum, auto
from fractions import Fraction
from functools import lru_cache
from typing import TypeVar

from podresources_agent.model.quantity import parse_exact, parse_field

HUGEPAGES = "hugepages-"
_STANDARD = ("cpu", "memory", "ephemeral-storage")
# These limits are far above real use, and bound the work of one request.
MAX_CONTAINERS = 100
MAX_RESOURCES = 24
MAX_PAGE_SIZES = 6

Quantities = Mapping[str, Fraction]
N = TypeVar("N", int, Fraction)


class Role(Enum):
    # An init container ends before the next container starts, which may then reuse its resources.
    INIT = auto()
    SIDECAR = auto()
    APP = auto()


@dataclass(frozen=True, slots=True)
class ContainerSpec:
    name: str
    role: Role
    requests: Quantities
    limits: Quantities
    claims: tuple[str, ...]

    @property
    def is_guaranteed(self) -> bool:
        return _are_equal(self.requests, self.limits)


@dataclass(frozen=True, slots=True)
class PodSpec:
    # The order is that of admission: init containers and sidecars, then app containers.
    containers: tuple[ContainerSpec, ...]
    # These are the pod-level resources. If there are any, they alone decide the pod's QoS class.
    requests: Quantities
    limits: Quantities
    # These are the pod's DRA claims, whether or not a container uses them.
    claims: tuple[str, ...]
    overhead: Quantities

    @property
    def has_pod_level_resources(self) -> bool:
        return bool(self.requests or self.limits)

    @property
    def is_guaranteed(self) -> bool:
        if self.has_pod_level_resources:
            return _are_equal(self.requests, self.limits)
        return all(container.is_guaranteed for container in self.containers)


def _are_equal(requests: Quantities, limits: Quantities) -> bool:
    return all(0 < limits.get(name, 0) == requests.get(name) for name in ("cpu", "memory"))


def peak(amounts: Iterable[tuple[Role, N]]) -> N | int:
    """Returns the most that containers need at any one time."""
    most: N | int = 0
    lasting: N | int = 0
    for role, amount in amounts:
        most = max(most, lasting + amount)
        lasting += 0 if role is Role.INIT else amount
    return most


def is_extended(resource: str) -> bool:
    return "/" in resource


def parse_spec(spec: object) -> PodSpec:
    """Parses the JSON of a PodSpec. A ValueError names the field at fault."""
    fields = _fields(spec, "spec", "containers", "initContainers", "resources")
    containers = (*_containers(fields, "initContainers"), *_containers(fields, "containers"))
    if not fields.get("containers"):
        raise ValueError("containers: a pod needs at least one")
    names = set()
    for container in containers:
        if container.name in names:
            raise ValueError(f"two containers are named {container.name!r}")
        names.add(container.name)
    if len({name for each in containers for name in each.limits if name.startswith(HUGEPAGES)}) > MAX_PAGE_SIZES:
        raise ValueError(f"more than {MAX_PAGE_SIZES} sizes of hugepages")
    claims = (
        *_claims(fields, "resourceClaims", "resourceClaims"),
        *(name for each in containers for name in each.claims),
    )
    pod_level, overhead = (
        _pod_level(fields.get("resources"), containers),
        _quantities(fields.get("overhead"), "overhead"),
    )
    return PodSpec(containers, *pod_level, tuple(dict.fromkeys(claims)), overhead)


def _pod_level(value: object, containers: Sequence[ContainerSpec]) -> tuple[Quantities, Quantities]:
    requests, limits, claims = _requirements(value, "resources")
    for resource in (*requests, *limits, *(["claims"] if claims else [])):
        if resource not in ("cpu", "memory") and not resource.startswith(HUGEPAGES):
            raise ValueError(f"resources: {resource} belongs in a container; a pod has only cpu, memory and hugepages")
    if not (requests or limits):
        return {}, {}
    names = dict.fromkeys(name for each in containers for name in each.requests)
    totals = {
        name: Fraction(peak((each.role, each.requests.get(name, Fraction())) for each in containers)) for name in names
    }
    limits = {name: totals[name] for name in names if name.startswith(HUGEPAGES) and name not in requests} | dict(
        limits
    )
    if limits:
        # A missing request is the sum of the containers' requests. Only if they have none does it equal the limit.
        requests = {**limits, **{name: totals[name] for name in ("cpu", "memory") if name in totals}, **requests}
    for resource, request in requests.items():
        fault = "has a request below the sum of the containers'" if request < totals.get(resource, 0) else None
        if fault := fault or _fault(resource, request, limits.get(resource)):
            raise ValueError(f"resources: {resource} {fault}")
    return requests, limits


def _containers(spec: Mapping[str, object], key: str) -> Iterator[ContainerSpec]:
    for index, container in enumerate(_items(spec.get(key), key)):
        where = f"{key}[{index}]"
        fields = _fields(container, where, "name", "resources", "restartPolicy")
        if stray := sorted(fields.keys() & {"limits", "requests"}):
            raise ValueError(f"{where}.{stray[0]} belongs under resources")
        role, restart_policy = Role.APP, fields.get("restartPolicy")
        if restart_policy not in (None, "Always", "OnFailure", "Never"):
            raise ValueError(f"{where}.restartPolicy: expected Always, OnFailure or Never")
        if key == "initContainers":
            role = Role.SIDECAR if restart_policy == "Always" else Role.INIT
        requests, limits, claims = _requirements(fields.get("resources"), f"{where}.resources")
        requests = {**limits, **requests}
        for resource, request in requests.items():
            if fault := _fault(resource, request, limits.get(resource)):
                raise ValueError(f"{where}.resources: {resource} {fault}")
        yield ContainerSpec(_name(fields, where), role, requests, limits, claims)


def _requirements(value: object, where: str) -> tuple[Quantities, Quantities, tuple[str, ...]]:
    keys = ("requests", "limits", "claims")
    fields = _fields(value, where, *keys)
    if unknown := sorted(fields.keys() - keys):
        raise ValueError(f"{where}.{unknown[0]} is not one of requests, limits and claims")
    return (
        _quantities(fields.get("requests"), f"{where}.requests"),
        _quantities(fields.get("limits"), f"{where}.limits"),
        _claims(fields, "claims", f"{where}.claims"),
    )


def _claims(fields: Mapping[str, object], key: str, where: str) -> tuple[str, ...]:
    return tuple(_name(_fields(claim, where), where) for claim in _items(fields.get(key), where))


def _quantities(value: object, where: str) -> Quantities:
    quantities, texts = {}, _fields(value, where)
    if len(texts) > MAX_RESOURCES:
        raise ValueError(f"{where}: more than {MAX_RESOURCES} resources")
    for resource, text in texts.items():
        if not (resource in _STANDARD or resource.startswith(HUGEPAGES) or is_extended(resource)):
            raise ValueError(f"{where}: {resource!r} is not a resource such as cpu, hugepages-2Mi or example.com/gpu")
        # To the API server, a key without a value is a quantity of zero, and not a missing one.
        quantity = parse_field(0 if text is None else text, parse_exact, f"{where}.{resource}")
        quantities[resource] = Fraction(math.ceil(quantity * 1000), 1000)
    return quantities


def _fault(resource: str, request: Fraction, limit: Fraction | None) -> str | None:
    if resource in _STANDARD or "kubernetes.io/" in resource:
        return "has a request above its limit" if limit is not None and request > limit else None
    if request != limit:
        return "needs a limit, and any request must equal it"
    if is_extended(resource):
        return "must be a whole number" if request.denominator > 1 else None
    try:
        is_whole = math.ceil(request) % parse_exact(resource.removeprefix(HUGEPAGES)) == 0
    except (ValueError, ZeroDivisionError):
        return "does not name a page size"
    return None if is_whole else "must be a multiple of the page size"


def _fields(value: object, where: str, *wanted: str) -> Mapping[str, object]:
    """A near miss of a wanted key is refused, since without that key the pod would seem to need less."""
    if value is None:
        return {}
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise ValueError(f"{where}: expected a map")
    for key in value.keys() - wanted if wanted else ():
        if meant := _near_miss(key[:64], wanted):
            raise ValueError(f"{where}.{key} should be spelled {meant}")
    return value


@lru_cache(maxsize=256)
def _near_miss(key: str, wanted: tuple[str, ...]) -> str | None:
    by_stem = {_stem(each): each for each in wanted}
    return next((by_stem[stem] for stem in get_close_matches(_stem(key), by_stem, n=1, cutoff=0.87)), None)


def _stem(key: str) -> str:
    return key.lower().replace("_", "").replace("-", "").removesuffix("s")


def _items(value: object, where: str) -> list[object]:
    if not isinstance(value, list | tuple | None):
        raise ValueError(f"{where}: expected a list")
    if value and len(value) > MAX_CONTAINERS:
        raise ValueError(f"{where}: more than {MAX_CONTAINERS}")
    return list(value or ())


def _name(fields: Mapping[str, object], where: str) -> str:
    name = fields.get("name")
    if not isinstance(name, str) or not name:
        raise ValueError(f"{where}: expected a name")
    return name
