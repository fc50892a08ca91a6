"""Works out the pods that Argo Workflows makes from a workflow's templates."""

from collections.abc import Iterator

from podresources_agent.cli.manifests.workload import (
    Spec,
    Workload,
    at,
    map_at,
    maps_at,
    placement_of,
    support_container,
    workload_of,
)
from podresources_agent.fit.spec import parse_spec
from podresources_agent.yaml_documents import Value

PATHS = {
    **{("argoproj.io", kind): "spec" for kind in ("Workflow", "WorkflowTemplate", "ClusterWorkflowTemplate")},
    ("argoproj.io", "CronWorkflow"): "spec.workflowSpec",
}

_RUN_A_POD = ("container", "containerSet", "data", "http", "plugin", "resource", "script")
_SHAPE_A_POD = {"container", "containerSet", "initContainers", "podSpecPatch", "script", "sidecars"}
_EXECUTOR_MEMORY = 512 << 20
_NO_DEFAULTS = "This assumes that the workflow controller's configuration adds no resources to its containers."
_EXECUTOR = "whether the workflow controller gives limits to Argo's init and wait containers"
_UNPINNED = (
    "The pod's CPUs and memory are pinned only if the workflow controller makes Argo's own containers Guaranteed."
)


def step_pods(title: str, value: Spec, path: str) -> Iterator[Workload]:
    workflow = map_at(value, path)
    if workflow.get("workflowTemplateRef"):
        yield Workload(
            title, doubt="its templates are in the object that workflowTemplateRef names. Pass that object instead"
        )
    for hook in map_at(workflow, "hooks").values():
        yield from _referred(title, hook)
    for index, template in enumerate(maps_at(workflow, "templates")):
        yield from _template(f"{title} {_name(template, index)}", template, workflow, f"{path}.templates[{index}]")


def _template(title: str, template: Spec, workflow: Spec, path: str) -> Iterator[Workload]:
    # Generated manifests have empty fields for the other types of template.
    if template.keys() & {"steps", "dag", "suspend"} and not any(map(template.get, _RUN_A_POD)):
        for index, step in enumerate(_steps(template)):
            place = f"{title} {_name(step, index)}"
            for call in (step, *map_at(step, "hooks").values()):
                yield from _referred(place, call)
            if inline := map_at(step, "inline"):
                yield from _template(place, inline, workflow, f"{path}, inline")
        return
    main = maps_at(template, "containerSet.containers") or [
        {"name": "main", **map_at(template, key)} for key in ("container", "script") if template.get(key)
    ]
    init, others = maps_at(template, "initContainers"), [*main, *maps_at(template, "sidecars")]
    defaults = map_at(workflow, "templateDefaults")
    if not main:
        yield Workload(
            title, doubt="the template has no container or script, but may create pods. Pass one of those pods instead"
        )
    elif template.get("podSpecPatch") or workflow.get("podSpecPatch") or defaults.keys() & _SHAPE_A_POD:
        yield Workload(title, doubt="a podSpecPatch or templateDefaults changes its pod. Pass that pod instead")
    elif any("{{" in str(each.get("resources")) for each in (*init, *others)):
        yield Workload(title, doubt="the template's resources contain {{parameters}}. Pass its pod instead")
    else:
        placement = placement_of(template, defaults, workflow)
        bare = workload_of(title, _pod({"name": "init"}, init, {"name": "wait"}, others) | placement, path)
        workload = bare._replace(notes=(*bare.notes, _NO_DEFAULTS))
        first, wait = (support_container(name, _EXECUTOR_MEMORY) for name in ("init", "wait"))
        limited = _pod(first, init, wait, others) | placement
        yield workload.or_else([limited], _EXECUTOR, _UNPINNED) if parse_spec(limited).is_guaranteed else workload


def _pod(first: Spec, init: list[Spec], wait: Spec, others: list[Spec]) -> Spec:
    return {"initContainers": [first, *init], "containers": [wait, *others]}


def _steps(template: Spec) -> Iterator[Spec]:
    """The steps come in groups that run side by side."""
    groups = template.get("steps") or []
    for group in groups if isinstance(groups, list) else [groups]:
        yield from maps_at({"steps": group}, "steps")
    yield from maps_at(template, "dag.tasks")


def _referred(title: str, call: Value) -> Iterator[Workload]:
    if at(call, "templateRef"):
        yield Workload(title, doubt="its template is in the object that templateRef names. Pass that object instead")


def _name(value: Spec, index: int) -> str:
    return name[:64] if isinstance(name := value.get("name"), str) else f"#{index + 1}"
