"""One pass over the files that tell which pods there are."""

from collections.abc import Collection
from pathlib import Path

from podresources_agent.core.evidence import Evidence
from podresources_agent.logs import Problems
from podresources_agent.node.cgroups import CgroupReader
from podresources_agent.node.checkpoints import CheckpointReader
from podresources_agent.node.pod_folders import PodFolderReader, ran_since_boot
from podresources_agent.settings.schema import Settings


class EvidenceReader:
    def __init__(self, settings: Settings, problems: Problems) -> None:
        self._settings = settings
        self._folders = PodFolderReader(settings.pod_logs, problems)
        self.cgroups = CgroupReader(settings.cgroups, problems)
        self._checkpoints = CheckpointReader(settings.device_plugins, problems)

    def read(self, kubelet_root: Path, *, thorough: bool, doubted: Collection[str] = ()) -> Evidence:
        # Cgroups come first: kubelet writes a pod's checkpoints before it makes the cgroup, so whatever is read
        # afterwards has all of each pod seen here.
        cgroups = self.cgroups.read(thorough=thorough, doubted=doubted)
        log_folders = self._folders.log_folders()
        without_cgroup = [pod for pod in (log_folders or {}).items() if cgroups is not None and pod[0] not in cgroups]
        return Evidence(
            cgroups=cgroups,
            cgroup_tree_is_bare=self.cgroups.tree_is_bare(),
            log_folders=log_folders,
            ran_since_boot=ran_since_boot(self._settings.pod_logs, without_cgroup),
            pod_folders=self._folders.pod_folders(kubelet_root),
            checkpoints=self._checkpoints.read(kubelet_root),
        )

    def folders(self, kubelet_root: Path) -> set[str]:
        """Where a file event hints that the next read will differ."""
        fixed = (kubelet_root, self._settings.device_plugins, self._settings.pod_logs)
        return {*map(str, fixed), *self.cgroups.folders}
