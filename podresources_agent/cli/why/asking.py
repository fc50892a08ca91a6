"""Asks an agent to explain a rejection that some source has a record of."""

from contextlib import suppress
from typing import Any, NamedTuple, TypedDict

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.manifests.workload import workload_of
from podresources_agent.cli.render.gaps import full_time
from podresources_agent.cli.render.text import Line
from podresources_agent.cli.targets.answers import Answers
from podresources_agent.cli.targets.target import node_of
from podresources_agent.cli.why.records import Json, RejectionRecord
from podresources_agent.client import Client, NotFoundError
from podresources_agent.client.calls import spec_message
from podresources_agent.model.json_fields import find

Reply = pb.ExplainRejectionResponse


class Assumptions(TypedDict):
    policy: str
    scope: str


class Explained(NamedTuple):
    reply: Reply
    node: str


class Report(NamedTuple):
    """All that `why` prints about one pod or workload."""

    # The latest comes last.
    explained: list[Explained]
    # These have the warnings, and the nodes that did not answer.
    answers: Answers[Any]
    # Whether the document has the form for many nodes.
    is_by_node: bool = False
    # A workload's rejections come before the explanation, as a table and as a document.
    table: list[Line] | None = None
    summary: Json | None = None


def explain(
    client: Client, namespace: str, name: str, assumptions: Assumptions, given: pb.Rejection | None = None
) -> Explained:
    """`given` fills in for what the agent has not seen. Raises NotFoundError if neither knows of a rejection."""
    return Explained(client.explain_rejection(namespace, name, rejection=given, **assumptions), node_of(client))


def explain_record(client: Client, record: RejectionRecord, assumptions: Assumptions) -> Explained:
    """Ask the agent on the record's node. It need not have seen the rejection."""
    given = pb.Rejection()
    given.CopyFrom(record.rejection)
    given.ClearField("seen")
    names = given.namespace, given.name
    if record.is_event:
        # The agent's own record has the real spec, and a time that can differ from the Event's by a second.
        with suppress(NotFoundError):
            return explain(client, *names, assumptions, pb.Rejection(uid=given.uid))
    with suppress(ValueError):
        specs = workload_of("", record.template or find(record.api_pod, dict, "spec"), "spec").specs
        if len(specs) == 1 and (record.template or record.api_pod):
            given.spec.CopyFrom(spec_message(specs[0]))
    explained = explain(client, *names, assumptions, given)
    if record.is_event:
        _qualify(explained.reply, record)
    return explained


def _qualify(reply: Reply, record: RejectionRecord) -> None:
    """Say what an answer lacks that rests on an Event."""
    rejection, lead = reply.rejection, "The only record of this rejection is kubelet's Event"
    if rejection.was_admitted:
        rejection.ClearField("time")  # The Event does not say when the pod started.
    elif record.template and rejection.HasField("spec"):
        reply.notes.append(
            f"{lead}. The pod's resources are taken from the present template of {rejection.workloads[0]}, "
            "because the pod's name matches that workload."
        )
        if reply.finding == Reply.EXPLAINED and reply.HasField("fit"):
            reply.finding = Reply.LIKELY
    elif reply.finding != Reply.EXPLAINED and not rejection.HasField("spec"):
        options = f"--at {full_time(rejection.time)} --node {record.node}"
        reply.notes.append(f"{lead}. If you have the pod's manifest, run why -f FILE {options}")
