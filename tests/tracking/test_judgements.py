"""The harder judgements, on real files and a virtual clock."""

import os
import shutil
from dataclasses import replace

import pytest

from podresources_agent.model.pods import Memory
from tests.support.node import ScriptedNode
from tests.support.observer import Observer, observing
from tests.support.pods import container, pod, static_pod


@pytest.fixture
def node(root):
    return ScriptedNode(root)


def without_cgroups(node, *pods):
    return observing(node, *pods, seconds=6, cgroup_root=node.root / "nowhere")


def test_the_time_limit_is_five_seconds(node):
    observer = observing(node)
    node.list(pod("a"))
    assert (observer.after(5), observer.after(0.25)) == ([], [("ADDED", "")])


@pytest.mark.parametrize("holds", [{}, {"gpus": [1]}, {"cpus": [2], "gpus": [0, 1]}])
def test_a_namesake_under_admission_is_not_taken_for_a_change_of_the_old_pod(node, holds):
    old, new = pod("db", gpus=[0]), pod("db", **holds)
    observer = observing(node, old)
    node.list(replace(new, containers=(container(),)))
    assert observer.after(1) == []
    node.list(new)
    node.checkpoint(new)
    assert observer.after(2) == []
    node.run(new)
    assert observer.after(1) == [("DELETED", old.uid), ("ADDED", new.uid)]


@pytest.mark.parametrize(
    ("unreadable", "holds"),
    [
        ("device-plugins/kubelet_internal_checkpoint", {"gpus": [0]}),
        ("cpu_manager_state", {"cpus": [2]}),
        ("memory_manager_state", {"memory": [Memory("memory", 1 << 30, (0,))]}),
    ],
)
def test_nor_is_one_whose_checkpoint_cannot_be_read(node, unreadable, holds):
    old, new = pod("db"), pod("db", **holds)
    observer = observing(node, old)
    (node.kubelet_root / unreadable).unlink()
    node.list(new)
    assert observer.after(2) == []
    node.run(new)
    assert observer.after(1) == [("DELETED", old.uid), ("ADDED", new.uid)]


def test_a_pod_that_the_checkpoints_have_dropped_is_not_taken_to_have_lost_its_gpu(node):
    old, new = pod("db", gpus=[0]), pod("db")
    observer = observing(node, old)
    node.checkpoint(replace(old, containers=(container(),)))
    node.list(new)
    assert observer.after(2) == []
    node.run(new)
    assert observer.after(1) == [("DELETED", old.uid), ("ADDED", new.uid)]


def test_a_namesake_that_never_gets_a_cgroup_does_not_inherit_the_uid(node):
    old, new = pod("db", gpus=[0]), pod("db", gpus=[1])
    observer = observing(node, old)
    node.list(new)
    node.checkpoint(new)
    assert observer.after(30) == [("DELETED", old.uid), ("ADDED", "")]


def test_a_force_deleted_pods_lingering_cgroup_does_not_name_its_namesake(node):
    old, new = pod("db"), pod("db")
    observer = observing(node, old)
    node.unlist(old)
    assert observer.after(1) == [("DELETED", old.uid)]
    node.admit(new)
    (node.kubelet_root / "allocated_pods_state").write_text('{"checksum": 0}')
    assert observer.after(30) == [("ADDED", "")]


@pytest.mark.parametrize("holds", [{}, {"gpus": [0]}])
def test_a_start_amid_a_replacement_picks_the_newer_pod(node, holds):
    old, new = pod("db", **holds), pod("db", **holds)
    node.run(old)
    node.list(new)
    node.checkpoint(new)
    observer = Observer(node)
    assert observer.after(2) == []
    node.run(new)
    assert observer.after(1) == [("ADDED", new.uid)]


def test_two_namesakes_that_nothing_tells_apart_give_no_uid_until_one_goes(node):
    old, new = pod("db"), pod("db")
    node.run(old)
    node.run(new)
    (node.kubelet_root / "allocated_pods_state").unlink()
    observer = Observer(node)
    assert observer.after(10) == [("ADDED", "")]
    node.clean_up(old)
    assert observer.after(1) == [("DELETED", ""), ("ADDED", new.uid)]


def test_container_names_identify_a_waiting_pod_only_if_no_other_has_them(node):
    observer = observing(node)
    distinct = pod("distinct", container("special"))
    for each in (distinct, pod("twin-1"), pod("twin-2")):
        node.admit(each)
    assert observer.after(10) == [("ADDED", distinct.uid), ("ADDED", ""), ("ADDED", "")]


def test_a_finished_pod_stays_deleted_while_listed_and_a_namesake_is_still_seen(node):
    job, again = pod("job", cpus=[1], gpus=[0]), pod("job")
    observer = observing(node, job)
    node.cgroups.stop_containers(job)
    node.list(replace(job, containers=(container(cpus=[1]),)))
    assert observer.after(2) == []
    node.cgroups.remove(job)
    assert observer.after(10) == [("DELETED", job.uid)]
    node.list(replace(job, containers=(container(),)))
    observer.connection += 1
    assert (observer.after(60), observer.tracking.pending) == ([], set())
    node.admit(again)
    assert observer.after(10) == [("ADDED", again.uid)]


@pytest.mark.parametrize(("ran", "expected"), [("since boot", []), ("before boot", [("ADDED", "")])])
def test_a_pod_found_without_a_cgroup_has_finished_only_if_it_ran_since_boot(node, ran, expected):
    job = pod("job")
    node.cgroups.create(pod("some other pod", uid="other"))
    node.run(job)
    node.cgroups.remove(job)
    if ran == "before boot":
        os.utime(node.log_directory(job) / "main", (0, 0))
    assert Observer(node).after(10) == expected


def test_a_pod_that_waits_for_a_volume_survives_a_restart_without_the_api_server(node):
    static, waiting = static_pod("etcd"), pod("waiting", gpus=[0])
    observer = observing(node, static)
    node.admit(waiting)
    observer.after(1)
    observer.connection, node.kubelet.pods = 1, (static,)
    assert observer.after(60) == []
    node.list(waiting)
    assert observer.after(60) == []


def test_a_static_pod_is_known_by_its_name_when_its_manifest_gives_the_uid(node):
    static, a = pod("etcd-node-a"), pod("a")
    observer = observing(node, static, a)
    observer.connection, node.kubelet.pods = 1, (static,)
    assert (observer.after(60), observer.tracking.complete) == ([], False)


def test_a_static_pod_returns_even_if_its_cgroup_never_went(node):
    static = static_pod("etcd")
    observer = observing(node, static)
    node.unlist(static)
    assert observer.after(1) == [("DELETED", static.uid)]
    node.list(static)
    assert observer.after(6) == [("ADDED", static.uid)]


def test_without_cgroups_a_new_log_directory_counts_and_a_leftover_does_not(node):
    node.make_log_directory(pod("leftover"))
    old, new = pod("db"), pod("db")
    observer = without_cgroups(node, old)
    node.run(new)
    assert observer.after(1) == [("DELETED", old.uid), ("ADDED", new.uid)]
    node.list(pod("leftover"))
    assert observer.after(10) == [("ADDED", "")]


def test_without_cgroups_a_restart_is_bridged_by_the_grace_period(node):
    a, b = pod("a"), pod("b")
    observer = without_cgroups(node, a, b)
    observer.connection, node.kubelet.pods = 1, ()
    assert (observer.after(5), observer.tracking.complete) == ([], False)
    node.kubelet.pods = (a, b)
    assert (observer.after(0.25), observer.tracking.complete) == ([], True)
    observer.connection, node.kubelet.pods = 2, (a,)
    assert (observer.after(20), observer.after(1)) == ([], [("DELETED", b.uid)])


def test_cgroups_that_return_change_nothing(node):
    observer = observing(node, pod("a", gpus=[0]), pod("b"))
    shutil.move(node.root / "sys", node.root / "away")
    assert observer.after(30) == []
    shutil.copytree(node.root / "away", node.root / "sys")
    assert observer.after(30) == []


def test_failed_reads_do_not_start_the_time_limit_over(node):
    observer = observing(node)
    node.list(pod("a"))
    assert observer.after(4) == []
    observer.fail_once()
    assert observer.after(2) == [("ADDED", "")]


@pytest.mark.parametrize("waited", [4, 10])
def test_a_rejected_pod_does_not_take_the_uid_of_another_pods_namesake(node, waited):
    observer = observing(node, pod("db"))
    node.list(pod("rejected"))
    events = observer.after(waited)
    node.admit(pod("db"))
    assert events + observer.after(10) == [("ADDED", "")]


def test_a_rejected_pod_does_not_take_the_uid_of_a_pod_that_has_just_left(node):
    observer, waiting = observing(node), pod("waiting")
    node.admit(waiting)
    observer.after(1)
    node.unlist(waiting)
    node.list(pod("rejected"))
    assert observer.after(10) == [("ADDED", "")]


@pytest.mark.parametrize("pods_directory", ["readable", "masked"])
def test_a_namesake_that_only_its_cgroup_shows_is_not_hidden_as_finished(node, pods_directory):
    old, new = pod("db"), pod("db")
    observer = observing(node, old)
    node.cgroups.create(new)
    node.clean_up(old)
    if pods_directory == "readable":
        (node.kubelet_root / "pods" / new.uid).mkdir()
    assert observer.after(10) == [("DELETED", old.uid), ("ADDED", "")]


def test_a_leftover_cgroup_does_not_name_a_later_namesake(node):
    old, new = pod("db"), pod("db")
    node.run(old)
    node.cgroups.stop_containers(old)
    node.unlist(old)
    observer = Observer(node)
    assert observer.after(10) == []
    node.list(new)
    assert observer.after(2) == []
    node.run(new)
    assert observer.after(1) == [("ADDED", new.uid)]


def test_pods_without_processes_that_are_listed_again_last_cause_no_event(node):
    web, job, crashing = pod("web"), pod("job"), pod("crashing", gpus=[0])
    observer = observing(node, web, job, crashing)
    node.cgroups.remove(job)
    node.cgroups.stop_containers(crashing)
    assert observer.after(1) == [("DELETED", job.uid)]
    observer.connection, node.kubelet.pods = 1, (web,)
    assert (observer.after(2), observer.tracking.complete) == ([], True)
    node.kubelet.pods = (web, job, crashing)
    assert observer.after(60) == []


def test_where_no_pod_has_a_cgroup_none_is_taken_for_finished(node):
    a = pod("a")
    node.list(a)
    node.make_log_directory(a)
    assert Observer(node).after(10) == [("ADDED", "")]


def test_a_waiting_pod_gets_the_cpus_that_a_finished_one_is_still_listed_with(node):
    job, b = pod("job", cpus=[2, 3]), pod("b", cpus=[2, 3])
    node.make_log_directory(job)
    node.admit(b)
    node.list(job)
    assert Observer(node).after(60) == [("ADDED", b.uid)]


def test_a_static_pod_that_cannot_be_identified_does_not_keep_answers_stale(node):
    static = static_pod("etcd")
    node.list(static)
    node.cgroups.create(static)
    node.cgroups.start_containers(static)
    observer = Observer(node)
    assert (observer.after(30), observer.tracking.complete) == ([("ADDED", "")], True)


@pytest.mark.parametrize("checkpoint", ["names the first", "names neither"])
def test_a_contested_device_goes_to_the_pod_that_still_has_processes(node, checkpoint):
    first, second = pod("first", gpus=[0]), pod("second", gpus=[0])
    node.run(first)
    if checkpoint == "names neither":
        (node.device_plugins / "kubelet_internal_checkpoint").write_text("{")
    observer = Observer(node)
    observer.after(1)
    node.list(second)
    node.cgroups.create(second)
    node.make_log_directory(second)
    node.cgroups.start_containers(second)
    (node.device_plugins / "kubelet_internal_checkpoint").write_text("{")
    assert observer.after(1) == [("ADDED", second.uid)]
    assert [each.name for each in observer.pods.values() if each.items] == ["first"]
    # A real cgroup.events changes without a file event that we could count on.
    observer.events.close()
    node.cgroups.stop_containers(first)
    observer.after(1)
    assert [each.name for each in observer.pods.values() if each.items] == ["second"]
