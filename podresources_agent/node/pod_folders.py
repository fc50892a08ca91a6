"""The folders that kubelet makes for each pod. Only their names and times are read, never what is in the logs."""

import os
import re
import time
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from podresources_agent.core.model import PodName
from podresources_agent.logs import Problems, Source
from podresources_agent.node.files import subfolders

POD_LOGS = Source("pod-logs", "a pod's UID is known only where kubelet's checkpoints prove it")

# Neither a namespace nor a pod's name can have an underscore.
_LOG_FOLDER = re.compile(r"([^_]+)_([^_]+)_([\w.-]+)", re.ASCII)


def read_log_folders(root: Path, problems: Problems) -> dict[str, PodName] | None:
    """Pod names by UID."""
    try:
        names = os.listdir(root)
    except OSError as error:
        problems.report_error(POD_LOGS, root, error)
        return None
    problems.clear(POD_LOGS)
    return dict(filter(None, map(_parse_log_folder, names)))


def ran_since_boot(root: Path, pods: Iterable[tuple[str, PodName]]) -> frozenset[str]:
    """Those of the pods for which a container's log was begun after the node booted."""
    booted_at = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)

    def ran(uid: str, name: PodName) -> bool:
        try:
            containers = subfolders(f"{root}/{name.namespace}_{name.name}_{uid}")
            return any(container.stat().st_mtime > booted_at for container in containers)
        except OSError:
            return False

    return frozenset(uid for uid, name in pods if ran(uid, name))


def read_pod_folders(kubelet_root: Path) -> frozenset[str] | None:
    """The UIDs in kubelet's pods/. It holds Secrets and is best masked, so empty counts as unknown."""
    try:
        return frozenset(os.listdir(kubelet_root / "pods")) or None
    except OSError:
        return None


@lru_cache(maxsize=8192)
def _parse_log_folder(name: str) -> tuple[str, PodName] | None:
    match = _LOG_FOLDER.fullmatch(name)
    return (match[3], PodName(match[1], match[2])) if match else None
