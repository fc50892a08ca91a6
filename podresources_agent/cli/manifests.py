"""Finds the pods in Kubernetes manifests: bare, or as the templates of workloads."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from podresources_agent.core.fit.spec import parse_spec
from podresources_agent.node.yaml_documents import Value, parse_documents

# Room for a rendered chart with its CRDs.
MAX_BYTES = 16 << 20

_WORKLOADS = ("DaemonSet", "Deployment", "Job", "ReplicaSet", "ReplicationController", "StatefulSet")
_SPEC_PATHS = {
    "Pod": "spec",
    "PodTemplate": "template.spec",
    "CronJob": "spec.jobTemplate.spec.template.spec",
    **dict.fromkeys(_WORKLOADS, "spec.template.spec"),
}
_BUILT_IN_GROUPS = ("", "apps", "batch", "extensions")
# Kubernetes reads it as octal unless it is quoted, and the quotes are gone by now.
_OCTAL = re.compile(r"\+?0+[1-7][0-7]+")


class Manifest(NamedTuple):
    # Such as "Deployment/web".
    title: str
    spec: dict[str, Value]
    # It is a pod that the API server has already.
    exists: bool


def find_pods(data: bytes) -> list[Manifest]:
    """Objects without a pod are passed over. A ValueError names the object and the field at fault."""
    return [
        manifest
        for number, document in enumerate(parse_documents(data, MAX_BYTES), 1)
        if document is not None
        for manifest in _in_object(document, f"document {number}")
    ]


def _in_object(value: Value, where: str, implied_kind: str = "") -> Iterator[Manifest]:
    if isinstance(value, list):
        for index, item in enumerate(value, 1):
            yield from _in_object(item, f"{where}, item {index}", implied_kind)
        return
    kind = _at(value, "kind") or implied_kind
    if not isinstance(value, dict) or not isinstance(kind, str) or not kind:
        raise ValueError(f"{where} is no Kubernetes object: it has no kind")
    if kind.endswith("List") and "items" in value:
        # The API server leaves out the kinds of a list's items.
        yield from _in_object(value["items"] or [], where, kind.removesuffix("List"))
        return
    name = _at(value, "metadata.name") or _at(value, "metadata.generateName")
    title = f"{kind}/{name}" if isinstance(name, str) else f"{kind} ({where})"
    paths = _specs(kind, value)
    for path, spec in paths.items():
        try:
            spec = _checked(spec)
        except ValueError as error:
            raise ValueError(f"{title}, in {path}: {error}") from None
        exists = kind == "Pod" and bool(_at(value, "metadata.uid"))
        yield Manifest(title if len(paths) == 1 else f"{title} {path.removesuffix('.spec')}", spec, exists)


def _specs(kind: str, value: dict[str, Value]) -> dict[str, Value]:
    """By their paths."""
    group = str(value.get("apiVersion") or "").rpartition("/")[0]
    known = next((known for known in _SPEC_PATHS if known.lower() == kind.lower()), None)
    if known is None or group not in _BUILT_IN_GROUPS:
        return dict(_templates(value.get("spec"), "spec"))
    return {_SPEC_PATHS[known]: _at(value, _SPEC_PATHS[known])}


def _templates(value: Value, path: str) -> Iterator[tuple[str, Value]]:
    """In a custom resource. Operators keep them at any depth, under keys such as template or workerTemplate."""
    if path.lower().endswith("template") and _at(value, "spec.containers") is not None:
        yield f"{path}.spec", _at(value, "spec")
    elif isinstance(value, dict):
        for key, child in value.items():
            yield from _templates(child, f"{path}.{key}")
    elif isinstance(value, list):
        for index, child in enumerate(value):
            yield from _templates(child, f"{path}[{index}]")


def _checked(spec: Value) -> dict[str, Value]:
    if not isinstance(spec, dict):
        raise ValueError("expected a pod's spec")
    parse_spec(spec)
    for containers in (spec.get("initContainers"), spec.get("containers")):
        for container in containers if isinstance(containers, list) else ():
            for amounts in (_at(container, "resources.requests"), _at(container, "resources.limits")):
                for resource, text in amounts.items() if isinstance(amounts, dict) else ():
                    if _OCTAL.fullmatch(str(text)):
                        raise ValueError(f"{resource}: {text} is octal in YAML unless it is quoted; drop the zero")
    return spec


def _at(value: Value, path: str) -> Value:
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value
