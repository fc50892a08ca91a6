"""Builds the metrics of pods and containers: alignment, drift, resizes and classes."""

from collections.abc import Collection, Iterator

from prometheus_client.core import Metric

from podresources_agent.model.details import Alignment, AlignmentVerdict
from podresources_agent.model.pods import Container, Pod
from podresources_agent.server.metrics.families import Families, clip

POD = ("namespace", "pod", "uid")
CONTAINER = (*POD, "container")

_IS_MISALIGNED = {AlignmentVerdict.ALIGNED: False, AlignmentVerdict.MISALIGNED: True}


def labels_of(pod: Pod) -> tuple[str, str, str]:
    return pod.namespace, pod.name, pod.uid


def pod_metrics(families: Families, pods: Collection[Pod]) -> Iterator[Metric]:
    yield families.info(
        "pod_info",
        "1 for each pod on this node.",
        (*POD, "qos_class", "owner_kind", "owner_name"),
        ((*labels_of(pod), pod.qos_class, *_owner(pod)) for pod in pods),
    )
    yield families.gauge(
        "pod_misaligned",
        "1 if the pod's CPUs, memory and devices are not local to one NUMA node, 0 if they are. Under the Topology "
        "Manager's container scope, each container is judged alone.",
        POD,
        ((labels_of(pod), _is_misaligned(pod.alignment)) for pod in pods),
    )
    yield families.info(
        "pod_resize_state",
        "Always 1. The label state gives the state of the pod's in-place resize.",
        (*POD, "state"),
        ((*labels_of(pod), pod.resize.state.name.lower()) for pod in pods if pod.resize),
    )


def container_metrics(families: Families, pods: Collection[Pod]) -> Iterator[Metric]:
    containers = [((*labels_of(pod), c.name), c) for pod in pods for c in pod.containers]
    classes = [(labels, each) for labels, container in containers for each in container.classes]
    yield families.gauge(
        "container_misaligned",
        "1 if the container's CPUs, memory and devices are not local to one NUMA node, 0 if they are.",
        CONTAINER,
        ((labels, _is_misaligned(container.alignment)) for labels, container in containers),
    )
    yield families.gauge(
        "container_drifted",
        "1 if the container's cpuset differs from what kubelet assigned, 0 if it does not.",
        CONTAINER,
        # A running init container is unlisted, and can drift like any other.
        (((*labels_of(pod), c.name), _has_drifted(c)) for pod in pods for c in pod.all_containers),
    )
    yield families.info(
        "container_class_info",
        "Always 1. The labels give the RDT or block I/O class that a container asks for, and the class that it has.",
        (*CONTAINER, "resource", "requested", "in_force"),
        ((*labels, each.resource_name, clip(each.requested or ""), each.in_force) for labels, each in classes),
    )
    yield families.info(
        "container_class_missing",
        "1 for a container that asks for an RDT or block I/O class that the node lacks.",
        (*CONTAINER, "resource"),
        ((*labels, each.resource_name) for labels, each in classes if each.missing),
    )


def _owner(pod: Pod) -> tuple[str, str]:
    return (clip(pod.owner.kind), clip(pod.owner.name)) if pod.owner else ("", "")


def _is_misaligned(alignment: Alignment | None) -> bool | None:
    return _IS_MISALIGNED.get(alignment.verdict) if alignment else None


def _has_drifted(container: Container) -> bool | None:
    if container.drift:
        return True
    return False if container.enforced and "cpu_ids" not in container.enforced.unknown_fields else None
