"""Reads where the API server is, and which proxy leads there."""

import os
from contextlib import suppress
from ipaddress import ip_address, ip_network

from yarl import URL

from podresources_agent.kube.errors import KubeconfigError
from podresources_agent.kube.kubeconfig import Section

_NEVER_PROXIED = ("localhost", "127.0.0.0/8", "::1")


def server_url(cluster: Section) -> URL:
    return _url(cluster.text("server"), "https", "its server").with_user(None)


def proxy_url(cluster: Section) -> URL | None:
    """The kubeconfig's proxy-url comes first, and then $HTTPS_PROXY unless $NO_PROXY exempts the server."""
    if cluster.text("proxy-url"):
        return _url(cluster.text("proxy-url"), "http", "its proxy-url")
    return environment_proxy(server_url(cluster))


def environment_proxy(server: URL) -> URL | None:
    """This follows Go's rules, which differ from Python's."""
    name = f"{server.scheme.upper()}_PROXY"
    exempt = (*_NEVER_PROXIED, *_variable("NO_PROXY").lower().split(","))
    if not _variable(name) or any(_matches(server, entry.strip()) for entry in exempt):
        return None
    return _url(_variable(name), "http", f"the proxy in ${name}", "the environment")


def _variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.lower(), "")


def _matches(server: URL, entry: str) -> bool:
    """An entry is *, a network, or a host with an optional port. A leading . or *. stands for subdomains only."""
    host = server.raw_host or ""
    entry = entry.removesuffix(f":{server.port}") if entry.count(":") == 1 or "]" in entry else entry
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry.strip("[]"), strict=False)
    domain = "." + entry.removeprefix("*").removeprefix(".")
    return entry in ("*", host) or (domain != "." and host.endswith(domain))


def _url(text: str, default_scheme: str, name: str, source: str = "the kubeconfig") -> URL:
    if text.lower().startswith(("socks5://", "socks5h://")):
        raise KubeconfigError(f"{name} is a SOCKS proxy, and only HTTP and HTTPS proxies are supported", source)
    with suppress(ValueError):
        url = URL(text if "://" in text else f"{default_scheme}://{text}")
        if ":" in (url.user or "") or max(f" {url.user}{url.password}") > "\xff":
            raise KubeconfigError(
                f"{name} has a user name or password that cannot be sent: basic authentication allows only Latin-1, "
                "and no colon in the name",
                source,
            )
        if url.scheme in ("http", "https") and url.host:
            return url
    raise KubeconfigError(f"{name} is not an https:// or http:// URL", source)
