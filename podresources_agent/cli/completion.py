"""podresources-agent completion, and what the shell asks for when Tab is pressed."""

import re
from collections.abc import Callable, Iterable

import click
from click.shell_completion import get_completion_class

from podresources_agent.cli import words
from podresources_agent.client import AgentError, Client

_TIMEOUT_SECONDS = 1
# A shell puts what we offer on the command line unquoted.
_PLAIN = re.compile(r"[\w.:/=-]+", re.ASCII)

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
    script = get_completion_class(shell)
    assert script
    click.echo(script(context.find_root().command, {}, "podresources-agent", "_PODRESOURCES_AGENT_COMPLETE").source())


def _from_daemon(ask: Callable[[Client], Iterable[str]]) -> Completer:
    def complete(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
        try:
            offers = set(ask(Client(context.params.get("socket"), timeout=_TIMEOUT_SECONDS)))
        except AgentError:
            return []
        return sorted(offer for offer in offers if offer.startswith(typed) and _PLAIN.fullmatch(offer))

    return complete


@_from_daemon
def pod_names(client: Client) -> Iterable[str]:
    return map(words.name, client.list().pods)


@_from_daemon
def namespaces(client: Client) -> Iterable[str]:
    return (pod.namespace for pod in client.list().pods)


@_from_daemon
def device_ids(client: Client) -> Iterable[str]:
    yield from (device.id for device in client.allocatable().devices)
    yield from (device for pod in client.list().pods for device in words.devices(pod))
