"""The files of a state directory, and how far the run that wrote them had got."""

import json
import sqlite3
from contextlib import suppress
from typing import NamedTuple

DATABASE, HEARTBEAT = "history.db", "heartbeat"
HEARTBEAT_BYTES = 256

# This is in the year 5138. A later time can only be damage, which SQLite's check does not find in a value.
_LATEST_TIME = 1e11


class Progress(NamedTuple):
    """These are columns of the table `progress`."""

    observed_until: float
    time: float
    uptime: float
    boot_id: str


def last_progress(db: sqlite3.Connection, heartbeat: bytes) -> Progress | None:
    if not (row := db.execute(f"SELECT {', '.join(Progress._fields)} FROM progress").fetchone()):
        return None
    with suppress(ValueError, TypeError, KeyError):  # The heartbeat is lost, so the last save counts.
        beat = json.loads(heartbeat)
        if beat["saved_at"] == row[1]:
            row = [*(checked_time(beat[column]) for column in Progress._fields[:3]), str(beat["boot_id"])]
    return Progress._make((*map(checked_time, row[:3]), row[3]))


def checked_time(stored: float) -> float:
    """Raise TypeError or ValueError unless it is a time. What is recovered goes into the replies of List and Watch."""
    if not 0 <= stored < _LATEST_TIME:
        raise ValueError(f"{stored} is not a time")
    return stored
