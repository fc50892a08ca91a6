"""The questions that the database answers. Each reads rows one at a time, so its memory stays bounded."""

import json
import sqlite3
import zlib
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import chain
from math import inf
from typing import Any, NamedTuple, Protocol, TypeVar

from podresources_agent.hardware.names import ThingName
from podresources_agent.history import rows
from podresources_agent.history.database import PAGE_BYTES, Database
from podresources_agent.history.errors import HistoryUnavailableError, TooManyRowsError
from podresources_agent.history.records import Cause, Gap, Holding
from podresources_agent.history.timeline import Instant, Timeline, WallGap
from podresources_agent.model.labels import LabelFilter, Requirement

T = TypeVar("T")

# A record's own end is not part of it, unless the record has no length.
_OVERLAPS = "since <= :until AND until >= :since AND (until > :since OR since >= :since)"
_LENGTH = "(min(ifnull(until, :seen), :until) - max(since, :since))"
_MOST_ROWS, _MOST_ROW_BYTES = 100_000, 32 << 20
_MOST_GAPS, _MOST_REJECTIONS = 10_000, 1000
# For each grouping of usage: the last account column that it needs, and what tells its rows apart within a resource.
_GROUPINGS = {
    "NAMESPACE": ("shared", "namespace, '', ''"),
    "LABEL": (
        "labels",
        "'', ifnull(json_extract(labels, :label), ''), iif(json_type(labels, :label) IS NULL, '-', '')",
    ),
    "WORKLOAD": ("owner", "namespace, iif(deployment = '', owner, 'Deployment/' || deployment), ''"),
    "OWNER": ("owner", "namespace, owner, ''"),
    "POD": ("uid", "namespace, name, uid"),
}


class UsageQuery(NamedTuple):
    since: float
    until: float
    by: str = "POD"
    label: str = ""
    selector: tuple[Requirement, ...] = ()
    namespace: str = ""
    resource: str = ""

    @property
    def label_names(self) -> list[str]:
        return sorted({self.label, *(each.name for each in self.selector)} - {""})


class UsageRow(NamedTuple):
    namespace: str
    # This is the pod, the owner, the workload or the label's value.
    name: str
    # This is the pod's UID. By label, it is set in the row of the pods that lack the label.
    detail: str
    resource: str
    shared: bool
    owner: str
    seconds: float
    physical_seconds: float | None


class State(NamedTuple):
    kind: str
    key: str
    since: float
    data: bytes


class Past:
    """The history at one moment. It is valid only while its question runs."""

    def __init__(
        self, database: Database, timeline: Timeline, gap: Gap | None, caveat: str, is_abandoned: Callable[[], bool]
    ) -> None:
        self._db, self._gap, self._is_abandoned = database, gap, is_abandoned
        self.timeline, self.caveat = timeline, caveat
        # Holdings that have not ended are known to have lasted this long.
        self.observed_until = gap.since if gap else inf
        self.began_at = database.uptime(database.execute("SELECT history_since FROM progress").fetchone()[0])
        self._dropped = {name: database.uptime(until) for name, until in database.execute("SELECT * FROM dropped")}
        database.connection.set_progress_handler(is_abandoned, 20_000)

    def whole_since(self, table: str) -> float:
        return max(self.began_at, *(self._dropped.get(name, -inf) for name in (table, "gaps")))

    def gaps(self, since: Instant, until: Instant, table: str = "holdings") -> list[WallGap]:
        found = [
            Gap(-inf, self.began_at, Cause.NO_HISTORY),
            Gap(self.began_at, self.whole_since(table), Cause.NO_HISTORY),
        ]
        # A node on which kubelet never stays up has very many gaps, so only the latest are told apart.
        query = f"SELECT * FROM gaps WHERE {_OVERLAPS} ORDER BY until DESC LIMIT {_MOST_GAPS}"
        cursor = self._run(query, since.uptime, until.uptime)
        stored = [Gap(self._db.uptime(start), self._db.uptime(end), Cause(cause)) for start, end, cause in cursor]
        if len(stored) == _MOST_GAPS:
            found[1] = found[1]._replace(until=stored[-1].until)
        for gap in filter(None, [*stored, self._gap]):
            if gap.cause is not Cause.STATES_NOT_SAVED or table != "holdings":
                found.append(gap._replace(cause=Cause.NOT_SAVED) if gap.cause is Cause.STATES_NOT_SAVED else gap)
        found = [g for g in found if g.since != g.until and g.since <= until.uptime and (g.until or inf) > since.uptime]
        return self.timeline.gaps(found, since, until)

    def holdings(self, since: float, until: float, name: ThingName | None = None) -> Iterator[Holding]:
        """Those of that time, the last to end first. With a name, only those that the name matches."""
        is_seen = "true" if since < self.observed_until else "since >= :since"
        yield from self._holdings(f"until IS NULL AND since <= :until AND {is_seen}", since, until, name)
        yield from self._holdings(_OVERLAPS, since, until, name)

    def earlier_holdings(self, time: float, name: ThingName) -> Iterator[Holding]:
        """Those that had begun by that time and that the name matches, the last to end first."""
        tests = ("until IS NULL AND since <= :until", "until IS NOT NULL AND since <= :until")
        return chain.from_iterable(self._holdings(test, time, time, name) for test in tests)

    def sample_holdings(self, since: float, until: float) -> Iterator[Holding]:
        """One holding of that time for each resource, and for each degree to which its hardware is known."""
        known = ", ".join(f"instr(things, '\"{key}\"') > 0" for key in ("device", "address", "claim"))
        query = (
            f"SELECT resource, {known}, rowid FROM holdings INDEXED BY holdings_by_time WHERE resource != 'cpu' AND "
        )
        tests = ("until IS NULL AND since <= :until", _OVERLAPS)
        samples = {row[:-1]: row[-1] for test in tests for row in self._run(query + test, since, until)}
        for row_id in samples.values():
            row = self._db.execute("SELECT * FROM holdings WHERE rowid = ?", [row_id]).fetchone()
            yield rows.holding_of(self._db.holding_row(row))

    def usage(self, query: UsageQuery) -> Iterator[UsageRow]:
        """SQLite would sort all holdings to group them. So they are summed in the index's order, and then folded."""
        last_column, keys = _GROUPINGS[query.by]
        count = max(
            rows.ACCOUNT_COLUMNS.index(each) for each in (last_column, "labels" if query.selector else "shared")
        )
        columns, (tests, values) = ", ".join(rows.ACCOUNT_COLUMNS[: count + 1]), self._usage_tests(query)
        self._db.connection.create_function("selects", 1, lru_cache(1)(partial(_selects, query.selector)))
        self._db.execute(
            "CREATE TEMP TABLE sums (namespace, name, detail, resource, shared, owner, seconds, physical, "
            "PRIMARY KEY (namespace, name, detail, resource, shared)) WITHOUT ROWID"
        )
        self._db.execute(f"PRAGMA temp.max_page_count = {_MOST_ROW_BYTES // PAGE_BYTES}")
        too_many = TooManyRowsError(f"more than {_MOST_ROWS} rows: ask for a shorter time, or by namespace or workload")
        try:
            self._run(
                f"INSERT INTO sums SELECT {keys}, resource, shared, {'owner' if query.by == 'POD' else 'NULL'}, "
                f"total(amount * {_LENGTH}), iif(count(physical) = count(*), total(physical * {_LENGTH}), NULL) "
                f"FROM holdings INDEXED BY holdings_by_account WHERE {tests} GROUP BY {columns} "
                f"HAVING {'selects(labels)' if query.selector else 'true'} "
                "ON CONFLICT (namespace, name, detail, resource, shared) "
                "DO UPDATE SET seconds = seconds + excluded.seconds, physical = physical + excluded.physical, "
                "owner = max(owner, excluded.owner)",
                query.since,
                query.until,
                values | {"label": f'$."{query.label}"'},
            )
        except sqlite3.OperationalError as error:
            raise too_many if error.sqlite_errorcode == sqlite3.SQLITE_FULL else error from None
        if self._db.execute("SELECT count(*) FROM sums").fetchone()[0] > _MOST_ROWS:
            raise too_many
        order = "detail, name, resource, shared" if query.by == "LABEL" else "namespace, name, detail, resource, shared"
        return map(UsageRow._make, self._db.execute(f"SELECT * FROM sums WHERE seconds > 0 ORDER BY {order}"))

    def is_label_unknown(self, name: str, query: UsageQuery) -> bool:
        """Whether a pod that counts was never described, or ended before that label was on the allow-list."""
        allowed = self._db.execute("SELECT * FROM labels")
        since = min((since for pattern, since in allowed if LabelFilter([pattern]).allows(name)), default=0)
        tests, values = self._usage_tests(query)
        text = (
            "SELECT 1 FROM holdings INDEXED BY holdings_by_account "
            f"WHERE (labels IS NULL OR until <= :allowed AND json_type(labels, :label) IS NULL) AND {tests} LIMIT 1"
        )
        values |= {"allowed": since, "label": f'$."{name}"'}
        return bool(self._run(text, query.since, query.until, values).fetchone())

    def states(self, since: float, until: float, kind: str = "") -> Iterator[State]:
        """Those that were in force at some time from `since` to `until`, in the order of their keys."""
        query = (
            "SELECT kind, key, since, data FROM states INDEXED BY states_by_end WHERE {} AND since <= :until "
            "AND :kind IN ('', kind)"
        )
        text = f"{query.format('until IS NULL')} UNION ALL {query.format('until > :since')} ORDER BY key, since"
        for found_kind, key, began_at, data in self._run(text, since, until, {"kind": kind}):
            yield State(found_kind, key, self._db.uptime(began_at), zlib.decompress(data))

    def changes(self, since: float, until: float) -> list[float]:
        """The times at which the node changed, after `since` and up to `until`."""
        query = "SELECT since FROM states INDEXED BY states_by_end WHERE {} AND since > :since AND since <= :until"
        text = f"{query.format('until IS NULL')} UNION {query.format('until > :since')} ORDER BY 1"
        return [self._db.uptime(time) for (time,) in self._run(text, since, until)]

    def rejections(self, namespace: str, name_or_uid: str, uid: str) -> list[tuple[bytes, float]]:
        """The latest rejections of one pod, each with the time when it was seen."""
        query = (
            "SELECT * FROM (SELECT data, seen FROM rejections WHERE {} = :name AND :namespace IN ('', namespace) "
            f"AND :uid IN ('', uid) ORDER BY seen DESC LIMIT {_MOST_REJECTIONS})"
        )
        values = {"namespace": namespace, "name": name_or_uid, "uid": uid}
        found = self._db.execute(f"{query.format('name')} UNION ALL {query.format('uid')}", values)
        return [(zlib.decompress(data), self._db.uptime(seen)) for data, seen in found]

    def rejections_since(self, since: float, namespace: str) -> Iterator[bytes]:
        """The notes that were made from then on. The latest comes first."""
        query = (
            "SELECT data FROM rejections INDEXED BY rejections_by_time "
            "WHERE seen >= :since AND :namespace IN ('', namespace) ORDER BY seen DESC"
        )
        for (data,) in self._run(query, since, inf, {"namespace": namespace}):
            yield zlib.decompress(data)

    def rejections_of(self, uid: str) -> list[tuple[bytes, float]]:
        """All the notes of one pod, each with the time when it was made. The earliest comes first."""
        found = self._db.execute("SELECT data, seen FROM rejections WHERE uid = ? ORDER BY seen", [uid])
        return [(zlib.decompress(data), self._db.uptime(seen)) for data, seen in found]

    def has_lost_rejections(self) -> bool:
        query = "SELECT 1 FROM gaps WHERE cause LIKE '%not-saved' LIMIT 1"
        return "rejections" in self._dropped or bool(self._db.execute(query).fetchone())

    def _usage_tests(self, query: UsageQuery) -> tuple[str, dict[str, object]]:
        """Return the test for a holding that counts, and the values that it names."""
        filters = {"namespace": query.namespace, "resource": query.resource}
        tests = ["min(ifnull(until, :seen), :until) > max(since, :since)", "amount"]
        tests += [f"{column} = :{column}" for column, value in filters.items() if value]
        return " AND ".join(tests), {**filters, "seen": self._db.stored(min(self.observed_until, query.until))}

    def _holdings(self, test: str, since: float, until: float, name: ThingName | None) -> Iterator[Holding]:
        needles = {f"needle{n}": text for n, text in enumerate(rows.needles(name) if name else [""])}
        has_needle = " OR ".join(f"instr(lower(things), :{needle})" for needle in needles)
        query = (
            f"SELECT * FROM holdings INDEXED BY holdings_by_time WHERE {test} "
            f"AND (typeof(things) = 'blob' OR {has_needle}) ORDER BY until DESC"
        )
        for row in map(self._db.holding_row, self._run(query, since, until, needles)):
            if self._is_abandoned():
                raise HistoryUnavailableError("the caller has given up")
            text = rows.things_text(row).lower()
            if any(needle in text for needle in needles.values()):
                holding = rows.holding_of(row)
                yield from [holding] if name is None or name.matches(holding.allotment) else []

    def _run(self, query: str, since: float, until: float, values: dict[str, Any] | None = None) -> sqlite3.Cursor:
        span = {"since": self._db.stored(since), "until": self._db.stored(until)}
        return self._db.execute(query, span | (values or {}))


class Asker(Protocol):
    """What has a history: the daemon's keeper, or a snapshot."""

    async def ask(self, question: Callable[[Past], T]) -> T: ...


def _selects(selector: tuple[Requirement, ...], labels: str | None) -> bool:
    values = json.loads(labels or "{}")
    return all(each.accepts(values.get(each.name)) for each in selector)
