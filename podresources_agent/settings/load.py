"""Loads settings from flags, environment variables and a YAML file, in that order of precedence."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

from podresources_agent.settings.schema import Settings, Spec

ENV_PREFIX = "PODRESOURCES_AGENT_"
SPECS: Mapping[str, Spec] = {setting.name: setting.metadata["spec"] for setting in fields(Settings)}

# Kubernetes sets these in every pod of a namespace that has a Service whose name starts like ours.
_SERVICE_LINK = re.compile(r"(.*_)?(SERVICE_HOST|SERVICE_PORT(_.+)?|PORT(_[0-9]+_(TCP|UDP|SCTP).*)?)")


class SettingsError(Exception):
    """The message is one line that names the setting and where it came from."""


class _Entry(NamedTuple):
    name: str
    text: str
    origin: str


def spelt(name: str) -> str:
    """Returns a setting's name as flags and the file spell it."""
    return name.replace("_", "-")


def load_settings(flags: Mapping[str, str], environment: Mapping[str, str], config: str | None = None) -> Settings:
    """Every value given must be valid, even one that is overridden."""
    config = config or environment.get(f"{ENV_PREFIX}CONFIG")
    entries = [
        *(_from_file(Path(config)) if config else ()),
        *_from_environment(environment),
        *(_Entry(name, text, f"--{spelt(name)}") for name, text in flags.items()),
    ]
    given = {entry.name: _parse(entry) for entry in entries}
    settings = Settings(**given)
    # The scheduler counts finished pods in the fingerprint, and only the API server knows them.
    if settings.pod_metadata is None and settings.publish_topology and settings.fingerprint_finished_pods:
        settings = replace(settings, pod_metadata=True)
    if settings.labels and not (settings.pod_metadata or settings.pods_api):
        raise SettingsError(
            "labels: pod labels come from kubelet's Pods API or the API server, so set pods-api or pod-metadata too"
        )
    _check_tls(settings)
    if given.get("fingerprint_finished_pods") and not settings.pod_metadata:
        raise SettingsError(
            "fingerprint-finished-pods: only the API server lists finished pods, so set pod-metadata too"
        )
    return settings


def _check_tls(settings: Settings) -> None:
    """Half of a TLS configuration must never pass for a wish to serve plain HTTP."""
    pair = "metrics_tls_cert_file", "metrics_tls_key_file"
    given = [name for name in (*pair, "metrics_tls_client_ca_file") if getattr(settings, name)]
    if given and (missing := [spelt(name) for name in pair if name not in given]):
        raise SettingsError(
            f"{spelt(given[0])}: TLS needs a certificate and its key, so set {' and '.join(missing)} too"
        )


def _parse(entry: _Entry) -> Any:
    if entry.name not in SPECS:
        similar = get_close_matches(entry.name, SPECS, n=1)
        hint = f"did you mean {spelt(similar[0])}?" if similar else "see 'podresources-agent serve --help'"
        raise SettingsError(f"{entry.origin}: no such setting; {hint}")
    spec, text = SPECS[entry.name], entry.text.strip()
    if not text and spec.default is None:
        return None
    try:
        return spec.parse(text)
    except ValueError as error:
        raise SettingsError(f"{entry.origin}: {error}, got {text[:80]!r}") from None


def _from_environment(environment: Mapping[str, str]) -> Iterator[_Entry]:
    for variable, text in environment.items():
        name = variable.removeprefix(ENV_PREFIX)
        # NAMESPACE tells clients where the agents of a cluster are.
        if name not in (variable, "CONFIG", "NAMESPACE") and not _SERVICE_LINK.fullmatch(name):
            yield _Entry(name.lower(), text, variable)


def _from_file(path: Path) -> Iterator[_Entry]:
    # It is imported here so that commands that read no file start sooner.
    from podresources_agent.yaml_documents import MAX_BYTES, Map, parse_documents

    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        documents = [each for each in parse_documents(data, unique={*SPECS, *map(spelt, SPECS)}) if each is not None]
    except (OSError, ValueError) as error:
        raise SettingsError(f"{path}: {getattr(error, 'strerror', error)}") from None
    for document in documents:
        if len(documents) > 1 or not isinstance(document, Map):
            raise SettingsError(f"{path}: expected one document of 'setting: value' lines")
        for key, value in document.items():
            name, line = key.replace("-", "_"), document.lines.get(key)
            origin = f"{path}, line {line}: {key}" if line else f"{path}: {key}"
            if key != spelt(key) and spelt(key) in document:
                raise SettingsError(f"{origin}: given twice, also as {spelt(key)}")
            yield _Entry(name, _as_flag(value, SPECS[name], origin) if name in SPECS else "", origin)


def _as_flag(value: object, spec: Spec, origin: str) -> str:
    """Returns the value as it would be typed after a flag, where lists and maps have commas."""
    if isinstance(value, str | None):
        return value or ""
    if not isinstance(value, list | dict) or not spec.metavar.endswith((",...", "LIST")):
        raise SettingsError(f"{origin}: expected a single value")
    entries = value.items() if isinstance(value, dict) else [(item,) for item in value]
    if not all(isinstance(part, str | None) for entry in entries for part in entry):
        raise SettingsError(f"{origin}: expected plain values, not nested lists or maps")
    return ",".join("=".join(part or "" for part in entry) for entry in entries)
