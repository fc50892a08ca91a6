"""Reduces a pod's JSON to the few values that the agent serves.

Specs hold secrets in environment variables, arguments and annotations, so nothing else is kept, and errors quote
nothing but quantities.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from podresources_agent.model.api_pod import ApiContainer, ApiPod, Owner, Resize, ResizePolicy, ResizeState
from podresources_agent.model.classes import BLOCKIO, RDT, ClassRequest
from podresources_agent.model.json_fields import expect, find, get, require
from podresources_agent.model.labels import LabelFilter
from podresources_agent.model.resources import Resources
from podresources_agent.sources.apiserver.rejections import rejection_of

_MIRROR = "kubernetes.io/config.mirror"
_HASH = "kubernetes.io/config.hash"
_PENDING, _FINISHED = "Pending", ("Succeeded", "Failed")
# The API allows messages and annotations to be far longer than is useful.
_MAX_TEXT_LENGTH = 1024

_RESIZE_POLICIES = {"NotRequired": ResizePolicy.NOT_REQUIRED, "RestartContainer": ResizePolicy.RESTART_CONTAINER}
# Before 1.33 the state is in status.resize. Proposed means that kubelet has not seen the new spec yet. It is left
# out, because later versions have no condition for it either. It shows as desired differing from allocated.
_OLD_RESIZE_STATES = {
    "Deferred": ResizeState.DEFERRED,
    "Infeasible": ResizeState.INFEASIBLE,
    "InProgress": ResizeState.IN_PROGRESS,
}


def parse_pod(pod: object, label_filter: LabelFilter) -> ApiPod:
    """A ValueError names the field at fault."""
    metadata, spec, status = (get(pod, key, dict) for key in ("metadata", "spec", "status"))
    annotations, labels = get(metadata, "annotations", dict), get(metadata, "labels", dict)
    # Kubelet, too, tells a mirror pod by this annotation alone. The hash can be a leftover in a copied manifest.
    is_static = _MIRROR in annotations
    statuses = _by("name", get(status, "initContainerStatuses", list) + get(status, "containerStatuses", list))
    init_containers = _by("name", get(spec, "initContainers", list))
    containers = init_containers | _by("name", get(spec, "containers", list))
    desired = Resources.from_requirements(get(spec, "resources", dict))
    claims, extended = _claim_names(spec, status), get(status, "extendedResourceClaimStatus", dict)
    return ApiPod(
        namespace=require(metadata, "namespace"),
        name=require(metadata, "name"),
        uid=_static_uid(annotations) if is_static else require(metadata, "uid"),
        is_static=is_static,
        labels=tuple((name, get(labels, name, str)) for name in sorted(filter(label_filter.allows, labels))),
        owner=controller_of(metadata),
        qos_class=get(status, "qosClass", str) or None,
        pending=get(status, "phase", str) == _PENDING,
        finished=get(status, "phase", str) in _FINISHED,
        acknowledged=bool(get(status, "startTime", str)),
        desired=None if desired == Resources() else desired,
        containers=tuple(
            _container(
                name,
                each,
                statuses.get(name, {}),
                annotations,
                _requests(name, each, claims, extended),
                is_init=name in init_containers and get(each, "restartPolicy", str) != "Always",
            )
            for name, each in sorted(containers.items())
        ),
        resize=_resize(status),
        classes=_classes(annotations, "pod"),
        claims=tuple(sorted({*claims.values(), *([get(extended, "resourceClaimName", str)] if extended else [])})),
        rejection=rejection_of(pod),
    )


def outline_of(pod: object) -> ApiPod:
    """Returns the names, UID and phase of a pod that `parse_pod` refuses."""
    namespace, name, uid = (find(pod, str, "metadata", key) for key in ("namespace", "name", "uid"))
    phase = find(pod, str, "status", "phase")
    return ApiPod(namespace, name, uid, pending=phase == _PENDING, finished=phase in _FINISHED)


def _claim_names(spec: object, status: object) -> dict[str, str]:
    """The names of the ResourceClaims, by the names that the pod has for them."""
    made, names = _by("name", get(status, "resourceClaimStatuses", list)), {}
    for name, entry in _by("name", get(spec, "resourceClaims", list)).items():
        claim = get(entry, "resourceClaimName", str) or get(made.get(name), "resourceClaimName", str)
        if claim or name not in made:  # A status without a name says that no claim was needed.
            names[name] = claim
    return names


def _requests(name: str, spec: object, claims: Mapping[str, str], extended: object) -> tuple[tuple[str, str], ...]:
    uses = get(get(spec, "resources", dict), "claims", list)
    pairs = {(claims.get(get(use, "name", str), ""), get(use, "request", str)) for use in uses}
    # The scheduler makes one more claim for the extended resources that DRA devices stand behind.
    mappings = (each for each in get(extended, "requestMappings", list) if get(each, "containerName", str) == name)
    pairs.update((get(extended, "resourceClaimName", str), get(each, "requestName", str)) for each in mappings)
    return tuple(sorted(pair for pair in pairs if pair[0]))


def _static_uid(annotations: Mapping[str, object]) -> str:
    return get(annotations, _MIRROR, str) or require(annotations, _HASH)


def controller_of(metadata: object) -> Owner | None:
    for reference in get(metadata, "ownerReferences", list):
        if get(reference, "controller", bool):
            api_version, kind, name, uid = (get(reference, key, str) for key in ("apiVersion", "kind", "name", "uid"))
            # A Deployment names each ReplicaSet after itself and the hash that it labels the pods with.
            prefix, _, suffix = name.rpartition("-")
            has_hash = suffix == get(get(metadata, "labels", dict), "pod-template-hash", str)
            return Owner(api_version, kind, name, uid, prefix if kind == "ReplicaSet" and has_hash else "")
    return None


def _container(
    name: str,
    spec: object,
    status: Mapping[str, object],
    annotations: Mapping[str, object],
    claims: tuple[tuple[str, str], ...],
    *,
    is_init: bool,
) -> ApiContainer:
    resources = get(spec, "resources", dict)
    desired = Resources.from_requirements(resources)
    others = (expect(each, str, "requests") for each in get(resources, "requests", dict).keys() - {"cpu", "memory"})
    policies = _by("resourceName", get(spec, "resizePolicy", list))
    return ApiContainer(
        name,
        desired,
        _allocated(status, desired),
        cpu_resize_policy=_resize_policy(policies.get("cpu")),
        memory_resize_policy=_resize_policy(policies.get("memory")),
        classes=_classes(annotations, f"container.{name}"),
        claims=claims,
        id=get(status, "containerID", str).rpartition("://")[2][:_MAX_TEXT_LENGTH],
        other_requests=tuple(sorted(others)),
        is_init=is_init,
    )


def _allocated(status: Mapping[str, object], desired: Resources) -> Resources | None:
    """`allocatedResources` has only requests, and 1.32 hides it. The rest comes from the resources in effect."""
    requests, in_effect = get(status, "allocatedResources", dict), get(status, "resources", dict)
    has_limits = desired.cpu_limit_millis is not None or desired.memory_limit_bytes is not None
    if status.get("resources") is None and (has_limits or not requests):
        return None  # Requests alone would read as "no limits".
    return Resources.from_requirements(in_effect | {"requests": requests} if requests else in_effect)


def _resize_policy(policy: object) -> ResizePolicy | None:
    return _RESIZE_POLICIES.get(get(policy, "restartPolicy", str) or "NotRequired")


def _resize(status: object) -> Resize:
    conditions = _by(
        "type", (entry for entry in get(status, "conditions", list) if get(entry, "status", str) == "True")
    )
    # With both conditions, an earlier resize is being applied while a later one waits. The pending one wins,
    # since it is the answer to the spec as it stands.
    if condition := conditions.get("PodResizePending"):
        state = ResizeState.INFEASIBLE if condition.get("reason") == "Infeasible" else ResizeState.DEFERRED
    elif condition := conditions.get("PodResizeInProgress"):
        state = ResizeState.FAILED if condition.get("reason") == "Error" else ResizeState.IN_PROGRESS
    else:
        state = _OLD_RESIZE_STATES.get(get(status, "resize", str), ResizeState.NONE)
    return Resize(state, get(condition, "message", str)[:_MAX_TEXT_LENGTH])


def _classes(annotations: Mapping[str, object], level: str) -> tuple[ClassRequest, ...]:
    return tuple(
        ClassRequest(resource, get(annotations, key, str)[:_MAX_TEXT_LENGTH])
        for resource in sorted((RDT, BLOCKIO))
        if (key := f"{resource}.resources.beta.kubernetes.io/{level}") in annotations
    )


def _by(key: str, entries: Iterable[Any]) -> dict[str, dict[str, object]]:
    return {require(entry, key): entry for entry in entries}
