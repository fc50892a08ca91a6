"""An API server for the demo. It has only ResourceSlices, which never change, and ResourceClaims by name."""

import json
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit


@contextmanager
def serve_slices(
    slices: Sequence[object], kubeconfig: Path, claims: Callable[[str, str], object | None] | None = None
) -> Iterator[None]:
    """Listens on a free loopback port, which it writes to `kubeconfig`. `claims` takes a namespace and a name."""
    listed = {"kind": "ResourceSliceList", "metadata": {"resourceVersion": "1"}, "items": slices}

    def answer(path: str) -> object | None:
        match [unquote(part) for part in path.split("/")[4:]]:
            case ["resourceslices"]:
                return listed
            case ["namespaces", namespace, "resourceclaims", name] if claims:
                return claims(namespace, name)
        return None

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            url = urlsplit(self.path)
            query, reply = dict(parse_qsl(url.query)), answer(url.path)
            with suppress(OSError):
                self.send_response_only(HTTPStatus.NOT_FOUND if reply is None else HTTPStatus.OK)
                self.end_headers()
                if reply is listed and "watch" in query:
                    stopped.wait(int(query["timeoutSeconds"]))
                else:
                    self.wfile.write(json.dumps(reply).encode())

    stopped = threading.Event()
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        config = {
            "current-context": "demo",
            "contexts": [{"name": "demo", "context": {"cluster": "demo"}}],
            "clusters": [{"name": "demo", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
        }
        kubeconfig.write_text(json.dumps(config))
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        try:
            yield
        finally:
            stopped.set()
            server.shutdown()
