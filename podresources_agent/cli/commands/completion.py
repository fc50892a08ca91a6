"""podresources-agent completion, and the completions that a shell asks for when Tab is pressed."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from podresources_agent.cli.program import is_plugin
from podresources_agent.cli.render import words
from podresources_agent.client import (
    AgentError,
    Client,
)
from podresources_agent.client.assignments import all_containers

if TYPE_CHECKING:
    from podresources_agent.cluster import Cluster

_TIMEOUT_SECONDS, _CLUSTER_TIMEOUT_SECONDS = 1, 5
# A shell puts a completion on the command line without quotes, so only these characters are safe.
_PLAIN = re.compile(r"[\w.:/=@-]+", re.ASCII)

# Click's own script fails on PCI addresses, replicas and --option=value, since bash also splits words at : and =.
_BASH = r"""
_podresources_agent() {
    local IFS=$'\n' words=() piece last= kind offer
    for piece in "${COMP_WORDS[@]:0:COMP_CWORD + 1}"; do
        if [[ $piece =~ ^[:=]+$ || $last =~ ^[:=]+$ ]]; then words[-1]+=$piece; else words+=("$piece"); fi
        last=$piece
    done
    # A completion replaces only $2, which is the text after the last : or =.
    local typed=${words[-1]#--*=}
    while IFS=, read -r kind offer; do
        [[ $kind == plain ]] && COMPREPLY+=("${offer#"${typed%"$2"}"}")
    done < <(env COMP_WORDS="${words[*]}" COMP_CWORD=$((${#words[@]} - 1)) \
        _PODRESOURCES_AGENT_COMPLETE=bash_complete "$1")
}
complete -o nosort -F _podresources_agent podresources-agent
""".strip()

Completer = Callable[[click.Context, click.Parameter, str], list[str]]


@click.command(short_help="Print a shell's completion script.")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print a script that completes commands, options, pods and devices.

    \b
    Examples:
      source <(podresources-agent completion bash)
      podresources-agent completion fish | source
    """
    if shell == "bash":
        click.echo(_BASH)
        return
    from click.shell_completion import get_completion_class  # Every client command loads this module.

    script = get_completion_class(shell)
    assert script
    click.echo(script(context.find_root().command, {}, "podresources-agent", "_PODRESOURCES_AGENT_COMPLETE").source())


def _completer(ask: Callable[[click.Context, str], Iterable[str]]) -> Completer:
    """`ask` gets what has been typed of the word."""

    def complete(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
        try:
            offers = set(ask(context, typed))
        except (AgentError, ValueError):  # An invalid path in the environment raises ValueError.
            return []
        return sorted(offer for offer in offers if offer.startswith(typed) and _PLAIN.fullmatch(offer))

    return complete


def _is_for_cluster(context: click.Context) -> bool:
    options = ("nodes", "all_nodes", "node_selector", "kubeconfig", "context", "agent_namespace")
    return is_plugin(context) or any(map(context.params.get, options))


def _cluster(context: click.Context) -> "Cluster":
    from podresources_agent.cluster import Cluster

    kubeconfig, name, namespace = map(context.params.get, ("kubeconfig", "context", "agent_namespace"))
    return Cluster(kubeconfig, name, namespace, timeout=_CLUSTER_TIMEOUT_SECONDS)


@contextmanager
def _client(context: click.Context) -> Iterator[Client]:
    if not _is_for_cluster(context):
        yield Client(context.params.get("socket"), timeout=_TIMEOUT_SECONDS)
        return
    if len(nodes := context.params.get("nodes") or ()) != 1:
        raise ValueError("asking many nodes takes too long for a completion")
    from podresources_agent.client.node_route import NodeRoute

    with _cluster(context) as cluster:
        [agent] = cluster.agents(nodes)
        with Client(NodeRoute(cluster, agent, _CLUSTER_TIMEOUT_SECONDS)) as client:
            yield client


@_completer
def context_names(context: click.Context, _: str) -> Iterable[str]:
    from podresources_agent.kube import errors, kubeconfig

    try:
        return kubeconfig.context_names(context.params.get("kubeconfig"))
    except errors.KubeconfigError:
        return []


@_completer
def node_names(context: click.Context, _: str) -> Iterable[str]:
    with _cluster(context) as cluster:
        return cluster.node_names()


@_completer
def pod_names(context: click.Context, typed: str) -> Iterable[str]:
    namespace = context.params.get("namespace") or ""
    if _is_for_cluster(context):
        prefix, slash, _ = typed.rpartition("/")
        with _cluster(context) as cluster:
            return [prefix + slash + name for name in cluster.pod_names(prefix or namespace or cluster.namespace)]
    with _client(context) as client:
        return [pod.name if namespace else words.name(pod) for pod in client.list(namespace=namespace).pods]


@_completer
def namespaces(context: click.Context, _: str) -> Iterable[str]:
    if _is_for_cluster(context):
        with _cluster(context) as cluster:
            return cluster.namespace_names()
    with _client(context) as client:
        return [pod.namespace for pod in client.list().pods]


@_completer
def device_ids(context: click.Context, _: str) -> Iterable[str]:
    with _client(context) as client:
        pods, available = client.list().pods, client.allocatable()
    for devices in (available.devices, *(c.devices for pod in pods for c in all_containers(pod))):
        few = (indexes for _, indexes in words.by_resource(devices) if len(indexes) <= words.MOST_IDS)
        yield from (devices[index].id for indexes in few for index in indexes)
    for claimed in (available.dra_devices, *map(words.dra_devices, pods)):
        yield from map(words.dra_name, claimed) if len(claimed) <= words.MOST_IDS else ()
    yield from (name for pod in pods for name in words.bare_claims(pod))
