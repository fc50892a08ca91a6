"""Pods that have come and gone leave nothing behind in the pipeline or in the kernel."""

import shutil
from collections import deque
from pathlib import Path

import pytest

from tests.support.cgroups import CgroupLayout
from tests.support.chaos import DEVICES, MACHINE, NIC
from tests.support.faults import overflow_inotify
from tests.support.node import ScriptedNode
from tests.support.observer import observing
from tests.support.pods import pod


def sizes(value, path, seen):
    """The length of every collection that can be reached through the attributes of our own objects."""
    if isinstance(value, dict | set | frozenset | list | deque):
        yield path, len(value)
    elif type(value).__module__.startswith("podresources_agent") and id(value) not in seen:
        seen.add(id(value))
        for name in (*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())):
            yield from sizes(getattr(value, name), f"{path}.{name}", seen)


def kernel_watches(observer):
    return Path(f"/proc/self/fdinfo/{observer.events._inotify.fd}").read_text().count("inotify wd:")


def come_and_go(node, observer, name):
    node.run(each := pod(name, cpus=[2], devices=[NIC]))
    node.enforce(each)
    assert observer.after(0.5) == [("ADDED", each.uid)]
    # A watch on a real cgroup outlives the cgroup. So does this one, because the directory is only moved.
    node.cgroups.pod_path(each).rename(node.root / name)
    node.unlist(each)
    for directory in (node.log_directory(each), node.kubelet_root / "pods" / each.uid):
        shutil.rmtree(directory)
    for link in node.container_logs.iterdir():
        link.unlink()
    node.checkpoint()
    assert observer.after(0.5) == [("DELETED", each.uid)]


@pytest.mark.parametrize("layout", [CgroupLayout(2), CgroupLayout(1, "cgroupfs")], ids=["v2", "v1"])
def test_nothing_grows(root, layout):
    node = ScriptedNode(root, layout)
    node.install(MACHINE, DEVICES)
    observer, measures = observing(node, pod("resident")), []
    for number in range(8):
        come_and_go(node, observer, f"job-{number}")
        measures.append((dict(sizes(observer.pipeline, "", set())), kernel_watches(observer)))
    assert len(measures[0][0]) > 50
    assert measures[-1] == measures[0]


def test_containers_are_read_and_watched_again_after_lost_events(root):
    node, pods = ScriptedNode(root), [pod(f"pod-{number}") for number in range(5)]
    observer = observing(node, *pods)
    for limit in (100, 200, 300):
        if limit == 200:
            overflow_inotify(node.pod_logs)
        for each in pods:
            node.enforce(each, cpu_limit_millis=limit)
        observer.after(0.25)
        assert [each.containers[0].enforced.cpu_limit_millis for each in observer.pods.values()] == [limit] * 5
