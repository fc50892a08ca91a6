"""Finds the pod for `get` when it is given a container ID, a cgroup or a PID."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import click

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.render import words
from podresources_agent.cli.targets.answers import Answer, Answers
from podresources_agent.cli.targets.target import Socket, Target
from podresources_agent.client import Client, InvalidArgumentError, NotFoundError
from podresources_agent.client.lookups import NEEDS_SOCKET
from podresources_agent.model.container_index import bare_container_id
from podresources_agent.procfs.cgroup import parse_path

# These are keyword arguments of Client.get.
Key = dict[str, Any]


def keys_in(argument: str) -> list[Key]:
    """Return the lookups to try in turn if the argument has the form of a container ID or a cgroup path."""
    # Docker prints 12 digits of an ID, and crictl prints 13.
    if "://" in argument or re.fullmatch("[0-9a-f]{12,64}", argument):
        return [{"container_id": argument}]
    # A line of /proc/PID/cgroup has the hierarchy before the path.
    if path := re.fullmatch(r"(?:\d+:[^:]*:)?(/.*)", argument):
        return parse_path(path[1]).lookups()
    return []


def search(target: Target, keys: Sequence[Key], namespace: str, consistent: bool) -> Answers[list[pb.GetResponse]]:
    """Ask each node. If only one node is asked, it must have the pod, or this raises NotFoundError."""
    _check(target, keys[0])

    def get(client: Client) -> pb.GetResponse:
        for key in keys[:-1]:
            with suppress(NotFoundError):
                return client.get(**key, consistent=consistent)
        return client.get(**keys[-1], consistent=consistent)

    def fetch(client: Client) -> Answer[list[pb.GetResponse]]:
        try:
            reply = get(client)
        except NotFoundError as error:
            if not target.is_many:
                raise
            return Answer([], stale=error.stale)
        if namespace not in ("", reply.pod.namespace):
            raise InvalidArgumentError(f"the pod is {words.name(reply.pod)}, which is not in the namespace {namespace}")
        return Answer([reply], reply, reply.stale, words.stale_metadata(reply.metadata_problem))

    answers = target.ask(fetch)
    # If an ID is ambiguous on one node, another node's only match is not the answer.
    if refusal := next((e for e in answers.failures.values() if isinstance(e, InvalidArgumentError)), None):
        raise refusal
    if len(nodes := [node for node, replies in answers.values.items() if replies]) > 1:
        raise click.UsageError(f"both {nodes[0]} and {nodes[1]} have a match: give more of the ID, or add --node")
    return answers


def _check(target: Target, key: Key) -> None:
    if "pid" in key and not isinstance(target, Socket):
        raise click.UsageError(NEEDS_SOCKET)
    if "cgroup_id" in key and target.is_many:
        raise click.UsageError("every node has cgroup IDs of its own, so name the node with --node")
    if "container_id" in key:
        try:
            bare_container_id(key["container_id"])
        except ValueError as error:
            raise click.UsageError(str(error)) from None
