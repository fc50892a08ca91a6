"""Builds metric families whose series all carry the node's name."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from prometheus_client import Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from xxhash import xxh64_hexdigest

# A sample has the label values and the value. A value of None means unknown, and gives no series.
Sample = tuple[Sequence[str], float | None]

_PREFIX = "podresources_"
_MAX_TEXT_LENGTH = 256
_BUCKET_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0)
_LOOKS_ESCAPED = re.compile(r"\\(?=[xuU][0-9a-f]{2})")


class Families:
    def __init__(self, node: str) -> None:
        self._node = node
        self.histograms: list[Histogram] = []

    def gauge(self, name: str, text: str, labels: Sequence[str], rows: Iterable[Sample]) -> Metric:
        return self._fill(GaugeMetricFamily(_PREFIX + name, text, labels=["node", *labels]), rows)

    def value(self, name: str, text: str, value: float | None) -> Metric:
        return self.gauge(name, text, (), [((), value)])

    def info(self, name: str, text: str, labels: Sequence[str], rows: Iterable[Sequence[str]]) -> Metric:
        return self.gauge(name, text, labels, ((values, 1) for values in rows))

    def counter(self, name: str, text: str, labels: Sequence[str], rows: Iterable[Sample]) -> Metric:
        return self._fill(CounterMetricFamily(_PREFIX + name, text, labels=["node", *labels]), rows)

    def sparse_counter(self, name: str, text: str, series: Iterable[tuple[Mapping[str, str], float]]) -> Metric:
        """For series that differ in which labels they have."""
        family = CounterMetricFamily(_PREFIX + name, text)
        for labels, value in series:
            escaped = {label: _escape(each) for label, each in {"node": self._node, **labels}.items()}
            family.add_sample(f"{family.name}_total", escaped, value)
        return family

    def histogram(self, name: str, text: str) -> Callable[[float], None]:
        """Adds a histogram of durations to `histograms`, and returns the function that records one."""
        self.histograms.append(Histogram(_PREFIX + name, text, ["node"], registry=None, buckets=_BUCKET_SECONDS))
        return self.histograms[-1].labels(_escape(self._node)).observe

    def _fill(self, family: GaugeMetricFamily | CounterMetricFamily, rows: Iterable[Sample]) -> Metric:
        # Prometheus treats a repeated set of labels as an error, so only the last is kept.
        for values, value in {(self._node, *values): value for values, value in rows}.items():
            if value is not None:
                family.add_metric(list(map(_escape, values)), value)
        return family


def clip(text: str) -> str:
    """Shortens text whose length Kubernetes does not limit. A hash at the end keeps different texts apart."""
    if len(text) <= _MAX_TEXT_LENGTH:
        return text
    suffix = "~" + xxh64_hexdigest(text.encode(errors="surrogatepass"))
    return text[: _MAX_TEXT_LENGTH - len(suffix)] + suffix


def _escape(text: str) -> str:
    """Spells out invisible characters, which could control a terminal. The text format escapes only line feeds.

    A backslash that would read as such an escape is spelled out too, so different texts stay different.
    """
    if text.isprintable() and "\\" not in text:
        return text
    chars = _LOOKS_ESCAPED.sub(r"\\x5c", text)
    return "".join(
        c if c.isprintable() or c == "\n" else f"\\x{ord(c):02x}" if c.isascii() else ascii(c)[1:-1] for c in chars
    )
