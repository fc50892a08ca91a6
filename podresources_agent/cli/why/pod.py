"""Finds the rejection of one pod, which may have been deleted, and has its node explain it."""

from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import click

from podresources_agent.cli import terminal
from podresources_agent.cli.commands.lookup import (
    WantedPod,
    ambiguity,
    from_api_server,
    is_uid,
    node_uid,
    not_found,
    unscheduled,
)
from podresources_agent.cli.targets.answers import NO_ANSWER, Answer, Answers
from podresources_agent.cli.targets.target import Target
from podresources_agent.cli.why.asking import Assumptions, Explained, Report, explain, explain_record
from podresources_agent.cli.why.records import (
    Json,
    RejectionRecord,
    events,
    failed_pods,
    merged,
    pod_record,
    with_controllers,
)
from podresources_agent.client import Client, NotFoundError
from podresources_agent.model.json_fields import find

if TYPE_CHECKING:
    from podresources_agent.cli.targets.nodes import Nodes

_USE_FILE = "Pass the output of 'kubectl get pod -o yaml' with -f, or the pod's manifest with -f and --at"


class _Lookup(NamedTuple):
    """What the API server knows of the pod."""

    record: RejectionRecord | None = None
    # This is the pod that has the name now, if kubelet has not rejected it.
    successor: Json | None = None
    # False if the pod was named by its UID, or the user may not read it.
    was_read: bool = False


class _Outcome(NamedTuple):
    explained: Explained | None
    # An agent without a source of pods cannot see rejections, so one may have happened although it knows of none.
    may_have_missed: bool = False


def explain_pod(target: Target, namespace: str, name: str, assumptions: Assumptions) -> Report:
    wanted = WantedPod(namespace if is_uid(name) else target.namespace(namespace), name)
    nodes = target.as_nodes()
    record, successor, was_read = _look_up(nodes, wanted) if nodes else _Lookup()
    # The form of the output must not depend on whether the pod still exists.
    is_by_node = target.is_many and (not nodes or nodes.is_chosen or not was_read)
    fetch = partial(_fetch, target, wanted, record, assumptions)
    if not nodes or nodes.is_chosen:
        answers = target.ask(fetch)
    elif record:
        if not is_by_node:
            nodes.narrow_to(record.node)
        answers = nodes.ask(fetch)
    elif successor:
        answers = nodes.gather(fetch) if _may_have_predecessors(successor) else Answers(None, is_many=True)
        if not any(each.explained for each in answers.values.values()):
            raise click.ClickException(_not_rejected(wanted, successor))
    else:
        if not (was_read or is_uid(name)):
            terminal.note(f"You may not read {wanted} on the API server to find its node, so all nodes are asked.")
        answers = nodes.ask(fetch)
    # A controller may have tried several nodes with pods of one name.
    found = [each.explained for each in answers.values.values() if each.explained]
    found.sort(key=lambda each: each.reply.rejection.time.seconds)
    if not found:
        if target.wants_document and is_by_node:
            answers.show_document(only=[])
        absence = f"The API server has no pod {wanted}. " if was_read and not (record or successor) else ""
        terminal.note(f"{absence}No agent that answered has seen a rejection of {wanted}. {_USE_FILE}.")
        answers.exit(NO_ANSWER if any(each.may_have_missed for each in answers.values.values()) else 1)
    if record and record.node == found[-1].node:  # Then it does not matter what the other nodes may have missed.
        answers.warnings.clear()
    if successor and found[-1].reply.rejection.uid != node_uid(successor):
        terminal.note(f"Kubelet has not rejected the present {wanted}. This is an earlier pod of that name.")
    return Report(found if is_by_node else found[-1:], answers, is_by_node)


def _fetch(
    target: Target, wanted: WantedPod, record: RejectionRecord | None, assumptions: Assumptions, client: Client
) -> Answer[_Outcome]:
    try:
        # Only the pod's own node is told of its rejection. The others may have seen earlier pods of that name.
        if record and record.node == client.node:
            return Answer(_Outcome(explain_record(client, record, assumptions)))
        return Answer(_Outcome(explain(client, wanted.namespace, wanted.name, assumptions)))
    except NotFoundError as error:
        if not target.is_many:
            raise not_found(NotFoundError(f"{error}. {_USE_FILE}", error.stale)) from None
        return Answer(_Outcome(None, may_have_missed=error.stale), warnings=[str(error)] if error.stale else [])


def was_rejected(target: Target, namespace: str, name: str) -> bool:
    """Return whether any source knows of a rejection of this pod. This prints nothing."""

    def fetch(client: Client) -> Answer[bool]:
        try:
            client.explain_rejection(namespace, name)
        except NotFoundError:
            return Answer(False)
        return Answer(True)

    if (nodes := target.as_nodes()) and _look_up(nodes, WantedPod(namespace, name)).record:
        return True
    return any(target.gather(fetch).values.values())


def _look_up(nodes: "Nodes", wanted: WantedPod) -> _Lookup:
    pod, was_read, records = None, False, list[RejectionRecord]()
    if is_uid(wanted.name):
        records = [each for each in failed_pods(nodes, wanted.namespace) or () if each.rejection.uid == wanted.name]
    else:
        was_read = True
        with suppress(NotFoundError):
            pod = from_api_server(nodes, wanted)
            was_read = pod is not None
        records = list(filter(None, [pod_record(pod)]))
    of_events = events(nodes, wanted.namespace or find(pod, str, "metadata", "namespace"), wanted.name) or []
    if records:
        return _Lookup(merged(records, of_events)[0], None, was_read)
    records = [each for each in of_events if not nodes.names or each.node in nodes.names]
    if len(names := {f"{each.rejection.namespace}/{each.rejection.name}" for each in records}) > 1:
        raise ambiguity(wanted.name, sorted(names))
    if not records:
        return _Lookup(None, pod, was_read)
    latest = max(records, key=lambda each: each.time)
    if pod and latest.rejection.uid == node_uid(pod):
        # Kubelet sends the Event first, and the pod's status only once its containers have stopped.
        return _Lookup(latest._replace(api_pod=pod), None, was_read)
    return _Lookup(with_controllers(nodes, [latest])[0], pod, was_read)


def _may_have_predecessors(pod: Json) -> bool:
    """A generated name is never used twice. A StatefulSet sets generateName too, but numbers its pods itself."""
    labels = find(pod, dict, "metadata", "labels")
    return not find(pod, str, "metadata", "generateName") or "statefulset.kubernetes.io/pod-name" in labels


def _not_rejected(wanted: WantedPod, pod: Json) -> str:
    if not find(pod, str, "spec", "nodeName"):
        return unscheduled(wanted, pod)
    return f"kubelet has not rejected {wanted}: its phase is {find(pod, str, 'status', 'phase')}"
