"""What is read once it is clear which pods there are: their cgroups, and the machine around them."""

import time
from collections.abc import Collection
from pathlib import Path

from podresources_agent.core.api_pod import ApiView
from podresources_agent.core.classes import ClassResource
from podresources_agent.core.describe import Facts
from podresources_agent.core.evidence import Checkpoints
from podresources_agent.core.model import Allocatable, Pod
from podresources_agent.core.policies import Policies
from podresources_agent.core.topology import Topology
from podresources_agent.logs import Problems
from podresources_agent.node.blockio import BlockioReader
from podresources_agent.node.cgroup_files import read_pids
from podresources_agent.node.cgroups import CgroupReader
from podresources_agent.node.container_cgroups import ContainerCgroupReader
from podresources_agent.node.container_logs import ContainerLogReader
from podresources_agent.node.file_events import FileEvents
from podresources_agent.node.kubelet_config import KubeletConfigReader
from podresources_agent.node.pci import PciReader
from podresources_agent.node.resctrl import ResctrlReader
from podresources_agent.node.sysfs import TopologyReader
from podresources_agent.settings.schema import Settings


class FactsReader:
    def __init__(self, settings: Settings, pod_cgroups: CgroupReader, problems: Problems) -> None:
        self._settings = settings
        self._topology_reader = TopologyReader(settings.sysfs, settings.procfs, problems)
        self._config_reader = KubeletConfigReader(problems)
        self._pci = PciReader(settings.sysfs, problems)
        self._links = ContainerLogReader(settings.container_logs, problems)
        self._resctrl = ResctrlReader(settings.resctrl, settings.procfs, problems)
        self._blockio = BlockioReader(settings.blockio_config, problems)
        self._containers = ContainerCgroupReader(pod_cgroups, self._rdt_class, problems)
        self._rdt: ClassResource | None = None
        self._blockio_classes: ClassResource | None = None
        self._topology, self._configured = Topology(), Policies()
        self._polled_at = float("-inf")

    def read(
        self,
        pods: Collection[Pod],
        allocatable: Allocatable | None,
        checkpoints: Checkpoints,
        api: ApiView | None,
        kubelet_root: Path,
        file_events: FileEvents,
    ) -> Facts:
        # Reads can come forty times a second, and what has no file events is worth a look only once a poll.
        now = time.monotonic()
        is_poll = now - self._polled_at >= 0.9 * self._settings.poll_interval
        if is_poll:
            self._polled_at = now
            self._topology = self._topology_reader.read()
            configs = self._settings.kubelet_configs(kubelet_root)
            self._configured = self._config_reader.read(configs, self._settings.kubelet_config_dirs)
            self._rdt, self._blockio_classes = self._resctrl.read(), self._blockio.read()
        changed = file_events.take_changed() if file_events.is_working or not is_poll else None

        devices = [device for pod in pods if pod.items for c in pod.all_containers for device in c.devices]
        devices += allocatable.devices if allocatable else ()
        return Facts(
            topology=self._topology,
            configured=self._configured,
            checkpoints=checkpoints,
            allocatable=allocatable,
            pci_nodes={d.id: nodes for d in devices if not d.numa_nodes and (nodes := self._pci.numa_nodes(d.id))},
            cgroups=self._containers.read(pods, self._links.read(), changed, sweep=is_poll),
            class_resources=tuple(filter(None, (self._blockio_classes, self._rdt))),
            api=api,
        )

    def _rdt_class(self, cgroups: Collection[str]) -> str | None:
        return self._resctrl.group_of(read_pids(cgroups)) if self._rdt and self._rdt.classes else None

    def folders(self) -> set[str]:
        """Where a file event hints that the next read will differ."""
        return {str(self._settings.container_logs), *self._containers.folders}
