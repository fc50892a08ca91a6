"""Decides what each HTTP address serves: the probes on both, and the metrics and TLS on `metrics-address` alone."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from podresources_agent.logs import Problems, Source, log
from podresources_agent.nrt.export import TopologyExport
from podresources_agent.server.http import probe, serve_http
from podresources_agent.server.socket_file import ListenError
from podresources_agent.server.tls import Certificates
from podresources_agent.server.watch import Watches
from podresources_agent.settings.schema import Settings
from podresources_agent.sources.kubelet.client import KubeletClient
from podresources_agent.sync.feed import Feed
from podresources_agent.sync.loop import SyncLoop

_METRICS = Source("metrics", "/metrics, /healthz and /readyz are not served on that address")


@contextmanager
def serve_endpoints(
    settings: Settings,
    feed: Feed,
    kubelet: KubeletClient,
    loop: SyncLoop,
    watches: Watches,
    export: TopologyExport,
    problems: Problems,
) -> Iterator[None]:
    def stuck() -> str | None:
        gap = time.monotonic() - loop.last_read_at
        return (
            f"the agent is stuck: no attempt to read kubelet has ended for {gap:.0f}s"
            if gap > settings.longest_silence
            else None
        )

    def unready() -> str | None:
        return None if feed.ready else "kubelet has not answered yet"

    probes = {"/healthz": probe(stuck), "/readyz": probe(unready)}
    with ExitStack() as stack:
        if settings.probe_address:
            bound = stack.enter_context(serve_http("probe-address", settings.probe_address, probes))
            log.info("probes on http://%s", bound)
        if settings.metrics_address:
            # It is imported here so that a daemon that serves only the probes does not carry Prometheus's library.
            from podresources_agent.server.metrics.collector import AgentCollector

            collector = AgentCollector(settings, feed, kubelet, loop, watches, export, problems)
            routes = {"/metrics": collector.application(), **probes}
            cert, key = settings.metrics_tls_cert_file, settings.metrics_tls_key_file
            client_ca = settings.metrics_tls_client_ca_file
            secure = Certificates(cert, key, client_ca, problems).secure if cert and key else None
            try:
                bound = stack.enter_context(serve_http("metrics-address", settings.metrics_address, routes, secure))
                log.info("metrics on %s://%s/metrics", "https" if secure else "http", bound)
            except ListenError as error:
                # A port that nobody asked for is no reason to leave the node without the socket.
                if secure or settings.metrics_address != Settings().metrics_address:
                    raise
                problems.report(_METRICS, str(error))
        yield
