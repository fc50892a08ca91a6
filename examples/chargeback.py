"""Adds up for how long each pod of this node has held exclusive CPUs and devices.

chargeback.py LEDGER             keeps the ledger, an SQLite file, up to date, and carries on from it after a restart
chargeback.py LEDGER --report    prints the totals so far and the gaps in them, as JSON
"""

import argparse
import json
import signal
import sqlite3
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path

from podresources_agent.api.agent_pb2 import Pod, WatchEvent
from podresources_agent.client import AgentError, Client

SQLITE_HEADER = b"SQLite format 3\0"
# Times are seconds since the epoch, by the agent's clock. A pod is written as namespace/name/uid.
SCHEMA = """
-- What has been charged so far.
CREATE TABLE totals (pod TEXT, resource TEXT, seconds REAL, PRIMARY KEY (pod, resource)) WITHOUT ROWID;
-- What pods hold now. The time from `since` on is not in the totals yet.
CREATE TABLE holdings (pod TEXT, resource TEXT, amount INTEGER, since REAL, PRIMARY KEY (pod, resource)) WITHOUT ROWID;
-- Nobody was observing in a gap, and the node's clock jumped over a skip.
CREATE TABLE gaps (since REAL, until REAL);
CREATE TABLE skips (since REAL, until REAL);
-- One row: up to when the ledger is complete, and the informer's saved state.
CREATE TABLE progress (until REAL, informer TEXT);
INSERT INTO progress VALUES (0, NULL);
"""
# What each holding owes up to :until.
OWED = """
SELECT pod, resource, amount * max(0, :until - since - (
    SELECT total(max(0, min(:until, skips.until) - max(holdings.since, skips.since))) FROM skips
)) AS seconds FROM holdings
"""


class Ledger:
    def __init__(self, path: Path, client: Client, *, read_only: bool = False) -> None:
        content = content_of(path)
        if content == SQLITE_HEADER:
            self._db = sqlite3.connect(path)
        else:
            self._db = sqlite3.connect(":memory:")
            self._db.executescript(SCHEMA)
            if content is not None:
                self._import_json(content, client)
            if not read_only:
                self._move_to(path)
        self.until, self._saved = self._db.execute("SELECT until, informer FROM progress").fetchone()
        if not read_only:
            # With a write-ahead log, a long report does not hold up the events.
            self._db.execute("PRAGMA journal_mode = WAL")
        # Periodic bookmarks tell that the pods still hold what they did, even if nothing changes for days.
        self.informer = client.informer(exclusive_only=True, periodic_bookmarks=True, saved=self._saved)

    def close(self) -> None:
        self._db.close()

    def record(self, event: WatchEvent) -> None:
        time = event.time.ToMicroseconds() / 1e6
        if event.HasField("time") and time < self.until:
            self._step_back(time)
        # If the time is only a bound, charge what is certain.
        earliest = event.earliest_time.ToMicroseconds() / 1e6 or time
        if event.action == WatchEvent.DELETED:
            self._charge(earliest, name_of(event.pod))
            self._db.execute("DELETE FROM holdings WHERE pod = ?", [name_of(event.pod)])
        elif event.action == WatchEvent.ADDED:
            since = min(event.pod.held_since.ToMicroseconds() / 1e6, time)
            # The time until now was charged to the pod without its UID, and `held_since` still includes it.
            self._hold(event.pod, max(since, earliest) if event.reason == WatchEvent.UID_LEARNT else since)
        elif event.action == WatchEvent.BOOKMARK:
            if earliest < time:
                self._db.execute("INSERT INTO gaps VALUES (?, ?)", (earliest, time))
            if event.skipped_seconds:
                self._db.execute("INSERT INTO skips VALUES (?, ?)", (time - event.skipped_seconds, time))
        if event.resource_version and not event.stale:
            self.until = time

    def save(self) -> None:
        """Commits the totals together with the informer, so a crash can neither drop an event nor count it twice."""
        saved = self.informer.save()
        update = "UPDATE progress SET until = ?, informer = ? WHERE informer IS ?"
        if not self._db.execute(update, (self.until, saved, self._saved)).rowcount:
            self._db.rollback()
            raise ValueError("another process is keeping it")
        self._db.commit()
        self._saved = saved

    def report(self) -> dict[str, object]:
        totals: dict[str, dict[str, float]] = {}
        with self._db:
            # One transaction sees one state of the ledger, while another process goes on writing.
            self._db.execute("BEGIN")
            [until] = self._db.execute("SELECT until FROM progress").fetchone()
            sums = f"SELECT pod, resource, sum(seconds) FROM (SELECT * FROM totals UNION ALL {OWED}) GROUP BY 1, 2"
            for pod, resource, seconds in self._db.execute(sums, {"until": until}):
                # A ledger from 0.2.0 can have a negative total, from a step back of the clock.
                totals.setdefault(pod, {})[resource] = round(max(0.0, seconds), 6)
            gaps = self._db.execute("SELECT since, until FROM gaps ORDER BY rowid").fetchall()
        return {"held_seconds": totals, "until": until, "gaps": gaps}

    def _hold(self, pod: Pod, since: float) -> None:
        rows = [(name_of(pod), resource, amount, since) for resource, amount in held_by(pod).items()]
        self._db.executemany("INSERT INTO holdings VALUES (?, ?, ?, ?)", rows)

    def _charge(self, until: float, pod: str | None = None) -> None:
        """Adds to the totals what one pod owes, or what all pods do."""
        self._db.execute(
            f"INSERT INTO totals {OWED} WHERE :pod IS NULL OR pod = :pod "
            "ON CONFLICT (pod, resource) DO UPDATE SET seconds = seconds + excluded.seconds",
            {"until": until, "pod": pod},
        )

    def _step_back(self, time: float) -> None:
        """Settles every holding by the old clock, and starts it again by the new one.

        Times never decrease while the agent runs, but its next run can begin earlier if the node's clock was set back.
        Nobody knows how long the agent was down then, so that gap has no length and is not charged.
        """
        self._charge(self.until)
        self._db.execute("UPDATE holdings SET since = ?", [time])
        self._db.execute("DELETE FROM skips")
        self._db.execute("INSERT INTO gaps VALUES (?, ?)", (time, time))
        self.until = time

    def _import_json(self, content: bytes, client: Client) -> None:
        """Reads the JSON ledger that this example wrote in release 0.2.0."""
        old = json.loads(content)
        if not isinstance(old, dict) or old.keys() != {"totals", "gaps", "skips", "until", "informer"}:
            raise ValueError("the file holds something else")
        totals = [(pod, *item) for pod, row in old["totals"].items() for item in row.items()]
        self._db.executemany("INSERT INTO totals VALUES (?, ?, ?)", totals)
        self._db.executemany("INSERT INTO gaps VALUES (?, ?)", old["gaps"])
        self._db.executemany("INSERT INTO skips VALUES (?, ?)", old["skips"])
        self._db.execute("UPDATE progress SET until = :until, informer = :informer", old)
        for pod in client.informer(exclusive_only=True, saved=old["informer"]).pods.values():
            self._hold(pod, pod.held_since.ToMicroseconds() / 1e6)
        self._db.commit()

    def _move_to(self, path: Path) -> None:
        """Writes the database from memory to `path`, which is replaced in one step."""
        draft = path.with_name(f"{path.name}.new")
        # SQLite would apply the log of a deleted ledger to the new one.
        for leftover in (draft, path.with_name(f"{path.name}-wal")):
            leftover.unlink(missing_ok=True)
        with closing(sqlite3.connect(draft)) as copy:
            self._db.backup(copy)
        self._db.close()
        draft.replace(path)
        self._db = sqlite3.connect(path)


def content_of(path: Path) -> bytes | None:
    """Returns the file's bytes, or only its header if it is a database.

    It looks at the path once, because another process can create or convert the ledger at any moment.
    """
    try:
        with path.open("rb") as file:
            header = file.read(len(SQLITE_HEADER))
            return header if header == SQLITE_HEADER else header + file.read()
    except FileNotFoundError:
        return None


def name_of(pod: Pod) -> str:
    return f"{pod.namespace}/{pod.name}/{pod.uid}"


def held_by(pod: Pod) -> Counter[str]:
    """Counts a CPU or a device once, however many of the pod's containers have it. A share counts as a device."""
    things: set[tuple[str, object]] = {("cpu", cpu) for cpu in pod.cpu_ids}
    for container in (*pod.containers, *pod.unlisted_containers):
        things.update(("cpu", cpu) for cpu in container.cpu_ids)
        things.update((device.resource_name, device.id) for device in container.devices)
        for claim in container.claims:
            things.update((d.driver, (d.pool, d.name, d.share_id)) for d in (*claim.devices, *claim.other_devices))
    return Counter(resource for resource, _ in things)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ledger", type=Path)
    parser.add_argument("--report", action="store_true")
    arguments = parser.parse_args()
    if arguments.report and not arguments.ledger.exists():
        parser.error(f"{arguments.ledger} does not exist")
    # The ledger is whole at every moment, so Ctrl-C may end the program at once.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        ledger = Ledger(arguments.ledger, Client(), read_only=arguments.report)
        if arguments.report:
            print(json.dumps(ledger.report(), indent=2, sort_keys=True))
            return
        for event in ledger.informer:
            ledger.record(event)
            ledger.save()
    except (AgentError, OSError, ValueError, sqlite3.Error) as error:
        sys.exit(f"cannot keep the ledger {arguments.ledger}: {error}")


if __name__ == "__main__":
    main()
