"""Asks kubelet's HTTPS port for the configuration in force.

The API server could relay the request, but only with the permission nodes/proxy, which can run commands in any pod.
"""

import ssl
from dataclasses import replace
from functools import partial
from http import HTTPStatus

from podresources_agent.kube.client import ApiClient, Document
from podresources_agent.kube.errors import ApiError, BadReplyError, WrongNameError
from podresources_agent.kube.kubeconfig import Context, Section, daemon_context
from podresources_agent.logs import reason
from podresources_agent.model.causes import CauseType
from podresources_agent.model.policies import Basis, Policies
from podresources_agent.settings.schema import Settings
from podresources_agent.sources.kubelet_config.settings import Layer, our_settings, resolve

_REFUSALS: dict[int | None, str] = {
    HTTPStatus.UNAUTHORIZED: "kubelet does not accept the agent's credentials (401 Unauthorized)",
    HTTPStatus.FORBIDDEN: (
        "the permission to get nodes/configz is missing, or kubelet is older than 1.33 (403 Forbidden)"
    ),
    HTTPStatus.NOT_FOUND: "kubelet does not serve /configz: check that enableDebuggingHandlers is true (404 Not Found)",
}
# Kubelet fills in its defaults, so a reply without these is not what we take it for.
_ALWAYS_SET = ("topologyManagerPolicy", "topologyManagerScope", "cpuManagerPolicy", "memoryManagerPolicy")


async def read_configz(settings: Settings) -> Policies:
    """Raises ApiError. The reply can hold secrets, so nothing but the policies is kept."""
    try:
        reply = await _get(settings, None)
    except WrongNameError:
        # The certificate that a kubelet signs for itself has the node's name, and no address.
        reply = await _get(settings, settings.node)
    config = reply.get("kubeletconfig")
    if not isinstance(config, dict) or not all(config.get(key) for key in _ALWAYS_SET):
        raise BadReplyError("the reply is not kubelet's configuration")
    findings, _ = resolve(Layer("kubelet's /configz", our_settings(config)), [])
    return Policies.of(
        {
            name: each if each.basis is Basis.UNKNOWN else each._replace(basis=Basis.CONFIGZ, detail="")
            for name, each in findings.items()
        }
    )


async def _get(settings: Settings, name: str | None) -> Document:
    async with ApiClient(partial(_kubelet_context, settings, name)) as client:
        try:
            return await client.request("GET", "/configz", timeout=settings.kubelet_timeout)
        except ApiError as error:
            error.message = _REFUSALS.get(error.status, error.message)
            raise


def _kubelet_context(settings: Settings, name: str | None) -> Context:
    """Takes only the credentials and the CA. A proxy or insecure-skip-tls-verify is meant for the API server."""
    context = daemon_context(settings.kubeconfig)
    trust = {key: context.cluster.fields.get(key) for key in ("certificate-authority", "certificate-authority-data")}
    if settings.kubelet_ca:
        try:
            ssl.create_default_context(cafile=settings.kubelet_ca)
        except OSError as error:
            why = "it has no certificate in PEM form" if isinstance(error, ssl.SSLError) else reason(error)
            raise ApiError(f"cannot use {settings.kubelet_ca}: {why}", CauseType.TLS_FAILED) from None
        trust = {"certificate-authority": str(settings.kubelet_ca.absolute())}
    fields = {"server": f"https://{settings.kubelet_address}", "tls-server-name": name, **trust}
    return replace(context, other_server=Section(context.cluster.file, fields))
