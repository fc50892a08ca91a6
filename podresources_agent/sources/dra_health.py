"""The health of DRA devices, from kubelet's dra_health_state.

Kubelet lets a report expire unless the driver repeats it. It notes each repetition in memory, but writes the file only
when some device's health changes. So the times in the file are old on a healthy node, and a report counts as repeated
for as long as its driver is registered with kubelet. Kubelet drops a driver's reports as soon as its stream ends. We
keep them for one more timeout, so that a restart of the driver is no event.
"""

import os
import re
import time
from collections.abc import Iterator, Mapping
from datetime import datetime
from math import inf
from pathlib import Path
from typing import NamedTuple

from podresources_agent.logs import Problems, Source
from podresources_agent.model.dra import UNKNOWN_HEALTH, DraKey, Health
from podresources_agent.model.json_fields import get, require
from podresources_agent.model.text import printable
from podresources_agent.sources.checkpoints.formats import decode
from podresources_agent.sources.files import file_stamp, read_bytes

DRA_HEALTH = Source("dra_health_state", "the health of DRA devices is unknown", optional=True)

_DEFAULT_TIMEOUT_SECONDS = 30.0
_MAX_MESSAGE_LENGTH = 1024
_IS_HEALTHY = {"Healthy": True, "Unhealthy": False}
# A driver with rolling updates and a long name registers under a hash of that name and its own pod's UID.
_NAMELESS_SOCKET = re.compile(r"dra-[A-Za-z0-9_-]{22}-reg\.sock")


class _Report(NamedTuple):
    health: Health
    timeout: float
    # This is on the monotonic clock. It is infinite while the report counts as repeated.
    expires_at: float


class DraHealthReader:
    def __init__(self, problems: Problems) -> None:
        self._problems = problems
        self._stamp: tuple[int, ...] | None = None
        self._recorded: dict[DraKey, _Report] = {}
        self._drivers: set[str] = set()
        self._registered: set[str] = set()
        self._valid: dict[DraKey, _Report] = {}
        self._next_expiry = inf
        self._value: Mapping[DraKey, Health] = {}

    def read(self, kubelet_root: Path, *, is_poll: bool) -> Mapping[DraKey, Health]:
        """Returns the same object for as long as no device's health changes."""
        has_news = self._read_file(f"{kubelet_root}/{DRA_HEALTH.name}")
        if self._drivers and (has_news or is_poll):
            registered = _registered(kubelet_root, self._drivers)
            has_news, self._registered = has_news or registered != self._registered, registered
        if has_news or time.monotonic() >= self._next_expiry:
            self._judge(time.monotonic())
        return self._value

    def _read_file(self, path: str) -> bool:
        try:
            if (stamp := file_stamp(path)) == self._stamp:
                return False
            self._stamp = stamp
            recorded = dict(_parse(read_bytes(path), os.stat(path).st_mtime))
            self._problems.clear(DRA_HEALTH)
        except (OSError, ValueError) as error:
            if isinstance(error, OSError):
                self._stamp = None  # Unlike bad content, this can pass while the file stays as it is.
            self._problems.report_error(DRA_HEALTH, path, error)
            recorded = {}
        has_news = bool(recorded or self._recorded)
        self._recorded, self._drivers = recorded, {key.driver for key in recorded}
        return has_news

    def _judge(self, now: float) -> None:
        reports = {
            key: report._replace(expires_at=inf) if key.driver in self._registered else report
            for key, report in self._recorded.items()
        }
        for key, old in self._valid.items():
            expires_at, new = min(old.expires_at, now + old.timeout), reports.get(key)
            if new is None or (new.health == old.health and new.expires_at < expires_at):
                reports[key] = old._replace(expires_at=expires_at)
        self._valid = {key: r for key, r in reports.items() if r.expires_at > now and r.health != UNKNOWN_HEALTH}
        self._next_expiry = min((report.expires_at for report in self._valid.values()), default=inf)
        if (value := {key: report.health for key, report in self._valid.items()}) != self._value:
            self._value = value


def _registered(kubelet_root: Path, drivers: set[str]) -> set[str]:
    """Most sockets are named after their drivers. A nameless one, or a masked directory, rules nobody out."""
    try:
        sockets = os.listdir(kubelet_root / "plugins_registry")
    except FileNotFoundError:
        return set()
    except OSError:
        sockets = []
    if not sockets or any(map(_NAMELESS_SOCKET.fullmatch, sockets)):
        return drivers
    return {driver for driver in drivers if any(name.startswith(driver) for name in sockets)}


def _parse(data: bytes, written_at: float) -> Iterator[tuple[DraKey, _Report]]:
    to_monotonic = time.monotonic() - time.time()
    for driver, state in decode(data).items():
        for entry in get(state, "Devices", dict).values():
            key = DraKey(driver, require(entry, "PoolName"), require(entry, "DeviceName"))
            if not 0 <= (nanoseconds := get(entry, "HealthCheckTimeout", int)) < 2**63:
                raise ValueError("HealthCheckTimeout is out of range")
            timeout = nanoseconds / 1e9 or _DEFAULT_TIMEOUT_SECONDS
            expires_at = _seconds(require(entry, "LastUpdated")) + timeout
            health, is_healthy = UNKNOWN_HEALTH, _IS_HEALTHY.get(get(entry, "Health", str))
            # The times were current when the file was written, so a report that was overdue then is not repeated.
            if is_healthy is not None and expires_at >= written_at:
                health = Health(is_healthy, printable(get(entry, "Message", str)[:_MAX_MESSAGE_LENGTH]))
            yield key, _Report(health, timeout, expires_at + to_monotonic)


def _seconds(text: str) -> float:
    try:
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        raise ValueError("LastUpdated is not a time") from None
