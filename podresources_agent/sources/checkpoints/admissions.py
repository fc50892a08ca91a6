"""Kubelet's record of the pods that it admitted, with their requests and limits.

From 1.38 the file has whole pod specs, which hold secrets. Only UIDs, containers' names, and amounts of CPU and memory
are taken from them. No bytes of such a file are kept.
"""

from base64 import b64decode
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from podresources_agent.api import kubelet_pods_pb2 as pb
from podresources_agent.model.evidence import apply_changes
from podresources_agent.model.json_fields import expect, get
from podresources_agent.model.pods import POD_LEVEL
from podresources_agent.model.resources import Resources
from podresources_agent.sources.checkpoints.formats import open_document

# In allocated_pods_state, this stands between each pod's UID and its containers, and nowhere else.
_MARK = rb"\":{\"ContainerResources\":"
_QUOTE = rb"\""
# Every file with pod specs has this key.
_VERSION = b'"version"'
# Go leaves out what is empty, so a file without pods has no keys but these.
_KEYS_WITHOUT_PODS = {"checksum", "data", "version", "resizeStatusEntries"}
# This is the number of `items` in a core/v1 PodList.
_ITEMS = 2


class Admission(NamedTuple):
    # Kubelets before 1.33 do not list all of a pod's containers.
    container_names: frozenset[str] | None
    resources: Mapping[str, Resources]


# Each pod's UID and admission, by a hash of its bytes.
_Decoded = dict[int, tuple[str, Admission]]


def parse_admissions(data: bytes, decoded: _Decoded | None = None) -> dict[str, Admission]:
    """This takes allocated_pods_state, or pod_status_manager_state, which had its job before 1.33.

    `decoded` carries the pod specs' results from one call to the next, so that only those that changed are converted.
    """
    state = open_document(data, "checksum")
    if (version := get(state, "version", str)) not in ("", "v2"):
        raise ValueError("the file's version is not supported")
    # Version 2 also has `entries` for a while, but kubelet itself goes by the list.
    places = {"podList"} if version else {"entries", "allocationEntries"}
    if places.isdisjoint(state) and not state.keys() <= _KEYS_WITHOUT_PODS:
        raise ValueError("the file's format is not supported")
    if version:
        return _from_pod_list(get(state, "podList", str), {} if decoded is None else decoded)
    return _from_entries(state)


def _from_pod_list(text: str, decoded: _Decoded) -> dict[str, Admission]:
    try:
        fields = UnknownFieldSet(Empty.FromString(b64decode(text, validate=True)))
        pods = [fields[index].data for index in range(len(fields)) if fields[index].field_number == _ITEMS]
    except (ValueError, DecodeError):
        raise ValueError("podList cannot be decoded") from None
    if not all(isinstance(pod, bytes) for pod in pods):
        raise ValueError("podList has an unexpected form")
    found = {hash(pod): decoded.get(hash(pod)) or _from_pod(pod) for pod in pods}
    decoded.clear()
    decoded.update(found)
    return dict(found.values())


def _from_pod(data: bytes) -> tuple[str, Admission]:
    try:
        pod = pb.Pod.FromString(data)
    except DecodeError:
        raise ValueError("a pod in podList cannot be decoded") from None
    spec = pod.spec
    containers = {_name(each.name): _amounts(each.resources) for each in (*spec.init_containers, *spec.containers)}
    pod_level = {POD_LEVEL: _amounts(spec.resources)} if spec.resources.requests or spec.resources.limits else {}
    return _name(pod.metadata.uid), Admission(frozenset(containers), containers | pod_level)


def _name(value: object) -> str:
    # Protobuf gives bytes for text that is not UTF-8.
    if not (value and isinstance(value, str)):
        raise ValueError("a pod in podList lacks a valid UID or container name")
    return value


def _amounts(requirements: pb.ResourceRequirements) -> Resources:
    kinds = {"requests": requirements.requests, "limits": requirements.limits}
    return Resources.from_requirements(
        {kind: {name: each[name].string for name in ("cpu", "memory") if name in each} for kind, each in kinds.items()}
    )


def _from_entries(state: dict[str, Any]) -> dict[str, Admission]:
    admissions = {}
    for uid, entry in get(state, "entries", dict).items():
        if expect(entry, dict, "entries") and "ContainerResources" not in entry:
            raise ValueError("ContainerResources is missing")
        containers = {name: _resources(value) for name, value in get(entry, "ContainerResources", dict).items()}
        pod_level = {POD_LEVEL: _resources(entry["PodLevelResources"])} if get(entry, "PodLevelResources", dict) else {}
        admissions[uid] = Admission(frozenset(containers), containers | pod_level)
    for uid, name, value in _by_container(state, "allocationEntries"):
        # Before 1.32 the file had no wrapper, and an entry was the container's requests.
        resources = (
            _resources(value) if "data" in state else replace(_resources({"requests": value}), limits_unknown=True)
        )
        names, others = admissions.get(uid, (None, {}))
        admissions[uid] = Admission(names, {**others, name: resources})
    return admissions


def _resources(requirements: object) -> Resources:
    return Resources.from_requirements(expect(requirements, dict, "a container's resources"))


def _by_container(state: dict[str, Any], key: str) -> Iterator[tuple[str, str, object]]:
    for uid, containers in get(state, key, dict).items():
        yield from ((uid, name, value) for name, value in expect(containers, dict, key).items())


class AdmissionCheckpoint:
    """Kubelet rewrites this file, with the quantities of every pod, whenever one is admitted or resized.

    Decoding it all would take longer than the rest of a read, so the entries whose text is unchanged are cut out first.
    """

    def __init__(self) -> None:
        # This is the last file, if each of its entries began with a UID and a mark. Otherwise nothing may be cut.
        self._data = b""
        self._decoded: _Decoded = {}
        self.admitted: dict[str, frozenset[str]] = {}
        self.allocated: dict[str, Mapping[str, Resources]] = {}

    def update(self, data: bytes) -> set[str]:
        """The UIDs that changed. After a ValueError, the last good content stands."""
        old, text, has_specs = self._data, data, _VERSION in data
        if not has_specs and _MARK in old and _MARK in data:
            # The last entry always stays, because its text also ends the file.
            ours, theirs = _all_but_last(data), _all_but_last(old)
            pairs = [*_differences(old, theirs, data, ours), (old[theirs.stop :], data[ours.stop :])]
            text = data[: ours.start] + b"".join([new for _, new in pairs])
            before = {uid for entries, _ in pairs for uid in _uids(entries)}
        else:
            before = set(self.allocated)
        found = parse_admissions(text, self._decoded)
        self._data = data if not has_specs and list(found) == _uids(text) else b""
        if text is not data and not self._data:
            return self.update(data)

        changed = {uid for uid in before - found.keys() if uid in self.allocated}
        changed.update(uid for uid in found if found[uid] != (self.admitted.get(uid), self.allocated.get(uid)))
        # These are copies, because a call that is under way may still be reading the old ones.
        names = {uid: found[uid].container_names if uid in found else None for uid in changed}
        resources = {uid: found[uid].resources if uid in found else None for uid in changed}
        self.admitted = apply_changes(self.admitted.copy(), names)
        self.allocated = apply_changes(self.allocated.copy(), resources)
        return changed


def _differences(old: bytes, theirs: range, new: bytes, ours: range) -> Iterator[tuple[bytes, bytes]]:
    """The runs of entries in which two parts differ. Go sorts the entries, so the search can halve both parts."""
    if len(theirs) == len(ours) and new.startswith(memoryview(old)[theirs.start : theirs.stop], ours.start):
        return
    mark = new.find(_MARK, ours.start + len(ours) // 2, ours.stop)
    middle = new.rfind(_QUOTE, ours.start, mark) if mark >= 0 else -1
    if middle <= ours.start or (same := old.find(new[middle : mark + len(_MARK)], theirs.start, theirs.stop)) < 0:
        yield old[theirs.start : theirs.stop], new[ours.start : ours.stop]
        return
    yield from _differences(old, range(theirs.start, same), new, range(ours.start, middle))
    yield from _differences(old, range(same, theirs.stop), new, range(middle, ours.stop))


def _all_but_last(data: bytes) -> range:
    return range(data.rfind(_QUOTE, 0, data.find(_MARK)), data.rfind(_QUOTE, 0, data.rfind(_MARK)))


def _uids(entries: bytes) -> list[str]:
    return [piece.rpartition(_QUOTE)[2].decode(errors="replace") for piece in entries.split(_MARK)[:-1]]
