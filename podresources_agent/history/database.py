"""Writes the history's database. Only the keeper's thread uses it.

Stored times carry on from one run to the next, also across a reboot. They are this run's uptimes plus a shift.
"""

import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from math import inf
from typing import Any, NamedTuple

from podresources_agent.history import rows
from podresources_agent.history.backlog import Backlog
from podresources_agent.history.records import Holding, Mark, PodRecord, Segment
from podresources_agent.history.states import Frame, changed_parts, rejection_note
from podresources_agent.logs import log
from podresources_agent.model.evidence import changed_keys
from podresources_agent.model.pods import PodName

PAGE_BYTES = 4096
_MOST_ROWS_PER_DROP = 2000


class Present(NamedTuple):
    """What still lasts. It is saved by comparing it with what was saved last."""

    started_at: float
    mark: Mark
    pods: Mapping[PodName, PodRecord]
    segments: Sequence[Segment]
    lingering: Mapping[str, tuple[Holding, ...]] = {}


class Limits(NamedTuple):
    size: int
    age: float = inf
    # This is for each table.
    rows: int | None = None


def connect(uri: str) -> sqlite3.Connection:
    connection = sqlite3.connect(uri, uri=True, isolation_level=None, timeout=1)
    # A container may have no directory for temporary files, and has little memory.
    connection.executescript("PRAGMA temp_store = MEMORY; PRAGMA cache_size = -512")
    return connection


def complete_schema(connection: sqlite3.Connection) -> None:
    for name, columns in rows.TABLES.items():
        connection.execute(f"CREATE TABLE IF NOT EXISTS {name} {columns}")
    for name, columns in rows.INDEXES.items():
        connection.execute(f"CREATE INDEX IF NOT EXISTS {name} ON {columns}")
    connection.execute(f"PRAGMA application_id = {rows.APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {rows.VERSION}")


class Database:
    def __init__(self, connection: sqlite3.Connection, limits: Limits, shift: float, boot_id: str = "") -> None:
        self.connection, self.execute = connection, connection.execute
        self.limits, self.shift, self._boot_id = limits, shift, boot_id
        # These are what the rows that have not ended stand for.
        self.pods: Mapping[PodName, PodRecord] = {}
        self.lingering: Mapping[str, tuple[Holding, ...]] = {}
        self.frame = Frame(0)
        self._segments: Sequence[Segment] = ()
        self.saved: Mark | None = None

    @classmethod
    def in_memory(cls, limits: Limits, shift: float) -> "Database":
        connection = connect(":memory:")
        connection.execute("PRAGMA auto_vacuum = FULL")
        complete_schema(connection)
        return cls(connection, limits, shift)

    def stored(self, uptime: float) -> float:
        return round(uptime + self.shift, 6)

    def uptime(self, stored: float) -> float:
        return round(stored - self.shift, 6)

    def progress(self, mark: Mark) -> dict[str, Any]:
        observed_until, time = map(self.stored, mark)
        return {"observed_until": observed_until, "time": time, "uptime": mark.time, "boot_id": self._boot_id}

    def holding_row(self, row: Sequence[Any]) -> rows.HoldingRow:
        found = rows.HoldingRow(*row)
        return found._replace(since=self.uptime(found.since), until=found.until and self.uptime(found.until))

    def allow_labels(self, patterns: Sequence[str], now: float) -> None:
        """Note since when each pattern has been on the allow-list. Earlier pods may have had such labels unseen."""
        known = dict(self.execute("SELECT * FROM labels").fetchall())
        self.execute("DELETE FROM labels")
        self._insert("labels", ((pattern, known.get(pattern, self.stored(now))) for pattern in patterns))

    def has_all(self, backlog: Backlog, present: Present) -> bool:
        saved = self.pods, self._segments, self.lingering
        return not backlog and (present.pods, present.segments, present.lingering) == saved

    def save(self, backlog: Backlog, present: Present) -> None:
        """Each part of the backlog is emptied once it is safe. Holdings come first, so that they never wait."""
        with self.transaction():
            self._write_holdings(backlog, present)
        backlog.holdings, backlog.gaps = [], []
        self.pods, self._segments, self.saved = present.pods, present.segments, present.mark
        self.lingering = present.lingering
        if backlog:
            with self.transaction():
                frame = self._write_states(backlog)
            self.frame, backlog.frames, backlog.rejections = frame, [], []

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self.connection:
            self.execute("BEGIN IMMEDIATE")
            yield

    @contextmanager
    def trial(self, backlog: Backlog, present: Present) -> Iterator[None]:
        """For a question. It also sees what could not be saved, and whatever it writes is undone."""
        try:
            self.execute("BEGIN")
            if not self.has_all(backlog, present):
                self.execute("PRAGMA cache_spill = OFF")
                self._write_holdings(backlog, present)
                self._write_states(backlog)
            yield
        finally:
            self.connection.set_progress_handler(None, 0)
            with suppress(sqlite3.Error):
                self.connection.rollback()
                self.execute("PRAGMA cache_spill = ON")

    def drop_oldest(self, now: float) -> bool:
        """Take one short step towards the limits. Return True if another may be needed."""
        expired = self.stored(now) - self.limits.age
        # Format 1 counted the time that the clock skipped, and that time ages nothing.
        for since, until in self.execute("SELECT since, until FROM gaps WHERE cause = 'clock-step' ORDER BY 2 DESC"):
            expired -= until - since if until > expired else 0
        # A small database takes small steps, so that one step does not empty it.
        step = min(_MOST_ROWS_PER_DROP, self.limits.size // (8 * PAGE_BYTES))
        size = self.execute("PRAGMA page_count").fetchone()[0] * PAGE_BYTES
        for table, end in rows.DROPPED.items():
            ended = f"FROM {table} WHERE {end} < ?" + " AND NOT live" * (table == "holdings")
            before = inf if size > self.limits.size else expired
            if before < inf and self.limits.rows and table != "gaps":
                query = f"SELECT {end} {ended} ORDER BY 1 DESC LIMIT 1 OFFSET {self.limits.rows - 1}"
                before = max([before, *(self.execute(query, [inf]).fetchone() or ())])
            oldest = f"SELECT {end} AS age {ended} ORDER BY 1 LIMIT {step}"
            if (cutoff := self.execute(f"SELECT max(age) FROM ({oldest})", [before]).fetchone()[0]) is not None:
                with self.transaction():
                    self.execute(f"DELETE {ended.replace('<', '<=')}", [cutoff])
                    self.execute(
                        "REPLACE INTO dropped SELECT :name, max(:until, ifnull(max(until), 0)) FROM dropped "
                        "WHERE name = :name",
                        {"name": table, "until": cutoff},
                    )
                return True
            if table == "states" and before == inf:
                # The present states cannot be dropped. However large they are, holdings keep half of the room.
                query = "SELECT total(length(data) + 3 * length(key) + 150) FROM states WHERE until IS NULL"
                size -= max(0, self.execute(query).fetchone()[0] - self.limits.size // 2)
        return False

    def _write_holdings(self, backlog: Backlog, present: Present) -> None:
        names, stored = changed_keys(self.pods, present.pods), self.stored
        pods = [present.pods[name] for name in names if name in present.pods]
        self.connection.executemany("DELETE FROM pods WHERE namespace = ? AND name = ?", names)
        self.connection.executemany(f"DELETE {rows.LIVE} AND NOT lingering AND namespace = ? AND name = ?", names)
        self._insert("pods", map(rows.pod_row, pods))
        held = [*backlog.holdings, *(rows.holding_row(pod, each, live=True) for pod in pods for each in pod.holdings)]
        if present.lingering != self.lingering:
            self.execute(f"DELETE {rows.LIVE} AND lingering")
            held += [rows.holding_row(None, h, live=True) for each in present.lingering.values() for h in each]
        self._insert("holdings", (h._replace(since=stored(h.since), until=h.until and stored(h.until)) for h in held))
        self._insert("gaps", ((stored(g.since), stored(g.until or g.since), g.cause.value) for g in backlog.gaps))
        if present.segments != self._segments:
            self.execute("DELETE FROM clock")
            segments = present.segments
            self._insert("clock", ((stored(at), round(offset - self.shift, 6), boot) for at, offset, boot in segments))
        values = self.progress(present.mark) | {
            "history_since": stored(present.started_at),
            "states_until": stored(backlog.frames[0].time) if backlog.frames else None,
        }
        self.execute(
            "REPLACE INTO progress (rowid, history_since, observed_until, time, uptime, boot_id, states_until) "
            "SELECT 1, ifnull(min(history_since), :history_since), :observed_until, :time, :uptime, :boot_id, "
            "ifnull(min(states_until), :states_until) FROM progress",
            values,
        )

    def _write_states(self, backlog: Backlog) -> Frame:
        """Return the frame that the open rows then stand for."""
        before = self.frame
        for frame in backlog.frames:
            time = self.stored(frame.time)
            try:
                parts, before = list(changed_parts(before, frame)), frame
            except Exception as error:
                # One frame that cannot be encoded must not keep all later ones, and every question, waiting.
                log.warning("cannot record the node's state: %s", error)
                parts, before = list(changed_parts(before, Frame(0))), Frame(0)
            for kind, key, data in parts:
                self.execute(
                    "UPDATE states INDEXED BY open_states SET until = ? WHERE until IS NULL AND kind = ? AND key = ?",
                    (time, kind, key),
                )
                if data is not None:
                    self.execute("INSERT INTO states VALUES (?, ?, ?, NULL, ?)", (kind, key, time, zlib.compress(data)))
        for seen_at, pod in backlog.rejections:
            each = rejection_note(pod)
            data = zlib.compress(each.SerializeToString())
            self._insert("rejections", [(each.namespace, each.name, each.uid, self.stored(seen_at), data)])
        self.execute("UPDATE progress SET states_until = NULL")
        return before

    def _insert(self, table: str, values: Iterable[Sequence[object]]) -> None:
        if values := list(values):
            self.connection.executemany(f"REPLACE INTO {table} VALUES ({', '.join('?' * len(values[0]))})", values)
