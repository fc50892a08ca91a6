"""What happens on exclusive CPUs. Each scrape ends one measurement and begins the next, and the counters add them up.

So the metrics have the figures and the thresholds of `check`, and no counter falls when a container restarts or a
device gives up its interrupts.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from prometheus_client.core import Metric

from podresources_agent.interference.judge import judge
from podresources_agent.interference.pinned import find_pinned
from podresources_agent.model.interference import Interference, IrqOwner, Severity
from podresources_agent.server.metrics.families import Families, Sample
from podresources_agent.server.metrics.pods import CONTAINER
from podresources_agent.sources.activity.reader import ActivityReader, CounterSample
from podresources_agent.store.store import Snapshot

# Two servers may scrape at almost the same moment. The second then gets the figures of the first.
_SHORTEST_SECONDS = 1.0
# A device gets series of its own only once it fires this often, since every disk fires on every CPU now and then.
_NAMED_PER_SECOND = 100
_OWNERS = {IrqOwner.OWN: "own", IrqOwner.OTHER: "other", IrqOwner.OWNER_UNKNOWN: "unknown"}
# Each counter has its help text, and the labels that follow the container's.
_COUNTERS = {
    "pinned_cpu_seconds": (
        "CPU time on a container's exclusive CPUs, by what used it: the container, other tasks, steal or interrupts.",
        ("mode",),
    ),
    "pinned_throttled_seconds": ("Time for which a CPU limit stopped a container with exclusive CPUs.", ()),
    "pinned_waiting_seconds": ("Time for which a container with exclusive CPUs waited for a CPU.", ()),
    "pinned_sibling_busy_seconds": ("Time for which the SMT siblings of a container's exclusive CPUs were busy.", ()),
    "pinned_interrupts": ("Device interrupts handled on a container's exclusive CPUs.", ("owner", "source")),
}


@dataclass
class _Tally:
    latest: Interference
    # The keys are the name of a counter, and the values of its own labels.
    totals: defaultdict[tuple[str, ...], float] = field(default_factory=lambda: defaultdict(float))
    # An estimate of others' time that is too low is followed by one that is too high, so the shortfall is carried over.
    shortfall: float = 0

    def add(self, found: Interference) -> None:
        self.latest, rates = found, dict[tuple[str, ...], float | None]()
        rates["pinned_cpu_seconds", "own"] = found.used_cpus
        rates["pinned_cpu_seconds", "steal"] = found.steal_cpus
        rates["pinned_cpu_seconds", "interrupts"] = found.interrupt_cpus
        rates["pinned_throttled_seconds",] = found.throttled_cpus
        rates["pinned_waiting_seconds",] = found.waiting_share
        rates["pinned_sibling_busy_seconds",] = sum(s.busy_share for s in found.siblings) if found.siblings else None
        by_source = defaultdict[tuple[str, str], float](float)
        if found.other_interrupts_per_second is not None:
            by_source["other", ""] = 0
        for irq, owner, rate in found.interrupts:
            by_source[_OWNERS[owner], irq.pci_address or irq.name] += rate
        for (whose, source), rate in by_source.items():
            is_named = rate >= _NAMED_PER_SECOND or ("pinned_interrupts", whose, source) in self.totals
            self.totals["pinned_interrupts", whose, source if is_named else ""] += rate * found.seconds
        if found.other_seconds:
            seconds, margin = found.other_seconds
            self.totals["pinned_cpu_seconds", "others"] += max(0, seconds - self.shortfall)
            self.shortfall = min(max(0, self.shortfall - seconds), margin)
        for key, figure in rates.items():
            if figure is not None:
                self.totals[key] += figure * found.seconds


class InterferenceMetrics:
    def __init__(self, reader: ActivityReader) -> None:
        self._reader = reader
        self._lock = threading.Lock()
        self._sample: CounterSample | None = None
        self._tallies: dict[tuple[str, ...], _Tally] = {}

    def collect(self, families: Families, snapshot: Snapshot) -> list[Metric]:
        with self._lock:
            if not self._sample or time.monotonic() - self._sample.time >= _SHORTEST_SECONDS:
                self._measure(snapshot)
            return list(self._metrics(families))

    def _measure(self, snapshot: Snapshot) -> None:
        everyone = find_pinned(snapshot.pods.values(), snapshot.node.topology)
        before, self._sample = self._sample, self._reader.next_sample(everyone) if everyone else None
        old, self._tallies = self._tallies, {}
        if before and self._sample:
            for found in judge(self._reader.between(before, self._sample), everyone, snapshot.node):
                labels = *found.pinned.pod, found.pinned.uid, found.pinned.container
                self._tallies[labels] = old.get(labels) or _Tally(found)
                self._tallies[labels].add(found)

    def _metrics(self, families: Families) -> Iterator[Metric]:
        rows = defaultdict[str, list[Sample]](list)
        for labels, tally in self._tallies.items():
            for (name, *more), total in tally.totals.items():
                rows[name].append(((*labels, *more), total))
        for name, (text, more_labels) in _COUNTERS.items():
            yield families.counter(name, text, (*CONTAINER, *more_labels), rows[name])
        latest = {labels: tally.latest for labels, tally in self._tallies.items()}
        yield families.gauge(
            "pinned_resident_bytes",
            "The anonymous memory and hugepages of a container with exclusive CPUs, by the NUMA node that they are on.",
            (*CONTAINER, "resource", "numa_node", "far"),
            (
                ((*labels, pages.type, str(node), str(node in pages.far_nodes).lower()), size)
                for labels, found in latest.items()
                for pages in found.pages
                for node, size in pages.bytes_by_numa_node.items()
                if size
            ),
        )
        for name, text, severity in (
            (
                "interference",
                "1 for each cause that slowed a container with exclusive CPUs since the last scrape.",
                Severity.FAULT,
            ),
            (
                "interference_unmeasured",
                "1 for each possible cause of a slow container that the agent could not measure.",
                Severity.NOT_MEASURED,
            ),
        ):
            causes = ((labels, *each) for labels, found in latest.items() for each in found.outcomes.items())
            found_so = ((*labels, cause.word) for labels, cause, outcome in causes if outcome is severity)
            yield families.info(name, text, (*CONTAINER, "cause"), found_so)
