"""Reads where the API server is, and which proxy leads there."""

import ipaddress
from contextlib import suppress
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

from yarl import URL

from podresources_agent.cluster.kubeconfig import Section, unusable


def server_url(cluster: Section) -> URL:
    return _url(cluster.text("server"), "https", "its server")


def proxy_url(cluster: Section) -> URL | None:
    """The kubeconfig's proxy-url comes first, and then $HTTPS_PROXY unless $NO_PROXY exempts the server."""
    if cluster.text("proxy-url"):
        return _url(cluster.text("proxy-url"), "http", "its proxy-url")
    return environment_proxy(server_url(cluster))


def environment_proxy(server: URL) -> URL | None:
    proxies = getproxies_environment()
    if server.scheme not in proxies or _is_exempt(server, proxies.get("no", "")):
        return None
    return _url(proxies[server.scheme], "http", f"${server.scheme.upper()}_PROXY")


def _is_exempt(server: URL, no_proxy: str) -> bool:
    """Unlike Python, kubectl also exempts the loopback, and understands *.DOMAIN and networks such as 10.0.0.0/8."""
    entries = [entry.strip() for entry in no_proxy.split(",")]
    for entry in ("127.0.0.0/8", "::1", *entries):
        with suppress(ValueError):
            if ipaddress.ip_address(server.host or "") in ipaddress.ip_network(entry, strict=False):
                return True
    names = ",".join(["localhost", *(entry.removeprefix("*") for entry in entries)])
    return "*" in entries or bool(proxy_bypass_environment(f"{server.host}:{server.port}", {"no": names}))


def _url(text: str, default_scheme: str, name: str) -> URL:
    with suppress(ValueError):
        url = URL(text if "://" in text else f"{default_scheme}://{text}")
        if url.scheme in ("http", "https") and url.host:
            return url
    raise unusable(f"{name} is not an https:// or http:// URL")
