"""The checkpoints that kubelet 1.34 would write for a set of admitted pods.

They are written as Go writes them: without spaces, with the keys of maps sorted, and with lists that come from maps in
a new order each time. Only the checksums are made up.
"""

import base64
import json
import random
import uuid
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from podresources_agent.api.kubelet_device_plugin_pb2 import ContainerAllocateResponse
from podresources_agent.model.capacity import Allocatable
from podresources_agent.model.cpulist import format_cpu_list
from podresources_agent.model.devices import Device
from podresources_agent.model.dra import DraKey, Health
from podresources_agent.model.pods import Claim, Container, Memory, Pod
from podresources_agent.model.resources import Resources

# These are the plugins' replies, by pod UID and resource. Any other reply only sets a variable to the IDs.
Replies = Mapping[tuple[str, str], bytes]


def admission_checkpoints(
    kubelet_root: Path,
    device_plugins: Path,
    pods: Collection[Pod],
    pool: Collection[int],
    allocatable: Allocatable,
    replies: Replies,
) -> dict[Path, str]:
    """The files that kubelet rewrites when it admits a pinned pod, in the order in which it does."""
    pods = sorted(pods, key=lambda pod: pod.uid)
    return {
        device_plugins / "kubelet_internal_checkpoint": device_checkpoint(pods, allocatable.devices, replies),
        kubelet_root / "cpu_manager_state": _cpu_checkpoint(pods, pool),
        kubelet_root / "memory_manager_state": _memory_checkpoint(pods, allocatable.memory),
        kubelet_root / "allocated_pods_state": _allocated_checkpoint(pods),
    }


def device_checkpoint(pods: Iterable[Pod], healthy: Iterable[Device], replies: Replies) -> str:
    entries = [entry for pod in pods for entry in _device_entries(pod, replies)]
    registered = {resource: [device.id for device in devices] for resource, devices in _by_resource(healthy).items()}
    random.shuffle(entries)
    for ids in registered.values():
        random.shuffle(ids)
    return _file({"Data": {"PodDeviceEntries": entries or None, "RegisteredDevices": registered}}, "Checksum")


def _device_entries(pod: Pod, replies: Replies) -> Iterator[dict[str, object]]:
    for container in pod.all_containers:
        for resource, devices in _by_resource(container.devices).items():
            # Kubelet keeps a container's devices in the arbitrary order in which it allocated them.
            random.Random(pod.uid).shuffle(devices)
            by_node: dict[str, list[str]] = {}
            for device in devices:
                for node in device.numa_nodes or (-1,):
                    by_node.setdefault(str(node), []).append(device.id)
            plain = ContainerAllocateResponse()
            plain.envs.add(key="DEVICES", value=",".join(device.id for device in devices).encode())
            reply = replies.get((pod.uid, resource), plain.SerializeToString())
            yield {
                "PodUID": pod.uid,
                "ContainerName": container.name,
                "ResourceName": resource,
                "DeviceIDs": _sorted(by_node),
                "AllocResp": base64.b64encode(reply).decode(),
            }


def _by_resource(devices: Iterable[Device]) -> dict[str, list[Device]]:
    groups: dict[str, list[Device]] = {}
    for device in devices:
        groups.setdefault(device.resource_name, []).append(device)
    return _sorted(groups)


def _cpu_checkpoint(pods: Collection[Pod], pool: Collection[int]) -> str:
    cpus = {p.uid: _sorted({c.name: format_cpu_list(c.cpu_ids) for c in p.all_containers if c.cpu_ids}) for p in pods}
    pod_level = {pod.uid: {"cpuSet": format_cpu_list(pod.cpu_ids)} for pod in pods if pod.cpu_ids}
    entries = _without_empty({"entries": _without_empty(cpus), "podEntries": pod_level})
    return _file({"policyName": "static", "defaultCpuSet": format_cpu_list(pool), **entries})


def _memory_checkpoint(pods: Collection[Pod], allocatable: Iterable[Memory]) -> str:
    memory = {p.uid: _sorted({c.name: list(map(_block, c.memory)) for c in p.containers if c.memory}) for p in pods}
    machine = _machine_state(allocatable, [block for pod in pods for block in pod.pinned_memory])
    pod_level = {pod.uid: {"memoryBlocks": list(map(_block, pod.memory))} for pod in pods if pod.memory}
    entries = _without_empty({"entries": _without_empty(memory), "podEntries": pod_level})
    return _file({"policyName": "Static", "machineState": machine, **entries})


def _block(memory: Memory) -> dict[str, object]:
    return {"numaAffinity": memory.numa_nodes, "type": memory.type, "size": memory.size_bytes}


def _machine_state(allocatable: Iterable[Memory], held: Iterable[Memory]) -> dict[str, Any]:
    nodes: dict[str, Any] = {}
    for memory in sorted(allocatable):
        node, size = memory.numa_nodes[0], memory.size_bytes
        state = nodes.setdefault(str(node), {"numberOfAssignments": 0, "memoryMap": {}, "cells": [node]})
        table = {"total": size, "systemReserved": 0, "allocatable": size, "reserved": 0, "free": size}
        state["memoryMap"][memory.type] = table
    for block in held:
        # A block that spans NUMA nodes fills them in order.
        left = block.size_bytes
        for state in (nodes[str(node)] for node in block.numa_nodes if str(node) in nodes):
            state["numberOfAssignments"] += 1
            state["cells"] = block.numa_nodes
            if table := state["memoryMap"].get(block.type):
                taken = min(left, table["free"])
                table["reserved"] += taken
                table["free"] -= taken
                left -= taken
    return _sorted(nodes)


def _allocated_checkpoint(pods: Collection[Pod]) -> str:
    entries = {p.uid: {"ContainerResources": _sorted({c.name: _requirements(c) for c in p.containers})} for p in pods}
    return _file({"data": _json({"entries": entries})})


def _requirements(container: Container) -> dict[str, object]:
    """A container has asked for what it holds, and for what its `allocated` says."""
    held = {name: str(count) for name, count in Counter(d.resource_name for d in container.devices).items()}
    held |= {block.type: _bytes(block.size_bytes) for block in container.memory}
    if container.cpu_ids:
        held["cpu"] = str(len(container.cpu_ids))

    def quantities(millis: int | None, size: int | None) -> dict[str, str]:
        cpu = {"cpu": f"{millis}m" if millis % 1000 else str(millis // 1000)} if millis else {}
        return _sorted(held | cpu | ({"memory": _bytes(size)} if size else {}))

    asked = container.allocated or Resources()
    limits = quantities(asked.cpu_limit_millis, asked.memory_limit_bytes)
    requests = quantities(asked.cpu_request_millis, asked.memory_request_bytes)
    return _without_empty({"limits": limits, "requests": requests})


def _bytes(size: int) -> str:
    units = (("Gi", 1 << 30), ("Mi", 1 << 20), ("Ki", 1 << 10), ("", 1))
    return next(f"{size // unit}{suffix}" for suffix, unit in units if size % unit == 0)


def dra_checkpoint(pods: Collection[Pod]) -> str:
    entries: dict[tuple[str, str], dict[str, Any]] = {}
    for pod in pods:
        for claim in (*(claim for each in pod.all_containers for claim in each.claims), *pod.unlisted_claims):
            entry = {
                "ClaimUID": str(uuid.uuid5(uuid.NAMESPACE_OID, claim.key)),
                "ClaimName": claim.name,
                "Namespace": claim.namespace,
                "PodUIDs": {},
                "DriverState": _drivers(claim),
            }
            entries.setdefault((claim.namespace, claim.name), entry)["PodUIDs"][pod.uid] = {}
    claims = list(entries.values())
    state = {"kind": "DRACheckpoint", "apiVersion": "checkpoint.dra.kubelet.k8s.io/v1", "ClaimInfoStateList": claims}
    return _file({"Data": _json(state)}, "Checksum")


def _drivers(claim: Claim) -> dict[str, Any]:
    drivers: dict[str, Any] = {driver: {"Devices": None} for driver in claim.unnamed_drivers}
    for device in claim.devices:
        entry = {"PoolName": device.pool, "DeviceName": device.name, "ShareID": device.share_id or None}
        more = {"RequestNames": device.requests or None, "CDIDeviceIDs": claim.cdi_devices or None}
        drivers.setdefault(device.driver, {"Devices": []})["Devices"].append(entry | more)
    return _sorted(drivers)


def dra_health_state(reports: Mapping[DraKey, Health], reported_at: float, timeout_seconds: float) -> str:
    """A timeout of zero stands for kubelet's default."""
    drivers: dict[str, Any] = {}
    for key in sorted(reports):
        is_healthy, message = reports[key]
        drivers.setdefault(key.driver, {"Devices": {}})["Devices"][key.id] = {
            "PoolName": key.pool,
            "DeviceName": key.name,
            "Health": {True: "Healthy", False: "Unhealthy", None: "Unknown"}[is_healthy],
            "LastUpdated": datetime.fromtimestamp(reported_at, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f000Z"),
            "HealthCheckTimeout": int(timeout_seconds * 1e9),
            "Message": message,
        }
    return _json(drivers)


def _file(fields: dict[str, Any], checksum_key: str = "checksum") -> str:
    text = _json(fields)
    return f'{text[:-1]},"{checksum_key}":{zlib.crc32(text.encode())}}}'


def _json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _sorted(mapping: dict[str, Any]) -> dict[str, Any]:
    return dict(sorted(mapping.items()))


def _without_empty(mapping: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if value}
