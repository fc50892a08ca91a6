"""How the client commands reach the daemon, and what they say when they cannot."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import grpc

from podresources_agent.api.agent_pb2_grpc import PodResourcesStub
from podresources_agent.settings import values
from podresources_agent.settings.load import ENV_PREFIX
from podresources_agent.settings.schema import DEFAULT_SOCKET
from podresources_agent.sockets import CHANNEL_OPTIONS, connect_error, explain, grpc_target

TIMEOUT_SECONDS = 30

socket_option: Callable[[Any], Any] = click.option(
    "--socket",
    type=values.socket_path,
    default=DEFAULT_SOCKET,
    envvar=f"{ENV_PREFIX}SOCKET",
    metavar="PATH",
    show_default=True,
    help="The daemon's socket.",
)


class NoAnswerError(click.ClickException):
    exit_code = 3


@contextmanager
def connect(socket: Path) -> Iterator[PodResourcesStub]:
    if error := connect_error(socket):
        raise NoAnswerError(f"cannot connect to {socket}: {explain(error)}")
    try:
        with grpc.insecure_channel(grpc_target(socket), CHANNEL_OPTIONS) as channel:
            yield PodResourcesStub(channel)
    except grpc.RpcError as failure:
        if failure.code() is grpc.StatusCode.UNIMPLEMENTED:
            raise NoAnswerError(f"{socket} is not the socket of podresources-agent, or of an older one") from None
        raise NoAnswerError(f"{failure.code().name}: {failure.details()}") from None
