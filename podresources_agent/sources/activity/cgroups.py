"""What a container's cgroup has counted, and where its pages are, under cgroup v1 or v2."""

import os
import re
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from podresources_agent.model.activity import CgroupCounts, Pages, Unread
from podresources_agent.model.units import format_size
from podresources_agent.sources.activity.files import read
from podresources_agent.sources.cgroups.pods import PodPlace

T = TypeVar("T")

_NODE = re.compile(r"N([0-9]{1,5})=([0-9]{1,15})\b")
_IO_REQUESTS = re.compile(r"(?: [rw]ios=|^Total )([0-9]{1,20})\b", re.MULTILINE)
_NO_PRESSURE = Unread("cgroup v1 does not count the time that a container waits for a CPU")


class CgroupPlace(NamedTuple):
    pod: PodPlace
    # This is the container's directory in the pod's.
    name: str

    def directory(self, controller: str) -> str:
        return f"{dict(self.pod.by_controller())[controller]}/{self.name}"


def read_counts(place: CgroupPlace) -> CgroupCounts:
    cpu, io = place.directory("cpu"), place.directory("blkio")
    if place.pod.is_v2:
        used = _read(cpu, "cpu.stat", _seconds("usage_usec ", 1e-6))
        waited = _read(cpu, "cpu.pressure", _seconds("some .* total=", 1e-6))
        requests, throttling = _read(io, "io.stat", _io_requests), _seconds("throttled_usec ", 1e-6)
    else:
        used, waited = _read(cpu, "cpuacct.usage", _seconds("", 1e-9)), _NO_PRESSURE
        requests = _read(io, "blkio.throttle.io_serviced_recursive", _io_requests)
        throttling = _seconds("throttled_time ", 1e-9)
    # With crun, the limit can be on the child that the container runs in.
    own, child, pod = (_read(each, "cpu.stat", throttling) for each in (cpu, f"{cpu}/container", os.path.dirname(cpu)))
    throttled = own if isinstance(own, Unread) or isinstance(child, Unread) else own + child
    return CgroupCounts(used, throttled, pod, waited, requests)


def read_anonymous(place: CgroupPlace) -> Pages | Unread:
    key, unit = ("anon ", 1) if place.pod.is_v2 else ("hierarchical_anon=", os.sysconf("SC_PAGESIZE"))
    return _read(place.directory("memory"), "memory.numa_stat", _pages(key, unit))


def read_hugepages(place: CgroupPlace, size_bytes: int) -> Pages | Unread:
    if not place.pod.is_v2:
        return Unread("the agent does not read the hugetlb hierarchy of cgroup v1")
    directory, stem = place.directory("memory"), f"hugetlb.{format_size(size_bytes).replace('i', 'B')}"
    pages = _read(directory, f"{stem}.numa_stat", _pages("total=", 1))
    # Linux has that file from 5.17 on. A container without such pages has nothing to place.
    return {} if isinstance(pages, Unread) and _read(directory, f"{stem}.current", str) == "0" else pages


def _read(directory: str, name: str, parse: Callable[[str], T]) -> T | Unread:
    return read(f"{directory}/{name}", parse, f"the container's {name}")


def _line(key: str, rest: str, text: str) -> str:
    if not (match := re.search(f"^{key}({rest})$", text, re.MULTILINE)):
        raise ValueError(f"it has no valid {key.partition(' ')[0].rstrip('=') or 'number'}")
    return match[1]


def _seconds(key: str, unit: float) -> Callable[[str], float]:
    return lambda text: int(_line(key, "[0-9]{1,20}", text)) * unit


def _pages(key: str, unit: int) -> Callable[[str], Pages]:
    return lambda text: {int(node): int(n) * unit for node, n in _NODE.findall(_line(key, ".*N[0-9]+=[0-9]+", text))}


def _io_requests(text: str) -> float:
    return sum(map(int, _IO_REQUESTS.findall(text)))
