"""Reads kubelet's checkpoints when they change, and joins them by pod UID."""

import os
from pathlib import Path
from typing import Any

from podresources_agent.logs import Problems, Source
from podresources_agent.model.devices import Devices
from podresources_agent.model.evidence import Checkpoints, apply_changes
from podresources_agent.model.pods import POD_LEVEL, Allocation, Assignment
from podresources_agent.sources.checkpoints import formats
from podresources_agent.sources.checkpoints.admissions import AdmissionCheckpoint
from podresources_agent.sources.checkpoints.changes import ManagerCheckpoint
from podresources_agent.sources.file_events import FileEvents
from podresources_agent.sources.files import MAX_FILE_BYTES, file_stamp, read_bytes

DEVICE_CHECKPOINT = "kubelet_internal_checkpoint"
# The device checkpoint names each device twice, and often a third time in the plugin's reply.
_MAX_DEVICE_BYTES = 256 << 20
_NO_UID = "a new pod's UID may be unknown until the pod has a log directory"
_CPUS = Source("cpu_manager_state", f"init containers' CPUs may count as free, and {_NO_UID}")
_DEVICES = Source(DEVICE_CHECKPOINT, f"init containers' devices may count as free, and {_NO_UID}", optional=True)
_MEMORY = Source("memory_manager_state", _NO_UID, optional=True)
_ALLOCATED = Source(
    "allocated_pods_state",
    f"containers' allocated requests and limits are known only from pod metadata, and {_NO_UID}",
    optional=True,
)
_CLAIMS = Source("dra_manager_state", _NO_UID, optional=True)


class CheckpointReader:
    def __init__(self, device_plugins: Path, events: FileEvents, problems: Problems) -> None:
        self._device_plugins = str(device_plugins)
        self._events = events
        self._problems = problems
        self._managers = {
            _CPUS: ManagerCheckpoint(formats.CPU_MANAGER),
            _DEVICES: ManagerCheckpoint(formats.DEVICE_MANAGER),
            _MEMORY: ManagerCheckpoint(formats.MEMORY_MANAGER),
            _CLAIMS: ManagerCheckpoint(formats.dra_manager()),
        }
        self._admissions = AdmissionCheckpoint()
        self._stamps: dict[Source, tuple[int, ...]] = {}
        self._readable: set[Source] = set()
        self._changed: set[str] = set()
        self.value = Checkpoints()

    def refresh(self, kubelet_root: Path) -> bool:
        """Returns whether there is news. A file that turns unreadable erases nothing."""
        root, before, files = str(kubelet_root), self.value, (self._stamps.copy(), self._readable.copy())
        for directory in (root, self._device_plugins):
            self._events.take(directory)
        uids = set[str]().union(*[self._read(source, root, file) for source, file in self._managers.items()])
        self._changed |= uids | self._read(_ALLOCATED, root, self._admissions)
        if files == (self._stamps, self._readable):
            return bool(self._changed)
        facts: dict[str, Any] = {key: v for file in self._managers.values() for key, v in file.document.facts.items()}
        self.value = Checkpoints(
            allocations=apply_changes(dict(before.allocations), {uid: self._allocation(uid) for uid in uids}),
            admitted=self._admissions.admitted,
            allocated=self._admissions.allocated if _ALLOCATED in self._readable else None,
            has_cpus=_CPUS in self._readable,
            has_memory=_MEMORY in self._readable,
            has_devices=_DEVICES in self._readable,
            **facts,
        )
        return bool(self._changed) or self.value != before

    def take_changed(self) -> set[str]:
        """The UIDs whose entries have changed since the last call."""
        changed, self._changed = self._changed, set()
        return changed

    def _read(self, source: Source, root: str, file: ManagerCheckpoint | AdmissionCheckpoint) -> set[str]:
        path = f"{self._device_plugins if source is _DEVICES else root}/{source.name}"
        if source is _ALLOCATED and not os.path.exists(path) and os.path.exists(f"{root}/pod_status_manager_state"):
            path = f"{root}/pod_status_manager_state"
        try:
            if (stamp := file_stamp(path)) == self._stamps.get(source):
                return set()
            self._stamps[source] = stamp
            changed = file.update(read_bytes(path, _MAX_DEVICE_BYTES if source is _DEVICES else MAX_FILE_BYTES))
        except (OSError, ValueError) as error:
            if isinstance(error, OSError):
                self._stamps.pop(source, None)  # Unlike bad content, this can pass while the file stays as it is.
            self._readable.discard(source)
            self._problems.report_error(source, path, error)
            return set()
        self._readable.add(source)
        self._problems.clear(source)
        return changed

    def _allocation(self, uid: str) -> Allocation | None:
        parts: dict[str, list[Assignment]] = {}
        for file in self._managers.values():
            for part in file.assignments.get(uid, ()):
                parts.setdefault(part.name, []).append(part)
        whole = _join(POD_LEVEL, parts.get(POD_LEVEL, []))
        containers = tuple(_join(name, parts[name]) for name in sorted(parts) if name != POD_LEVEL)
        return Allocation(containers, whole.cpu_ids, whole.memory, whole.claims) if parts else None


def _join(name: str, parts: list[Assignment]) -> Assignment:
    devices = [part.devices for part in parts if part.devices]
    return Assignment(
        name,
        cpu_ids=tuple(sorted({cpu for part in parts for cpu in part.cpu_ids})),
        devices=devices[0] if len(devices) == 1 else Devices.merged(g for each in devices for g in each.groups),
        memory=tuple(sorted(memory for part in parts for memory in part.memory)),
        claims=tuple(sorted({claim for part in parts for claim in part.claims})),
        grants=tuple([grant for part in parts for grant in part.grants]),
    )
