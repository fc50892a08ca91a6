"""What the API server knows that decides a pod's room: the Nodes, their pods, DeviceClasses and quotas."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from http import HTTPStatus
from typing import TYPE_CHECKING

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.manifests.workload import Workload
from podresources_agent.cli.room import scheduler
from podresources_agent.cli.room.scheduler import Json
from podresources_agent.cluster.apiserver import RequestError
from podresources_agent.fit.inquiry import DEVICE_CLASS
from podresources_agent.fit.spec import is_extended
from podresources_agent.fit.totals import controller_kind
from podresources_agent.model.json_fields import find
from podresources_agent.sources.apiserver.pods import controller_of

if TYPE_CHECKING:
    from podresources_agent.cli.targets.nodes import Nodes

_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"


class ClusterView:
    """The threads that ask the nodes share it. Where the user may not read something, the answer is None."""

    def __init__(self, target: "Nodes") -> None:
        self._target = target
        self.namespace = target.cluster.namespace
        # The images are most of a Node, and of no use here.
        self._nodes = {
            node["metadata"]["name"]: {**node, "status": {"allocatable": find(node, dict, "status", "allocatable")}}
            for node in target.cluster.objects("nodes", **target.node_query)
        }
        self._totals: dict[str, pb.NodeTotals] = {}
        self._quotas: dict[str, bool] = {}
        self._may_list_pods = True

    def exclusion(self, workload: Workload, node: str) -> str:
        if not workload.specs or node not in self._nodes:
            return ""
        # The node of a pod that exists is where it was scheduled, and does not bind a new pod like it.
        spec = {**workload.spec(), "nodeName": ""} if find(workload.pod, str, "metadata", "uid") else workload.spec()
        return scheduler.exclusion(spec, self._nodes[node], is_daemon=workload.is_per_node)

    def assumed_tolerations(self, spec: Json) -> list[str]:
        return sorted({key for node in self._nodes.values() for key in scheduler.assumed_tolerations(spec, node)})

    def totals(self, node: str, resources: Collection[str]) -> pb.NodeTotals:
        """`resources` are those that the pod requests. The node has none of one that its status leaves out."""
        if node not in self._totals:
            pods = self.pods_on(node)
            self._totals[node] = pb.NodeTotals(pods=map(bound_pod, pods or ()), has_pods=pods is not None)
        totals = pb.NodeTotals()
        totals.CopyFrom(self._totals[node])
        for pod in totals.pods:  # This keeps the request small.
            for name in set(pod.requests).difference(resources):
                del pod.requests[name]
        if allocatable := scheduler.allocatable_of(self._nodes.get(node, {})):
            counted = (name for name in resources if allocatable.get(name) or not self._may_be_dra(name))
            totals.allocatable.update({name: allocatable.get(name, 0) for name in counted})
        return totals

    def lacks_in_total(self, nodes: Collection[str], requests: Mapping[str, int]) -> bool:
        """Whether all these nodes together have less of some resource left than is requested."""
        left = Counter[str]()
        for totals in (self.totals(node, requests) for node in nodes):
            for name, amount in requests.items():
                used = sum(pod.requests.get(name, 0) for pod in totals.pods)
                left[name] += max(0, totals.allocatable[name] - used) if name in totals.allocatable else amount
        return any(left[name] < amount for name, amount in requests.items())

    def pods_on(self, node: str) -> Sequence[Json] | None:
        # With a resourceVersion, the API server answers from its cache, where pods are indexed by node.
        query = {"fieldSelector": f"spec.nodeName={node},{_UNFINISHED}", "resourceVersion": "0"}
        pods = self._list("pods", "", **query) if self._may_list_pods else None
        self._may_list_pods = pods is not None
        return pods

    def pods_like(self, workload: Workload, namespace: str) -> Sequence[Json] | None:
        return self._list("pods", namespace, fieldSelector=_UNFINISHED, labelSelector=workload.selector)

    def has_quota(self, namespace: str) -> bool:
        if namespace not in self._quotas:
            self._quotas[namespace] = bool(self._list("resourcequotas", namespace))
        return self._quotas[namespace]

    def _may_be_dra(self, resource: str) -> bool:
        if not is_extended(resource):
            return False
        return resource.startswith(DEVICE_CLASS) or self._dra_resources is None or resource in self._dra_resources

    @cached_property
    def _dra_resources(self) -> set[str] | None:
        classes = self._list("resource.k8s.io/v1/deviceclasses", "")
        return None if classes is None else {find(each, str, "spec", "extendedResourceName") for each in classes}

    def _list(self, resource: str, namespace: str, **query: str) -> Sequence[Json] | None:
        try:
            return self._target.api_objects(resource, namespace, **query)
        except RequestError as error:
            # An older API server does not have this resource.
            if error.error.status == HTTPStatus.NOT_FOUND:
                return []
            raise


def bound_pod(pod: Json) -> pb.BoundPod:
    metadata = pod["metadata"]
    is_static = "kubernetes.io/config.mirror" in find(metadata, dict, "annotations")
    return pb.BoundPod(
        namespace=metadata["namespace"],
        name=metadata["name"],
        requests=scheduler.bound_requests(pod),
        controller=pb.BoundPod.Controller.Value(controller_kind(controller_of(metadata), is_static=is_static).name),
    )
