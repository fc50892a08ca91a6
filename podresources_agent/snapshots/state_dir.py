"""Makes a saved node of a copy of a state directory. Its present is the last state that the daemon recorded."""

import json
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.history import rows
from podresources_agent.history.database import Database, Limits, complete_schema
from podresources_agent.history.errors import HistoryUnavailableError, UnknownPastError
from podresources_agent.history.export import Page
from podresources_agent.history.migration import migrate
from podresources_agent.history.moments import Moment
from podresources_agent.history.progress import DATABASE, HEARTBEAT, HEARTBEAT_BYTES, last_progress
from podresources_agent.history.queries import Past
from podresources_agent.history.records import Cause
from podresources_agent.history.states import LAYOUT, OFFER, USE
from podresources_agent.logs import reason
from podresources_agent.snapshots.archive import SnapshotError, reading
from podresources_agent.snapshots.saved import (
    ALLOCATIONS,
    CALLS,
    HOLDINGS,
    NodeFacts,
    SavedNode,
    reply_name,
    state_name,
)
from podresources_agent.snapshots.tables import encode_page
from podresources_agent.store.filters import Filter

_SQLITE_HEADER = b"SQLite format 3\0"
_NOT_RECORDED = "a state directory does not record that"


def is_state_dir(path: Path) -> bool:
    """The database alone counts as one too."""
    if path.is_dir():
        return True
    with path.open("rb") as file:
        return file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER


@contextmanager
def open_state_dir(path: Path) -> Iterator[SavedNode]:
    """SQLite writes beside a database even to read it, so it is only ever given a private copy."""
    file = path / DATABASE if path.is_dir() else path
    if not file.exists():
        raise SnapshotError(f"{path} is not a state directory: it has no {DATABASE}")
    with ExitStack() as stack:
        with reading(file):
            # SQLite keeps the log beside the target of a link.
            file, heartbeat = file.resolve() if file.is_symlink() else file, b""
            # If the agent is running, a heartbeat that is read first cannot be ahead of the database.
            with suppress(OSError), (file.parent / HEARTBEAT).open("rb") as beats:
                heartbeat = beats.read(HEARTBEAT_BYTES)
            connection = sqlite3.connect(_copy(file, stack), isolation_level=None, check_same_thread=False)
            stack.enter_context(closing(connection))
            _upgrade(connection, file)
            node = _node(connection, _facts(connection, heartbeat, file))
            node = node._replace(warning=_lost_saves(connection, heartbeat, file))
        yield node


def _lost_saves(db: sqlite3.Connection, heartbeat: bytes, file: Path) -> str:
    """SQLite silently does without a log that is missing or cut. The heartbeat names the last save."""
    fix = f"copy the directory again, with {HEARTBEAT} first and all of {DATABASE}-wal"
    try:
        lost: float = json.loads(heartbeat)["saved_at"] - db.execute("SELECT time FROM progress").fetchone()[0]
    except (ValueError, TypeError, KeyError):
        return f"without a {HEARTBEAT} beside {file.name}, the copy may lack the agent's last saves unnoticed"
    return f"the copy lacks the last {lost:.1f}s that the agent saved, so its answers are old: {fix}" * (lost > 0)


def _copy(file: Path, stack: ExitStack) -> Path:
    before = file.stat()
    with file.open("rb"):  # A failure to read must not be blamed on the temporary directory.
        pass
    try:
        copy = Path(stack.enter_context(TemporaryDirectory(prefix="podresources-"))) / DATABASE
        shutil.copyfile(file, copy)
        with suppress(FileNotFoundError):
            shutil.copyfile(f"{file}-wal", f"{copy}-wal")
    except OSError as error:
        raise SnapshotError(f"cannot copy {error.filename or file} to a temporary directory: {reason(error)}") from None
    if file.stat().st_mtime_ns != before.st_mtime_ns:
        raise SnapshotError(f"{file} changed while it was read: ask the agent that is using it, or take a snapshot")
    return copy


def _upgrade(db: sqlite3.Connection, file: Path) -> None:
    pragmas = ("application_id", "user_version", "schema_version")
    application, version, changes = (db.execute(f"PRAGMA {name}").fetchone()[0] for name in pragmas)
    if not changes:
        raise SnapshotError(f"{file} is empty: if there is a {file.name}-wal on the node, copy that too")
    if application != rows.APPLICATION_ID:
        raise SnapshotError(f"{file} is another program's database, and not a history of podresources-agent")
    if version > rows.VERSION:
        raise SnapshotError(
            f"{file} has format {version}, and this release reads formats up to {rows.VERSION}: upgrade this command"
        )
    if db.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
        raise ValueError("it fails SQLite's check")
    if version == 1:
        with db:
            db.execute("BEGIN")
            migrate(db)
            complete_schema(db)


def _facts(db: sqlite3.Connection, heartbeat: bytes, file: Path) -> NodeFacts:
    if not (progress := last_progress(db, heartbeat)):
        raise SnapshotError(f"{file} has no history yet: its agent never had an answer from kubelet")
    time, gap = progress.time, None
    if not db.execute("SELECT 1 FROM states WHERE until IS NULL").fetchone():
        # A later run has ended all that was open, and has then seen nothing itself.
        time = round(progress.observed_until - 1e-6, 6)
    elif progress.observed_until < time:
        gap = progress.observed_until, Cause.KUBELET_DOWN.value
    is_described = bool(db.execute("SELECT 1 FROM pods WHERE labels IS NOT NULL").fetchone())
    return NodeFacts(
        time,
        db.execute("SELECT * FROM clock ORDER BY since").fetchall(),
        gap,
        refusals=dict.fromkeys(CALLS, ("UNAVAILABLE", _NOT_RECORDED)),
        # Format 1 has no allow-list.
        labels=[pattern for (pattern,) in db.execute("SELECT pattern FROM labels")] or ["*"],
        has_metadata=True,
        knows_rejections=is_described,
    )


def _node(connection: sqlite3.Connection, facts: NodeFacts) -> SavedNode:
    past = Past(Database(connection, Limits(0), 0), facts.timeline, facts.open_gap, "", lambda: False)
    states: dict[str, list[bytes]] = {kind: [] for kind in (LAYOUT, OFFER, USE)}
    for state in past.states(facts.time, facts.time):
        states.setdefault(state.kind, []).append(state.data)
    are_states_late = connection.execute("SELECT states_until FROM progress").fetchone()[0] is not None
    is_stale = bool(facts.gap) or are_states_late
    lasting = connection.execute("SELECT * FROM holdings WHERE ifnull(until, ?) > ?", [inf, facts.time]).fetchall()

    members = {state_name(kind): b"".join(parts) for kind, parts in states.items()}
    members |= {ALLOCATIONS: b"", HOLDINGS: encode_page(Page("holdings", lasting))}
    # A container without cgroup values would otherwise count as one that is not running.
    problem = pb.Problem(source="cgroups", cause=_NOT_RECORDED)
    status = pb.GetStatusResponse(ready=True, stale=is_stale, problems=[problem])
    replies = {"GetStatus": status.SerializeToString()}
    try:
        moment = Moment(facts.timeline.wall(facts.time), states)
        replies["List"] = _as_present(pb.ListResponse, moment.list_reply(Filter()), is_stale)
        replies["GetTopology"] = _as_present(pb.GetTopologyResponse, moment.topology_reply(), is_stale)
        offered = _as_present(pb.GetAllocatableResourcesResponse, moment.allocatable_reply(), is_stale)
        replies["GetAllocatableResources"] = offered
    except (UnknownPastError, HistoryUnavailableError) as error:
        facts.refusals |= dict.fromkeys(("List", "GetTopology", "GetAllocatableResources"), ("UNAVAILABLE", str(error)))
    for call, reply in replies.items():
        members[reply_name(call)] = reply
        del facts.refusals[call]
    return SavedNode(facts, members.__getitem__, lambda: connection)


def _as_present(
    kind: type[pb.ListResponse | pb.GetTopologyResponse | pb.GetAllocatableResourcesResponse], data: bytes, stale: bool
) -> bytes:
    reply = kind.FromString(data)
    reply.ClearField("at")
    reply.stale |= stale
    return reply.SerializeToString()
