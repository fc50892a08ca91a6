"""Reads kubelet's flags from its command line or from a file. Only those that concern us are kept."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from podresources_agent.logs import reason
from podresources_agent.model.policies import Basis
from podresources_agent.sources.files import read_bytes
from podresources_agent.sources.kubelet_config.settings import Layer
from podresources_agent.yaml_documents import MAX_BYTES, Value

_KEYS = {
    "--topology-manager-policy": "topologyManagerPolicy",
    "--topology-manager-scope": "topologyManagerScope",
    "--topology-manager-policy-options": "topologyManagerPolicyOptions",
    "--cpu-manager-policy": "cpuManagerPolicy",
    "--cpu-manager-policy-options": "cpuManagerPolicyOptions",
    "--memory-manager-policy": "memoryManagerPolicy",
    "--reserved-cpus": "reservedSystemCPUs",
    "--kube-reserved": "kubeReserved",
    "--system-reserved": "systemReserved",
    "--max-pods": "maxPods",
    "--pods-per-core": "podsPerCore",
}
_PATHS = ("--config", "--config-dir", "--root-dir")
_ASSIGNMENT = re.compile(r"(?:export\s+|Environment\s*=\s*)?(\w+)\s*=(.*)")
_IN_A_POD = re.compile(rb"kubepods|pod[0-9a-f_-]{32}")
_IN_A_PID_NAMESPACE = re.compile(rb"^NSpid:\t\d+\t\d", re.MULTILINE)


class Flags(NamedTuple):
    layers: Sequence[Layer] = ()
    # These are the values of the flags in _PATHS, by flag.
    paths: dict[str, str] = {}  # noqa: RUF012 (It is never changed.)


def flags_of_process(procfs: Path) -> Flags | None:
    """Returns None unless procfs shows exactly one kubelet that is the node's own."""
    found = []
    with suppress(OSError):
        found = [pid for pid in os.listdir(procfs) if pid.isdigit() and _is_kubelet(f"{procfs}/{pid}")]
    if len(found) == 1:
        with suppress(OSError, ValueError):
            return flags_of_command_line(procfs / found[0] / "cmdline")
    return None


def flags_of_command_line(path: Path) -> Flags | None:
    """Reads a process's cmdline file, or raises OSError or ValueError. The error is ProcessLookupError once it ends.

    Returns None for a program such as k3s, which runs kubelet inside itself and gives it flags that do not show.
    """
    if not (line := read_bytes(path, MAX_BYTES)):
        raise ProcessLookupError
    program, *words = line.decode(errors="replace").split("\0")
    return _parse([("kubelet's command line", words)]) if os.path.basename(program) == "kubelet" else None


def flags_in_files(paths: Iterable[Path]) -> Flags:
    """The files that are out of sight are left out."""
    sources: list[tuple[str, list[str]]] = []
    assigned: dict[str, tuple[Path, Flags]] = {}
    for path in filter(os.path.exists, paths):
        try:
            variables = _variables(read_bytes(path, MAX_BYTES).decode("utf-8-sig"))
        except (OSError, ValueError) as error:
            why = "not text in UTF-8" if isinstance(error, UnicodeError) else reason(error)
            return Flags([Layer(str(path), None, why)])
        for name, words in variables.items():
            # Kubelet's unit reads /etc/default/kubelet or /etc/sysconfig/kubelet, depending on its package.
            flags = _parse([("", words)])
            other, earlier = assigned.setdefault(name, (path, flags))
            if name and flags != earlier:
                return Flags(
                    [
                        Layer(
                            str(path), None, f"{other} gives {name[:40]} another value, and kubelet may use either file"
                        )
                    ]
                )
            sources.append((str(path), words))
    return _parse(sources)


def _is_kubelet(process: str) -> bool:
    """Any pod can run a program of that name, and a cluster inside a container has a real one."""
    try:
        return (
            read_bytes(f"{process}/comm") == b"kubelet\n"
            and not _IN_A_POD.search(read_bytes(f"{process}/cgroup"))
            and not _IN_A_PID_NAMESPACE.search(read_bytes(f"{process}/status"))
        )
    except (OSError, ValueError):
        return False


def _variables(text: str) -> dict[str, list[str]]:
    """Reads an environment file, a systemd unit, or a plain list of flags. No value that we need has a quote in it."""
    if "\0" in text:
        raise ValueError("not text in UTF-8")
    variables: dict[str, list[str]] = {}
    words = variables[""] = []
    is_continued = False
    for written in text.splitlines():
        line = re.sub(r"""["'\\]""", "", written).strip()
        if line.startswith(("#", ";")):
            continue
        if not is_continued and (assignment := _ASSIGNMENT.fullmatch(line)):
            words = variables[assignment[1]] = []  # This replaces any earlier value.
            line = assignment[2]
        words += line.split()
        is_continued = written.endswith("\\")
    return variables


def _parse(sources: Iterable[tuple[str, list[str]]]) -> Flags:
    layers, paths = [], {}
    # A flag that takes a map discards the file's map, but adds to that of an earlier flag.
    options: dict[str, dict[str, Value]] = {}
    for where, words in sources:
        for word, following in zip(words, [*words[1:], ""], strict=False):
            flag, has_value, value = word.partition("=")
            flag, value = flag.replace("_", "-"), value if has_value else following
            if flag in _PATHS:
                paths[flag] = value
            elif flag == "--feature-gates":
                # These add to the file's gates, and win where both set one.
                layers.append(Layer(where, {"featureGates": _pairs(value.split(","))}, basis=Basis.FLAG))
            elif flag.endswith(("-options", "-reserved")) and flag in _KEYS:
                # Unlike the others, the CPU manager's flag takes one option at a time.
                added = _pairs([value] if flag.startswith("--cpu") else value.split(","))
                options[flag] = {**options.get(flag, {}), **added}
                layers += [Layer(where, {_KEYS[flag]: each}, basis=Basis.FLAG) for each in (None, options[flag])]
            elif flag in _KEYS:
                layers.append(Layer(where, {_KEYS[flag]: value}, basis=Basis.FLAG))
    return Flags(layers, paths)


def _pairs(texts: Iterable[str]) -> dict[str, Value]:
    return {name.strip(): text.strip() for name, _, text in (each.partition("=") for each in texts if each)}
