"""What is read once it is clear which pods there are: their containers' cgroups, and the machine around them."""

from collections.abc import Collection, Mapping
from pathlib import Path

from podresources_agent.logs import Problems
from podresources_agent.model.api_pod import ApiView
from podresources_agent.model.classes import RDT
from podresources_agent.model.evidence import Evidence
from podresources_agent.model.facts import Facts
from podresources_agent.model.pods import PodName, TrackedPod
from podresources_agent.model.policies import Policies
from podresources_agent.settings.schema import Settings
from podresources_agent.sources.cgroups.containers import ContainerCgroupReader
from podresources_agent.sources.cgroups.files import read_pids
from podresources_agent.sources.cgroups.pods import CgroupReader
from podresources_agent.sources.container_logs import ContainerLogReader
from podresources_agent.sources.file_events import FileEvents
from podresources_agent.sources.machine import MachineReader


class FactsReader:
    def __init__(self, settings: Settings, pod_cgroups: CgroupReader, events: FileEvents, problems: Problems) -> None:
        self._machine = MachineReader(settings, problems)
        self._links = ContainerLogReader(settings.container_logs, events, problems)
        self._containers = ContainerCgroupReader(pod_cgroups, self._links, self._rdt_class, events, problems)
        self.cgroup_parents = self._containers.children.parents
        self._configz: Policies | None = None

    def read(
        self,
        kubelet_root: Path,
        evidence: Evidence,
        changes: Mapping[PodName, TrackedPod | None],
        view: ApiView,
        *,
        is_poll: bool,
        has_restarted: bool,
        configz: Policies | None,
    ) -> Facts:
        """The allocatable resources and the API server's pods are left for the caller to add."""
        is_reconfigured, self._configz = has_restarted or configz is not self._configz, configz
        if is_poll or is_reconfigured:
            self._machine.poll(kubelet_root, has_restarted=is_reconfigured, configz=configz)
        changed = self._containers.read(changes, evidence.changed, view, is_poll=is_poll)
        return Facts(
            changed=changed | evidence.changed,
            machine=self._machine.value,
            checkpoints=evidence.checkpoints,
            pod_cgroups=evidence.cgroups,
            log_directories=evidence.log_directories,
            cgroups=self._containers.enforcements,
        )

    def _rdt_class(self, cgroups: Collection[str]) -> str | None:
        has_classes = any(each.resource_name == RDT and each.classes for each in self._machine.value.class_resources)
        return self._machine.resctrl.group_of(read_pids(cgroups)) if has_classes else None
