"""Kubelet's checkpoints, from bytes to values.

The formats are kubelet's own business and change between releases, so only what is needed is looked at. Errors name a
field but never quote it, because device plugins put secrets in these files. Checksums are left unchecked: most are
taken over a dump of Go's memory, and kubelet replaces the files atomically.
"""

import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from podresources_agent.model.cpulist import MAX_ID, parse_cpu_list
from podresources_agent.model.devices import DeviceGroup, Devices
from podresources_agent.model.json_fields import expect, find, get
from podresources_agent.model.pods import POD_LEVEL, Assignment, Claim, ClaimDevice, Memory
from podresources_agent.sources.checkpoints.grants import PluginReply

# In dra_manager_state, each claim begins like this. Inside a name, the quotes would be escaped once more.
_CLAIM_START = rb"{\"ClaimUID\":\""


class Document(NamedTuple):
    """One file. The pods' entries stay JSON, so that only those that differ from the last file's are converted."""

    # Each pod UID has a list of (container name, JSON).
    entries: dict[str, list[tuple[str, Any]]]
    # These are fields of `Checkpoints`, by name.
    facts: dict[str, Any]


class ManagerFormat(NamedTuple):
    parse: Callable[[bytes], Document]
    convert: Callable[[str, Any], Assignment]


def _parse_cpus(data: bytes) -> Document:
    state = open_document(data, "policyName")
    shared = parse_cpu_list(get(state, "defaultCpuSet", str)) or None
    return Document(_manager_entries(state, "cpuSet"), {"cpu_policy": _policy(state), "shared_cpu_ids": shared})


def _convert_cpus(name: str, cpus: object) -> Assignment:
    return Assignment(name, cpu_ids=parse_cpu_list(expect(cpus, str, "entries")))


def _parse_memory(data: bytes) -> Document:
    state, reserved, cells = open_document(data, "policyName"), {}, {}
    for key, node in get(state, "machineState", dict).items():
        for memory_type, table in get(node, "memoryMap", dict).items():
            reserved[_text(memory_type, "memoryMap"), _node_number(key)] = _count(table, "reserved")
        if _count(node, "numberOfAssignments"):
            cells[_node_number(key)] = tuple(sorted(map(_node_number, get(node, "cells", list))))
    facts = {"memory_policy": _policy(state), "reserved_memory": reserved, "memory_cells": cells}
    return Document(_manager_entries(state, "memoryBlocks"), facts)


def _convert_memory(name: str, blocks: object) -> Assignment:
    memory = [
        Memory(_text(get(block, "type", str), "type"), _count(block, "size"), _nodes(get(block, "numaAffinity", list)))
        for block in expect(blocks, list, "entries")
    ]
    return Assignment(name, memory=tuple(sorted(memory)))


def _parse_devices(data: bytes) -> Document:
    state = open_document(data, "Data")["Data"]
    entries: dict[str, list[tuple[str, Any]]] = {}
    for entry in get(state, "PodDeviceEntries", list):
        kept = (
            get(entry, "ResourceName", str),
            get(entry, "DeviceIDs", dict),
            PluginReply(find(entry, str, "AllocResp")),
        )
        entries.setdefault(get(entry, "PodUID", str), []).append((get(entry, "ContainerName", str), kept))
    for of_pod in entries.values():
        of_pod.sort(key=lambda pair: (pair[0], pair[1][0]))  # Kubelet writes them in a new order each time.
    resources = frozenset(_text(name, "RegisteredDevices") for name in get(state, "RegisteredDevices", dict))
    return Document(entries, {"device_resources": resources})


def _convert_devices(name: str, entry: tuple[str, dict[str, object], PluginReply]) -> Assignment:
    resource, groups = _text(entry[0], "ResourceName"), []
    for node, value in entry[1].items():
        ids = tuple(expect(value, list, "DeviceIDs"))
        if not set(map(type, ids)) <= {str}:
            raise ValueError("DeviceIDs has an unexpected form")
        _text("".join(ids), "DeviceIDs")
        groups.append(DeviceGroup(resource, ids, _nodes([node])))
    return Assignment(name, devices=Devices.merged(groups), grants=(entry[2].take_grant(name, resource),))


class _ClaimParser:
    """Kubelet rewrites every claim when it prepares one, so only the claims whose text is new are decoded."""

    def __init__(self) -> None:
        # Each claim's pod UIDs and entry, by a hash of its text.
        self._known: dict[int, tuple[list[str], Any]] = {}

    def __call__(self, data: bytes) -> Document:
        head, *texts = data.split(_CLAIM_START)
        known = {digest: self._known[digest] for digest in map(hash, texts[:-1]) if digest in self._known}
        new = [text for text in texts if hash(text) not in known]
        claims = list(_claims(_CLAIM_START.join([head, *new])))
        # The last claim's text also ends the file, so it is decoded every time.
        # Nothing is remembered of a file whose texts and claims do not match one to one.
        self._known = known | dict(zip(map(hash, new), claims[:-1], strict=False)) if len(claims) == len(new) else {}
        entries: dict[str, list[tuple[str, Any]]] = {}
        for uids, entry in (*known.values(), *claims):
            for uid in uids:
                entries.setdefault(uid, []).append((POD_LEVEL, entry))
        return Document(entries, {})


def _claims(data: bytes) -> Iterator[tuple[list[str], Any]]:
    state = open_document(data)
    # Before 1.31, the file had no wrapper.
    state, key = (decode(get(state, "Data", str)), "ClaimInfoStateList") if "Data" in state else (state, "entries")
    for claim in get(state, key, list):
        entry = get(claim, "Namespace", str), get(claim, "ClaimName", str), get(claim, "DriverState", dict)
        yield list(get(claim, "PodUIDs", dict)), entry


def _convert_claim(name: str, entry: tuple[str, str, dict[str, object]]) -> Assignment:
    """A claim that is prepared again after kubelet restarts has each device twice."""
    requests: dict[tuple[str, str, str, str], set[str]] = {}
    for driver, state in entry[2].items():
        for device in get(state, "Devices", list):
            identity = driver, get(device, "PoolName", str), get(device, "DeviceName", str), get(device, "ShareID", str)
            names = {expect(each, str, "RequestNames") for each in get(device, "RequestNames", list)}
            requests.setdefault(identity, set()).update(names)
    devices = tuple(ClaimDevice(*identity, tuple(sorted(names))) for identity, names in sorted(requests.items()))
    unnamed = tuple(sorted(entry[2].keys() - {device.driver for device in devices}))
    return Assignment(name, claims=(Claim(entry[0], entry[1], devices, unnamed_drivers=unnamed),))


CPU_MANAGER = ManagerFormat(_parse_cpus, _convert_cpus)
MEMORY_MANAGER = ManagerFormat(_parse_memory, _convert_memory)
DEVICE_MANAGER = ManagerFormat(_parse_devices, _convert_devices)


def dra_manager() -> ManagerFormat:
    return ManagerFormat(_ClaimParser(), _convert_claim)


def check_names(uid: str, entries: list[tuple[str, Any]]) -> None:
    _text(uid + "".join(name for name, _ in entries), "a pod UID or a container name")


def open_document(data: bytes, required: str | None = None) -> dict[str, Any]:
    """The top level, overlaid with the JSON that newer formats wrap in a `data` string, which is authoritative."""
    if not data or data.isspace():
        raise ValueError("the file is empty")
    document = decode(data)
    if wrapped := get(document, "data", str):
        outer = {key: value for key, value in document.items() if key not in ("entries", "podEntries")}
        document = outer | decode(wrapped)
    if required and required not in document:
        raise ValueError(f"{required} is missing")
    return document


def decode(text: bytes | str) -> dict[str, Any]:
    try:
        return expect(json.loads(text), dict, "the top level")
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON: {error.msg.lower()} (character {error.pos})") from None
    except (RecursionError, UnicodeDecodeError):
        raise ValueError("not valid JSON") from None


def _manager_entries(state: dict[str, Any], pod_level_key: str) -> dict[str, list[tuple[str, Any]]]:
    entries = {uid: list(expect(each, dict, "entries").items()) for uid, each in get(state, "entries", dict).items()}
    for uid, entry in get(state, "podEntries", dict).items():
        entries.setdefault(uid, []).append((POD_LEVEL, expect(entry, dict, "podEntries").get(pod_level_key)))
    return entries


def _policy(state: dict[str, Any]) -> str | None:
    return _text(get(state, "policyName", str), "policyName") or None


def _text(text: str, what: str) -> str:
    """Any character may be in a name, but JSON can also spell half of one, which Go never does and gRPC cannot send."""
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError(f"{what} is not valid Unicode") from None
    return text


def _count(parent: object, key: str) -> int:
    if not 0 <= (number := get(parent, key, int)) < 2**63:
        raise ValueError(f"{key} is out of range")
    return int(number)


def _nodes(numbers: list[object]) -> tuple[int, ...]:
    """A negative NUMA node means that it is unknown."""
    return tuple(sorted(node for node in map(_node_number, numbers) if node >= 0))


def _node_number(value: object) -> int:
    text = str(value) if isinstance(value, int | str) else ""
    if not (text.isascii() and text.removeprefix("-").isdigit() and len(text) < 21):
        raise ValueError("a NUMA node is not a number")
    # Plugins can send any number, and one that is no node must not cost the whole file.
    return int(text) if int(text) <= MAX_ID else -1
