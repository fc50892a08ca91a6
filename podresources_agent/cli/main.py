"""The entry point. Whatever a user can get wrong ends in one line on standard error, never a traceback."""

import os
import sys

import click

from podresources_agent import __version__
from podresources_agent.core.text import printable

# Before gRPC is imported: its C core would log in a format of its own.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

from podresources_agent.cli.demo import demo
from podresources_agent.cli.pods import list_pods, watch
from podresources_agent.cli.serve import serve


@click.group(commands=[serve, list_pods, watch, demo], context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="%(version)s")
def podresources_agent() -> None:
    """Which pod holds which CPU, device and memory on this node."""


def main() -> None:
    try:
        sys.exit(podresources_agent(prog_name="podresources-agent", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        click.echo(f"podresources-agent: {printable(error.format_message())}", err=True)
        sys.exit(error.exit_code)
    except click.Abort:
        sys.exit(130)
