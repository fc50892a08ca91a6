"""Brings a database of format 1 to format 2. It runs inside one transaction, so it happens wholly or not at all."""

import sqlite3
import zlib

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.history.rows import DROPPED, TABLES, to_json

# Format 1 had wall times, so one segment without an offset covers it. It had labels only in the pods' states.
_STEPS = f"""
DROP INDEX holdings_by_account;
DROP INDEX states_by_time;
ALTER TABLE progress RENAME TO old_progress;
ALTER TABLE pods RENAME TO old_pods;
{"".join(f"CREATE TABLE {name} {TABLES[name]};" for name in ("progress", "pods", "clock", "dropped", "rejections"))}
INSERT INTO progress SELECT history_since, observed_until, time, uptime, boot_id, NULL FROM old_progress;
INSERT INTO clock SELECT history_since, 0, 0 FROM old_progress;
INSERT INTO dropped SELECT value, dropped_until FROM old_progress, json_each('{to_json(list(DROPPED))}')
    WHERE dropped_until IS NOT NULL;

INSERT INTO rejections SELECT rejection(data, 'namespace'), rejection(data, 'name'), rejection(data, 'uid'), since, data
    FROM states WHERE kind = 'rejection';
DELETE FROM states WHERE kind = 'rejection';

INSERT INTO pods
    SELECT namespace, name, uid, assignment, held_since, held_earlier, owner, labels, ifnull(memory, '[]')
    FROM old_pods LEFT JOIN described USING (namespace, name, uid);
ALTER TABLE holdings ADD COLUMN deployment TEXT NOT NULL DEFAULT '';
ALTER TABLE holdings ADD COLUMN labels TEXT;
ALTER TABLE holdings ADD COLUMN live INTEGER NOT NULL DEFAULT 0;
ALTER TABLE holdings ADD COLUMN physical REAL;
ALTER TABLE holdings ADD COLUMN lingering INTEGER NOT NULL DEFAULT 0;
UPDATE holdings SET physical = amount WHERE resource = 'cpu' AND amount;
UPDATE holdings AS h SET labels = d.labels FROM described d
    WHERE (d.namespace, d.name, d.uid) = (h.namespace, h.name, h.uid) AND d.labels IS NOT NULL;
UPDATE holdings AS h SET live = 1, until = max(since, last_seen), until_later = last_seen IS NOT NULL FROM old_pods p
    WHERE (p.namespace, p.name) = (h.namespace, h.name) AND until IS NULL;
DROP TABLE old_progress;
DROP TABLE old_pods;
DROP TABLE described
"""


def migrate(db: sqlite3.Connection) -> None:
    """The caller adds the indexes."""
    db.execute(
        "CREATE TEMP TABLE described (namespace TEXT, name TEXT, uid TEXT, owner TEXT, labels TEXT, memory TEXT, "
        "PRIMARY KEY (namespace, name, uid)) WITHOUT ROWID"
    )
    # A state that was saved before the pod's metadata was known must not erase what an earlier one has.
    db.executemany(
        "INSERT INTO described VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (namespace, name, uid) DO UPDATE SET "
        "owner = ifnull(excluded.owner, owner), labels = ifnull(excluded.labels, labels), memory = excluded.memory",
        (_describe(data) for (data,) in db.execute("SELECT data FROM states WHERE kind = 'pod' ORDER BY rowid")),
    )
    db.create_function(
        "rejection", 2, lambda data, field: getattr(pb.Rejection.FromString(zlib.decompress(data)), field)
    )
    for step in _STEPS.split(";"):
        db.execute(step)


def _describe(data: bytes) -> tuple[str | None, ...]:
    pod = pb.Pod.FromString(zlib.decompress(data))
    blocks = pod.memory or [block for each in pod.containers for block in each.memory]
    owner = pod.owner.api_version, pod.owner.kind, pod.owner.name, pod.owner.uid, ""
    return (
        *(pod.namespace, pod.name, pod.uid),
        to_json(owner) if pod.HasField("owner") else None,
        to_json(dict(sorted(pod.labels.items()))) if pod.labels or pod.HasField("owner") else None,
        to_json([(block.type, block.size_bytes, list(block.numa_nodes)) for block in blocks]),
    )
