"""What one container's cgroup enforces, in the files of cgroup v1 or v2."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from podresources_agent.core.cpulist import parse_cpu_list
from podresources_agent.core.details import Enforced
from podresources_agent.node.faults import reason
from podresources_agent.node.files import read_text
from podresources_agent.node.sysfs_files import parse_count

# Cgroup v1 spells "no limit" as the largest multiple of the page size.
_UNLIMITED = 1 << 62


class CgroupFiles:
    """`folders` has the container's cgroup for each controller. `faults` collects the files at fault."""

    def __init__(self, folders: Mapping[str, str], is_v2: bool) -> None:
        self._is_v2 = is_v2
        # With crun, the processes sit in a child, and either level can set a limit.
        self._levels = {
            controller: [folder, child] if os.path.isdir(child := f"{folder}/container") else [folder]
            for controller, folder in folders.items()
        }
        self.faults: dict[str, str] = {}

    @property
    def folders(self) -> set[str]:
        return {folder for levels in self._levels.values() for folder in levels}

    def enforced(self) -> Enforced | None:
        readers = _V2 if self._is_v2 else _V1
        fields: dict[str, Any] = {}
        for name, (controller, read) in readers.items():
            if values := self._read(controller, read):
                fields[name] = values[-1] if isinstance(values[-1], tuple) else _tightest(values)
        return Enforced(**fields, unknown_fields=tuple(sorted(readers.keys() - fields.keys()))) if fields else None

    def _read(self, controller: str, read: Callable[[str], Any]) -> list[Any]:
        """The value at each level that has one, from the top. Nothing if any is malformed."""
        values, missing = [], {}
        for folder in self._levels.get(controller, ()):
            try:
                values.append(read(folder))
            except FileNotFoundError as error:
                missing[error.filename] = reason(error)
            except _BadFileError as error:
                self.faults[error.path] = str(error)
                return []
        if not values:
            self.faults |= missing
        return values


class _BadFileError(Exception):
    def __init__(self, path: str, cause: str) -> None:
        super().__init__(cause)
        self.path = path


def _file(name: str, parse: Callable[[str], Any]) -> Callable[[str], Any]:
    def read(folder: str) -> Any:
        try:
            return parse(read_text(f"{folder}/{name}"))
        except FileNotFoundError:
            raise
        except (OSError, ValueError) as error:
            raise _BadFileError(f"{folder}/{name}", reason(error)) from None

    return read


def _either(first: Callable[[str], Any], second: Callable[[str], Any]) -> Callable[[str], Any]:
    def read(folder: str) -> Any:
        try:
            return first(folder)
        except FileNotFoundError:
            return second(folder)

    return read


def _tightest(limits: list[int | None]) -> int | None:
    return min((limit for limit in limits if limit is not None), default=None)


def _ids(text: str) -> tuple[int, ...]:
    if not text:
        raise ValueError("empty")
    return parse_cpu_list(text)


def _limit(text: str) -> int | None:
    limit = None if text in ("max", "-1") else parse_count(text)
    return limit if limit is not None and limit < _UNLIMITED else None


def _period(text: str) -> int:
    if not 1000 <= (period := parse_count(text)) <= 1_000_000:
        raise ValueError(f"{period} is no period that the kernel allows")
    return period


def _millis(quota: int | None, period: int) -> int | None:
    """Kubelet rounds down on the way in, so rounding up gives back what it was asked for."""
    return None if quota is None else -(-quota * 1000 // period)


def _cpu_max(text: str) -> int | None:
    quota, _, period = text.partition(" ")
    return _millis(_limit(quota), _period(period))


def _cfs_limit(folder: str) -> int | None:
    return _millis(_file("cpu.cfs_quota_us", _limit)(folder), _file("cpu.cfs_period_us", _period)(folder))


# Each field of Enforced, with its controller and how to read it from a folder.
_Readers = Mapping[str, tuple[str, Callable[[str], Any]]]
_V2: _Readers = {
    "cpu_ids": ("cpuset", _either(_file("cpuset.cpus.effective", _ids), _file("cpuset.cpus", _ids))),
    "memory_nodes": ("cpuset", _either(_file("cpuset.mems.effective", _ids), _file("cpuset.mems", _ids))),
    "cpu_limit_millis": ("cpu", _file("cpu.max", _cpu_max)),
    "memory_limit_bytes": ("memory", _file("memory.max", _limit)),
}
_V1: _Readers = {
    "cpu_ids": ("cpuset", _either(_file("cpuset.effective_cpus", _ids), _file("cpuset.cpus", _ids))),
    "memory_nodes": ("cpuset", _either(_file("cpuset.effective_mems", _ids), _file("cpuset.mems", _ids))),
    "cpu_limit_millis": ("cpu", _cfs_limit),
    "memory_limit_bytes": ("memory", _file("memory.limit_in_bytes", _limit)),
}
