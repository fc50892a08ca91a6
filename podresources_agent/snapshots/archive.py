"""The snapshot's file: a ZIP archive with a manifest, and a folder for each node. Later releases must open it."""

import json
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import IO, Any, NamedTuple
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

from google.protobuf.message import DecodeError

from podresources_agent.logs import reason

VERSION = 1
# The manifest comes first, so that even a file that was cut short can be recognised.
MANIFEST = "podresources-snapshot.json"
# An agent sends this member last.
FACTS = "node.json"

_ZIP_MEMBER, _FIRST_NAME_OFFSET = b"PK\3\4", 30
# No reply is this large. The limit keeps a damaged size from taking all memory.
_LARGEST_MEMBER = 256 << 20
_DAMAGE = (
    *(BadZipFile, EOFError, zlib.error, DecodeError, sqlite3.DatabaseError, RuntimeError),
    *(ValueError, TypeError, LookupError, AttributeError, ArithmeticError),
)


class SnapshotError(Exception):
    """The file cannot be read, and the message says why."""


class Entry(NamedTuple):
    name: str
    # This is what the node's clock showed, in seconds since the epoch.
    time: float


class Missing(NamedTuple):
    """A node that did not answer. The fields are those of `failures` in the commands' JSON."""

    node: str
    reason: str
    message: str
    fix: str


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Raise SnapshotError for whatever a damaged file causes."""
    try:
        yield
    except OSError as error:
        raise SnapshotError(f"cannot read {error.filename or path}: {reason(error)}") from None
    except _DAMAGE as error:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_CANTOPEN):
            raise SnapshotError(f"cannot unpack {path} ({error}): set TMPDIR to a directory with room") from None
        raise SnapshotError(f"{path} is damaged ({str(error)[:200]}): copy it again, or take a new snapshot") from None


def require_version(subject: str, version: int, latest: int) -> None:
    if version > latest:
        raise SnapshotError(
            f"{subject} of version {version}, and this release reads versions up to {latest}: upgrade this command"
        )


def history_fault(tail: bytes) -> str:
    """Say why an agent's snapshot lacks history, if it does. The end of the file is enough to tell."""
    with reading(Path("the agent's reply")), ZipFile(BytesIO(tail)) as archive:
        facts = json.loads(archive.read(f"0/{FACTS}"))
        return str(facts["history_problem"] or facts["history_caveat"])


class Writer:
    """Writes front to back, so the output may be a pipe. A node's folder is named after its place in `nodes`."""

    def __init__(
        self, output: IO[bytes], nodes: Sequence[Entry], missing: Sequence[Missing] = (), *, is_many: bool = False
    ) -> None:
        self._zip = ZipFile(output, "w", ZIP_DEFLATED, compresslevel=1)
        lists = {"nodes": [each._asdict() for each in nodes], "missing": [each._asdict() for each in missing]}
        self._zip.writestr(MANIFEST, json.dumps({"version": VERSION, "many": is_many, **lists}, indent=2))

    def add(self, number: int, name: str, data: bytes) -> None:
        self._zip.writestr(f"{number}/{name}", data)

    def close(self) -> None:
        self._zip.close()


class Archive:
    """Raises SnapshotError. Threads may share it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(path):
            self._zip = _open(path)
            try:
                self._read_manifest(json.loads(self._read(MANIFEST)))
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        self._zip.close()

    def names(self, number: int) -> list[str]:
        folder = f"{number}/"
        return [name.removeprefix(folder) for name in self._zip.namelist() if name.startswith(folder)]

    def read(self, number: int, name: str) -> bytes:
        with reading(self.path):
            return self._read(f"{number}/{name}")

    def verify(self, number: int) -> None:
        """Reading a member checks its checksum."""
        for name in self.names(number):
            self.read(number, name)

    def _read(self, name: str) -> bytes:
        if self._zip.getinfo(name).file_size > _LARGEST_MEMBER:
            raise ValueError(f"{name} is too large")
        return self._zip.read(name)

    def _read_manifest(self, manifest: dict[str, Any]) -> None:
        require_version(f"{self.path} is a snapshot", manifest["version"], VERSION)
        self.is_many = bool(manifest["many"])
        self.nodes = [Entry(str(each["name"]), float(each["time"])) for each in manifest["nodes"]]
        self.missing = [Missing(*(str(each[field]) for field in Missing._fields)) for each in manifest["missing"]]
        if not self.nodes:
            raise ValueError("it has no node")


def _open(path: Path) -> ZipFile:
    with path.open("rb") as file:
        head = file.read(_FIRST_NAME_OFFSET + len(MANIFEST))
    if not head:
        raise SnapshotError(f"{path} is empty: the command that should have written it has probably failed")
    is_ours = head.startswith(_ZIP_MEMBER) and MANIFEST.encode().startswith(head[_FIRST_NAME_OFFSET:])
    try:
        archive = ZipFile(path)
    except BadZipFile:
        if is_ours:
            raise SnapshotError(f"{path} is cut short: copy it again, or take a new snapshot") from None
    else:
        if is_ours or MANIFEST in archive.namelist():
            return archive
        archive.close()
    raise SnapshotError(f"{path} is not a snapshot of podresources-agent, nor a copy of its history")
