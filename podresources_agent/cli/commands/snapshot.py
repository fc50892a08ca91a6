"""podresources-agent snapshot"""

import os
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

import click

from podresources_agent.cli import terminal
from podresources_agent.cli.commands.connection import client_command
from podresources_agent.cli.render import words
from podresources_agent.cli.targets.answers import PARTIAL, Answer, Answers, NoAnswerError, failure_document
from podresources_agent.cli.targets.target import Target
from podresources_agent.client import AgentError, Client, UnimplementedError
from podresources_agent.logs import reason

# This much of a snapshot's end holds the node's facts and the list of members. A pipe cannot be read back.
_TAIL_BYTES = 2 << 20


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
    allowed labels and devices. The exit code is 4 if a node did not answer, is not ready or lacks history. Such a
    snapshot never replaces an earlier file, and gets a name beside it. One stale node among many also gives 4.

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
        stream = output.stream
        answers = _save_many(target, stream, file) if target.is_many else target.ask(lambda c: _download(c, stream))
        output.is_whole = not answers.failures and all(answers.values.values())
    if output.name != file:
        terminal.warn(f"the snapshot is incomplete, so the earlier {file} was kept")
    if file != "-":
        saved = words.count(len(answers.values), "node")
        terminal.note(f"Saved {saved} in {output.name}. To read it, give --from {output.name}.")
    answers.exit(0 if output.is_whole else PARTIAL)


@dataclass
class _Output:
    stream: IO[bytes]
    name: str
    is_whole: bool = False


@contextmanager
def _output(file: str) -> Iterator[_Output]:
    """A regular file gets its name only at the end, so a failure leaves an earlier one as it was."""
    try:
        if file == "-" or (os.path.exists(file) and not os.path.isfile(file)):
            with click.open_file(file, "wb") as stream:
                yield _Output(stream, file)
                stream.flush()
            return
        path = Path(file).resolve()
        descriptor, partial = tempfile.mkstemp(prefix=".snapshot-", dir=path.parent)
        try:
            with open(descriptor, "wb") as stream:
                yield (output := _Output(stream, file))
                stream.flush()
                os.fsync(descriptor)
            if path.exists() and not output.is_whole:
                path = path.with_stem(f"{path.stem}-incomplete-{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}")
                output.name = str(path)
            os.replace(partial, path)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(partial)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise click.UsageError(f"cannot write {'the snapshot' if file == '-' else file}: {reason(error)}") from None


def _download(client: Client, output: IO[bytes]) -> Answer[bool]:
    """The value is whether the snapshot has the node's pods and all of its history."""
    from podresources_agent.snapshots.archive import SnapshotError, history_fault  # --help loads this module.

    status, tail = client.status(), bytearray()
    for piece in client.snapshot():
        output.write(piece)
        tail += piece
        del tail[:-_TAIL_BYTES]
    try:
        fault = history_fault(bytes(tail))
    except SnapshotError as error:
        fault = str(error)
    is_whole, stale = status.ready and not fault, status.stale
    warnings = [] if status.ready else ["kubelet has not answered the agent yet, so the snapshot has no pods"]
    with suppress(AgentError):  # The agent may have found the disk's fault only just now.
        status = client.status()
    doubts = [f"the snapshot may lack history: {each.cause}" for each in status.problems if each.source == "state-dir"]
    warnings += [f"the snapshot lacks history: {fault}"] if fault else doubts
    return Answer(is_whole, stale=stale, warnings=warnings)


def _save_many(target: Target, output: IO[bytes], file: str) -> Answers[bool]:
    """Each node sends a snapshot of its own. These wait beside the file, where there has to be room anyway."""
    # A command on a node starts sooner, and takes less memory, without this.
    from podresources_agent.snapshots.archive import Archive, Missing, SnapshotError, Writer

    beside = Path(file).resolve().parent if isinstance(output.name, int) else None
    with tempfile.TemporaryDirectory(prefix=".snapshot-", dir=beside, ignore_cleanup_errors=True) as directory:
        entries, paths = {}, {}

        def fetch(client: Client) -> Answer[bool]:
            descriptor, name = tempfile.mkstemp(dir=directory)
            with open(descriptor, "wb") as stream:
                answer = _download(client, stream)
            try:
                with closing(Archive(Path(name))) as archive:
                    entries[client.node], paths[client.node] = archive.nodes[0], Path(name)
            except SnapshotError as error:
                raise UnimplementedError(str(error).replace(name, "the agent's reply")) from None
            return answer

        answers = target.ask(fetch)
        missing = [Missing(**failure_document(node, error)) for node, error in sorted(answers.failures.items())]
        with closing(Writer(output, [entries[node] for node in answers.values], missing, is_many=True)) as writer:
            try:
                for number, path in enumerate(paths[node] for node in answers.values):
                    with closing(Archive(path)) as archive:
                        for name in archive.names(0):
                            writer.add(number, name, archive.read(0, name))
                    path.unlink()
            except SnapshotError as error:
                raise NoAnswerError(str(error)) from None
    return answers
