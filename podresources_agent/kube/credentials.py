"""Turns a kubeconfig's context into an address, headers and a TLS context, and renews them when they expire."""

import asyncio
import base64
import os
import ssl
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from yarl import URL

from podresources_agent.kube.address import proxy_url, server_url
from podresources_agent.kube.errors import ApiError, KubeconfigError
from podresources_agent.kube.exec_plugin import Secrets, run_plugin
from podresources_agent.kube.kubeconfig import Context, Section
from podresources_agent.kube.threads import on_thread

# Files of tokens and certificates are rotated in place.
REREAD_SECONDS = 60.0
# A plugin may open a browser, so one that fails, or whose token is refused, must not run again for each request.
PAUSE_SECONDS = 10.0


@dataclass(frozen=True, repr=False)
class Access:
    """All that a request needs to reach the server and be let in."""

    server: URL
    proxy: URL | None
    server_name: str | None
    headers: list[tuple[str, str]]
    # TLS contexts cannot be compared, so the CA and the client certificate stand in for `tls`.
    certificates: tuple[bytes, bytes]
    tls: ssl.SSLContext = field(compare=False)


class Credentials:
    """Expiry goes by the wall clock, because the monotonic one stops while a laptop sleeps."""

    def __init__(self, load_context: Callable[[], Context]) -> None:
        self._load_context = load_context
        self._lock = asyncio.Lock()
        self._latest: Access | ApiError | None = None
        self._expires_at = self._may_renew_at = self._pause = 0.0

    async def current(self) -> Access:
        async with self._lock:
            if self._latest is None or time.time() >= self._expires_at:
                try:
                    self._latest, expires_at = await on_thread(self._load)
                except ApiError as error:
                    self._latest, expires_at = error, 0.0
                self._expires_at = max(expires_at, time.time() + self._pause)
            if isinstance(self._latest, ApiError):
                raise self._latest.with_traceback(None)
            return self._latest

    async def renew(self, refused: Access) -> Access:
        """Returns what to try after a refusal. It equals `refused` if there is nothing new."""
        if self._latest is refused and time.time() >= self._may_renew_at:
            self._latest, self._may_renew_at = None, time.time() + self._pause
        return await self.current()

    def _load(self) -> tuple[Access, float]:
        context = self._load_context()
        self._pause = PAUSE_SECONDS if context.user.section("exec").fields else 0.0
        cluster = context.other_server or context.cluster
        server, proxy = server_url(cluster), None if context.other_server else proxy_url(cluster)
        # Like kubectl, we send no credentials without TLS.
        user = context.user if server.scheme == "https" else Section()
        secrets = _secrets(user, context.cluster)
        headers = [*_authorization(user, secrets.token), *_impersonation(context.user)]
        if not all(value.isprintable() for _, value in headers):
            raise KubeconfigError(
                "the user's token or name has characters that cannot be sent in an HTTP header, such as a line break"
            )
        authority = cluster.content("certificate-authority")
        tls = _trusting(authority, is_verified=not cluster.is_true("insecure-skip-tls-verify"))
        if secrets.certificate:
            _present(tls, secrets)
        name = cluster.text("tls-server-name") if server.scheme == "https" else ""
        return Access(server, proxy, name or None, headers, (authority, secrets.certificate), tls), secrets.expires_at


def _secrets(user: Section, cluster: Section) -> Secrets:
    provider = user.section("auth-provider")
    # Only kubectl renews the token of the old oidc provider, and it writes the new one into the kubeconfig.
    token = _token(user) or provider.section("config").text("id-token")
    certificate = user.content("client-certificate")
    if not (token or certificate or user.text("username")):
        if user.section("exec").fields:
            return run_plugin(user.section("exec"), cluster)
        if provider.fields:
            raise KubeconfigError(f'the auth-provider "{provider.text("name")}" is not supported; use an exec plugin')
    return Secrets(token, certificate, user.content("client-key"), time.time() + REREAD_SECONDS)


def _token(user: Section) -> str:
    """The file comes first, and the inline token stands in for a file that is empty or cannot be read."""
    try:
        token = user.content("tokenFile").decode(errors="replace").strip()
        if user.text("tokenFile") and not token:
            raise KubeconfigError(f"{user.file.parent / user.text('tokenFile')} is empty", "the token")
    except KubeconfigError:
        if not user.text("token"):
            raise
        token = ""
    return token or user.text("token")


def _authorization(user: Section, token: str) -> Iterator[tuple[str, str]]:
    if token:
        yield "Authorization", f"Bearer {token}"
    elif user.text("username"):
        pair = f"{user.text('username')}:{user.text('password')}"
        yield "Authorization", f"Basic {base64.b64encode(pair.encode()).decode()}"


def _impersonation(user: Section) -> Iterator[tuple[str, str]]:
    for key, header in (("as", "Impersonate-User"), ("as-uid", "Impersonate-Uid")):
        if user.text(key):
            yield header, user.text(key)
    yield from (("Impersonate-Group", group) for group in user.texts("as-groups"))
    extras = user.section("as-user-extra")
    for key in extras.fields:
        yield from ((f"Impersonate-Extra-{quote(key, safe='')}", value) for value in extras.texts(key))


def _trusting(authority: bytes, *, is_verified: bool) -> ssl.SSLContext:
    """Checks the chain, the dates and the name as Go does. Without a CA, the system's CAs count."""
    try:
        # Bundles have comments between their certificates, and Python takes only ASCII.
        tls = ssl.create_default_context(cadata=authority.decode("ascii", errors="backslashreplace") or None)
    except (ssl.SSLError, ValueError):
        raise KubeconfigError("its certificate authority is not a certificate in PEM form") from None
    # Python 3.13 demands extensions, such as key identifiers, that the CAs of older clusters lack.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # A cluster's CA may be an intermediate one.
    tls.hostname_checks_common_name = False
    if not is_verified:
        if authority:
            raise KubeconfigError(
                "it has both a certificate authority and insecure-skip-tls-verify; remove one of them"
            )
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    return tls


def _present(tls: ssl.SSLContext, secrets: Secrets) -> None:
    """Python loads a key only from a file, so it goes into a directory that other users cannot enter."""
    try:
        # A container has /dev/shm even if its root is read-only, and there the key stays off the disk.
        with tempfile.TemporaryDirectory(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as directory:
            pair = Path(directory, "client.pem")
            pair.write_bytes(secrets.certificate + b"\n" + secrets.key)
            tls.load_cert_chain(pair, password="")  # Without a password, OpenSSL would ask for one.
    except ssl.SSLError:
        raise KubeconfigError("the client certificate and key are not a matching, unencrypted PEM pair") from None
    except OSError as error:
        raise KubeconfigError(
            f"cannot write the client certificate to a temporary directory: {error.strerror}"
        ) from None
