"""The store, the recorder and a real database, on a virtual clock whose uptime is also its wall time."""

from contextlib import contextmanager
from math import inf

from podresources_agent.enrich.pod import PodSources, Surroundings, describe_pod
from podresources_agent.hardware.names import ThingName
from podresources_agent.hardware.survey import NO_HARDWARE
from podresources_agent.history.backlog import Backlog
from podresources_agent.history.database import Database, Limits, Present
from podresources_agent.history.holders import recollect, report_holders
from podresources_agent.history.queries import Past, UsageQuery
from podresources_agent.history.recorder import Recorder
from podresources_agent.history.records import Mark, Segment
from podresources_agent.history.states import Framer
from podresources_agent.history.timeline import Instant, Timeline
from podresources_agent.model.evidence import Checkpoints
from podresources_agent.model.facts import Tracking
from podresources_agent.model.labels import LabelFilter, parse_selector
from podresources_agent.model.node_state import NodeState
from podresources_agent.store.store import Store

SEGMENTS = (Segment(0, 0),)


def described(pod):
    """With what the forms of its IDs say of its hardware."""
    return describe_pod(pod, PodSources(), {}, Surroundings())


class VirtualHistory:
    def __init__(self, database=None):
        self.store, self.recorder, self.framer = Store(1, 10, 1 << 20), Recorder(5, LabelFilter("*")), Framer()
        self.store.recall = self.recorder.recall_tenure
        self.database, self.now, self.changes = database or Database.in_memory(Limits(1 << 30), 0), 0, []

    def at(self, now, *pods, stale=False, node=None, in_doubt=()):
        """Commits a node that has just these pods. Returns the events."""
        changes = dict.fromkeys(self.store.snapshot.pods) | {p.key: self.recorder.recall_metadata(p) for p in pods}
        self.now = now
        events = self.store.commit(
            changes, node or NodeState(), stale=stale, now=now, unobserved_since=self.recorder.unobserved_since
        )
        self.changes += self.recorder.record(now, events, [each.key for each in in_doubt], stale=stale)
        if frame := self.framer.frame(now, self.store.snapshot, events, Tracking(), Checkpoints()):
            self.recorder.backlog.frames.append(frame)
        return events

    def present(self):
        recorder = self.recorder
        mark = Mark(recorder.observed_until(self.now), self.now)
        return Present(recorder.started_at, mark, recorder.pods_to_save(), SEGMENTS, recorder.lingering.holdings)

    def save(self):
        self.database.save(self.recorder.backlog, self.present())
        while self.database.drop_oldest(self.now):
            pass

    def restarted(self, last_seen):
        self.save()
        successor = VirtualHistory(self.database)
        pods = {
            name: pod._replace(
                holdings=tuple(h._replace(until=h.until or last_seen, until_later=True) for h in pod.holdings)
            )
            for name, pod in self.recorder.pods_to_save().items()
        }
        successor.recorder.resume(pods, (), last_seen)
        return successor

    @contextmanager
    def past(self, is_abandoned=lambda: False):
        self.save()
        with self.database.trial(Backlog(), self.present()):
            yield Past(self.database, Timeline(SEGMENTS, inf), self.recorder.open_gap(), "", is_abandoned)

    def report(self, thing, since, until):
        with self.past() as past:
            found = recollect(past, ThingName(thing), Instant(since, since), Instant(until, until))
        return report_holders(ThingName(thing), found, self.store.snapshot, NO_HARDWARE, is_now=False)

    def ask(self, thing, since, until=None):
        found = self.report(thing, since, until or since)
        return [(h.pod.name, h.since, h.since_earlier, h.until) for h, *_ in found.holdings] or found.verdict

    def rows(self, now, since=0, by="POD", label="", selector=""):
        with self.past() as past:
            return list(past.usage(UsageQuery(since, now, by, label, parse_selector(selector))))

    def counted(self, now):
        return {account: totals.held for account, totals in self.recorder.meter.read(now).items()}

    def usage(self, now, counted_since=0):
        """Seconds by pod and resource. The counter must agree with them."""
        counted = {}
        for account, seconds in self.recorder.meter.read(self.recorder.observed_until(now)).items():
            counted[account[:3]] = counted.get(account[:3], 0) + seconds.held
        by_namespace = self.rows(now, counted_since, "NAMESPACE")
        assert counted == {(r.namespace, r.resource, r.shared): r.seconds for r in by_namespace}, (
            "the counter disagrees"
        )
        return {(row.name, row.resource + " share" * row.shared): row.seconds for row in self.rows(now)}

    def size(self):
        return self.database.execute("PRAGMA page_count").fetchone()[0] * 4096
