"""The entry points. Every usage error ends in one line on standard error, never in a traceback."""

import io
import os
import re
import signal
import sys
from copy import copy
from importlib import import_module
from itertools import chain
from typing import Any

import click

from podresources_agent import __version__
from podresources_agent.cli.loading import loading
from podresources_agent.cli.program import AGENT, PLUGIN
from podresources_agent.model.text import printable

# This must be set before gRPC is imported, or its C core logs in its own format.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

# This has each command's module and function, in the order of --help. Only the command that runs is imported.
_COMMANDS = {
    "list": ("pods", "list_pods"),
    "get": ("pods", "get"),
    "watch": ("watch", "watch"),
    "free": ("free", "free"),
    "topology": ("topology", "topology"),
    "who": ("who", "who"),
    "usage": ("usage", "usage"),
    "fit": ("fit", "fit"),
    "why": ("why", "why"),
    "check": ("check", "check"),
    "doctor": ("doctor", "doctor"),
    "snapshot": ("snapshot", "snapshot"),
    "serve": ("serve", "serve"),
    "restore": ("restore", "restore"),
    "demo": ("demo", "demo"),
    "completion": ("completion", "completion"),
}
# The plugin leaves out what needs a node, and kubectl does its completion.
_NOT_IN_PLUGIN = ("serve", "restore", "demo", "completion")
_PLUGIN_COMMANDS = {name: place for name, place in _COMMANDS.items() if name not in _NOT_IN_PLUGIN}
_PLUGIN_COMMANDS["doctor"] = ("doctor_nodes", "doctor")
# People put these options of kubectl before the command too. The group is the value, if it is in the same word.
_LEADING_OPTION = re.compile(r"(?:-n|--(?:namespace|context|kubeconfig)(?==|$))(.*)")
# This is the code for "no answer".
_CRASHED = 3
# A shell gives this code for SIGPIPE, which Python on Windows does not define.
_CLOSED_PIPE = 141
# These are Cobra's directives to the shell.
_OFFER_FILES, _OFFER_NO_FILES = 0, 4


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_PLUGIN_COMMANDS if self.name == PLUGIN else _COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """A command's help has examples for both programs, and each program shows its own."""
        is_plugin = self.name == PLUGIN
        if not (place := (_PLUGIN_COMMANDS if is_plugin else _COMMANDS).get(cmd_name)):
            return None
        module, function = place
        with loading():
            command: click.Command = copy(getattr(import_module(f"podresources_agent.cli.commands.{module}"), function))
        other = f" {AGENT if is_plugin else PLUGIN} "
        command.help = "\n".join(line for line in (command.help or "").splitlines() if other not in line)
        command.params = [each for each in command.params if not (is_plugin and each.name == "socket")]
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        start = 0
        while start < len(args) and (option := _LEADING_OPTION.fullmatch(args[start])):
            start += 1 if option[1] else 2
        if self.name == PLUGIN and start < len(args):
            args = [args[start], *args[:start], *args[start + 1 :]]
        return super().parse_args(ctx, args)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """To kubectl, -n=ml means the namespace ml. Click would look for pods in "=ml", and find none."""
        name, command, words = super().resolve_command(ctx, args)
        options = (each for each in (command.params if command else ()) if isinstance(each, click.Option))
        short = tuple(f"{flag}=" for each in options if not each.is_flag for flag in each.opts if len(flag) == 2)
        parts = (word.split("=", 1) if word.startswith(short) else [word] for word in words)
        return name, command, list(chain.from_iterable(parts))

    def invoke(self, ctx: click.Context) -> Any:
        """A signal or a crash must not exit with 1, which is an answer: misaligned for `check`, rejected for `fit`."""
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(128 + signal.SIGINT)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it once more.
            ctx.exit(_CLOSED_PIPE)
        except (click.ClickException, click.Abort, click.exceptions.Exit):
            raise
        except Exception:
            if ctx.invoked_subcommand in ("serve", "demo"):
                raise
            sys.excepthook(*sys.exc_info())
            ctx.exit(_CRASHED)


@click.group(AGENT, cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="%(version)s")
def podresources_agent() -> None:
    """Show which pod holds which CPU, device and memory on this node, or with --node and --all-nodes on others.

    \b
    Examples:
      podresources-agent topology
      podresources-agent who GPU-3 --at 5m
      podresources-agent doctor
    """


@click.group(PLUGIN, cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="%(version)s")
def kubectl_podresources() -> None:
    """Show which pod holds which CPU, device and memory in the cluster.

    A question about a pod goes to the agent on that pod's node. Any other goes to all nodes, unless you give --node or
    --node-selector. The exit code is 4 if some of the nodes did not answer or are stale.

    \b
    Examples:
      kubectl podresources get trainer -n ml
      kubectl podresources topology --node gpu-17
      kubectl podresources free --resource nvidia.com/gpu --min-free 4
      kubectl podresources fit -f job.yaml
    """


def main() -> None:
    _run(podresources_agent)


def plugin_main() -> None:
    _run(kubectl_podresources)


def plugin_completion_main() -> None:
    """Kubectl passes the words after the plugin's name, and reads an offer from each line, then a directive."""
    from click.shell_completion import ShellComplete

    *words, typed = sys.argv[1:] or [""]
    offers = ShellComplete(kubectl_podresources, {}, PLUGIN, "").get_completions(words, typed)
    for offer in (offer for offer in offers if offer.type == "plain"):
        click.echo(f"{offer.value}\t{offer.help}" if offer.help else offer.value)
    click.echo(f":{_OFFER_FILES if any(offer.type == 'file' for offer in offers) else _OFFER_NO_FILES}")


def _run(program: click.Group) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        sys.exit(program(prog_name=program.name, standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        message = error.format_message().replace("\n\t", " ")  # Click puts each choice on a line.
        click.echo(f"{program.name}: {printable(message)}", err=True)
        sys.exit(error.exit_code)
    except click.Abort:
        sys.exit(128 + signal.SIGINT)
