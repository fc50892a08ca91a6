"""Runs a kubeconfig's credential plugin, such as `aws eks get-token`, by client.authentication.k8s.io."""

import base64
import json
import math
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from datetime import datetime

from podresources_agent.kube.errors import ApiError, KubeconfigError
from podresources_agent.kube.kubeconfig import Section
from podresources_agent.model.causes import CauseType

_VERSIONS = ("client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1")


@dataclass(frozen=True, repr=False)
class Secrets:
    token: str
    certificate: bytes
    key: bytes
    expires_at: float


def run_plugin(plugin: Section, cluster: Section) -> Secrets:
    """There is no timeout, because the plugin may be waiting for a person to log in."""
    command, version, mode = plugin.text("command"), plugin.text("apiVersion"), plugin.text("interactiveMode")
    if version not in _VERSIONS:
        raise KubeconfigError(f"the apiVersion of the credential plugin {command} is not {' or '.join(_VERSIONS)}")
    is_interactive = mode != "Never" and sys.stdin is not None and not sys.stdin.closed and sys.stdin.isatty()
    if mode == "Always" and not is_interactive:
        raise _failed(command, "needs a terminal", "Run this command from a terminal")
    spec: dict[str, object] = {"interactive": is_interactive}
    if plugin.is_true("provideClusterInfo"):
        spec["cluster"] = _cluster_info(cluster)
    environment = {
        **os.environ,
        **{variable.text("name"): variable.text("value") for variable in plugin.sections("env")},
        "KUBERNETES_EXEC_INFO": json.dumps({"apiVersion": version, "kind": "ExecCredential", "spec": spec}),
    }
    # A path is relative to the kubeconfig. `which` also finds the .cmd files that plugins are on Windows.
    program = shutil.which(plugin.file.parent / command if os.path.dirname(command) else command)
    if not program:
        raise _failed(command, "is not installed", " ".join(plugin.text("installHint").split()) or "Install it")
    try:
        result = subprocess.run(
            [program, *plugin.texts("args")],
            env=environment,
            stdin=None if is_interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
        )
    except (OSError, ValueError) as error:
        raise _failed(command, f"cannot be started: {getattr(error, 'strerror', error)}") from None
    if result.returncode:
        raise _failed(command, f"failed with exit code {result.returncode}")
    try:
        return _parse(result.stdout)
    except (ValueError, TypeError, LookupError, AttributeError):
        raise _failed(command, "did not print an ExecCredential with a token or a certificate") from None


def _parse(output: bytes) -> Secrets:
    status = json.loads(output)["status"]
    token, certificate, key, expiry = (
        (status.get(name) or "").strip()
        for name in ("token", "clientCertificateData", "clientKeyData", "expirationTimestamp")
    )
    if not (token or certificate):
        raise ValueError
    expires_at = datetime.fromisoformat(expiry).timestamp() if expiry else math.inf
    return Secrets(token, certificate.encode(), key.encode(), expires_at)


def _cluster_info(cluster: Section) -> dict[str, object]:
    extensions = {each.text("name"): each.json("extension") for each in cluster.sections("extensions")}
    info = {
        **{key: cluster.text(key) for key in ("server", "tls-server-name", "proxy-url")},
        **{key: cluster.is_true(key) for key in ("insecure-skip-tls-verify", "disable-compression")},
        "certificate-authority-data": base64.b64encode(cluster.content("certificate-authority")).decode(),
    }
    config = extensions.get("client.authentication.k8s.io/exec")
    return {key: value for key, value in info.items() if value} | {"config": config}


def _failed(command: str, problem: str, fix: str = "") -> ApiError:
    return ApiError(f"the credential plugin {command} {problem}", CauseType.UNAUTHENTICATED, fix=fix)
