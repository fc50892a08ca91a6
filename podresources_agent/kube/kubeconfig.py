"""Finds and merges kubeconfig files by kubectl's rules."""

import base64
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from podresources_agent.kube.errors import KubeconfigError
from podresources_agent.logs import log
from podresources_agent.settings.values import Address
from podresources_agent.yaml_documents import Value, parse_documents

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_MAX_BYTES = 16 << 20
_BOOLEANS = dict.fromkeys(("true", "yes", "on", "y"), True) | dict.fromkeys(("false", "no", "off", "n"), False)


class _Unquoted(str):
    """A scalar that was written without quotes, and so may be a number or a boolean."""


@dataclass(frozen=True)
class Section:
    """A map in a kubeconfig file. Errors name a field and never quote it, because it may be a secret."""

    file: Path = Path()
    fields: dict[str, Value] = field(default_factory=dict, repr=False)

    def text(self, key: str) -> str:
        value = self.fields.get(key) or ""
        if not isinstance(value, str):
            raise self._wrong(key, "text")
        return str(value)

    def texts(self, key: str) -> list[str]:
        return [Section(self.file, {key: item}).text(key) for item in self._items(key)]

    def is_true(self, key: str) -> bool:
        return _BOOLEANS.get(self.text(key).lower(), False)

    def json(self, key: str) -> object:
        """Returns a field of any form, with its numbers and booleans as kubectl reads them."""
        return _typed(self.fields.get(key))

    def section(self, key: str) -> "Section":
        value = self.fields.get(key) or {}
        if not isinstance(value, dict):
            raise self._wrong(key, "a map")
        return Section(self.file, value)

    def sections(self, key: str) -> list["Section"]:
        return [Section(self.file, {key: item}).section(key) for item in self._items(key)]

    def content(self, key: str) -> bytes:
        """Returns the field KEY-data, or else the file that the field KEY names, or else nothing."""
        if data := self.text(f"{key}-data"):
            try:
                return base64.b64decode("".join(data.split()), validate=True)
            except ValueError:
                raise self._wrong(f"{key}-data", "base64") from None
        return _read(self.file.parent / self.text(key)) if self.text(key) else b""

    def _items(self, key: str) -> list[Value]:
        value = self.fields.get(key) or []
        if not isinstance(value, list):
            raise self._wrong(key, "a list")
        return value

    def _wrong(self, key: str, expected: str) -> KubeconfigError:
        return KubeconfigError(f"{key} in {self.file} is not {expected}")


@dataclass(frozen=True)
class Context:
    cluster: Section
    user: Section
    namespace: str = "default"
    # If this is set, requests go straight to this server, with the credentials that are meant for `cluster`.
    other_server: Section | None = None


def load_context(kubeconfig: str | os.PathLike[str] | None, name: str | None) -> Context:
    """In a pod that has no kubeconfig, this returns the pod's service account."""
    files = list(_files(kubeconfig))
    name = name or next(filter(None, (file.text("current-context") for file in files)), "")
    if not name:
        if not kubeconfig:
            with suppress(KubeconfigError):
                return _service_account()
        problem = "it has no current-context" if files else "there is no file in $KUBECONFIG or at ~/.kube/config"
        raise KubeconfigError(problem)
    chosen = _entry(files, "context", name)
    user = _entry(files, "user", chosen.text("user")) if chosen.text("user") else Section()
    return Context(_entry(files, "cluster", chosen.text("cluster")), user, chosen.text("namespace") or "default")


def daemon_context(kubeconfig: Path | None) -> Context:
    """The daemon uses the file that it is given, or else its service account, and never $KUBECONFIG or ~/.kube."""
    context = load_context(kubeconfig, None) if kubeconfig else _service_account()
    if context.cluster.is_true("insecure-skip-tls-verify"):
        _warn_once(kubeconfig)
    return context


@cache
def _warn_once(kubeconfig: Path) -> None:
    log.warning(
        "%s sets insecure-skip-tls-verify, which turns off the check of the API server's certificate", kubeconfig
    )


def context_names(kubeconfig: str | os.PathLike[str] | None = None) -> list[str]:
    return sorted({entry.text("name") for file in _files(kubeconfig) for entry in file.sections("contexts")})


def _files(kubeconfig: str | os.PathLike[str] | None) -> Iterator[Section]:
    """Only a file that is named outright has to exist."""
    if kubeconfig:
        paths = [os.fspath(kubeconfig)]
    else:
        listed = os.environ.get("KUBECONFIG") or os.path.expanduser(os.path.join("~", ".kube", "config"))
        paths = [path for path in listed.split(os.pathsep) if os.path.exists(path)]
    for path in (Path(each).absolute() for each in paths):
        try:
            document = next(parse_documents(_read(path), _MAX_BYTES, unquoted=_Unquoted), None)
        except ValueError as error:
            raise KubeconfigError(f"{path}: {error}") from None
        yield Section(path, {"the top level": document}).section("the top level")


def _entry(files: list[Section], kind: str, name: str) -> Section:
    """The first file that has the name wins."""
    for file in files:
        for entry in file.sections(f"{kind}s"):
            if entry.text("name") == name:
                return entry.section(kind)
    raise KubeconfigError(f'it has no {kind} named "{name}"')


def _service_account() -> Context:
    source = "the pod's service account (no kubeconfig is set)"
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT", "")
    if not (host and port.isdecimal()):
        raise KubeconfigError("$KUBERNETES_SERVICE_HOST or $KUBERNETES_SERVICE_PORT is not set", source)
    token, authority, namespace_file = (SERVICE_ACCOUNT / name for name in ("token", "ca.crt", "namespace"))
    for path in (token, authority):
        if not os.access(path, os.R_OK):
            raise KubeconfigError(f"{path} is missing or cannot be read", source)
    cluster = Section(token, {"server": f"https://{Address(host, int(port))}", "certificate-authority": authority.name})
    namespace = os.environ.get("POD_NAMESPACE")
    with suppress(KubeconfigError):
        namespace = namespace or _read(namespace_file).decode(errors="replace").strip()
    return Context(cluster, Section(token, {"tokenFile": token.name}), namespace or "default")


def _typed(value: Value) -> object:
    match value:
        case dict():
            return {key: _typed(each) for key, each in value.items()}
        case list():
            return list(map(_typed, value))
        case _Unquoted():
            with suppress(ValueError):
                return int(value, 8 if re.fullmatch(r"[-+]?0[0-7]+", value) else 0)
            is_float = re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?", value)
            return float(value) if is_float else _BOOLEANS.get(value.lower(), value)
    return value


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise KubeconfigError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
