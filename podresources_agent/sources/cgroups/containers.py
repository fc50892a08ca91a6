"""Finds each container's cgroup, and reads it again when there is reason to."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import islice

from podresources_agent.logs import Problems, Source
from podresources_agent.model.api_pod import ApiPod, ApiView
from podresources_agent.model.cgroups import CONTAINER_CGROUP
from podresources_agent.model.details import PodEnforcement
from podresources_agent.model.evidence import apply_changes
from podresources_agent.model.pods import PodName, TrackedPod
from podresources_agent.sources.cgroups.files import CgroupFiles, read_cpus
from podresources_agent.sources.cgroups.ids import ChildCgroups, read_cgroup
from podresources_agent.sources.cgroups.pods import CgroupReader, PodPlace
from podresources_agent.sources.container_logs import ContainerLink, ContainerLogReader
from podresources_agent.sources.faults import report_faults
from podresources_agent.sources.file_events import FileEvents
from podresources_agent.sources.files import subdirectories

CONTAINER_CGROUPS = Source("container-cgroups", "what these files enforce is unknown")

# One pod a poll is read in turn. Reading three on every third poll costs less, because the CPU's caches are cold.
_SWEEP_POLLS = 3


class ContainerCgroupReader:
    def __init__(
        self,
        pod_cgroups: CgroupReader,
        logs: ContainerLogReader,
        rdt_class: Callable[[Collection[str]], str | None],
        events: FileEvents,
        problems: Problems,
    ) -> None:
        """`rdt_class` gives the class of the tasks in some cgroups."""
        self._pod_cgroups = pod_cgroups
        self._logs = logs
        self._rdt_class = rdt_class
        self._events = events
        self._problems = problems
        self._uids: dict[PodName, str] = {}
        self._names: dict[str, PodName] = {}
        # A file event in one of a pod's directories calls for another read of that pod.
        self._watched: dict[str, tuple[PodPlace, set[str]]] = {}
        self._owners: dict[str, str] = {}
        self._faults: dict[str, dict[str, str]] = {}
        self._turns: Iterator[str] = iter(())
        self._polls = 0
        self.children = ChildCgroups()
        self.enforcements: dict[str, PodEnforcement] = {}

    def read(
        self, pods: Mapping[PodName, TrackedPod | None], changed: Iterable[str], view: ApiView, *, is_poll: bool
    ) -> set[str]:
        """The UIDs whose enforcement changed. `pods` and `changed` are what has changed elsewhere."""
        due = set(changed)
        for name in pods.keys() & self._uids.keys():
            due.add(uid := self._uids.pop(name))
            self._names.pop(uid, None)
        for name, pod in pods.items():
            if pod and pod.uid:
                due.add(pod.uid)
                self._uids[name], self._names[pod.uid] = pod.uid, name
        relinked = self._logs.read(is_poll=is_poll, has_other_ids=not view.problem)
        due.update(self._uids[name] for name in relinked if name in self._uids)
        due.update(self._owners[directory] for directory in self._events.pending if directory in self._owners)
        if is_poll:
            due.update(self._sweep() if self._events.is_working else self._names)
        # Even a stale status is safe to use, since an ID counts only if the pod has a cgroup of that name.
        read = {uid: self._read_pod(uid, view.pods.get(uid)) for uid in due}
        news = {uid: found for uid, found in read.items() if found != self.enforcements.get(uid)}
        apply_changes(self.enforcements, news)
        if due or is_poll:
            faults = sorted(fault for each in self._faults.values() for fault in each.items())
            report_faults(self._problems, CONTAINER_CGROUPS, dict(faults))
        return set(news)

    def _sweep(self) -> list[str]:
        """The pods whose turn it is. Not every change makes a file event: a cpuset also changes with its parent's."""
        self._polls += 1
        if self._polls % _SWEEP_POLLS:
            return []
        if not (uids := list(islice(self._turns, _SWEEP_POLLS))):
            self._turns = iter(list(self._names))
        return uids or list(islice(self._turns, _SWEEP_POLLS))

    def _read_pod(self, uid: str, api_pod: ApiPod | None) -> PodEnforcement | None:
        is_wanted = uid in self._names and self._pod_cgroups.pods is not None
        place = self._pod_cgroups.places.get(uid) if is_wanted else None
        old_place, old_directories = self._watched.pop(uid, (None, set()))
        self._faults.pop(uid, None)
        if place != old_place:  # A watch follows a directory, and not its path.
            self._unwatch(old_directories)
        if place is None:
            self.children.forget(uid)
            return None
        # Each directory is watched before it is read, so that no change falls between the two.
        self._events.take(place.path)
        directories, containers, rdt_classes, children, is_crio = {place.path}, {}, {}, {}, False
        links = self._logs.links.get(self._names[uid], {}).values()
        ids = _container_ids(place.path)
        owners = _owners(ids, links, api_pod)
        names = {container: name for name, container in owners.items()}
        for container, name in names.items():
            paths = {controller: f"{path}/{name}" for controller, path in place.by_controller()}
            is_crio = name.startswith("crio-")
            files = CgroupFiles(paths, place.is_v2, is_crio=is_crio)
            for directory in files.directories:
                self._events.take(directory)
                directories.add(directory)
            enforced = files.enforced()
            if files.faults and not os.path.isdir(f"{place.path}/{name}"):
                continue  # The container has just ended.
            if files.faults:
                self._faults.setdefault(uid, {}).update(files.faults)
            if enforced:
                containers[container] = enforced
            if files.child_cpu_ids:
                children[container] = files.child_cpu_ids
            if rdt_class := self._rdt_class(files.directories):
                rdt_classes[container] = rdt_class
        self._unwatch(old_directories - directories)
        self._watched[uid] = place, directories
        self._owners.update(dict.fromkeys(directories, uid))
        cpus = read_cpus(place.path, place.is_v2)
        found = {name: read_cgroup(place, name, owners.get(name, ""), ids[name]) for name in sorted(ids)}
        cgroups = self.children.settle(uid, {name: cgroup for name, cgroup in found.items() if cgroup})
        return PodEnforcement(place.qos_class, containers, rdt_classes, cpus, is_crio, children, names, cgroups)

    def _unwatch(self, directories: set[str]) -> None:
        for directory in directories:
            self._owners.pop(directory, None)
            self._events.forget(directory)


def _container_ids(pod_directory: str) -> dict[str, str]:
    """The container ID in the name of each directory in a pod's cgroup. It is empty if the name has none."""
    try:
        names = [entry.name for entry in subdirectories(pod_directory)]
    except OSError:
        return {}
    return {name: match[1] if (match := CONTAINER_CGROUP.fullmatch(name)) else "" for name in names}


def _owners(ids: Mapping[str, str], links: Collection[ContainerLink], api_pod: ApiPod | None) -> dict[str, str]:
    """The container of each directory. A restarted container can have two for a moment, and the later run is last."""
    ordered = sorted(links, key=lambda link: (link.restart_count, link.id))
    linked = {name: link.container for link in ordered for name, each in ids.items() if each.startswith(link.id)}
    by_id = {each: name for name, each in ids.items() if each and name not in linked}
    # Kubelet makes the link before it reports the status, so a run that has a link is the later one.
    return {by_id[each.id]: each.name for each in (api_pod.containers if api_pod else ()) if each.id in by_id} | linked
