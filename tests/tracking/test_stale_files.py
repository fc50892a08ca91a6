"""The readers skip what seems unchanged. These are the cases in which they must look again."""

import os
from types import SimpleNamespace

from tests.support.cgroups import CgroupLayout, LaidOutCgroups
from tests.support.faults import out_of_descriptors
from tests.support.node import ScriptedNode
from tests.support.observer import observing
from tests.support.pods import pod

THIS_PROCESS = SimpleNamespace(pid=os.getpid())


def test_a_holder_whose_processes_ended_before_the_conflict_loses_it_at_once(root):
    node, first, second = ScriptedNode(root), pod("first", gpus=[0]), pod("second", gpus=[0])
    observer = observing(node, first)
    node.cgroups.stop_containers(first)
    node.run(second)
    (node.device_plugins / "kubelet_internal_checkpoint").write_text("{")
    assert observer.after(2) == [("DELETED", first.uid), ("ADDED", first.uid), ("ADDED", second.uid)]
    assert [each.name for each in observer.pods.values() if each.items] == ["second"]


def test_a_cgroup_that_cannot_be_opened_has_not_lost_its_processes(root):
    node, early, late = ScriptedNode(root), pod("early"), pod("late", gpus=[0])
    observer = observing(node, early, late)
    observer.connection, node.kubelet.pods = 1, (early,)
    observer.after(1)
    with out_of_descriptors(THIS_PROCESS):
        events = observer.after(10)
    assert (events, observer.after(1), observer.tracking.complete) == ([], [], False)


def test_what_could_not_be_read_is_read_as_soon_as_it_can_be(root):
    node, pods = ScriptedNode(root), [pod(f"pod-{number}") for number in range(9)]
    observer = observing(node, *pods)
    for each in pods:
        node.enforce(each, cpu_limit_millis=500)
    with out_of_descriptors(THIS_PROCESS):
        observer.after(0.25)
    observer.after(0.25)
    enforced = [each.containers[0].enforced for each in observer.pods.values()]
    assert [each and each.cpu_limit_millis for each in enforced] == [500] * 9


def test_a_new_cgroup_tree_is_found_while_the_old_one_still_has_pods(root):
    """After a change of cgroup driver, kubelet can open its socket before it makes the new tree."""
    node, old, new = ScriptedNode(root, CgroupLayout(2, "cgroupfs")), pod("old"), pod("new")
    observer = observing(node, old)
    observer.connection = 1
    observer.after(1)
    node.cgroups = LaidOutCgroups(root / "sys/fs/cgroup", CgroupLayout(2, "systemd"))
    node.run(new)
    assert observer.after(6) == [("ADDED", new.uid)]


def test_checkpoints_that_were_handed_out_never_change(root):
    node = ScriptedNode(root)
    observer = observing(node, a := pod("a", cpus=[2]))
    before = observer.pipeline.facts.checkpoints
    node.run(pod("b", cpus=[3]))
    observer.after(1)
    assert [set(each) for each in (before.allocations, before.admitted, before.allocated)] == [{a.uid}] * 3
