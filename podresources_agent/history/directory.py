"""The state directory: opens its database, and takes over what the previous run left there.

Changes go to the database, which is synced. That nothing has changed goes to the heartbeat file, which is not synced,
so an idle node dirties one page of the kernel's cache and no more.
"""

import fcntl
import json
import os
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import chain
from pathlib import Path

from google.protobuf.message import DecodeError

from podresources_agent.history import rows
from podresources_agent.history.database import PAGE_BYTES, Database, Limits, complete_schema, connect
from podresources_agent.history.errors import StorageError
from podresources_agent.history.lingering import by_uid
from podresources_agent.history.progress import DATABASE, HEARTBEAT, HEARTBEAT_BYTES, checked_time, last_progress
from podresources_agent.history.records import Holding, Mark, Segment
from podresources_agent.logs import cause_type_of, log, reason

# Checking a larger file would hold up the start. Its damage is found when it is used.
_CHECKED_BYTES = 16 << 20
_RECENT_SECONDS, _MOST_RECENT = 120, 2000
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


@contextmanager
def failures(verb: str, path: Path) -> Iterator[None]:
    """Raise StorageError for the faults of the disk and of the file."""
    try:
        yield
    except OSError as error:
        raise StorageError(f"cannot {verb} {error.filename or path}: {reason(error)}", cause_type_of(error)) from None
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGE:
            raise _corrupt(path, error) from None
        raise StorageError(f"cannot {verb} {path}: {error}") from None


def _corrupt(path: Path, cause: object) -> StorageError:
    text = f"{path} is corrupt ({cause}), and is left as it is; move it away to start a new one"
    return StorageError(text, is_final=True)


class StateDirectory:
    def __init__(
        self, directory: Path, max_size: int, max_age: float, start: Segment, labels: Sequence[str] = ()
    ) -> None:
        """`start` is the clock at the start of this run, and `labels` its allow-list. Raises StorageError."""
        self.path, self._start, boot_id = directory / DATABASE, start, ""
        with suppress(OSError, ValueError):
            boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        # These say where the previous run left off.
        self.observed_until: float | None = None
        self.recent: list[Holding] = []
        self.segments: list[Segment] = []
        self.has_rebooted = False
        # The write-ahead log counts towards the limit too.
        log_size = min(max_size // 4, 4 << 20)
        with failures("open", self.path), ExitStack() as stack:
            directory.mkdir(0o700, parents=True, exist_ok=True)
            self._heartbeat = os.open(directory / HEARTBEAT, os.O_RDWR | os.O_CREAT, 0o600)
            stack.callback(os.close, self._heartbeat)
            try:
                fcntl.flock(self._heartbeat, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise StorageError(f"another agent is using {directory}") from None
            version = self._inspect()
            connection = stack.enter_context(closing(self._connect("rw")))
            connection.executescript(
                f"PRAGMA page_size = {PAGE_BYTES}; PRAGMA auto_vacuum = FULL;" * (not version)
                + f"PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = {log_size};"
                + f"PRAGMA wal_autocheckpoint = {log_size // PAGE_BYTES // 2}"
            )
            self.database = Database(connection, Limits(max_size - 2 * log_size, max_age), start.offset, boot_id)
            self._take_over(version, boot_id, labels)
            self._open = stack.pop_all()

    def close(self) -> None:
        with suppress(OSError, sqlite3.Error):
            self._open.close()

    def beat(self, saved: Mark, mark: Mark) -> None:
        """Record that nothing has changed since a save."""
        text = json.dumps({"saved_at": self.database.stored(saved.time), **self.database.progress(mark)})
        os.pwrite(self._heartbeat, f"{text:{HEARTBEAT_BYTES - 1}}\n".encode(), 0)

    def require_same_file(self) -> None:
        """Writes to a file that was deleted would succeed, and be lost."""
        with suppress(FileNotFoundError):
            if os.path.samestat(self._file, self.path.stat()):
                return
        raise StorageError(f"{self.path} was removed or replaced while it was open", is_final=True)

    def _connect(self, mode: str) -> sqlite3.Connection:
        return connect(f"{self.path.absolute().as_uri()}?mode={mode}")

    def _inspect(self) -> int:
        """Return the file's format, or 0 if it is new. It is only read here, so a refused file stays as it is."""
        with suppress(FileExistsError):
            os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
        self._file = self.path.stat()
        with closing(self._connect("ro")) as db:
            pragmas = ("application_id", "user_version", "schema_version")
            application, version, changes = (db.execute(f"PRAGMA {name}").fetchone()[0] for name in pragmas)
            if (application or version or changes) and application != rows.APPLICATION_ID:
                raise StorageError(f"{self.path} is another program's database, and is left as it is", is_final=True)
            if version > rows.VERSION:
                raise StorageError(
                    f"{self.path} has format {version}, from a later release, and is left as it is; "
                    f"this release reads formats up to {rows.VERSION}",
                    is_final=True,
                )
            if self._file.st_size < _CHECKED_BYTES and db.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise _corrupt(self.path, "it fails SQLite's check")
        return int(version)

    def _take_over(self, version: int, boot_id: str, labels: Sequence[str]) -> None:
        db = self.database
        if version == 1:
            log.info("migrating %s to format %d", self.path, rows.VERSION)
            # Sorting a million rows for an index takes too much memory, and only this directory can be written.
            quoted = str(self.path.parent).replace("'", "''")
            db.connection.executescript(f"PRAGMA temp_store = FILE; PRAGMA temp_store_directory = '{quoted}'")
        try:
            with db.transaction():
                if version == 1:
                    from podresources_agent.history.migration import migrate

                    migrate(db.connection)
                if version != rows.VERSION:
                    complete_schema(db.connection)
                self._recover(boot_id)
                db.allow_labels(labels, self._start.since)
        except (ValueError, TypeError, LookupError, AttributeError, zlib.error, DecodeError) as error:
            raise _corrupt(self.path, error) from None
        db.execute("PRAGMA temp_store = MEMORY")

    def _recover(self, boot_id: str) -> None:
        """End what the previous run left open, at the time when it last observed."""
        db, start = self.database, self._start
        if not (row := last_progress(db.connection, os.pread(self._heartbeat, HEARTBEAT_BYTES, 0))):
            return
        observed_until, time, uptime, _ = row
        clock = db.execute("SELECT * FROM clock ORDER BY since").fetchall()
        db.shift = round(time - uptime, 6)
        self.has_rebooted = row.boot_id != boot_id or (not boot_id and start.since < uptime)
        if self.has_rebooted:
            # Either clock may be wrong, so only the time since the boot counts as having passed.
            passed = min(start.since, max(1e-3, start.since + start.offset - time - clock[-1][1]))
            db.shift = round(time + passed - start.since, 6)
        self.observed_until = db.uptime(observed_until)
        self.segments = [
            Segment(db.uptime(checked_time(at)), round(offset + db.shift, 6), bool(b)) for at, offset, b in clock
        ]

        end = {"end": observed_until}
        db.execute(f"UPDATE progress SET ({', '.join(row._fields)}) = (?, ?, ?, ?)", row)
        db.execute("UPDATE holdings SET until = max(since, :end), until_later = 1 WHERE until IS NULL", end)
        db.execute(
            "UPDATE states SET until = max(since, min(:end, (SELECT ifnull(states_until, :end) FROM progress))) "
            "WHERE until IS NULL",
            end,
        )
        db.execute("UPDATE progress SET states_until = NULL")

        def holdings(source: str, *values: object) -> tuple[Holding, ...]:
            found = tuple(rows.holding_of(db.holding_row(each)) for each in db.execute(f"SELECT * {source}", values))
            for at in (at for each in found for at in (each.since, each.until)):
                checked_time(db.stored(at or 0))
            return found

        pods = {}
        for pod in db.execute("SELECT * FROM pods").fetchall():
            record = rows.pod_of(
                pod, holdings(f"{rows.LIVE} AND NOT lingering AND namespace = ? AND name = ?", *pod[:2])
            )
            checked_time(record.tenure.since)
            pods[record.name] = record
        db.pods, db.lingering = pods, by_uid(holdings(f"{rows.LIVE} AND lingering"))
        # A pod that was released just before the end may be about to linger.
        ended = f"FROM holdings WHERE until > ? AND NOT (live OR lingering) ORDER BY until DESC LIMIT {_MOST_RECENT}"
        self.recent = [*holdings(ended, observed_until - _RECENT_SECONDS), *chain.from_iterable(db.lingering.values())]
