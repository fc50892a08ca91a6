"""podresources-agent demo"""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import click

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli import terminal
from podresources_agent.cli.commands.connection import translated_errors
from podresources_agent.cli.render.pods import News, event_line, folded
from podresources_agent.client import AgentError, Client
from podresources_agent.settings import values
from podresources_agent.settings.load import ENV_PREFIX

_STEP_SECONDS = 1.2
_START_SECONDS = 30
_KUBECONFIG = "kubeconfig"


@click.command(short_help="Run the daemon on a simulated GPU node.")
@click.option(
    "--duration",
    type=values.positive_duration,
    metavar="DURATION",
    help="Stop after this long, such as 30s. Default: run until Ctrl-C.",
)
@click.option(
    "--socket", type=values.socket_path, metavar="PATH", help="Serve on this socket. Default: a temporary directory."
)
def demo(duration: float | None, socket: Path | None) -> None:
    """Run the daemon on a simulated GPU node, and print its Watch events.

    The demo needs no cluster. It prints the path of its socket: pass that with --socket to the other commands.
    """
    # The list of commands in --help loads this module, and does not need the simulator.
    from podresources_agent.simulator.apiserver import serve_slices
    from podresources_agent.simulator.churn import RESOURCE_SLICE, Churn

    stop = threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, lambda *_: stop.set())

    # A socket's path is limited to about 100 bytes, which a long TMPDIR would use up.
    parent = None if len(tempfile.gettempdir()) < 40 else "/tmp"
    with tempfile.TemporaryDirectory(prefix="podresources-", dir=parent) as directory:
        root = Path(directory)
        socket = socket or root / "kubelet.sock"
        with (
            closing(Churn(root)) as churn,
            serve_slices([RESOURCE_SLICE], root / _KUBECONFIG, churn.resource_claim),
            _daemon(root, socket, stop) as daemon,
        ):
            _play(churn.steps(), socket, duration, stop)
            if not stop.is_set() and daemon.poll() is not None:
                raise click.ClickException(f"the daemon stopped with status {daemon.returncode}; see its log above")


@contextmanager
def _daemon(root: Path, socket: Path, stop: threading.Event) -> Iterator[subprocess.Popen[bytes]]:
    """Start the real daemon in its own process, and wait until it is ready."""
    command = [sys.executable, "-m", "podresources_agent", "serve", f"--host-root={root}", f"--socket={socket}"]
    command += ["--metrics-address=", "--node-name=demo", "--log-level=error"]
    command += ["--dra-inventory=true", f"--kubeconfig={root / _KUBECONFIG}"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith(ENV_PREFIX)}
    environment |= {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
    with subprocess.Popen(command, env=environment) as daemon:
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not stop.wait(0.05) and not _is_ready(socket):
                if daemon.poll() is not None or time.monotonic() > deadline:
                    raise click.ClickException("the daemon did not start; see its log above")
            yield daemon
        finally:
            daemon.terminate()


def _is_ready(socket: Path) -> bool:
    with suppress(AgentError), Client(socket) as client:
        status = client.status()
        return status.ready and status.node_name == "demo" and bool(client.allocatable().dra_devices)
    return False


def _play(
    steps: Iterator[tuple[str, Callable[[], None]]], socket: Path, duration: float | None, stop: threading.Event
) -> None:
    if stop.is_set():
        return
    hardware = "64 CPUs, 8 whole GPUs, a shared one and 4 DRA NICs"
    click.echo(f"The daemon serves a simulated node with {hardware} on\n\n    {socket}\n")
    click.echo(f"In another terminal, try\n\n    podresources-agent topology --watch --socket {socket}")
    click.echo(f"    grpcurl -plaintext unix://{socket} podresources.agent.v1.PodResources/List\n")
    click.echo("Lines with # say what happens on the node; the others are Watch events. Ctrl-C stops.\n")
    end = time.monotonic() + (duration or float("inf"))
    with translated_errors(), Client(socket) as client:
        events = client.watch(send_initial_events=True, allow_bookmarks=True)
        printer = threading.Thread(target=_print_events, args=[events])
        printer.start()
        try:
            while not stop.wait(min(_STEP_SECONDS, end - time.monotonic())) and time.monotonic() < end:
                if not printer.is_alive():
                    return
                description, act = next(steps)
                click.echo(f"# {description}")
                act()
        finally:
            client.close()
            printer.join()


def _print_events(events: Iterator[pb.WatchEvent]) -> None:
    with suppress(AgentError, BrokenPipeError):
        for event in filter(News(with_use=False).is_in, events):
            terminal.show(folded(event_line(event), terminal.text_width()))
