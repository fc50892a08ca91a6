"""Explains a rejection whose message has a device plugin's error. What other pods held is then no cause."""

import re

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.fit.spec import is_extended
from podresources_agent.model.rejections import ALLOCATION_ERROR

Reply = pb.ExplainRejectionResponse

# Device plugins are all that kubelet calls over gRPC while it admits a pod. A long message has lost its end.
_ERROR = re.compile(r"rpc error: code = (?P<code>\w+) desc = (?P<text>.*?)(?:, which is unexpected)?\Z", re.DOTALL)
# gRPC itself gives these codes when a call does not get through.
_NO_ANSWER = ("Unavailable", "DeadlineExceeded", "Canceled")
_ONE_REPLICA = "maximum request size for shared resources is 1"
_ONE_REPLICA_NOTE = (
    "NVIDIA's plugin gives a container only one replica of a shared GPU, under MPS or with failRequestsGreaterThanOne. "
    "Ask for 1."
)


def explain(rejection: pb.Rejection) -> Reply | None:
    if rejection.reason != ALLOCATION_ERROR or not (error := _ERROR.search(rejection.message)):
        return None
    plugin, text = _plugin(rejection), error["text"].rstrip(". ")
    if error["code"] in _NO_ANSWER:
        explanation = f"kubelet's call to {plugin} failed: {text}"
    else:
        explanation = f"{plugin} refused the request: {text}"
    notes = [_ONE_REPLICA_NOTE if _ONE_REPLICA in text else "The plugin's log on that node may say more."]
    return Reply(rejection=rejection, finding=Reply.EXPLAINED, explanation=explanation, notes=notes)


def _plugin(rejection: pb.Rejection) -> str:
    """Kubelet does not say which plugin it called, so one is named only if the pod asked for no other's devices."""
    containers = (*rejection.spec.init_containers, *rejection.spec.containers)
    resources = {name for container in containers for name in container.resources.limits if is_extended(name)}
    return f"the device plugin of {resources.pop()}" if len(resources) == 1 else "a device plugin"
