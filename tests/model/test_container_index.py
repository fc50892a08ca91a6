"""What the index remembers, and for how long."""

import gc
import weakref
from dataclasses import replace

import pytest

from podresources_agent.model.cgroups import Cgroup
from podresources_agent.model.container_index import MOST_ENDED, REMEMBER_SECONDS, ContainerIndex
from tests.support.pods import pod

A, B = "ab" * 32, "ab" * 6 + "c" * 52


def running(name, container_id, cgroup_id, *other_ids, uid=None):
    return replace(pod(name, uid=uid), cgroups=(Cgroup("main", container_id, "/path", cgroup_id, other_ids),))


def found(index, **key):
    match = index.find(**key)
    return match and (match.value, match.fields()["ended"], match.fields()["pod_ended"])


def test_a_prefix_must_be_unique_among_running_and_ended_containers():
    index = ContainerIndex()
    index.put(first := running("a", A, 1), "a")
    assert found(index, container_id=f"cri-o://{A[:12].upper()}") == ("a", False, False)
    index.put(running("b", B, 2), "b")
    index.end(first, 0)
    with pytest.raises(ValueError, match="several containers"):
        index.find(container_id=A[:12])
    assert found(index, container_id=A[:13]) == ("a", True, True)
    assert found(index, container_id=A[:12], now=REMEMBER_SECONDS) == ("b", False, False)
    assert found(index, container_id="aa") is found(index, container_id="f") is None


def test_an_ended_container_has_its_pods_latest_state_and_its_own_time():
    index = ContainerIndex()
    index.put(running("a", A, 1, uid="u"), "first")
    index.put(second := running("a", B, 2, uid="u"), "second", 100)
    assert found(index, cgroup_id=1, now=101) == ("second", True, False)
    index.end(second, 200)
    assert found(index, cgroup_id=1, now=99 + REMEMBER_SECONDS) == ("second", True, True)
    assert found(index, cgroup_id=1, now=100 + REMEMBER_SECONDS) is None
    assert found(index, cgroup_id=2, now=100 + REMEMBER_SECONDS) == ("second", True, True)


def test_a_static_pod_that_returns_under_its_uid_is_another_pod():
    index = ContainerIndex()
    index.put(first := running("a", A, 1, uid="u"), "first")
    index.end(first, 0)
    index.put(running("a", B, 2, uid="u"), "second")
    assert found(index, container_id=A) == ("first", True, True)
    assert found(index, uid="u") == ("second", False, False)


@pytest.mark.parametrize("ends_first", [True, False])
def test_a_reused_inode_belongs_to_the_running_container_for_as_long_as_it_runs(ends_first):
    index, first = ContainerIndex(), running("a", A, 1)
    index.put(first, "a")
    steps = [lambda: index.end(first, 0), lambda: index.put(running("b", B, 1), "b")]
    for step in steps if ends_first else reversed(steps):
        step()
    assert found(index, cgroup_id=1, now=2 * REMEMBER_SECONDS) == ("b", False, False)


def test_a_containers_own_cgroups_crowd_out_no_ended_container():
    index = ContainerIndex()
    index.put(ended := running("b", B, 2), "b")
    index.end(ended, 0)
    for child in range(3, 3 * MOST_ENDED):
        index.put(running("a", A, 1, child, uid="u"), "a")
    assert found(index, container_id=B) == ("b", True, True)


def test_a_lingering_pods_ids_expire_only_after_its_processes_have_gone():
    index = ContainerIndex()
    index.put(stuck := running("a", A, 1, uid="u"), "a")
    index.end(stuck, 0, lingers=True)
    index.keep_lingering({"u"}, 1)
    assert found(index, container_id=A, now=1000) == ("a", True, True)
    index.keep_lingering((), 1000)
    assert found(index, cgroup_id=1, now=999 + REMEMBER_SECONDS) == ("a", True, True)
    assert found(index, cgroup_id=1, now=1000 + REMEMBER_SECONDS) is index.find_lingering("u") is None


def test_memory_is_bounded_however_fast_pods_end():
    index, references = ContainerIndex(), []
    for number in range(1, MOST_ENDED + 51):
        index.put(each := running("a", f"{number:064x}", number), each)
        index.end(each, 0)
        references.append(weakref.ref(each))
    gc.collect()
    assert [reference() is not None for reference in references] == [False] * 50 + [True] * MOST_ENDED
