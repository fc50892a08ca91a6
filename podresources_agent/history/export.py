"""Reads the history's rows as they were at one time, a few at a time, while the daemon goes on saving.

No transaction stays open between the steps and no copy is made, so a slow reader costs neither memory nor disk. That
works because most rows never change. The first step takes those that may: the rows that have not ended, and those that
are not saved yet. Later steps page through the others.

The rows have only what the API serves. Use this module in the keeper's thread.
"""

import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.history import rows
from podresources_agent.history.database import Database
from podresources_agent.history.errors import HistoryUnavailableError
from podresources_agent.history.states import POD
from podresources_agent.model.labels import LabelFilter

Row = Sequence[Any]

_PAGE_ROWS, _PAGE_BYTES = 1000, 512 << 10
# These tables can be long. Each has the test for a row that may yet be changed or replaced.
_CHANGING = {"holdings": "live", "states": "until IS NULL", "rejections": "false", "gaps": "false"}
# No boot has this ID, so a daemon that is given these rows takes them for those of an earlier boot.
_NO_BOOT_ID = "unknown"


class Page(NamedTuple):
    table: str
    rows: list[Row]


class Export:
    def __init__(
        self,
        database: Database,
        trial: AbstractContextManager[None],
        time: float,
        observed_until: float,
        labels: LabelFilter,
    ) -> None:
        """`trial` adds what the database lacks. Whatever happened after `time` is left out."""
        self._db, self._labels, self.shift = database, labels, database.shift
        self._time, self._observed_until = database.stored(time), database.stored(observed_until)
        self._changing = {table: self._row_ids(f"{table} WHERE {test}") for table, test in _CHANGING.items()}
        # SQLite gives a new row a higher ID than any other has, so no row will be added up to these.
        self._last = {
            table: max(self._row_ids(f"{table} WHERE {test} ORDER BY rowid DESC LIMIT 1"), default=0)
            for table, test in (dict.fromkeys(_CHANGING, "true") | {"holdings": "NOT live"}).items()
        }
        with trial:
            self._first = [Page(table, self._all(table)) for table in ("progress", "clock", "labels", "pods")]
            if not self._first[0].rows:
                raise HistoryUnavailableError("the agent had not recorded anything yet")
            self._unsettled = {table: self._unsettled_rows(table) for table in _CHANGING}
            self._read_at: float = database.execute("SELECT time FROM progress").fetchone()[0]
        self._pages = self._all_pages()

    def next_page(self) -> Page | None:
        if page := next(self._pages, None):
            cut: Callable[[Row], Row | None] = getattr(self, f"_cut_{page.table}", tuple)
            return page._replace(rows=list(filter(None, map(cut, page.rows))))
        return None

    def _all_pages(self) -> Iterator[Page]:
        yield from self._first
        for table in _CHANGING:
            done = 0
            while found := self._settled_rows(table, done):
                done = found[-1][0]
                yield Page(table, [row[1:] for row in found if row[0] not in self._changing[table]])
            rest = iter(self._unsettled.pop(table))
            while found := _page_of(rest):
                yield Page(table, found)
        # This table comes last, so that it also tells of the rows that were dropped in the meantime.
        yield Page("dropped", self._all("dropped"))

    def _all(self, table: str) -> list[Row]:
        return self._db.execute(f"SELECT * FROM {table}").fetchall()

    def _row_ids(self, source: str) -> set[int]:
        return {row_id for (row_id,) in self._db.execute(f"SELECT rowid FROM {source}")}

    def _unsettled_rows(self, table: str) -> list[Row]:
        query = f"SELECT * FROM {table} WHERE rowid > ? OR rowid IN (SELECT value FROM json_each(?)) ORDER BY rowid"
        return self._db.execute(query, [self._last[table], json.dumps(list(self._changing[table]))]).fetchall()

    def _settled_rows(self, table: str, after: int) -> list[Row]:
        # IDs are used again once all of a table's rows have been dropped.
        is_old = "NOT live AND until <= :read_at" if table == "holdings" else "true"
        query = f"SELECT rowid, * FROM {table} WHERE rowid > :after AND rowid <= :last AND +({is_old}) ORDER BY rowid"
        cursor = self._db.execute(query, {"after": after, "last": self._last[table], "read_at": self._read_at})
        try:
            return _page_of(cursor)
        finally:
            cursor.close()

    def _cut_progress(self, row: Row) -> Row:
        history_since, *_, states_until = row
        return history_since, self._observed_until, self._time, 0, _NO_BOOT_ID, states_until

    def _cut_clock(self, row: Row) -> Row | None:
        return row if row[0] <= self._time else None

    def _cut_pods(self, row: Row) -> Row:
        *rest, labels, memory = row
        return *rest, self._allowed(labels), memory

    def _cut_holdings(self, row: Row) -> Row | None:
        holding = rows.HoldingRow._make(row)
        if holding.until and holding.until > self._time:
            holding = holding._replace(until=None, until_later=False)
        return holding._replace(labels=self._allowed(holding.labels)) if holding.since <= self._time else None

    def _cut_states(self, row: Row) -> Row | None:
        kind, key, since, until, data = row
        if since > self._time:
            return None
        data = self._with_allowed_labels(data) if kind == POD else data
        return kind, key, since, None if until and until > self._time else until, data

    def _cut_rejections(self, row: Row) -> Row | None:
        return row if row[3] <= self._time else None

    def _cut_gaps(self, row: Row) -> Row | None:
        """A gap that ended later was open at the time, and the caller knows of it."""
        return row if row[1] <= self._time else None

    def _cut_dropped(self, row: Row) -> Row:
        return row[0], min(row[1], self._time)

    def _allowed(self, labels: str | None) -> str | None:
        """Labels that are damaged become unknown."""
        if labels not in (None, "{}"):
            try:
                found = json.loads(labels or "").items()
            except (ValueError, AttributeError):
                return None
            return rows.to_json({name: text for name, text in found if self._labels.allows(name)})
        return labels

    def _with_allowed_labels(self, data: bytes) -> bytes:
        """A state that is damaged stays unreadable, and costs only the questions about its time."""
        try:
            pod = pb.Pod.FromString(zlib.decompress(data))
        except (zlib.error, DecodeError):
            return b""
        for name in (hidden := [name for name in pod.labels if not self._labels.allows(name)]):
            del pod.labels[name]
        return zlib.compress(pod.SerializeToString()) if hidden else data


def _page_of(source: Iterable[Row]) -> list[Row]:
    page, size = [], 0
    for row in source:
        page.append(row)
        size += sum([len(value) for value in row if isinstance(value, str | bytes)])
        if len(page) == _PAGE_ROWS or size > _PAGE_BYTES:
            break
    return page
