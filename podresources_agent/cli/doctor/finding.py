"""One line of the doctor's report."""

from dataclasses import dataclass
from enum import StrEnum


class Level(StrEnum):
    OK = "ok"
    # Turned off, or absent as it is on many healthy nodes.
    NOTE = "note"
    WARN = "warn"
    FAIL = "fail"


@dataclass(frozen=True, slots=True)
class Finding:
    level: Level
    source: str
    detail: str = ""
    # Which answers are lost, and what brings them back.
    lost: str = ""
    fix: str = ""
