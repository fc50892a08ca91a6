"""How the client commands reach the daemon, and what they say when they cannot."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from podresources_agent.client import AgentError, Client, InvalidArgumentError
from podresources_agent.client.calls import SOCKET_VARIABLE
from podresources_agent.settings import values

NO_ANSWER = 3

socket_option: Callable[[Any], Any] = click.option(
    "--socket",
    type=values.socket_path,
    default=values.DEFAULT_SOCKET,
    envvar=SOCKET_VARIABLE,
    metavar="PATH",
    show_default=True,
    help="The daemon's socket.",
)


class NoAnswerError(click.ClickException):
    exit_code = NO_ANSWER


def utf8(argument: str) -> str:
    """An argument that goes into a request. Python lets any bytes through, and protobuf does not."""
    try:
        argument.encode()
    except UnicodeError:
        raise ValueError("expected text in UTF-8") from None
    return argument


@contextmanager
def connect(socket: Path) -> Iterator[Client]:
    try:
        with Client(socket) as client:
            yield client
    except InvalidArgumentError as error:
        raise click.UsageError(str(error)) from None
    except AgentError as error:
        raise NoAnswerError(str(error)) from None
