"""Takes the pod for `why` from a file."""

from collections.abc import Sequence
from datetime import datetime

import click

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.commands.fit import read_manifest
from podresources_agent.cli.commands.lookup import node_uid, not_found, split_name
from podresources_agent.cli.manifests.placement import other_node
from podresources_agent.cli.manifests.workload import Workload
from podresources_agent.cli.targets.answers import Answer
from podresources_agent.cli.targets.target import Target, node_of
from podresources_agent.cli.why.asking import Assumptions, Explained, Report, explain
from podresources_agent.cli.why.records import pod_record
from podresources_agent.client import Client, NotFoundError
from podresources_agent.client.calls import spec_message
from podresources_agent.model.json_fields import encodable, find
from podresources_agent.sources.apiserver.rejections import rejection_of


def explain_file(
    target: Target, file: str, argument: str | None, namespace: str, at: datetime | None, assumptions: Assumptions
) -> Report:
    namespace, name = (namespace, "") if argument is None else split_name(argument, namespace)
    workload = _choose(read_manifest(file, trust_templates=False).workloads, namespace, name)
    if target.is_many:
        # Any node would explain a rejection that it is told of, although only one has made it.
        if not (node := find(workload.specs[0], str, "nodeName")):
            raise click.UsageError(f"{workload.title} does not name the node that rejected it: give one --node")
        target.narrow_to(node)
    given = _rejection(workload, namespace, name, at)

    def fetch(client: Client) -> Answer[Explained]:
        if (node := node_of(client)) and (problem := other_node(workload, node)):
            raise click.UsageError(f"{problem}: ask the agent on that node")
        try:
            return Answer(explain(client, given.namespace, given.name, assumptions, given))
        except NotFoundError as error:
            text = f"{error}. The file shows no rejection either: give the time of the rejection with --at"
            raise not_found(NotFoundError(text, error.stale)) from None

    answers = target.ask(fetch)
    return Report(list(answers.values.values()), answers)


def _metadata(workload: Workload, key: str) -> str:
    return encodable(find(workload.pod, str, "metadata", key))


def _choose(workloads: Sequence[Workload], namespace: str, name: str) -> Workload:
    """A workload's template has no name of its own, so it can stand for any pod."""

    def is_meant(each: Workload) -> bool:
        is_named = name in ("", _metadata(each, "name"), _metadata(each, "uid")) or not _metadata(each, "name")
        return is_named and (namespace in ("", _metadata(each, "namespace")) or not _metadata(each, "namespace"))

    found = list(filter(is_meant, workloads))
    found = [each for each in found if rejection_of(each.pod)] or found
    if not found:
        raise click.UsageError(f"the file has no pod {'/'.join(filter(None, (namespace, name)))}".rstrip())
    if len(found) > 1:
        titles = ", ".join(each.title for each in found[:5])
        raise click.UsageError(
            f"the file has {len(found)} pods, such as {titles}: give the name of one, or remove the others"
        )
    (workload,) = found
    if len(workload.specs) != 1 or workload.doubt:
        raise click.UsageError(f"{workload.title} does not show exactly what the pod requested: pass the pod itself")
    return workload


def _rejection(workload: Workload, namespace: str, name: str, at: datetime | None) -> pb.Rejection:
    record, phase = pod_record(workload.pod), find(workload.pod, str, "status", "phase")
    if phase and not (record or at):
        raise click.ClickException(f"the status of {workload.title} shows no rejection: its phase is {phase[:64]}")
    given = record.rejection if record else pb.Rejection(uid=encodable(node_uid(workload.pod)))
    given.namespace = _metadata(workload, "namespace") or namespace
    given.name = _metadata(workload, "name") or name or encodable(workload.title)
    given.spec.CopyFrom(spec_message(workload.specs[0]))
    if at:
        given.time.seconds, given.was_admitted = int(at.timestamp()), False
    return given
