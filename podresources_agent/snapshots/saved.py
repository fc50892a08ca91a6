"""What a snapshot has of one node, and how that is stored in the node's folder."""

import json
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple

from podresources_agent.history import rows
from podresources_agent.history.export import Page
from podresources_agent.history.records import Cause, Gap, Holding, Segment
from podresources_agent.history.states import LAYOUT, OFFER, USE
from podresources_agent.history.timeline import Timeline
from podresources_agent.snapshots.archive import FACTS, VERSION, Archive, reading, require_version
from podresources_agent.snapshots.tables import decode_page, fill, page_name

HOLDINGS, ALLOCATIONS = "holdings.json", "allocations.pb"
# These are the calls whose replies are stored.
CALLS = ("GetStatus", "List", "GetAllocatableResources", "GetTopology", "GetPcie", "GetNodeResourceTopology")


def reply_name(call: str) -> str:
    return f"replies/{call}.pb"


def state_name(kind: str) -> str:
    return f"states/{kind}.pb"


@dataclass
class NodeFacts:
    """The node's `node.json`. The names are stored. Times are the history's stored times, and not wall times."""

    time: float
    # These are the rows of the table `clock`.
    clock: Sequence[Sequence[Any]]
    # This has the start and the cause of the gap that was open, if any.
    gap: Sequence[Any] | None = None
    # The daemon refused these calls. Each has the name of a gRPC status, and a message.
    refusals: dict[str, Sequence[str]] = field(default_factory=dict)
    # This is the allow-list.
    labels: Sequence[str] = ()
    has_metadata: bool = False
    knows_rejections: bool = False
    # These are kubelet's limits on the sum of the pods' requests, by the names of model.policies.LIMIT_NAMES.
    limits: Mapping[str, int | None] = field(default_factory=dict)
    # `snapshots.hardware` reads and writes these names of the devices.
    hardware: Mapping[str, Any] | None = None
    history_pages: int = 0
    # The first says why there is no history, and the second why some of it is missing.
    history_problem: str = ""
    history_caveat: str = ""
    # The agents of one file can be of different releases, so each node has its own versions.
    version: int = VERSION
    history_format: int = rows.VERSION

    def encode(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @classmethod
    def decode(cls, data: bytes) -> "NodeFacts":
        return cls(**{name: value for name, value in json.loads(data).items() if name in cls.__dataclass_fields__})

    @property
    def timeline(self) -> Timeline:
        return Timeline([Segment(since, offset, bool(boot)) for since, offset, boot in self.clock], self.time)

    @property
    def open_gap(self) -> Gap | None:
        return Gap(self.gap[0], None, Cause(self.gap[1])) if self.gap else None


class SavedNode(NamedTuple):
    facts: NodeFacts
    # Returns the member of that name.
    read: Callable[[str], bytes]
    # Returns the database, whose stored times need no shift. The first call can take seconds.
    history: Callable[[], sqlite3.Connection]
    # Every command prints this doubt about the whole node.
    warning: str = ""

    def states(self) -> dict[str, list[bytes]]:
        return {kind: [self.read(state_name(kind))] for kind in (LAYOUT, OFFER, USE)}

    def holdings(self) -> list[Holding]:
        return [rows.holding_of(rows.HoldingRow(*row)) for row in decode_page(self.read(HOLDINGS)).rows]


def history_pages(archive: Archive, number: int, facts: NodeFacts) -> Iterator[Page]:
    return (decode_page(archive.read(number, page_name(page))) for page in range(facts.history_pages))


def load_node(archive: Archive, number: int) -> SavedNode:
    archive.verify(number)
    with reading(archive.path):
        stored = json.loads(data := archive.read(number, FACTS))
        require_version(f"{archive.path} has a node", stored["version"], VERSION)
        require_version(f"{archive.path} has a history", stored["history_format"], rows.VERSION)
        facts = NodeFacts.decode(data)

    @cache
    def history() -> sqlite3.Connection:
        # SQLite keeps a database without a name in memory while it is small, and then in a file that it deletes.
        connection = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        fill(connection, history_pages(archive, number, facts))
        return connection

    return SavedNode(facts, partial(archive.read, number), history)
