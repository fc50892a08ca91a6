"""A daemon may start at any moment. One is started on every frame of each recording, on a virtual clock."""

from copy import deepcopy

import pytest

from podresources_agent.logs import Problems
from podresources_agent.model.evidence import Evidence, Listing, apply_changes
from podresources_agent.settings.schema import Settings
from podresources_agent.sources.evidence import EvidenceReader
from podresources_agent.sources.file_events import FileEvents
from podresources_agent.sources.kubelet.replies import ListParser
from podresources_agent.store.events import Action, Reason, diff
from podresources_agent.tracking.tracker import PodTracker
from tests.support.recording import NAMES, RecordedNode, frames
from tests.support.stepper import since


def reads(name, root):
    """Each frame, with what the real readers make of it."""
    node, problems = RecordedNode(root), Problems()
    reader, connection = EvidenceReader(Settings(host_root=root), FileEvents(problems), problems), 0
    for frame in frames(name):
        node.apply(frame)
        connection += not node.is_up
        evidence = reader.read(root / "var/lib/kubelet", None, is_poll=True)
        reader.checkpoints.refresh(root / "var/lib/kubelet")
        yield frame, deepcopy(reader.add_checkpoints(evidence)), node.replies["list"], connection


def follow(recording):
    """Yields what is tracked in every frame, reading again whenever a wait ends."""
    tracker, parser = PodTracker(admission_timeout=5, restart_grace=20, node_name="localhost"), ListParser()
    ends, before = [frame["t"] for frame, *_ in recording[1:]] + [recording[-1][0]["t"] + 0.01], Evidence()
    for (frame, evidence, reply, connection), end in zip(recording, ends, strict=True):
        now = frame["t"]
        while now < end:
            listing = None if reply is None else Listing(parser.parse(reply), connection)
            tracking, before = tracker.step(now, since(before, evidence), listing), evidence
            yield frame, tracking
            now = min(tracking.deadline or end, now + 1)


@pytest.mark.parametrize("name", NAMES)
def test_no_start_gives_a_wrong_answer(name, root):
    recording = list(reads(name, root))
    recording = recording[: max(index for index, read in enumerate(recording) if "expect" in read[0]) + 1]
    true_names = {uid: str(pod) for _, evidence, *_ in recording for uid, pod in evidence.log_directories.items()}
    true_names |= {uid: pod for frame, *_ in recording for pod, uid in frame.get("expect", {}).items()}
    reassigned = recording[0][0].get("reassigned", ())

    for first in range(len(recording)):
        started, pods = recording[first][0]["t"], {}
        for frame, tracking in follow(recording[first:]):
            where = f"started at {started}s, now at {frame['t']}s"
            for event in diff(pods, tracking.changes):
                assert true_names.get(event.pod.uid) == str(event.pod.key), where
                is_false = event.action is Action.DELETED and event.reason is not Reason.POD_ENDED
                assert not is_false or str(event.pod.key) in reassigned, where
            apply_changes(pods, tracking.changes)
            if "expect" in frame and not tracking.pending:
                assert {str(key): pod.uid for key, pod in pods.items()} == frame["expect"], where
                assert tracking.complete, where
