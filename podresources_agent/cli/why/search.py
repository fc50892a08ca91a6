"""Gathers rejections from the agents and from the API server, and says what the result may lack."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.targets.answers import Answer, Answers
from podresources_agent.cli.targets.target import Target, node_of
from podresources_agent.cli.why.records import RejectionRecord, events, failed_pods, merged, with_controllers
from podresources_agent.client import Client, UnimplementedError
from podresources_agent.messages.rejections import is_older, matching_workloads, may_belong

_FIX = "Set pod-metadata to true (podMetadata.enabled in the chart)"


class _Seen(NamedTuple):
    records: list[RejectionRecord]
    # The agent has a source of pods, and lists all that it has noted.
    can_see: bool


class Search(NamedTuple):
    # Each pod has one record. The latest comes last.
    records: list[RejectionRecord]
    # Their warnings say what the records may lack.
    answers: Answers[_Seen]
    # On some node, even a rejected pod that still exists could be missing.
    is_blind: bool
    # On some node, a rejected pod that has been deleted could be missing.
    may_have_missed: bool
    # These pods have names like those of the workload's pods, but no source names their owner.
    unclaimed: list[str]


def search(target: Target, namespace: str, workload: str, since: datetime | None) -> Search:
    """An empty `namespace` or `workload` means all."""
    nodes = target.as_nodes()
    pods, of_events = (failed_pods(nodes, namespace), events(nodes, namespace)) if nodes else (None, None)
    lack = _lack(has_pods=pods is not None, has_events=of_events is not None, is_cluster=bool(nodes))

    def fetch(client: Client) -> Answer[_Seen]:
        node = node_of(client)
        try:
            reply = client.list_rejections(namespace=namespace, workload=workload, since=since)
        except UnimplementedError:
            text = f"the agent is of an older release, which cannot list rejections{lack}. Upgrade it"
            return Answer(_Seen([], can_see=False), warnings=[text])
        rejections = list(reply.rejections)
        # A status does not date a readmission, but the agent may have noted it before `since`.
        if since and (undated := {each.rejection.uid for each in pods or () if each.node == node and not each.time}):
            older = client.list_rejections(namespace=namespace, workload=workload).rejections
            rejections += [each for each in older if each.uid in undated]
        has_lost = reply.truncated or any(gap.cause == pb.Gap.NOT_SAVED for gap in reply.gaps)
        seen = _Seen([RejectionRecord(node, each) for each in rejections], reply.has_source and not has_lost)
        return Answer(seen, warnings=list(_caveats(reply, lack)))

    # The API server's records are an answer even if no agent gives one.
    answers = nodes.gather(fetch) if nodes and nodes.is_many and pods is not None else target.ask(fetch)
    seen = answers.values.values()
    records = merged([*(record for each in seen for record in each.records), *(pods or ())], of_events or ())
    if nodes and nodes.is_chosen:
        asked = {*answers.values, *answers.failures, nodes.node}
        records = [each for each in records if each.node in asked]
    records = [each for each in records if not (since and is_older(each.rejection, since.timestamp()))]
    records = with_controllers(nodes, records) if nodes else records
    unclaimed: list[str] = []
    if workload:
        # Only the pod itself proves that it has no owner.
        ownerless = (each.rejection for each in records if not (each.api_pod or each.rejection.workloads))
        unclaimed = [each.name for each in ownerless if may_belong(each, workload)]
        records = [each for each in records if matching_workloads(each.rejection, workload)]
    records.sort(key=lambda each: (each.time, each.rejection.seen.ToMicroseconds(), each.rejection.name))
    may_have_missed = not all(each.can_see for each in seen)
    return Search(records, answers, may_have_missed and pods is None, may_have_missed, unclaimed)


def _lack(*, has_pods: bool, has_events: bool, is_cluster: bool) -> str:
    """Say what is missing on a node whose agent lists nothing."""
    if has_pods and has_events:
        return ", so a deleted pod is known only while kubelet's Event lasts, usually for an hour"
    if has_pods:
        return ", and you may not list Events, so deleted pods are missing"
    if has_events:
        return ", and you may not list pods, so a rejection is known only while kubelet's Event lasts"
    return f"{', and you may list neither pods nor Events' * is_cluster}, so rejections may be missing"


def _caveats(reply: pb.ListRejectionsResponse, lack: str) -> Iterator[str]:
    if not reply.has_source:
        yield f"the agent cannot read pod statuses from the API server or kubelet{lack}. {_FIX}"
    elif reply.truncated:
        yield "the agent lists only its latest rejections, so older ones may be missing"
    elif reply.gaps:
        yield "the agent was not recording for part of the time, so pods that were deleted meanwhile may be missing"
