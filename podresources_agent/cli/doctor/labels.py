"""This checks each reason why pod labels can be empty."""

import asyncio
from collections.abc import Iterator
from dataclasses import replace

from podresources_agent.cli.doctor.fixes import fix_for
from podresources_agent.cli.render.doctor import Diagnosis, Level
from podresources_agent.cli.render.words import abridged, count
from podresources_agent.kube.errors import ApiError
from podresources_agent.kube.watch import Watcher
from podresources_agent.model.labels import LabelFilter
from podresources_agent.model.pods import PodName
from podresources_agent.settings.schema import Settings
from podresources_agent.sources.apiserver.table import PodTable

_EMPTY = "pod labels are empty"
_ALL_LOST = f"{_EMPTY}; owners, desired resources, resize states and requested classes are unknown"


def examine_labels(
    settings: Settings, kubelet_pods: set[PodName] | None, kubelet_labels: set[str] | None
) -> Iterator[Diagnosis]:
    """`kubelet_labels` has the names of the labels in kubelet's Pods API, if that answers."""
    if not settings.pod_metadata and kubelet_labels is not None:
        # Nobody has asked for labels, so their absence is no fault.
        found = _allow_list(settings, kubelet_labels)
        yield found if settings.labels else replace(found, level=Level.NOTE)
        return
    if not settings.pod_metadata:
        fix = "set --pod-metadata=true, name the labels with --labels, and allow list and watch on pods"
        level = Level.WARN if settings.labels else Level.NOTE
        yield Diagnosis(level, "labels", "pod-metadata is off, and kubelet's Pods API is not in use", _ALL_LOST, fix)
        return
    lost = _ALL_LOST if kubelet_labels is None else "a change of labels is seen only when kubelet's pods are listed"
    watcher = Watcher(settings.kubeconfig, settings.node, PodTable(LabelFilter(["*"])))
    try:
        pods = asyncio.run(watcher.try_once()).pods.values()
    except ApiError as error:
        fix = fix_for("api-server", error.cause_type, settings)
        yield Diagnosis(Level.FAIL, "api-server", str(error), lost, fix)
        if not settings.labels:
            yield _allow_list(settings, set())
        return
    yield Diagnosis(Level.OK, "api-server", f"it lists {count(len(pods), 'pod')} on the node {settings.node}")

    # Without kubelet's pods to compare with, a node that has no pods at all is still suspicious.
    if kubelet_pods.isdisjoint((pod.namespace, pod.name) for pod in pods) if kubelet_pods else not pods:
        yield Diagnosis(
            Level.FAIL if kubelet_pods else Level.WARN,
            "node-name",
            f"the API server has none of kubelet's pods on a node named {settings.node}",
            lost,
            "set --node-name, or NODE_NAME from spec.nodeName, to the name that 'kubectl get nodes' shows",
        )
    yield _allow_list(settings, {name for pod in pods for name, _ in pod.labels})


def exporter_advice(settings: Settings) -> Diagnosis:
    """Doctor cannot see an exporter's settings, so it always gives this advice."""
    return Diagnosis(
        Level.NOTE,
        "exporters",
        "if an exporter's pod and namespace labels are empty, the exporter may use the wrong socket: "
        "device-plugins/kubelet.sock has no pod-resources API, and a socket that is mounted as a file stops "
        "working when its server restarts",
        fix=f"mount the directory {settings.socket.parent} in the exporter, and use {settings.socket.name} there",
    )


def _allow_list(settings: Settings, names: set[str]) -> Diagnosis:
    present = f"; this node's pods have {abridged(sorted(names), 100)}" if names else ""
    fix = f"name the labels to serve with --labels{present}"
    if not settings.labels:
        # Publishing the NodeResourceTopology turns the source of pods on for its own sake.
        level = Level.NOTE if settings.publish_topology else Level.WARN
        return Diagnosis(level, "labels", "--labels is not set, so no label is served", _EMPTY, fix)
    if served := sorted(filter(LabelFilter(settings.labels).allows, names)):
        return Diagnosis(Level.OK, "labels", f"serving {abridged(served, 100)}")
    return Diagnosis(Level.WARN, "labels", f"no pod here has a label in {','.join(settings.labels)}", _EMPTY, fix)
