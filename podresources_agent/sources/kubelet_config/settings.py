"""Works out kubelet's policies from its main configuration file, its drop-ins and its flags."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from podresources_agent.model.cpulist import parse_cpu_list
from podresources_agent.model.policies import (
    FEATURE_GATES,
    TOPOLOGY_POLICIES,
    TOPOLOGY_SCOPES,
    Basis,
    Finding,
    Options,
    unknown,
)
from podresources_agent.model.quantity import parse_field, parse_millis
from podresources_agent.yaml_documents import Value

_SHAPES = {list: "a list", bool: "a boolean", int: "a number", float: "a number"}


class Layer(NamedTuple):
    path: str
    # The settings are None if the file could not be read.
    settings: Mapping[str, Value] | None
    fault: str = ""
    basis: Basis = Basis.FILE


def _choice(default: str, *others: str) -> Callable[[Value], str]:
    def parse(value: Value) -> str:
        if value in (None, ""):
            return default
        if not isinstance(value, str) or value not in (default, *others):
            raise ValueError(f"expected one of {', '.join((default, *others))}, got {_shown(value)}")
        return value

    return parse


def _options(value: Value) -> Options:
    if not isinstance(value, dict | None):
        raise ValueError(f"expected a map of options, got {_shown(value)}")
    options = []
    for name, text in (value or {}).items():
        if not isinstance(text, str):
            raise ValueError(f"expected a single value for {_shown(name)}")
        options.append((name, text))
    return tuple(sorted(options))


def _gates(value: Value) -> Options:
    """YAML has more words for true and false than Go's flags do, and /configz has JSON's own."""
    if not isinstance(value, dict | None):
        raise ValueError(f"expected a map of feature gates, got {_shown(value)}")
    gates = {name: str(value[name]).lower() for name in FEATURE_GATES if value and name in value}
    words = {"true": ("true", "t", "1", "yes", "y", "on"), "false": ("false", "f", "0", "no", "n", "off", "none")}
    meanings = {word: meaning for meaning, each in words.items() for word in each}
    if wrong := [name for name, text in gates.items() if text not in meanings]:
        raise ValueError(f"expected true or false for {wrong[0]}")
    return tuple((name, meanings[text]) for name, text in gates.items())


def _cpus(value: Value) -> tuple[int, ...] | None:
    if not isinstance(value, str | None):
        raise ValueError(f"expected CPUs such as 0-3,8, got {_shown(value)}")
    return parse_cpu_list(value or "") or None


def _count(default: int) -> Callable[[Value], int]:
    def parse(value: Value) -> int:
        if value in (None, ""):
            return default
        # Kubelet would read a leading zero as octal.
        if not isinstance(value, str) or not re.fullmatch("0|[1-9][0-9]{0,9}", value):
            raise ValueError(f"expected a whole number, got {_shown(value)}")
        return int(value)

    return parse


def _cpu_millis(value: Value) -> int:
    if not isinstance(value, dict | None):
        raise ValueError(f"expected a map of resources, got {_shown(value)}")
    return parse_field((value or {}).get("cpu", 0), parse_millis, "cpu")


def _shown(value: Value) -> str:
    return repr(value[:40]) if isinstance(value, str) else _SHAPES.get(type(value), "a map")


# Each key has the name of its finding, and a parser that turns None into kubelet's default.
_KEYS: Mapping[str, tuple[str, Callable[[Value], Any]]] = {
    "topologyManagerPolicy": ("topology_manager_policy", _choice(*TOPOLOGY_POLICIES)),
    "topologyManagerScope": ("topology_manager_scope", _choice(*TOPOLOGY_SCOPES)),
    "topologyManagerPolicyOptions": ("topology_manager_options", _options),
    "cpuManagerPolicy": ("cpu_manager_policy", _choice("none", "static")),
    "cpuManagerPolicyOptions": ("cpu_manager_options", _options),
    "memoryManagerPolicy": ("memory_manager_policy", _choice("None", "Static")),
    "reservedSystemCPUs": ("reserved_cpu_ids", _cpus),
    "featureGates": ("feature_gates", _gates),
    "maxPods": ("max_pods", _count(110)),
    "podsPerCore": ("pods_per_core", _count(0)),
    "kubeReserved": ("kube_reserved", _cpu_millis),
    "systemReserved": ("system_reserved", _cpu_millis),
}
_BY_LOWER_CASE = {key.lower(): key for key in _KEYS}


def our_settings(document: Mapping[str, Value]) -> dict[str, Value]:
    return {key: value for key, value in document.items() if key.lower() in _BY_LOWER_CASE}


def resolve(main: Layer | None, others: Iterable[Layer]) -> tuple[dict[str, Finding], dict[str, str]]:
    """Returns each policy, and a reason for each file that is at fault. The other layers are drop-ins, then flags."""
    layers = [main, *others] if main else list(others)
    faults = {layer.path: layer.fault for layer in layers if layer.fault}
    # Each key has its value so far, not yet parsed, and the last layer that set it.
    found = dict.fromkeys(_KEYS, Finding(None, Basis.DEFAULT))
    miscased = {}
    for layer in layers:
        if layer.settings is None:  # The unreadable file may set any key.
            found = dict.fromkeys(_KEYS, unknown(f"cannot read {layer.path}: {layer.fault}"))
        for key, patch in (layer.settings or {}).items():
            if key not in _KEYS:
                # Kubelet ignores such a key in the main file, but in a drop-in it competes with the proper one.
                if layer is not main:
                    fault = (
                        f"{(proper := _BY_LOWER_CASE[key.lower()])} is written in the wrong case (keys are "
                        "case-sensitive)"
                    )
                    faults.setdefault(layer.path, fault)
                    miscased[proper] = unknown(f"{layer.path}: {fault}")
            # A map is only merged in, so an unknown value stays unknown.
            elif found[key].basis is not Basis.UNKNOWN or not isinstance(patch, dict):
                found[key] = Finding(_merge_patch(found[key].value, patch), layer.basis, layer.path)

    findings = {}
    for key, finding in found.items():
        field, parse = _KEYS[key]
        findings[field] = finding = finding if finding.basis is Basis.FLAG else miscased.get(key, finding)
        if finding.basis is not Basis.UNKNOWN:
            try:
                # In a file, Go cannot tell a zero from a number that is left out.
                is_zero = key == "maxPods" and finding[:2] == ("0", Basis.FILE)
                if is_zero or finding.value in (None, ""):
                    finding = Finding(None, Basis.DEFAULT)
                findings[field] = finding._replace(value=parse(finding.value))
            except ValueError as error:
                path = finding.detail
                findings[field] = unknown(f"{path}: {key}: {error}")
                faults[path] = f"{faults[path]}; {key}: {error}" if path in faults else f"{key}: {error}"
    amounts = findings.pop("kube_reserved"), findings.pop("system_reserved")
    findings["reserved_cpu_millis"] = _reserved_millis(findings["reserved_cpu_ids"], amounts)
    return findings, faults


def _reserved_millis(cpus: Finding, amounts: tuple[Finding, Finding]) -> Finding:
    """A list of CPUs replaces both amounts."""
    if cpus.value:
        return cpus._replace(value=1000 * len(cpus.value))
    if doubt := next((each for each in (cpus, *amounts) if each.basis is Basis.UNKNOWN), None):
        return doubt
    stated = next((each for each in amounts if each.value), Finding(0, Basis.DEFAULT))
    return stated._replace(value=sum(each.value for each in amounts))


def _merge_patch(target: Value, patch: Value) -> Value:
    """Applies a JSON merge patch (RFC 7386): maps merge, null removes, and anything else replaces."""
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = _merge_patch(merged.get(key), value)
    return merged
