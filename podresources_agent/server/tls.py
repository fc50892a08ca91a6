"""TLS for the metrics, with certificates that may be replaced while the daemon runs."""

import asyncio
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

from podresources_agent.logs import Problems, Source, log, reason
from podresources_agent.server.socket_file import ListenError
from podresources_agent.sources.files import file_stamp, read_bytes

_SOURCE = Source("metrics-tls", "the certificates that were last loaded stay in use")
_TOO_WEAK = ("EE_KEY_TOO_SMALL", "CA_KEY_TOO_SMALL", "CA_MD_TOO_WEAK")


class Certificates:
    """Looks at the files for each new connection, and loads them again if any has changed."""

    def __init__(self, cert: Path, key: Path, client_ca: Path | None, problems: Problems) -> None:
        """Raises ListenError if a file cannot be used."""
        self._files = cert, key, client_ca
        self._problems = problems
        self._event_loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._stamps = self._stamp_files()
        self._context = _load(*self._files)

    def secure(self, connection: socket.socket) -> ssl.SSLSocket:
        """Runs on the connection's thread."""
        with self._lock:
            # The stamps are taken first, so a change during the load causes another load.
            if (stamps := self._stamp_files()) != self._stamps:
                self._reload(stamps)
        return self._context.wrap_socket(connection, server_side=True)

    def _reload(self, stamps: list[object]) -> None:
        try:
            self._context = _load(*self._files)
        except ListenError as error:
            # No stamps match, so the next connection tries again even if the old files have come back.
            self._stamps = []
            self._event_loop.call_soon_threadsafe(self._problems.report, _SOURCE, str(error))
        else:
            self._stamps = stamps
            self._event_loop.call_soon_threadsafe(self._problems.clear, _SOURCE)
            log.info("loaded new TLS certificates for the metrics")

    def _stamp_files(self) -> list[object]:
        return [_stamp(path) for path in self._files if path]


def _stamp(path: Path) -> object:
    """This follows links, because kubelet updates a Secret's volume by pointing a link at a new directory."""
    try:
        return file_stamp(path)
    except OSError:
        return None


def _load(cert: Path, key: Path, client_ca: Path | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    # OpenSSL does not say which of the pair is at fault, so the certificate is tried alone first.
    with _blaming("metrics-tls-cert-file", cert, "it holds no certificate in PEM format"):
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_verify_locations(cert)
    with _blaming("metrics-tls-key-file", key, f"it does not hold the private key of {cert} in PEM format"):
        try:
            context.load_cert_chain(cert, key, password=_refuse_password)
        except ssl.SSLError as error:
            if error.reason not in _TOO_WEAK:
                raise
            raise _unusable(
                "metrics-tls-cert-file", cert, "a key or a signature in the chain is too weak for OpenSSL"
            ) from None
    if client_ca:
        with _blaming("metrics-tls-client-ca-file", client_ca, "it holds no certificate in PEM format"):
            context.load_verify_locations(client_ca)
        context.verify_mode = ssl.CERT_REQUIRED
        # As in Kubernetes, an intermediate CA in the file is trusted without its root.
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


@contextmanager
def _blaming(setting: str, path: Path, if_invalid: str) -> Iterator[None]:
    try:
        read_bytes(path)  # OpenSSL would wait for ever on a pipe, and would call a directory an invalid file.
        yield
    except (OSError, ValueError) as error:
        raise _unusable(setting, path, if_invalid if isinstance(error, ssl.SSLError) else reason(error)) from None


def _unusable(setting: str, path: Path, cause: str) -> ListenError:
    return ListenError(f"{setting}: cannot use {path}: {cause}")


def _refuse_password() -> NoReturn:
    """Without this, OpenSSL would ask for the password on the terminal."""
    raise ValueError("the key is encrypted, and the agent needs an unencrypted one")
