"""Sorts the objects of a file into workloads and objects that run no pods. None is passed over."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from podresources_agent.cli.manifests import argo, kubevirt
from podresources_agent.cli.manifests.kinds import BUILT_IN_GROUPS, FAITHFUL_OPERATORS, SPEC_PATHS, runs_no_pods
from podresources_agent.cli.manifests.replicas import Keys, replicas_along
from podresources_agent.cli.manifests.workload import Spec, Workload, at, maps_at, workload_of
from podresources_agent.model.json_fields import find
from podresources_agent.yaml_documents import Value, parse_documents

# This leaves room for a rendered chart with its CRDs.
MAX_BYTES = 16 << 20
MAX_OBJECTS = 10_000

# A repeated key hides the earlier one, as when files are joined without "---". Charts repeat other keys, such as
# labels, so only these must be unique.
_UNIQUE_KEYS = ("kind", "spec", "template", "containers", "initContainers", "resources", "requests", "limits")
_EXISTS = "This pod exists already. The answer is for a second copy, so what the existing pod holds counts as taken."
_MAY_RUN_PODS = "this kind of object may create pods, but has no pod template. Pass one of its pods instead"
_NO_TEMPLATE = "the object has containers outside a pod template. Pass one of its pods instead"
_MAY_CHANGE = (
    "its template would be admitted, but its operator may add containers or resources. Pass one of its pods instead, "
    "or use --trust-templates"
)
_AS_WRITTEN = "The answer is for the template as written. The operator may create different pods."


class Contents(NamedTuple):
    workloads: list[Workload]
    # These are the titles of the objects that run no pods.
    skipped: list[str]


def find_workloads(data: bytes, *, trust_templates: bool = False) -> Contents:
    """A ValueError names the invalid object and field."""
    contents = Contents([], [])
    for number, document in enumerate(parse_documents(data, MAX_BYTES, _UNIQUE_KEYS), 1):
        for title, kind, value in _objects(document, f"document {number}") if document is not None else ():
            group = str(value.get("apiVersion") or "").rpartition("/")[0]
            _check_spelling(title, group, kind)
            if runs_no_pods(group, kind):
                contents.skipped.append(title)
            else:
                found = _workloads(title, group, kind, value, trust_templates)
                _add(contents, title, (_identified(each, kind * (group in BUILT_IN_GROUPS), value) for each in found))
            if len(contents.workloads) + len(contents.skipped) > MAX_OBJECTS:
                raise ValueError(f"more than {MAX_OBJECTS} objects and pod templates")
    return contents


def _check_spelling(title: str, group: str, kind: str) -> None:
    letters = re.sub(r"\W", "", unicodedata.normalize("NFKC", kind)).lower()
    meant = next((each for each in SPEC_PATHS if each.lower() == letters), kind)
    if group in BUILT_IN_GROUPS and meant != kind:
        raise ValueError(f"{title}: Kubernetes has no such kind; did you mean {meant}?")


def _add(contents: Contents, title: str, found: Iterator[Workload]) -> None:
    try:
        contents.workloads.extend(list(islice(found, MAX_OBJECTS + 1)) or [Workload(title, doubt=_MAY_RUN_PODS)])
    except ValueError as error:
        raise ValueError(f"{title}, {error}") from None


def _identified(workload: Workload, kind: str, value: Spec) -> Workload:
    labels = find(value, dict, "spec", "selector", "matchLabels")
    name, namespace = (find(value, str, "metadata", key) for key in ("name", "namespace"))
    selector = ",".join(f"{key}={text}" for key, text in labels.items() if text)
    return workload._replace(kind=kind, name=name, namespace=namespace, selector=selector)


def _objects(value: Value, where: str, implied_kind: str = "") -> Iterator[tuple[str, str, Spec]]:
    if isinstance(value, list):
        for index, item in enumerate(value, 1):
            yield from _objects(item, f"{where}, item {index}", implied_kind)
        return
    kind = at(value, "kind") or implied_kind
    if not isinstance(value, dict) or not isinstance(kind, str) or not kind:
        raise ValueError(f"{where} is not a Kubernetes object: it has no kind")
    if kind.endswith("List") and "items" in value:
        # The API server leaves out the kinds and versions of a list's items.
        items = value["items"] or []
        if kind != "List" and isinstance(items, list):
            items = [
                {"apiVersion": value.get("apiVersion"), **each} if isinstance(each, dict) else each for each in items
            ]
        yield from _objects(items, where, kind.removesuffix("List"))
        return
    name = at(value, "metadata.name") or at(value, "metadata.generateName")
    yield f"{kind[:64]}/{name[:253]}" if isinstance(name, str) else f"{kind[:64]} ({where})", kind, value


def _workloads(title: str, group: str, kind: str, value: Spec, trust_templates: bool) -> Iterator[Workload]:
    if group in BUILT_IN_GROUPS and (path := SPEC_PATHS.get(kind)):
        workload = workload_of(title, _built_in_spec(value, path), path)._replace(pod=value if kind == "Pod" else None)
        exists = kind == "Pod" and at(value, "metadata.uid") and at(value, "status.phase") != "Failed"
        workload = workload._replace(replicas=replicas_along(value, path.split(".")))
        yield workload._replace(notes=(_EXISTS, *workload.notes), is_alone=True) if exists else workload
    elif (group, kind) in kubevirt.PATHS:
        path = kubevirt.PATHS[group, kind]
        yield kubevirt.launcher_pod(title, value, path)._replace(replicas=replicas_along(value, path.split(".")))
    elif (group, kind) in argo.PATHS:
        # A workflow's steps mostly run one after another.
        yield from (each._replace(is_alone=True) for each in argo.step_pods(title, value, argo.PATHS[group, kind]))
    else:
        yield from _templates(title, value, trust_templates or (group, kind) in FAITHFUL_OPERATORS)


def _built_in_spec(value: Value, path: str) -> Value:
    for key in path.split("."):
        if stray := next((name for name in ("containers", "initContainers") if at(value, name)), None):
            raise ValueError(f"{stray} belongs in {path}")
        value = at(value, key)
    return value


def _templates(title: str, value: Spec, is_trusted: bool) -> Iterator[Workload]:
    body = {key: value[key] for key in value if key not in ("metadata", "status")}
    found = list(islice(_with_containers(body, ()), MAX_OBJECTS + 1))
    for keys, spec in found:
        path = "".join(f"[{key}]" if isinstance(key, int) else f".{key[:64]}" for key in keys).removeprefix(".")
        place = f"{title} {path.removesuffix('.spec')}" if len(found) > 1 else title
        if not path.lower().endswith(("template.spec", "podspec")):
            yield Workload(place, doubt=_NO_TEMPLATE)
            continue
        # Some operators name the containers themselves.
        named: list[Value] = [{"name": f"#{n}", **each} for n, each in enumerate(maps_at(spec, "containers"), 1)]
        workload = workload_of(place, {**spec, "containers": named}, path)._replace(replicas=replicas_along(body, keys))
        yield workload if is_trusted else workload._replace(doubt=_MAY_CHANGE, notes=(*workload.notes, _AS_WRITTEN))


def _with_containers(value: Value, path: Keys) -> Iterator[tuple[Keys, Spec]]:
    """Finds the containers in a custom resource, where they can be at any depth."""
    if isinstance(value, list):
        for index, child in enumerate(value):
            yield from _with_containers(child, (*path, index))
    elif isinstance(value, dict):
        containers = value.get("containers")
        if isinstance(containers, list) and any(isinstance(each, dict) for each in containers):
            yield path, value
            return
        for key, child in value.items():
            yield from _with_containers(child, (*path, key))
