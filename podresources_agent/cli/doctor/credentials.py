"""This finds readable credentials in kubelet's root directory, by names and modes. It opens no file."""

import os
from fnmatch import fnmatchcase
from pathlib import Path

from podresources_agent.cli.render.doctor import Diagnosis, Level

# These hold kubelet's key, the pods' Secrets and tokens, privileged sockets, containers' memory dumps, and hashes of
# registries' passwords.
_DIRECTORIES = ("pods", "pki", "plugins", "plugins_registry", "checkpoints", "pod-checkpoints", "image_manager")
# Kubelet looks for registries' passwords in the first two. Some distributions put the others there.
_FILES = ("config.json", ".dockercfg", "*kubeconfig*", "credential-provider-config.yaml", "*.key", "*key.pem")


def examine_credentials(kubelet_root: Path, *, uses_pods_api: bool) -> Diagnosis:
    unneeded = _DIRECTORIES if uses_pods_api else (*_DIRECTORIES, "pods-api")
    directories = [f"{name}/" for name in unneeded if _names_in(kubelet_root / name)]
    files = [name for name in sorted(_names_in(kubelet_root)) if _is_exposed(kubelet_root / name)]
    if not directories and not files:
        return Diagnosis(Level.OK, "credentials", "none can be read in kubelet's root directory")
    return Diagnosis(
        Level.WARN,
        "credentials",
        f"{', '.join([*directories, *files])} can be read in {kubelet_root}, where kubelet keeps its credentials, "
        "the pods' secrets and privileged sockets",
        fix="with the chart, add any unusual names to kubelet.maskedFolders and kubelet.maskedFiles, and delete the "
        "agent's pod, so that the new one hides these files; in another container, mount an empty directory or "
        "/dev/null over each; under systemd, list them in InaccessiblePaths",
    )


def _names_in(directory: Path) -> list[str]:
    try:
        return os.listdir(directory)
    except OSError:
        return []


def _is_exposed(path: Path) -> bool:
    """A masked file is a device, or empty."""
    try:
        is_secret = any(fnmatchcase(path.name, pattern) for pattern in _FILES)
        return is_secret and path.is_file() and path.stat().st_size > 0 and os.access(path, os.R_OK)
    except OSError:
        return False
