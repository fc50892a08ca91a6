"""podresources-agent snapshot"""

import os
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import IO

import click

from podresources_agent.cli import terminal
from podresources_agent.cli.commands.connection import client_command
from podresources_agent.cli.render import words
from podresources_agent.cli.targets.answers import Answer, Answers, NoAnswerError, failure_document
from podresources_agent.cli.targets.target import Target
from podresources_agent.client import AgentError, Client, UnimplementedError
from podresources_agent.logs import reason


@client_command(short_help="Save nodes, with their history, in a file for --from.", prints=False)
@click.option(
    "-f",
    "--filename",
    "file",
    type=click.Path(allow_dash=True, readable=False),
    required=True,
    metavar="FILE",
    help="Write the snapshot to this file. Use - for standard output.",
)
def snapshot(target: Target, file: str) -> None:
    """Save the state, the status and the history of one or many nodes in a file.

    The other commands answer from the file with --from, without an agent or a cluster. The file names pods, their
    allowed labels and devices. The exit code is 4 if some of the nodes did not answer or are stale.

    \b
    Examples:
      podresources-agent snapshot -f node.snap
      kubectl exec podresources-agent-x7k2p -- podresources-agent snapshot -f - > node.snap
      kubectl podresources snapshot --node gpu-17 -f gpu-17.snap
      kubectl podresources snapshot --node-selector pool=training -f training.snap
    """
    if file == "-" and sys.stdout.isatty():
        raise click.UsageError("a snapshot is not text: redirect it to a file, and leave out the -t of kubectl exec")
    # SIGTERM would otherwise end the command before it could remove its temporary files.
    handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    click.get_current_context().call_on_close(lambda: signal.signal(signal.SIGTERM, handler))
    with _output(file) as output:
        answers = _save_many(target, output, file) if target.is_many else target.ask(lambda c: _download(c, output))
    if file != "-":
        terminal.note(f"Saved {words.count(len(answers.values), 'node')} in {file}. To read it, give --from {file}.")
    answers.exit()


@contextmanager
def _output(file: str) -> Iterator[IO[bytes]]:
    """A regular file gets its name only when it is whole, so a failure leaves an earlier one as it was."""
    try:
        if file == "-" or (os.path.exists(file) and not os.path.isfile(file)):
            with click.open_file(file, "wb") as stream:
                yield stream
                stream.flush()
            return
        path = Path(file).resolve()
        descriptor, partial = tempfile.mkstemp(prefix=".snapshot-", dir=path.parent)
        try:
            with open(descriptor, "wb") as stream:
                yield stream
                stream.flush()
                os.fsync(descriptor)
            os.replace(partial, path)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(partial)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise click.UsageError(f"cannot write {'the snapshot' if file == '-' else file}: {reason(error)}") from None


def _download(client: Client, output: IO[bytes]) -> Answer[Path]:
    status = client.status()
    output.writelines(client.snapshot())
    warnings = [] if status.ready else ["kubelet has not answered the agent yet, so the snapshot has no pods"]
    stale = status.stale
    with suppress(AgentError):  # The agent may have found the disk's fault only just now.
        status = client.status()
    warnings += [
        f"the snapshot may lack history: {each.cause}" for each in status.problems if each.source == "state-dir"
    ]
    return Answer(Path(), stale=stale, warnings=warnings)


def _save_many(target: Target, output: IO[bytes], file: str) -> Answers[Path]:
    """Each node sends a snapshot of its own. These wait beside the file, where there has to be room anyway."""
    # A command on a node starts sooner, and takes less memory, without this.
    from podresources_agent.snapshots.archive import Archive, Missing, SnapshotError, Writer

    beside = Path(file).resolve().parent if isinstance(output.name, int) else None
    with tempfile.TemporaryDirectory(prefix=".snapshot-", dir=beside, ignore_cleanup_errors=True) as directory:
        entries = {}

        def fetch(client: Client) -> Answer[Path]:
            descriptor, name = tempfile.mkstemp(dir=directory)
            with open(descriptor, "wb") as stream:
                answer = _download(client, stream)
            try:
                with closing(Archive(Path(name))) as archive:
                    entries[client.node] = archive.nodes[0]
            except SnapshotError as error:
                raise UnimplementedError(str(error).replace(name, "the agent's reply")) from None
            return answer._replace(value=Path(name))

        answers = target.ask(fetch)
        missing = [Missing(**failure_document(node, error)) for node, error in sorted(answers.failures.items())]
        with closing(Writer(output, [entries[node] for node in answers.values], missing, is_many=True)) as writer:
            try:
                for number, path in enumerate(answers.values.values()):
                    with closing(Archive(path)) as archive:
                        for name in archive.names(0):
                            writer.add(number, name, archive.read(0, name))
                    path.unlink()
            except SnapshotError as error:
                raise NoAnswerError(str(error)) from None
    return answers
