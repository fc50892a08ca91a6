"""Reads kubelet's checkpoints when they change, and joins them by pod UID."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from podresources_agent.core.evidence import Checkpoints
from podresources_agent.core.model import Container, Pod
from podresources_agent.logs import Problems, Source
from podresources_agent.node import checkpoint_formats as formats
from podresources_agent.node.checkpoint_formats import POD_LEVEL, Checkpoint
from podresources_agent.node.files import file_stamp, read_bytes

_DEVICE_CHECKPOINT = "kubelet_internal_checkpoint"


@dataclass
class _File:
    source: Source
    parse: Callable[[bytes], Checkpoint]
    stamp: tuple[int, ...] | None = None
    # The last good content: a file that turns unreadable erases nothing.
    content: Checkpoint = field(default_factory=Checkpoint)


class CheckpointReader:
    def __init__(self, device_plugins: Path, problems: Problems) -> None:
        self._device_plugins = device_plugins
        self._problems = problems
        self._joined = Checkpoints()
        no_uid = "until it has a log folder, a pod's UID cannot be told by its"
        self._files = [
            _File(
                Source("cpu_manager_state", f"init containers' CPUs are not seen, and {no_uid} CPUs"),
                formats.parse_cpu_manager_state,
            ),
            _File(
                Source(_DEVICE_CHECKPOINT, f"init containers' devices are not seen, and {no_uid} devices", True),
                formats.parse_device_checkpoint,
            ),
            _File(Source("memory_manager_state", f"{no_uid} memory", True), formats.parse_memory_manager_state),
            _File(Source("dra_manager_state", f"{no_uid} claims", True), formats.parse_dra_manager_state),
            _File(Source("allocated_pods_state", f"{no_uid} containers", True), formats.parse_allocated_pods_state),
        ]

    def read(self, kubelet_root: Path) -> Checkpoints:
        """Returns the same object for as long as no file is written."""
        changed = False
        for file in self._files:
            name = file.source.name
            changed |= self._refresh(
                file, f"{self._device_plugins if name == _DEVICE_CHECKPOINT else kubelet_root}/{name}"
            )
        if changed:
            self._joined = join(file.content for file in self._files)
        return self._joined

    def _refresh(self, file: _File, path: str) -> bool:
        try:
            stamp = file_stamp(path)
            if stamp == file.stamp:
                return False
            file.stamp = stamp
            file.content = file.parse(read_bytes(path))
        except (OSError, ValueError) as error:
            if isinstance(error, OSError):
                file.stamp = None  # Unlike bad content, this can pass while the file stays as it is.
            self._problems.report_error(file.source, path, error)
            return False
        self._problems.clear(file.source)
        return True


def join(checkpoints: Iterable[Checkpoint]) -> Checkpoints:
    parts: dict[str, dict[str, list[Container]]] = {}
    admitted: dict[str, frozenset[str]] = {}
    for checkpoint in checkpoints:
        admitted |= checkpoint.admitted
        for uid, part in checkpoint.holdings:
            parts.setdefault(uid, {}).setdefault(part.name, []).append(part)
    return Checkpoints({uid: _pod(by_name) for uid, by_name in parts.items()}, admitted)


def _pod(parts: dict[str, list[Container]]) -> Pod:
    containers = {name: _container(name, parts[name]) for name in sorted(parts)}
    whole = containers.pop(POD_LEVEL, Container(POD_LEVEL))
    # Claims belong to the pod in this file, and to containers everywhere else.
    claims = (Container(POD_LEVEL, claims=whole.claims),) if whole.claims else ()
    return Pod("", "", (*containers.values(), *claims), whole.cpu_ids, whole.memory)


def _container(name: str, parts: list[Container]) -> Container:
    return Container(
        name,
        cpu_ids=tuple(sorted({cpu for part in parts for cpu in part.cpu_ids})),
        devices=tuple(sorted({device for part in parts for device in part.devices})),
        memory=tuple(sorted(memory for part in parts for memory in part.memory)),
        claims=tuple(sorted({claim for part in parts for claim in part.claims})),
    )
