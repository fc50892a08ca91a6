"""What counts as held while kubelet's reply is not believed yet."""

from dataclasses import replace

import pytest

from podresources_agent.model.pods import Memory
from tests.support.node import ScriptedNode
from tests.support.observer import observing
from tests.support.pods import container, pod


def blocks(**sizes):
    return tuple(Memory("memory", size, (int(node[-1]),)) for node, size in sizes.items())


@pytest.mark.parametrize(
    ("listed", "held"),
    [
        (blocks(), blocks(node0=4)),
        (blocks(node0=1), blocks(node0=4)),
        (blocks(node0=6), blocks(node0=6)),
        (blocks(node1=4), blocks(node0=4, node1=4)),
    ],
    ids=["dropped", "shrunk", "grown", "moved"],
)
def test_memory_is_not_free_while_a_published_pod_has_it(root, listed, held):
    node, a = ScriptedNode(root), pod("a", cpus=[2], memory=blocks(node0=4))
    observer = observing(node, a)
    node.list(replace(a, containers=(container(cpus=[2], memory=listed),)))
    assert (observer.after(0.25), observer.tracking.held.memory) == ([], held)
    assert (observer.after(6), observer.tracking.held.memory) == ([("DELETED", a.uid), ("ADDED", a.uid)], listed)
