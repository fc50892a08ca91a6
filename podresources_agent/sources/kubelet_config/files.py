"""Parses kubelet's configuration file and its drop-ins."""

import os
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from podresources_agent.logs import reason
from podresources_agent.sources.kubelet_config.settings import Layer, our_settings
from podresources_agent.sources.yaml_files import read_documents

_API_VERSION = "kubelet.config.k8s.io/v1beta1"
# A // comment can turn a whole file into one long, valid string.
_NO_KIND = "the file has no kind; if it appears to have one, look for a // comment"
_MAX_DEPTH = 16
_ABSENT = (FileNotFoundError, NotADirectoryError)


class Kind(Enum):
    ABSENT = auto()
    # The file has another kind. For example, kubeadm keeps a kubeconfig where OpenShift keeps its configuration.
    OTHER = auto()
    # The file is empty or has no kind, so it is a placeholder or was truncated. Or its directory is closed to us.
    UNSTATED = auto()
    # The file is a KubeletConfiguration, or is unreadable and so may be one.
    CONFIGURATION = auto()


class File(NamedTuple):
    kind: Kind
    layer: Layer


def read_file(path: Path | str) -> File:
    try:
        return _parse(str(path))
    except OSError as error:
        if isinstance(error, _ABSENT):
            kind = Kind.ABSENT
        else:
            kind = Kind.CONFIGURATION if os.path.lexists(path) else Kind.UNSTATED
        return File(kind, Layer(str(path), None, reason(error)))


def read_drop_ins(directory: Path | str, depth: int = _MAX_DEPTH) -> list[Layer]:
    """Walks like Go's filepath.WalkDir: depth first, in byte order, and without following links to directories."""
    try:
        if not depth:
            raise ValueError("nested too deeply")
        with os.scandir(directory) as scan:
            entries = sorted((os.fsencode(e.name), e.path, e.is_dir(follow_symlinks=False)) for e in scan)
    except (OSError, ValueError) as error:
        return [Layer(str(directory), None, reason(error))]
    layers = []
    for name, path, is_directory in entries:
        if is_directory:
            layers += read_drop_ins(path, depth - 1)
        elif name.endswith(b".conf"):
            layers.append(read_file(path).layer)
    return layers


def _parse(path: str) -> File:
    if os.path.isdir(path):  # Mounting a missing file leaves a directory behind.
        return File(Kind.UNSTATED, Layer(path, None, "a directory, not a file"))
    try:
        document = next(read_documents(path), None)  # Kubelet ignores any others.
    except ValueError as error:
        return File(Kind.CONFIGURATION, Layer(path, None, str(error)))
    if not isinstance(document, dict) or not document.get("kind"):
        return File(Kind.UNSTATED, Layer(path, None, _NO_KIND if document else "empty"))
    if document["kind"] != "KubeletConfiguration":
        return File(Kind.OTHER, Layer(path, None, "not a KubeletConfiguration"))
    if document.get("apiVersion") != _API_VERSION:
        return File(Kind.CONFIGURATION, Layer(path, None, f"apiVersion is not {_API_VERSION}"))
    return File(Kind.CONFIGURATION, Layer(path, our_settings(document)))
