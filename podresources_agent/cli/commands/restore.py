"""podresources-agent restore"""

import os
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import click

from podresources_agent.cli import terminal
from podresources_agent.cli.targets.answers import PARTIAL
from podresources_agent.logs import reason

if TYPE_CHECKING:
    from podresources_agent.snapshots.archive import Archive


@click.command(short_help="Make a state directory from a snapshot's history.")
@click.argument("file", type=click.Path(readable=False, path_type=Path))
@click.argument("directory", type=click.Path(readable=False, path_type=Path))
@click.option("--node", metavar="NAME", help="Restore this node, if the snapshot has several.")
def restore(file: Path, directory: Path, node: str | None) -> None:
    """Write the history in the snapshot FILE to DIRECTORY, for an agent to carry on from.

    The directory must not have a history yet, so stop the agent and move history.db* away first. The exit code is 4
    if the snapshot has only part of the node's history.

    \b
    Examples:
      podresources-agent restore gpu-17.snap /var/lib/podresources-agent
    """
    # The list of commands in --help loads this module.
    from podresources_agent.history.progress import DATABASE
    from podresources_agent.snapshots.archive import Archive, SnapshotError, reading

    try:
        with reading(file):
            try:
                if taken := next(directory.glob(f"{DATABASE}*"), None):
                    raise click.UsageError(f"{taken} exists: stop the agent, and move {DATABASE}* away first")
                with closing(Archive(file)) as archive:
                    caveat = _write(archive, _number_of(archive, node), directory / DATABASE)
            except (OSError, sqlite3.OperationalError) as error:
                cause = reason(error) if isinstance(error, OSError) else error
                raise click.UsageError(f"cannot write in {directory}: {cause}") from None
    except SnapshotError as error:
        raise click.UsageError(str(error)) from None
    terminal.note(f"Restored the history in {directory}.")
    if caveat:
        terminal.warn(f"the snapshot lacks some of the node's history, because when it was taken: {caveat}")
        sys.exit(PARTIAL)


def _number_of(archive: "Archive", node: str | None) -> int:
    names = [each.name for each in archive.nodes]
    if node in names or (node is None and len(names) == 1):
        return names.index(node) if node else 0
    raise click.UsageError(f"give --node with one of the snapshot's nodes, such as {names[0]}")


def _write(archive: "Archive", number: int, path: Path) -> str:
    """Return why some of the history is missing, if it is."""
    from podresources_agent.history.database import PAGE_BYTES
    from podresources_agent.snapshots.saved import history_pages, load_node
    from podresources_agent.snapshots.tables import fill

    facts = load_node(archive, number).facts
    if facts.history_problem:
        raise click.UsageError(f"the snapshot has no history: {facts.history_problem}")
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent) as scratch:
        (whole := Path(scratch, path.name)).touch(0o600)
        with closing(sqlite3.connect(whole, isolation_level=None)) as db:
            # Without auto_vacuum, the file would not shrink when the agent drops rows.
            db.executescript(f"PRAGMA page_size = {PAGE_BYTES}; PRAGMA auto_vacuum = FULL")
            fill(db, history_pages(archive, number, facts))
        os.link(whole, path)  # Unlike a rename, a link fails if an agent has begun a history in the meantime.
    return facts.history_caveat
