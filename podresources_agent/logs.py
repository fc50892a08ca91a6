"""Log output, and the list of the daemon's current problems."""

import json
import logging
import sys
import time
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import Self

from podresources_agent.model.causes import CauseType
from podresources_agent.model.text import printable

log = logging.getLogger("podresources_agent")

# A problem that comes and goes is logged again only after this many seconds.
_REPEAT_AFTER = 300.0


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        when = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        fields = {"time": when, "level": record.levelname.lower(), "message": record.getMessage()}
        fields |= getattr(record, "fields", {})
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        if self._as_json:
            return json.dumps(fields)
        return f"{when} {record.levelname:7} {printable(fields['message'])}\n{fields.get('traceback', '')}".rstrip("\n")


def configure_logging(level: str, log_format: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter(as_json=log_format == "json"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    log.setLevel(level.upper())


def discard_logs() -> None:
    """Without any handler, Python prints warnings to stderr. A process that has set up logging keeps its logs."""
    logging.basicConfig(handlers=[logging.NullHandler()])


class ReadFault(str):
    """Text that says why a file could not be read. It carries the type of the cause to where it is reported."""

    cause_type: CauseType

    def __new__(cls, text: str, cause_type: CauseType = CauseType.OTHER) -> Self:
        self = super().__new__(cls, text)
        self.cause_type = cause_type
        return self


def cause_type_of(error: BaseException) -> CauseType:
    match error:
        case FileNotFoundError():
            return CauseType.NOT_FOUND
        case PermissionError():
            return CauseType.PERMISSION_DENIED
        case ConnectionError():
            return CauseType.UNREACHABLE
    return CauseType.OTHER


def reason(error: OSError | ValueError) -> ReadFault:
    """Say why a file could not be read, without naming the file."""
    text = error.strerror.lower() if isinstance(error, OSError) and error.strerror else str(error)
    return ReadFault(text, cause_type_of(error))


@dataclass(frozen=True, slots=True)
class Source:
    name: str
    # This says which answers are lost while the source is unusable.
    consequence: str
    # Healthy nodes can lack an optional source, for example with an older kubelet, so its absence is not a warning.
    optional: bool = field(default=False, compare=False)


class Problems:
    """The sources that are unusable. A problem is logged when it begins and when it ends, not while it lasts."""

    def __init__(self, optional: Collection[str] = ()) -> None:
        """`optional` has patterns for the names of more sources to treat as optional."""
        self._optional = optional
        # Both have the same keys: the first has each cause in words, and the second has its type.
        self.current: dict[Source, str] = {}
        self.cause_types: dict[Source, CauseType] = {}
        self._logged_at: dict[tuple[Source, str], float] = {}
        self._announced: set[Source] = set()

    def is_optional(self, source: Source) -> bool:
        return source.optional or any(fnmatchcase(source.name, pattern) for pattern in self._optional)

    def report(self, source: Source, cause: str, cause_type: CauseType = CauseType.OTHER) -> None:
        cause = printable(cause)
        self.cause_types[source] = cause_type
        if self.current.get(source) == cause:
            return
        source = replace(source, optional=self.is_optional(source))
        self.current[source] = cause
        now = time.monotonic()
        self._logged_at = {fault: at for fault, at in self._logged_at.items() if now - at < _REPEAT_AFTER}
        if (source, cause) not in self._logged_at:
            self._logged_at[source, cause] = now
            self._announced.add(source)
            level = logging.INFO if cause_type is CauseType.NOT_FOUND and source.optional else logging.WARNING
            hint = ". Run 'podresources-agent doctor' for the fix" if level == logging.WARNING else ""
            log.log(level, "%s: %s; %s%s", source.name, cause, source.consequence, hint)

    def report_error(self, source: Source, path: object, error: OSError | ValueError) -> None:
        self.report(source, f"cannot read {path}: {reason(error)}", cause_type_of(error))

    def clear(self, source: Source) -> None:
        self.cause_types.pop(source, None)
        if self.current.pop(source, None) is not None and source in self._announced:
            self._announced.remove(source)
            log.info("%s: recovered", source.name)
