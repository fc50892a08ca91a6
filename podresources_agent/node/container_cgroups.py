"""Finds each container's cgroup, and reads it again when there is reason to."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from podresources_agent.core.model import Pod, PodName
from podresources_agent.core.requests import PodEnforcement
from podresources_agent.logs import Problems, Source
from podresources_agent.node.cgroup_files import CgroupFiles, read_cpus
from podresources_agent.node.cgroups import CgroupReader, PodFolders
from podresources_agent.node.container_logs import ContainerLink
from podresources_agent.node.faults import report_faults
from podresources_agent.node.files import subfolders

CONTAINER_CGROUPS = Source("container-cgroups", "what these files enforce is unknown")

# As containerd, CRI-O and cri-dockerd name them, under either driver. CRI-O's monitor is "crio-conmon-ID".
# The sandbox's name is no different, but it has no log link.
_CONTAINER = re.compile(r"(?:cri-containerd-|crio-|docker-)?([0-9a-f]{64})(?:\.scope)?")
# Not every change makes a file event: a cpuset also changes with its parent's. So each poll reads a few pods
# regardless, which comes round to all of a full node in about two minutes.
_PODS_PER_SWEEP = 2


@dataclass
class _PodReading:
    # What it was made from: the pod's cgroup, and its containers' links.
    key: object
    enforcement: PodEnforcement = field(default_factory=PodEnforcement)
    folders: set[str] = field(default_factory=set)
    faults: dict[str, str] = field(default_factory=dict)


class ContainerCgroupReader:
    def __init__(
        self, pod_cgroups: CgroupReader, rdt_class: Callable[[Collection[str]], str | None], problems: Problems
    ) -> None:
        """`rdt_class` gives the class of the tasks in some cgroups."""
        self._rdt_class = rdt_class
        self._pod_cgroups = pod_cgroups
        self._problems = problems
        self._readings: dict[str, _PodReading] = {}
        self._turns: Iterator[str] = iter(())

    @property
    def folders(self) -> set[str]:
        """Where a file event calls for another read."""
        return {folder for reading in self._readings.values() for folder in reading.folders}

    def read(
        self,
        pods: Iterable[Pod],
        links: Mapping[PodName, frozenset[ContainerLink]],
        changed: Collection[str] | None,
        *,
        sweep: bool,
    ) -> dict[str, PodEnforcement]:
        """By pod UID. `changed` are the folders that had file events; None means any."""
        previous, self._readings = self._readings, {}
        swept = {next(self._turns, None) or self._start_round(previous) for _ in range(_PODS_PER_SWEEP * sweep)}
        for pod in pods:
            if not (folders := self._pod_cgroups.pod_folders.get(pod.uid)):
                continue
            pod_links = links.get(pod.key, frozenset())
            reading = previous.get(pod.uid)
            is_touched = reading is None or changed is None or not reading.folders.isdisjoint(changed)
            if reading is None or is_touched or pod.uid in swept or reading.key != (folders, pod_links):
                reading = self._read_pod(folders, pod_links)
            self._readings[pod.uid] = reading
        faults = {
            path: why for reading in self._readings.values() if reading.faults for path, why in reading.faults.items()
        }
        report_faults(self._problems, CONTAINER_CGROUPS, dict(sorted(faults.items())))
        return {uid: reading.enforcement for uid, reading in self._readings.items()}

    def _start_round(self, uids: Iterable[str]) -> str | None:
        self._turns = iter(list(uids))
        return next(self._turns, None)

    def _read_pod(self, pod: PodFolders, links: frozenset[ContainerLink]) -> _PodReading:
        reading = _PodReading((pod, links), folders={pod.path})
        containers, rdt_classes = {}, {}
        for container, name in _cgroup_names(pod.path, links).items():
            files = CgroupFiles({controller: f"{path}/{name}" for controller, path in pod.by_controller()}, pod.is_v2)
            enforced = files.enforced()
            if files.faults and not os.path.isdir(f"{pod.path}/{name}"):
                continue  # The container has just ended.
            reading.folders |= files.folders
            reading.faults |= files.faults
            if enforced:
                containers[container] = enforced
            if rdt_class := self._rdt_class(files.folders):
                rdt_classes[container] = rdt_class
        reading.enforcement = PodEnforcement(pod.qos_class, containers, rdt_classes, read_cpus(pod.path, pod.is_v2))
        return reading


def _cgroup_names(pod_folder: str, links: frozenset[ContainerLink]) -> dict[str, str]:
    """The cgroup of each container. A restarted one can have two for a moment, and the later run wins."""
    try:
        matches = [match for entry in subfolders(pod_folder) if (match := _CONTAINER.fullmatch(entry.name))]
    except OSError:
        return {}
    ordered = sorted(links, key=lambda link: (link.restart_count, link.id))
    return {link.container: match[0] for link in ordered for match in matches if match[1].startswith(link.id)}
