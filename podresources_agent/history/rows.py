"""The stored format, version 2, as docs/history.md describes it. Every later release must be able to open it."""

import json
import zlib
from dataclasses import astuple
from typing import Any, NamedTuple

from podresources_agent.hardware.names import ThingName
from podresources_agent.history.records import Holding, PodRecord
from podresources_agent.model.allotments import Allotment
from podresources_agent.model.api_pod import Owner
from podresources_agent.model.hardware import Backing, Part
from podresources_agent.model.pods import Memory, PodName
from podresources_agent.store.events import Tenure

VERSION = 2
APPLICATION_ID = int.from_bytes(b"PdRs")

TABLES = {
    "progress": """(
        history_since REAL NOT NULL, observed_until REAL NOT NULL, time REAL NOT NULL, uptime REAL NOT NULL,
        boot_id TEXT NOT NULL, states_until REAL)""",
    "clock": "(since REAL PRIMARY KEY, offset REAL NOT NULL, follows_boot INTEGER NOT NULL) WITHOUT ROWID",
    "labels": "(pattern TEXT PRIMARY KEY, since REAL NOT NULL) WITHOUT ROWID",
    "dropped": "(name TEXT PRIMARY KEY, until REAL NOT NULL) WITHOUT ROWID",
    "pods": """(
        namespace TEXT NOT NULL, name TEXT NOT NULL, uid TEXT NOT NULL, assignment TEXT NOT NULL,
        held_since REAL NOT NULL, held_earlier INTEGER NOT NULL, owner TEXT, labels TEXT, memory TEXT NOT NULL,
        PRIMARY KEY (namespace, name)) WITHOUT ROWID""",
    "holdings": """(
        namespace TEXT NOT NULL, name TEXT NOT NULL, uid TEXT NOT NULL, owner TEXT NOT NULL, container TEXT NOT NULL,
        resource TEXT NOT NULL, things TEXT NOT NULL, amount INTEGER NOT NULL, shared INTEGER NOT NULL,
        unconfirmed INTEGER NOT NULL, since REAL NOT NULL, since_earlier INTEGER NOT NULL, until REAL,
        until_later INTEGER NOT NULL, deployment TEXT NOT NULL DEFAULT '', labels TEXT,
        live INTEGER NOT NULL DEFAULT 0, physical REAL, lingering INTEGER NOT NULL DEFAULT 0)""",
    "gaps": "(since REAL NOT NULL, until REAL NOT NULL, cause TEXT NOT NULL)",
    "states": "(kind TEXT NOT NULL, key TEXT NOT NULL, since REAL NOT NULL, until REAL, data BLOB NOT NULL)",
    "rejections": """(
        namespace TEXT NOT NULL, name TEXT NOT NULL, uid TEXT NOT NULL, seen REAL NOT NULL, data BLOB NOT NULL)""",
}
# Each grouping of usage needs only the first few of these columns, so a sum takes neither a sort nor the table.
ACCOUNT_COLUMNS = ("namespace", "resource", "shared", "labels", "deployment", "owner", "name", "uid")
INDEXES = {
    "holdings_by_time": "holdings (until, since)",
    "holdings_by_account": f"holdings ({', '.join(ACCOUNT_COLUMNS)}, until, since, amount, physical)",
    "live_holdings": "holdings (namespace, name) WHERE live",
    "gaps_by_time": "gaps (until)",
    "states_by_end": "states (until, since)",
    "open_states": "states (kind, key) WHERE until IS NULL",
    "rejections_by_name": "rejections (name, seen)",
    "rejections_by_uid": "rejections (uid)",
    "rejections_by_time": "rejections (seen)",
}
LIVE = "FROM holdings INDEXED BY live_holdings WHERE live"
# These tables lose their oldest rows, in this order. Each has the column that tells a row's age.
DROPPED = {"states": "until", "rejections": "seen", "holdings": "until", "gaps": "until"}

_MOST_NEEDLES = 64
_LONGEST_TEXT = 1000


class HoldingRow(NamedTuple):
    namespace: str
    name: str
    uid: str
    owner: str
    container: str
    resource: str
    things: str | bytes
    amount: int
    shared: bool
    unconfirmed: bool
    since: float
    since_earlier: bool
    until: float | None
    until_later: bool
    deployment: str
    labels: str | None
    live: bool
    physical: float | None
    lingering: bool


def holding_row(pod: PodRecord | None, h: Holding, *, live: bool = False) -> HoldingRow:
    """A holding that lingers has no `pod`."""
    backing = h.allotment.backing
    fields = {
        "ids": h.allotment.ids,
        "cpus": list(map(str, h.allotment.cpu_ids)),
        "claim": h.allotment.claim,
        "shares": h.allotment.shares,
        "names": h.allotment.names,
        "aliases": h.allotment.aliases,
        "parts": [{key: value for key, value in part._asdict().items() if value} for part in backing.parts],
        "is_joint": h.is_joint,
        # A flag is stored only where it differs from the default.
        "is_no_device": not (backing.is_device or h.allotment.cpu_ids),
        "has_admin_access": backing.has_admin_access,
        "is_nominal": backing.is_nominal,
        "is_vague": backing.is_vague,
    }
    text = to_json({key: value for key, value in fields.items() if value})
    packed = zlib.compress(text.encode(), 1) if len(text) > _LONGEST_TEXT else text
    owner, deployment = (f"{pod.owner.kind}/{pod.owner.name}", pod.owner.deployment) if pod and pod.owner else ("", "")
    what = h.allotment.resource_name, packed, h.amount, h.is_shared, h.is_withheld
    when = h.since, h.since_earlier, h.until, h.until_later
    more = deployment, pod and _labels_text(pod), live, h.physical_amount, h.is_lingering
    return HoldingRow._make((*h.pod, h.uid, owner, h.container, *what, *when, *more))


def things_text(row: HoldingRow) -> str:
    return zlib.decompress(row.things).decode() if isinstance(row.things, bytes) else row.things


def holding_of(row: HoldingRow) -> Holding:
    fields = json.loads(things_text(row))
    # Format 1 has no parts. It calls a claim's device shared if it has shares, or else if other pods have the claim.
    is_joint = "is_joint" in fields or bool(
        row.shared and "claim" in fields and not fields.keys() & {"shares", "parts"}
    )
    ids, cpu_ids = tuple(fields.get("ids", ())), tuple(map(int, fields.get("cpus", ())))
    backing = Backing(
        parts=tuple(Part(**part) for part in fields.get("parts", ())),
        amount=row.physical and row.physical / len(ids or cpu_ids),
        is_share=bool(row.shared) and not (is_joint and not fields.get("shares")),
        is_device=not (cpu_ids or "is_no_device" in fields),
        has_admin_access="has_admin_access" in fields,
        is_nominal="is_nominal" in fields,
        is_vague="is_vague" in fields,
    )
    allotment = Allotment(
        *(row.resource, ids, cpu_ids),
        names=tuple(fields.get("names", ())),
        aliases=tuple(fields.get("aliases", ())),
        claim=fields.get("claim", ""),
        shares=fields.get("shares", 0),
        backing=backing,
    )
    when = row.since, bool(row.since_earlier), row.until, bool(row.until_later)
    how = bool(row.unconfirmed), row.amount > 0, is_joint, bool(row.lingering)
    return Holding(PodName(row.namespace, row.name), row.uid, row.container, allotment, *when, *how)


def needles(name: ThingName) -> list[str]:
    """The `things` of every holding that the name matches contain one of these, once they are in lower case."""
    found = [json.dumps(text)[:-1].lower() for text in (name.text, *name.aliases, *name.parents)]
    found += [name.address.partition(":")[2]] if name.address else []
    return found + (['"cpus"'] if len(name.cpu_ids) > _MOST_NEEDLES else [f'"{cpu}"' for cpu in name.cpu_ids])


def pod_row(pod: PodRecord) -> tuple[object, ...]:
    owner, memory = pod.owner and to_json(astuple(pod.owner)), to_json(list(map(astuple, pod.memory)))
    return *pod.name, pod.uid, pod.assignment_digest, *pod.tenure, owner, _labels_text(pod), memory


def pod_of(row: tuple[Any, ...], holdings: tuple[Holding, ...]) -> PodRecord:
    namespace, name, uid, digest, since, is_bound, owner, labels, memory = row
    return PodRecord(
        *(PodName(namespace, name), uid, digest, Tenure(since, bool(is_bound))),
        owner and Owner(*json.loads(owner)),
        labels and tuple(json.loads(labels).items()),
        tuple(Memory(kind, size, tuple(nodes)) for kind, size, nodes in json.loads(memory)),
        holdings,
    )


def to_json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _labels_text(pod: PodRecord) -> str | None:
    return None if pod.labels is None else to_json(dict(pod.labels))
