"""Frames that replace each other on a terminal, which is handed back as it was."""

import os
import shutil
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from podresources_agent.cli.output import DIM, Line, Span, is_terminal, rendered, show

# The alternate screen, without a cursor and without line wrap; and back.
_ENTER, _LEAVE = "\x1b[?1049h\x1b[?25l\x1b[?7l", "\x1b[?7h\x1b[?25h\x1b[?1049l"
_HOME, _CLEAR_LINE, _CLEAR_BELOW = "\x1b[H", "\x1b[K", "\x1b[J"


@contextmanager
def screen() -> Iterator[Callable[[list[Line]], None]]:
    """A function that shows a frame: in place on a terminal, and elsewhere one after the other."""
    if not is_terminal():
        yield lambda lines: show([*lines, []])
        return
    frame = ""

    def repaint(lines: list[Line]) -> None:
        nonlocal frame
        frame = _frame(lines)
        click.echo(frame, nl=False)

    def suspend(*_: object) -> None:
        # Past sys.stdout, which a signal may find in the middle of a write.
        os.write(sys.stdout.fileno(), _LEAVE.encode())
        signal.raise_signal(signal.SIGSTOP)
        os.write(sys.stdout.fileno(), (_ENTER + frame).encode())

    signal.signal(signal.SIGTSTP, suspend)
    for ending in (signal.SIGTERM, signal.SIGQUIT):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    try:
        click.echo(_ENTER, nl=False)
        yield repaint
    finally:
        click.echo(_LEAVE, nl=False)


def _frame(lines: list[Line]) -> str:
    height = max(2, shutil.get_terminal_size().lines)
    if len(lines) > height:
        lines = [line for line in lines if line]
    if len(lines) > height:
        lines = [*lines[: height - 1], [Span(f"({len(lines) - height + 1} more lines: enlarge the window)", DIM)]]
    # From the end of a full line, clearing would take its last character too.
    below = f"\n{_CLEAR_BELOW}" if len(lines) < height else ""
    return _HOME + "\n".join(_CLEAR_LINE + rendered(line) for line in lines) + below
