"""Settings from flags, environment variables and a YAML file, in that order of precedence."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import fields
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from podresources_agent.settings.schema import Settings, Spec

if TYPE_CHECKING:
    import yaml

ENV_PREFIX = "PODRESOURCES_AGENT_"
SPECS: Mapping[str, Spec] = {setting.name: setting.metadata["spec"] for setting in fields(Settings)}

_MAX_FILE_BYTES = 1 << 20
# Kubernetes sets these in every pod of a namespace that has a Service whose name starts like ours.
_SERVICE_LINK = re.compile(r"(.*_)?(SERVICE_HOST|SERVICE_PORT(_.+)?|PORT(_[0-9]+_(TCP|UDP|SCTP).*)?)")


class SettingsError(Exception):
    """One line that names the setting, and where it came from."""


class _Entry(NamedTuple):
    name: str
    text: str
    origin: str


def spelt(name: str) -> str:
    """A setting's name as flags and the file have it."""
    return name.replace("_", "-")


def load_settings(flags: Mapping[str, str], environment: Mapping[str, str], config: str | None = None) -> Settings:
    """Every value given must be valid, even one that is overridden."""
    config = config or environment.get(f"{ENV_PREFIX}CONFIG")
    entries = [
        *(_from_file(Path(config)) if config else ()),
        *_from_environment(environment),
        *(_Entry(name, text, f"--{spelt(name)}") for name, text in flags.items()),
    ]
    settings = Settings(**{entry.name: _parse(entry) for entry in entries})
    if settings.labels and not settings.pod_metadata:
        raise SettingsError("labels: they come from the API server, so set pod-metadata too")
    return settings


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
        if name not in (variable, "CONFIG") and not _SERVICE_LINK.fullmatch(name):
            yield _Entry(name.lower(), text, variable)


def _from_file(path: Path) -> list[_Entry]:
    import yaml  # Here, so that commands that read no file start sooner.

    try:
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
        if len(data) > _MAX_FILE_BYTES:
            raise SettingsError(f"{path}: larger than 1 MiB")
        # Nodes rather than values: they keep line numbers and repeated keys, and leave 0660 as it was typed.
        documents = [node for node in yaml.compose_all(data, yaml.SafeLoader) if not node.tag.endswith(":null")]
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise SettingsError(f"{path}{line}: not valid YAML: {error.problem}") from None
    except yaml.YAMLError:
        raise SettingsError(f"{path}: not text in UTF-8, or in UTF-16 with a byte-order mark") from None
    except RecursionError:
        raise SettingsError(f"{path}: nested too deeply") from None
    if len(documents) > 1 or not all(isinstance(document, yaml.MappingNode) for document in documents):
        raise SettingsError(f"{path}: expected one document of 'setting: value' lines")

    entries: dict[str, _Entry] = {}
    for key, value in documents[0].value if documents else ():
        place = f"{path}, line {key.start_mark.line + 1}"
        if not isinstance(key, yaml.ScalarNode):
            raise SettingsError(f"{place}: expected the name of a setting")
        name, origin = key.value.replace("-", "_"), f"{place}: {key.value}"
        if name in entries:
            raise SettingsError(f"{origin}: given twice")
        takes_several = name in SPECS and SPECS[name].metavar.endswith((",...", "LIST"))
        text = _as_text(value, origin, nested=not takes_several)
        if text is None and name in SPECS:
            raise SettingsError(f"{origin}: expected {'plain values' if takes_several else 'a single value'}")
        entries[name] = _Entry(name, text or "", origin)
    return list(entries.values())


def _as_text(node: "yaml.Node", origin: str, *, nested: bool = False) -> str | None:
    """A list or a map as a flag would spell it."""
    if isinstance(node.value, str):
        return "" if node.tag.endswith(":null") else node.value
    if nested:
        return None
    entries = (entry if isinstance(entry, tuple) else (entry,) for entry in node.value)
    parts = [[_as_text(part, origin, nested=True) for part in entry] for entry in entries]
    if sum(len(text or "") for part in parts for text in part) > _MAX_FILE_BYTES:
        raise SettingsError(f"{origin}: its aliases expand to more than 1 MiB")
    return None if any(None in part for part in parts) else ",".join("=".join(map(str, part)) for part in parts)
