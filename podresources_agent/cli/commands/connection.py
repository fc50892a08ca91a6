"""The options that the client commands share, and the target that follows from them."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from podresources_agent.cli.commands.completion import context_names, node_names
from podresources_agent.cli.commands.times import stop_the_clock
from podresources_agent.cli.program import is_plugin
from podresources_agent.cli.targets.answers import NoAnswerError
from podresources_agent.cli.targets.target import Socket, Target
from podresources_agent.cli.terminal import DOCUMENT_FORMATS
from podresources_agent.client import AgentError, InvalidArgumentError
from podresources_agent.client.calls import SOCKET_VARIABLE, TIMEOUT_SECONDS
from podresources_agent.settings import values

if TYPE_CHECKING:
    from podresources_agent.cli.targets.nodes import Nodes
    from podresources_agent.cli.targets.snapshots import SnapshotFile, Snapshots


def utf8(argument: str) -> str:
    """Check an argument that goes into a request. Python accepts any bytes in one, but protobuf does not."""
    try:
        argument.encode()
    except UnicodeError:
        raise ValueError("expected text in UTF-8") from None
    return argument


def _filled(argument: str) -> str:
    """An unset shell variable must not turn a question about one node into a question about all."""
    if not argument.strip():
        raise ValueError("it is empty")
    return utf8(argument)


def _option(*names: str, metavar: str, text: str, **more: Any) -> click.Option:
    return click.Option(names, metavar=metavar, help=text, **{"type": _filled, **more})


CLUSTER_OPTIONS = [
    _option(
        "--node",
        "nodes",
        metavar="NAME",
        text="Ask this node's agent, through the API server. You can repeat it.",
        multiple=True,
        shell_complete=node_names,
        is_eager=True,
    ),
    click.Option(["--all-nodes"], is_flag=True, help="Ask the agents of all nodes."),
    _option("--node-selector", metavar="SELECTOR", text="Ask the nodes with these labels, such as pool=gpu,zone!=a."),
    _option(
        "--kubeconfig",
        metavar="PATH",
        text="Use this kubeconfig file. Default: $KUBECONFIG, or ~/.kube/config.",
        type=click.Path(readable=False),
    ),
    _option("--context", metavar="NAME", text="Use this context of the kubeconfig.", shell_complete=context_names),
    _option(
        "--agent-namespace",
        metavar="NAME",
        text="Look for the agents in this namespace. Default: $PODRESOURCES_AGENT_NAMESPACE, or podresources-agent, "
        "or kube-system.",
    ),
    _option(
        "--node-timeout",
        metavar="DURATION",
        text=f"Give up on a node after this time. Default: {TIMEOUT_SECONDS:.0f}s.",
        type=values.positive_duration,
        default=f"{TIMEOUT_SECONDS:.0f}s",
    ),
    _option("--concurrency", metavar="N", text="Ask at most this many nodes at once.", type=values.positive_integer),
]
_SOCKET_OPTION = _option(
    "--socket",
    metavar="PATH",
    text=f"Connect to the daemon at this socket. Default: ${SOCKET_VARIABLE}, or {values.DEFAULT_SOCKET}.",
    type=values.socket_path,
    default=values.DEFAULT_SOCKET,
    envvar=SOCKET_VARIABLE,
)


# These options need a running agent or a cluster.
_NEED_A_NODE = ("socket", "node_selector", "kubeconfig", "context", "agent_namespace", "watch", "prometheus", "pid")


def _open_source(context: click.Context, _: click.Parameter, path: Path | None) -> "SnapshotFile | None":
    if path is None or context.resilient_parsing:
        return None
    from podresources_agent.cli.targets.snapshots import SnapshotFile  # The other targets start sooner without it.

    # The root context is closed even if a later option is refused.
    source = SnapshotFile(path, context.find_root().with_resource(ExitStack()))
    stop_the_clock(lambda: source.end_of(context.params.get("nodes") or ()))
    return source


# --from and --node are eager, because the times in other options count from the snapshot of the chosen nodes.
FROM_OPTION = _option(
    "--from",
    "source",
    metavar="FILE",
    text="Answer from this snapshot, or from this copy of a state directory. Its time counts as now.",
    type=click.Path(readable=False, path_type=Path),
    callback=_open_source,
    is_eager=True,
)


def output_option(*formats: str) -> click.Option:
    choices = click.Choice([*formats, *DOCUMENT_FORMATS])
    return click.Option(["-o", "--output"], type=choices, help="Print in this format. Default: text.")


def client_command(
    *formats: str, prints: bool = True, **settings: Any
) -> Callable[[Callable[..., None]], click.Command]:
    """Make a command of a function whose first argument is its Target. -o offers `formats`, JSON and YAML.

    A command that `prints` no answer has neither -o nor --from.
    """

    def decorate(function: Callable[..., None]) -> click.Command:
        @wraps(function)
        def run(**options: Any) -> None:
            with translated_errors():
                function(_take_target(options), **options)

        command: click.Command = click.command(**settings)(run)
        if all(parameter.name != "all_namespaces" for parameter in command.params):
            # People type it from habit, and such a command does cover all namespaces.
            command.params.append(click.Option(["-A", "--all-namespaces"], is_flag=True, hidden=True))
        command.params += [*([output_option(*formats), FROM_OPTION] * prints), _SOCKET_OPTION, *CLUSTER_OPTIONS]
        return command

    return decorate


def _take_target(options: dict[str, Any]) -> Target:
    socket, all_namespaces = options.pop("socket", None), options.pop("all_namespaces")
    if is_plugin() and all_namespaces and "namespace" in options:
        options["namespace"] = ""  # In kubectl, -A overrides -n.
    output = options.pop("output", None)
    if saved := take_snapshots(options, output):
        return saved
    return take_nodes(options, output, all_namespaces=all_namespaces) or Socket(socket, output)


def take_snapshots(options: dict[str, Any], output: str | None) -> "Snapshots | None":
    """Remove --from. If it was given, remove the cluster's options too, and return its target."""
    if not (source := options.pop("source", None)):
        return None
    from podresources_agent.cli.targets.snapshots import Snapshots

    context = click.get_current_context()
    if context.command.name == "watch":
        raise click.UsageError("a snapshot never changes, so it cannot be watched: use list, with --at for the past")
    for each in context.command.params:
        if each.name in _NEED_A_NODE and context.get_parameter_source(each.name) is ParameterSource.COMMANDLINE:
            raise click.UsageError(f"--from answers from a file, so it cannot be used with {each.opts[-1]}")
    chosen = {option.name: options.pop(str(option.name)) for option in CLUSTER_OPTIONS}
    if chosen["nodes"] and chosen["all_nodes"]:
        raise click.UsageError("--node cannot be used with --all-nodes")
    target = Snapshots(source, chosen["nodes"], output, all_nodes=chosen["all_nodes"])
    target.announce()
    return target


def take_nodes(
    options: dict[str, Any], output: str | None, *, all_namespaces: bool = False, ambiguous: str = ""
) -> "Nodes | None":
    """Remove the cluster's options, and return their target if any was given. An `ambiguous` one does not count."""
    source = click.get_current_context().get_parameter_source
    chosen = {str(option.name): options.pop(str(option.name)) for option in CLUSTER_OPTIONS}
    given = [each.opts[0] for each in CLUSTER_OPTIONS if source(str(each.name)) is ParameterSource.COMMANDLINE]
    if not is_plugin() and given in ([], [ambiguous]):
        return None
    if source("socket") is ParameterSource.COMMANDLINE:
        raise click.UsageError(f"--socket asks this node's daemon, so it cannot be used with {given[0]}")
    if chosen["nodes"] and (chosen["all_nodes"] or chosen["node_selector"]):
        raise click.UsageError("--node cannot be used with --all-nodes or --node-selector")
    from podresources_agent.cli.targets.nodes import Choice, Nodes  # A command on a socket starts sooner without it.

    return Nodes(Choice(**chosen), output, uses_context_namespace=is_plugin() and not all_namespaces)


@contextmanager
def translated_errors() -> Iterator[None]:
    try:
        yield
    except InvalidArgumentError as error:
        raise click.UsageError(str(error)) from None
    except AgentError as error:
        raise NoAnswerError(str(error)) from None
