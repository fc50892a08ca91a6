"""After any history, judging only what changed gives the same result as judging everything."""

import pytest

from podresources_agent.logs import Problems
from podresources_agent.sources.evidence import EvidenceReader
from podresources_agent.sources.file_events import FileEvents
from tests.support.chaos import Chaos
from tests.support.stepper import Stepper


class AllDirty(Stepper):
    """It has no file events, reads every file every time, and is told that every pod may have changed."""

    def __init__(self, root):
        super().__init__(root, file_events=False, poll_interval=0)

    def step(self, *read):
        self.pipeline.tracker.mark_all_dirty()
        enricher = self.pipeline.enricher
        enricher._dirty.update(enricher._pods)
        enricher._node_inputs = enricher._describer._accounts = enricher._describer._reported = None
        return super().step(*read)


def outcome(stepper):
    tracking = stepper.tracking
    return (
        stepper.pods,
        stepper.store.snapshot.node,
        tracking.complete,
        tracking.pending,
        tracking.held,
        stepper.deadline,
    )


def files(reader):
    """Unless a pod is in question, its processes are not looked at."""
    cgroups = reader.cgroups.pods and {uid: cgroup.inode for uid, cgroup in reader.cgroups.pods.items()}
    checkpoints = reader.checkpoints.value
    are_all_readable = checkpoints.has_cpus and checkpoints.has_devices and checkpoints.allocated is not None
    return cgroups, checkpoints if are_all_readable else None


def compare(root, seed, steps=40):
    chaos, incremental, thorough = Chaos(root, seed), Stepper(root), AllDirty(root)
    for _ in range(steps):
        chaos.change()
        read = chaos.read()
        incremental.step(*read)
        thorough.step(*read)
        assert outcome(incremental) == outcome(thorough), "\n".join(chaos.log)
        fresh = EvidenceReader(incremental.settings, FileEvents(Problems()), Problems())
        fresh.read(chaos.node.kubelet_root, None, is_poll=True)
        fresh.checkpoints.refresh(chaos.node.kubelet_root)
        assert files(incremental.pipeline.files) == files(fresh), "\n".join(chaos.log)
        chaos.pause()


@pytest.mark.parametrize("seed", range(60))
def test_the_incremental_result_equals_the_result_with_everything_dirty(root, seed):
    compare(root, seed)
