"""Finds what makes a manifest a doubtful question for this node's agent."""

from collections.abc import Iterator

from podresources_agent.cli.manifests.workload import Workload
from podresources_agent.model.json_fields import find
from podresources_agent.sources.apiserver.rejections import rejection_of

_HOSTNAME = "kubernetes.io/hostname"


def other_node(workload: Workload, node: str) -> str:
    """Returns a sentence if the pod is for another node than this one."""
    spec = workload.specs[0] if workload.specs else None
    if named := find(spec, str, "nodeName"):
        is_other = named.lower() != node.lower()
    else:
        # Only one of a node's name and its hostname may have a domain.
        named = find(spec, str, "nodeSelector", _HOSTNAME)
        is_other = named.lower().partition(".")[0] not in ("", node.lower().partition(".")[0])
    return f"{workload.title} names the node {named[:253]}, but this agent is on {node}" if is_other else ""


def warnings(workload: Workload, node: str) -> Iterator[str]:
    """`node` is empty if many are asked."""
    if node:
        yield from filter(None, [other_node(workload, node)])
    if rejection := rejection_of(workload.pod):
        yield (
            f"{workload.title} was already rejected with {rejection.reason or 'no reason'}, and kubelet will not try "
            "it again. This verdict is for a new pod like it; run 'why -f' for the rejection"
        )
