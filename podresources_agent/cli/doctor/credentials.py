"""Which credentials can be read in kubelet's root. It goes by names and modes: no file is opened."""

import os
from fnmatch import fnmatchcase
from pathlib import Path

from podresources_agent.cli.doctor.finding import Finding, Level

# Kubelet's key, the pods' secrets and tokens, sockets that act with kubelet's rights, and containers' memory dumps.
_FOLDERS = ("pods", "pki", "plugins", "plugins_registry", "pods-api", "checkpoints")
# Kubelet looks for registries' passwords in the first two. Some distributions put the others there.
_FILES = ("config.json", ".dockercfg", "*kubeconfig*", "*.key", "*key.pem")


def examine_credentials(kubelet_root: Path) -> Finding:
    folders = [f"{name}/" for name in _FOLDERS if _names_in(kubelet_root / name)]
    files = [name for name in sorted(_names_in(kubelet_root)) if _is_exposed(kubelet_root / name)]
    if not folders and not files:
        return Finding(Level.OK, "credentials", "none can be read in kubelet's root")
    return Finding(
        Level.WARN,
        "credentials",
        f"{', '.join([*folders, *files])} can be read in {kubelet_root}, where kubelet keeps its credentials, "
        "the pods' secrets and privileged sockets",
        fix="with the chart, name them in kubelet.maskedFolders and kubelet.maskedFiles; in another container, mount "
        "an empty folder or /dev/null over each; under systemd, list them in InaccessiblePaths",
    )


def _names_in(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _is_exposed(path: Path) -> bool:
    """A masked file is a device, or empty."""
    try:
        is_secret = any(fnmatchcase(path.name, pattern) for pattern in _FILES)
        return is_secret and path.is_file() and path.stat().st_size > 0 and os.access(path, os.R_OK)
    except OSError:
        return False
